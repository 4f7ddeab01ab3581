"""The backend and the runtime of one case: what each has made in its driver, and has seen."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from .driver import Driver, DriverEndedError, Message
from .faults import LostError
from .replies import name_of, problem_of
from .script import Script
from .server import claims
from .stage import Stage

# Long enough that a busy machine makes no request time out.
_TIMEOUT = 30
_RETRY = {
    "attempts": 10,
    "timeout": 60,
    "first_delay": 0.02,
    "max_delay": 0.2,
    "breaker_failures": 1000,
    "breaker_pause": 10,
}


@dataclass(frozen=True, kw_only=True)
class Connection:
    """How a guard or an agent reaches perpro."""

    url: str = "http://{perpro}"
    secret: str | None = None
    timeout: float = _TIMEOUT

    async def fields(self, stage: Stage, role: str, name: str) -> Message:
        return {
            "url": await stage.url(role, self.url),
            "name": name,
            "secret": self.secret or stage.server.secret(name),
            "timeout": self.timeout,
        }


class Backend:
    def __init__(self, stage: Stage) -> None:
        self.script = Script(stage.folder / "effects.jsonl")
        self._stage = stage
        self._connection = Connection()
        self._guards: dict[Driver, str] = {}

    async def connect(self, connection: Connection) -> Message:
        self._connection = connection
        self._guards.clear()
        return await self._add_guard(await self._stage.driver("backend"))

    async def run(self, request: Message) -> Message:
        driver = await self._stage.driver("backend")
        settle = driver.callback(self.script.settle) if self.script.did_it_happen else None
        return await driver.command(
            "run",
            guard=await self._guard(driver),
            tool=request["tool"],
            token=request["token"],
            arguments=request["arguments"],
            key=request["key"],
            script=driver.callback(self.script.tool()),
            did_it_happen=settle,
        )

    async def complete(self, attempt_id: str, ending: Message) -> Message:
        driver = self._stage.other_backend()
        guard = await self._guard(driver)
        return await driver.command("complete", guard=guard, attempt_id=attempt_id, ending=ending)

    async def _guard(self, driver: Driver) -> str:
        if driver not in self._guards:
            reply = await self._add_guard(driver)
            assert name_of(reply) == "result", reply
        return self._guards[driver]

    async def _add_guard(self, driver: Driver) -> Message:
        fields = await self._connection.fields(self._stage, "backend", "orders")
        guard = driver.new_name()
        reply = await driver.command("guard", guard=guard, **fields)
        self._guards[driver] = guard
        return reply


@dataclass
class CallRecord:
    """What the runner saw of one `call`."""

    requests: list[Message] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    """What `send` gave the runtime each time: `result`, `lost` or a problem's name."""
    seconds: float = 0.0


class Runtime:
    def __init__(self, stage: Stage, backend: Backend) -> None:
        self._stage = stage
        self._backend = backend
        self._agent: str | None = None
        self._delegation: str | None = None
        self.stored: Message = {}
        """The delegation's `id` and `refresh_token`, which outlast the process."""
        self.last_call = CallRecord()
        self.approval_ids: list[str] = []

    async def driver(self) -> Driver:
        return await self._stage.driver("runtime")

    async def connect(self, name: str, connection: Connection, retry: Message) -> Message:
        assert set(retry) <= set(_RETRY), f"unknown keys in {retry}"
        driver = await self.driver()
        fields = await connection.fields(self._stage, "runtime", name)
        self._agent = driver.new_name()
        return await driver.command("agent", agent=self._agent, retry=_RETRY | retry, **fields)

    async def kill(self) -> None:
        await self._stage.kill("runtime")
        self._agent = None
        self._delegation = None

    async def begin(self, do: str, **fields: object) -> Message:
        """Gets a delegation, by `delegate` or `resume`."""
        if self._agent is None:
            reply = await self.connect("support-bot", Connection(), {})
            assert name_of(reply) == "result", reply
        driver = await self.driver()
        delegation = driver.new_name()
        reply = await driver.command(do, agent=self._agent, delegation=delegation, **fields)
        if "result" in reply:
            self._delegation = delegation
            self.stored = reply["result"]
        return reply

    async def command(self, do: str, **fields: object) -> Message:
        """Calls a method of the delegation."""
        assert self._delegation, "there is no delegation yet"
        return await (await self.driver()).command(do, delegation=self._delegation, **fields)

    async def call(self, **fields: object) -> Message:
        record = self.last_call = CallRecord()

        async def send(request: Message) -> Message:
            record.requests.append(request)
            reply = await self._carry(request)
            record.answers.append(name_of(reply) if reply else "lost")
            approval_id = problem_of(reply).get("approval_id")
            if approval_id and approval_id not in self.approval_ids:
                self.approval_ids.append(approval_id)
            return reply

        began = time.monotonic()
        reply = await self.command("call", send=(await self.driver()).callback(send), **fields)
        record.seconds = time.monotonic() - began

        assert "error" not in record.answers, "the guard ended with an error that is no problem"
        assert len({request["key"] for request in record.requests}) <= 1, "the key changed"
        for request in record.requests:
            token = claims(request["token"])
            assert token["delegation_id"] == self.stored["id"], "the delegation changed"
        return reply

    async def _carry(self, request: Message) -> Message:
        """The backend's reply, which is empty if it was lost."""

        async def deliver() -> Message:
            # The backend goes on if the runtime dies.
            return await asyncio.shield(self._backend.run(request))

        with contextlib.suppress(LostError, DriverEndedError):
            return await self._stage.network.carry("Send", request["token"].encode(), deliver)
        return {}
