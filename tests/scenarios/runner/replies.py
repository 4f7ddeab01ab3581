"""Holds a driver's reply to what a step expects."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from .driver import Message

_PREFIX = "urn:perpro:problem:"
_PRIVATE = re.compile(r"eyJ[\w-]+\.eyJ|pps_|private detail")
"""A token, a secret, or the text of a tool's unexpected error."""


def exact(text: str) -> Any:
    """Reads JSON without rounding a number."""
    return json.loads(text, parse_float=Decimal)


def problem_of(reply: Message) -> Message:
    """The reply's problem document, which is empty if it has none."""
    return dict(json.loads(reply.get("problem", "{}")))


def name_of(reply: Message) -> str:
    """The problem's name, or else `result` or `error`."""
    if "problem" in reply:
        return str(problem_of(reply)["type"]).removeprefix(_PREFIX)
    return "error" if "error" in reply else "result"


@dataclass(frozen=True, kw_only=True)
class Expected:
    """The keys that any step with a reply may have. Without them, it must succeed."""

    gets: str | None = None
    """A problem's name. `any failure` also takes an error of the client's language."""
    returns: str | None = None
    """The result as JSON text, which is compared by value."""
    says: str | None = None
    """A pattern to find in the problem's `detail` or in the error, in any case."""
    reason: str | None = None
    """Why an exchange was refused. It implies `gets = "exchange-refused"`."""
    next: str | None = None
    status: int | None = None

    def check(self, reply: Message) -> None:
        shown = f"got {str(reply)[:600]}"
        gets = self.gets or ("exchange-refused" if self.reason else "result")
        if gets == "any failure":
            assert name_of(reply) != "result", f"expected a failure, {shown}"
        else:
            assert name_of(reply) == gets, f"expected {gets}, {shown}"
        if self.returns is not None:
            assert exact(reply["result"]) == exact(self.returns), f"not {self.returns}, {shown}"

        problem = problem_of(reply)
        if self.says is not None:
            text = problem.get("detail") or reply.get("error", "")
            assert re.search(self.says, text, re.IGNORECASE), f"expected {self.says!r}, {shown}"
        for name in ("reason", "next", "status"):
            wanted = getattr(self, name)
            assert wanted in (None, problem.get(name)), f"expected {name} {wanted}, {shown}"
        failure = reply.get("problem", "") + reply.get("error", "")
        assert not _PRIVATE.search(failure), f"a failure shows something private: {shown}"
