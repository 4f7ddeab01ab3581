"""What a guarded tool can see, and how it says that it has no result."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field


class Failed(Exception):
    """Raise it in a tool that failed for good.

    The key is settled, and the model reads `detail` on every retry.
    """

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail


class NotExecuted(Exception):
    """Raise it in a tool that had no effect and no longer can.

    The key, spending and approval are given back.

    With `retry_after`, in seconds, the runtime is told to repeat the call.
    """

    def __init__(self, detail: str, *, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.retry_after = retry_after


@dataclass(frozen=True)
class Pending:
    """Return it from a tool whose work ends later, and settle the call with `Guard.complete`.

    The caller gets `in-progress` with `detail`, and is told to ask again in `retry_after` seconds.
    """

    detail: str | None = None
    retry_after: float | None = None

    def __post_init__(self) -> None:
        if self.retry_after is not None and not 0 <= self.retry_after < math.inf:
            raise ValueError("retry_after must be a number of seconds, zero or more")


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """An authorized call. `id` is empty for a read. A key is unique only together with its user."""

    id: str
    key: str
    user: str
    agent: str
    delegation_id: str
    decision_id: str
    arguments_json: str = field(repr=False)
    _lease_held: Callable[[], bool] = field(repr=False)

    @property
    def lease_held(self) -> bool:
        """Whether the attempt still holds its lease. Start no effect once this is false.

        It is checked before the tool starts; a slow tool checks it again.
        """
        return self._lease_held()


CURRENT: ContextVar[Attempt] = ContextVar("perpro_attempt")


def current_attempt() -> Attempt:
    """The call that the running tool was authorized for."""
    try:
        return CURRENT.get()
    except LookupError:
        raise RuntimeError("current_attempt() works only inside a guarded tool") from None
