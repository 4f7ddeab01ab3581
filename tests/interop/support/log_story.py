"""A story whose log has entries of every event."""

import json
import shutil
import uuid
from contextlib import suppress
from types import SimpleNamespace

import grpc
import pytest

from support.bundle import replace, serving
from support.dev_issuer import user_token
from support.ledgers import new_ledger
from support.perpro import Perpro
from support.system import eventually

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


on_both_engines = pytest.mark.parametrize("story", ENGINES, indirect=True)
