"""Observe mode for an upstream of the gateway."""

import json

import pytest

from mcp_protocol import gateway
from mcp_protocol.upstream import WRITES, Upstream, tool
from support.observe import OBSERVE
from support.perpro import Perpro


@pytest.fixture(scope="module")
def behind_gateway(binary, tmp_path_factory):
    """A server whose one upstream only observes, and is forbidden `erase`."""
    folder = tmp_path_factory.mktemp("gateway")
    perpro = Perpro(binary, folder / "perpro")
    text = {"text": {"type": "string"}}
    tools = [tool(name, WRITES, text) for name in ["write", "erase", "garble", "drift"]]
    # A reply that is no result leaves its call in doubt.
    upstream = Upstream(folder / "notes", [*tools, tool("burn", None)], {"garble": {"result": "7"}})
    gateway.add(perpro, "notes", "--", *upstream.command)
    gateway.allow_exchanges(perpro)
    upstream.define([*tools[:3], tool("drift", WRITES), tool("burn", None), tool("new", WRITES)])
    file = perpro.folder / "policies/backends/notes.toml"
    file.write_text(OBSERVE + file.read_text())
    perpro.append(
        "policies/notes.cedar", 'forbid (principal, action == Action::"notes/erase", resource);'
    )
    with perpro.serving():
        token = gateway.token_for(perpro, "notes")
        yield perpro, upstream, gateway.Client(f"{perpro.url}/mcp/notes", token, gateway.MODERN)


@pytest.mark.parametrize(
    ("name", "arguments", "observed"),
    [
        ("write", {"text": "a"}, None),
        ("write", {"text": 7, "more": [1]}, "invalid-arguments"),
        ("erase", {}, "user-not-permitted"),
        ("burn", {}, "approval-required"),
    ],
)
def test_the_gateway_sends_an_observed_call_as_it_came(behind_gateway, name, arguments, observed):
    perpro, upstream, mcp = behind_gateway

    assert gateway.outcome(mcp.call(name, json.dumps(arguments))) == "ran"

    assert json.loads(upstream.calls()[-1]["text"])["params"]["arguments"] == arguments
    assert perpro.log("--event=decision", f"--tool=notes/{name}")[-1].get("observed") == observed
    assert name in mcp.names()


def test_the_gateway_refuses_an_unknown_or_a_changed_tool(behind_gateway):
    _, upstream, mcp = behind_gateway
    sent = upstream.calls()

    assert "unknown-tool" in mcp.call("new").text
    assert gateway.outcome(mcp.call("drift")) == "tool-changed"
    assert gateway.outcome(mcp.call("drift", '{"text": 7}')) == "tool-changed"
    assert upstream.calls() == sent


@pytest.mark.parametrize("arguments", ['{"text": "a"}', '{"text": 7}'])
def test_the_gateway_does_not_repeat_a_call_in_doubt_that_has_no_key(behind_gateway, arguments):
    _, upstream, mcp = behind_gateway
    before = len(upstream.calls())

    outcomes = [gateway.outcome(mcp.call("garble", arguments)) for _ in range(2)]

    assert outcomes == ["outcome-unknown"] * 2
    assert len(upstream.calls()) == before + 1
