"""All that differs between sync and async.

The protocol is written once, as coroutines over an `Io`. Those of `Blocking` never suspend, so
`run_blocking` can drive them without an event loop.
"""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Protocol, TypeVar

from ._worker import Worker

T = TypeVar("T")
Work = Callable[["Io"], Coroutine[Any, Any, None]]


class Io(Protocol):
    can_await: bool

    async def rpc(self, method: Any, request: object, **options: Any) -> Any:
        """A request that may run on to its deadline if the caller is cancelled."""

    async def cancellable_rpc(self, method: Any, request: object, **options: Any) -> Any:
        """A request that ends if the caller is cancelled, as a long poll must."""

    async def sleep(self, seconds: float) -> None: ...

    async def resolve(self, value: Any) -> Any:
        """What a user's callback returned, awaited if need be."""

    async def shielded(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs `work` to its end even if the caller is cancelled."""

    def spawn(self, work: Work) -> Callable[[], object]:
        """Starts `work` in the background, and returns what stops it."""

    def lock(self) -> Callable[[], contextlib.AbstractAsyncContextManager[object]]: ...


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a blocking call tried to suspend")


class _Stopped(BaseException):
    pass


class Blocking:
    can_await = False

    def __init__(self) -> None:
        self._stopped = threading.Event()

    async def rpc(self, method: Any, request: object, **options: Any) -> Any:
        return method(request, **options)

    cancellable_rpc = rpc

    async def sleep(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise _Stopped

    async def resolve(self, value: Any) -> Any:
        if inspect.iscoroutine(value):
            value.close()
        if inspect.isawaitable(value):
            raise TypeError("a sync call cannot await an async callback")
        return value

    async def shielded(self, work: Coroutine[Any, Any, T]) -> T:
        return await work

    def spawn(self, work: Work) -> Callable[[], object]:
        io = Blocking()

        def run() -> None:
            with contextlib.suppress(_Stopped):
                run_blocking(work(io))

        threading.Thread(
            target=contextvars.copy_context().run, args=(run,), name="perpro", daemon=True
        ).start()
        return io._stopped.set

    def lock(self) -> Callable[[], contextlib.AbstractAsyncContextManager[object]]:
        lock = threading.Lock()

        @contextlib.asynccontextmanager
        async def hold() -> AsyncIterator[None]:
            with lock:
                yield

        return hold


class Asyncio:
    can_await = True

    def __init__(self) -> None:
        # The event loop holds its tasks only weakly.
        self._tasks: set[asyncio.Task[Any]] = set()
        self._worker = Worker()

    async def rpc(self, method: Any, request: object, **options: Any) -> Any:
        # gRPC starts a thread for a future unless another is under way. A read through the worker
        # takes about 30% less CPU: see benches/python.
        reply = self._worker.try_start(functools.partial(method, request, **options))
        if reply is None:
            return await self.cancellable_rpc(method, request, **options)
        return await reply

    async def cancellable_rpc(self, method: Any, request: object, **options: Any) -> Any:
        # Unlike grpc.aio, a future ties the channel to no event loop, so a guard can be made at
        # import time.
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(done.set)

        call = method.future(request, **options)
        call.add_done_callback(wake)
        try:
            await done.wait()
        except BaseException:
            call.cancel()
            raise
        return call.result()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def resolve(self, value: Any) -> Any:
        return await value if inspect.isawaitable(value) else value

    async def shielded(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.shield(self._start(work))

    def spawn(self, work: Work) -> Callable[[], object]:
        return self._start(work(self)).cancel

    def lock(self) -> Callable[[], contextlib.AbstractAsyncContextManager[object]]:
        lock = asyncio.Lock()
        return lambda: lock

    def _start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


BLOCKING: Io = Blocking()
ASYNCIO: Io = Asyncio()
