"""One guarded call, from `Authorize` to `CompleteAttempt`."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ._attempt import CURRENT, Attempt, Failed, NotExecuted, Pending
from ._backend import Backend, Lease, raise_for_invalid_result
from ._call import Call
from ._callables import is_lazy
from ._connection import from_proto, log
from ._errors import ProblemError, make_problem, outcome_unknown
from ._io import Io
from ._json import from_json, to_json
from ._proto import authorization_pb2 as pb
from ._result import DROPPED, UNWRITABLE, UnwritableError, read_result, write_failure, write_result
from ._trace import ToolSpan

Facts = Callable[[dict[str, Any]], Any]
DidItHappen = Callable[[Attempt], Any]

# What perpro itself tells the retry of a running call.
_PENDING_RETRY_SECONDS = 1.0


@dataclass(frozen=True)
class Handler:
    name: str
    invoke: Callable[[dict[str, Any]], Any]
    facts: Facts | None
    did_it_happen: DidItHappen | None


class _StillRunning(Exception):
    """A callback returned `Pending`, so there is nothing to report."""

    def __init__(self, pending: Pending) -> None:
        self.pending = pending


class Run:
    def __init__(self, io: Io, backend: Backend, handler: Handler, call: Call) -> None:
        self._io, self._backend, self._handler, self._call = io, backend, handler, call
        # Copied, so that what runs is what was authorized whatever becomes of `call`.
        self._arguments_json, self._key = call.arguments_json, call.key

    async def result(self) -> Any:
        call = self._call
        with ToolSpan(self._handler.name, call.tool_call_id, call.trace_context) as span:
            reply = await self._authorize()
            if reply.decision == pb.DECISION_OUTCOME_UNKNOWN and await self._settle(reply):
                reply = await self._authorize()
            span.set_attribute("perpro.decision.id", reply.decision_id)
            if reply.decision == pb.DECISION_ALLOW:
                return await self._execute(reply)
            if reply.HasField("problem"):
                raise from_proto(reply.problem)
            # perpro holds the mark of a dropped result to `output_schema`, like any other result.
            if reply.HasField("result_problem") and reply.result_json != DROPPED:
                raise from_proto(reply.result_problem)
            if reply.decision == pb.DECISION_REPLAY:
                return read_result(reply.outcome, reply.result_json, reply.decision_id)
            raise _backend_error("perpro sent a decision that this client does not know")

    async def _authorize(self) -> pb.AuthorizeResponse:
        call, entities_json = self._call, await self._facts()
        try:
            request = pb.AuthorizeRequest(
                token=call.token,
                tool=self._handler.name,
                arguments_json=self._arguments_json,
                idempotency_key=self._key,
                entities_json=entities_json,
                # With the time first, the ledger's index of ids grows at its end and not all over.
                attempt_id=f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}",
                tool_call_id=call.tool_call_id,
                return_arguments=True,
            )
        except (TypeError, ValueError):
            raise _backend_error("the token, key or tool_call_id of a call is not text") from None
        doubts: list[None] = []
        try:
            reply = await self._backend.authorize(self._io, request, lambda: doubts.append(None))
        except BaseException as error:
            if doubts or not isinstance(error, ProblemError):
                await self._backend.give_up(self._io, request.attempt_id)
            if isinstance(error, ProblemError):
                _raise_for_the_agent(error)
            raise
        if doubts and reply.decision != pb.DECISION_ALLOW:
            # The reply that was lost may have been an ALLOW.
            await self._backend.give_up(self._io, request.attempt_id)
            if reply.attempt_id == request.attempt_id:
                raise _not_started(reply)
        return reply

    async def _facts(self) -> str:
        if self._handler.facts is None:
            return ""
        arguments = _parse(self._arguments_json)
        if arguments is None:
            return ""
        try:
            entities: Sequence[Mapping[str, Any]] = await self._io.resolve(
                self._handler.facts(arguments)
            )
            return to_json(list(entities))
        except Exception as error:
            # Going on without them could skip a `forbid`.
            raise _backend_error(
                f"the facts of {self._handler.name} could not be read", error
            ) from error

    async def _settle(self, reply: pb.AuthorizeResponse) -> bool:
        """Asks the backend what became of an earlier attempt. True if that is now recorded."""
        if self._handler.did_it_happen is None or reply.attempt_id in self._backend.running:
            return False
        try:
            result = await self._io.resolve(
                self._handler.did_it_happen(self._attempt(reply, lambda: False))
            )
            if result is None:
                return False
            if is_lazy(result):
                raise TypeError(f"a {type(result).__name__} is not an answer")
            outcome, result_json = pb.OUTCOME_SUCCEEDED, _write_unless_pending(result)
        except _StillRunning as running:
            raise _in_progress(running.pending, reply.decision_id) from None
        except UnwritableError:
            outcome, result_json = self._unwritable(reply.decision_id)
        except Failed as failed:
            outcome, result_json = pb.OUTCOME_FAILED, write_failure(failed)
        except NotExecuted:
            outcome, result_json = pb.OUTCOME_NOT_EXECUTED, ""
        except Exception:
            log.exception("did_it_happen of %s raised", self._handler.name)
            return False
        try:
            report = await self._backend.complete(self._io, reply.attempt_id, outcome, result_json)
        except ProblemError as problem:
            return problem.name == "attempt-conflict"  # Someone else settled it first.
        return report is not None

    async def _execute(self, allow: pb.AuthorizeResponse) -> Any:
        lease = Lease(self._backend, allow)
        attempt = self._attempt(allow, lease.is_held)
        stop_extending = self._io.spawn(lease.keep_alive) if attempt.id else lambda: None
        self._backend.running.add(attempt.id)
        try:
            arguments = await self._prepare(allow, attempt)
            outcome, result_json = await self._invoke(attempt, lease, arguments)
            await self._report(attempt, outcome, result_json)
        finally:
            self._backend.running.discard(attempt.id)
            stop_extending()
        # Read back, so that the first caller gets just what a retry would.
        return read_result(outcome, result_json, allow.decision_id)

    async def _prepare(self, allow: pb.AuthorizeResponse, attempt: Attempt) -> dict[str, Any]:
        try:
            arguments = _parse(allow.arguments_json)
            # perpro can read some numbers that Python cannot. The facts were then left out, and a
            # `forbid` may have been skipped.
            lacks_facts = self._handler.facts is not None and _parse(self._arguments_json) is None
            if arguments is None or lacks_facts:
                raise make_problem(
                    "invalid-arguments", "A number is too long for this backend.", allow.decision_id
                )
            if not attempt.lease_held:
                log.warning(
                    "the lease of %s ended before it started; is the clock right?",
                    self._handler.name,
                )
                raise _not_started(allow)
            return arguments
        except BaseException:
            await self._abandon(attempt, pb.OUTCOME_NOT_EXECUTED)
            raise

    async def _invoke(
        self, attempt: Attempt, lease: Lease, arguments: dict[str, Any]
    ) -> tuple[pb.Outcome, str]:
        try:
            with _running(attempt, lease):
                return pb.OUTCOME_SUCCEEDED, _write_unless_pending(await self._run_tool(arguments))
        except _StillRunning as running:
            if attempt.id:
                raise _in_progress(running.pending, attempt.decision_id) from None
            log.error("%s returned Pending, but a read has no attempt", self._handler.name)
            detail = "The tool gave no result."
            raise make_problem("backend-error", detail, attempt.decision_id) from None
        except UnwritableError:
            return self._unwritable(attempt.decision_id)
        except Failed as failed:
            return pb.OUTCOME_FAILED, write_failure(failed)
        except NotExecuted as declined:
            if await self._abandon(attempt, pb.OUTCOME_NOT_EXECUTED):
                raise outcome_unknown(
                    "Another attempt at this call may have run.", attempt.decision_id
                ) from None
            raise _not_executed(declined, attempt.decision_id) from None
        except BaseException as error:
            await self._abandon(attempt, pb.OUTCOME_UNKNOWN)
            if not isinstance(error, Exception):
                raise
            log.exception("%s raised, in decision %s", self._handler.name, attempt.decision_id)
            why = "The tool stopped with an unexpected error."
            if attempt.id:
                raise outcome_unknown(why, attempt.decision_id) from error
            raise make_problem("tool-failed", why, attempt.decision_id) from error

    async def _run_tool(self, arguments: dict[str, Any]) -> object:
        result = self._handler.invoke(arguments)
        if self._io.can_await:
            result = await self._io.resolve(result)
        # The rest of the tool runs as an iterator is read, so an error there is the tool's own.
        return list(result) if isinstance(result, Iterator) else result

    def _unwritable(self, decision_id: str) -> tuple[pb.Outcome, str]:
        """Logs the error being handled, and gives the report that settles the call all the same."""
        log.exception(
            "the result of %s could not be written as JSON, in decision %s",
            self._handler.name,
            decision_id,
        )
        return pb.OUTCOME_SUCCEEDED, UNWRITABLE

    async def _report(self, attempt: Attempt, outcome: pb.Outcome, result_json: str) -> None:
        if not attempt.id:
            return
        try:
            reply = await self._backend.complete(self._io, attempt.id, outcome, result_json)
        except ProblemError as problem:
            log.error("the outcome of attempt %s was refused: %s", attempt.id, problem)
            raise outcome_unknown(
                "The tool ran, but its outcome was not recorded.", attempt.decision_id
            ) from problem
        if reply:
            raise_for_invalid_result(reply)

    async def _abandon(self, attempt: Attempt, outcome: pb.Outcome) -> bool:
        """True if the call stays in doubt, as after a takeover."""
        try:
            reply = (
                await self._backend.complete(self._io, attempt.id, outcome) if attempt.id else None
            )
        except ProblemError as problem:
            log.error("the outcome of attempt %s was refused: %s", attempt.id, problem)
            return problem.name == "attempt-conflict"
        return reply is not None and reply.outcome_unknown

    def _attempt(self, reply: pb.AuthorizeResponse, lease_held: Callable[[], bool]) -> Attempt:
        return Attempt(
            id=reply.attempt_id,
            key=self._key,
            user=reply.user,
            agent=reply.agent,
            delegation_id=reply.delegation_id,
            decision_id=reply.decision_id,
            arguments_json=self._arguments_json,
            _lease_held=lease_held,
        )


@contextlib.contextmanager
def _running(attempt: Attempt, lease: Lease) -> Iterator[None]:
    outer = CURRENT.set(attempt)
    try:
        yield
    finally:
        lease.surrender()
        CURRENT.reset(outer)


def _parse(arguments_json: str) -> dict[str, Any] | None:
    """The arguments, or `None` if they cannot be read.

    perpro is asked all the same, as it says best what is wrong.
    """
    try:
        arguments = from_json(arguments_json.strip() or "{}")
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def _write_unless_pending(result: object) -> str:
    if isinstance(result, Pending):
        raise _StillRunning(result)
    return write_result(result)


def _in_progress(pending: Pending, decision_id: str) -> ProblemError:
    detail = pending.detail or "The call has started. Repeat the same call later to get its result."
    seconds = _PENDING_RETRY_SECONDS if pending.retry_after is None else pending.retry_after
    return make_problem("in-progress", detail, decision_id, retry_after_ms=round(seconds * 1000))


def _not_executed(declined: NotExecuted, decision_id: str) -> ProblemError:
    if declined.retry_after is None:
        return make_problem("not-executed", declined.detail, decision_id)
    wait_ms = round(declined.retry_after * 1000)
    return make_problem(
        "not-executed", declined.detail, decision_id, next="retry_later", retry_after_ms=wait_ms
    )


def _not_started(reply: pb.AuthorizeResponse) -> ProblemError:
    detail = "The permission to run ended before the tool started. Repeat the same call shortly."
    return make_problem("unavailable", detail, reply.decision_id)


def _raise_for_the_agent(error: ProblemError) -> NoReturn:
    """An RPC that fails for good is the backend's fault.

    Its 401 must not pass for a verdict on the agent's token.
    """
    if error.name in ("unavailable", "too-large"):
        raise error from None
    raise _backend_error(f"Authorize failed: {error}") from error


def _backend_error(for_the_log: str, cause: Exception | None = None) -> ProblemError:
    log.error("%s", for_the_log, exc_info=cause)
    return make_problem(
        "backend-error", "The backend could not check this call, so the tool did not run."
    )
