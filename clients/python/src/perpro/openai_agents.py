"""A delegation's tools for the OpenAI Agents SDK. Needs the extra `perpro[openai-agents]`.

The SDK can store a run, or interrupt it, only before a tool starts, and perpro says that a call is
held only once it is sent. So each of these tools interrupts the run. `run` then stores the state,
sends the calls, and lets the SDK go on with those that were answered.
"""

import asyncio
import dataclasses
import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from ._agent import AsyncDelegation, Delegation
from ._call import Call
from ._frameworks import missing_extra
from ._frameworks.answers import Answer, Hold
from ._frameworks.tools import BoundTool, CallIds, list_tools
from ._io import ASYNCIO

try:
    from agents import (
        Agent,
        FunctionTool,
        RunConfig,
        Runner,
        RunResult,
        RunState,
        Tool,
        ToolApprovalItem,
        ToolExecutionConfig,
        TResponseInputItem,
        UserError,
    )
    from agents.tool_context import ToolContext
except ImportError as error:
    raise missing_extra(__name__, "openai-agents") from error

__all__ = ["Outcome", "run", "tools"]


class Outcome(NamedTuple):
    """The SDK's result, and the approvals that perpro's calls in its `interruptions` wait for."""

    result: RunResult
    held: list[Hold]


async def tools(
    delegation: Delegation | AsyncDelegation, send: Callable[[Call], object]
) -> list[Tool]:
    """The delegation's tools, for an agent that is run with `run`."""
    return [
        FunctionTool(
            name=tool.name,
            description=tool.description,
            params_json_schema=tool.input_schema,
            on_invoke_tool=_Invoker(tool),
            # Strict mode would rewrite the schema, and make every argument required.
            strict_json_schema=False,
            needs_approval=True,
        )
        for tool in await list_tools(delegation, send)
    ]


async def run(
    agent: Agent[Any],
    input: str | list[TResponseInputItem] | RunState[Any],
    *,
    task: str,
    save: Callable[[RunState[Any]], object],
    run_config: RunConfig | None = None,
    **options: Any,
) -> Outcome:
    """`Runner.run`, which also takes the other keywords, for an agent with perpro's tools.

    `task` is the conversation's id, and must be the same on resume. `save`, sync or async, gets
    the state before any of its calls is sent. To resume, pass the last state as `input`.
    """
    if not task:
        raise ValueError("task must not be empty, or unrelated calls would share a key")
    config = _with_early_guardrails(run_config or RunConfig())
    pause = None
    if isinstance(input, RunState):
        await ASYNCIO.resolve(save(input))
        pause = _Pause(task, input)
    while True:
        restore = _current_pause.set(pause)
        try:
            result = await Runner.run(agent, input, run_config=config, **options)
        finally:
            _current_pause.reset(restore)
        if not result.interruptions:
            return Outcome(result, [])
        state = result.to_state()
        await ASYNCIO.resolve(save(state))
        pause = _Pause(task, state)
        answered, held = await pause.send_calls()
        if not answered:
            return Outcome(result, held)
        for item in answered:
            state.approve(item)
        input = state


class _ModelCall(NamedTuple):
    """A call within one turn. Its id is not enough, since agents that run as tools reuse ids."""

    agent: str
    tool: str
    call_id: str
    arguments: str


class _Pause:
    """The calls at which a stored run stands, and the answers that they have had."""

    def __init__(self, task: str, state: RunState[Any]) -> None:
        self._task = task
        self._turn = _describe_turn(state)
        self._items = state.get_interruptions()
        self._answers: dict[_ModelCall, Answer] = {}

    async def send_calls(self) -> tuple[list[ToolApprovalItem], list[Hold]]:
        """Sends perpro's calls in parallel. Returns those that were answered, and the holds."""
        ours = [(item, tool) for item in self._items if (tool := _bound_tool(item))]
        if len({_model_call(item) for item, _ in ours}) < len(ours):
            raise UserError("two parallel runs of one agent made the same call with the same id")
        sending = (self.answer(tool, _model_call(item)) for item, tool in ours)
        # One call's error must not abandon the others in mid-flight.
        answers = await asyncio.gather(*sending, return_exceptions=True)
        answered, held = [], []
        for (item, _), answer in zip(ours, answers, strict=True):
            if isinstance(answer, BaseException):
                raise answer
            if answer.hold is None:
                answered.append(item)
            else:
                held.append(answer.hold)
        return answered, held

    def has(self, call: _ModelCall) -> bool:
        return any(_model_call(item) == call for item in self._items)

    async def answer(self, tool: BoundTool, call: _ModelCall) -> Answer:
        if call not in self._answers:
            step = json.dumps([self._turn, call], sort_keys=True)
            ids = CallIds(task=self._task, step=step, tool_call_id=call.call_id)
            self._answers[call] = await tool.call_async(call.arguments, ids)
        return self._answers[call]


_current_pause: ContextVar[_Pause | None] = ContextVar("perpro_pause", default=None)


class _Invoker:
    """Gives the SDK a call's answer. A call that the application approved itself is sent now."""

    def __init__(self, tool: BoundTool) -> None:
        self.tool = tool

    async def __call__(self, context: ToolContext[Any], arguments: str) -> str:
        agent = context.agent.name if context.agent else ""
        call = _ModelCall(agent, context.tool_name, context.tool_call_id, arguments)
        pause = _current_pause.get()
        if pause is None or not pause.has(call):
            raise UserError(
                "this call was not stored, so a crash could repeat it: run the agent with "
                "perpro.openai_agents.run, and do not use always_approve on perpro's tools"
            )
        answer = await pause.answer(self.tool, call)
        return answer.text


def _bound_tool(item: ToolApprovalItem) -> BoundTool | None:
    """The tool of an interruption, if it is one of perpro's."""
    for tool in item.agent.tools:
        if isinstance(tool, FunctionTool) and tool.qualified_name == item.qualified_name:
            invoker = tool.on_invoke_tool
            return invoker.tool if isinstance(invoker, _Invoker) else None
    return None


def _model_call(item: ToolApprovalItem) -> _ModelCall:
    return _ModelCall(item.agent.name, item.name or "", item.call_id or "", item.arguments or "")


def _describe_turn(state: RunState[Any]) -> list[object]:
    """What tells this turn from the conversation's others, as some providers reuse a call's id.

    A run has no id, so its input stands for it. Only the parts that the SDK stores unchanged count.
    """
    stored = state.to_json(context_serializer=lambda _: {})
    items = stored["original_input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    prompts = [item.get("content") for item in items if item.get("role") == "user"]
    earlier_calls = [item.get("call_id") for item in items if item.get("type") == "function_call"]
    return [prompts, earlier_calls, stored["current_turn"]]


def _with_early_guardrails(config: RunConfig) -> RunConfig:
    """Makes tools' input guardrails run before the interruption, and so before the effect."""
    execution = config.tool_execution or ToolExecutionConfig()
    early = dataclasses.replace(execution, pre_approval_tool_input_guardrails=True)
    return dataclasses.replace(config, tool_execution=early)
