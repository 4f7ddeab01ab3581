"""An operator settles, pauses, resumes and revokes, without JavaScript."""

import json
import secrets

import pytest

from console.office import Task
from console.people import facts
from support.bundle import answer


def fold(visitor, words):
    """Opens it."""
    details = visitor.page.locator("details", has_text=words)
    details.locator("summary").click()
    return details


def last(office, event, *fields):
    [entry] = office.log("--event", event, "-n", "1")
    return [entry.get(field) for field in fields]


def leave_in_doubt(office, **fields):
    """Returns a function that retries the call."""
    task, key = Task(office), secrets.token_hex(8)
    task.refund(100, key=key, outcome="UNKNOWN", **fields)
    return lambda: task.refund(100, key=key)


def settle(olga, choice, result=""):
    olga.open("/console/in-doubt")
    form = fold(olga, "Settle…")
    form.get_by_label(choice).check()
    form.get_by_label("Result, as JSON").fill(result)
    return olga.press("Settle")


@pytest.mark.parametrize(
    ("choice", "result", "logged", "retried"),
    [
        ("It happened", {"receipt": 7}, "succeeded", "replay"),
        ("It ran and failed", {"error": "declined"}, "failed", "replay"),
        ("It did not happen", None, "not-executed", "allow"),
    ],
)
def test_settling_decides_what_a_retry_gets(office, olga, choice, result, logged, retried):
    retry = leave_in_doubt(office)
    assert answer(retry()) == "outcome-unknown"

    settle(olga, choice, json.dumps(result, indent=2) if result else "")

    assert f"olga settled it as {logged}" in olga.text()
    assert last(office, "completion", "result", "by") == [logged, "olga"]
    reply = retry()
    assert answer(reply) == retried
    assert json.loads(reply.get("result_json") or "null") == result
    olga.follow("In doubt")
    assert "No outcome is unknown." in olga.text()


def test_a_result_that_is_no_json_is_given_back_and_settles_nothing(office, olga):
    retry = leave_in_doubt(office)

    assert settle(olga, "It happened", "receipt <b>7").status == 400

    assert olga.texts(".block") == ["receipt <b>7"]
    assert answer(retry()) == "outcome-unknown"
    assert settle(olga, "It happened").ok


def test_a_stale_form_does_not_overturn_a_settlement(office, olga):
    retry = leave_in_doubt(office)
    olga.open("/console/in-doubt")
    form = {
        it.get_attribute("name"): it.input_value()
        for it in olga.page.locator("main [type=hidden]").all()
    }
    settle(olga, "It happened")

    stale = olga.post(f"{office.url}/console/in-doubt", **form, outcome="not-executed")

    assert stale.status_code == 409
    assert answer(retry()) == "replay"


def test_an_agent_is_paused_from_its_card_and_resumed(office, olga):
    task = Task(office, agent="triage-bot")
    olga.open("/console/agents")
    form = fold(olga, "Pause triage-bot")
    form.get_by_label("Reason").fill("It loops.")
    form.get_by_role("combobox").select_option("1 hour")

    olga.press("Pause", within=form)

    [pause] = olga.texts(".standing")
    assert pause.startswith("The agent triage-bot, by olga")
    assert "minutes left It loops." in pause
    assert olga.texts("h3:has(.badge)") == ["triage-bot Paused"]
    assert last(office, "pause", "result", "agent", "by") == ["paused", "triage-bot", "olga"]
    assert answer(task.read()) == "paused"

    olga.follow("Activity")
    olga.follow("Something is paused")
    olga.press("Resume")

    assert "Nothing is paused." in olga.text()
    assert last(office, "pause", "result", "agent", "by") == ["resumed", "triage-bot", "olga"]
    assert answer(task.read()) == "allow"


def pause(olga, kind, name):
    olga.open("/console/agents")
    form = fold(olga, "Pause a backend")
    form.get_by_label("Kind").select_option(kind)
    form.get_by_label("Name").fill(name)
    form.get_by_label("Reason").fill("An incident")
    return olga.press("Pause", within=form)


@pytest.mark.parametrize(
    ("kind", "name", "inbox"),
    [
        ("backend", "orders", "allow"),
        ("tool", "orders/get_order", "allow"),
        ("user", "alice", "paused"),
        ("all", "", "paused"),
    ],
)
def test_anything_else_is_paused_by_name(office, olga, kind, name, inbox):
    task = Task(office)

    pause(olga, kind, name)

    assert [answer(task.read()), answer(task.call("mail/read_inbox", {}))] == ["paused", inbox]
    olga.press("Resume")
    assert answer(task.read()) == "allow"


@pytest.mark.parametrize(("kind", "name"), [("agent", ""), ("all", "orders"), ("agent", "typo")])
def test_a_pause_of_nothing_is_refused_and_gives_the_reason_back(olga, kind, name):
    assert pause(olga, kind, name).status in (400, 404)

    assert olga.page.get_by_label("Your comment").input_value() == "An incident"
    olga.follow("Back to the agents")
    assert "Nothing is paused." in olga.text()


def test_revoking_ends_that_task_alone(office, olga):
    task, other = Task(office), Task(office)
    assert answer(task.read()) == "allow"
    olga.open(task.page)
    fold(olga, "Revoke this task")

    olga.press("Revoke")

    assert (facts(olga)["State"], olga.texts("main details")) == ("Revoked", [])
    assert last(office, "revocation", "delegation_id", "by") == [task.id, "olga"]
    assert [answer(task.read()), answer(other.read())] == ["token-revoked", "allow"]


def test_a_keyboard_is_enough_to_find_a_call_settle_it_and_pause_its_agent(office, olga):
    keyboard, retry = olga.page.keyboard, leave_in_doubt(office)

    def open_fold(words):
        for _ in range(60):
            keyboard.press("Tab")
            if olga.page.locator("summary:focus", has_text=words).count():
                return keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {words!r}")

    olga.open("/console")
    open_fold("The chart as a table")
    keyboard.press("Tab")
    olga.enter()
    assert olga.page.get_by_label("Result").input_value() == "allowed"
    olga.tab_to("textbox", "User")
    keyboard.type("nobody")
    olga.enter()
    assert "No call matches." in olga.text()

    olga.use_by_keyboard("link", "In doubt")
    open_fold("Settle")
    keyboard.press("Tab")
    keyboard.press("Space")
    olga.use_by_keyboard("button", "Settle")
    assert answer(retry()) == "replay"

    olga.open("/console/agents")
    open_fold("Pause refund-bot")
    olga.use_by_keyboard("button", "Pause")
    assert olga.texts("h3:has(.badge)") == ["refund-bot Paused"]
    olga.use_by_keyboard("button", "Resume")
    assert "Nothing is paused." in olga.text()
