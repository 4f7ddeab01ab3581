"""A FastAPI backend with a typed tool, whose payment is settled later by the bank's webhook.

In a folder made by `perpro init`, with EXAMPLES set to the folder of this file:

    cat "$EXAMPLES/payments.toml" >> policies/backends/orders.toml
    perpro serve &
    export PERPRO_URL=http://127.0.0.1:7400 WEBHOOK_SECRET=$(openssl rand -hex 32)
    uvicorn --app-dir "$EXAMPLES" payments:app --port 8082

The table `payments` is an outbox, from which a worker of yours would send each row to the bank.
"""

import hmac
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from pydantic import BaseModel, Field

import perpro

SCHEMA = """
CREATE TABLE IF NOT EXISTS payments (
    id INTEGER PRIMARY KEY, attempt TEXT, order_id TEXT, account TEXT, amount TEXT, currency TEXT
)
"""
WEBHOOK_SECRET = os.environ["WEBHOOK_SECRET"].encode()

guard = perpro.Guard(os.environ["PERPRO_URL"], "orders", secret=Path("secrets/orders").read_text())


class Payment(BaseModel):
    account: str
    amount: Decimal = Field(decimal_places=2)
    currency: Literal["EUR", "USD"] = "EUR"


class BankEvent(BaseModel):
    payment_id: int
    status: Literal["paid", "bounced"]


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("payments.db")) as db, db:
        yield db


@guard.tool
def pay_out(order_id: str, payment: Payment) -> perpro.Pending:
    # The attempt's id is stored with the payment, so the webhook finds it however early it comes.
    attempt_id = perpro.current_attempt().id
    with transaction() as db:
        db.execute(
            "INSERT INTO payments VALUES (NULL, ?, ?, ?, ?, ?)",
            (attempt_id, order_id, payment.account, str(payment.amount), payment.currency),
        )
    return perpro.Pending("The bank has not confirmed the payment yet.", retry_after=2)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    with transaction() as db:
        db.execute(SCHEMA)
    with guard:
        # The backend's other tools are in orders.py.
        await guard.verify_async(allow_unguarded=True)
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(perpro.ProblemError)
async def problem_response(_: Request, problem: perpro.ProblemError) -> Response:
    return Response(problem.to_json(), problem.status, media_type="application/problem+json")


async def read_call(request: Request) -> perpro.Call:
    """Takes the body as it came, since FastAPI's own parser would round numbers."""
    return perpro.Call(
        request.headers.get("Authorization", "").removeprefix("Bearer "),
        await request.body(),
        key=request.headers.get("Idempotency-Key", ""),
        trace_context=request.headers,
    )


async def check_signature(request: Request, signature: Annotated[str, Header()] = "") -> None:
    expected = hmac.new(WEBHOOK_SECRET, await request.body(), "sha256").hexdigest()
    if not hmac.compare_digest(signature.encode(), expected.encode()):
        raise HTTPException(401, "The signature is wrong.")


@app.post("/pay_out")
def call_pay_out(call: Annotated[perpro.Call, Depends(read_call)]) -> Response:
    return Response(perpro.to_json(pay_out(call)), media_type="application/json")


@app.post("/webhook", status_code=204, dependencies=[Depends(check_signature)])
def settle(event: BankEvent) -> None:
    """If perpro does not record the outcome, this fails, and the bank sends the event again."""
    with transaction() as db:
        query = "SELECT attempt FROM payments WHERE id = ?"
        row = db.execute(query, (event.payment_id,)).fetchone()
    if row is None:
        raise HTTPException(404, "There is no such payment.")
    (attempt_id,) = row
    if event.status == "paid":
        guard.complete(attempt_id, {"payment_id": event.payment_id})
    else:
        guard.complete(attempt_id, perpro.Failed("The bank returned the payment."))
