"""What observe mode lets through, logs and counts."""

import json
import uuid

import grpc
import pytest

from support.bundle import answer
from support.observe import (
    ENFORCE,
    OBSERVE,
    TOOLS,
    Task,
    admin,
    entry_of,
    on_both_engines,
    published,
)

# Each has the calls that come first, the call, its key if it is not a fresh one, and its problem.
ONLY_OBSERVED = {
    "a wrong type": ([], ("pay", {"amount": 1, "to": 7}), None, "invalid-arguments"),
    "an undeclared name": ([], ("pay", {"amount": 1, "too": "x"}), None, "invalid-arguments"),
    "a read's schema": ([], ("look", {"to": 7}), None, "invalid-arguments"),
    "a number that no policy can read": (
        [],
        ("offer", {"amount": 0.00001}),
        None,
        "invalid-arguments",
    ),
    "an amount that no history can add": (
        [],
        ("refund", {"amount": -1}),
        None,
        "invalid-arguments",
    ),
    "the user's policy": ([], ("pay", {"amount": 1, "to": "mallory"}), None, "user-not-permitted"),
    "the agent's policy": ([], ("pay", {"amount": 1, "to": "eve"}), None, "agent-not-permitted"),
    "a read's policy": ([], ("look", {"to": "eve"}), None, "agent-not-permitted"),
    "a policy's error": ([], ("pay", {"amount": 2, "to": "error"}), None, "policy-error"),
    "a policy on a history": (
        [("refund", {"amount": 60})],
        ("refund", {"amount": 41}),
        None,
        "agent-not-permitted",
    ),
    "a budget's total": (
        [("pay", {"amount": 500}), ("pay", {"amount": 500})],
        ("pay", {"amount": 1}),
        None,
        "budget-exhausted",
    ),
    "a budget's calls": ([("tip", {})], ("tip", {}), None, "budget-exhausted"),
    "a budget without its amount": ([], ("pay", {}), None, "limit-exceeded"),
    "a budget and a negative amount": ([], ("pay", {"amount": -5}), None, "limit-exceeded"),
    "a policy's approval": ([], ("pay", {"amount": 501}), None, "approval-required"),
    "a read's approval": ([], ("look", {"amount": 501}), None, "approval-required"),
    "an irreversible tool": ([], ("delete", {}), None, "approval-required"),
    "the trifecta guard": (
        [("read_secrets", {}), ("read_inbox", {})],
        ("send", {}),
        None,
        "approval-required",
    ),
    "the repeat guard": ([("once", {})], ("once", {}), None, "approval-required"),
    "an unknown tool": ([], ("launch", {}), None, "unknown-tool"),
    "a missing key": ([], ("pay", {"amount": 1}), "", "idempotency-key-required"),
    # Where several apply.
    "an unknown tool before a key": ([], ("launch", {}), "", "unknown-tool"),
    "the schema before a policy": ([], ("pay", {"to": "eve", "x": 1}), "", "invalid-arguments"),
    "a policy before all that follows": (
        [],
        ("pay", {"amount": 5000, "to": "eve"}),
        "",
        "agent-not-permitted",
    ),
    "a history's policy before a key": ([], ("refund", {"amount": 101}), "", "agent-not-permitted"),
    "a key before a budget": ([], ("pay", {"amount": 5000}), "", "idempotency-key-required"),
    "a whole budget before approval": ([], ("pay", {"amount": 1001}), None, "limit-exceeded"),
    "a spent budget before approval": (
        [("pay", {"amount": 500})],
        ("pay", {"amount": 501}),
        None,
        "budget-exhausted",
    ),
}


@pytest.mark.parametrize("case", ONLY_OBSERVED)
@on_both_engines
def test_a_call_is_allowed_and_logged_with_the_problem_that_it_would_get(client, case):
    earlier, call, key, problem = ONLY_OBSERVED[case]
    enforced, observed = Task(client), Task(client)
    for it in earlier:
        assert enforced.answer(*it, backend="twin") == "allow"
        assert observed.answer(*it) == "allow"

    assert enforced.answer(*call, key=key, backend="twin") == problem
    reply = observed.authorize(*call, key=key)

    entry = entry_of(client, reply)
    assert (answer(reply), entry["result"], entry["observed"]) == ("allow", "allow", problem)
    assert "problem" not in entry
    assert "approval_id" not in entry


def test_a_call_that_nothing_would_stop_is_as_any_other(client, task):
    unlogged = task.authorize("look")

    assert task.observed("pay", {"amount": 1}) is None
    assert task.observed("sync", key="") is None
    # The queue keeps its order, so the first read would be there by now.
    assert task.observed("look", {"to": "eve"}) == "agent-not-permitted"
    assert "entries_json" not in admin(client, "ReadLog", id=unlogged["decision_id"])


def test_the_entry_names_the_policy_and_nobody_is_asked(client, task):
    entry = entry_of(client, task.authorize("pay", {"amount": 501}))
    assert task.observed("once") is None
    assert task.observed("once") == "approval-required"

    assert (entry["verdict"], entry["policies"]) == ("approval-required", ["large-payments-wait"])
    assert task.user not in client.approvals("list", "--json")
    task.authorize("delete", backend="twin")
    assert task.user in client.approvals("list", "--json")


@on_both_engines
def test_an_unknown_tool_is_a_write_whose_arguments_are_not_logged(client, task):
    reply = task.authorize("launch", {"password": "hunter2"}, key="k")

    assert "hunter2" not in json.dumps(entry_of(client, reply))
    assert task.answer("launch", {"password": "hunter2"}, key="k") == "in-progress"
    task.report(reply)
    assert task.answer("launch", {"password": "hunter2"}, key="k") == "replay"
    assert task.answer("land", {"password": "hunter2"}, key="k") == "idempotency-key-reused"


@pytest.mark.parametrize("name", ["a\0b", "*", "../twin/pay", "\x1b[2J\u202e", "é" * 120])
@on_both_engines
def test_an_unknown_tool_with_an_odd_name_is_recorded_as_it_is(client, task, name):
    reply = task.authorize(name, key="k")
    task.report(reply)

    assert entry_of(client, reply)["tool"] == f"shop/{name}"
    assert task.answer(name, key="k") == "replay"


@pytest.mark.parametrize("name", ["", "x" * 300])
def test_what_is_no_name_is_no_tool(task, name):
    assert task.answer(name) == "unknown-tool"


@on_both_engines
def test_each_call_without_a_key_is_one_of_its_own(task):
    first = task.authorize("pay", {"amount": 1}, key="")
    second = task.authorize("pay", {"amount": 1}, key="")
    task.report(first)
    task.report(second, "UNKNOWN")

    assert first["attempt_id"] != second["attempt_id"]
    assert task.answer("pay", {"amount": 1}, key="") == "allow"


@on_both_engines
def test_a_repeated_request_without_a_key_gets_its_attempt_and_spends_once(task):
    own = {"key": "", "attempt_id": uuid.uuid4().hex}

    replies = [task.authorize("pay", {"amount": 500}, **own) for _ in range(2)]

    assert [it["attempt_id"] for it in replies] == [own["attempt_id"]] * 2
    assert task.answer("pay", {"amount": 500}, backend="twin") == "allow"
    with pytest.raises(grpc.RpcError, match="attempt_id has been used"):
        task.authorize("pay", {"amount": 2}, **own)


def test_a_call_that_breaks_its_schema_gets_its_arguments_back(task):
    reply = task.authorize("pad", {"a": 1, "c": [2]}, return_arguments=True)

    assert json.loads(reply["arguments_json"]) == {"a": 1, "b": "x" * 900, "c": [2]}


@on_both_engines
def test_observed_calls_add_to_exposure(task):
    assert task.observed("read_secrets", {"to": 7}) == "invalid-arguments"
    assert task.answer("send", backend="twin") == "allow"
    assert task.observed("read_inbox", {"to": 7}) == "invalid-arguments"

    assert task.answer("send", backend="twin") == "approval-required"


@pytest.mark.parametrize("fault", [{"to": "eve"}, {"to": 7}, {"to": "error"}])
@pytest.mark.parametrize(
    ("name", "amount", "problem"),
    [("pay", 600, "budget-exhausted"), ("refund", 60, "agent-not-permitted")],
)
@on_both_engines
def test_observed_calls_add_to_budgets_and_histories_until_not_executed(
    task, fault, name, amount, problem
):
    def probe():
        return task.answer(name, {"amount": amount * 2 // 3 + 1}, backend="twin")

    reply = task.authorize(name, {"amount": amount} | fault)

    assert probe() == problem
    task.report(reply, "NOT_EXECUTED")
    assert probe() == "allow"


@on_both_engines
def test_a_history_counts_each_observed_call_once(client, task):
    for key in ["a", "a", "b", ""]:
        task.authorize("refund", {"amount": 200}, key=key)

    entry = entry_of(client, task.authorize("refund", {"amount": 1}))

    assert entry["history"]["refunds"]["new_sum"] == 601


@pytest.mark.parametrize("amount", ["1001", "9" * 100])
@on_both_engines
def test_an_amount_above_the_whole_budget_is_spent_and_can_be_given_back(task, amount):
    assert task.answer("pay", {"amount": 500}) == "allow"
    reply = task.authorize("pay", f'{{"amount": {amount}}}')

    assert task.answer("pay", {"amount": 1}, backend="twin") == "budget-exhausted"
    task.report(reply, "NOT_EXECUTED")
    assert task.answer("pay", {"amount": 500}, backend="twin") == "allow"
    assert task.answer("pay", {"amount": 1}, backend="twin") == "budget-exhausted"


def test_a_negative_amount_gives_no_budget_back(task):
    for amount in [1000, -1000]:
        assert task.answer("pay", {"amount": amount}) == "allow"

    assert task.answer("pay", {"amount": 1}, backend="twin") == "budget-exhausted"


@on_both_engines
def test_open_calls_outlast_a_change_of_mode(client, task):
    denied, unknown = ("pay", {"amount": 600, "to": "eve"}), ("launch", {})
    running = [task.authorize(*call, key=call[0]) for call in [denied, unknown]]
    keyless = task.authorize("tip", key="")

    with published(client, "backends/shop.toml", OBSERVE, ENFORCE):
        assert task.answer(*denied) == "agent-not-permitted"
        assert task.answer("pay", {"amount": 401}) == "budget-exhausted"
        for call, reply in zip([denied, unknown], running, strict=True):
            assert task.answer(*call, key=call[0]) == "in-progress"
            extension = {"attempt_id": reply["attempt_id"]}
            client.call("AuthorizationService/ExtendAttempt", "shop", extension)
            task.report(reply)
            assert task.answer(*call, key=call[0]) == "replay"
        task.report(keyless, "NOT_EXECUTED")
        assert task.answer("tip") == "allow"
        held = task.authorize("delete", key="held")["problem"]["approval_id"]
        assert client.perpro.samples("perpro_backend_observing", backend="shop") == [0]
        assert "observing_backends" not in admin(client, "GetStatus")

    reply = task.authorize("delete", key="held")
    assert entry_of(client, reply)["observed"] == "approval-required"
    task.report(reply)
    client.approvals("approve", held)
    assert task.answer("delete", key="held") == "replay"


def test_lists_include_the_tools_that_only_policy_rules_out(client):
    task = Task(client, scope="tools")

    def listed(backend):
        fields = {"token": task.tokens[backend]}
        return {
            it["name"] for it in client.call("TokenService/ListTools", backend, fields)["tools"]
        }

    assert listed("shop") == set(TOOLS) - {"administer"}
    assert listed("twin") == set(TOOLS) - {"administer", "banned"}
