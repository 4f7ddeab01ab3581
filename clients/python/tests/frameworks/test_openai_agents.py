import asyncio
import json

import pytest

pytest.importorskip("agents")

from agents import (
    Agent,
    Runner,
    RunState,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    UserError,
    function_tool,
    tool_input_guardrail,
)

import perpro
from frameworks import models
from frameworks.models import call, refund
from frameworks.results import amounts, problems
from perpro.openai_agents import run, tools


class Runs:
    """An agent, and the last state that its runs saved."""

    def __init__(self, script, tools, **options):
        self.agent = Agent(name="Support", model=models.openai_agents(script, {}), tools=tools)
        self._options = options

    def run(self, start="Refund my order."):
        return asyncio.run(run(self.agent, start, task="ticket", save=self._save, **self._options))

    def load(self):
        return asyncio.run(RunState.from_string(self.agent, self._saved))

    async def _save(self, state):
        self._saved = state.to_string()


@pytest.fixture
def ours(delegation, backend):
    return asyncio.run(tools(delegation, backend.send))


def results(outcome):
    return json.loads(outcome.result.final_output)


def test_the_applications_approval_approves_nothing(ours, backend):
    runs = Runs([[refund(7500)]], ours)
    runs.run()
    state = runs.load()
    state.approve(*state.get_interruptions())
    assert problems(results(runs.run(state))) == ["approval-required"]
    assert backend.effects == []


def test_the_applications_approval_after_the_verdict_keeps_the_key(ours, backend, server):
    runs = Runs([[refund(7500)]], ours)
    result, (hold,) = runs.run()
    server.decide("approve", hold["approval_id"])
    state = result.to_state()
    state.approve(*result.interruptions)
    assert amounts(results(runs.run(state))) == [7500]
    assert amounts(results(runs.run(runs.load()))) == [7500]
    assert backend.amounts == [7500]


def test_a_call_that_the_application_rejects_is_not_sent(ours, backend, server):
    runs = Runs([[refund(7500)]], ours)
    (hold,) = runs.run().held
    server.decide("approve", hold["approval_id"])
    state = runs.load()
    state.reject(*state.get_interruptions(), rejection_message="No.")
    assert results(runs.run(state)) == ["No."]
    assert backend.effects == []


def test_another_tools_interruption_is_left_alone(ours, backend):
    @function_tool(needs_approval=True)
    def close_ticket() -> str:
        return "closed"

    outcome = Runs([[refund(100), call("close_ticket", {})]], [*ours, close_ticket]).run()
    assert [item.name for item in outcome.result.interruptions] == ["close_ticket"]
    assert outcome.held == []
    assert backend.amounts == [100]


def test_a_session_keeps_reused_ids_apart_and_a_resume_keeps_the_key(ours, backend, server):
    session = SQLiteSession("ticket")
    runs = Runs([[refund(7500, "call_0")]], ours, session=session)
    for _ in range(3):
        (hold,) = runs.run("Again.").held
        server.decide("approve", hold["approval_id"])
        assert amounts(results(runs.run(runs.load()))) == [7500]
    session.close()
    assert backend.amounts == [7500, 7500, 7500]


def test_an_agent_that_runs_as_a_tool(ours, backend, server):
    model = models.openai_agents([[refund(7500, "call_0")]], {})
    refunds = Agent(name="Refunds", model=model, tools=ours).as_tool("refunds", "Refunds.")
    ask = call("refunds", {"input": "Refund it."})
    runs = Runs([[ask], [ask]], [refunds])
    outcome = runs.run()
    for _ in range(2):
        (hold,) = outcome.held
        server.decide("approve", hold["approval_id"])
        outcome = runs.run(runs.load())
    assert len(results(outcome)) == 2
    assert backend.amounts == [7500, 7500]


def test_calls_that_nothing_tells_apart_are_not_sent(ours, backend):
    model = models.openai_agents([[refund(100, "call_0")]], {})
    refunds = Agent(name="Refunds", model=model, tools=ours).as_tool("refunds", "Refunds.")
    ask = call("refunds", {"input": "Refund it."})
    with pytest.raises(UserError, match="same id"):
        Runs([[ask, ask]], [refunds]).run()
    assert backend.calls == []


def test_an_input_guardrail_runs_before_the_call(ours, backend):
    @tool_input_guardrail
    def refuse(data):
        return ToolGuardrailFunctionOutput.reject_content("Not today.")

    for tool in ours:
        tool.tool_input_guardrails = [refuse]
    assert results(Runs([[refund(100)]], ours).run()) == ["Not today."]
    assert backend.calls == []


def test_no_call_is_sent_if_saving_fails(ours, backend):
    def save(state):
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        asyncio.run(run(Runs([[refund(100)]], ours).agent, "Refund.", task="ticket", save=save))
    assert backend.calls == []


def test_a_call_that_was_not_stored_is_refused(ours, backend):
    runs = Runs([[refund(7500)], [refund(100)]], ours)
    runs.run()
    state = runs.load()
    state.approve(*state.get_interruptions())
    with pytest.raises(UserError, match="not stored"):
        asyncio.run(Runner.run(runs.agent, state))

    state = runs.load()
    state.approve(*state.get_interruptions(), always_approve=True)
    with pytest.raises(UserError, match="not stored"):
        runs.run(state)
    assert backend.effects == []


def test_arguments_that_are_not_json_are_a_problem(ours):
    outcome = Runs([[call("orders__refund_order", '{"amount": ')]], ours).run()
    assert problems(results(outcome)) == ["invalid-arguments"]


def test_an_async_delegation(server, user_token, backend):
    async def play(runtime):
        delegation = await runtime.delegate(user_token, backends=["orders"])
        runs = Runs([[refund(100)]], await tools(delegation, backend.send_async))
        return await run(runs.agent, "Refund.", task="ticket", save=RunState.to_string)

    with perpro.AsyncAgent(server.url, "support-bot", secret=server.secret("support-bot")) as bot:
        assert amounts(results(asyncio.run(play(bot)))) == [100]
