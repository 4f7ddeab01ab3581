"""The decorator for a backend's tools."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, overload

from ._backend import Backend
from ._call import Call
from ._callables import is_async, refuse_generator
from ._complete import complete
from ._connection import Connection, FilePath, basic
from ._function import Function
from ._io import ASYNCIO, BLOCKING, run_blocking
from ._run import DidItHappen, Facts, Handler, Run
from ._verify import verify
from ._verify._accepted import Accepted, of_function

_AsyncFunction = Callable[..., Coroutine[Any, Any, Any]]
_AsyncGuarded = Callable[[Call], Coroutine[Any, Any, Any]]


class _Decorator(Protocol):
    @overload
    def __call__(self, function: _AsyncFunction, /) -> _AsyncGuarded: ...
    @overload
    def __call__(self, function: Callable[..., object], /) -> Callable[[Call], Any]: ...


class Guard:
    """A backend's connection to perpro. One serves all of its tools, threads and event loops.

    `timeout` is how many seconds one request to perpro may take, repeats included.
    """

    def __init__(
        self,
        url: str,
        backend: str,
        *,
        secret: str,
        ca_file: FilePath | None = None,
        allow_plaintext: bool = False,
        timeout: float = 10.0,
    ) -> None:
        self._backend = Backend(
            Connection(
                url,
                basic(backend, secret),
                ca_file=ca_file,
                allow_plaintext=allow_plaintext,
                timeout=timeout,
            )
        )
        self._functions: dict[str, Function] = {}
        # Each `GuardedServer` adds a way to list its tools.
        self._servers: list[Callable[[], list[tuple[str, Accepted]]]] = []
        # The names that a `GuardedServer` was given callbacks for.
        self._hooked: set[str] = set()

    @overload
    def tool(self, function: _AsyncFunction, /) -> _AsyncGuarded: ...
    @overload
    def tool(self, function: Callable[..., object], /) -> Callable[[Call], Any]: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        facts: Facts | None = None,
        did_it_happen: DidItHappen | None = None,
    ) -> _Decorator: ...

    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        facts: Facts | None = None,
        did_it_happen: DidItHappen | None = None,
    ) -> Any:
        """Guards `function(**arguments)`, which may be sync or async.

        The guarded function takes a `Call`, and runs only if perpro allows. A parameter that is
        annotated with a Pydantic model gets that model, and any other gets the JSON value.

        It returns the result, as read back from JSON, or raises a `ProblemError`. What is not a
        JSON value is written as Pydantic would write it.

        `name` is the tool's name in the bundle, by default the function's.

        `facts(arguments)` returns entities in Cedar's JSON format. It runs before anything has been
        checked.

        `did_it_happen(attempt)` is asked when a retry meets an unknown outcome. It returns that
        attempt's result, raises `Failed` or `NotExecuted` as the tool would have, returns `Pending`
        if the work goes on, or returns `None` if it cannot tell.
        """
        if function is None:
            return functools.partial(self.tool, name=name, facts=facts, did_it_happen=did_it_happen)
        refuse_generator(function)
        tool_name = name or function.__name__
        invoke = Function(tool_name, function)
        self._functions[tool_name] = invoke
        handler = Handler(tool_name, invoke, facts, did_it_happen)

        def blocking(call: Call) -> Any:
            return run_blocking(Run(BLOCKING, self._backend, handler, call).result())

        async def awaitable(call: Call) -> Any:
            return await Run(ASYNCIO, self._backend, handler, call).result()

        guarded = awaitable if is_async(function) else blocking
        # Not functools.wraps: `__wrapped__` would advertise the old signature, and a way around the
        # guard.
        guarded.__name__, guarded.__qualname__, guarded.__doc__ = (
            tool_name,
            tool_name,
            function.__doc__,
        )
        return guarded

    def complete(self, attempt_id: str, outcome: object) -> None:
        """Settles the call of a tool that returned `Pending`, from any process of the backend.

        `outcome` is a result, a `Failed` or a `NotExecuted`. Repeating it is harmless.

        Raises a `ProblemError` if perpro did not record it, if the attempt has another outcome, or
        if the result is not valid. Nothing is sent again in the background.
        """
        run_blocking(complete(BLOCKING, self._backend, attempt_id, outcome))

    async def complete_async(self, attempt_id: str, outcome: object) -> None:
        """`complete`, for asyncio."""
        await complete(ASYNCIO, self._backend, attempt_id, outcome)

    def verify(self, *, allow_unguarded: bool = False) -> None:
        """Compares the guarded tools with the bundle, and raises `VerifyError` if they differ.

        Call it at start-up, after the last tool is registered. It raises a `ProblemError` if the
        secret is wrong or perpro does not answer.

        `allow_unguarded` lets the bundle have more tools, as when other processes serve them.
        """
        run_blocking(
            verify(BLOCKING, self._backend, self._accepted(), self._hooked, allow_unguarded)
        )

    async def verify_async(self, *, allow_unguarded: bool = False) -> None:
        """`verify`, for asyncio."""
        await verify(ASYNCIO, self._backend, self._accepted(), self._hooked, allow_unguarded)

    def _accepted(self) -> list[tuple[str, Accepted]]:
        tools = [(name, of_function(function)) for name, function in self._functions.items()]
        return tools + [tool for list_tools in self._servers for tool in list_tools()]

    def close(self) -> None:
        self._backend.connection.close()

    def __enter__(self) -> "Guard":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
