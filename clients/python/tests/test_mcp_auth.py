"""HTTP authentication of a guarded MCP server, with the official client and server."""

import asyncio
import contextlib
import json
import re
import time

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings

import perpro
from harness import Server, docs_examples
from mcp_backend import MODES, serve
from perpro.mcp import GuardedServer, unwrap_problems

ORDER = {"order_id": "1"}
RESOURCE = "https://orders.example.com/mcp"
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server whose `orders` has a URI, and whose agent can reach a second backend."""
    server = Server(tmp_path_factory.mktemp("auth"))
    orders = server.folder / "policies/backends/orders.toml"
    rest = re.sub(r"(?m)^resource_uri.*", "", orders.read_text())
    orders.write_text(f'resource_uri = "{RESOURCE}"\n{rest}')
    with server:
        yield server


@pytest.fixture
def agent(server):
    with perpro.Agent(server.url, "support-bot", secret=server.secret("support-bot")) as agent:
        yield agent


def make_server(guard, issuer, url, **options):
    auth = AuthSettings(issuer_url=issuer, resource_server_url=url, validate_token_resource=True)
    mcp = GuardedServer(guard, "orders", auth=auth, log_level=None, **options)

    @mcp.tool()
    def get_order(order_id: str) -> dict[str, str]:
        return {"user": get_access_token().subject, "agent": get_access_token().client_id}

    return mcp


@contextlib.contextmanager
def authenticated(server, url, mode="auto", *, secret=None, timeout=10):
    secret = secret or server.secret("orders")
    with (
        perpro.Guard(url, "orders", secret=secret, timeout=timeout) as guard,
        serve(lambda url: make_server(guard, server.url, url).streamable_http_app(), mode) as mcp,
    ):
        yield mcp


@pytest.fixture(params=MODES)
def backend(request, server, proxy):
    with authenticated(server, proxy.url, request.param) as backend:
        yield backend


def post(url, token=None, body=INITIALIZE, **headers):
    headers["Accept"] = "application/json, text/event-stream"
    if token:
        headers["Authorization"] = f"Bearer {token}"
    return httpx2.post(url, json=body, headers=headers)


def exchange(server, user_token, **audience):
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": user_token,
        **audience,
    }
    credentials = ("support-bot", server.secret("support-bot").strip())
    reply = httpx2.post(f"{server.url}/oauth/token", data=form, auth=credentials)
    assert reply.status_code == 200, reply.text
    return reply.json()["access_token"]


def test_a_good_token_is_served(backend, server, token, user, user_token):
    by_uri = exchange(server, user_token, resource=RESOURCE)
    by_both = exchange(server, user_token, resource=RESOURCE, audience="orders")
    for good in (token, by_uri, by_both):
        result = backend.call(good, "get_order", ORDER)
        assert result.structured_content == {"user": user, "agent": "support-bot"}


def test_no_token_gets_a_challenge_that_leads_to_perpro(backend, server):
    reply = post(backend.url)
    assert reply.status_code == 401
    challenge = re.fullmatch(r'Bearer resource_metadata="(.*)"', reply.headers["WWW-Authenticate"])
    assert challenge[1] == backend.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    metadata = httpx2.get(challenge[1]).json()
    assert metadata["resource"] == backend.url
    [issuer] = metadata["authorization_servers"]
    assert httpx2.get(f"{issuer}/.well-known/oauth-authorization-server").json()["issuer"] == issuer


def test_a_bad_token_gets_a_401_with_its_problem(backend, server, agent, user_token):
    expired = exchange(server, user_token, audience="orders", ttl="1")
    delegation = agent.delegate(user_token, backends=["orders"])
    revoked = delegation.token("orders")
    assert post(backend.url, revoked).status_code == 200
    delegation.revoke()
    time.sleep(2)
    for bad, name in [
        (expired, "token-expired"),
        (revoked, "token-revoked"),
        ("nonsense", "invalid-token"),
        ("x" * 40_000, "invalid-token"),
        (user_token, "invalid-token"),
        (exchange(server, user_token, audience="mail"), "invalid-token"),
        (exchange(server, user_token, audience=["orders", "mail"]), "invalid-token"),
    ]:
        reply = post(backend.url, bad)
        assert reply.status_code == 401
        assert reply.headers["WWW-Authenticate"].startswith('Bearer error="invalid_token"')
        assert "resource_metadata=" in reply.headers["WWW-Authenticate"]
        with pytest.raises(perpro.RefusedError, match=name):
            backend.call(bad, "get_order", ORDER)


def test_an_outage_is_a_503(server, proxy, token):
    proxy.blocks = lambda method: True
    with authenticated(server, proxy.url, timeout=0.3) as backend:
        reply = post(backend.url, token)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert "WWW-Authenticate" not in reply.headers
        with pytest.raises(perpro.RetryLaterError, match="unavailable"):
            backend.call(token, "get_order", ORDER)


def test_a_wrong_secret_is_no_verdict_on_the_token(server, token):
    with authenticated(server, server.url, secret="wrong") as backend:
        assert post(backend.url, token).status_code == 500
        with pytest.raises(perpro.RefusedError, match="backend-error"):
            backend.call(token, "get_order", ORDER)


def test_a_delegation_renews_its_token_after_a_401(backend, server, user_token, user):
    tokens = []

    async def send(call):
        tokens.append(call.token)
        if len(tokens) == 1:
            await asyncio.sleep(4)
        return await backend.send(call)

    async def call():
        secret = server.secret("support-bot")
        with perpro.AsyncAgent(server.url, "support-bot", secret=secret) as agent:
            delegation = await agent.delegate(user_token, backends=["orders"], ttl=3)
            return await delegation.call("orders/get_order", ORDER, send, task="t", step=1)

    assert asyncio.run(call()).structured_content["user"] == user
    assert tokens[0] != tokens[-1]


def test_a_session_outlives_a_token_but_stays_with_its_user(server, token, user_token):
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    with authenticated(server, server.url) as backend:
        session = {"Mcp-Session-Id": post(backend.url, token).headers["Mcp-Session-Id"]}
        renewed = exchange(server, user_token, audience="orders")
        anothers = exchange(server, server.user_token("bob"), audience="orders")
        assert post(backend.url, renewed, ping, **session).status_code == 200
        assert post(backend.url, anothers, ping, **session).status_code == 404


def test_the_sse_transport_is_covered_too(server, proxy, token):
    with (
        perpro.Guard(proxy.url, "orders", secret=server.secret("orders"), timeout=1) as guard,
        serve(lambda url: make_server(guard, server.url, url).sse_app()) as backend,
    ):
        url = backend.url.replace("/mcp", "/messages/")
        assert post(url, "nonsense").status_code == 401
        proxy.blocks = lambda method: True
        assert post(url, token).status_code == 503


def test_it_is_off_by_default(guard, proxy):
    with serve(lambda _: GuardedServer(guard, "orders").streamable_http_app()) as backend:
        assert [post(backend.url, bad).status_code for bad in (None, "nonsense")] == [200, 200]
    assert proxy.seen == []


def test_a_verifier_of_ones_own_is_kept(guard, server, proxy, token):
    class Nobody:
        async def verify_token(self, token):
            return None

    def make_app(url):
        return make_server(guard, server.url, url, token_verifier=Nobody()).streamable_http_app()

    with serve(make_app) as backend:
        assert post(backend.url, token).status_code == 401
    assert proxy.seen == []


def test_an_error_without_a_problem_is_not_unwrapped():
    with pytest.raises(OSError, match="lost"), unwrap_problems():
        raise OSError("lost")


def test_the_docs_send(server, guard, agent, user_token):
    runtime_code = docs_examples("MCP servers")[1]
    delegation = agent.delegate(user_token, backends=["orders"])
    mcp = make_server(guard, server.url, RESOURCE)

    @mcp.tool()
    def refund_order(order_id: str, amount: int) -> dict[str, int]:
        # No request may follow the call: its 401 would pass for a refusal of the call.
        delegation.revoke()
        return {"refunded": amount}

    with serve(lambda _: mcp.streamable_http_app()) as backend:
        names = {"httpx2": httpx2, "json": json, "Client": Client, "orders_url": backend.url}
        names["streamable_http_client"] = streamable_http_client
        exec(runtime_code, names)
        token = delegation.token("orders")
        call = perpro.Call(token, {**ORDER, "amount": 1200}, key="k", tool="refund_order")
        assert asyncio.run(names["send"](call)).structured_content == {"refunded": 1200}
        with pytest.raises(perpro.RefusedError, match="token-revoked"):
            asyncio.run(names["send"](call))
        assert post(backend.url).status_code == 401
