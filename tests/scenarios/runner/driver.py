"""A driver's process, and the messages to and from it."""

import asyncio
import contextlib
import itertools
import json
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Self

from .clients import Client

Message = dict[str, Any]
Callback = Callable[[Message], Awaitable[Message]]

_LONGEST_LINE = 1 << 20


class DriverEndedError(Exception):
    """The process ended before it replied."""


class Driver:
    """One process. It carries out many commands at once, so scenarios can share it."""

    def __init__(self, process: asyncio.subprocess.Process, log: Path) -> None:
        self._process = process
        self._log = log
        self._ids = itertools.count()
        self._replies: dict[int, asyncio.Future[Message]] = {}
        self._callbacks: dict[str, Callback] = {}
        self._answers: set[asyncio.Task[None]] = set()
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, client: Client, log: Path) -> Self:
        with log.open("a") as errors:
            process = await asyncio.create_subprocess_exec(
                *client.command,
                env=os.environ | client.environment,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                limit=_LONGEST_LINE,
            )
        assert process.stdout
        assert await process.stdout.readline(), f"the driver did not start:\n{log.read_text()}"
        return cls(process, log)

    def new_name(self) -> str:
        """A name for a guard, an agent or a delegation in this process."""
        return str(next(self._ids))

    def callback(self, function: Callback) -> str:
        """Returns the name under which the driver can ask `function`."""
        name = f"callback-{next(self._ids)}"
        self._callbacks[name] = function
        return name

    async def command(self, do: str, /, **fields: object) -> Message:
        """Returns the reply, which has a `result`, a `problem` or an `error`."""
        if self._reader.done():
            raise DriverEndedError(f"see {self._log}")
        command_id = next(self._ids)
        self._replies[command_id] = asyncio.get_running_loop().create_future()
        self._write({"id": command_id, "do": do, **fields})
        return await self._replies[command_id]

    async def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()
        await self._reader

    def _write(self, message: Message) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def _read(self) -> None:
        assert self._process.stdout
        try:
            while (line := await self._process.stdout.readline()).endswith(b"\n"):
                self._receive(json.loads(line))
        finally:
            for answer in self._answers:
                answer.cancel()
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_exception(DriverEndedError(f"see {self._log}"))

    def _receive(self, message: Message) -> None:
        if "ask" in message:
            answer = asyncio.create_task(self._answer(message))
            self._answers.add(answer)
            answer.add_done_callback(self._answers.discard)
            return
        reply = self._replies.pop(message["id"])
        if not reply.done():
            reply.set_result(message["reply"])

    async def _answer(self, message: Message) -> None:
        reply = await self._callbacks[message["ask"]](message["question"])
        self._write({"id": message["id"], "reply": reply})
