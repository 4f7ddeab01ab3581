"""Runs each stack's example from docs/python.md, as it is written."""

import json

import httpx2
import pytest

import perpro
from harness import docs_examples, free_port, listening, python, uvicorn
from mcp_backend import Backend

REFUND = {"order_id": "9917", "amount": 1200}


def example(heading):
    code = docs_examples(heading)[0]
    assert len([line for line in code.splitlines() if line]) <= 13
    return code


def decisions(server, user):
    return [entry["result"] for entry in server.log("--user", user, "--event", "decision")]


def test_the_backend(server, token, user, monkeypatch):
    monkeypatch.chdir(server.folder)
    monkeypatch.setenv("PERPRO_URL", server.url)
    names = {}
    exec(example("Guarding a tool"), names)
    with names["guard"]:
        for _ in range(2):
            assert names["handle"](token, json.dumps(REFUND), "k") == (200, '{"refunded":1200}')
        status, body = names["handle"](token, "{}", "other")
    assert (status, perpro.ProblemError.from_json(body).name) == (422, "invalid-arguments")
    assert decisions(server, user) == ["allow", "replay", "deny"]


def test_the_runtime_calls_the_fastapi_backend(server, user, user_token, tmp_path):
    (tmp_path / "orders.py").write_text(example("FastAPI"))
    with uvicorn(server, "--app-dir", tmp_path, "orders:app") as url:
        environment = {"PERPRO_URL": server.url, "ORDERS_URL": url, "USER_TOKEN": user_token}
        for _ in range(2):
            with python(server, "-c", example("Calling tools"), **environment) as runtime:
                assert (runtime.stdout.read(), runtime.wait()) == ("{'refunded': 1200}\n", 0)
        refused = httpx2.post(f"{url}/refund_order", json=REFUND)
    assert (refused.status_code, refused.headers["Content-Type"]) == (
        401,
        "application/problem+json",
    )
    assert decisions(server, user) == ["allow", "replay"]


def test_the_mcp_server(server, token, user):
    port = free_port()
    with listening(server, "-c", example("MCP servers"), port=port, PORT=str(port)) as url:
        backend = Backend(f"{url}/mcp", "auto")
        for _ in range(2):
            result = backend.call(token, "refund_order", REFUND)
            assert result.structured_content == {"refunded": 1200}
        with pytest.raises(perpro.RefusedError, match="invalid-token"):
            backend.call("nonsense", "refund_order", REFUND)
    assert decisions(server, user) == ["allow", "replay"]
