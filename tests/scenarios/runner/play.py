"""Plays many cases at once, since each spends most of its time waiting."""

import asyncio
import contextlib
from pathlib import Path

from .clients import CLIENTS
from .driver import Driver
from .scenario import Case
from .server import Server
from .stage import Shared, Stage
from .steps import Steps

_AT_ONCE = 16
_SECONDS_FOR_A_CASE = 90


async def play_all(cases: list[Case], folder: Path) -> dict[Case, Exception | None]:
    """Returns why each case failed, or `None` where it passed."""
    async with contextlib.AsyncExitStack() as cleanup:
        shared = Shared(await cleanup.enter_async_context(Server(folder / "server", {})), {})
        for name in {case.runtime for case in cases} | {case.backend for case in cases}:
            for role in ("runtime", "backend"):
                driver = await Driver.start(CLIENTS[name], folder / f"{name}-{role}.log")
                cleanup.push_async_callback(driver.kill)
                shared.drivers[role, name] = driver

        places = asyncio.Semaphore(_AT_ONCE)

        async def failure_of(number: int, case: Case) -> Exception | None:
            async with places:
                try:
                    await _play(case, shared, folder / f"case-{number}")
                except Exception as failure:
                    failure.add_note(f"The logs are in {folder}, and this is case-{number}.")
                    return failure
            return None

        failures = await asyncio.gather(*(failure_of(*numbered) for numbered in enumerate(cases)))
        return dict(zip(cases, failures, strict=True))


async def _play(case: Case, shared: Shared, folder: Path) -> None:
    deadline = asyncio.get_running_loop().time() + _SECONDS_FOR_A_CASE
    async with contextlib.AsyncExitStack() as cleanup:
        stage = Stage(case, shared, folder, cleanup)
        async with asyncio.timeout_at(deadline):
            await stage.set_up()
        steps = Steps(stage)
        cleanup.callback(steps.abandon)
        for number, step in enumerate(case.scenario.steps, start=1):
            keywords = {name: value for name, value in step.items() if name != "do"}
            try:
                async with asyncio.timeout_at(deadline):
                    await getattr(steps, step["do"])(**keywords)
            except Exception as failure:
                failure.add_note(f"In step {number}: {step}")
                raise
        steps.check_the_end(case.scenario.effects)
