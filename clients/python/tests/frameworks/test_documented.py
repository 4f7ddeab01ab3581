"""What every adapter does, through the lines of docs/frameworks.md."""

import json
import subprocess
import sys
from decimal import Decimal

import pytest

from frameworks import documented
from frameworks.models import call, refund
from frameworks.results import amounts, problems
from harness import PACKAGE

SET_PRICE = "orders_prices_set_771d146c9009"


@pytest.mark.parametrize("heading", documented.HEADINGS.values())
def test_an_example_has_about_ten_lines(heading):
    assert len([line for line in documented.lines_under(heading).splitlines() if line]) <= 12


@pytest.mark.parametrize("module", documented.HEADINGS)
def test_a_missing_extra_is_named(module):
    hide = "dict.fromkeys(['langchain_core', 'langgraph', 'pydantic_ai', 'agents'])"
    program = f"import sys; sys.modules.update({hide}); import perpro.{module}"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=PACKAGE / "src", capture_output=True, text=True
    )
    extra = module.replace("_", "-")
    assert done.stderr.endswith(
        f'ImportError: perpro.{module} needs its extra: pip install "perpro[{extra}]"\n'
    )
    assert f"\n{extra} = [" in (PACKAGE / "pyproject.toml").read_text()


def test_a_run_that_is_killed_after_the_effect_does_not_repeat_it(conversation, backend):
    script = [[refund(100)], [refund(200)], [refund(300)]]
    conversation.run_until_killed(script, effects=2)
    assert backend.amounts == [100, 200]

    assert amounts(conversation.run_in_child(script, None)) == [100, 200, 300]
    assert backend.amounts == [100, 200, 300]
    _, lost, repeated, _ = backend.calls
    assert lost.key == repeated.key


def test_a_held_call_runs_once_after_its_approval(conversation, backend, server):
    script = [[refund(100), refund(7500, "large")]]
    (hold,) = conversation.run(script)
    assert hold == {
        "tool": "orders/refund_order",
        "tool_call_id": "large",
        "approval_id": hold["approval_id"],
        "approval_url": f"{server.url}/approvals/{hold['approval_id']}",
    }
    assert conversation.run(script, None) == [hold]
    assert backend.amounts == [100]

    server.decide("approve", hold["approval_id"])
    conversation.run_until_killed(script, effects=2, prompt=None)
    assert amounts(conversation.run_in_child(script, None)) == [100, 7500]
    assert backend.amounts == [100, 7500]


def test_parallel_held_calls_get_their_own_verdicts(conversation, backend, server):
    script = [[refund(6000, "a"), refund(7000, "b")]]
    held = {hold["tool_call_id"]: hold for hold in conversation.run(script)}

    server.decide("approve", held["b"]["approval_id"])
    assert conversation.run(script, None) == [held["a"]]

    server.decide("reject", held["a"]["approval_id"])
    results = conversation.run(script, None)
    (rejection,) = [result for result in results if "approval_id" in result]
    assert problems([rejection]) == ["approval-rejected"]
    assert len(results) == 2
    assert backend.amounts == [7000]


def test_a_denial_is_the_tools_result(conversation, backend):
    script = [[refund("all")], [refund("all")], [refund(200_000)]]
    results = conversation.run(script)
    assert problems(results) == ["invalid-arguments", "invalid-arguments", "limit-exceeded"]
    assert json.loads(results[0])["errors"][0]["pointer"] == "/amount"
    assert backend.effects == []


def test_equal_parallel_calls_have_two_effects(conversation, backend):
    assert amounts(conversation.run([[refund(100), refund(100)]])) == [100, 100]
    assert backend.amounts == [100, 100]


def test_an_id_that_is_reused_after_a_new_prompt_is_a_new_call(conversation, backend):
    script = [[refund(100, "call_0")]]
    for _ in range(3):
        conversation.run(script, "Once more.")
    assert backend.amounts == [100, 100, 100]


@pytest.mark.parametrize("framework", ["langgraph", "pydantic_ai"], indirect=True)
def test_an_id_that_is_reused_in_each_turn_is_a_new_call(conversation, backend):
    conversation.run([[refund(100, "call_0")], [refund(100, "call_0")], [refund(200, "call_0")]])
    assert backend.amounts == [100, 100, 200]


def test_the_model_is_shown_the_bundles_tools(conversation, delegation):
    conversation.run([[refund(100)]])
    listed = {tool.name: tool for tool in delegation.tools()}
    tool = listed["refund_order"]
    assert conversation.shown["orders__refund_order"] == (tool.description, tool.input_schema)
    assert len(conversation.shown) == len(listed)
    assert '"minimum": 0.5' in json.dumps(conversation.shown[SET_PRICE])


def test_an_argument_may_have_a_name_that_a_framework_uses(conversation, backend):
    arguments = dict.fromkeys(["config", "runtime", "run_manager", "callbacks", "self", "ctx"], 1)
    conversation.run([[call(SET_PRICE, arguments)]])
    assert backend.effects == [arguments]


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents"], indirect=True)
def test_every_digit_is_kept(conversation, backend):
    price = "1.2345678901234567890123"
    (result,) = conversation.run([[call(SET_PRICE, f'{{"price": {price}}}')]])
    assert backend.effects == [{"price": Decimal(price)}]
    assert price in result
