"""Settles a call from outside its tool, which has returned `Pending` or is about to."""

from collections.abc import Awaitable, Iterator
from inspect import isroutine

from ._attempt import Failed, NotExecuted, Pending
from ._backend import Backend, raise_for_invalid_result
from ._connection import log
from ._io import Io
from ._proto import authorization_pb2 as pb
from ._result import UNWRITABLE, UnwritableError, write_failure, write_result


async def complete(io: Io, backend: Backend, attempt_id: str, outcome: object) -> None:
    if not attempt_id:
        raise ValueError("attempt_id is empty; a read has no attempt to complete")
    kind, result_json = _report_of(outcome, attempt_id)
    reply = await backend.record(io, attempt_id, kind, result_json)
    raise_for_invalid_result(reply)


def _report_of(outcome: object, attempt_id: str) -> tuple[pb.Outcome, str]:
    """What the guard would report if the tool itself had returned or raised `outcome`."""
    if isinstance(outcome, Failed):
        return pb.OUTCOME_FAILED, write_failure(outcome)
    if isinstance(outcome, NotExecuted):
        return pb.OUTCOME_NOT_EXECUTED, ""
    # Taken for a result, any of these would settle the call as a success, for good.
    if isinstance(outcome, BaseException | Pending | type | Awaitable) or isroutine(outcome):
        raise TypeError("outcome must be a result, a Failed(...) or a NotExecuted(...)")
    result = list(outcome) if isinstance(outcome, Iterator) else outcome
    try:
        return pb.OUTCOME_SUCCEEDED, write_result(result)
    except UnwritableError:
        log.exception("the result of attempt %s could not be written as JSON", attempt_id)
        return pb.OUTCOME_SUCCEEDED, UNWRITABLE
