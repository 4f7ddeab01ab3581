"""Who may use each RPC and each HTTP route. One that has no row in `TABLE` fails a test."""

import re
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from urllib.parse import urlsplit

import grpc
import pytest
import requests
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from mcp_protocol.gateway import LEGACY, Client, add, outcome
from mcp_protocol.upstream import WRITES, Upstream, tool
from support import rpc
from support.bundle import replace
from support.json_routes import APPROVE, EXCHANGE, Routes, body_of
from support.logins import CALLBACK, App, Person
from support.perpro import Perpro
from support.system import PATIENCE, REPOSITORY

SETTINGS = """
[console]
auditors = ["security"]
operators = ["on-call"]

[mcp]
dynamic_agent = "support-bot"
"""
TOOL = """
[tools.close_ticket]
scope = "orders:write"
standing_approval = "1h"
input_schema = '{"type": "object"}'
"""

# Each caller with a session, and their groups. Every task here is the user's.
GROUPS = {
    "user": ["support"],
    "console auditor": ["security", "support"],
    "console operator": ["on-call", "support"],
}
SESSIONS = set(GROUPS)
OPERATORS = {"admin", "auditor", "metrics"}
EVERYONE = OPERATORS | SESSIONS | {"backend", "agent", "approver", "token", "nobody"}


@dataclass(frozen=True)
class Access:
    """Those who are not `known` are not even authenticated."""

    allowed: set
    known: set = field(default_factory=set)
    changes_state: bool = False

    def answer_to(self, caller):
        if caller in self.allowed:
            return "allowed"
        return "forbidden" if caller in self.known else "unauthenticated"


def reads(*allowed, known=()):
    return Access(set(allowed), set(known))


def changes(*allowed, known=()):
    return Access(set(allowed), set(known), changes_state=True)


PUBLIC = reads(*EVERYONE)
AUDIT = reads("admin", "auditor", known=OPERATORS)
ADMINISTER = changes("admin", known=OPERATORS)
SIGNED_IN = reads(*SESSIONS)
SEE_OWN = reads("user", known=SESSIONS)
CHANGE_OWN = changes("user", known=SESSIONS)
SEE_CONSOLE = reads("console auditor", "console operator", known=SESSIONS)
ACT_IN_CONSOLE = changes("console operator", known=SESSIONS)

LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {}}
PAUSED = "mail/read_inbox"
REFLECTION = "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
GRPC_ANSWERS = {
    grpc.StatusCode.PERMISSION_DENIED: "forbidden",
    grpc.StatusCode.UNAUTHENTICATED: "unauthenticated",
}
# RFC 8693 refuses a bad actor token as a bad request.
BAD_ACTOR = "The actor token is not"
TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table'"
BACKGROUND = {"checkpoints", "log_segments", "log_postings", "log_tallies"}

# For each route: who may use it, and a request that would succeed. `id` fills the path's variable.
TABLE = {
    "AdminService/Revoke": (ADMINISTER, lambda w: {"delegation_id": w.task()}),
    "AdminService/ListDelegations": (AUDIT, None),
    "AdminService/ListAttempts": (AUDIT, None),
    "AdminService/SettleAttempt": (
        ADMINISTER,
        lambda w: {"backend": "orders", "attempt_id": w.in_doubt(), "outcome": "OUTCOME_FAILED"},
    ),
    "AdminService/ListKeys": (AUDIT, None),
    "AdminService/RotateKey": (ADMINISTER, None),
    "AdminService/RetireKey": (ADMINISTER, lambda w: {"key_id": w.old_key()}),
    "AdminService/ReadLog": (AUDIT, None),
    "AdminService/ExportLog": (AUDIT, None),
    "AdminService/GetStatus": (AUDIT, None),
    "AdminService/Pause": (ADMINISTER, lambda w: {"tool": PAUSED, "reason": "A test"}),
    "AdminService/Resume": (ADMINISTER, lambda w: {"tool": w.paused()}),
    "AdminService/ListPauses": (AUDIT, None),
    "ApprovalService/GetApproval": (
        reads("agent", "approver"),
        lambda w: {"approval_id": w.held()},
    ),
    "ApprovalService/ListApprovals": (reads("approver"), None),
    "ApprovalService/DecideApproval": (
        changes("approver"),
        lambda w: {"approval_id": w.held(), **APPROVE},
    ),
    "ApprovalService/EndStandingApproval": (
        changes("approver"),
        lambda w: {"approval_id": w.standing()},
    ),
    "AuthorizationService/Authorize": (changes("backend"), lambda w: w.refund()),
    "AuthorizationService/CompleteAttempt": (changes("backend"), lambda w: w.report()),
    "AuthorizationService/ExtendAttempt": (
        changes("backend"),
        lambda w: {"attempt_id": w.running()},
    ),
    "TokenService/ExchangeToken": (
        changes("agent"),
        lambda w: {"subject_token": w.user_token, "audience": ["orders"]},
    ),
    "TokenService/RevokeToken": (changes("agent"), lambda w: {"token": w.token()}),
    "TokenService/ListTools": (reads("agent", "backend"), lambda w: {"token": w.token()}),
    "grpc.health.v1.Health/Check": (PUBLIC, None),
    "grpc.health.v1.Health/Watch": (PUBLIC, None),
    REFLECTION: (PUBLIC, lambda w: {"list_services": ""}),
    REFLECTION.replace("v1alpha", "v1"): (PUBLIC, lambda w: {"list_services": ""}),
    "GET /metrics": (reads(*OPERATORS), None),
    "GET /healthz": (PUBLIC, None),
    "GET /readyz": (PUBLIC, None),
    "GET /openapi.json": (PUBLIC, None),
    "GET /.well-known/jwks.json": (PUBLIC, None),
    "GET /.well-known/oauth-authorization-server": (PUBLIC, None),
    "GET /.well-known/oauth-protected-resource/mcp": (PUBLIC, None),
    "GET /.well-known/oauth-protected-resource/mcp/{backend}": (PUBLIC, lambda w: {"id": "notes"}),
    "POST /mcp": (reads("token"), lambda w: {"json": LIST_TOOLS}),
    "POST /mcp/{backend}": (reads("token"), lambda w: {"id": "notes", "json": LIST_TOOLS}),
    "POST /v1/authorize": (changes("backend"), lambda w: {"json": w.refund()}),
    "POST /v1/complete": (changes("backend"), lambda w: {"json": w.report()}),
    "POST /v1/extend": (changes("backend"), lambda w: {"json": {"attempt_id": w.running()}}),
    "POST /v1/tools": (reads("agent", "backend"), lambda w: {"json": {"token": w.token()}}),
    "GET /v1/approvals": (reads("approver"), None),
    "GET /v1/approvals/{id}": (reads("agent", "approver"), lambda w: {"id": w.held()}),
    "POST /v1/approvals/{id}/decide": (
        changes("approver"),
        lambda w: {"id": w.held(), "json": APPROVE},
    ),
    "POST /v1/approvals/{id}/end-standing": (changes("approver"), lambda w: {"id": w.standing()}),
    "POST /oauth/token": (
        changes("agent"),
        lambda w: {
            "data": {"grant_type": EXCHANGE, "subject_token": w.user_token, "audience": "orders"}
        },
    ),
    "POST /oauth/register": (PUBLIC, lambda w: {"json": {"redirect_uris": [CALLBACK]}}),
    "POST /oauth/introspect": (reads("agent", "backend"), lambda w: {"data": {"token": w.token()}}),
    "POST /oauth/revoke": (changes("agent"), lambda w: {"data": {"token": w.token()}}),
    "GET /oauth/authorize": (SIGNED_IN, lambda w: {"params": w.consent()}),
    "POST /oauth/authorize": (
        changes(*SESSIONS),
        lambda w: {"params": w.consent(), "form": {"consent": "allow"}},
    ),
    "GET /": (PUBLIC, None),
    "GET /sign-in": (PUBLIC, None),
    "GET /sign-in/link": (PUBLIC, lambda w: {"params": w.link()}),
    # No credentials are a substitute for a link, or for a provider's answer.
    "POST /sign-in/link": (reads(known=EVERYONE), lambda w: {"form": {"token": "made-up"}}),
    "GET /sign-in/callback/{issuer}": (
        reads(known=SESSIONS),
        lambda w: {"id": "dev", "params": "code=made-up"},
    ),
    "POST /sign-out": (changes(*SESSIONS), lambda w: {"form": {}}),
    "GET /approvals": (SIGNED_IN, None),
    "GET /approvals/{id}": (SEE_OWN, lambda w: {"id": w.held()}),
    "POST /approvals/{id}": (
        CHANGE_OWN,
        lambda w: {"id": w.held(), "form": {"verdict": "approve"}},
    ),
    "POST /approvals/{id}/end": (CHANGE_OWN, lambda w: {"id": w.standing(), "form": {}}),
    "GET /decisions": (SIGNED_IN, None),
    "GET /agents": (SIGNED_IN, None),
    "GET /agents/{id}": (SEE_OWN, lambda w: {"id": w.task()}),
    "GET /agents/{id}/revoke": (SEE_OWN, lambda w: {"id": w.task()}),
    "POST /agents/{id}/revoke": (CHANGE_OWN, lambda w: {"id": w.task(), "form": {}}),
    # Each stops it for themselves alone.
    "GET /agents/{id}/stop": (SIGNED_IN, lambda w: {"id": "refund-bot"}),
    "POST /agents/{id}/stop": (changes(*SESSIONS), lambda w: {"id": "refund-bot", "form": {}}),
    "POST /agents/{id}/fresh": (CHANGE_OWN, lambda w: {"id": w.login_task(), "form": {}}),
    "POST /agents/run-again": (
        CHANGE_OWN,
        lambda w: {"form": {"backend": "notes", "attempt": w.in_doubt_without_key()}},
    ),
    "GET /console": (SEE_CONSOLE, None),
    "GET /console/calls": (SEE_CONSOLE, None),
    "GET /console/calls/{id}": (SEE_CONSOLE, lambda w: {"id": w.allowed()["decision_id"]}),
    "GET /console/tasks/{id}": (SEE_CONSOLE, lambda w: {"id": w.task()}),
    "POST /console/tasks/{id}/revoke": (ACT_IN_CONSOLE, lambda w: {"id": w.task(), "form": {}}),
    "GET /console/in-doubt": (SEE_CONSOLE, None),
    "POST /console/in-doubt": (
        ACT_IN_CONSOLE,
        lambda w: {
            "form": {
                "backend": "orders",
                "attempt": w.in_doubt().encode().hex(),
                "outcome": "failed",
            }
        },
    ),
    "GET /console/agents": (SEE_CONSOLE, None),
    "POST /console/pause": (
        ACT_IN_CONSOLE,
        lambda w: {"form": {"scope": "tool", "name": PAUSED, "comment": "A test"}},
    ),
    "POST /console/resume": (
        ACT_IN_CONSOLE,
        lambda w: {"form": {"scope": "tool", "name": w.paused()}},
    ),
}


class World(Routes):
    """Makes the things that requests are about, afresh each time."""

    def task(self):
        return body_of(self.exchange())["delegation_id"]

    def refund(self):
        return {
            "token": self.token(),
            "tool": "refund_order",
            "arguments_json": '{"order_id": "9917", "amount": 1}',
            "idempotency_key": uuid.uuid4().hex,
        }

    def allowed(self):
        return body_of(self.post("/v1/authorize", self.backend, **self.refund()))

    def running(self):
        return self.allowed()["attempt_id"]

    def report(self, outcome="OUTCOME_SUCCEEDED"):
        return {"attempt_id": self.running(), "outcome": outcome}

    def in_doubt(self):
        report = self.report("OUTCOME_UNKNOWN")
        body_of(self.post("/v1/complete", self.backend, **report))
        return report["attempt_id"]

    def in_doubt_without_key(self):
        token = self.token(audience="notes")
        assert outcome(Client(f"{self.perpro.url}/mcp/notes", token, LEGACY).call("file")) != "ran"
        return self.admin("ListAttempts", backend="notes")["attempts"][0]["id"]

    def held(self):
        """The user may approve it, and so may a supervisor."""
        reply = self.authorize(self.token(), {}, tool="close_ticket")
        return body_of(reply)["problem"]["approval_id"]

    def standing(self):
        held = self.held()
        path = f"/v1/approvals/{held}/decide"
        body_of(self.post(path, self.supervisor, **APPROVE, standing=True))
        return held

    def paused(self):
        self.admin("Pause", tool=PAUSED, reason="A test")
        return PAUSED

    def old_key(self):
        self.admin("RotateKey")
        return self.admin("ListKeys")["keys"][0]["id"]

    def consent(self):
        return urlsplit(App(self.perpro).address()).query

    def login_task(self):
        app = App(self.perpro).log_in(Person(self.perpro, "alice", GROUPS["user"]))
        app.call("notes__read")
        return self.perpro.log("--event", "exchange", "-n", "1")[0]["delegation_id"]

    def link(self):
        return urlsplit(self.perpro.run("login", "someone", "--no-browser").strip()).query

    def admin(self, method, **fields):
        return self.perpro.call(f"AdminService/{method}", "admin", fields)

    def stored(self):
        """Every row of the ledger, but for those that background tasks write."""
        address = f"file:{self.perpro.folder / 'perpro.db'}?mode=ro"
        with closing(sqlite3.connect(address, uri=True)) as ledger:
            tables = {name for (name,) in ledger.execute(TABLES)} - BACKGROUND
            return {it: set(ledger.execute(f"SELECT * FROM {it}")) for it in tables}


class Callers:
    """Sends a request as any of them."""

    def __init__(self, world, channel):
        self.world = world
        self.channel = channel
        described = ProtoReflectionDescriptorDatabase(channel)
        pool = descriptor_pool.DescriptorPool(described)
        self.methods = {
            f"{service.removeprefix('perpro.v1.')}/{method.name}": method
            for service in described.get_services()
            for method in pool.FindServiceByName(service).methods
        }
        # Each version of reflection lists only itself, and their messages are the same.
        self.methods[REFLECTION.replace("v1alpha", "v1")] = self.methods[REFLECTION]
        self._sessions = {}

    def session(self, caller):
        """Its cookie, and the token of its forms."""
        if caller not in self._sessions:
            name = "alice" if caller == "user" else caller.replace(" ", "-")
            person = Person(self.world.perpro, name, GROUPS[caller])
            page = person.open(f"{self.world.perpro.url}/approvals").text
            cookie = "; ".join(map("=".join, person.session.cookies.items()))
            self._sessions[caller] = cookie, re.search('name="csrf" value="(.*?)"', page)[1]
        return self._sessions[caller]

    def credentials(self):
        """Each caller's headers."""
        world = self.world
        authorization = {name: world.basic(name) for name in OPERATORS} | {
            "backend": world.backend,
            "agent": world.agent,
            "approver": world.supervisor,
            "token": f"Bearer {world.token(audience='notes')}",
        }
        headers = {name: {"authorization": it} for name, it in authorization.items()}
        return headers | {it: {"cookie": self.session(it)[0]} for it in SESSIONS} | {"nobody": {}}

    def send(self, route, request, caller, headers):
        """`allowed`, `forbidden`, `unauthenticated`, or else all of an unexpected answer."""
        if route in self.methods:
            return self._call(route, request, headers)
        method, path = route.split()
        options = dict(request)
        path = re.sub(r"\{\w+\}", options.pop("id", ""), path)
        if "form" in options:
            _, csrf = self.session(caller if caller in SESSIONS else "user")
            options["data"] = options.pop("form") | {"csrf": csrf}
        url = self.world.perpro.url + path
        response = requests.request(
            method, url, headers=headers, allow_redirects=False, timeout=PATIENCE, **options
        )
        if path == "/sign-out" and response.ok:
            del self._sessions[caller]
        return answer_of(response)

    def _call(self, route, fields, headers):
        request = message_factory.GetMessageClass(self.methods[route].input_type)()
        message = json_format.ParseDict(fields, request).SerializeToString()
        # On the wire, every kind of method is a stream of messages each way.
        send = self.channel.stream_stream(f"/{route}" if "." in route else f"/perpro.v1.{route}")
        replies = send(iter([message]), metadata=list(headers.items()), timeout=PATIENCE)
        try:
            next(replies)
        except grpc.RpcError as error:
            if BAD_ACTOR in error.details():
                return "unauthenticated"
            return GRPC_ANSWERS.get(error.code(), str(error))
        replies.cancel()
        return "allowed"


def answer_of(response):
    status, text = response.status_code, response.text
    is_sent_to_sign_in = "/sign-in?" in response.headers.get("location", "")
    if "That sign-in did not count" in text:
        return "forbidden"
    if status == 401 or is_sent_to_sign_in or BAD_ACTOR in text or "You are not signed in" in text:
        return "unauthenticated"
    # Someone else's task is not even said to exist.
    if status in (403, 404):
        return "forbidden"
    return "allowed" if response.ok else f"{status} {text[-600:]}"


def registered_routes():
    """The HTTP routes in the source, the pages' included."""
    source = "".join(file.read_text() for file in (REPOSITORY / "src").rglob("*.rs"))

    @cache
    def values(name):
        found = re.findall(rf'const {name}: &str = ".*|for {name} in \["/.*', source)
        assert len(found) == 1, f"cannot read the path {name}"
        return re.findall('"(.*?)"', found[0])

    def paths(expression):
        if expression.startswith('"'):
            return [expression.strip('"')]
        template = re.fullmatch(r'&format!\("(.*)"\)', expression)
        template = template[1] if template else f"{{{expression}}}"
        names = re.findall(r"(?<!\{)\{(\w+)\}", template)
        choices = product(*map(values, names))
        return [template.format(**dict(zip(names, it, strict=True))) for it in choices]

    routes = set()
    for file in (REPOSITORY / "src/api/http").rglob("*.rs"):
        text = file.read_text()
        assert not re.search(r"\.(nest|nest_service|route_service)\(", text), file
        for call in text.split(".route(")[1:]:
            path, handlers = re.split(r";|\n}", call)[0].split(",", 1)
            methods = re.findall(r"\b(any|get|head|post|put|patch|delete|options)\(", handlers)
            assert methods, f"cannot read the methods of {path} in {file}"
            # The gateway takes any method only to say that it wants POST.
            for method, it in product(methods, paths(path.strip())):
                routes.add(f"{method.replace('any', 'post').upper()} {it.removesuffix('/') or '/'}")
    return routes


@pytest.fixture(scope="module")
def callers(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("roles")
    perpro = Perpro(binary, folder / "perpro")
    # A reply that is no result leaves its call in doubt.
    notes = Upstream(
        folder / "notes", [tool("read"), tool("file", WRITES)], {"file": {"result": "7"}}
    )
    perpro.append("perpro.toml", SETTINGS)
    add(perpro, "notes", "--", *notes.command)
    labels = '[tools.read]\nlabels = ["private_data"]'
    replace(perpro.folder / "policies/backends/notes.toml", "[tools.read]", labels)
    perpro.append("policies/backends/orders.toml", TOOL)
    for role in ["auditor", "metrics"]:
        secret = f'secret_sha256 = ["{perpro.add_secret(role)}"]'
        perpro.append("perpro.toml", f'[operators.{role}]\n{secret}\nrole = "{role}"')
    with perpro.serving(), rpc.connect(perpro.address) as channel:
        yield Callers(World(perpro), channel)


def test_every_rpc_and_route_has_a_row(callers):
    protos = "".join(file.read_text() for file in REPOSITORY.glob("proto/perpro/**/*.proto"))

    assert set(callers.methods) | registered_routes() == set(TABLE)
    assert set(re.findall(r"^ *rpc (\w+)", protos, re.M)) <= {it.split("/")[-1] for it in TABLE}


@pytest.mark.parametrize("route", TABLE)
def test_only_those_in_its_row_may_use_it_and_the_others_change_nothing(callers, route):
    access, make = TABLE[route]
    world = callers.world
    request = make(world) if make else {}
    credentials = callers.credentials()
    refused = sorted(EVERYONE - access.allowed)
    before = world.stored()

    answers = {it: callers.send(route, request, it, credentials[it]) for it in refused}

    assert answers == {it: access.answer_to(it) for it in refused}
    assert world.stored() == before
    for caller in sorted(access.allowed):
        assert callers.send(route, request, caller, credentials[caller]) == "allowed", caller
        after = world.stored()
        assert (after != before) == access.changes_state, caller
        before = after
