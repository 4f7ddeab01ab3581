"""What is to go wrong with which messages, whatever protocol carries them."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from .server import ISSUER, claims, outlive

T = TypeVar("T")

METHODS = {
    # A runtime's call to its backend.
    "Send",
    "Authorize",
    "ExtendAttempt",
    "CompleteAttempt",
    # An exchange of a user's token or a refresh token.
    "ExchangeToken",
    # An exchange of a token that perpro issued.
    "NarrowToken",
    "RevokeToken",
    "ListTools",
    "GetApproval",
}

_TOKEN = re.compile(rb"eyJ[\w-]+\.eyJ[\w-]+\.[\w-]{86}")


class LostError(Exception):
    """The sender is to get no reply."""


@dataclass
class Fault:
    method: str
    kind: str
    """`lose request`, `lose reply`, `swallow request`, `swallow reply` or `delay`."""
    times: float = math.inf
    after: int = 0
    """How many messages pass first."""
    struck: int = 0

    def strikes(self) -> bool:
        """Counts one message of its method, and says whether that one is hit."""
        if self.after > 0:
            self.after -= 1
            return False
        if self.struck >= self.times:
            return False
        self.struck += 1
        return True


class Network:
    """All of one scenario's messages pass through here."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.requests: Counter[str] = Counter()
        self.has_lost = False

    def add(self, fault: Fault) -> None:
        assert fault.method in METHODS, f"there is no method {fault.method}"
        self.faults.append(fault)

    def heal(self) -> None:
        for fault in self.faults:
            fault.times = 0

    async def carry(self, method: str, body: bytes, deliver: Callable[[], Awaitable[T]]) -> T:
        """Returns what `deliver` does, unless a fault strikes."""
        found = _TOKEN.search(body)
        token = found[0].decode() if found else ""
        if method == "ExchangeToken" and token and claims(token)["iss"] != ISSUER:
            method = "NarrowToken"
        self.requests[method] += 1
        faults = (fault for fault in self.faults if fault.method == method and fault.strikes())
        kind = next((fault.kind for fault in faults), None)

        if kind == "delay":
            await outlive(token)
        if kind == "lose request":
            self.has_lost = True
            raise LostError
        if kind == "swallow request":
            await _forever()
        reply = await deliver()
        if kind == "lose reply":
            self.has_lost = True
            raise LostError
        if kind == "swallow reply":
            await _forever()
        return reply


async def _forever() -> None:
    await asyncio.Event().wait()
