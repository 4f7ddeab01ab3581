"""examples/python/payments.py, under uvicorn."""

import hmac
import json
import sqlite3
from contextlib import closing

import httpx2
import pytest

import perpro
from harness import REPOSITORY, Server, free_port, python, uvicorn

EXAMPLES = REPOSITORY / "examples" / "python"
APP = ("--app-dir", EXAMPLES, "payments:app")
SECRET = "the bank's secret"


@pytest.fixture(scope="module")
def paying(tmp_path_factory):
    """A server with the example's tool."""
    server = Server(tmp_path_factory.mktemp("payments"))
    server.append("policies/backends/orders.toml", (EXAMPLES / "payments.toml").read_text())
    with server:
        yield server


def send_event(url, payment_id, status, secret=SECRET):
    body = json.dumps({"payment_id": payment_id, "status": status}).encode()
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    headers = {"Signature": signature, "Content-Type": "application/json"}
    return httpx2.post(f"{url}/webhook", content=body, headers=headers).status_code


def test_a_payment_is_made_once_and_settled_by_another_process(paying):
    with perpro.Agent(paying.url, "support-bot", secret=paying.secret("support-bot")) as agent:
        token = agent.delegate(paying.user_token(), backends=["orders"]).token("orders")

    def pay(key, amount="12345678901234567.89"):
        body = f'{{"order_id": "9917", "payment": {{"account": "DE02", "amount": {amount}}}}}'
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
        reply = httpx2.post(f"{url}/pay_out", content=body, headers=headers)
        if reply.headers["Content-Type"] == "application/problem+json":
            return reply.status_code, perpro.ProblemError.from_json(reply.content).name
        return reply.status_code, reply.json()

    with uvicorn(paying, *APP, WEBHOOK_SECRET=SECRET) as url:
        assert pay("a") == pay("a") == pay("b", "5") == (409, "in-progress")
        assert pay("c", "-1") == (422, "invalid-arguments")
        assert pay("c", "0.001") == (409, "not-executed")

    with uvicorn(paying, *APP, WEBHOOK_SECRET=SECRET) as url:
        assert send_event(url, 1, "paid", secret="wrong") == 401
        assert send_event(url, 3, "paid") == 404
        assert pay("a") == (409, "in-progress")
        assert [send_event(url, 1, it) for it in ("paid", "paid", "bounced")] == [204, 204, 409]
        assert pay("a") == (200, {"payment_id": 1})
        assert send_event(url, 2, "bounced") == 204
        assert pay("b", "5") == (422, "tool-failed")

    with closing(sqlite3.connect(paying.folder / "payments.db")) as db:
        rows = db.execute("SELECT amount, currency FROM payments").fetchall()
    assert rows == [("12345678901234567.89", "EUR"), ("5", "EUR")]


def test_it_does_not_start_if_the_bundle_lacks_its_tool(server, capfd):
    command = ("-m", "uvicorn", "--port", str(free_port()), *APP)
    with python(server, *command, PERPRO_URL=server.url, WEBHOOK_SECRET=SECRET) as process:
        assert process.wait(timeout=60) != 0
    assert "pay_out: the bundle has no such tool" in capfd.readouterr().err
