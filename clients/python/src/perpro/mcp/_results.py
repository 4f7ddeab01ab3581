"""A tool's result in the SDK's form, and the value that is stored for it."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from mcp.server.mcpserver.tools import Tool
from mcp.types import CallToolResult, TextContent

from .._attempt import Failed
from .._callables import is_lazy
from .._json import to_json
from .._result import UnwritableError
from ._wire import text_of

# Stores a result that has no structured content.
_CONTENT = "perpro/content"


def convert(tool: Tool, returned: object) -> CallToolResult:
    """Makes the SDK's result from what a tool returned."""
    if isinstance(returned, Iterator):
        # The rest of the tool runs here, so an error is the tool's own. The SDK reads a structured
        # result twice, and would find an iterator empty the second time.
        items = list(returned)
        returned = items if tool.output_schema else iter(items)
    elif is_lazy(returned):
        # The SDK would pass its `repr` for the result.
        if inspect.iscoroutine(returned):
            returned.close()
        raise UnwritableError(f"the tool returned a {type(returned).__name__}")
    try:
        result = tool.fn_metadata.convert_result(returned)
    except Exception as error:
        raise UnwritableError from error
    assert isinstance(result, CallToolResult)
    return result


def to_store(result: CallToolResult) -> Any:
    """Structured content is stored bare, since that is what a tool's `output_schema` describes."""
    if result.is_error:
        raise Failed(text_of(result))
    try:
        # Fails where the transport would, as on half of a surrogate pair.
        result.model_dump_json()
        if result.structured_content is not None:
            return result.model_dump(mode="json", by_alias=True)["structuredContent"]
        blocks = [
            block.model_dump(mode="json", by_alias=True, exclude_none=True)
            for block in result.content
        ]
    except Exception as error:
        raise UnwritableError from error
    return {_CONTENT: blocks}


def from_store(tool: Tool | None, stored: Any) -> CallToolResult:
    """Makes the SDK's result from a stored value.

    `Guard.complete` does not know the tool, and stores a result bare. Such a value gets here the
    form that the SDK would have given it.
    """
    text = to_json(stored)
    # The SDK would write a Decimal as a string.
    plain = json.loads(text)
    names = list(plain) if isinstance(plain, dict) else None
    if names == [_CONTENT]:
        return CallToolResult.model_validate({"content": plain[_CONTENT]})
    if tool and tool.fn_metadata.wrap_output and names != ["result"]:
        return from_store(tool, {"result": stored})
    if tool and tool.output_schema is None and names is None:
        return convert(tool, plain)
    return CallToolResult(content=[TextContent(text=text)], structured_content=plain)
