"""The thread through which an async caller's lone request goes."""

import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from harness import PACKAGE
from perpro import Call
from perpro._worker import Worker

FORK = """
import asyncio, os
from perpro._worker import Worker
worker = Worker()
async def ask():
    return await asyncio.wait_for(worker.try_start(os.getpid), 30)
assert asyncio.run(ask()) == os.getpid()
if os.fork() == 0:
    os._exit(asyncio.run(ask()) != os.getpid())
assert os.wait()[1] == 0
"""


async def once_free(worker, call):
    for _ in range(3000):
        if outcome := worker.try_start(call):
            return await outcome
        await asyncio.sleep(0.01)
    pytest.fail("the worker stayed busy")


def test_one_thread_serves_every_loop_and_outlasts_an_error():
    worker = Worker()
    first = asyncio.run(once_free(worker, threading.current_thread))
    with pytest.raises(ZeroDivisionError):
        asyncio.run(once_free(worker, lambda: 1 / 0))
    assert asyncio.run(once_free(worker, threading.current_thread)) is first
    assert first is not threading.current_thread()


def test_a_call_sees_its_callers_context():
    name = contextvars.ContextVar("name")
    name.set("alice")
    assert asyncio.run(once_free(Worker(), name.get)) == "alice"


def test_a_cancelled_call_keeps_it_busy_until_the_call_ends(caplog):
    worker, go_on = Worker(), threading.Event()

    async def scene():
        worker.try_start(lambda: go_on.wait(30)).cancel()
        assert worker.try_start(lambda: "second") is None
        go_on.set()
        return await once_free(worker, lambda: "third")

    assert asyncio.run(scene()) == "third"
    assert not caplog.records


def test_it_outlasts_a_loop_that_closes_during_a_call():
    worker, go_on = Worker(), threading.Event()

    async def leave():
        worker.try_start(lambda: go_on.wait(30))

    asyncio.run(leave())
    go_on.set()
    assert asyncio.run(once_free(worker, lambda: "next")) == "next"


def test_a_forked_process_gets_a_thread_of_its_own():
    subprocess.run([sys.executable, "-c", FORK], cwd=PACKAGE / "src", check=True, timeout=60)


def test_a_slow_request_holds_up_no_other(guard, proxy, token):
    held, go_on = threading.Event(), threading.Event()

    def hold_the_first(_method):
        if not held.is_set():
            held.set()
            go_on.wait(30)
        return False

    proxy.drops = hold_the_first

    @guard.tool
    async def get_order(order_id):
        return order_id

    async def scene():
        slow = asyncio.create_task(get_order(Call(token, {"order_id": "slow"})))
        await asyncio.to_thread(held.wait, 30)
        quick = await get_order(Call(token, {"order_id": "quick"}))
        assert not slow.done()
        go_on.set()
        return quick, await slow

    assert asyncio.run(scene()) == ("quick", "slow")
