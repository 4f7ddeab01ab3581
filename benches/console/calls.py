"""Real calls: those whose entries the long log is modelled on, and some that stay in doubt."""

import json
import secrets

from server import AGENTS, BACKENDS, READS, WRITES, BenchmarkError, Json, Server

# The entries that each kind of step leaves in the log.
Models = dict[str, list[Json]]


class Task:
    def __init__(self, server: Server) -> None:
        self._server = server
        fields = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": server.run("dev-token", "alice"),
            "audience": BACKENDS[0],
            "task": "Answer the complaint about order 5120",
        }
        reply = server.post_form("/oauth/token", fields, authorization=server.basic(AGENTS[0]))
        self._token = json.loads(reply)["access_token"]

    def call(self, tool: str, amount: int, key: str = "", outcome: str = "SUCCEEDED") -> Json:
        """With its report, if it needs one."""
        backend = self._server.basic(BACKENDS[0])
        fields = {
            "token": self._token,
            "tool": tool,
            "arguments": {"id": key or secrets.token_hex(4), "amount": amount},
            "idempotency_key": key or secrets.token_hex(8),
        }
        reply = self._server.post("/v1/authorize", fields, backend)
        if reply["decision"] == "DECISION_ALLOW" and reply.get("attempt_id"):
            report = {"attempt_id": reply["attempt_id"], "outcome": f"OUTCOME_{outcome}"}
            self._server.post("/v1/complete", report, backend)
        return reply


def record_models(server: Server) -> Models:
    with server.serving():
        task = Task(server)
        task.call(READS[0], 1)
        task.call(WRITES[0], 900)
        task.call(WRITES[0], 200_000)
        approval = task.call(WRITES[0], 24_000, "order-9917")["problem"]["approval_id"]
        sam = server.run("dev-token", "sam", "--approver", "--group", "supervisors")
        verdict = {"verdict": "VERDICT_APPROVE"}
        server.post(f"/v1/approvals/{approval}/decide", verdict, f"Bearer {sam}")
        task.call(WRITES[0], 24_000, "order-9917")
        lines = server.run("log", "--json", "--user", "alice").splitlines()

    entries = sorted(map(json.loads, lines), key=lambda entry: str(entry["time"]))
    results = " ".join(entry["result"] for entry in entries)
    if results != "issued allow allow succeeded deny approval-required approved allow succeeded":
        raise BenchmarkError(f"the model calls went wrong: {results}")
    return {
        "begin": entries[:1],
        "read": entries[1:2],
        "write": entries[2:4],
        "denied": entries[4:5],
        "approved": entries[5:],
    }


def leave_in_doubt(server: Server, count: int) -> list[Json]:
    """Returns the calls' entries."""
    task = Task(server)
    for _ in range(count):
        task.call(WRITES[0], 900, outcome="UNKNOWN")
    lines = server.run("log", "--json", "--event", "decision", "-n", str(count)).splitlines()
    return [json.loads(line) for line in lines]
