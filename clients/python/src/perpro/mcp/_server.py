"""The SDK's server, with a guard around every tool."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver import exceptions as sdk
from mcp.server.mcpserver.tools import Tool
from mcp.types import CallToolResult, InputRequiredResult
from pydantic import ValidationError

from .._attempt import Attempt, Failed, NotExecuted, Pending, current_attempt
from .._call import Call
from .._callables import refuse_generator
from .._defaults import own_defaults
from .._errors import ProblemError
from .._guard import Guard
from .._io import ASYNCIO
from .._json import to_json
from .._run import DidItHappen, Facts, Handler, Run
from .._verify._accepted import Accepted, of_model
from ._auth import Verifier, with_problem_replies
from ._pending import without_pending
from ._results import convert, from_store, to_store
from ._wire import IDEMPOTENCY_KEY, as_protocol_error, as_tool_result


class GuardedServer(MCPServer[Any]):
    """An `MCPServer` whose every tool is guarded.

    `facts` and `did_it_happen` are as in `Guard.tool`, by tool name.

    Other keywords go to `MCPServer`. With `auth` and no verifier of your own, perpro checks the
    token of each HTTP request, and a bad one gets a 401.
    """

    streamable_http_app = with_problem_replies(MCPServer.streamable_http_app)
    sse_app = with_problem_replies(MCPServer.sse_app)

    def __init__(
        self,
        guard: Guard,
        name: str,
        *,
        facts: Mapping[str, Facts] | None = None,
        did_it_happen: Mapping[str, DidItHappen] | None = None,
        **options: Any,
    ) -> None:
        for tool in options.get("tools") or ():
            refuse_generator(tool.fn)
        has_verifier = options.get("token_verifier") or options.get("auth_server_provider")
        if options.get("auth") and not has_verifier:
            options["token_verifier"] = Verifier(guard._backend, options["auth"])
        super().__init__(name, **options)
        self._backend = guard._backend
        self._facts = facts or {}
        self._did_it_happen = did_it_happen or {}
        self.middleware.append(self._filter_tools)
        guard._servers.append(self._accepted)
        guard._hooked.update(self._facts, self._did_it_happen)

    def add_tool(self, fn: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        """As in `MCPServer`, but raises `TypeError` for a generator."""
        refuse_generator(fn)
        super().add_tool(without_pending(fn), *arguments, **options)

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        fresh: CallToolResult | InputRequiredResult | None = None

        async def invoke(authorized: dict[str, Any]) -> Any:
            nonlocal fresh
            tool = self._tool_manager.get_tool(name)
            if tool is None:
                raise NotExecuted("This server does not have the tool.")
            # These numbers came from the SDK as floats, so they go back to it as the same floats.
            plain = json.loads(to_json(authorized))
            given = own_defaults(tool.fn_metadata.arg_model).remove(arguments, plain)
            answer = await _call_unguarded(tool, given, context or Context(mcp_server=self))
            if isinstance(answer, Pending):
                return answer
            fresh = answer
            if isinstance(fresh, InputRequiredResult):
                raise NotExecuted("The tool needs more input.")
            return to_store(fresh)

        async def did_it_happen(attempt: Attempt) -> Any:
            ask = self._did_it_happen.get(name)
            answer = await ASYNCIO.resolve(ask(attempt)) if ask else None
            return to_store(answer) if isinstance(answer, CallToolResult) else answer

        handler = Handler(name, invoke, self._facts.get(name), did_it_happen)
        try:
            stored = await Run(
                ASYNCIO, self._backend, handler, _call_of(arguments, context)
            ).result()
        except ProblemError as problem:
            return fresh if isinstance(fresh, InputRequiredResult) else as_tool_result(problem)
        return fresh or from_store(self._tool_manager.get_tool(name), stored)

    def _accepted(self) -> list[tuple[str, Accepted]]:
        """What each tool takes, for `Guard.verify`."""
        tools = self._tool_manager.list_tools()
        return [(tool.name, of_model(tool.fn_metadata.arg_model)) for tool in tools]

    async def _filter_tools(
        self, ctx: ServerRequestContext[Any, Any], call_next: CallNext
    ) -> HandlerResult:
        if ctx.method != "tools/list":
            return await call_next(ctx)
        try:
            allowed = await self._backend.list_tools(ASYNCIO, _bearer_token(ctx))
        except ProblemError as problem:
            raise as_protocol_error(problem) from None
        result = await call_next(ctx)
        if not isinstance(result, dict):
            raise TypeError("middleware inside the guard must return tools/list as a dict")
        listed = {**result, "tools": [tool for tool in result["tools"] if tool["name"] in allowed]}
        # The list now depends on the token.
        return {**listed, "cacheScope": "private"} if "cacheScope" in listed else listed


async def _call_unguarded(
    tool: Tool, arguments: dict[str, Any], context: Context[Any, Any]
) -> CallToolResult | InputRequiredResult | Pending:
    """Turns the SDK's errors into outcomes.

    Whatever is not surely `Failed` or `NotExecuted` stays unknown.
    """
    # The SDK would unpack text that looks like JSON, after the policy judged it as text.
    if tool.fn_metadata.pre_parse_json(arguments) != arguments:
        raise NotExecuted("An argument holds JSON as text. Send the value itself.")
    try:
        # Converted apart, since the SDK raises the same for a bad result as for a crash.
        returned = await tool.run(arguments, context, convert_result=False)
    except sdk.UnexpectedToolError as crash:
        if isinstance(crash.__cause__, Failed | NotExecuted):
            raise crash.__cause__ from None
        raise
    except sdk.ToolError as error:
        # A tool's own ToolError arrives wrapped in another, so this one is from before the tool
        # started.
        if isinstance(error.__cause__, ValidationError):
            raise NotExecuted(str(error)) from None
        raise Failed(str(error)) from None
    if isinstance(returned, Pending):
        return returned
    if not isinstance(returned, InputRequiredResult):
        return convert(tool, returned)
    # Resolvers ask before the tool's body runs. A body that asks may already have acted.
    if not tool.resolved_params and current_attempt().id:
        raise RuntimeError("a tool that changes state can ask for input only through Resolve(...)")
    return returned


def _call_of(arguments: dict[str, Any], context: Context[Any, Any] | None) -> Call:
    try:
        request = context.request_context if context else None
    except ValueError:  # The context is not of a request.
        request = None
    if request is None:
        return Call("", arguments)
    key = (request.meta or {}).get(IDEMPOTENCY_KEY)
    key = key if isinstance(key, str) else ""
    return Call(_bearer_token(request), arguments, key=key, tool_call_id=str(request.request_id))


def _bearer_token(request: ServerRequestContext[Any, Any]) -> str:
    header: str = getattr(request.request, "headers", {}).get("authorization", "")
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
