"""A set-up with a console, and agents at work in it. Its mail backend only observes."""

import secrets
from functools import cache

import requests

from support.perpro import Perpro
from support.system import PATIENCE

CONSOLE = '[console]\nauditors = ["security"]\noperators = ["on-call"]'
NOTES = """
[tools.file_note]
scope = "orders:write"
summary = "File {title}"
log_arguments = "all"
input_schema = '{"type": "object", "properties": {"title": {"type": "string"}}, \
"additionalProperties": true}'
"""
TRIAGE_BOT = """
[agents.triage-bot]
secret_sha256 = ["{}"]
groups = ["support-agents"]
backends = ["orders"]
scopes = ["orders:read"]
"""
TRIAGE_POLICY = """
@id("triage-bot-reads-orders")
permit (principal == Agent::"triage-bot", action == Action::"orders/get_order", resource);
"""


class Office(Perpro):
    def __init__(self, binary, folder):
        super().__init__(binary, folder)
        self.append("perpro.toml", CONSOLE)
        self.append("policies/backends/orders.toml", NOTES)
        self.append("policies/agents.toml", TRIAGE_BOT.format(self.add_secret("triage-bot")))
        self.append("policies/support.cedar", TRIAGE_POLICY)
        mail = folder / "policies/backends/mail.toml"
        mail.write_text(f'mode = "observe"\n{mail.read_text()}')
        self.dev_token = cache(lambda *arguments: self.run("dev-token", *arguments).strip())

    def post(self, path, party, **options):
        auth = party and (party, self.secret(party))
        response = requests.post(self.url + path, auth=auth, timeout=PATIENCE, **options)
        assert response.ok, response.text
        return response.json()

    def decide(self, held, verdict, comment=""):
        """As sam, a supervisor."""
        token = self.dev_token("sam", "--approver", "--group", "supervisors")
        self.post(
            f"/v1/approvals/{held['problem']['approval_id']}/decide",
            None,
            headers={"authorization": f"Bearer {token}"},
            json={"verdict": f"VERDICT_{verdict}", "comment": comment},
        )

    def calls(self, *filters):
        """Oldest first. Reading the log also writes the entries that wait in a queue."""
        return sorted(self.log("--event", "decision", *filters), key=lambda call: call["time"])


class Task:
    """One delegation."""

    def __init__(self, office, user="alice", name="", agent="support-bot"):
        self.office, self.agent = office, agent
        backends = ["orders", "mail"] if agent == "support-bot" else ["orders"]
        issued = self._exchange(office.dev_token(user), backends, task=name)
        self._narrowed = {}
        self.token, self.id = issued["access_token"], issued["delegation_id"]
        self.page = f"/console/tasks/{self.id}"

    def _exchange(self, token, audience, **fields):
        fields |= {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": token,
            "audience": audience,
        }
        return self.office.post("/oauth/token", self.agent, data=fields)

    def hand_over(self, agent):
        self.agent = agent
        self._narrowed = {"orders": self._exchange(self.token, ["orders"])["access_token"]}

    def call(self, tool, arguments, key=None, **fields):
        backend, tool = tool.split("/", 1)
        if backend not in self._narrowed:
            self._narrowed[backend] = self._exchange(self.token, [backend])["access_token"]
        fields |= {
            "token": self._narrowed[backend],
            "tool": tool,
            "arguments": arguments,
            "idempotency_key": key or secrets.token_hex(8),
        }
        return self.office.post("/v1/authorize", backend, json=fields)

    def read(self, order="9917"):
        return self.call("orders/get_order", {"order_id": order})

    def report(self, reply, outcome="SUCCEEDED", backend="orders"):
        fields = {"attempt_id": reply["attempt_id"], "outcome": f"OUTCOME_{outcome}"}
        if outcome == "SUCCEEDED":
            fields["result"] = {}
        self.office.post("/v1/complete", backend, json=fields)

    def refund(self, amount, order="9917", *, key=None, outcome="SUCCEEDED", **fields):
        """With its report, if it is allowed."""
        arguments = {"order_id": order, "amount": amount}
        reply = self.call("orders/refund_order", arguments, key, **fields)
        if reply["decision"] == "DECISION_ALLOW":
            self.report(reply, outcome)
        return reply

    def cancel_shipped(self, order="9917"):
        """A policy denies it."""
        attributes = {"status": "shipped", "owner": {"type": "User", "id": "carol"}}
        facts = [{"uid": {"type": "Order", "id": order}, "attrs": attributes, "parents": []}]
        return self.call("orders/cancel_order", {"order_id": order}, entities=facts)


def work(office):
    """Makes calls with every result, and returns their tasks by what is special about each."""
    reads = Task(office, "dana", "Sort the new tickets", "triage-bot")
    for order in range(4410, 4416):
        reads.read(str(order))

    exposed = Task(office, "bob", "Answer the complaint about order 5120")
    exposed.read("5120")
    exposed.call("mail/read_inbox", {})
    mail = exposed.call("mail/send_email", {"to": ["kim@elsewhere.test"], "body": "Order 5120"})
    exposed.report(mail, backend="mail")

    denied = Task(office, "carol", "Cancel order 7301")
    denied.read("7301")
    denied.cancel_shipped("7301")
    denied.call("orders/delete_order", {"order_id": "7301"})
    office.decide(denied.refund(18000, "7301"), "REJECT", "It was delivered on Monday.")

    in_doubt = Task(office, "bob", "Refund the late delivery")
    in_doubt.refund(1500, "6644", key="late-6644", outcome="UNKNOWN")
    in_doubt.refund(1500, "6644", key="late-6644")

    approved = Task(office, "alice", "Refund the damaged order 9917")
    approved.read()
    approved.hand_over("refund-bot")
    office.decide(approved.refund(24000, key="damaged"), "APPROVE", "The photos show the damage.")
    approved.refund(24000, key="damaged")
    approved.refund(24000, key="damaged")

    waiting = Task(office, "alice", "Refund the double charge")
    waiting.read("8032")
    waiting.refund(900, "8032")
    waiting.refund(7600, "8033")
    return {
        "reads": reads,
        "exposed": exposed,
        "denied": denied,
        "in doubt": in_doubt,
        "approved": approved,
        "waiting": waiting,
    }
