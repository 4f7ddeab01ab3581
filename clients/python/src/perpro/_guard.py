"""The decorator for a backend's tools."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, overload

from ._attempt import NotExecuted
from ._backend import Backend
from ._call import Call
from ._callables import is_async, refuse_generator
from ._complete import complete
from ._connection import Connection, FilePath, basic, log
from ._io import ASYNCIO, BLOCKING, run_blocking
from ._run import DidItHappen, Facts, Handler, Run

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

        The guarded function takes a `Call`, and runs only if perpro allows.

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
        handler = Handler(tool_name, _by_keyword(function, tool_name), facts, did_it_happen)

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

    def close(self) -> None:
        self._backend.connection.close()

    def __enter__(self) -> "Guard":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _by_keyword(function: Callable[..., Any], name: str) -> Callable[[dict[str, Any]], Any]:
    # A decorator in between may supply arguments of its own.
    signature = inspect.signature(function, follow_wrapped=False)

    def invoke(arguments: dict[str, Any]) -> Any:
        # Told apart from a TypeError inside the tool, which may come after an effect.
        try:
            signature.bind(**arguments)
        except TypeError as mismatch:
            log.error("the function of %s does not fit its schema: %s", name, mismatch)
            raise NotExecuted("The backend's tool does not take these arguments.") from None
        return function(**arguments)

    return invoke
