"""What observe mode enforces as ever."""

import json

import grpc
import pytest

from support.bundle import answer
from support.observe import TOOLS, Task, admin, on_both_engines, published
from support.system import eventually

# Each takes another way through the checks, and none may get past what is enforced.
WAYS = [
    ("pay", {"amount": 1}, None),
    ("pay", {"amount": 1, "to": 7}, None),
    ("pay", {"amount": 1, "to": "eve"}, None),
    ("pay", {"amount": 2, "to": "error"}, None),
    ("pay", {"amount": 5000}, None),
    ("pay", {"amount": 1}, ""),
    ("refund", {"amount": 101}, None),
    ("refund", {"amount": -1}, None),
    ("look", {"to": "eve"}, None),
    ("look", {"to": 7}, None),
    ("launch", {}, None),
    ("launch", {}, ""),
]


def answers(task, ways=WAYS, **options):
    return {task.answer(name, arguments, key=key, **options) for name, arguments, key in ways}


def test_tokens_are_enforced(task):
    for token in ["", "nonsense", task.tokens["twin"], task.tokens["shop"][:-8] + "A" * 8]:
        assert answers(task, token=token) == {"invalid-token"}


def test_expiry_is_enforced(client):
    task = Task(client, ttl="2s")

    eventually(lambda: task.answer("look") != "allow", "the token's end")

    assert answers(task) == {"token-expired"}


@pytest.mark.parametrize("target", ["delegation_id", "user", "token"])
@on_both_engines
def test_revocations_are_enforced(client, task, target):
    names = {"delegation_id": task.id, "user": task.user, "token": task.tokens["shop"]}
    assert answers(task) == {"allow"}

    admin(client, "Revoke", **{target: names[target]})

    assert answers(task) == {"token-revoked"}


def test_scope_is_enforced(client):
    task = Task(client, scope="admin")
    declared = [way for way in WAYS if way[0] in TOOLS]

    assert answers(task, declared) == {"insufficient-scope"}
    assert task.answer("administer") == "allow"


def test_an_agent_that_has_lost_the_backend_is_refused(client, task):
    with published(client, "agents.toml", '["shop", "twin"]', '["twin"] # alone'):
        assert answers(task) <= {"insufficient-scope", "unknown-tool", "token-revoked"}


@pytest.mark.parametrize("scope", ["all", "backend", "agent", "user", "tool"])
def test_pauses_are_enforced(client, task, scope):
    names = {"all": True, "backend": "shop", "agent": "assistant", "user": task.user}
    target = {scope: names.get(scope, "shop/pay")}
    ways = [way for way in WAYS if scope != "tool" or way[0] == "pay"]

    admin(client, "Pause", reason="A test", **target)
    try:
        assert answers(task, ways) == {"paused"}
    finally:
        admin(client, "Resume", **target)


def test_a_delegation_reaches_only_the_tools_that_its_limits_list(client):
    task = Task(client, limit={"actions": ["shop/tip"]})

    assert answers(task) == {"limit-exceeded"}
    assert task.answer("tip") == "allow"


@pytest.mark.parametrize("bound", [{"max": {"amount": 5}}, {"max_total": {"amount": 5}}])
@pytest.mark.parametrize("name", ["pay", "refund", "look"])
def test_no_spelling_gets_past_a_delegations_bound(client, name, bound):
    task = Task(client, limit={"actions": [f"shop/{name}"], **bound})

    for amount in ["6", "5.00001", "1e3", "1e300", "-1", '"6"', "null", "true", "[6]", "[3, 3]"]:
        assert task.answer(name, f'{{"amount": {amount}}}') == "limit-exceeded", amount
    assert task.answer(name, {"Amount": 6}) == "limit-exceeded"
    assert task.answer(name, '{"amount": 1, "amount": 6}') == "invalid-arguments"
    assert task.answer(name, {"amount": 5, "to": 7}) == "allow"


def test_no_spelling_gets_past_a_delegations_choices(client):
    task = Task(client, limit={"actions": ["shop/tip"], "one_of": {"to": ["bob"]}})

    for to in ["eve", None, ["bob", "eve"], [], {"name": "bob"}, 7]:
        assert task.answer("tip", {"to": to}) == "limit-exceeded", to
    assert task.answer("tip") == "limit-exceeded"
    assert task.answer("tip", {"to": "bob"}) == "allow"


@pytest.mark.parametrize("bound", [{"max_calls": 2}, {"max_total": {"amount": 2400}}])
@pytest.mark.parametrize("name", ["pay", "refund", "look"])
@on_both_engines
def test_observed_calls_use_up_a_delegations_totals(client, name, bound):
    task = Task(client, limit={"actions": [f"shop/{name}"], **bound})

    for to in ["eve", 7]:
        assert task.answer(name, {"amount": 1200, "to": to}, key="") == "allow"

    for to in ["bob", "eve", 7]:
        assert task.answer(name, {"amount": 1, "to": to}) == "limit-exceeded"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "invalid-arguments"),
        ("[]", "invalid-arguments"),
        ("null", "invalid-arguments"),
        ('"text"', "invalid-arguments"),
        ('{"to": "bob", "to": "eve"}', "invalid-arguments"),
        (json.dumps({"to": "x" * 1000}), "too-large"),
        ('{"to": ' + "[" * 9 + "]" * 9 + "}", "too-large"),
        (json.dumps({"to": [[]] * 21}), "too-large"),
    ],
    ids=["broken", "list", "null", "text", "twice", "bytes", "depth", "containers"],
)
def test_arguments_that_are_too_large_or_no_object_are_refused(task, text, problem):
    ways = [(name, text, key) for name in ["pay", "refund", "look", "launch"] for key in [None, ""]]

    assert answers(task, ways) == {problem}


@pytest.mark.parametrize("fault", [{}, {"undeclared": 1}])
def test_the_size_limit_counts_defaults(task, fault):
    assert task.answer("pad", {"a": "x" * 200} | fault) == "too-large"


def test_a_key_that_is_too_long_is_refused(task):
    ways = [(name, arguments, "k" * 256) for name, arguments, _ in WAYS if name != "look"]

    assert answers(task, ways) == {"idempotency-key-required"}


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        ("{", grpc.StatusCode.INVALID_ARGUMENT),
        ('[{"uid": {"type": "User", "id": "root"}}]', grpc.StatusCode.INVALID_ARGUMENT),
        (" " * 1001, grpc.StatusCode.RESOURCE_EXHAUSTED),
    ],
    ids=["broken", "of a user", "large"],
)
def test_facts_must_be_readable(task, facts, code):
    for name, arguments, key in WAYS:
        with pytest.raises(grpc.RpcError) as refused:
            task.authorize(name, arguments, key=key, entities_json=facts)
        assert refused.value.code() == code


def test_the_bounds_of_histories_are_enforced(client):
    """A row drops a set of more than 32 users while no policy reads it."""
    for _ in range(33):
        task = Task(client)
        assert task.answer("vote") == "allow"
    policy = """forbid (principal, action == Action::"shop/vote", resource)
        when { context.history.votes.users.contains(context.user) }; @id("offer-cap")"""

    with published(client, "rules.cedar", '@id("offer-cap")', policy):
        assert task.answer("vote") == "limit-exceeded"


@pytest.mark.parametrize("way", [it for it in WAYS if it[0] != "look" and it[2] is None], ids=str)
@on_both_engines
def test_records_are_enforced(task, way):
    call = way[:2]
    reply = task.authorize(*call, key="k")

    assert task.answer(*call, key="k") == "in-progress"
    assert task.answer(call[0], {"amount": 3}, key="k") == "idempotency-key-reused"
    task.report(reply, "UNKNOWN")
    assert task.answer(*call, key="k") == "outcome-unknown"
    task.report(reply)
    assert task.authorize(*call, key="k")["result_json"] == '{"receipt": 7}'


def test_a_replay_needs_the_scope_of_its_call(client, task):
    task.report(task.authorize("administer", {"to": 7}, key="k"))

    narrow = Task(client, task.user, scope="tools")

    assert narrow.answer("administer", {"to": 7}, key="k") == "insufficient-scope"
    assert narrow.answer("launch", key="k") == "insufficient-scope"


@on_both_engines
def test_the_limit_on_unknown_outcomes_is_enforced(task):
    for _ in range(2):
        task.report(task.authorize("launch", key=""), "UNKNOWN")

    assert answers(task, [it for it in WAYS if it[0] != "look"]) == {"too-many-unsettled"}


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("pay", {"amount": 1}, "replay"),
        ("pay", {"amount": 1, "to": "bob"}, "agent-not-permitted"),
        ("refund", {"amount": 1, "to": "bob"}, "agent-not-permitted"),
        ("pay", {"amount": 1, "to": "mallory"}, "user-not-permitted"),
        ("pay", {"amount": 2, "to": "error"}, "policy-error"),
        ("pay", {"amount": 1, "to": "bob", "x": 1}, "invalid-arguments"),
        ("launch", {}, "unknown-tool"),
    ],
)
@on_both_engines
def test_another_agent_is_told_of_a_call_only_if_policy_lets_it(
    client, task, name, arguments, told
):
    helper = Task(client, task.user, agent="helper")
    reply = task.authorize(name, arguments, key="k")

    assert helper.answer(name, arguments, key="k") == ("in-progress" if told == "replay" else told)
    task.report(reply)
    second = helper.authorize(name, arguments, key="k")
    assert (answer(second), "result_json" in second) == (told, told == "replay")
    assert helper.answer(name, arguments) == "allow"


@on_both_engines
def test_another_agent_takes_over_only_if_policy_lets_it(client, task):
    task.report(task.authorize("sync", {"to": "bob"}, key="k"), "UNKNOWN")
    helper = Task(client, task.user, agent="helper")

    assert helper.answer("sync", {"to": "bob"}, key="k") == "agent-not-permitted"
    assert task.answer("sync", {"to": "bob"}, key="k") == "allow"


def test_another_agent_is_told_nothing_beyond_its_delegations_limits(client, task):
    task.report(task.authorize("pay", {"amount": 9}, key="k"))
    limit = {"actions": ["shop/pay"], "max": {"amount": 5}}

    helper = Task(client, task.user, agent="helper", limit=limit)

    assert helper.answer("pay", {"amount": 9}, key="k") == "limit-exceeded"
