"""Tools whose work ends later: `Pending` and `guard.complete`."""

import asyncio
import datetime
import time
from decimal import Decimal

import pytest
from pydantic import BaseModel

import perpro
from mcp_backend import serve
from perpro import Call
from perpro.mcp import GuardedServer

REFUND = {"order_id": "9917", "amount": 1200}


class Payment:
    """A guarded tool that starts its work and returns `Pending`."""

    def __init__(self, flavour, guard, token, name="refund_order", arguments=REFUND, **options):
        self.attempts = []
        self._call = Call(token, arguments, key="k")
        self._tool = flavour.tool(guard, name, self._start, **options)

    def _start(self, **_):
        self.attempts.append(perpro.current_attempt().id)
        return perpro.Pending("The bank has it.", retry_after=0.25)

    def answer(self):
        """The call's result, or its problem's name."""
        try:
            return self._tool(self._call)
        except perpro.ProblemError as problem:
            self.problem = problem
            return problem.name


@pytest.fixture
def complete(flavour, server, proxy):
    """`complete` of another guard than the tool's."""
    with perpro.Guard(proxy.url, "orders", secret=server.secret("orders"), timeout=1) as other:
        if flavour.loop:
            yield lambda *given: flavour.loop.run_until_complete(other.complete_async(*given))
        else:
            yield other.complete


def test_nothing_is_reported_and_callers_are_told_to_wait(flavour, guard, token, proxy):
    payment = Payment(flavour, guard, token)
    assert payment.answer() == "in-progress"
    first = payment.problem
    assert payment.answer() == "in-progress"
    retry = payment.problem
    assert type(first) is type(retry) is perpro.RetryLaterError
    assert (first.status, first.title) == (retry.status, retry.title)
    assert (first.detail, first.retry_after_ms) == ("The bank has it.", 250)
    assert len(payment.attempts) == 1
    assert "CompleteAttempt" not in proxy.seen


@pytest.mark.parametrize(
    ("outcome", "answer"),
    [
        ({"paid": Decimal("0.10000000000000000001")}, {"paid": Decimal("0.10000000000000000001")}),
        (datetime.date(2030, 1, 2), "2030-01-02"),
        (None, None),
        (perpro.Failed("It bounced."), "tool-failed"),
    ],
)
def test_complete_settles_it_and_can_be_repeated(flavour, guard, token, complete, outcome, answer):
    payment = Payment(flavour, guard, token)
    payment.answer()
    for _ in range(2):
        complete(payment.attempts[0], outcome)
        assert payment.answer() == answer
    with pytest.raises(perpro.RefusedError, match="attempt-conflict"):
        complete(payment.attempts[0], "something else")
    assert len(payment.attempts) == 1


def test_not_executed_lets_the_tool_run_again(flavour, guard, token, complete):
    payment = Payment(flavour, guard, token)
    payment.answer()
    for _ in range(2):
        complete(payment.attempts[0], perpro.NotExecuted("The bank never got it."))
        assert payment.answer() == "in-progress"
    assert len(set(payment.attempts)) == len(payment.attempts) == 2


def test_it_can_be_completed_before_the_tool_returns(guard, token):
    @guard.tool
    def refund_order(**_):
        guard.complete(perpro.current_attempt().id, "paid")
        return perpro.Pending()

    with pytest.raises(perpro.RetryLaterError) as waiting:
        refund_order(Call(token, REFUND, key="k"))
    assert waiting.value.retry_after_ms == 1000
    assert refund_order(Call(token, REFUND, key="k")) == "paid"


def test_the_lease_runs_out_and_a_late_outcome_still_counts(flavour, guard, token, complete, proxy):
    answers = [None, perpro.Pending("Still at the bank.")]
    payment = Payment(flavour, guard, token, "brief", {}, did_it_happen=lambda _: answers.pop(0))
    for _ in range(200):
        if payment.answer() != "in-progress":
            break
        time.sleep(0.1)
    assert payment.problem.name == "outcome-unknown"
    assert (payment.answer(), payment.problem.detail) == ("in-progress", "Still at the bank.")
    assert "CompleteAttempt" not in proxy.seen
    complete(payment.attempts[0], "paid")
    assert payment.answer() == "paid"


def test_it_raises_when_perpro_has_not_recorded_it(flavour, guard, token, complete, proxy):
    payment = Payment(flavour, guard, token)
    payment.answer()
    proxy.blocks = lambda method: method == "CompleteAttempt"
    with pytest.raises(perpro.RetryLaterError, match="unavailable"):
        complete(payment.attempts[0], "lost")
    proxy.blocks = lambda method: False
    proxy.drop_first("CompleteAttempt")
    complete(payment.attempts[0], "sent again")
    assert payment.answer() == "sent again"
    with pytest.raises(perpro.RefusedError, match="not-found"):
        complete("no-such-attempt-anywhere", "paid")


@pytest.mark.parametrize("result", [{"no price": 1}, object()])
def test_an_invalid_result_raises_and_settles_the_key(flavour, guard, token, complete, result):
    payment = Payment(flavour, guard, token, "priced", {})
    payment.answer()
    with pytest.raises(perpro.OutcomeUnknownError, match="invalid-result"):
        complete(payment.attempts[0], result)
    assert payment.answer() == "invalid-result"


def test_an_oversized_result_settles_the_key(flavour, guard, token):
    payment = Payment(flavour, guard, token)
    payment.answer()
    guard.complete(payment.attempts[0], "x" * (5 << 20))
    assert payment.answer() == "result-dropped"


def test_what_is_no_outcome_is_refused(guard, proxy):
    not_awaited = asyncio.sleep(0)
    for slip in (OSError("No."), perpro.Pending(), perpro.Failed, not_awaited, lambda: 1):
        with pytest.raises(TypeError, match="outcome must be"):
            guard.complete("some-attempt-of-ours", slip)
    not_awaited.close()
    with pytest.raises(ValueError, match="attempt_id is empty"):
        guard.complete("", "paid")
    with pytest.raises(ValueError, match="retry_after"):
        perpro.Pending(retry_after=float("nan"))
    assert proxy.seen == []


def test_a_read_cannot_be_pending(flavour, guard, token, caplog):
    assert (
        Payment(flavour, guard, token, "get_order", {"order_id": "1"}).answer() == "backend-error"
    )
    assert "get_order returned Pending" in caplog.text


class Receipt(BaseModel):
    number: int


@pytest.mark.parametrize(
    ("returns", "result"),
    [
        (Receipt | perpro.Pending, Receipt(number=7)),
        ("dict[str, int] | perpro.Pending", {"number": 7}),
        (str | None | perpro.Pending, "paid"),
        (list[Receipt], [Receipt(number=7)]),
        (perpro.Pending, "paid"),
    ],
)
def test_an_mcp_retry_gets_what_it_would_have_from_the_tool(guard, token, returns, result):
    attempts = []
    mcp = GuardedServer(guard, "orders", log_level=None)

    @mcp.tool()
    async def refund_order(order_id: str, amount: int) -> returns:
        attempts.append(perpro.current_attempt().id)
        return result if order_id == "at once" else perpro.Pending()

    with serve(lambda _: mcp.streamable_http_app()) as backend:
        for _ in range(2):
            direct = backend.call(token, "refund_order", {**REFUND, "order_id": "at once"}, "a")
        with pytest.raises(perpro.RetryLaterError, match="in-progress"):
            backend.call(token, "refund_order", REFUND)
        guard.complete(attempts[1], result)
        later = backend.call(token, "refund_order", REFUND)
        assert (later.content, later.structured_content) == (
            direct.content,
            direct.structured_content,
        )
    assert "Pending" not in str(mcp._tool_manager.get_tool("refund_order").output_schema)
