import json
import logging
from decimal import Decimal

import pytest

import perpro
from harness import outcome_of
from perpro import Call

REFUND = {"order_id": "9917", "amount": 1200}


def raises(error, runs):
    def tool(**arguments):
        runs.append(arguments)
        raise error

    return tool


def test_a_call_runs_once_and_is_then_replayed(flavour, guard, token, user):
    attempts = []

    def refund(order_id, amount):
        attempts.append(perpro.current_attempt())
        return {"refunded": amount, "lines": (1, 2.5)}

    tool = flavour.tool(guard, "refund_order", refund)
    first, again = tool(Call(token, REFUND, key="k")), tool(Call(token, REFUND, key="k"))
    assert first == again == {"refunded": 1200, "lines": [1, Decimal("2.5")]}
    assert [(it.user, it.agent, it.key) for it in attempts] == [(user, "support-bot", "k")]
    with pytest.raises(RuntimeError):
        perpro.current_attempt()


@pytest.mark.parametrize(
    ("arguments", "key", "name", "kind"),
    [
        (REFUND, "", "idempotency-key-required", perpro.RefusedError),
        ({**REFUND, "amount": 9000}, "k", "approval-required", perpro.ApprovalRequiredError),
        ({**REFUND, "amount": -1}, "k", "invalid-arguments", perpro.RefusedError),
        (
            '{"order_id": "1", "amount": 1, "amount": 9000}',
            "k",
            "invalid-arguments",
            perpro.RefusedError,
        ),
        ("[", "k", "invalid-arguments", perpro.RefusedError),
    ],
)
def test_only_an_allow_runs_the_tool(flavour, guard, token, arguments, key, name, kind):
    runs = []
    with pytest.raises(kind) as refused:
        flavour.tool(guard, "refund_order", lambda **it: runs.append(it))(
            Call(token, arguments, key=key)
        )
    document = json.loads(refused.value.to_json())
    assert document["type"] == f"urn:perpro:problem:{name}"
    assert document["instance"].startswith("urn:perpro:decision:")
    assert type(perpro.ProblemError.from_json(refused.value.to_json())) is kind
    assert runs == []


def test_numbers_stay_exact_and_the_schemas_defaults_win(flavour, guard, token):
    seen = []

    def priced(price, serial, lines, currency="USD"):
        seen.append((price, serial, lines, currency))
        return {"price": price, "serial": serial}

    tool = flavour.tool(guard, "priced", priced)
    text = (
        '{"price": 0.1000000000000000000001, "serial": 9007199254740993, '
        '"lines": [{}, {"count": 1e1}]}'
    )
    price = Decimal("0.1000000000000000000001")
    for _ in range(2):
        assert tool(Call(token, text, key="k")) == {"price": price, "serial": 2**53 + 1}
    assert seen == [(price, 2**53 + 1, [{"count": 1}, {"count": 10}], "EUR")]
    assert type(seen[0][2][1]["count"]) is int


def test_nothing_changes_the_arguments_once_they_are_sent(flavour, guard, token):
    arguments = dict(REFUND)
    call = Call(token, arguments, key="k")

    def meddle(seen):
        seen["amount"] = arguments["amount"] = 99999
        call.arguments_json = json.dumps(arguments)
        return []

    assert flavour.tool(guard, "refund_order", lambda **it: it, facts=meddle)(call) == REFUND


def test_failed_settles_the_key(flavour, guard, token):
    runs = []
    tool = flavour.tool(guard, "refund_order", raises(perpro.Failed("The card is closed."), runs))
    for _ in range(2):
        with pytest.raises(perpro.ToolError, match="The card is closed"):
            tool(Call(token, REFUND, key="k"))
    assert len(runs) == 1


def test_not_executed_releases_the_key(flavour, guard, token):
    runs = []
    tool = flavour.tool(
        guard, "refund_order", raises(perpro.NotExecuted("Busy.", retry_after=0.25), runs)
    )
    for _ in range(2):
        with pytest.raises(perpro.RetryLaterError) as declined:
            tool(Call(token, REFUND, key="k"))
    assert (declined.value.name, declined.value.retry_after_ms, len(runs)) == (
        "not-executed",
        250,
        2,
    )


@pytest.mark.parametrize(
    "error",
    [
        TypeError("password=hunter2"),
        perpro.RefusedError({"type": "urn:perpro:problem:not-executed"}),
    ],
)
def test_an_unexpected_exception_is_unknown_and_never_a_release(flavour, guard, token, error):
    runs = []
    tool = flavour.tool(guard, "refund_order", raises(error, runs))
    for _ in range(2):
        with pytest.raises(perpro.OutcomeUnknownError) as unknown:
            tool(Call(token, REFUND, key="k"))
        assert "hunter2" not in unknown.value.to_json()
    assert len(runs) == 1


def test_a_read_has_no_attempt_and_so_no_unknown_outcome(flavour, guard, token, proxy):
    with pytest.raises(perpro.ToolError):
        flavour.tool(guard, "get_order", raises(KeyError(), []))(Call(token, {"order_id": "1"}))
    assert "CompleteAttempt" not in proxy.seen


def test_a_function_that_does_not_fit_the_schema_releases_the_key(flavour, guard, token):
    with pytest.raises(perpro.RefusedError, match="not-executed"):
        flavour.tool(guard, "refund_order", lambda order: "ran")(Call(token, REFUND, key="k"))
    assert (
        flavour.tool(guard, "refund_order", lambda **_: "ran")(Call(token, REFUND, key="k"))
        == "ran"
    )


def test_a_call_that_fits_the_function_vouches_for_no_other(flavour, guard, token):
    tool = flavour.tool(guard, "refund_order", lambda order_id, amount: "ran")
    assert tool(Call(token, REFUND, key="fits")) == "ran"
    for key in ("first", "second"):
        with pytest.raises(perpro.RefusedError, match="not-executed"):
            tool(Call(token, REFUND | {"reason": "late"}, key=key))


@pytest.mark.parametrize("mebibytes", [2, 5])
def test_an_oversized_result_reaches_the_first_caller_and_settles_the_key(guard, token, mebibytes):
    tool = guard.tool(name="refund_order")(lambda **_: "x" * (mebibytes << 20))
    assert len(tool(Call(token, REFUND, key="k"))) == mebibytes << 20
    with pytest.raises(perpro.OutcomeUnknownError, match="result-dropped"):
        tool(Call(token, REFUND, key="k"))


@pytest.mark.parametrize(
    ("status", "name"), [("pending", "approval-required"), ("shipped", "user-not-permitted")]
)
def test_facts_reach_the_policy(flavour, guard, token, user, status, name):
    def facts(arguments):
        attrs = {"owner": {"__entity": {"type": "User", "id": user}}, "status": status}
        return [
            {"uid": {"type": "Order", "id": arguments["order_id"]}, "attrs": attrs, "parents": []}
        ]

    with pytest.raises(perpro.ProblemError, match=name):
        flavour.tool(guard, "cancel_order", lambda **_: 1, facts=facts)(
            Call(token, {"order_id": "1"}, key="k")
        )


@pytest.mark.parametrize(
    "facts", [lambda arguments: arguments["missing"], lambda _: [{"uid": "malformed"}]]
)
def test_a_call_whose_facts_fail_does_not_run(flavour, guard, token, facts):
    runs = []
    with pytest.raises(perpro.RefusedError, match="backend-error"):
        flavour.tool(guard, "refund_order", lambda **it: runs.append(it), facts=facts)(
            Call(token, REFUND, key="k")
        )
    assert runs == []


def test_arguments_that_only_perpro_can_read_do_not_skip_the_facts(flavour, guard, token):
    runs = []
    tool = flavour.tool(guard, "priced", lambda **it: runs.append(it) or it, facts=lambda _: [])
    with pytest.raises(perpro.RefusedError, match="invalid-arguments"):
        tool(Call(token, '{"price": 0e9999999999999999999999}', key="k"))
    assert runs == []
    assert tool(Call(token, '{"price": 0}', key="k"))["price"] == 0


def test_a_wrong_secret_is_the_backends_fault_and_is_never_shown(server, token, caplog):
    caplog.set_level(logging.DEBUG)
    call = Call(token, REFUND, key="k")
    with (
        perpro.Guard(server.url, "orders", secret="wrong-secret") as guard,
        pytest.raises(perpro.RefusedError) as bad,
    ):
        guard.tool(name="refund_order")(lambda **_: 1)(call)
    assert (bad.value.name, bad.value.status) == ("backend-error", 500)
    assert "unauthenticated" in caplog.text
    shown = f"{caplog.text} {bad.value!r} {guard!r} {call!r}"
    assert "wrong-secret" not in shown
    assert token not in shown


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"refund_id": 7}, {"refund_id": 7}),
        (perpro.NotExecuted("No."), "ran again"),
        (perpro.Failed("It bounced."), "tool-failed"),
        (None, "outcome-unknown"),
        (OSError(), "outcome-unknown"),
    ],
)
def test_did_it_happen_settles_an_unknown_outcome(flavour, guard, token, answer, expected):
    ran, asked = [], []

    def refund(**_):
        ran.append(perpro.current_attempt().id)
        if len(ran) == 1:
            raise OSError
        return "ran again"

    def did_it_happen(attempt):
        asked.append(attempt.id)
        if isinstance(answer, Exception):
            raise answer
        return answer

    tool = flavour.tool(guard, "refund_order", refund, did_it_happen=did_it_happen)
    outcomes = [outcome_of(tool, Call(token, REFUND, key="k")) for _ in range(3)]
    assert outcomes == ["outcome-unknown", expected, expected]
    assert asked == ran[:1] * (2 if expected == "outcome-unknown" else 1)
    assert len(set(ran)) == len(ran) == (2 if expected == "ran again" else 1)
