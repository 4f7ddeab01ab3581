"""A log of 30 days, made from entries that the server wrote, with other ids, names and times.

Twenty tasks run at a time, each of about ten steps. Users, agents and tools are the busier the
lower their number. The first task is the only one of its user, and has the rare tool's only calls.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate, count, islice

from calls import Models
from server import AGENTS, BACKENDS, READS, WRITES, Json

DAY_MS = 86_400_000
USERS = [f"user{number}@example.com" for number in range(999)]
RARE_USER = "rare@example.com"
READ_TOOLS = [f"{backend}/{tool}" for tool in READS for backend in BACKENDS]
*WRITE_TOOLS, RARE_TOOL = [f"{backend}/{tool}" for tool in WRITES for backend in BACKENDS]
STEPS = {"read": 80, "write": 14, "denied": 4, "approved": 2}
TASKS_AT_ONCE = 20
IDS = ("id", "token_id", "attempt_id", "approval_id", "decision_id")


@dataclass
class Task:
    id: str
    user: str
    agent: str


class History:
    def __init__(self, models: Models, size: int, end_ms: int) -> None:
        self._models = models
        self._size = size
        self._end_ms = end_ms
        self._chance = random.Random(1)
        self._weights = list(accumulate(1 / rank for rank in range(1, len(USERS) + 1)))
        self._times = (end_ms - 30 * DAY_MS * (size - index) // size for index in count())

    def entries(self) -> Iterator[tuple[int, Json]]:
        """Each with its time in milliseconds."""
        return islice(self._without_end(), self._size)

    def _without_end(self) -> Iterator[tuple[int, Json]]:
        first = Task(self._new_id(), RARE_USER, AGENTS[0])
        for step in ("begin", "approved", "denied", "write"):
            yield from self._step(step, first, RARE_TOOL)

        tasks: dict[int, Task] = {}
        while True:
            slot = self._chance.randrange(TASKS_AT_ONCE)
            if slot not in tasks or self._chance.random() < 0.1:
                tasks[slot] = Task(self._new_id(), self._pick(USERS), self._pick(AGENTS))
                yield from self._step("begin", tasks[slot], "")
            [step] = self._chance.choices(list(STEPS), list(STEPS.values()))
            tool = self._pick(READ_TOOLS if step == "read" else WRITE_TOOLS)
            yield from self._step(step, tasks[slot], tool)

    def _step(self, step: str, task: Task, tool: str) -> Iterator[tuple[int, Json]]:
        new_ids: dict[str, str] = {}
        for model in self._models[step]:
            at = next(self._times)
            time = datetime.fromtimestamp(at // 1000, UTC)
            entry = model | {
                "time": f"{time:%Y-%m-%dT%H:%M:%S}.{at % 1000:03}Z",
                "user": task.user,
                "agent": task.agent,
                "delegation_id": task.id,
            }
            if tool:
                entry["tool"] = tool
            for field in IDS:
                if field in model:
                    entry[field] = new_ids.setdefault(model[field], self._new_id(at))
            yield at, entry

    def _pick(self, names: list[str]) -> str:
        return self._chance.choices(names, cum_weights=self._weights[: len(names)])[0]

    def _new_id(self, at: int = 0) -> str:
        """It begins with the time, as the server's do."""
        return f"{at or self._end_ms:012x}{self._chance.getrandbits(80):020x}"
