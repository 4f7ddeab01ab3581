"""What `perpro log` selects and counts, and how the commands that read the log print it."""

import json
import re
import subprocess
import unicodedata
from collections import Counter
from datetime import date, timedelta

import pytest

from support.log_story import HOSTILE, LARGE_REFUNDS, ODD_NAME, on_both_engines
from support.system import PATIENCE, REPOSITORY, environment


def has(**members):
    return lambda entry, story: members.items() <= entry.items()


def of_agent(name):
    return lambda entry, story: name in [entry.get("agent"), *entry.get("actors", [])]


def of_backend(name):
    return lambda entry, story: entry.get("tool", "").startswith(f"{name}/")


def of_tasks(*names):
    return lambda entry, story: entry.get("delegation_id") in [vars(story)[it] for it in names]


def of_policy(name):
    return lambda entry, story: name in entry.get("policies", [])


# Flags, and all that must hold of an entry for them to select it.
FILTERS = [
    (["--agent=support-bot"], [of_agent("support-bot")]),
    (["--agent=refund-bot"], [of_agent("refund-bot")]),
    (["--tool=orders/*"], [of_backend("orders")]),
    (["--tool=mail/*"], [of_backend("mail")]),
    (["--tool=orders/get_order"], [has(tool="orders/get_order")]),
    (["--by=sam"], [has(by="sam")]),
    (["--by=admin"], [has(by="admin")]),
    ([f"--policy={LARGE_REFUNDS}"], [of_policy(LARGE_REFUNDS)]),
    (["--task=Ticket 7"], [of_tasks("alice", "bob")]),
    ([f"--task={ODD_NAME}"], [of_tasks("mail")]),
    (["--observed"], [has(observed="invalid-arguments")]),
    (["--event=bundle"], [has(event="bundle")]),
    ([f"--trace={'AB' * 16}"], [has(trace_id="ab" * 16)]),
    (["--result=urn:perpro:problem:Unknown-Tool"], [has(problem="unknown-tool")]),
    (["--user=bob", "--agent=", "--task=", "--tool=", "--result="], [has(user="bob")]),
    (["--task=Ticket 7", "--user=bob"], [of_tasks("bob")]),
    (["--task=Ticket 7", "--result=deny"], [of_tasks("alice", "bob"), has(result="deny")]),
    (["--agent=support-bot", "--result=agent-not-permitted"], [has(problem="agent-not-permitted")]),
    (["--tool=orders/*", "--by=admin"], [has(event="pause")]),
    (
        ["--agent=support-bot", "--tool=orders/*", f"--policy={LARGE_REFUNDS}", "--event=decision"],
        [of_policy(LARGE_REFUNDS), has(event="decision")],
    ),
]


@on_both_engines
@pytest.mark.parametrize(("flags", "conditions"), FILTERS, ids=[ascii(it) for it, _ in FILTERS])
def test_flags_select_exactly_their_entries(story, flags, conditions):
    expected = [it for it in story.entries if all(holds(it, story) for holds in conditions)]

    assert 0 < len(expected) < len(story.entries)
    assert story.perpro.log(*flags) == expected
    assert story.perpro.log(*flags, "-n", "2") == expected[-2:]


@on_both_engines
def test_an_agents_entries_include_all_of_its_sub_agents_but_not_the_reverse(story):
    def calls(agent):
        entries = story.perpro.log(f"--agent={agent}", "--event=decision")
        return {(entry["user"], entry["agent"]) for entry in entries}

    assert calls("refund-bot") == {("alice", "refund-bot"), ("bob", "refund-bot")}
    assert calls("support-bot") & calls("refund-bot") == {("alice", "refund-bot")}


@on_both_engines
@pytest.mark.parametrize(
    "flag", ["--by=alice", "--agent=bob", "--policy=support-bot", "--tool=order/*", "--tool=%/*"]
)
def test_a_name_in_another_member_or_a_part_of_one_does_not_match(story, flag):
    assert story.perpro.log(flag, "-n", "1") == []


def test_a_task_is_also_found_by_its_id_and_an_unknown_one_is_an_error(story):
    own = [it for it in story.entries if it.get("delegation_id") == story.bob]

    assert story.perpro.log("--task", story.bob.upper()) == own
    assert 'no task named "Ticket"' in story.perpro.refusal("log", "--task=Ticket")


@on_both_engines
def test_since_includes_its_time_and_until_does_not(story):
    times = sorted({entry["time"] for entry in story.entries})
    start, end = times[len(times) // 3], times[-3]
    between = [it for it in story.entries if start <= it["time"] < end]
    flags = [f"--since={start}", f"--until={end}"]

    assert story.perpro.log(*flags) == between
    assert story.perpro.log(*flags, "-n", "3") == between[-3:]
    # It began before that time.
    assert story.perpro.log(*flags, "--task=Ticket 7") == [
        it for it in between if of_tasks("alice", "bob")(it, story)
    ]


@on_both_engines
def test_a_date_is_its_whole_day_in_utc(story):
    days = sorted(date.fromisoformat(entry["time"][:10]) for entry in story.entries)
    first, last, day = days[0], days[-1], timedelta(days=1)

    def count(*flags):
        done = story.perpro.attempt("log", "--json", *flags, TZ="FAR-14")
        assert done.returncode == 0, done.stderr
        return done.stdout.count("\n")

    assert count(f"--since={first}", f"--until={last}") == len(story.entries)
    assert count(f"--since={last + day}") == count(f"--until={first - day}") == 0
    assert (count("--since=1h"), count("--until=1h")) == (len(story.entries), 0)


def test_a_line_for_people_says_what_the_entry_does(story):
    lines = story.perpro.run("log").splitlines()
    by_id = {line.rsplit("id: ", 1)[1]: line for line in lines}

    assert list(by_id) == [entry["id"] for entry in story.entries]
    assert "by support-bot > refund-bot for alice" in by_id[story.denied["decision_id"]]
    for entry in story.entries:
        assert ("observed: invalid-arguments" in by_id[entry["id"]]) == ("observed" in entry)
        assert entry["event"] != "bundle" or entry["bundle"] in by_id[entry["id"]]


@on_both_engines
@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ("event,result", lambda it: [(it["event"], it["result"])]),
        ("backend,day", lambda it: [(it.get("tool", "").split("/")[0], it["time"][:10])]),
        ("task", lambda it: [(it.get("delegation_id", ""),)]),
        ("policy,user", lambda it: [(p, it.get("user", "")) for p in it.get("policies", [""])]),
    ],
    ids=["fields", "backend and day", "task", "policy"],
)
def test_count_by_counts_each_combination_with_the_most_frequent_first(story, fields, values):
    names = [
        {"task": "delegation_id", "policy": "policies"}.get(it, it) for it in fields.split(",")
    ]

    rows = json.loads(story.perpro.run("log", "--json", f"--count-by={fields}"))

    counts = {tuple(row[name] for name in names): row["count"] for row in rows}
    assert counts == Counter(value for entry in story.entries for value in values(entry))
    assert list(counts.values()) == sorted(counts.values(), reverse=True)


def test_count_by_takes_filters_and_prints_a_table(story):
    table = story.perpro.run("log", "--by=sam", "--count-by=event,user")

    assert [line.lower().split() for line in table.splitlines()] == [
        ["count", "event", "user"],
        ["2", "approval", "alice"],
    ]
    assert story.perpro.run("log", "--by=nobody", "--count-by=event") == "No entry matches.\n"


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--result denied", 'did you mean "deny"'),
        ("--result allowed", 'did you mean "allow"'),
        ("--result approve", 'did you mean "approved"'),
        ("--result limit_exceeded", 'did you mean "limit-exceeded"'),
        ("--result invalid-grant", 'did you mean "invalid_grant"'),
        ("--result zzz", '"allow", "deny"'),
        ("--event decisions", "decision"),
        ("--event pause --result deny", '"paused", "resumed"'),
        ("--event approval --result approval-rejected", '"rejected"'),
        ("--event decision --result succeeded", '"allow", "deny"'),
        ("--observed --result deny", "allow"),
        ("--observed --event exchange", "decision"),
        ("--tool refund_order", "BACKEND/refund_order"),
        ("--tool orders", "orders/*"),
        ("--tool orders/", "BACKEND/*"),
        ("--tool orders/refund_*", "the only pattern is BACKEND/*"),
        ("--tool */refund_order", "the only pattern is BACKEND/*"),
        ("--delegation 1234", "32 hexadecimal digits"),
        ("--trace 00-abcd", "32 hexadecimal digits"),
        ("--since yesterday", "2026-03-01"),
        ("--until 2026-02-30", "2026-03-01"),
        ("--since 1h --until 2h", "--until is not after --since"),
        ("--since 2026-03-02 --until 2026-03-01", "--until is not after --since"),
        ("--count-by tools", 'did you mean "tool"'),
        ("--count-by tool,reslt", 'did you mean "result"'),
        ("--count-by tool --follow", "--follow"),
        ("--count-by tool -n 5", "--last"),
        ("--follow --until 1h", "--until"),
        ("-n 0", "1.."),
        ("--user alice export", "whole log"),
    ],
)
def test_a_filter_that_cannot_match_is_a_usage_error_that_says_what_to_write(story, flags, advice):
    done = story.perpro.attempt("log", *flags.split())

    assert (done.returncode, done.stdout) == (2, "")
    assert advice in done.stderr


@pytest.mark.parametrize("flags", ["--tool refund_order", "--since 1h --until 2h"])
def test_backtest_has_the_same_usage_errors(story, flags):
    assert story.perpro.attempt("backtest", "policies", *flags.split()).returncode == 2


def test_each_result_and_problem_in_the_log_finds_its_entries(story):
    expected = {}
    for entry in story.entries:
        for name in {entry["result"], entry.get("problem", entry["result"])}:
            expected.setdefault((entry["event"], name), []).append(entry)

    assert {event for event, _ in expected} == set(documented_results())
    for (event, name), entries in expected.items():
        assert story.perpro.log(f"--event={event}", f"--result={name}") == entries


def documented_results():
    page = (REPOSITORY / "docs/operations.md").read_text()
    table = page.split("| `event` | Its `result` |\n")[1].split("\n\n")[0]
    members = {"problem", "cause", "tool", "bundle"}
    quoted = [re.findall("`(.*?)`", line) for line in table.splitlines()[1:]]
    rows = {event: set(names) - members for event, *names in quoted}
    rows["pause"] -= {"agent", "user"}
    return rows


def test_each_documented_result_and_each_problem_is_accepted(story):
    model = (REPOSITORY / "src/model/problem.rs").read_text()
    codes = re.findall(r'Self::\w+ => "((?:invalid|unsupported)_\w+)"', model)
    page = (REPOSITORY / "docs/problems.md").read_text()
    problems = re.findall(r"(?m)^\| `([a-z-]+)` \| \d", page)
    seen = {(entry["event"], entry["result"]) for entry in story.entries}
    unseen = {(event, it) for event, names in documented_results().items() for it in names} - seen

    assert len(codes) >= 10
    assert len(problems) >= 30
    for name in codes + problems:
        assert story.perpro.attempt("log", f"--result={name}").returncode == 0, name
    for event, name in unseen:
        assert story.perpro.log(f"--event={event}", f"--result={name}") == []


@on_both_engines
def test_read_log_has_the_later_events_only_for_a_request_that_asks(story):
    def events(**fields):
        page = story.client.call("AdminService/ReadLog", "admin", fields | {"page_size": 500})
        return {json.loads(text)["event"] for text in page["entries_json"]}

    assert events(all_events=True) - events() == {"pause", "bundle"}
    assert events(event="bundle") == {"bundle"}


def is_text(output):
    """Whether a terminal would show all of it, and no line is one that the model began."""
    hidden = [it for it in output if unicodedata.category(it) in ("Cc", "Cf", "Zl", "Zp")]
    return set(hidden) <= {"\n"} and not re.search(r"(?m)^\s*FORGED", output)


def raw_output(perpro, *arguments):
    """With its line ends as they were written."""
    command = [perpro.binary, *arguments]
    return subprocess.check_output(
        command, cwd=perpro.folder, env=environment(), timeout=PATIENCE
    ).decode()


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_a_models_text_stays_text(story, form):
    unknown_tool, refund, _ = story.hostile
    for command in [
        ["log", "--user=mallory"],
        ["log", unknown_tool],
        ["log", refund],
        ["log", "--count-by=tool,arguments,tool_call_id,cause,withheld"],
        ["explain", "--decision", unknown_tool],
        ["explain", "--decision", story.hostile[2]],
        ["backtest", "policies", "--user=mallory"],
    ]:
        output = raw_output(story.perpro, *command, *form)

        assert is_text(output), (command, output)
        assert "FORGED" in output or command[0] != "log"


def test_json_keeps_a_models_text_exactly(story):
    [entry] = story.perpro.log(story.hostile[1])

    assert entry["arguments"]["order_id"] == entry["tool_call_id"] == HOSTILE


def test_the_shadow_bundles_entry_is_marked(story):
    def checked(folder):
        return json.loads(story.perpro.run("check", folder, "--json"))["bundle"]

    loaded = {it["bundle"]: it.get("shadow") for it in story.entries if it["event"] == "bundle"}

    assert loaded == {checked("policies"): None, checked("stricter"): True}
