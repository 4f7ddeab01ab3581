"""The pages that are timed, and what each must show."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from urllib.parse import unquote, urlencode

from history import RARE_TOOL, RARE_USER, READ_TOOLS, USERS
from server import AGENTS, BACKENDS, Json

CALLS_PER_PAGE = 50
IN_DOUBT = 25
SLOT_MS = 300_000
RESULTS = {"allow": "allowed", "deny": "denied", "approval-required": "held"}
LISTS: dict[str, dict[str, str]] = {
    "the latest": {},
    "all denials": {"result": "denied"},
    "a busy user and agent": {"user": USERS[0], "agent": AGENTS[0]},
    "a rare user": {"user": RARE_USER},
    "a rare tool, denied": {"tool": RARE_TOOL, "result": "denied"},
    "an unknown user": {"user": "nobody"},
    "two common filters that never meet": {"tool": READ_TOOLS[0], "result": "denied"},
}
TOTAL = re.compile(r'result=(\w+)&amp;since=([^&]+)&amp;until=[^"]+"><strong>([\d,]+)<')


@dataclass
class Page:
    name: str
    path: str
    is_right: Callable[[str], bool]


class Expected:
    """Is shown each entry of the log, oldest first, and then knows what the pages must say."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, int]] = Counter()
        self._lists: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=CALLS_PER_PAGE))
        self._oldest: list[Json] = []
        self._newest: Json = {}

    def see(self, at: int, entry: Json) -> None:
        if entry["event"] != "decision":
            return
        call = entry | {"result": RESULTS[entry["result"]]}
        self._counts[call["result"], at // SLOT_MS] += 1
        for name, filters in LISTS.items():
            if filters.items() <= call.items():
                self._lists[name].appendleft(call["id"])
        if len(self._oldest) <= CALLS_PER_PAGE:
            self._oldest.append(call)
        self._newest = call

    def pages(self) -> list[Page]:
        pages = [
            Page(f"Activity, last {period}", f"/console?period={period}", self._has_totals)
            for period in ("hour", "day", "week", "month")
        ]
        for name, filters in LISTS.items():
            path = f"/console/calls?{urlencode(filters)}"
            pages.append(Page(f"Calls: {name}", path, partial(_lists, list(self._lists[name]))))

        *oldest, beyond = self._oldest
        first_task = [call["id"] for call in oldest if call["user"] == RARE_USER]
        approved, newest = oldest[1], self._newest
        return [
            *pages,
            Page(
                "Calls: the oldest, by time",
                f"/console/calls?{urlencode({'until': beyond['time']})}",
                partial(_lists, [call["id"] for call in reversed(oldest)]),
            ),
            Page(
                "One call: the oldest approved",
                f"/console/calls/{approved['id']}",
                partial(_says, [RARE_USER, ">sam<", "The backend reported", "context.approved"]),
            ),
            Page(
                "One call: the newest",
                f"/console/calls/{newest['id']}",
                partial(_says, [newest["id"], "The backend reported"]),
            ),
            Page(
                "One task: the oldest",
                f"/console/tasks/{approved['delegation_id']}",
                partial(_lists, first_task),
            ),
            Page("One task: the newest", f"/console/tasks/{newest['delegation_id']}", _has_doubts),
            Page("In doubt", "/console/in-doubt", _has_doubts),
            Page("Agents", "/console/agents", partial(_says, [*AGENTS, *BACKENDS, RARE_TOOL])),
        ]

    def _has_totals(self, page: str) -> bool:
        shown = TOTAL.findall(page)
        return (
            len(shown) == 5
            and all(int(n.replace(",", "")) == self._total(it, since) for it, since, n in shown)
            and _lists(list(self._lists["the latest"])[:10], page)
        )

    def _total(self, result: str, since: str) -> int:
        first = int(datetime.fromisoformat(unquote(since)).timestamp()) * 1000 // SLOT_MS
        return sum(n for (it, slot), n in self._counts.items() if it == result and slot >= first)


def _linked_calls(page: str) -> list[str]:
    return re.findall(r'/console/calls/(\w+)"', page)


def _lists(ids: list[str], page: str) -> bool:
    return _linked_calls(page) == ids and (bool(ids) or "No call matches." in page)


def _has_doubts(page: str) -> bool:
    return len(set(_linked_calls(page))) == IN_DOUBT


def _says(words: list[str], page: str) -> bool:
    return all(word in page for word in words)
