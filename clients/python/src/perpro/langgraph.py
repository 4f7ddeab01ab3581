"""A delegation's tools for LangGraph. Needs the extra `perpro[langgraph]`."""

import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ._agent import AsyncDelegation, Delegation
from ._call import Call
from ._frameworks import missing_extra
from ._frameworks.answers import Answer
from ._frameworks.tools import BoundTool, CallIds, list_tools

try:
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.tools import BaseTool
    from langgraph.prebuilt import ToolRuntime
    from langgraph.types import interrupt
    from pydantic import PrivateAttr
except ImportError as error:
    raise missing_extra(__name__, "langgraph") from error

__all__ = ["async_tools", "tools"]

# The parallel calls of one node share a count of interrupts, which threads must not interleave.
_interrupting = threading.Lock()


def tools(delegation: Delegation, send: Callable[[Call], object]) -> list[BaseTool]:
    """The delegation's tools, for `create_agent` or a `ToolNode`.

    Run the graph with a checkpointer and `durability="sync"`, so that the model's calls are stored
    before they run. A held call is an interrupt, with `approval_id` and `approval_url`.
    """
    if isinstance(delegation, AsyncDelegation):
        raise TypeError("for an AsyncDelegation, await async_tools")
    return [_Tool.of(BoundTool(tool, delegation, send)) for tool in delegation.tools()]


async def async_tools(
    delegation: AsyncDelegation, send: Callable[[Call], Awaitable[object]]
) -> list[BaseTool]:
    """`tools`, for `ainvoke` and `astream`."""
    return [_Tool.of(tool) for tool in await list_tools(delegation, send)]


class _Tool(BaseTool):
    """Unlike `StructuredTool`, it leaves names such as `config` to the tool's own arguments."""

    _bound: BoundTool = PrivateAttr(init=False)

    @classmethod
    def of(cls, bound: BoundTool) -> "_Tool":
        tool = cls(name=bound.name, description=bound.description, args_schema=bound.input_schema)
        tool._bound = bound
        return tool

    @property
    def func(self) -> Callable[..., ToolMessage]:
        """The function in whose annotations a `ToolNode` looks for what to inject."""
        return self._run

    def _run(self, /, perpro_runtime: ToolRuntime[Any, Any], **arguments: Any) -> ToolMessage:
        ids = _call_ids(perpro_runtime, self.name, arguments)
        return self._reply(self._bound.call(arguments, ids), ids)

    async def _arun(
        self, /, perpro_runtime: ToolRuntime[Any, Any], **arguments: Any
    ) -> ToolMessage:
        ids = _call_ids(perpro_runtime, self.name, arguments)
        return self._reply(await self._bound.call_async(arguments, ids), ids)

    def _reply(self, answer: Answer, ids: CallIds) -> ToolMessage:
        if answer.hold is not None:
            # `interrupt` returns each value that the run was resumed with, and then raises. Those
            # values decide nothing: perpro has just said that the call is still held.
            with _interrupting:
                while True:
                    interrupt(answer.hold)
        status = "error" if answer.is_problem else "success"
        return ToolMessage(
            answer.text, name=self.name, tool_call_id=ids.tool_call_id, status=status
        )


def _call_ids(runtime: ToolRuntime[Any, Any], name: str, arguments: dict[str, Any]) -> CallIds:
    """Names a call by the message that made it, as some providers reuse a call's id.

    The id of the graph's task would change when the state is edited or a checkpoint is replayed,
    so it serves only where there is no such message.
    """
    execution = runtime.execution_info
    if execution is None or not execution.thread_id:
        raise ValueError("perpro's tools need a graph with a checkpointer, and a thread_id")
    call_id = runtime.tool_call_id or ""
    message = _calling_message(runtime.state, call_id)
    if message is not None and message.id:
        step = f"{message.id}:{_position(message, call_id, name, arguments)}:{call_id}"
    else:
        step = f"{execution.checkpoint_ns}:{name}:{call_id}"
    return CallIds(task=str(execution.thread_id), step=step, tool_call_id=call_id)


def _calling_message(state: object, call_id: str) -> AIMessage | None:
    """The model's last message, if it has this call and the call has no result yet."""
    for message in reversed(_messages(state)):
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            return None
        if isinstance(message, AIMessage):
            has_call = any((call["id"] or "") == call_id for call in message.tool_calls)
            return message if has_call else None
    return None


def _messages(state: object) -> Sequence[object]:
    if isinstance(state, list):
        return state
    if isinstance(state, Mapping):
        return state.get("messages") or []
    return getattr(state, "messages", None) or []


def _position(message: AIMessage, call_id: str, name: str, arguments: dict[str, Any]) -> int:
    """Tells apart the calls of one message that have the same id."""
    calls = [call for call in message.tool_calls if (call["id"] or "") == call_id]
    for position, call in enumerate(calls):
        if call["name"] == name and call["args"] == arguments:
            return position
    return 0
