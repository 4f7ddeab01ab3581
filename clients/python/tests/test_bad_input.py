"""A slip in the set-up fails at once with its cause, and silence is waited out."""

import pytest

import perpro
from perpro import Call

REFUND = {"order_id": "9917", "amount": 1200}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "does not begin with"),
        ("127.0.0.1:7400", "does not begin with"),
        ("grpc://127.0.0.1:7400", "does not begin with"),
        ("http://", "its host is missing"),
        ("http://127.0.0.1 :7400", "no name or IP address"),
        ("http://127.0.0.1:0", "its port is 0"),
        ("http://127.0.0.1:99999", "port cannot be read"),
        ("http://127.0.0.1:hunter2", "port cannot be read"),
        ("http://[::1", "port cannot be read"),
        ("http://127.0.0.1:7400/v1", "a path"),
    ],
)
@pytest.mark.parametrize("client", [perpro.Guard, perpro.Agent, perpro.AsyncAgent])
def test_a_malformed_address(client, url, cause):
    with pytest.raises(ValueError, match=f"url must be .*{cause}") as error:
        client(url, "orders", secret="s")
    assert "hunter2" not in str(error.value)


def test_a_secret_that_is_missing(server):
    with pytest.raises(TypeError, match="secret must be a str, not NoneType"):
        perpro.Guard(server.url, "orders", secret=None)


def test_a_wrong_secret_is_sent_once(proxy, token, user_token):
    with perpro.Guard(proxy.url, "orders", secret="wrong") as guard:
        with pytest.raises(perpro.RefusedError, match="unauthenticated"):
            guard.verify()
        with pytest.raises(perpro.RefusedError, match="backend-error") as refused:
            guard.tool(name="refund_order")(pytest.fail)(Call(token, REFUND, key="k"))
    assert refused.value.__cause__.name == "unauthenticated"
    with (
        perpro.Agent(proxy.url, "support-bot", secret="wrong") as agent,
        pytest.raises(perpro.RefusedError, match=r"secret|credentials"),
    ):
        agent.delegate(user_token, backends=["orders"])
    assert proxy.seen == ["ListTools", "Authorize", "ExchangeToken"]


def test_a_wrong_tool_name_is_sent_once(server, guard, proxy, user_token):
    tool = guard.tool(name="refund_ordr")(pytest.fail)
    with perpro.Agent(server.url, "support-bot", secret=server.secret("support-bot")) as agent:
        delegation = agent.delegate(user_token, backends=["orders"])
        with pytest.raises(perpro.RefusedError, match="unknown-tool"):
            delegation.call("orders/refund_ordr", REFUND, tool, task="t", step=1)
        with pytest.raises(perpro.RefusedError, match="exchange-refused"):
            delegation.call("ordrs/refund_order", REFUND, tool, task="t", step=1)
        with pytest.raises(ValueError, match="backend/tool"):
            delegation.call("refund_order", REFUND, tool, task="t", step=1)
    assert proxy.seen == ["Authorize"]


def test_an_address_that_does_not_answer_is_tried_again(flavour, server, proxy, token):
    tries = []
    proxy.blocks = lambda method: tries.append(method) or True
    with perpro.Guard(proxy.url, "orders", secret=server.secret("orders"), timeout=0.5) as guard:
        with pytest.raises(perpro.RetryLaterError, match="unavailable"):
            flavour.tool(guard, "refund_order", pytest.fail)(Call(token, REFUND, key="k"))
        with pytest.raises(perpro.RetryLaterError, match="unavailable"):
            guard.verify()
    assert min(tries.count("Authorize"), tries.count("ListTools")) > 1
