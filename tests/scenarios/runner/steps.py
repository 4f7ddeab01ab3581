"""The steps that a scenario can take. A step's `do` names a method, and its keys are keywords.

`**expected` stands for the keys of `Expected`.
"""

import asyncio
import itertools
import json
import math
import uuid
from collections.abc import Callable
from typing import Any

from .driver import DriverEndedError, Message
from .faults import METHODS, Fault
from .replies import Expected, exact
from .roles import Backend, Connection, Runtime
from .server import outlive
from .stage import Stage

# Seconds that a `brief` user's token lives, at most. It ends on a whole second.
_BRIEF = 6
_ARGUMENTS = '{"amount": 100}'


class Steps:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._backend = Backend(stage)
        self._script = self._backend.script
        self._runtime = Runtime(stage, self._backend)
        # Keys, budgets and revocations belong to a user, so each case has its own.
        self._user = f"user-{uuid.uuid4().hex}"
        self._subject_tokens: list[str] = []
        self._times_asked = 0
        self._handed_token = ""
        self._started: asyncio.Task[Message] | None = None

    # Connecting. Without these steps, both sides connect with the defaults when they need to.

    async def guard(self, connect: Message | None = None, **expected: Any) -> None:
        """Makes the backend's guard. `connect` has the keys of `Connection`."""
        Expected(**expected).check(await self._backend.connect(Connection(**connect or {})))

    async def agent(
        self,
        name: str = "support-bot",
        connect: Message | None = None,
        retry: Message | None = None,
        **expected: Any,
    ) -> None:
        """Makes the runtime's agent. `retry` has the keys of Python's `Retry`."""
        reply = await self._runtime.connect(name, Connection(**connect or {}), retry or {})
        Expected(**expected).check(reply)

    # The runtime.

    async def delegate(
        self,
        subject: str | list[str] = "valid",
        backends: list[str] | None = None,
        scope: str | None = None,
        limits: list[Message] | None = None,
        ttl: float | None = None,
        id: str | None = None,
        **expected: Any,
    ) -> None:
        """Starts a delegation, or with `id = "stored"` resumes the last one.

        `subject` is a kind of token. A list is a function that gives those kinds in turn, and then
        the same last token for ever.
        """
        stored_id = self._runtime.stored.get("id")
        kinds = list(subject)

        async def get_subject_token(_: Message) -> Message:
            self._times_asked += 1
            if kinds:
                self._subject_tokens.append(self._subject_token(kinds.pop(0)))
            return {"token": self._subject_tokens[-1]}

        driver = await self._runtime.driver()
        if isinstance(subject, str):
            self._subject_tokens.append(self._subject_token(subject))
        reply = await self._runtime.begin(
            "delegate",
            subject_token=self._subject_tokens[-1] if isinstance(subject, str) else None,
            get_subject_token=driver.callback(get_subject_token),
            delegation_id=stored_id if id == "stored" else id,
            **_terms(backends, scope, limits, ttl),
        )
        Expected(**expected).check(reply)
        if id == "stored" or subject == "handed":
            assert self._runtime.stored["id"] == stored_id, "this is another delegation"

    async def resume(self, refresh_token: str | None = None, **expected: Any) -> None:
        """Resumes the last delegation by its refresh token."""
        stored = self._runtime.stored
        token = refresh_token or stored["refresh_token"]
        Expected(**expected).check(await self._runtime.begin("resume", refresh_token=token))
        assert self._runtime.stored == stored, "this is another delegation"

    async def hand_over(
        self, scope: str | None = None, ttl: float | None = None, **expected: Any
    ) -> None:
        """Gets the token that `subject = "handed"` stands for."""
        reply = await self._runtime.command("hand_over", **_terms(None, scope, None, ttl))
        Expected(**expected).check(reply)
        self._handed_token = reply.get("result", "")

    async def tools(self, are: list[str]) -> None:
        reply = await self._runtime.command("tools")
        Expected().check(reply)
        assert sorted(reply["result"]) == sorted(are), reply

    async def call(
        self,
        tool: str = "orders/pay",
        arguments: str = _ARGUMENTS,
        task: str = "task",
        step: str | int = 1,
        approval_timeout: float = 0,
        **expected: Any,
    ) -> None:
        reply = await self._runtime.call(
            tool=tool, arguments=arguments, task=task, step=step, approval_timeout=approval_timeout
        )
        Expected(**expected).check(reply)

    async def start(
        self,
        tool: str = "orders/pay",
        arguments: str = _ARGUMENTS,
        task: str = "task",
        step: str | int = 1,
        approval_timeout: float = 0,
    ) -> None:
        """Begins a call, and goes on to the next step."""
        assert self._started is None, "the last call was not finished"
        call = self._runtime.call(
            tool=tool, arguments=arguments, task=task, step=step, approval_timeout=approval_timeout
        )
        self._started = asyncio.create_task(call)

    async def finish(self, **expected: Any) -> None:
        """Waits for the call that `start` began."""
        assert self._started, "no call was started"
        reply = await self._started
        self._started = None
        Expected(**expected).check(reply)

    async def wait_for_approval(self, timeout: float, state: str) -> None:
        reply = await self._runtime.command(
            "wait_for_approval", approval_id=self._runtime.approval_ids[-1], timeout=timeout
        )
        assert reply == {"result": state}, reply

    # The backend.

    async def script(self, runs: list[list[str]]) -> None:
        """Gives the actions of the tool's next runs. After them, it has its effect and returns."""
        self._script.next_runs = list(runs)

    async def did_it_happen(self, does: str) -> None:
        """Gives the tool that callback. It does an ending, or `look`s among the effects."""
        self._script.did_it_happen = does

    async def release(self) -> None:
        """Lets the tool go on from `pause`."""
        self._script.released.set()

    async def complete(self, ending: str, attempt_id: str | None = None, **expected: Any) -> None:
        """Settles the last effect's attempt with `guard.complete`, in another process."""
        attempt_id = attempt_id or self._script.effects[-1]["attempt_id"]
        reply = await self._backend.complete(attempt_id, self._script.ending(ending))
        Expected(**expected).check(reply)

    # Faults.

    async def lose(
        self,
        request: str | None = None,
        reply: str | None = None,
        times: float = math.inf,
        after: int = 0,
        silently: bool = False,
    ) -> None:
        """Loses a method's requests or its replies. `silently` leaves the sender waiting."""
        assert (request is None) != (reply is None), "give either request or reply"
        kind = f"{'swallow' if silently else 'lose'} {'request' if request else 'reply'}"
        self._stage.network.add(Fault(request or reply or "", kind, times, after))

    async def delay(self, request: str, times: int = 1) -> None:
        """Holds a method's next request until the token in it has expired."""
        self._stage.network.add(Fault(request, "delay", times))

    async def heal(self) -> None:
        """Ends every fault of the network."""
        self._stage.network.heal()

    async def kill(self, process: str) -> None:
        """Sends SIGKILL. A backend starts again at the next call, and a runtime when needed."""
        if process == "perpro":
            await self._stage.server.kill()
        elif process == "backend":
            await self._stage.kill("backend")
        else:
            await self._runtime.kill()
            if self._started:
                await asyncio.wait([self._started])
                assert isinstance(self._started.exception(), DriverEndedError), "it had ended"
                self._started = None

    async def restart_perpro(self) -> None:
        await self._stage.server.start()

    # People.

    async def approve(self) -> None:
        await self._stage.server.decide("approve", self._runtime.approval_ids[-1], "Go ahead.")

    async def reject(self, comment: str) -> None:
        await self._stage.server.decide("reject", self._runtime.approval_ids[-1], comment)

    async def revoke(self, what: str) -> None:
        """An operator revokes the `user` or the `delegation`, or the runtime its `own tokens`."""
        if what == "own tokens":
            Expected().check(await self._runtime.command("revoke"))
            return
        target = {"user": self._user, "delegation": self._runtime.stored.get("id", "")}[what]
        await self._stage.server.run("revoke", f"--{what}", target)

    # Waiting and looking.

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait_until(self, event: str) -> None:
        """Waits for something that the call which `start` began is to bring about."""
        network = self._stage.network
        runtime = self._runtime
        events: dict[str, Callable[[], bool]] = {
            "the tool pauses": lambda: self._script.has_paused,
            "the call is held": lambda: len(runtime.approval_ids) > 0,
            "the call is held again": lambda: len(runtime.approval_ids) > 1,
            "the runtime waits for approval": lambda: network.requests["GetApproval"] > 0,
            "a retry is told to wait": lambda: "in-progress" in runtime.last_call.answers,
            "a message is lost": lambda: network.has_lost,
        }
        assert self._started, "no call was started"
        while not events[event]():
            assert not self._started.done(), f"the call ended first: {self._started.result()}"
            await asyncio.sleep(0.02)

    async def outlive_user_token(self) -> None:
        await outlive(self._subject_tokens[-1])

    async def expect(
        self,
        effects: int | None = None,
        runs: int | None = None,
        approvals: int | None = None,
        subject_asked: int | None = None,
        requests: dict[str, int] | None = None,
        requests_at_least: dict[str, int] | None = None,
    ) -> None:
        """Checks totals since the scenario began."""
        _equal("effects", len(self._script.effects), effects)
        _equal("runs", self._script.runs, runs)
        _equal("approvals", len(self._runtime.approval_ids), approvals)
        _equal("subject_asked", self._times_asked, subject_asked)
        seen = self._stage.network.requests
        assert {*(requests or {}), *(requests_at_least or {})} <= METHODS, "no such method"
        for method, count in (requests or {}).items():
            _equal(f"requests of {method}", seen[method], count)
        for method, count in (requests_at_least or {}).items():
            assert seen[method] >= count, f"only {seen[method]} requests of {method}"

    async def expect_call(
        self,
        sends: int | None = None,
        answers: list[str] | None = None,
        key: str | None = None,
        tool_got: str | None = None,
        seconds_at_least: float = 0,
    ) -> None:
        """Checks the last call. In `answers`, a run of the same answer is written once."""
        call = self._runtime.last_call
        _equal(f"sends, answered {call.answers}", len(call.requests), sends)
        _equal("answers", [answer for answer, _ in itertools.groupby(call.answers)], answers)
        if key is not None:
            _equal("the key that was sent", call.requests[-1]["key"], key)
            _equal("the key that the tool got", self._script.effects[-1]["key"], key)
        if tool_got is not None:
            _equal("arguments", exact(self._script.effects[-1]["arguments"]), exact(tool_got))
        assert call.seconds >= seconds_at_least, f"it took only {call.seconds:.2f} s"

    def _subject_token(self, kind: str) -> str:
        server = self._stage.server
        match kind:
            case "valid":
                return server.user_token(self._user)
            case "brief":
                return server.user_token(self._user, ttl=_BRIEF)
            case "expired":
                return server.user_token(self._user, ttl=-600)
            case "for another service":
                return server.user_token(self._user, audience="another-service")
            case "of an outsider":
                return server.user_token(self._user, group="visitors")
            case "handed":
                return self._handed_token
            case _:
                raise AssertionError(f"there is no kind of token {kind!r}")

    def abandon(self) -> None:
        """Ends the call that a failed step left under way."""
        if self._started:
            self._started.cancel()

    def check_the_end(self, effects: int) -> None:
        """A fault or a script that never came into play would let a scenario pass for nothing."""
        assert self._started is None, "the last call was not finished"
        _equal("effects", len(self._script.effects), effects)
        assert not self._script.next_runs, f"the tool never ran {self._script.next_runs}"
        for fault in self._stage.network.faults:
            assert fault.struck, f"{fault} never struck"


def _terms(
    backends: list[str] | None, scope: str | None, limits: list[Message] | None, ttl: float | None
) -> Message:
    return {
        "backends": backends or ["orders"],
        "scope": scope,
        "limits": limits and json.dumps([{"type": "tool_call", **limit} for limit in limits]),
        "ttl": ttl,
    }


def _equal(what: str, seen: object, wanted: object) -> None:
    assert wanted is None or seen == wanted, f"{what}: expected {wanted}, got {seen}"
