"""The index against the log itself: four segments and a tail, on SQLite and on two replicas."""

import random
import re
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from console import past
from console.office import Office, work
from console.people import AUDITOR, all_listed, call_page, listed, sign_in
from support.browser import Visitor
from support.system import eventually, free_port

HOUR, DAY = 3600, 86400
RESULTS = {"deny": "denied", "approval-required": "held", "allow": "allowed"}
# Each period's number of bars, and their length.
PERIODS = {"hour": (12, 300), "day": (24, HOUR), "week": (7, DAY), "month": (30, DAY)}
LONG_TASK = "f" * 32
NUMBERS = """links => links.map(it => [
    it.querySelector("title")?.textContent.split(": ")[1] ?? it.textContent,
    it.getAttribute("href"),
])"""


@dataclass
class Log:
    office: Office
    aude: Visitor
    calls: list
    # Where lists are read. On PostgreSQL, that is not the replica which Activity is read at.
    lists: str

    def matching(self, query):
        """The ids of the calls that the filters stand for, newest first."""
        calls = self.calls
        for name, value in query.items():
            calls = [call for call in calls if matches(call, name, value)]
        return [call["id"] for call in reversed(calls)]

    def address(self, query):
        return f"{self.lists}/console/calls?{urlencode(query)}"


def matches(call, name, value):
    match name:
        case "result":
            result = "observed" if "observed" in call else RESULTS.get(call["result"], "retried")
            return result == value
        case "tool":
            return value in (call["tool"], call["tool"].split("/")[0] + "/*")
        case "agent":
            return value in call.get("actors", [call["agent"]])
        case "user":
            return value == call["user"]
        case "task":
            return value == call["delegation_id"]
        case "problem":
            return value == call.get("observed", call.get("problem"))
        case "policy":
            return call["result"] == "deny" and value in call.get("policies", [])
        case "since":
            return past.time_of(call) >= datetime.fromisoformat(value)
        case "until":
            return past.time_of(call) < datetime.fromisoformat(value)
    raise AssertionError(f"there is no filter {name}")


@pytest.fixture(scope="module")
def entries(binary, tmp_path_factory):
    """Tasks over four weeks. Some calls fall on the very start of a bar."""
    office = Office(binary, tmp_path_factory.mktemp("recorded") / "perpro")
    chance, now = random.Random(2), int(time.time())
    slots = [
        (now - HOUR // 4 - chance.randrange(reach)) // 300
        for reach in (HOUR, DAY, 6 * DAY, 28 * DAY)
        for _ in range(300)
    ]
    starts = [slot * 300 - 2 for slot in set(slots)]
    entries = past.repeat(past.record_tasks(office), chance.sample(starts, 620))
    for entry in [it for it in entries if it["event"] == "decision"][::7]:
        entry["delegation_id"] = LONG_TASK
    assert 4 * 1024 + 100 < len(entries) < 5 * 1024 - 100
    return entries


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def log(request, binary, tmp_path_factory, browser, entries):
    office = Office(binary, tmp_path_factory.mktemp(request.param) / "perpro")
    with ExitStack() as stack:
        ledger, lists = "sqlite:perpro.db", office.url
        if request.param == "postgres":
            ledger, address = stack.enter_context(past.database()), f"127.0.0.1:{free_port()}"
            stack.enter_context(office.replica(address, PERPRO_LEDGER=ledger))
            lists = f"http://{address}"
        stack.enter_context(office.serving(PERPRO_LEDGER=ledger))
        past.write(office, ledger, entries)
        work(office)
        eventually(lambda: past.indexed_segments(office, ledger) == 4, "the index")
        yield Log(office, sign_in(browser, office, AUDITOR), office.calls(), lists)


def numbers(visitor, selector):
    """Each link's number, with its filters."""
    return [
        (int(text.split()[0].replace(",", "")), dict(parse_qsl(urlsplit(address).query)))
        for text, address in visitor.page.locator(selector).evaluate_all(NUMBERS)
    ]


@pytest.mark.parametrize("period", PERIODS)
def test_every_number_is_that_of_the_calls_that_its_link_stands_for(log, period):
    log.aude.open("/console")
    log.aude.follow(f"Last {period}")

    totals, chart = numbers(log.aude, ".totals a"), numbers(log.aude, ".chart a")
    for number, query in totals + chart + numbers(log.aude, ".columns a"):
        assert number == len(log.matching(query)), query
    assert numbers(log.aude, "details .numbers a") == chart
    assert sum(number for number, _ in chart) == sum(number for number, _ in totals) > 22
    assert set(log.aude.page.locator(".numbers td:not(:has(a))").all_text_contents()) == {"0"}

    since, until = (datetime.fromisoformat(totals[0][1][it]) for it in ("since", "until"))
    bars, length = PERIODS[period]
    assert until - since == timedelta(seconds=bars * length)
    assert past.time_of(log.calls[-1]) < until <= datetime.now(UTC) + timedelta(seconds=length)


@pytest.mark.parametrize(
    ("period", "links"), [("hour", "main"), ("day", ".columns"), ("month", ".totals")]
)
def test_a_numbers_list_holds_exactly_its_calls(log, period, links):
    log.aude.open(f"/console?period={period}")

    found = numbers(log.aude, f"{links} a[href*='until=']:not(svg a)")
    assert len(found) >= 5
    for number, query in found:
        ids = all_listed(log.aude, log.address(query))
        assert (len(ids), ids) == (number, log.matching(query)), query


def test_a_bar_is_as_tall_as_its_number_and_leads_to_its_calls(log):
    log.aude.open("/console?period=week")
    chart = numbers(log.aude, ".chart a")
    number, query = tallest = max(chart, key=lambda it: it[0])
    piece = log.aude.page.locator(".chart rect").nth(chart.index(tallest))
    top = int(log.aude.texts(".scale span")[0].replace(",", ""))
    whole = log.aude.page.locator(".chart svg").bounding_box()["height"]
    assert piece.bounding_box()["height"] == pytest.approx(whole * number / top, abs=2)

    with log.aude.page.expect_navigation():
        piece.click()

    assert all_listed(log.aude, log.aude.page.url) == log.matching(query)


def test_filters_combine_and_bound_the_time_to_the_millisecond(log):
    chance = random.Random(3)
    for call in chance.sample(log.calls, 25):
        others = sorted(it["time"] for it in [call, chance.choice(log.calls)])
        filters = {
            "user": call["user"],
            "agent": call["agent"],
            "tool": chance.choice([call["tool"], "orders/*", "mail/*"]),
            "result": chance.choice(["allowed", "retried", "held", "observed", "denied"]),
            "problem": call.get("problem", "approval-required"),
            "task": call["delegation_id"],
        }
        query = dict(chance.sample(sorted(filters.items()), 2))
        query |= chance.choice([{}, {"since": others[0]}, {"until": others[1]}])

        assert all_listed(log.aude, log.address(query)) == log.matching(query), query


def test_the_same_filters_find_what_the_command_does(log):
    day = log.calls[len(log.calls) // 3]["time"][:10]
    for query in [
        {"agent": "support-bot", "user": "erin"},
        {"tool": "mail/*", "user": "bob"},
        {"since": day, "until": day},
    ]:
        options = [word for name, value in query.items() for word in (f"--{name}", value)]
        ids = [call["id"] for call in reversed(log.office.calls(*options))]

        assert all_listed(log.aude, log.address(query)) == ids != [], query


def test_pages_are_full_and_leave_out_and_repeat_nothing(log):
    *full, last = pages = listed(log.aude, log.address({}))

    assert {len(page) for page in full} == {50}
    assert last
    assert [id for page in pages for id in page] == log.matching({})


def test_a_long_task_is_paged_in_order_across_segments(log):
    def steps():
        links = log.aude.page.locator(".steps a").evaluate_all("all => all.map(it => it.href)")
        return [link[-32:] for link in links]

    log.aude.open(f"{log.lists}/console/tasks/{LONG_TASK}")
    ids = steps()
    assert (len(ids), "only its calls are left" in log.aude.text()) == (100, True)
    while "Later calls" in log.aude.texts("a.button"):
        log.aude.follow("Later calls")
        ids += steps()

    assert ids == log.matching({"task": LONG_TASK})[::-1]


def test_an_old_call_finds_its_verdict_and_outcome_in_the_index(log):
    oldest = next(it for it in log.calls if it["result"] == "allow" and "approval_id" in it)

    log.aude.open(log.lists + call_page(oldest))

    assert re.search(
        r"sam approved \d+ days ago.*reported succeeded \d+ days", log.aude.text(), re.S
    )
