"""What a runtime does about the `reason` of a refused exchange."""

import time

import pytest

import perpro


@pytest.fixture(scope="module")
def expired_tokens(server):
    tokens = [server.user_token("alice", "--ttl", "1s", "--claim", f"n={n}") for n in (1, 2)]
    time.sleep(1.1)
    return tokens


@pytest.fixture
def agent(flavour, server, proxy):
    return flavour.agent(proxy.url, "support-bot", secret=server.secret("support-bot"), timeout=60)


def test_a_function_is_asked_again_for_an_expired_token(agent, expired_tokens, user_token, proxy):
    tokens = iter([expired_tokens[0], user_token])
    assert agent.delegate(lambda: next(tokens), backends=["orders"]).token("orders")
    assert proxy.seen == ["ExchangeToken"] * 2


@pytest.mark.parametrize(("given", "exchanges"), [("text", 1), ("same", 1), ("another", 2)])
def test_an_expired_token_is_replaced_at_most_once(agent, expired_tokens, proxy, given, exchanges):
    subject = {
        "text": expired_tokens[0],
        "same": lambda: expired_tokens[0],
        "another": list(expired_tokens).pop,
    }[given]
    with pytest.raises(perpro.RefusedError, match="exchange-refused") as refused:
        agent.delegate(subject, backends=["orders"])
    assert (refused.value.reason, len(proxy.seen)) == ("subject-token-expired", exchanges)


def test_no_other_reason_is_repeated_or_starts_a_delegation(server, agent, user_token, proxy):
    tokens = [user_token, "nonsense"]
    with pytest.raises(perpro.RefusedError) as invalid:
        agent.delegate(tokens.pop, backends=["orders"])
    with pytest.raises(perpro.RefusedError) as ended:
        agent.delegate(tokens.pop, backends=["orders"], delegation_id="0" * 32)
    delegation = agent.delegate(user_token, backends=["orders", "mail"])
    server.run("revoke", "--delegation", delegation.id)
    with pytest.raises(perpro.RefusedError) as revoked:
        delegation.token("orders")
    reasons = [it.value.reason for it in (invalid, ended, revoked)]
    assert reasons == ["subject-token-invalid", "delegation-ended", "revoked"]
    assert len(proxy.seen) == 4


@pytest.mark.parametrize(
    ("flavour", "narrow", "renewals"),
    [
        ("sync", lambda delegation: delegation.token("orders"), 0),
        ("async", lambda delegation: delegation.hand_over(backends=["orders"]), 1),
    ],
    indirect=["flavour"],
)
def test_a_root_token_that_expired_on_its_way_is_renewed(
    server, agent, user, user_token, proxy, narrow, renewals
):
    delegation = agent.delegate(user_token, backends=["orders", "mail"], ttl=3)

    def hold_back_the_narrowing(_):
        if len(proxy.seen) == 1 + renewals:
            time.sleep(3.1)

    proxy.blocks = hold_back_the_narrowing
    assert narrow(delegation)
    # The start, the refusal, the renewal and the repeat.
    assert len(proxy.seen) == 4 + renewals
    logged = {entry.get("delegation_id") for entry in server.log("--user", user)}
    assert logged - {None} == {delegation.id}
