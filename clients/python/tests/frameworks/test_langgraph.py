import asyncio
import operator
from typing import Annotated, TypedDict

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

import perpro
from frameworks import models
from frameworks.models import refund
from perpro.langgraph import async_tools, tools

THREAD = {"configurable": {"thread_id": "ticket"}}
PROMPT = {"messages": [HumanMessage("Refund my order.")]}


class OtherState(TypedDict):
    log: Annotated[list, operator.add]


def agent(script, tools):
    return create_agent(models.langgraph(script, {}), tools, checkpointer=InMemorySaver())


def graph_with_tool_node(script, tools, schema=MessagesState, key="messages"):
    model = models.langgraph(script, {})
    graph = StateGraph(schema)
    graph.add_node("model", lambda state: {key: [model.invoke(state[key])]})
    graph.add_node("tools", ToolNode(tools, messages_key=key))
    graph.add_edge(START, "model")
    graph.add_edge("tools", "model")
    graph.add_conditional_edges("model", lambda s: "tools" if s[key][-1].tool_calls else END)
    return graph.compile(checkpointer=InMemorySaver())


def held(state):
    return [interrupt.value for interrupt in state.get("__interrupt__", [])]


def failing_once_after(backend):
    def send(call):
        result = backend.send(call)
        if len(backend.calls) == 1:
            raise RuntimeError("lost")
        return result

    return send


@pytest.mark.parametrize("build", [agent, graph_with_tool_node])
def test_a_resume_value_approves_nothing(build, delegation, backend, server):
    graph = build([[refund(100), refund(7500)]], tools(delegation, backend.send))
    (hold,) = held(graph.invoke(PROMPT, THREAD))
    for _ in range(2):
        assert held(graph.invoke(Command(resume=True), THREAD)) == [hold]
    assert backend.amounts == [100]

    server.decide("approve", hold["approval_id"])
    assert held(graph.invoke(Command(resume=True), THREAD)) == []
    assert backend.amounts == [100, 7500]


def test_a_tool_node_shows_its_held_calls_in_turn(delegation, backend, server):
    graph = graph_with_tool_node([[refund(6000), refund(7000)]], tools(delegation, backend.send))
    state = graph.invoke(PROMPT, THREAD)
    for _ in range(2):
        (hold,) = held(state)
        server.decide("approve", hold["approval_id"])
        state = graph.invoke(None, THREAD)
    assert held(state) == []
    assert backend.amounts == [6000, 7000]


def test_replaying_a_checkpoint_repeats_no_effect(delegation, backend):
    graph = agent([[refund(100)]], tools(delegation, backend.send))
    graph.invoke(PROMPT, THREAD)
    (before,) = [state for state in graph.get_state_history(THREAD) if state.next == ("tools",)]
    graph.invoke(None, before.config)
    assert len(backend.calls) == 2
    assert backend.amounts == [100]


def test_parallel_calls_with_one_id_are_two_calls(delegation, backend):
    script = [[refund(100, "call_0"), refund(200, "call_0")]]
    graph_with_tool_node(script, tools(delegation, backend.send)).invoke(PROMPT, THREAD)
    assert sorted(backend.amounts) == [100, 200]


def test_a_state_without_messages_is_keyed_by_the_task(delegation, backend):
    script = [[refund(100, "call_0")], [refund(100, "call_0")]]
    ours = tools(delegation, failing_once_after(backend))
    graph = graph_with_tool_node(script, ours, OtherState, "log")
    with pytest.raises(RuntimeError, match="lost"):
        graph.invoke({"log": PROMPT["messages"]}, THREAD)
    graph.invoke(None, THREAD)
    assert len(backend.calls) == 3
    assert backend.amounts == [100, 100]


def test_a_graph_without_a_thread_is_refused(delegation, backend):
    graph = create_agent(models.langgraph([[refund(100)]], {}), tools(delegation, backend.send))
    with pytest.raises(ValueError, match="thread_id"):
        graph.invoke(PROMPT)
    assert backend.calls == []


def test_an_async_delegation(server, user_token, backend):
    async def play(runtime):
        delegation = await runtime.delegate(user_token, backends=["orders"])
        with pytest.raises(TypeError, match="async_tools"):
            tools(delegation, backend.send)
        ours = await async_tools(delegation, backend.send_async)
        graph = agent([[refund("all"), refund(7500)]], ours)
        (hold,) = held(await graph.ainvoke(PROMPT, THREAD))
        server.decide("approve", hold["approval_id"])
        return await graph.ainvoke(None, THREAD)

    with perpro.AsyncAgent(server.url, "support-bot", secret=server.secret("support-bot")) as bot:
        messages = asyncio.run(play(bot))["messages"]
    assert [reply.status for reply in messages if reply.type == "tool"] == ["error", "success"]
    assert backend.amounts == [7500]
