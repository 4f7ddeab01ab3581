"""What a scenario's tool does, action by action, and the effects that it has had."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path

from .driver import Callback, Message
from .server import REQUEST_BYTES, RESULT_BYTES

_LARGE = {"large": 2 * RESULT_BYTES, "huge": 2 * REQUEST_BYTES}
"""The lengths of a result that is too large to keep, and of one that is too large to send."""

_ENDINGS: dict[str, Message] = {
    "echo": {"action": "echo"},
    "nothing": {"action": "nothing"},
    "unwritable": {"action": "unwritable"},
    "fail": {"action": "fail", "detail": "The card was refused."},
    "decline": {"action": "decline", "detail": "The bank is closed."},
    "decline for now": {"action": "decline", "detail": "The bank is busy.", "retry_after": 0.1},
    "throw": {"action": "throw", "detail": "private detail"},
    "pending": {"action": "pending", "retry_after": 0.1},
}


class Script:
    def __init__(self, effects_file: Path) -> None:
        self._effects_file = effects_file
        self.next_runs: list[list[str]] = []
        self.did_it_happen: str | None = None
        self.runs = 0
        self.has_paused = False
        self.released = asyncio.Event()

    @property
    def effects(self) -> list[Message]:
        if not self._effects_file.exists():
            return []
        return [json.loads(line) for line in self._effects_file.read_bytes().splitlines()]

    def tool(self) -> Callback:
        """The callback for one `run` command. It takes its actions only if the tool starts."""
        actions = self._actions()

        async def next_action(state: Message) -> Message:
            match name := next(actions):
                case "pause":
                    self.has_paused = True
                    await self.released.wait()
                    return {"action": "continue"}
                case "check lease":
                    return {"action": "continue"} if state["lease_held"] else self.ending("decline")
                case "effect":
                    return {"action": "effect", "file": str(self._effects_file)}
                case _:
                    return self.ending(name)

        return next_action

    async def settle(self, state: Message) -> Message:
        """The callback for `did_it_happen`."""
        assert self.did_it_happen
        if self.did_it_happen != "look":
            return self.ending(self.did_it_happen)
        happened = any(effect["attempt_id"] == state["attempt_id"] for effect in self.effects)
        return self.ending("return" if happened else "decline")

    def ending(self, name: str) -> Message:
        if name == "return":
            return {"action": "return", "result": json.dumps({"receipt": len(self.effects)})}
        if name in _LARGE:
            return {"action": "return", "result": json.dumps("x" * _LARGE[name])}
        return _ENDINGS[name]

    def _actions(self) -> Iterator[str]:
        self.runs += 1
        yield from self.next_runs.pop(0) if self.next_runs else ["effect", "return"]
