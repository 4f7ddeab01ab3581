"""The login of MCP clients, request by request, on both engines."""

import json
import re
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from support.browser import send
from support.logins import (
    CALLBACK,
    App,
    Person,
    call,
    granted,
    is_exposed,
    parameters,
    problem_of,
    read_a_file,
    refused,
    register,
    text_of,
)
from support.system import PATIENCE, eventually


def delegations(server, person):
    return json.loads(server.run("delegations", "--json", "--user", person.name))


def test_the_answer_has_the_state_and_the_issuer_and_no_cache_keeps_the_tokens(server, person):
    app = App(server)

    answer = person.allow(app.address(state="a b&c=d/é"))

    assert answer == {"code": answer["code"], "state": "a b&c=d/é", "iss": server.url}
    response = app.redeem(answer["code"])
    assert response.headers["cache-control"] == "no-store"
    assert granted(response)["token_type"] == "Bearer"


def test_a_client_of_2025_03_26_need_name_no_resource(server, person):
    app = App(server)

    granted(app.redeem(person.allow(app.address(resource=None))["code"], resource=None))

    granted(app.refresh(resource=None))
    assert app.is_let_in()


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ],
    ids=str,
)
def test_a_bad_request_goes_back_to_the_app_with_an_error(server, person, changes, error):
    app = App(server)
    person.open(f"{server.url}/agents")

    for response in [send("GET", app.address(**changes)), person.open(app.address(**changes))]:
        assert response.headers["location"].startswith(f"{CALLBACK}?")
        answer = parameters(response.headers["location"])
        del answer["error_description"]
        assert answer == {"error": error, "state": app.state, "iss": server.url}


def test_nobody_is_redirected_to_an_address_that_is_not_the_clients(server, person):
    app = App(server)
    person.open(f"{server.url}/agents")

    for changes in [
        {"redirect_uri": "https://other.example/callback"},
        {"redirect_uri": f"{CALLBACK}/other"},
        {"client_id": "support-bot"},
        {"client_id": "mcp_nonsense"},
        {"client_id": None},
    ]:
        assert person.open(app.address(**changes)).status_code == 400, changes


def test_a_loopback_redirect_may_use_any_port(server, person):
    app = App(server)
    app.callback = "http://127.0.0.1:50505/callback"

    assert app.log_in(person).is_let_in()


@pytest.mark.parametrize(
    ("metadata", "error"),
    [
        ({}, "invalid_client_metadata"),
        ({"redirect_uris": [f"{CALLBACK}/{'a' * 2000}"]}, "invalid_client_metadata"),
        ({"redirect_uris": []}, "invalid_redirect_uri"),
        ({"redirect_uris": ["http://app.example/callback"]}, "invalid_redirect_uri"),
        ({"redirect_uris": [CALLBACK, "javascript:alert(1)"]}, "invalid_redirect_uri"),
        ({"redirect_uris": [f"{CALLBACK}#fragment"]}, "invalid_redirect_uri"),
    ],
)
def test_a_bad_registration_is_refused(server, metadata, error):
    assert refused(register(server, metadata)) == error


def test_strangers_leave_nothing_in_the_log(server, app):
    before = server.log()

    stranger = App(server, name="Stranger")
    send("GET", stranger.address())
    assert refused(stranger.redeem("ppl_made.up")) == "invalid_grant"
    assert refused(stranger.redeem("nonsense")) == "invalid_grant"
    assert refused(stranger.refresh("ppl_made.up")) == "invalid_grant"

    assert server.log() == before


def test_cedar_decides_who_may_log_a_client_in(server):
    guest, app = Person(server, groups=["guests"]), App(server)

    answer = guest.allow(app.address())

    assert (answer["error"], answer["iss"]) == ("access_denied", server.url)
    assert "code" not in answer


def test_a_code_needs_all_that_it_was_asked_for_with(server, person):
    app = App(server)
    code = person.allow(app.address())["code"]

    for changes, errors in [
        ({"code_verifier": secrets.token_urlsafe(48)}, ["invalid_grant"]),
        ({"code_verifier": None}, ["invalid_grant", "invalid_request"]),
        ({"redirect_uri": "http://127.0.0.1:50505/callback"}, ["invalid_grant"]),
        ({"client_id": App(server, name="Other").client_id}, ["invalid_grant"]),
        ({"resource": f"{server.url}/mcp/fs"}, ["invalid_target"]),
    ]:
        assert refused(app.redeem(code, **changes)) in errors, changes
    assert refused(app.refresh(code)) == "invalid_grant"
    assert delegations(server, person) == []


def test_a_code_that_comes_twice_revokes_its_login(server, person, app):
    second = App(server)
    code = person.allow(second.address())["code"]
    granted(second.redeem(code))

    assert refused(second.redeem(code)) == "invalid_grant"

    assert not second.is_let_in()
    assert refused(second.refresh()) == "invalid_grant"
    assert app.is_let_in()


def test_a_used_code_is_harmless_without_its_verifier(server, person):
    """It stays in the browser's history."""
    app = App(server)
    code = person.allow(app.address())["code"]
    granted(app.redeem(code))
    before = server.log("--user", person.name)

    for guess in [code, f"{code}.guess", f"{code.split('.')[0]}.guess.guess"]:
        wrong_verifier = secrets.token_urlsafe(48)
        assert refused(app.redeem(guess, code_verifier=wrong_verifier)) == "invalid_grant"
        assert refused(app.refresh(guess)) == "invalid_grant"
        app.revoke(guess)

    assert server.log("--user", person.name) == before
    assert app.is_let_in()
    granted(app.refresh())


def test_of_simultaneous_uses_of_a_code_one_gets_tokens(server, person):
    app = App(server)
    code = person.allow(app.address())["code"]

    with ThreadPoolExecutor(4) as pool:
        statuses = sorted(response.status_code for response in pool.map(app.redeem, [code] * 4))

    assert statuses == [200, 400, 400, 400]


def test_refresh_tokens_rotate_and_an_old_one_revokes_that_login(server, person, app):
    other = App(server).log_in(person)
    tokens = [app.tokens, granted(app.refresh()), granted(app.refresh())]
    assert len({it["refresh_token"] for it in tokens}) == 3
    assert len({it["delegation_id"] for it in tokens}) == 1
    assert app.is_let_in()

    assert refused(app.refresh(tokens[0]["refresh_token"])) == "invalid_grant"

    assert [app.is_let_in(it["access_token"]) for it in tokens] == [False] * 3
    assert refused(app.refresh()) == "invalid_grant"
    assert other.is_let_in()
    granted(other.refresh())


def test_simultaneous_refreshes_all_work(app):
    with ThreadPoolExecutor(4) as pool:
        replies = [granted(it) for it in pool.map(app.refresh, [app.tokens["refresh_token"]] * 4)]

    assert all(app.is_let_in(it["access_token"]) for it in replies)
    granted(app.refresh(replies[2]["refresh_token"]))


def test_a_call_can_be_cancelled_with_the_next_token(server, person, app, slow_tool):
    """So its result counts as lost, and the retry gets it without a second run."""
    first_token = app.tokens["access_token"]
    next_token = granted(app.refresh())["access_token"]
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}

    def run(token):
        return call(app.resource, token, f"post__{slow_tool}", duration=2, steps=1)

    def decisions():
        log = server.log("--user", person.name)
        return [entry["result"] for entry in log if entry["event"] == "decision"]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, first_token)
        eventually(decisions, "the call to start")
        headers = {"authorization": f"Bearer {next_token}"}
        assert requests.post(app.resource, json=cancel, headers=headers, timeout=PATIENCE).ok

    assert "completed" in text_of(run(next_token))
    assert decisions().count("allow") == 1


@pytest.mark.parametrize("name", ["ttl", "authorization_details", "authorization_details_json"])
def test_a_login_refuses_a_restriction_that_its_token_would_lack(server, person, name):
    restriction = {name: "60" if name == "ttl" else '[{"type": "tool_call", "max_calls": 1}]'}
    app = App(server)
    code = person.allow(app.address())["code"]

    assert refused(app.redeem(code, **restriction)) == "invalid_request"
    granted(app.redeem(code))
    assert refused(app.refresh(**restriction)) == "invalid_request"
    granted(app.refresh())


def test_a_refresh_token_is_only_its_own_clients(server, app):
    assert refused(app.refresh(client_id=App(server, name="Other").client_id)) == "invalid_grant"
    assert refused(app.redeem(app.tokens["refresh_token"])) == "invalid_grant"
    granted(app.refresh())


def test_a_client_that_logs_out_ends_only_its_own_login(server, person, app):
    other = App(server).log_in(person)

    app.revoke(app.tokens["refresh_token"])

    assert not app.is_let_in()
    assert refused(app.refresh()) == "invalid_grant"
    assert other.is_let_in()


def test_logging_out_again_logs_nothing(server, person, app):
    app.revoke(app.tokens["refresh_token"])
    before = server.log("--user", person.name)

    app.revoke(app.tokens["refresh_token"])

    assert server.log("--user", person.name) == before


def test_a_client_can_revoke_an_access_token(app):
    app.revoke(app.tokens["access_token"])

    assert not app.is_let_in()


def test_revoking_an_unknown_token_is_no_error(app):
    """RFC 7009 section 2.2."""
    app.revoke("ppl_made.up")
    app.revoke("nonsense")

    assert app.is_let_in()


@pytest.mark.parametrize("target", ["--delegation", "--user"])
def test_an_operator_ends_all_of_a_users_logins(server, person, app, target):
    second, bystander = App(server).log_in(person), App(server).log_in(Person(server))

    server.run("revoke", target, person.name if target == "--user" else app.tokens["delegation_id"])

    for ended in [app, second]:
        assert not ended.is_let_in()
        assert refused(ended.refresh()) == "invalid_grant"
    assert bystander.is_let_in()


def test_neither_a_code_nor_a_session_outlives_the_revocation_of_its_user(server, person):
    app = App(server)
    consent = person.open(app.address())
    code = person.allow(app.address())["code"]

    server.run("revoke", "--user", person.name)

    assert refused(app.redeem(code)) == "invalid_grant"
    assert "code=" not in person.press(consent, "Allow").headers.get("location", "")


def test_all_logins_of_a_user_share_one_delegation_and_its_exposure(server, person, app):
    files = App(server, "/mcp/fs", name="Files").log_in(person)
    bystander = App(server).log_in(Person(server))
    assert not is_exposed(app)

    text_of(files.call("read_text_file", path="notes.md"))

    later = App(server, name="Later").log_in(person)
    assert [is_exposed(it) for it in [app, later, bystander]] == [True, True, False]
    assert len({it.tokens["delegation_id"] for it in [app, files, later]}) == 1
    assert len(delegations(server, person)) == 1


def test_simultaneous_first_logins_share_one_delegation(server, person):
    app = App(server)
    codes = [person.allow(app.address())["code"] for _ in range(4)]

    with ThreadPoolExecutor(4) as pool:
        assert len({granted(it)["delegation_id"] for it in pool.map(app.redeem, codes)}) == 1


def test_exposure_passes_to_the_next_delegation_until_the_user_starts_fresh(server, person, app):
    read_a_file(app)
    server.run("revoke", "--delegation", app.tokens["delegation_id"])

    later = App(server).log_in(person)

    assert later.tokens["delegation_id"] != app.tokens["delegation_id"]
    assert is_exposed(later)
    person.press(person.open(f"{server.url}/agents"), "Start fresh")
    assert not is_exposed(later)


def test_a_rejected_call_stays_rejected_after_a_fresh_start(server, person, app, slow_tool):
    def send_out(steps):
        return app.call(f"post__{slow_tool}", duration=0, steps=steps)

    read_a_file(app)
    person.press(person.open(problem_of(send_out(1))["approval_url"]), "Reject")

    person.press(person.open(f"{server.url}/agents"), "Start fresh")

    assert problem_of(send_out(1))["type"] == "approval-rejected"
    assert "completed" in text_of(send_out(2))


def test_nobody_else_can_start_fresh_for_a_user(server, app):
    other = Person(server)
    read_a_file(app)
    read_a_file(App(server).log_in(other))
    [csrf, *_] = re.findall(r'name="csrf" value="(.*?)"', other.open(f"{server.url}/agents").text)
    address = f"{server.url}/agents/{app.tokens['delegation_id']}/fresh"
    form, cookies = {"csrf": csrf}, other.session.cookies
    bearer = f"Bearer {app.tokens['access_token']}"

    assert send("POST", address, form, cookies=cookies, origin=server.url).status_code == 404
    send("POST", address, form, authorization=bearer, origin=server.url)

    assert is_exposed(app)


def test_only_its_own_user_confirms_a_held_call(server, person, app):
    read_a_file(app)
    held = problem_of(app.call("post__echo", message="Buy milk."))

    assert "Buy milk." not in Person(server).open(held["approval_url"]).text
    person.approve(held)
    assert text_of(app.call("post__echo", message="Buy milk.")) == "Echo: Buy milk."
