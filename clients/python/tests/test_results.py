"""What is stored for a tool's result, and that the first caller and a retry get the same."""

import asyncio
import collections
import dataclasses
import enum
import functools
import json
import math
import types
import urllib.request
import uuid
from base64 import b64encode
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, computed_field

import perpro
from harness import outcome_of
from perpro import Call

REFUND = {"order_id": "9917", "amount": 1200}
UNWRITABLE = "the result could not be written as JSON"
HALF_AN_EMOJI = "\ud83d"
NOON = datetime(2030, 1, 2, 12, tzinfo=timezone.utc)


class Status(enum.Enum):
    PAID = "paid"


class Rank(enum.IntEnum):
    FIRST = 1


@dataclasses.dataclass
class Line:
    value: object


class Receipt(BaseModel):
    refund_id: int = Field(7, alias="refundId")
    total: Decimal = Decimal("1.10")
    rate: float = math.nan
    lines: list[Line] = [Line(NOON)]


class Declines(BaseModel):
    @computed_field
    def total(self) -> int:
        raise perpro.NotExecuted("Too late to say so.")


def cycle():
    value = []
    value.append(value)
    return value


def dataclass_cycle():
    line = Line(None)
    line.value = line
    return line


async def stream(**_):
    yield 1


RECEIPT = '{"refundId":7,"total":"1.10","rate":null,"lines":[{"value":"2030-01-02T12:00:00Z"}]}'
JSON_VALUES = [Decimal("1.10000000000000000000001"), 2**64, 1e22, 1e-7, "é😀", (None, True)]
JSON_TEXT = (
    r'[1.10000000000000000000001,18446744073709551616,1e+22,1e-07,"\u00e9\ud83d\ude00",[null,true]]'
)

STORED = {
    "json": (JSON_VALUES, JSON_TEXT),
    "json beside a date": ([JSON_VALUES, date(2030, 1, 2)], f'[{JSON_TEXT},"2030-01-02"]'),
    "named tuple": (collections.namedtuple("Pair", "a b")(1, Rank.FIRST), "[1,1]"),
    "mapping": (types.MappingProxyType({"at": NOON}), '{"at":"2030-01-02T12:00:00Z"}'),
    "model": (Receipt(), RECEIPT),
    "models in a list": ({"all": [Receipt()]}, f'{{"all":[{RECEIPT}]}}'),
    "dataclass": (Line([2**64, 0.1]), '{"value":[18446744073709551616,0.1]}'),
    "uuid": (uuid.UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
    "others": ([Status.PAID, {1}, b"ab", timedelta(days=1)], '["paid",[1],"ab","P1D"]'),
    "keys": (
        {1: Decimal("1.0"), Status.PAID: 2, date(2030, 1, 2): 3},
        '{"1":1.0,"paid":2,"2030-01-02":3}',
    ),
}

NOT_STORED = {
    "unknown type": object,
    "nan": lambda: {"rate": math.nan},
    "infinity beside a date": lambda: [NOON, math.inf],
    "decimal nan": lambda: Decimal("NaN"),
    "cycle": cycle,
    "cycle of dataclasses": dataclass_cycle,
    "binary": lambda: b"\xff",
    "keys that collide": lambda: {1: "a", "1": "b"},
    "keys that collide in a dataclass": lambda: Line({1: "a", "1": "b"}),
    "integer too long for Python": lambda: 10**5000,
    "half an emoji in a dataclass": lambda: Line(HALF_AN_EMOJI),
    "serializer that raises": Declines,
    "async generator": stream,
    "coroutine": lambda: asyncio.sleep(0),
}


def replay(server, token, tool="refund_order", arguments=REFUND):
    """The outcome and the text that perpro holds under the key."""
    body = {"token": token, "tool": tool, "arguments": arguments, "idempotency_key": "k"}
    credentials = b64encode(f"orders:{server.secret('orders').strip()}".encode()).decode()
    headers = {"Authorization": f"Basic {credentials}", "Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{server.url}/v1/authorize", json.dumps(body).encode(), headers
    )
    with urllib.request.urlopen(request) as response:
        reply = json.load(response)
    assert reply["decision"] == "DECISION_REPLAY"
    return reply["outcome"], reply["result_json"]


def problem_of(tool, token, arguments=REFUND):
    """The problem's document, without the id of its decision."""
    with pytest.raises(perpro.ProblemError) as raised:
        tool(Call(token, arguments, key="k"))
    document = json.loads(raised.value.to_json())
    assert document.pop("instance")
    return {**document, "name": raised.value.name}


def fail(error):
    def tool(**_):
        raise error

    return tool


@pytest.mark.parametrize("case", STORED)
def test_a_result_is_stored_as_pydantic_would_write_it(flavour, guard, server, token, case):
    result, text = STORED[case]
    tool = flavour.tool(guard, "refund_order", lambda **_: result)
    first, again = (tool(Call(token, REFUND, key="k")) for _ in range(2))
    assert first == again == json.loads(text, parse_float=Decimal)
    assert replay(server, token) == ("OUTCOME_SUCCEEDED", text)


@pytest.mark.parametrize("case", NOT_STORED)
def test_what_cannot_be_stored_settles_as_invalid(flavour, guard, server, token, case, caplog):
    tool = flavour.tool(guard, "refund_order", lambda **_: NOT_STORED[case]())
    first, again = (problem_of(tool, token) for _ in range(2))
    assert first["name"] == "invalid-result"
    assert first == again
    assert replay(server, token) == ("OUTCOME_SUCCEEDED", UNWRITABLE)
    assert caplog.text.count("the result of refund_order could not be written") == 1


def test_a_read_is_written_alike_without_a_report(flavour, guard, token, proxy):
    arguments = {"order_id": "1"}
    tool = flavour.tool(guard, "get_order", lambda **_: Receipt())
    assert tool(Call(token, arguments)) == json.loads(RECEIPT)
    tool = flavour.tool(guard, "get_order", lambda **_: object())
    assert problem_of(tool, token, arguments)["name"] == "invalid-result"
    assert "CompleteAttempt" not in proxy.seen


def test_what_cannot_be_stored_is_invalid_in_an_outage_too(server, proxy, token):
    proxy.drops = lambda method: method == "CompleteAttempt"
    with perpro.Guard(proxy.url, "orders", secret=server.secret("orders"), timeout=1.5) as guard:
        tool = guard.tool(name="refund_order")(lambda **_: object())
        assert [problem_of(tool, token)["name"] for _ in range(2)] == ["invalid-result"] * 2


@pytest.mark.parametrize(
    "function",
    [
        lambda **_: {},
        lambda **_: Receipt(),
        lambda **_: {"price": HALF_AN_EMOJI},
        lambda **_: {"price": 1, HALF_AN_EMOJI: 2},
        lambda **_: {"price": json.loads("[" * 80 + "]" * 80)},
        fail(perpro.Failed(HALF_AN_EMOJI)),
    ],
    ids=["schema", "model", "half an emoji", "in a key", "too deep", "in a failure"],
)
def test_what_perpro_finds_invalid_is_so_for_a_retry_too(flavour, guard, token, function):
    tool = flavour.tool(guard, "priced", function)
    first, again = (problem_of(tool, token, {}) for _ in range(2))
    assert first["name"] == "invalid-result"
    assert first == again


@pytest.mark.parametrize(
    ("detail", "shown"),
    [(OSError("password=hunter2"), "The tool failed."), (Status.PAID, "paid")],
)
def test_a_failure_settles_whatever_its_detail(flavour, guard, token, detail, shown):
    tool = flavour.tool(guard, "refund_order", fail(perpro.Failed(detail)))
    first, again = (problem_of(tool, token) for _ in range(2))
    assert (first["name"], first["detail"]) == ("tool-failed", shown)
    assert first == again


def test_a_dropped_result_is_not_held_to_the_output_schema(guard, token):
    tool = guard.tool(name="priced")(lambda **_: {"price": "x" * (5 << 20)})
    assert "price" in tool(Call(token, {}, key="k"))
    assert problem_of(tool, token, {})["name"] == "result-dropped"


@pytest.mark.parametrize(
    ("answer", "expected", "is_settled"),
    [
        (Receipt, json.loads(RECEIPT), True),
        (object, "invalid-result", True),
        (lambda: HALF_AN_EMOJI, "invalid-result", True),
        (fail(perpro.Failed(OSError())), "tool-failed", True),
        (lambda: "x" * (5 << 20), "result-dropped", True),
        (lambda: iter([]), "outcome-unknown", False),
        (stream, "outcome-unknown", False),
    ],
)
def test_the_result_of_did_it_happen(flavour, guard, token, answer, expected, is_settled):
    asked = []

    def did_it_happen(attempt):
        asked.append(attempt.id)
        return answer()

    tool = flavour.tool(guard, "refund_order", fail(OSError()), did_it_happen=did_it_happen)
    outcomes = [outcome_of(tool, Call(token, REFUND, key="k")) for _ in range(3)]
    assert outcomes == ["outcome-unknown", expected, expected]
    assert len(asked) == (1 if is_settled else 2)


def test_a_returned_generator_runs_within_its_attempt(flavour, guard, token):
    def steps():
        yield perpro.current_attempt().lease_held
        yield Decimal("1.10")

    tool = flavour.tool(guard, "refund_order", lambda **_: steps())
    assert [tool(Call(token, REFUND, key="k")) for _ in range(2)] == [[True, Decimal("1.10")]] * 2


def test_a_returned_generator_that_breaks_off_is_in_doubt(flavour, guard, token):
    tool = flavour.tool(guard, "refund_order", lambda **_: (1 / n for n in (1, 0)))
    assert [problem_of(tool, token)["name"] for _ in range(2)] == ["outcome-unknown"] * 2


class Streams:
    async def __call__(self, **_):
        yield 1


@pytest.mark.parametrize(
    "function", [lambda: (yield), stream, functools.partial(stream), Streams(), Streams().__call__]
)
def test_a_generator_cannot_be_guarded(guard, function):
    with pytest.raises(TypeError, match="generator"):
        guard.tool(name="refund_order")(function)


def test_an_object_with_an_async_call_is_an_async_tool(guard, token):
    class Refunds:
        async def __call__(self, order_id, amount):
            return amount

    tool = guard.tool(name="refund_order")(Refunds())
    assert asyncio.run(tool(Call(token, REFUND, key="k"))) == 1200
