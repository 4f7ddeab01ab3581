"""Reading a log that grows: across restarts, reloads and versions."""

import json
import sqlite3
import subprocess
import uuid
from contextlib import ExitStack, closing, contextmanager

import pytest

from support.bundle import replace, serving
from support.ledgers import new_ledger
from support.log_story import ENGINES, Task
from support.system import PATIENCE, environment, eventually, require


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
