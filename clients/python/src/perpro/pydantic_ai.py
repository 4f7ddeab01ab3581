"""A delegation's tools for Pydantic AI. Needs the extra `perpro[pydantic-ai]`."""

from collections.abc import Callable
from typing import Any

import pydantic_core

from ._agent import AsyncDelegation, Delegation
from ._call import Call
from ._frameworks import missing_extra
from ._frameworks.tools import Arguments, BoundTool, CallIds, list_tools

try:
    from pydantic_ai import ApprovalRequired, ModelResponse, RunContext, ToolDefinition
    from pydantic_ai.exceptions import ToolFailed, UserError
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
except ImportError as error:
    raise missing_extra(__name__, "pydantic-ai") from error

__all__ = ["toolset"]

# perpro checks the arguments, and words its refusal for the model.
_ANY_JSON = pydantic_core.SchemaValidator(pydantic_core.core_schema.any_schema())


async def toolset(
    delegation: Delegation | AsyncDelegation, send: Callable[[Call], object]
) -> AbstractToolset[Any]:
    """The delegation's tools, for an agent's or a run's `toolsets`.

    Store the run's messages before each `CallToolsNode`, as Pydantic AI stores nothing itself. A
    held call ends the run with `DeferredToolRequests`, whose `metadata` has `approval_id` and
    `approval_url`.
    """
    return _Toolset(await list_tools(delegation, send))


class _Toolset(AbstractToolset[Any]):
    def __init__(self, tools: list[BoundTool]) -> None:
        self._tools = {tool.name: tool for tool in tools}

    @property
    def id(self) -> str | None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=_definition(tool),
                max_retries=ctx.max_retries,
                args_validator=_ANY_JSON,
            )
            for name, tool in self._tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        response = _calling_response(ctx)
        ids = _call_ids(ctx, response)
        arguments = _exact_arguments(response, ids.tool_call_id, tool_args)
        answer = await self._tools[name].call_async(arguments, ids)
        if answer.hold is not None:
            raise ApprovalRequired(dict(answer.hold))
        if answer.is_problem:
            raise ToolFailed(answer.text)
        return answer.text


def _definition(tool: BoundTool) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=tool.input_schema
    )


def _calling_response(ctx: RunContext[Any]) -> ModelResponse:
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            return message
    raise UserError("perpro's tools can be called only from a model's response")


def _call_ids(ctx: RunContext[Any], response: ModelResponse) -> CallIds:
    """Names a call by the response that made it, as some providers reuse a call's id.

    The run's id and step change on resume, and a position changes when the history is trimmed.
    """
    call_id = ctx.tool_call_id or ""
    time = response.timestamp.timestamp()
    return CallIds(
        task=response.conversation_id or ctx.conversation_id or "",
        step=f"{time:.6f}:{response.provider_response_id or ''}:{call_id}",
        tool_call_id=call_id,
    )


def _exact_arguments(response: ModelResponse, call_id: str, parsed: dict[str, Any]) -> Arguments:
    """The model's own text, which has every digit, unless the application changed the call."""
    for call in response.tool_calls:
        text = call.args
        if call.tool_call_id == call_id and isinstance(text, str) and _parses_to(text, parsed):
            return text
    return parsed


def _parses_to(text: str, parsed: object) -> bool:
    try:
        return bool(pydantic_core.from_json(text) == parsed)
    except ValueError:
        return False
