"""The commands that judge logged calls again: `explain` and `backtest`."""

import json

import pytest

from support.bundle import answer
from support.log_story import LARGE_REFUNDS, on_both_engines
from support.system import eventually


def test_explain_says_what_was_decided_and_judges_it_again(story):
    text = story.perpro.run("explain", "--decision", story.denied["problem"]["instance"])

    assert text.startswith("agent-not-permitted\n")
    assert "support-bot > refund-bot called orders/get_order for alice" in text
    assert "Judged again by the same bundle: agent-not-permitted" in text
    assert "permit staff-work-on-orders-and-mail" in text


def test_explain_says_when_the_bundle_is_another(story):
    [call] = [it for it in story.entries if it.get("arguments", {}).get("amount") == 4999][:1]
    command = ["explain", "stricter", "--decision", call["id"]]

    explained = json.loads(story.perpro.run(*command, "--json"))

    assert (explained["result"], explained["same_bundle"]) == ("allow", False)
    assert explained["judged_again"]["decided_by"] == [LARGE_REFUNDS]
    assert f"and not {call['bundle']}: approval-required" in story.perpro.run(*command)


@pytest.mark.parametrize(
    ("call", "why"), [("cancelled", "the log lacks arguments"), ("refused_token", "it was refused")]
)
def test_explain_does_not_guess(story, call, why):
    reply = vars(story)[call]

    text = story.perpro.run("explain", "--decision", reply["decision_id"])

    assert text.startswith(f"{answer(reply)}\n")
    assert f"It cannot be judged again: {why}" in text


def test_explain_refuses_what_is_no_logged_call(story):
    perpro = story.perpro

    assert "no such entry" in perpro.refusal("explain", "--decision", "0" * 32)
    assert "no such entry" in perpro.refusal("explain", "--decision", "")
    assert "no decision" in perpro.refusal("explain", "--decision", story.entries[0]["id"])
    assert perpro.attempt("explain", "--decision", "0" * 32, "--user=alice").returncode == 2


def test_backtest_leads_with_what_it_judged(story):
    text = story.perpro.run("backtest", "policies", "--user=alice")

    assert text.startswith("Judged 8 of 9; orders/cancel_order: 0 of 1\n")
    assert "No decision would change" not in text
    assert "Nothing is known of the others" in text


@pytest.mark.parametrize(
    ("selection", "words", "failing"),
    [
        ("policies --agent=refund-bot", "No decision would change.", []),
        ("stricter --agent=refund-bot", "1 would change and 2 would not", ["change"]),
        ("policies --user=alice", "Could not judge 1 for lack of", ["unjudged"]),
        ("policies --tool=orders/cancel_order", "Nothing was judged", ["unjudged"]),
        ("policies --user=nobody", "Judged 0 of 0", ["unjudged"]),
    ],
)
def test_each_of_backtests_gates_fails_on_its_own_cause(story, selection, words, failing):
    for gate in ["change", "unjudged"]:
        done = story.perpro.attempt("backtest", *selection.split(), f"--fail-on-{gate}")

        assert done.returncode == (1 if gate in failing else 0), gate
        assert words in done.stdout
        assert ("No decision would change" in done.stdout) == (not failing)


@on_both_engines
def test_an_export_is_judged_as_the_servers_log_is(story, tmp_path):
    perpro, file = story.perpro, tmp_path / "log.jsonl"
    eventually(lambda: story.entries[-1]["id"] in perpro.run("log", "export"), "the last seal")
    # An export may repeat lines.
    file.write_text(perpro.run("log", "export") * 2)

    def without_server(*command):
        done = perpro.attempt(*command, "--log", file, PERPRO_OPERATOR_SECRET="wrong")
        assert done.returncode == 0, done.stderr
        return done.stdout

    for command in [
        ["backtest", "stricter", "--json"],
        ["backtest", "stricter", "--task=Ticket 7", "--tool=orders/*"],
        ["explain", "--decision", story.held["decision_id"]],
    ]:
        output = without_server(*command)
        assert output == perpro.run(*command)
        assert "approval-required" in output
