"""A thread that makes one blocking call at a time for any event loop."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any


class Worker:
    """It has no backlog: a caller who finds it busy goes another way, and waits for nobody."""

    def __init__(self) -> None:
        self._busy = threading.Lock()
        self._thread: _Thread | None = None

    def try_start(self, call: Callable[[], Any]) -> asyncio.Future[Any] | None:
        """The call's outcome, or `None` if the thread is busy.

        Cancelling the future discards the outcome, and does not stop the call.
        """
        outcome = asyncio.get_running_loop().create_future()
        if not self._busy.acquire(blocking=False):
            return None
        # No thread outlives a fork.
        if self._thread is None or not self._thread.is_alive():
            self._thread = _Thread()
            self._thread.start()
        # gRPC's interceptors, such as OpenTelemetry's, read the caller's context.
        context = contextvars.copy_context()
        self._thread.jobs.put(functools.partial(context.run, self._run, call, outcome))
        return outcome

    def _run(self, call: Callable[[], Any], outcome: asyncio.Future[Any]) -> None:
        result, error = None, None
        try:
            result = call()
        except Exception as raised:
            error = raised
        finally:
            self._busy.release()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            outcome.get_loop().call_soon_threadsafe(_settle, outcome, result, error)


class _Thread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="perpro-worker", daemon=True)
        self.jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def run(self) -> None:
        while True:
            self.jobs.get()()


def _settle(outcome: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if outcome.cancelled():
        return
    if error is None:
        outcome.set_result(result)
    else:
        outcome.set_exception(error)
