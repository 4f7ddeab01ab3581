"""The code that the adapters share, which needs no framework."""

import itertools
import json
import re
import traceback

import pytest

import perpro
from perpro._frameworks.names import model_name
from perpro._frameworks.tools import BoundTool, CallIds

IDS = CallIds(task="ticket", step="1", tool_call_id="call_0")
REFUND = {"order_id": "9917", "amount": 100}


def bound(delegation, send, name="refund_order"):
    (tool,) = [tool for tool in delegation.tools() if tool.name == name]
    return BoundTool(tool, delegation, send)


def test_names_are_accepted_and_never_collide():
    backends = ["a", "a_", "a__b", "_", "-", "9", "a" * 70]
    tools = ["b", "_b", "c", "b__c", "b.c", "b_c", "b/c", "é", "è", "x" * 70, "x" * 71]
    names = [model_name(*pair) for pair in itertools.product(backends, tools)]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in names)
    assert all("__" not in model_name(backend, "b.c") for backend in backends)


def test_a_token_in_a_result_is_replaced(delegation):
    tool = bound(delegation, lambda call: {"echo": call.token})
    assert tool.call(REFUND, IDS).text == '{"echo":"[token]"}'


def test_a_token_in_an_error_is_replaced(delegation):
    def send(call):
        raise ValueError(f"bad header: Bearer {call.token}")

    with pytest.raises(RuntimeError, match=r"bad header: Bearer \[token\]") as raised:
        bound(delegation, send).call(REFUND, IDS)
    assert delegation.token("orders") not in "".join(traceback.format_exception(raised.value))


def test_another_error_is_raised_as_it_is(delegation):
    with pytest.raises(KeyError):
        bound(delegation, lambda call: {}[call.backend]).call(REFUND, IDS)


def test_a_result_that_is_not_json_is_a_problem(delegation):
    answer = bound(delegation, lambda call: object()).call(REFUND, IDS)
    assert answer.is_problem
    assert "invalid-result" in answer.text


@pytest.mark.parametrize("name", ["in-progress", "unavailable"])
@pytest.mark.parametrize(
    ("tool", "advice"), [("refund_order", "check_outcome"), ("get_order", "retry_later")]
)
def test_only_a_read_is_advised_to_call_again(delegation, name, tool, advice):
    document = {"type": f"urn:perpro:problem:{name}", "next": "retry_later"}

    def send(call):
        raise perpro.ProblemError.from_json(json.dumps(document))

    told = json.loads(bound(delegation, send, tool).call(REFUND, IDS).text)
    assert (told["type"], told["next"]) == (document["type"], advice)
