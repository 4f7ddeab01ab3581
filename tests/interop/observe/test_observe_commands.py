"""How commands and metrics show observe mode."""

import json

import pytest

from support.bundle import replace
from support.observe import set_up


@pytest.mark.parametrize("command", ["check", "status"])
def test_commands_show_which_backends_only_observe(client, command):
    text = client.perpro.run(command)

    assert "backend shop only observes" in text
    assert "twin only observes" not in text
    assert json.loads(client.perpro.run(command, "--json"))["observing"] == ["shop"]


def test_metrics_show_who_observes_and_count_what_was_let_through(client, task):
    def counted():
        labels = {"backend": "shop", "problem": "user-not-permitted"}
        return sum(client.perpro.samples("perpro_observed_calls_total", **labels))

    before = counted()
    arguments = {"amount": 1, "to": "mallory"}
    task.authorize("look", arguments)
    task.report(task.authorize("pay", arguments, key="k"))
    task.authorize("pay", arguments, key="k")
    task.authorize("pay", arguments, backend="twin")

    assert counted() == before + 2
    assert client.perpro.samples("perpro_backend_observing", backend="shop") == [1]
    assert client.perpro.samples("perpro_backend_observing", backend="twin") == [0]


def test_the_log_counts_observed_calls_as_the_docs_say(client, task):
    for arguments in [{"to": "eve"}, {"to": "eve"}, {"to": 7}, {}]:
        task.authorize("sync", arguments)

    counts = client.perpro.run(
        "log", "--user", task.user, "--observed", "--count-by", "tool,observed,policy"
    )

    assert [line.split()[:3] for line in counts.splitlines()[1:]] == [
        ["2", "shop/sync", "agent-not-permitted"],
        ["1", "shop/sync", "invalid-arguments"],
    ]
    assert "not-to-eve" in counts.splitlines()[1]


def test_commands_that_judge_give_the_verdict_as_if_it_were_enforced(client, task):
    perpro = client.perpro
    reply = task.authorize("sync", {"to": "eve"})
    call = ["--user=u", "--group=staff", "--agent=assistant", "--tool=shop/sync"]

    explained = perpro.run("explain", *call, '--arguments={"to": "eve"}')
    logged = perpro.run("explain", "--decision", reply["decision_id"])
    report = json.loads(perpro.run("backtest", "policies", "--user", task.user, "--json"))

    assert explained.startswith("agent-not-permitted\n")
    assert "observe mode let it through despite: agent-not-permitted" in logged
    assert "Judged again by the same bundle: agent-not-permitted" in logged
    assert (report["calls"], report["unchanged"]) == (1, 1)


def test_a_bundles_tests_expect_the_verdict_as_if_it_were_enforced(perpro):
    set_up(perpro)
    case = """[[test]]
        name = "eve is refused"
        user = "alice"
        groups = ["staff"]
        agent = "assistant"
        tool = "shop/sync"
        arguments = { to = "eve" }
        expect = "agent-not-permitted"
    """
    perpro.append("policies/tests/shop.toml", case)

    assert json.loads(perpro.run("test", "--json"))["ok"]
    replace(perpro.folder / "policies/tests/shop.toml", "agent-not-permitted", "allow")
    assert "eve is refused" in perpro.refusal("test")


def test_a_misspelt_mode_is_an_error(perpro):
    replace(perpro.folder / "policies/backends/orders.toml", "secret", 'mode = "observed"\nsecret')

    assert "observe" in perpro.refusal("check").replace("observed", "")
