"""Authlib against the metadata, refresh, introspection and revocation routes."""

import pytest
from authlib.integrations.base_client import OAuthError
from authlib.oauth2.rfc8414 import AuthorizationServerMetadata

from support.bundle import replace
from support.oauth import METADATA, Client
from support.perpro import problem

both_methods = pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])


@pytest.fixture
def server(perpro):
    replace(perpro.folder / "policies/agents.toml", "token_ttl", 'offline_ttl = "7d"\ntoken_ttl')
    with perpro.serving():
        yield perpro


def test_the_metadata_is_valid(server, monkeypatch):
    # Authlib would ask for https, even on loopback.
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    metadata = AuthorizationServerMetadata(server.get(METADATA).json())

    metadata.validate()

    assert metadata["issuer"] == server.url
    assert "refresh_token" in metadata["grant_types_supported"]


@both_methods
def test_only_a_tokens_audience_and_agent_see_it_active(server, method):
    token = Client(server, "support-bot", method).exchange(server.user_token())["access_token"]

    for party in ["orders", "support-bot"]:
        seen = Client(server, party, method).introspect(token)
        assert (seen["active"], seen["sub"], seen["act"]["sub"]) == (True, "alice", "support-bot")
    for party in ["mail", "refund-bot"]:
        assert Client(server, party, method).introspect(token) == {"active": False}


@both_methods
def test_a_revoked_token_stops_working(server, method):
    agent = Client(server, "support-bot", method)
    token = agent.exchange(server.user_token())["access_token"]
    assert server.read_order(token)["decision"] == "DECISION_ALLOW"

    agent.revoke(token)

    assert problem(server.read_order(token)) == "token-revoked"
    assert Client(server, "orders", method).introspect(token) == {"active": False}


@both_methods
@pytest.mark.parametrize("scope", ["offline_access", "orders:read offline_access"])
def test_a_refresh_token_works_until_it_is_revoked(server, method, scope):
    agent = Client(server, "support-bot", method)
    # Authlib then sends it again with each refresh.
    agent.session.scope = scope
    first = dict(agent.exchange(server.user_token(), scope=scope))

    second = agent.refresh(first["refresh_token"])

    assert second["access_token"] != first["access_token"]
    for same in ["refresh_token", "scope", "delegation_id"]:
        assert second[same] == first[same]
    assert server.read_order(second["access_token"])["decision"] == "DECISION_ALLOW"

    agent.revoke(first["refresh_token"])

    assert problem(server.read_order(second["access_token"])) == "token-revoked"
    with pytest.raises(OAuthError, match="invalid_grant"):
        agent.refresh(first["refresh_token"])


def test_an_exchange_ignores_the_providers_refresh_token(server):
    agent = Client(server, "support-bot")

    issued = agent.exchange(server.user_token(), refresh_token="the provider's")

    assert issued["access_token"]
    assert "refresh_token" not in issued


def test_a_refresh_with_a_subject_token_is_refused(server):
    agent = Client(server, "support-bot")
    user = server.user_token()
    refresh_token = agent.exchange(user, scope="offline_access")["refresh_token"]
    endpoint = agent.metadata["token_endpoint"]

    with pytest.raises(OAuthError, match="not both"):
        agent.session.refresh_token(endpoint, refresh_token, subject_token=user)


def test_a_session_refreshes_by_itself(server):
    agent = Client(server, "support-bot")
    first = agent.exchange(server.user_token(), scope="offline_access")["access_token"]
    agent.session.metadata["token_endpoint"] = agent.metadata["token_endpoint"]
    agent.session.token["expires_at"] = 1

    agent.session.get(f"{server.url}/healthz")

    second = agent.session.token["access_token"]
    assert second != first
    assert server.read_order(second)["decision"] == "DECISION_ALLOW"
