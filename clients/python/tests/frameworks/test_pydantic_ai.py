import asyncio
import json

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import Agent, DeferredToolRequests, ToolApproved

import perpro
from frameworks import models
from frameworks.models import refund
from frameworks.results import amounts
from perpro.pydantic_ai import toolset


async def make_agent(script, delegation, send):
    return Agent(
        models.pydantic_ai(script, {}),
        toolsets=[await toolset(delegation, send)],
        output_type=[str, DeferredToolRequests],
    )


async def resume(agent, paused, **decisions):
    results = paused.output.build_results(**decisions)
    return await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)


def test_the_applications_approval_approves_nothing(server, user_token, backend):
    async def play(runtime):
        delegation = await runtime.delegate(user_token, backends=["orders"])
        agent = await make_agent([[refund(7500, "large")]], delegation, backend.send_async)
        first = await agent.run("Refund my order.")
        early = await resume(agent, first, approve_all=True)
        assert early.output.metadata == first.output.metadata
        assert backend.effects == []

        server.decide("approve", first.output.metadata["large"]["approval_id"])
        return await resume(agent, early, approve_all=True)

    with perpro.AsyncAgent(server.url, "support-bot", secret=server.secret("support-bot")) as bot:
        assert amounts(json.loads(asyncio.run(play(bot)).output)) == [7500]
    assert backend.amounts == [7500]


def test_arguments_that_the_application_changed_are_the_ones_sent(delegation, backend):
    async def play():
        agent = await make_agent([[refund(7500, "large")]], delegation, backend.send)
        smaller = ToolApproved(override_args={"order_id": "9917", "amount": 100})
        await resume(agent, await agent.run("Refund my order."), approvals={"large": smaller})

    asyncio.run(play())
    assert backend.amounts == [100]


def test_a_trimmed_history_keeps_the_key(delegation, backend, server):
    async def play():
        agent = await make_agent([[refund(7500, "call_0")]], delegation, backend.send)
        history = None
        for _ in range(2):
            paused = await agent.run("Refund my order.", message_history=history)
            server.decide("approve", paused.output.metadata["call_0"]["approval_id"])
            history = (await agent.run(message_history=paused.new_messages())).all_messages()

    asyncio.run(play())
    assert backend.amounts == [7500, 7500]
