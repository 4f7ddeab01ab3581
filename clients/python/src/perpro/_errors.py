"""RFC 9457 problems as exceptions."""

from collections.abc import Mapping
from typing import Any

from ._json import from_json, to_json

_PREFIX = "urn:perpro:problem:"
_NEXT = {
    "stop",
    "renew_token",
    "fix_call",
    "ask_user",
    "retry_later",
    "await_approval",
    "check_outcome",
}


class ProblemError(Exception):
    """A call did not return a result.

    The document is written for the model: pass it on as it is.
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        super().__init__(dict(document))
        self._document = dict(document)
        self.type: str = self._member("type", "about:blank")
        self.name: str = self.type.removeprefix(_PREFIX)
        self.title: str = self._member("title", "")
        self.status: int = self._member("status", 500)
        self.detail: str = self._member("detail", "")
        self.instance: str = self._member("instance", "")
        self.next: str = self._member("next", "") if self._member("next", "") in _NEXT else "stop"
        self.retry_after_ms: int = self._member("retry_after_ms", 0)
        self.errors: list[dict[str, str]] = self._member("errors", [])
        self.approval_id: str = self._member("approval_id", "")
        self.approval_url: str = self._member("approval_url", "")
        self.reason: str = self._member("reason", "")

    @staticmethod
    def from_json(text: str | bytes) -> "ProblemError":
        """The error that a backend's problem document stands for.

        Raises `ValueError` if it is not one.
        """
        document = from_json(text)
        if not isinstance(document, dict) or not isinstance(document.get("type"), str):
            raise ValueError("this is not a problem document")
        return from_document(document)

    def to_json(self) -> str:
        """The body of an `application/problem+json` reply."""
        return to_json(self._document)

    def __str__(self) -> str:
        return f"{self.name}: {self.detail}"

    def _member(self, name: str, default: Any) -> Any:
        # RFC 9457 section 3.1: a member of the wrong type is ignored.
        value = self._document.get(name)
        return value if type(value) is type(default) else default


class RefusedError(ProblemError):
    """The tool did not run this time, and repeating the call as it is will not help."""


class ApprovalRequiredError(ProblemError):
    """A person has been asked, at `approval_url`. Repeat the same call afterwards."""


class RetryLaterError(ProblemError):
    """Repeat the same call, with the same key, after `retry_after_ms`."""


class OutcomeUnknownError(ProblemError):
    """The call may have had its effect.

    Look before doing anything else, and never repeat it under a new key.
    """


class ToolError(ProblemError):
    """The tool ran and failed. Repeating the call gives the same failure."""


def from_document(document: Mapping[str, Any]) -> ProblemError:
    problem = ProblemError(document)
    by_next = {
        "await_approval": ApprovalRequiredError,
        "retry_later": RetryLaterError,
        "check_outcome": OutcomeUnknownError,
    }
    return (
        ToolError if problem.name == "tool-failed" else by_next.get(problem.next, RefusedError)
    )(document)


# The first three are the clients' own. The rest are as the server words them.
_KINDS = {
    "tool-failed": (422, "stop", "The tool failed"),
    "not-executed": (409, "stop", "The tool did not run"),
    "backend-error": (500, "stop", "The backend could not handle the call"),
    "invalid-arguments": (422, "fix_call", "The arguments are not valid"),
    "in-progress": (409, "retry_later", "The call is still running"),
    "outcome-unknown": (409, "check_outcome", "The call may or may not have happened"),
    "result-dropped": (502, "check_outcome", "The result was too large to keep"),
    "invalid-result": (502, "check_outcome", "The result is not valid"),
    "invalid-token": (401, "stop", "The token is not valid"),
    "token-revoked": (401, "stop", "The token was revoked"),
    "unavailable": (503, "retry_later", "The service is unavailable"),
}


def make_problem(name: str, detail: str, decision_id: str = "", **more: Any) -> ProblemError:
    status, next_step, title = _KINDS[name]
    document = {
        "type": _PREFIX + name,
        "title": title,
        "status": status,
        "detail": detail,
        "next": next_step,
        **more,
    }
    document["retryable"] = document["next"] == "retry_later"
    if decision_id:
        document["instance"] = f"urn:perpro:decision:{decision_id}"
    return from_document(document)


def outcome_unknown(why: str, decision_id: str = "") -> ProblemError:
    advice = (
        "Check whether it took effect before doing anything else; do not repeat it under a new key."
    )
    return make_problem("outcome-unknown", f"{why} {advice}", decision_id)
