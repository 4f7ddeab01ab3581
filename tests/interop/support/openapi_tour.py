"""Calls every JSON route, with each field and for each status, on a server that is set up here."""

import json
import uuid

from support.bundle import replace
from support.json_routes import APPROVE, EXCHANGE, REJECT, body_of, extend_bundle, refund
from support.logins import CALLBACK, App, Person

REQUEST_BYTES = 100_000
TOO_LARGE = "x" * REQUEST_BYTES
JWT = "urn:ietf:params:oauth:token-type:jwt"

SETTINGS = f"""
[limits]
request_bytes = {REQUEST_BYTES}
arguments_bytes = 10000
entities_bytes = 10000
result_bytes = 10000

[mcp]
dynamic_agent = "support-bot"

# No tool is called through the gateway, so this never runs.
[upstreams.mail]
command = ["false"]
"""


def set_up(perpro):
    extend_bundle(perpro)
    perpro.append("perpro.toml", SETTINGS)
    # It only turns a member of the metadata on: no client here uses it, so it is never fetched.
    heading = "[agents.refund-bot]"
    clients = f'mcp_clients = ["{perpro.url}/client.json"]'
    replace(perpro.folder / "policies/agents.toml", heading, f"{heading}\n{clients}")


def tour(routes):
    for visit in [_tokens, _calls, _tools, _approvals, _logins, _gateway, _discovery]:
        visit(routes)


def _tokens(routes):
    limit = {
        "type": "tool_call",
        "actions": ["orders/refund_order"],
        "one_of": {"order_id": ["9917"]},
        "max": {"amount": 3000},
        "max_total": {"amount": 4000},
        "max_calls": 2,
    }
    limits = json.dumps([limit])
    issued = body_of(
        routes.exchange(scope="offline_access", authorization_details=limits, task="Tour", ttl=600)
    )
    as_in_grpc = body_of(routes.exchange(authorization_details_json=limits))
    assert as_in_grpc["authorization_details"] == issued["authorization_details"]
    routes.exchange(
        delegation_id=issued["delegation_id"],
        audience=None,
        resource="https://orders.example.com/",
        subject_token_type=JWT,
        requested_token_type=JWT,
        actor_token=routes.workload.removeprefix("Bearer "),
        actor_token_type=JWT,
    )
    posted = {"client_id": "support-bot", "client_secret": routes.perpro.secret("support-bot")}
    refresh = {"grant_type": "refresh_token", "refresh_token": issued["refresh_token"]}
    routes.form("/oauth/token", **refresh, **posted)
    routes.exchange(subject_token="bad")
    routes.exchange(task=TOO_LARGE)

    exchange = {"grant_type": EXCHANGE, "subject_token": issued["access_token"]}
    other_agent = routes.basic("refund-bot")
    handed = body_of(routes.form("/oauth/token", other_agent, **exchange, audience="orders"))
    routes.form("/oauth/introspect", routes.backend, token=handed["access_token"])
    routes.form("/oauth/introspect", token=routes.token(audience=["orders", "mail"]), **posted)
    routes.form("/oauth/revoke", routes.agent, token=issued["access_token"])
    routes.form("/oauth/revoke", token=issued["refresh_token"], **posted)
    routes.form("/oauth/introspect", routes.agent, token=issued["access_token"])
    for path in ["/oauth/introspect", "/oauth/revoke"]:
        routes.form(path, routes.agent, token="")
        routes.form(path, routes.agent, token=TOO_LARGE)


def _calls(routes):
    token = routes.token()
    arguments = refund(100)
    attempt = {"attempt_id": uuid.uuid4().hex}
    unknown = {"attempt_id": uuid.uuid4().hex}

    def backend(name, **fields):
        routes.post(f"/v1/{name}", routes.backend, **fields)

    routes.authorize(token, arguments, "first", entities=[], tool_call_id="call-1", **attempt)
    routes.authorize(token, arguments, "first")
    backend("extend", **attempt)
    backend("complete", outcome="OUTCOME_UNKNOWN", **attempt)
    routes.authorize(token, arguments, "first")
    backend("complete", outcome="OUTCOME_SUCCEEDED", result=["no object"], **attempt)
    routes.authorize(token, arguments, "first")
    routes.authorize(token, refund(100), **attempt)
    routes.authorize(token, refund("all"))
    routes.authorize("bad", arguments)
    texts = {"arguments_json": '{"order_id": "9917"}', "entities_json": "[]"}
    backend("authorize", token=token, tool="get_order", **texts)

    backend("complete", outcome="OUTCOME_SUCCEEDED", result_json='["no object"]', **attempt)
    backend("complete", outcome="OUTCOME_NOT_EXECUTED", **attempt)
    backend("complete", outcome="OUTCOME_FAILED", **unknown)
    backend("extend", **attempt)
    backend("extend", **unknown)
    for name in ["authorize", "complete", "extend"]:
        backend(name, attempt_id=7)
        backend(name, attempt_id=TOO_LARGE)


def _tools(routes):
    routes.post("/v1/tools", routes.agent, token=routes.token())
    routes.post("/v1/tools", routes.backend, declared=True)
    routes.post("/v1/tools", routes.agent, declared=True)
    routes.post("/v1/tools", routes.agent, token=7)
    routes.post("/v1/tools", routes.agent, token=TOO_LARGE)


def _approvals(routes):
    token = routes.token()
    arguments = refund(100)
    routes.authorize(token, arguments)
    repeat = routes.hold(token, arguments)
    large = routes.hold(token)
    supervisor = routes.supervisor

    page = body_of(routes.get("/v1/approvals", supervisor, page_size=1))
    routes.get("/v1/approvals", supervisor, page_token=page["next_page_token"])
    routes.get("/v1/approvals", supervisor, page_size="many")
    routes.get(repeat, routes.agent, wait=0.01)
    routes.get(repeat, routes.agent, wait="long")
    routes.post(f"{large}/decide", supervisor, **APPROVE, comment="Fine.", standing=True)
    routes.post(f"{large}/decide", supervisor, **REJECT)
    routes.post(f"{large}/decide", supervisor, verdict="yes")
    routes.post(f"{large}/decide", supervisor, **REJECT, comment=TOO_LARGE)
    routes.send("POST", f"{large}/end-standing", routes.approver("tess"))
    routes.send("POST", f"{large}/end-standing", supervisor)

    stranger = routes.approver("eve", "interns")
    for path, who in [(large, stranger), (f"/v1/approvals/{uuid.uuid4().hex}", supervisor)]:
        routes.get(path, who)
        routes.post(f"{path}/decide", who, **APPROVE)
        routes.send("POST", f"{path}/end-standing", who)


def _logins(routes):
    client = body_of(routes.post("/oauth/register", client_name="Notes", redirect_uris=[CALLBACK]))
    routes.post("/oauth/register", redirect_uris=[])
    routes.post("/oauth/register", client_name=TOO_LARGE)
    app = App(routes.perpro, client_id=client["client_id"])
    code = Person(routes.perpro, groups=["support"]).allow(app.address())["code"]
    routes.responses.append(app.redeem(code))
    routes.form("/oauth/revoke", token=app.tokens["refresh_token"], client_id=app.client_id)


def _gateway(routes):
    token = f"Bearer {routes.token(audience='mail')}"
    for path in ["/mcp", "/mcp/mail"]:
        routes.post(path, token, jsonrpc="2.0", id=1, method="tools/list", params={})
        routes.post(path, token, jsonrpc="2.0", method="notifications/initialized")
        routes.post(path, token, jsonrpc="2.0", id="a", method="prompts/list")
        routes.post(path, token, jsonrpc="1.0")


def _discovery(routes):
    resource = "/.well-known/oauth-protected-resource/mcp"
    routes.get(f"{resource}/orders")
    for path in [
        "/openapi.json",
        "/.well-known/jwks.json",
        "/.well-known/oauth-authorization-server",
        resource,
        f"{resource}/mail",
    ]:
        routes.get(path)
        routes.send("GET", path, json=TOO_LARGE)
