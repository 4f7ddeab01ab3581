"""The gateway's addresses: their metadata, their challenges and the tokens that they take."""

import grpc
import pytest

from support import oauth
from support.browser import send
from support.logins import App, ask, call, refused, text_of, tool_names
from support.perpro import problem

METADATA = "/.well-known/oauth-protected-resource"
at_both_addresses = pytest.mark.parametrize("path", ["/mcp", "/mcp/fs"])


@at_both_addresses
@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_request_without_a_token_is_told_where_to_log_in(server, path, method):
    response = send(method, server.url + path)

    assert response.status_code == 401
    challenge = f'Bearer resource_metadata="{server.url}{METADATA}{path}"'
    assert response.headers["www-authenticate"] == challenge
    metadata = server.get(METADATA + path).json()
    assert metadata["resource"] == server.url + path
    assert metadata["authorization_servers"] == [server.url]


def test_the_metadata_lists_the_scopes_of_its_address(server):
    """Without them, the Python SDK asks for every scope that the server has, and warns."""
    assert server.get(f"{METADATA}/mcp").json()["scopes_supported"] == ["fs:tools", "post:tools"]
    assert server.get(f"{METADATA}/mcp/fs").json()["scopes_supported"] == ["fs:tools"]


def test_a_backend_without_an_upstream_has_no_address(server, app):
    assert send("GET", f"{server.url}{METADATA}/mcp/orders").status_code == 404
    assert ask(f"{server.url}/mcp/orders", app.tokens["access_token"]).status_code == 404


@pytest.mark.parametrize("path", ["/mcp", f"{METADATA}/mcp", "/approvals", "/agents"])
def test_a_path_that_is_no_text_is_not_found(server, person, path):
    person.open(f"{server.url}/agents")

    assert person.open(f"{server.url}{path}/%ff").status_code == 404


def test_the_authorization_server_offers_what_clients_look_for(server):
    metadata = server.get(oauth.METADATA).json()

    assert metadata["issuer"] == server.url
    assert metadata["code_challenge_methods_supported"] == ["S256"]
    assert metadata["authorization_response_iss_parameter_supported"]
    assert "none" in metadata["token_endpoint_auth_methods_supported"]
    assert "client_id_metadata_document_supported" not in metadata


def test_what_is_no_token_for_the_gateway_gets_the_challenge(server, app):
    for token in [
        "nonsense",
        app.tokens["access_token"][:-8],
        app.tokens["refresh_token"],
        server.user_token(),
        server.exchange(),
    ]:
        response = ask(app.resource, token)

        assert response.status_code == 401
        challenge = f'Bearer error="invalid_token", resource_metadata="{server.url}{METADATA}/mcp"'
        assert response.headers["www-authenticate"] == challenge


def test_an_exchanged_token_reaches_the_backends_in_its_audience(server):
    token = server.exchange(agent="desktop", backend="fs")

    read = call(f"{server.url}/mcp/fs", token, "read_text_file", path="notes.md")
    assert text_of(read) == "Buy milk."
    assert {name.split("__")[0] for name in tool_names(f"{server.url}/mcp", token)} == {"fs"}
    assert ask(f"{server.url}/mcp/post", token).status_code == 401


def test_a_login_for_one_backend_reaches_no_other(server, person):
    app = App(server, "/mcp/fs").log_in(person)
    token = app.tokens["access_token"]

    assert "read_text_file" in app.tools()
    assert ask(f"{server.url}/mcp/post", token).status_code == 401
    other = ask(f"{server.url}/mcp", token, "tools/call", name="post__get-env", arguments={})
    assert "PATH" not in other.text
    assert refused(app.refresh(resource=f"{server.url}/mcp")) == "invalid_target"


@at_both_addresses
def test_a_logins_token_works_only_at_the_gateway(server, person, path):
    token = App(server, path).log_in(person).tokens["access_token"]
    exchanged = server.exchange(agent="desktop", backend="fs")

    def authorize(token):
        return server.authorize(token, "read_text_file", {"path": "notes.md"}, backend="fs")

    assert authorize(exchanged)["decision"] == "DECISION_ALLOW"
    assert problem(authorize(token)) == "invalid-token"
    assert oauth.Client(server, "fs").introspect(token) == {"active": False}
    with pytest.raises(grpc.RpcError):
        server.exchange(token, agent="desktop", backend="fs")
