"""A replica that stalls in the middle of one user's transaction."""

import signal

from rig.calls import Payment, answer, ask, new_id
from rig.client import AUTHORIZE, encode
from rig.ledgers import postgres_only
from rig.proxy import Proxy
from support.system import eventually

PATIENT = {"PERPRO_LEDGER_TIMEOUT": "50s", "PERPRO_REQUEST_TIMEOUT": "55s"}


@postgres_only
def test_one_users_held_lock_does_not_stop_another_user(deployment, ledger, cluster):
    healthy = deployment.start(PERPRO_LEDGER_CONNECTIONS="4", **PATIENT)
    alice, bob = deployment.delegate(healthy, "alice"), deployment.delegate(healthy, "bob")
    key = new_id()

    with Proxy(cluster.port, lambda piece: "mute" if key.encode() in piece else None) as proxy:
        url = ledger.url.replace(f":{cluster.port}/", f":{proxy.port}/")
        stalled = deployment.start(PERPRO_LEDGER=url, **PATIENT)
        holder = stalled.client.begin(AUTHORIZE, encode(AUTHORIZE, Payment(alice, key).request()))
        eventually(lambda: proxy.lost, "the transaction to stall")

        # More than there are connections, so that Bob also needs Alice's calls to leave him one.
        requests = [encode(AUTHORIZE, Payment(alice, new_id()).request()) for _ in range(12)]
        waiting = [healthy.client.begin(AUTHORIZE, each) for each in requests]
        is_waiting = "wait_event_type = 'Lock'"
        eventually(lambda: ledger.count_connections(is_waiting), "Alice's calls to wait")

        assert [ask(healthy, Payment(bob, new_id()).request(), timeout=20) for _ in range(10)] == [
            "allow"
        ] * 10
        assert not any(call.done() for call in [holder, *waiting])
        assert ledger.count_connections(is_waiting) <= 2

    assert [answer(call.result()) for call in waiting] == ["allow"] * 12


@postgres_only
def test_a_frozen_replica_loses_its_lock(deployment, ledger, cluster):
    healthy = deployment.start(**PATIENT)
    payment = Payment(deployment.delegate(healthy), new_id())

    with Proxy(
        cluster.port, lambda piece: "mute" if payment.key.encode() in piece else None
    ) as proxy:
        url = ledger.url.replace(f":{cluster.port}/", f":{proxy.port}/")
        frozen = deployment.start(PERPRO_LEDGER=url, PERPRO_LEDGER_TIMEOUT="3s")
        holder = frozen.client.begin(AUTHORIZE, encode(AUTHORIZE, payment.request()))
        eventually(lambda: proxy.lost, "the transaction to stall")
        # It keeps its connection open, so only the database can end the transaction.
        frozen.process.send_signal(signal.SIGSTOP)

        assert ask(healthy, payment.request()) == "allow"
        assert not holder.done()
