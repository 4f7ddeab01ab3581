"""A delegation's tools, each bound to the transport that calls it."""

import asyncio
import dataclasses
import json
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from .._agent import AsyncDelegation, Delegation
from .._call import Call
from .._errors import ProblemError
from .._grant import Tool
from .._io import ASYNCIO, BLOCKING, Io, run_blocking
from .._json import to_json
from .answers import Answer, from_problem, from_result
from .names import model_name

Send = Callable[[Call], Any]
Arguments = Mapping[str, Any] | str


@dataclasses.dataclass(frozen=True, kw_only=True)
class CallIds:
    """The framework's ids for one call. `task` and `step` make its key."""

    task: str
    step: str
    tool_call_id: str


class BoundTool:
    """One tool as a model is shown it, and the way to call it."""

    def __init__(self, tool: Tool, delegation: Delegation | AsyncDelegation, send: Send) -> None:
        self.name = model_name(tool.backend, tool.name)
        self.description = tool.description
        self.input_schema = _model_schema(tool.input_schema)
        self._tool = tool
        self._delegation = delegation
        self._send = send

    def call(self, arguments: Arguments, ids: CallIds) -> Answer:
        if isinstance(self._delegation, AsyncDelegation):
            raise TypeError("the tools of an AsyncDelegation work only in an async run")
        return run_blocking(self._call(BLOCKING, arguments, ids))

    async def call_async(self, arguments: Arguments, ids: CallIds) -> Answer:
        if isinstance(self._delegation, AsyncDelegation):
            return await self._call(ASYNCIO, arguments, ids)
        return await asyncio.to_thread(self.call, arguments, ids)

    async def _call(self, io: Io, arguments: Arguments, ids: CallIds) -> Answer:
        tool = f"{self._tool.backend}/{self._tool.name}"
        tokens: set[str] = set()

        def send(call: Call) -> Any:
            tokens.add(call.token)
            return self._send(call)

        try:
            reply = self._delegation.call(tool, arguments, send, **dataclasses.asdict(ids))
            answer = from_result(await io.resolve(reply))
        except ProblemError as problem:
            is_read = self._tool.risk == "read"
            answer = from_problem(problem, tool, ids.tool_call_id, is_read=is_read)
        except Exception as error:
            # Frameworks copy errors into checkpoints and traces, and a transport's error may
            # quote the request's headers.
            shown = repr(error) + "".join(traceback.format_exception(error))
            if any(token in shown for token in tokens):
                raise RuntimeError(f"send raised {_redact(repr(error), tokens)}") from None
            raise
        return dataclasses.replace(answer, text=_redact(answer.text, tokens))


async def list_tools(delegation: Delegation | AsyncDelegation, send: Send) -> list[BoundTool]:
    if isinstance(delegation, AsyncDelegation):
        listed = await delegation.tools()
    else:
        listed = await asyncio.to_thread(delegation.tools)
    return [BoundTool(tool, delegation, send) for tool in listed]


def _model_schema(schema: object) -> dict[str, Any]:
    """The schema with floats for decimals, and the two members that model APIs insist on."""
    members = json.loads(to_json(schema)) if isinstance(schema, dict) else {}
    return {"type": "object", "properties": {}, **members}


def _redact(text: str, tokens: set[str]) -> str:
    for token in tokens:
        text = text.replace(token, "[token]")
    return text
