"""A backend's RPCs."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence

from ._connection import Connection, from_proto, log
from ._errors import ProblemError, RetryLaterError, make_problem
from ._io import Io
from ._proto import authorization_pb2 as pb
from ._proto import token_pb2
from ._result import DROPPED

_GIVE_UP_SECONDS = 2.0
_LATE_COMPLETION_SECONDS = 300.0
# Bounds the harm of a clock that is behind the server's.
_MAX_EXTEND_INTERVAL = 10.0


class Backend:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.running: set[str] = set()

    async def authorize(
        self, io: Io, request: pb.AuthorizeRequest, on_doubt: Callable[[], object]
    ) -> pb.AuthorizeResponse:
        method = "AuthorizationService/Authorize"
        return await self.connection.call(
            io, method, request, pb.AuthorizeResponse, on_doubt=on_doubt
        )

    async def record(
        self,
        io: Io,
        attempt_id: str,
        outcome: pb.Outcome,
        result_json: str = "",
        *,
        timeout: float | None = None,
    ) -> pb.CompleteAttemptResponse:
        """Reports the outcome, without its result if that does not fit in a request."""

        async def send(result_json: str) -> pb.CompleteAttemptResponse:
            request = pb.CompleteAttemptRequest(
                attempt_id=attempt_id, outcome=outcome, result_json=result_json
            )
            method = "AuthorizationService/CompleteAttempt"
            return await self.connection.call(
                io, method, request, pb.CompleteAttemptResponse, timeout=timeout
            )

        try:
            return await send(result_json)
        except ProblemError as problem:
            if problem.name != "too-large":
                raise
        reply = await send(DROPPED)
        # A problem here is with the mark, and says nothing of the result.
        reply.ClearField("problem")
        return reply

    async def complete(
        self, io: Io, attempt_id: str, outcome: pb.Outcome, result_json: str = ""
    ) -> pb.CompleteAttemptResponse | None:
        """Reports the outcome, and returns `None` if perpro did not answer in time.

        The report then goes on in the background.
        """

        async def send(io: Io, timeout: float | None) -> pb.CompleteAttemptResponse:
            return await self.record(io, attempt_id, outcome, result_json, timeout=timeout)

        async def send_late(io: Io) -> None:
            try:
                await send(io, _LATE_COMPLETION_SECONDS)
            except ProblemError as problem:
                log.error(
                    "%s of attempt %s was not recorded: %s",
                    pb.Outcome.Name(outcome),
                    attempt_id,
                    problem,
                )

        async def report() -> pb.CompleteAttemptResponse | None:
            try:
                return await send(io, None)
            except RetryLaterError:
                io.spawn(send_late)
                return None

        return await io.shielded(report())

    async def give_up(self, io: Io, attempt_id: str) -> None:
        """Releases an attempt that perpro may never have seen.

        Not repeated in the background: in an outage, every refused call would leave a retry behind.
        """
        timeout = min(self.connection.timeout, _GIVE_UP_SECONDS)

        async def release() -> None:
            with contextlib.suppress(ProblemError):
                await self.record(io, attempt_id, pb.OUTCOME_NOT_EXECUTED, timeout=timeout)

        await io.shielded(release())

    async def list_tools(self, io: Io, token: str) -> set[str]:
        tools = await self._tools(io, token_pb2.ListToolsRequest(token=token))
        return {tool.name for tool in tools}

    async def declared_tools(self, io: Io) -> Sequence[token_pb2.Tool]:
        try:
            return await self._tools(io, token_pb2.ListToolsRequest(declared=True))
        except ProblemError as problem:
            if problem.name != "invalid-token":
                raise
        # A server that does not know `declared` sees a request without a token.
        raise make_problem("backend-error", "This perpro server is too old for verify. Upgrade it.")

    async def _tools(self, io: Io, request: token_pb2.ListToolsRequest) -> Sequence[token_pb2.Tool]:
        reply = await self.connection.call(
            io, "TokenService/ListTools", request, token_pb2.ListToolsResponse
        )
        return reply.tools


def raise_for_invalid_result(reply: pb.CompleteAttemptResponse) -> None:
    """A dropped result is let pass: it is no trouble to the reporter, who has it in hand."""
    if reply.problem.type.endswith(":invalid-result"):
        raise from_proto(reply.problem)


class Lease:
    def __init__(self, backend: Backend, allow: pb.AuthorizeResponse) -> None:
        self._connection, self._attempt_id = backend.connection, allow.attempt_id
        self._end = (
            allow.lease_expire_time.ToMilliseconds() / 1000 if allow.attempt_id else math.inf
        )
        self._surrendered = False

    def is_held(self) -> bool:
        return not self._surrendered and time.time() < self._end

    def surrender(self) -> None:
        """Tells a thread that outlives its cancelled tool to start nothing more."""
        self._surrendered = True

    async def keep_alive(self, io: Io) -> None:
        method, request = (
            "AuthorizationService/ExtendAttempt",
            pb.ExtendAttemptRequest(attempt_id=self._attempt_id),
        )
        while (left := self._end - time.time()) > 0:
            await io.sleep(min(left / 3, _MAX_EXTEND_INTERVAL))
            try:
                reply = await self._connection.call(
                    io, method, request, pb.ExtendAttemptResponse, timeout=left / 3
                )
                self._end = reply.lease_expire_time.ToMilliseconds() / 1000
            except RetryLaterError:
                continue
            except ProblemError as problem:
                if problem.name in ("attempt-conflict", "not-found"):
                    self._end = 0.0
                return
