"""What becomes of a call, in the terms that the frameworks have: a result or an interrupt."""

from dataclasses import dataclass
from typing import TypedDict

from .._errors import ProblemError, make_problem
from .._json import from_json, to_json
from .._result import UnwritableError, write_result

# These problems advise a repeat under the same key, which a model cannot make. Each leaves open
# whether the call has had its effect, perhaps before the run was resumed.
_UNSETTLED = {
    "in-progress": "The call has started, and has not ended yet.",
    "unavailable": "A service did not answer, so it is not known whether the call has run.",
}


class Hold(TypedDict):
    """A call that waits for an approver. It is plain data, since checkpoints store it."""

    tool: str
    tool_call_id: str
    approval_id: str
    approval_url: str


@dataclass(frozen=True)
class Answer:
    """The text for the model. With a `hold`, the run should pause instead."""

    text: str
    is_problem: bool = False
    hold: Hold | None = None


def from_result(result: object) -> Answer:
    try:
        return Answer(result if isinstance(result, str) else write_result(result))
    except UnwritableError:
        problem = make_problem("invalid-result", "The call ran, but its result is not JSON.")
        return Answer(problem.to_json(), is_problem=True)


def from_problem(problem: ProblemError, tool: str, tool_call_id: str, *, is_read: bool) -> Answer:
    if problem.name in _UNSETTLED and not is_read:
        return Answer(_advising_no_repeat(problem), is_problem=True)
    if problem.next != "await_approval":
        return Answer(problem.to_json(), is_problem=True)
    hold = Hold(
        tool=tool,
        tool_call_id=tool_call_id,
        approval_id=problem.approval_id,
        approval_url=problem.approval_url,
    )
    return Answer(problem.to_json(), is_problem=True, hold=hold)


def _advising_no_repeat(problem: ProblemError) -> str:
    advice = "Calling again could have the effect twice. Check whether it took effect first."
    document = from_json(problem.to_json())
    document["detail"] = f"{_UNSETTLED[problem.name]} {advice}"
    document["next"] = "check_outcome"
    document["retryable"] = False
    document.pop("retry_after_ms", None)
    return to_json(document)
