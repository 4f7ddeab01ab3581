"""A client of the JSON routes, for the parties of `perpro init`."""

import uuid
from functools import cached_property

import requests

from support.bundle import replace
from support.system import PATIENCE

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
APPROVE = {"verdict": "VERDICT_APPROVE"}
REJECT = {"verdict": "VERDICT_REJECT"}


def extend_bundle(perpro):
    """Adds what fills the replies' optional members, and a workload identity for `support-bot`."""
    settings = (
        'standing_approval = "1h"\nrepeat_window = "1h"\noutput_schema = \'{"type": "object"}\''
    )
    heading = "[tools.refund_order]"
    replace(perpro.folder / "policies/backends/orders.toml", heading, f"{heading}\n{settings}")
    settings = 'offline_ttl = "7d"\nidentities = [{ issuer = "dev", subject = "workload" }]'
    heading = "[agents.support-bot]"
    replace(perpro.folder / "policies/agents.toml", heading, f"{heading}\n{settings}")
    replace(perpro.folder / "perpro.toml", "[issuers.dev]", '[issuers.dev]\nissues = "both"')


def refund(amount):
    """Arguments that repeat no earlier call. Above 5000, a supervisor must approve."""
    return {"order_id": uuid.uuid4().hex, "amount": amount}


def body_of(response):
    assert response.ok, response.text
    return response.json()


class Routes:
    """`who` is the value of an `Authorization` header. Every response is kept in `responses`."""

    def __init__(self, perpro):
        self.perpro = perpro
        self.responses = []
        self.agent = self.basic("support-bot")
        self.backend = self.basic("orders")

    def basic(self, party):
        return f"Basic {self.perpro.basic(party)}"

    def bearer(self, name, *options):
        return "Bearer " + self.perpro.run("dev-token", name, *options).strip()

    def approver(self, name, group="supervisors"):
        return self.bearer(name, "--approver", "--group", group)

    @cached_property
    def supervisor(self):
        return self.approver("sam")

    @cached_property
    def workload(self):
        return self.bearer("workload")

    @cached_property
    def user_token(self):
        return self.perpro.user_token()

    def send(self, method, path, who=None, **options):
        headers = {"authorization": who, **options.pop("headers", {})}
        address = self.perpro.url + path
        response = requests.request(method, address, headers=headers, timeout=PATIENCE, **options)
        self.responses.append(response)
        return response

    def get(self, path, who=None, **query):
        return self.send("GET", path, who, params=query)

    def post(self, path, who=None, **fields):
        return self.send("POST", path, who, json=fields)

    def form(self, path, who=None, **fields):
        return self.send("POST", path, who, data=fields)

    def exchange(self, **changes):
        fields = {"grant_type": EXCHANGE, "subject_token": self.user_token, "audience": "orders"}
        return self.form("/oauth/token", self.agent, **fields | changes)

    def token(self, **changes):
        """One of a new delegation."""
        return body_of(self.exchange(**changes))["access_token"]

    def authorize(self, token, arguments, key=None, **fields):
        fields |= {"arguments": arguments, "idempotency_key": key or uuid.uuid4().hex}
        call = {"token": token, "tool": "refund_order"}
        return self.post("/v1/authorize", self.backend, **call | fields)

    def hold(self, token=None, arguments=None, key=None):
        """Makes a call that waits, and returns its approval's path."""
        reply = body_of(self.authorize(token or self.token(), arguments or refund(6000), key))
        assert reply["decision"] == "DECISION_APPROVAL_REQUIRED", reply
        return f"/v1/approvals/{reply['problem']['approval_id']}"
