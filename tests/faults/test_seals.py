"""The sealed log across kills, replicas and an upgrade from the last release."""

import json
import signal
import time
from collections import Counter

import pytest

from rig.backend import Backend
from rig.calls import Payment, new_id
from rig.client import AUTHORIZE
from rig.ledgers import postgres_only, sqlite_only
from rig.load import Load
from rig.seals import Follower, add_key, await_sealed, entries, verify
from rig.steps import complete, refund
from support.system import eventually

pytestmark = pytest.mark.usefixtures("drop_database")


class NotingBackend(Backend):
    """Notes the id of each decision that allowed or replayed a payment."""

    def __init__(self, servers, effects_file):
        super().__init__([server.client for server in servers], effects_file)
        self.decision_ids = set()

    def insist(self, method, fields, **options):
        reply = super().insist(method, fields, **options)
        if method == AUTHORIZE and "problem" not in reply:
            self.decision_ids.add(reply["decision_id"])
        return reply


def pay(server):
    """Returns the id of the decision."""
    payment = Payment(server.deployment.delegate(server), new_id())
    return server.client.call(AUTHORIZE, payment.request())["decision_id"]


def ids(lines):
    return [entry["id"] for entry in entries(lines)]


@postgres_only
def test_three_replicas_under_kills_make_one_chain(deployment, start_replicas, rng, tmp_path):
    servers = start_replicas()
    backend = NotingBackend(servers, tmp_path / "effects")
    exports = []
    with Load(deployment, backend, rng, pause=0) as load:
        for victim in servers * 2:
            load.await_effects(10)
            time.sleep(rng.uniform(0, 0.3))
            victim.kill()
            victim.start()
            exports.append(victim.command("log", "export", "--cursor-file", new_id()).splitlines())
    assert backend.count_repeated("cut off"), "the kills missed the load"

    for server in servers:
        server.stop()
    lines = await_sealed(servers[0].start())
    assert "The chain begins at checkpoint 1," in verify(deployment, lines)
    assert backend.decision_ids <= set(ids(lines))
    assert len(ids(lines)) == len(set(ids(lines)))
    succeeded = [entry for entry in entries(lines) if entry.get("result") == "succeeded"]
    assert len({entry["attempt_id"] for entry in succeeded}) == len(backend.effects())
    assert exports[0] != exports[-1]
    for earlier in exports:
        assert lines[: len(earlier)] == earlier


def test_a_feed_misses_nothing_across_restarts_of_both_sides(deployment, server, rng, tmp_path):
    backend = NotingBackend([server], tmp_path / "effects")
    with Follower(server, "log", "export", "--follow", "--cursor-file", "cursor") as feed:
        with Load(deployment, backend, rng, workers=3) as load:
            for end_server, end_feed in [
                (server.kill, signal.SIGKILL),
                (server.stop, signal.SIGTERM),
                (server.kill, signal.SIGKILL),
            ]:
                load.await_effects(5)
                count = len(feed.lines())
                end_server()
                server.start()
                eventually(lambda it=count: len(feed.lines()) > it, "the feed to go on")
                feed.restart(end_feed)
            # It must also wait for a server that is away when it starts.
            server.kill()
            feed.restart(signal.SIGKILL)
            warnings = feed.warnings.read_text()
            eventually(lambda: feed.warnings.read_text() != warnings, "a warning")
            server.start()
        server.stop()
        lines = await_sealed(server.start())
        feed.await_text(lines[-1])
        fed = feed.lines()

    assert list(dict.fromkeys(fed))[: len(lines)] == lines
    assert backend.decision_ids <= set(ids(fed))
    assert "The chain begins at checkpoint 1," in verify(deployment, fed)
    assert "missed" not in feed.warnings.read_text()
    # A restart repeats one page at most, so the cursor was used.
    assert Counter(fed)[fed[0]] <= 2


def test_following_the_log_goes_on_after_a_kill(server):
    with Follower(server, "log", "--follow", "--json") as follower:
        follower.await_text(pay(server))
        server.kill()
        eventually(lambda: "trying again" in follower.warnings.read_text(), "a warning")
        server.start()
        follower.await_text(pay(server))
        followed = ids(follower.lines())
    assert followed == ids(server.command("log", "--json").splitlines())[: len(followed)]


class TestTheLastRelease:
    @pytest.fixture
    def deployment(self, released_deployment):
        return released_deployment

    def test_its_ledger_is_sealed_from_where_it_stands(self, deployment, old, start_new):
        complete(old, refund(deployment.delegate(old), 100))
        before = entries(old.command("log", "--json").splitlines())
        old.stop()

        new = start_new(**add_key(deployment))
        decision_id = pay(new)
        lines = await_sealed(new)
        assert entries(lines)[: len(before)] == before
        assert decision_id in ids(lines)
        assert f"predate sealing: {len(before)}, in lines 1 to " in verify(deployment, lines)

    @sqlite_only
    def test_its_commands_read_a_log_with_new_kinds_of_entry(
        self, deployment, released_binary, old, start_new
    ):
        old.stop()
        new = start_new(**add_key(deployment))
        complete(new, refund(deployment.delegate(new), 100))
        new.command("pause", "--tool", "orders/get_order")
        complete(new, refund(deployment.delegate(new), 200))
        logged = entries(await_sealed(new))
        assert {"bundle", "pause"} <= {entry["event"] for entry in logged}
        known = [entry["id"] for entry in logged if entry["event"] not in ("bundle", "pause")]

        deployment.binary = released_binary
        assert ids(new.command("log", "--json").splitlines()) == known
        assert [line.split()[-1] for line in new.command("log").splitlines()] == known
        deployment.append("policies/support.cedar", "forbid (principal, action, resource);")
        backtest = json.loads(new.command("backtest", "policies", "--since", "1h", "--json"))
        assert backtest["changed"] == 2

    @postgres_only
    def test_its_replica_works_beside_one_that_seals(
        self, deployment, old, start_new, rng, tmp_path
    ):
        new = start_new(**add_key(deployment))
        new.command("pause", "--tool", "orders/get_order")
        backend = NotingBackend([old, new], tmp_path / "effects")
        with Load(deployment, backend, rng) as load:
            load.await_effects(40)
        load.verify()
        of_the_old = pay(old)
        assert old.get("/readyz").status_code == 200

        lines = await_sealed(new)
        assert backend.decision_ids | {of_the_old} <= set(ids(lines))
        assert "The chain begins at checkpoint 1," in verify(deployment, lines)
