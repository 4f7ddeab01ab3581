"""`perpro log`, and the commands that judge logged calls again: `explain` and `backtest`."""

import json
import re
import shutil
import sqlite3
import subprocess
import unicodedata
import uuid
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import date, timedelta
from types import SimpleNamespace

import grpc
import pytest

from support.bundle import answer, replace, serving
from support.dev_issuer import user_token
from support.ledgers import new_ledger
from support.perpro import Perpro
from support.system import PATIENCE, REPOSITORY, environment, eventually, require

ENGINES = ["sqlite", "postgres"]
SCOPE = "orders:read orders:write mail:read mail:send"
# It clears the screen, begins a line, turns text round, and has the one-byte form of an escape.
HOSTILE = "\x1b[2J\r\nFORGED \u202e\u009b\u2028\x07\x7f"
ODD_NAME = 'Zoë\'s "50%_off" \\ 🎫'
PENDING_ORDER = {
    "uid": {"type": "Order", "id": "9917"},
    "attrs": {"owner": {"type": "User", "id": "alice"}, "status": "pending"},
}
LARGE_REFUNDS = "large-refunds-need-approval"


class Task:
    """A delegation to `support-bot`, or the part of one that it handed on."""

    def __init__(self, client, user, name="", *, backend="orders", agent="support-bot", token=None):
        self.client, self.user, self.backend = client, user, backend
        subject = token or user_token(client.perpro, user, ["support"], SCOPE)
        fields = {"subject_token": subject, "audience": [backend], "task": name}
        issued = client.call("TokenService/ExchangeToken", agent, fields)
        self.id, self.token = issued["delegation_id"], issued["access_token"]

    def handed_on(self):
        return Task(self.client, self.user, agent="refund-bot", token=self.token)

    def call(self, tool, arguments, key=None, **fields):
        fields |= {"token": self.token, "tool": tool, "arguments_json": json.dumps(arguments)}
        fields["idempotency_key"] = key or uuid.uuid4().hex
        return self.client.call("AuthorizationService/Authorize", self.backend, fields)

    def refund(self, amount, key=None):
        return self.call("refund_order", {"order_id": "9917", "amount": amount}, key)

    def report(self, reply, outcome):
        fields = {"attempt_id": reply["attempt_id"], "outcome": f"OUTCOME_{outcome}"}
        self.client.call("AuthorizationService/CompleteAttempt", self.backend, fields)


def act_out(client):
    """Fills the log with entries of every event. Returns what tests need to name."""
    perpro = client.perpro
    alice = Task(client, "alice", "Ticket 7")
    alice.call("get_order", {"order_id": "9917"})
    paid = alice.refund(100, "paid")
    alice.refund(100, "paid")
    alice.report(paid, "UNKNOWN")
    alice.refund(100, "paid")
    alice.report(paid, "SUCCEEDED")
    alice.refund(100, "paid")
    alice.refund(101, "paid")
    with suppress(grpc.RpcError):
        alice.report(paid, "FAILED")
    held = alice.refund(6000)
    client.approvals("approve", held["problem"]["approval_id"])
    client.approvals("reject", alice.refund(7000)["problem"]["approval_id"])
    cancelled = alice.call(
        "cancel_order", {"order_id": "9917"}, entities_json=json.dumps([PENDING_ORDER])
    )
    helper = alice.handed_on()
    helper.report(helper.refund(3000), "FAILED")
    denied = helper.call("get_order", {"order_id": "9917"})

    bob = Task(client, "bob", "Ticket 7")
    bob.report(bob.refund(4000), "NOT_EXECUTED")
    bob.refund("all")
    Task(client, "bob", agent="refund-bot").refund(200)
    mail = Task(client, "bob", ODD_NAME, backend="mail")
    mail.call("read_inbox", {})
    mail.call("read_inbox", {"limit": "ten"})
    with suppress(grpc.RpcError):
        Task(client, "bob", backend="nowhere")
    perpro.read_order(bob.token, traceparent=f"00-{'ab' * 16}-{'cd' * 8}-01")
    refused_token = perpro.read_order("nonsense")

    model = Task(client, "mallory")
    hostile = [
        model.call(HOSTILE, {}, tool_call_id=HOSTILE),
        model.call("refund_order", {"order_id": HOSTILE, "amount": 1}, tool_call_id=HOSTILE),
        model.call("refund_order", {"order_id": HOSTILE, HOSTILE: 1}),
    ]
    for method, fields in [
        ("Pause", {"tool": "orders/get_order", "reason": "A drill"}),
        ("Resume", {"tool": "orders/get_order"}),
        ("Revoke", {"delegation_id": bob.id}),
        ("RotateKey", {}),
    ]:
        client.call(f"AdminService/{method}", "admin", fields)
    # The shadow judges calls in their order, and this is the last that it differs on.
    last = alice.refund(4999)["decision_id"]
    eventually(lambda: last in perpro.run("log", "--json", "--event=shadow"), "the shadow")
    return SimpleNamespace(
        alice=alice.id,
        bob=bob.id,
        mail=mail.id,
        held=held,
        denied=denied,
        cancelled=cancelled,
        refused_token=refused_token,
        hostile=[reply["decision_id"] for reply in hostile],
    )


def tell_story(engine, binary, folder):
    """The bundle `stricter` holds refunds above 2000, and is also the shadow."""
    perpro = Perpro(binary, folder / "perpro")
    settings = perpro.folder / "perpro.toml"
    replace(perpro.folder / "policies/backends/mail.toml", "secret", 'mode = "observe"\nsecret')
    shutil.copytree(perpro.folder / "policies", perpro.folder / "stricter")
    replace(perpro.folder / "stricter/support.cedar", "> 5000", "> 2000")
    replace(settings, "\npolicies =", '\nshadow_policies = "stricter"\npolicies =')
    with new_ledger(engine, folder) as ledger:
        replace(settings, "sqlite:perpro.db", ledger.url)
        with serving(perpro) as client:
            story = act_out(client)
            story.perpro, story.client, story.entries = perpro, client, perpro.log()
            yield story


@pytest.fixture(scope="module")
def sqlite(binary, tmp_path_factory):
    yield from tell_story("sqlite", binary, tmp_path_factory.mktemp("sqlite"))


@pytest.fixture(scope="module")
def postgres(binary, tmp_path_factory):
    yield from tell_story("postgres", binary, tmp_path_factory.mktemp("postgres"))


@pytest.fixture
def story(request):
    """A server whose log no test adds to."""
    return request.getfixturevalue(getattr(request, "param", "sqlite"))


on_both_engines = pytest.mark.parametrize("story", ENGINES, indirect=True)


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


def test_explain_says_what_was_decided_and_judges_it_again(story):
    text = story.perpro.run("explain", "--decision", story.denied["problem"]["instance"])

    assert text.startswith("agent-not-permitted\n")
    assert "support-bot > refund-bot called orders/get_order for alice" in text
    assert "Judged again by the same bundle: agent-not-permitted" in text
    assert "permit staff-work-on-orders-and-mail" in text


def test_explain_says_when_the_bundle_is_another(story):
    [call] = [it for it in story.entries if it.get("arguments", {}).get("amount") == 4999][:1]
    command = ["explain", "stricter", "--decision", call["id"]]

    explained = json.loads(story.perpro.run(*command, "--json"))

    assert (explained["result"], explained["same_bundle"]) == ("allow", False)
    assert explained["judged_again"]["decided_by"] == [LARGE_REFUNDS]
    assert f"and not {call['bundle']}: approval-required" in story.perpro.run(*command)


@pytest.mark.parametrize(
    ("call", "why"), [("cancelled", "the log lacks arguments"), ("refused_token", "it was refused")]
)
def test_explain_does_not_guess(story, call, why):
    reply = vars(story)[call]

    text = story.perpro.run("explain", "--decision", reply["decision_id"])

    assert text.startswith(f"{answer(reply)}\n")
    assert f"It cannot be judged again: {why}" in text


def test_explain_refuses_what_is_no_logged_call(story):
    perpro = story.perpro

    assert "no such entry" in perpro.refusal("explain", "--decision", "0" * 32)
    assert "no such entry" in perpro.refusal("explain", "--decision", "")
    assert "no decision" in perpro.refusal("explain", "--decision", story.entries[0]["id"])
    assert perpro.attempt("explain", "--decision", "0" * 32, "--user=alice").returncode == 2


def test_backtest_leads_with_what_it_judged(story):
    text = story.perpro.run("backtest", "policies", "--user=alice")

    assert text.startswith("Judged 8 of 9; orders/cancel_order: 0 of 1\n")
    assert "No decision would change" not in text
    assert "Nothing is known of the others" in text


@pytest.mark.parametrize(
    ("selection", "words", "failing"),
    [
        ("policies --agent=refund-bot", "No decision would change.", []),
        ("stricter --agent=refund-bot", "1 would change and 2 would not", ["change"]),
        ("policies --user=alice", "Could not judge 1 for lack of", ["unjudged"]),
        ("policies --tool=orders/cancel_order", "Nothing was judged", ["unjudged"]),
        ("policies --user=nobody", "Judged 0 of 0", ["unjudged"]),
    ],
)
def test_each_of_backtests_gates_fails_on_its_own_cause(story, selection, words, failing):
    for gate in ["change", "unjudged"]:
        done = story.perpro.attempt("backtest", *selection.split(), f"--fail-on-{gate}")

        assert done.returncode == (1 if gate in failing else 0), gate
        assert words in done.stdout
        assert ("No decision would change" in done.stdout) == (not failing)


@on_both_engines
def test_an_export_is_judged_as_the_servers_log_is(story, tmp_path):
    perpro, file = story.perpro, tmp_path / "log.jsonl"
    eventually(lambda: story.entries[-1]["id"] in perpro.run("log", "export"), "the last seal")
    # An export may repeat lines.
    file.write_text(perpro.run("log", "export") * 2)

    def without_server(*command):
        done = perpro.attempt(*command, "--log", file, PERPRO_OPERATOR_SECRET="wrong")
        assert done.returncode == 0, done.stderr
        return done.stdout

    for command in [
        ["backtest", "stricter", "--json"],
        ["backtest", "stricter", "--task=Ticket 7", "--tool=orders/*"],
        ["explain", "--decision", story.held["decision_id"]],
    ]:
        output = without_server(*command)
        assert output == perpro.run(*command)
        assert "approval-required" in output


@pytest.fixture(params=ENGINES)
def own(perpro, request):
    """A set-up for one test, whose server is not running yet."""
    with new_ledger(request.param, perpro.folder) as ledger:
        replace(perpro.folder / "perpro.toml", "sqlite:perpro.db", ledger.url)
        perpro.ledger = ledger.url
        yield perpro


@contextmanager
def following(perpro, *flags):
    """Gives a function that returns the ids printed so far."""
    output = perpro.folder / f"{uuid.uuid4().hex}.jsonl"
    command = [perpro.binary, "log", "--follow", "--json", *flags]
    with output.open("wb") as file:
        process = subprocess.Popen(command, cwd=perpro.folder, env=environment(), stdout=file)

    def printed():
        assert process.poll() is None
        return [json.loads(line)["id"] for line in output.read_text().split("\n")[:-1]]

    try:
        yield printed
    finally:
        process.kill()
        process.wait()


def test_follow_keeps_its_filters_and_misses_nothing_across_a_restart(own):
    def calls(client):
        task = Task(client, "alice")
        Task(client, "alice", agent="refund-bot").refund(1)
        return [it.refund(1)["decision_id"] for it in [task, task.handed_on()]]

    with ExitStack() as stack:
        with serving(own) as client:
            expected = calls(client)[-1:]
            flags = ["-n", "1", "--agent=support-bot", "--tool=orders/*"]
            printed = stack.enter_context(following(own, *flags))
            eventually(printed, "the last entry")
            expected += calls(client)
        with serving(own) as client:
            expected += calls(client)
            eventually(lambda: expected[-1] in printed(), "the entries after the restart")

        assert printed() == expected


@pytest.mark.parametrize("flags", [[], ["--event=decision"], ["--tool=orders/refund_order"]])
def test_follow_finds_a_task_that_begins_later(perpro, flags):
    with serving(perpro) as client:
        first = Task(client, "alice", "Nightly")
        first.refund(1)
        with following(perpro, "--task=Nightly", *flags) as printed:
            eventually(printed, "the first task")

            later, other = (Task(client, "bob", it).refund(1) for it in ["Nightly", "Other"])
            last = first.refund(1)

            eventually(lambda: last["decision_id"] in printed(), "the last call")
            assert later["decision_id"] in printed()
            assert other["decision_id"] not in printed()


def test_the_last_matches_are_found_behind_many_near_misses(own):
    with serving(own) as client:
        wanted = Task(client, "alice", agent="refund-bot").refund(1)
        # The server's rough search for the agent's name finds each of these.
        task = Task(client, "refund-bot")
        for _ in range(20):
            task.refund(1)

        [found] = own.log("--agent=refund-bot", "-n", "1")

    assert found["id"] == wanted["decision_id"]


def add_entry(perpro, **members):
    """As a later version would, while no server runs."""
    entry = {"id": uuid.uuid4().hex, "time": "2999-01-01T00:00:00.000Z", **members}
    values = f"'{entry['id']}', 32472144000000, '{json.dumps(entry, separators=(',', ':'))}'"
    if perpro.ledger.startswith("sqlite:"):
        with closing(sqlite3.connect(perpro.ledger.removeprefix("sqlite:"))) as file, file:
            file.execute(f"INSERT INTO log (id, at, body) VALUES ({values})")
    else:
        insert = f"INSERT INTO perpro_log (id, at, body, facets) VALUES ({values}, '')"
        command = [require("psql"), "--no-psqlrc", perpro.ledger, "--command", insert]
        subprocess.run(command, check=True, timeout=PATIENCE)
    return entry["id"]


@pytest.mark.parametrize(
    "members",
    [{"result": "new", "novelty": [1]}, {"user": {"id": 7}, "exposure": ["novel"]}],
    ids=["new members", "other types"],
)
def test_readers_skip_an_event_that_they_do_not_know(own, members):
    with serving(own) as client:
        Task(client, "alice").refund(1)
    unknown = add_entry(own, event="rollout", **members)

    with serving(own) as client:
        last = Task(client, "alice").refund(2)["decision_id"]

        for flags in [[], ["--json"], ["-n", "4"], ["--count-by=id"]]:
            output = own.run("log", *flags)
            assert last in output
            assert unknown not in output
        assert own.run("backtest", "policies").startswith("Judged 2 of 2\n")
        eventually(lambda: last in own.run("log", "export"), "the seal")
        (own.folder / "log.jsonl").write_text(export := own.run("log", "export"))
    assert unknown in export
    assert own.run("backtest", "policies", "--log=log.jsonl").startswith("Judged 2 of 2\n")


def test_each_bundle_that_is_loaded_or_refused_is_logged_with_its_hash(own):
    policies = own.folder / "policies/support.cedar"

    def checked():
        return json.loads(own.run("check", "--json"))["bundle"]

    def edit(old, new):
        count = len(own.log("--event=bundle"))
        replace(policies, old, new)
        eventually(lambda: len(own.log("--event=bundle")) > count, "the bundle's entry")

    first = checked()
    with own.serving():
        eventually(lambda: own.log("--event=bundle"), "the first bundle's entry")
        edit("> 5000", "> oops")
        edit("> oops", "> 4000")
        entries = own.log("--event=bundle")

    assert [it["result"] for it in entries] == ["loaded", "refused", "loaded"]
    hashes = [it["bundle"] for it in entries]
    assert (hashes[0], hashes[2]) == (first, checked())
    assert len(set(hashes)) == 3
    assert len(hashes[1]) == len(first)
    assert "support.cedar" in entries[1]["cause"]


def test_the_shadow_bundles_entry_is_marked(story):
    def checked(folder):
        return json.loads(story.perpro.run("check", folder, "--json"))["bundle"]

    loaded = {it["bundle"]: it.get("shadow") for it in story.entries if it["event"] == "bundle"}

    assert loaded == {checked("policies"): None, checked("stricter"): True}
