"""A bundle for the tests of observe mode, and a task that calls its tools.

The backend `shop` only observes. `twin` has the same tools and rules, and enforces them.
"""

import json
import secrets
import uuid
from contextlib import contextmanager

import pytest

from support.bundle import answer, replace, use_backend
from support.dev_issuer import user_token
from support.system import eventually

OBSERVE = 'mode = "observe"\n'
ENFORCE = 'mode = "enforce"\n'
AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}, "to": {"type": "string"}}}
NUMBER = {"type": "object", "properties": {"amount": {"type": "number"}}}
PADDED = {"type": "object", "properties": {"a": {}, "b": {"type": "string", "default": "x" * 900}}}
TOOLS = {
    "look": {"risk": "read"},
    "read_secrets": {"risk": "read", "labels": ["private_data"]},
    "read_inbox": {"risk": "read", "labels": ["untrusted_content"]},
    "send": {"labels": ["sends_out"]},
    "pay": {},
    "tip": {},
    "refund": {},
    "offer": {"input_schema": json.dumps(NUMBER)},
    "pad": {"input_schema": json.dumps(PADDED)},
    "once": {"repeat_window": "1h"},
    "sync": {"repeatable": True},
    "delete": {"risk": "irreversible"},
    "administer": {"scope": "admin"},
    "banned": {},
    "vote": {"risk": "read"},
}
AGENT = """
secret_sha256 = ["{hash}"]
backends = ["shop", "twin"]
scopes = ["tools", "admin"]
trifecta = "guard"
budgets = [
  {{ tools = ["shop/pay", "twin/pay"], window = "1h", max_total = {{ amount = 1000 }} }},
  {{ tools = ["shop/tip", "twin/tip"], window = "1h", max_calls = 1 }},
]
"""
HISTORIES = """
[refunds]
tools = ["shop/refund", "twin/refund"]
per = "user"
sum = "amount"
window = "1h"

[votes]
tools = ["shop/vote"]
per = "everyone"
window = "1h"
"""
RULES = """
permit (principal == Agent::"helper", action, resource);

forbid (principal, action in [Action::"shop/banned", Action::"twin/banned"], resource);

@id("not-to-mallory")
forbid (principal is User, action in [PAYING], resource)
when { context.input has to && context.input.to == "mallory" };

@id("not-to-eve")
forbid (principal is Agent, action in [PAYING], resource)
when { context.input has to && context.input.to == "eve" };

@id("helper-not-to-bob")
forbid (principal == Agent::"helper", action in [PAYING], resource)
when { context.input has to && context.input.to == "bob" };

@id("overflows")
forbid (principal is Agent, action in [PAYING], resource)
when { context.input has to && context.input.to == "error" && context.input has amount
       && context.input.amount * 9223372036854775807 < 0 };

@id("large-payments-wait")
forbid (principal is Agent, action in [PAYING], resource)
when { context.input has amount && context.input.amount > 500 }
unless { context.approved };

@id("refund-cap")
forbid (principal is Agent, action in [Action::"shop/refund", Action::"twin/refund"], resource)
when { context.history.refunds.new_sum > 100 };

@id("offer-cap")
forbid (principal is Agent, action in [Action::"shop/offer", Action::"twin/offer"], resource)
when { context.input has amount && context.input.amount.greaterThan(decimal("9.5")) };
""".replace(
    "PAYING",
    ", ".join(
        f'Action::"{backend}/{name}"'
        for backend in ["shop", "twin"]
        for name in ["pay", "refund", "look", "sync"]
    ),
)
LIMITS = """
[limits]
arguments_bytes = 1000
entities_bytes = 1000
json_depth = 8
json_containers = 20
unsettled = 2
"""


def set_up(perpro):
    tools = ""
    for name, settings in TOOLS.items():
        common = {"scope": "tools", "risk": "write", "log_arguments": "all"}
        settings = common | {"input_schema": json.dumps(AMOUNT)} | settings
        if name == "refund":
            settings["input_schema"] = json.dumps(AMOUNT | {"required": ["amount"]})
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
        tools += f"[tools.{name}]\n{''.join(lines)}"
    files = {
        "backends/twin.toml": f"secret_sha256 = []\n{tools}",
        "history.toml": HISTORIES,
        "rules.cedar": RULES,
    }
    use_backend(perpro, "shop", OBSERVE + tools, files)
    (perpro.folder / "secrets/assistant").unlink()
    agents = [
        f"[agents.{name}]{AGENT.format(hash=perpro.add_secret(name))}"
        for name in ["assistant", "helper"]
    ]
    (perpro.folder / "policies/agents.toml").write_text("".join(agents))
    perpro.append(
        "policies/rules.cedar",
        'permit (principal in Group::"supervisors", action == Action::"approve", resource);',
    )
    perpro.append("perpro.toml", LIMITS)
    replace(perpro.folder / "perpro.toml", 'decision_log = "all"', 'decision_log = "changes"')


on_both_engines = pytest.mark.parametrize("client", ["sqlite", "postgres"], indirect=True)


class Task:
    """One delegation for both backends, by default of a user whom nothing else has used."""

    def __init__(self, client, user=None, *, agent="assistant", limit=None, **fields):
        self.client = client
        self.user = user or f"user-{secrets.token_hex(4)}"
        self.agent = agent
        subject = user_token(client.perpro, self.user, ["staff"], "tools admin")
        if limit:
            fields["authorization_details_json"] = json.dumps([{"type": "tool_call", **limit}])
        issued = self._exchange(subject, ["shop", "twin"], **fields)
        self.id = issued["delegation_id"]
        self.tokens = {
            backend: self._exchange(issued["access_token"], [backend])["access_token"]
            for backend in ["shop", "twin"]
        }

    def _exchange(self, token, audience, **fields):
        fields |= {"subject_token": token, "audience": audience}
        return self.client.call("TokenService/ExchangeToken", self.agent, fields)

    def authorize(self, name, arguments=None, *, key=None, backend="shop", **fields):
        """`arguments` that are a text are sent as they are."""
        call = {
            "token": self.tokens[backend],
            "tool": name,
            "arguments_json": arguments
            if isinstance(arguments, str)
            else json.dumps(arguments or {}),
            "idempotency_key": uuid.uuid4().hex if key is None else key,
        }
        return self.client.call("AuthorizationService/Authorize", backend, call | fields)

    def report(self, reply, outcome="SUCCEEDED", backend="shop"):
        fields = {"attempt_id": reply["attempt_id"], "outcome": f"OUTCOME_{outcome}"}
        fields["result_json"] = '{"receipt": 7}' if outcome == "SUCCEEDED" else ""
        self.client.call("AuthorizationService/CompleteAttempt", backend, fields)

    def answer(self, *call, **options):
        return answer(self.authorize(*call, **options))

    def observed(self, *call, **options):
        """What would have stopped a call, which must be allowed and logged."""
        reply = self.authorize(*call, **options)
        assert answer(reply) == "allow", reply
        return entry_of(self.client, reply).get("observed")


def admin(client, method, **fields):
    return client.call(f"AdminService/{method}", "admin", fields)


def entry_of(client, reply):
    def read():
        return admin(client, "ReadLog", id=reply["decision_id"]).get("entries_json")

    return json.loads(eventually(read, "the entry")[0])


@contextmanager
def published(client, name, old, new):
    """Has the server use an edited bundle until the block ends."""

    def publish(old, new):
        before = admin(client, "GetStatus")["bundle"]["hash"]
        replace(client.perpro.folder / "policies" / name, old, new)
        eventually(lambda: admin(client, "GetStatus")["bundle"]["hash"] != before, "the reload")

    publish(old, new)
    try:
        yield
    finally:
        publish(new, old)
