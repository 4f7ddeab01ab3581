"""Observe mode: what it lets through and logs, and what it enforces as ever.

The backend `shop` only observes. `twin` has the same tools and rules, and enforces them.
"""

import json
import secrets
import uuid
from contextlib import contextmanager

import grpc
import pytest

from mcp_protocol import gateway
from mcp_protocol.upstream import WRITES, Upstream, tool
from support.bundle import answer, replace, serving, use_backend
from support.dev_issuer import user_token
from support.ledgers import new_ledger
from support.perpro import Perpro
from support.system import eventually

OBSERVE = 'mode = "observe"\n'
ENFORCE = 'mode = "enforce"\n'
AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}, "to": {"type": "string"}}}
NUMBER = {"type": "object", "properties": {"amount": {"type": "number"}}}
PADDED = {"type": "object", "properties": {"a": {}, "b": {"type": "string", "default": "x" * 900}}}
TOOLS = {
    "look": {"risk": "read"},
    "read_secrets": {"risk": "read", "labels": ["private_data"]},
    "read_inbox": {"risk": "read", "labels": ["untrusted_content"]},
    "send": {"labels": ["sends_out"]},
    "pay": {},
    "tip": {},
    "refund": {},
    "offer": {"input_schema": json.dumps(NUMBER)},
    "pad": {"input_schema": json.dumps(PADDED)},
    "once": {"repeat_window": "1h"},
    "sync": {"repeatable": True},
    "delete": {"risk": "irreversible"},
    "administer": {"scope": "admin"},
    "banned": {},
    "vote": {"risk": "read"},
}
AGENT = """
secret_sha256 = ["{hash}"]
backends = ["shop", "twin"]
scopes = ["tools", "admin"]
trifecta = "guard"
budgets = [
  {{ tools = ["shop/pay", "twin/pay"], window = "1h", max_total = {{ amount = 1000 }} }},
  {{ tools = ["shop/tip", "twin/tip"], window = "1h", max_calls = 1 }},
]
"""
HISTORIES = """
[refunds]
tools = ["shop/refund", "twin/refund"]
per = "user"
sum = "amount"
window = "1h"

[votes]
tools = ["shop/vote"]
per = "everyone"
window = "1h"
"""
RULES = """
permit (principal == Agent::"helper", action, resource);

forbid (principal, action in [Action::"shop/banned", Action::"twin/banned"], resource);

@id("not-to-mallory")
forbid (principal is User, action in [PAYING], resource)
when { context.input has to && context.input.to == "mallory" };

@id("not-to-eve")
forbid (principal is Agent, action in [PAYING], resource)
when { context.input has to && context.input.to == "eve" };

@id("helper-not-to-bob")
forbid (principal == Agent::"helper", action in [PAYING], resource)
when { context.input has to && context.input.to == "bob" };

@id("overflows")
forbid (principal is Agent, action in [PAYING], resource)
when { context.input has to && context.input.to == "error" && context.input has amount
       && context.input.amount * 9223372036854775807 < 0 };

@id("large-payments-wait")
forbid (principal is Agent, action in [PAYING], resource)
when { context.input has amount && context.input.amount > 500 }
unless { context.approved };

@id("refund-cap")
forbid (principal is Agent, action in [Action::"shop/refund", Action::"twin/refund"], resource)
when { context.history.refunds.new_sum > 100 };

@id("offer-cap")
forbid (principal is Agent, action in [Action::"shop/offer", Action::"twin/offer"], resource)
when { context.input has amount && context.input.amount.greaterThan(decimal("9.5")) };
""".replace(
    "PAYING",
    ", ".join(
        f'Action::"{backend}/{name}"'
        for backend in ["shop", "twin"]
        for name in ["pay", "refund", "look", "sync"]
    ),
)
LIMITS = """
[limits]
arguments_bytes = 1000
entities_bytes = 1000
json_depth = 8
json_containers = 20
unsettled = 2
"""


def set_up(perpro):
    tools = ""
    for name, settings in TOOLS.items():
        common = {"scope": "tools", "risk": "write", "log_arguments": "all"}
        settings = common | {"input_schema": json.dumps(AMOUNT)} | settings
        if name == "refund":
            settings["input_schema"] = json.dumps(AMOUNT | {"required": ["amount"]})
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
        tools += f"[tools.{name}]\n{''.join(lines)}"
    files = {
        "backends/twin.toml": f"secret_sha256 = []\n{tools}",
        "history.toml": HISTORIES,
        "rules.cedar": RULES,
    }
    use_backend(perpro, "shop", OBSERVE + tools, files)
    (perpro.folder / "secrets/assistant").unlink()
    agents = [
        f"[agents.{name}]{AGENT.format(hash=perpro.add_secret(name))}"
        for name in ["assistant", "helper"]
    ]
    (perpro.folder / "policies/agents.toml").write_text("".join(agents))
    perpro.append(
        "policies/rules.cedar",
        'permit (principal in Group::"supervisors", action == Action::"approve", resource);',
    )
    perpro.append("perpro.toml", LIMITS)
    replace(perpro.folder / "perpro.toml", 'decision_log = "all"', 'decision_log = "changes"')


def client_on(engine, binary, folder):
    perpro = Perpro(binary, folder / "perpro")
    set_up(perpro)
    with new_ledger(engine, folder) as ledger:
        replace(perpro.folder / "perpro.toml", "sqlite:perpro.db", ledger.url)
        with serving(perpro) as client:
            yield client


@pytest.fixture(scope="module")
def sqlite(binary, tmp_path_factory):
    yield from client_on("sqlite", binary, tmp_path_factory.mktemp("sqlite"))


@pytest.fixture(scope="module")
def postgres(binary, tmp_path_factory):
    yield from client_on("postgres", binary, tmp_path_factory.mktemp("postgres"))


@pytest.fixture
def client(request):
    return request.getfixturevalue(getattr(request, "param", "sqlite"))


on_both_engines = pytest.mark.parametrize("client", ["sqlite", "postgres"], indirect=True)


class Task:
    """One delegation for both backends, by default of a user whom nothing else has used."""

    def __init__(self, client, user=None, *, agent="assistant", limit=None, **fields):
        self.client = client
        self.user = user or f"user-{secrets.token_hex(4)}"
        self.agent = agent
        subject = user_token(client.perpro, self.user, ["staff"], "tools admin")
        if limit:
            fields["authorization_details_json"] = json.dumps([{"type": "tool_call", **limit}])
        issued = self._exchange(subject, ["shop", "twin"], **fields)
        self.id = issued["delegation_id"]
        self.tokens = {
            backend: self._exchange(issued["access_token"], [backend])["access_token"]
            for backend in ["shop", "twin"]
        }

    def _exchange(self, token, audience, **fields):
        fields |= {"subject_token": token, "audience": audience}
        return self.client.call("TokenService/ExchangeToken", self.agent, fields)

    def authorize(self, name, arguments=None, *, key=None, backend="shop", **fields):
        """`arguments` that are a text are sent as they are."""
        call = {
            "token": self.tokens[backend],
            "tool": name,
            "arguments_json": arguments
            if isinstance(arguments, str)
            else json.dumps(arguments or {}),
            "idempotency_key": uuid.uuid4().hex if key is None else key,
        }
        return self.client.call("AuthorizationService/Authorize", backend, call | fields)

    def report(self, reply, outcome="SUCCEEDED", backend="shop"):
        fields = {"attempt_id": reply["attempt_id"], "outcome": f"OUTCOME_{outcome}"}
        fields["result_json"] = '{"receipt": 7}' if outcome == "SUCCEEDED" else ""
        self.client.call("AuthorizationService/CompleteAttempt", backend, fields)

    def answer(self, *call, **options):
        return answer(self.authorize(*call, **options))

    def observed(self, *call, **options):
        """What would have stopped a call, which must be allowed and logged."""
        reply = self.authorize(*call, **options)
        assert answer(reply) == "allow", reply
        return entry_of(self.client, reply).get("observed")


def admin(client, method, **fields):
    return client.call(f"AdminService/{method}", "admin", fields)


def entry_of(client, reply):
    def read():
        return admin(client, "ReadLog", id=reply["decision_id"]).get("entries_json")

    return json.loads(eventually(read, "the entry")[0])


@contextmanager
def published(client, name, old, new):
    """Has the server use an edited bundle until the block ends."""

    def publish(old, new):
        before = admin(client, "GetStatus")["bundle"]["hash"]
        replace(client.perpro.folder / "policies" / name, old, new)
        eventually(lambda: admin(client, "GetStatus")["bundle"]["hash"] != before, "the reload")

    publish(old, new)
    try:
        yield
    finally:
        publish(new, old)


@pytest.fixture
def task(client):
    return Task(client)


# Each has the calls that come first, the call, its key if it is not a fresh one, and its problem.
ONLY_OBSERVED = {
    "a wrong type": ([], ("pay", {"amount": 1, "to": 7}), None, "invalid-arguments"),
    "an undeclared name": ([], ("pay", {"amount": 1, "too": "x"}), None, "invalid-arguments"),
    "a read's schema": ([], ("look", {"to": 7}), None, "invalid-arguments"),
    "a number that no policy can read": (
        [],
        ("offer", {"amount": 0.00001}),
        None,
        "invalid-arguments",
    ),
    "an amount that no history can add": (
        [],
        ("refund", {"amount": -1}),
        None,
        "invalid-arguments",
    ),
    "the user's policy": ([], ("pay", {"amount": 1, "to": "mallory"}), None, "user-not-permitted"),
    "the agent's policy": ([], ("pay", {"amount": 1, "to": "eve"}), None, "agent-not-permitted"),
    "a read's policy": ([], ("look", {"to": "eve"}), None, "agent-not-permitted"),
    "a policy's error": ([], ("pay", {"amount": 2, "to": "error"}), None, "policy-error"),
    "a policy on a history": (
        [("refund", {"amount": 60})],
        ("refund", {"amount": 41}),
        None,
        "agent-not-permitted",
    ),
    "a budget's total": (
        [("pay", {"amount": 500}), ("pay", {"amount": 500})],
        ("pay", {"amount": 1}),
        None,
        "budget-exhausted",
    ),
    "a budget's calls": ([("tip", {})], ("tip", {}), None, "budget-exhausted"),
    "a budget without its amount": ([], ("pay", {}), None, "limit-exceeded"),
    "a budget and a negative amount": ([], ("pay", {"amount": -5}), None, "limit-exceeded"),
    "a policy's approval": ([], ("pay", {"amount": 501}), None, "approval-required"),
    "a read's approval": ([], ("look", {"amount": 501}), None, "approval-required"),
    "an irreversible tool": ([], ("delete", {}), None, "approval-required"),
    "the trifecta guard": (
        [("read_secrets", {}), ("read_inbox", {})],
        ("send", {}),
        None,
        "approval-required",
    ),
    "the repeat guard": ([("once", {})], ("once", {}), None, "approval-required"),
    "an unknown tool": ([], ("launch", {}), None, "unknown-tool"),
    "a missing key": ([], ("pay", {"amount": 1}), "", "idempotency-key-required"),
    # Where several apply.
    "an unknown tool before a key": ([], ("launch", {}), "", "unknown-tool"),
    "the schema before a policy": ([], ("pay", {"to": "eve", "x": 1}), "", "invalid-arguments"),
    "a policy before all that follows": (
        [],
        ("pay", {"amount": 5000, "to": "eve"}),
        "",
        "agent-not-permitted",
    ),
    "a history's policy before a key": ([], ("refund", {"amount": 101}), "", "agent-not-permitted"),
    "a key before a budget": ([], ("pay", {"amount": 5000}), "", "idempotency-key-required"),
    "a whole budget before approval": ([], ("pay", {"amount": 1001}), None, "limit-exceeded"),
    "a spent budget before approval": (
        [("pay", {"amount": 500})],
        ("pay", {"amount": 501}),
        None,
        "budget-exhausted",
    ),
}


@pytest.mark.parametrize("case", ONLY_OBSERVED)
@on_both_engines
def test_a_call_is_allowed_and_logged_with_the_problem_that_it_would_get(client, case):
    earlier, call, key, problem = ONLY_OBSERVED[case]
    enforced, observed = Task(client), Task(client)
    for it in earlier:
        assert enforced.answer(*it, backend="twin") == "allow"
        assert observed.answer(*it) == "allow"

    assert enforced.answer(*call, key=key, backend="twin") == problem
    reply = observed.authorize(*call, key=key)

    entry = entry_of(client, reply)
    assert (answer(reply), entry["result"], entry["observed"]) == ("allow", "allow", problem)
    assert "problem" not in entry
    assert "approval_id" not in entry


def test_a_call_that_nothing_would_stop_is_as_any_other(client, task):
    unlogged = task.authorize("look")

    assert task.observed("pay", {"amount": 1}) is None
    assert task.observed("sync", key="") is None
    # The queue keeps its order, so the first read would be there by now.
    assert task.observed("look", {"to": "eve"}) == "agent-not-permitted"
    assert "entries_json" not in admin(client, "ReadLog", id=unlogged["decision_id"])


def test_the_entry_names_the_policy_and_nobody_is_asked(client, task):
    entry = entry_of(client, task.authorize("pay", {"amount": 501}))
    assert task.observed("once") is None
    assert task.observed("once") == "approval-required"

    assert (entry["verdict"], entry["policies"]) == ("approval-required", ["large-payments-wait"])
    assert task.user not in client.approvals("list", "--json")
    task.authorize("delete", backend="twin")
    assert task.user in client.approvals("list", "--json")


@on_both_engines
def test_an_unknown_tool_is_a_write_whose_arguments_are_not_logged(client, task):
    reply = task.authorize("launch", {"password": "hunter2"}, key="k")

    assert "hunter2" not in json.dumps(entry_of(client, reply))
    assert task.answer("launch", {"password": "hunter2"}, key="k") == "in-progress"
    task.report(reply)
    assert task.answer("launch", {"password": "hunter2"}, key="k") == "replay"
    assert task.answer("land", {"password": "hunter2"}, key="k") == "idempotency-key-reused"


@pytest.mark.parametrize("name", ["a\0b", "*", "../twin/pay", "\x1b[2J\u202e", "é" * 120])
@on_both_engines
def test_an_unknown_tool_with_an_odd_name_is_recorded_as_it_is(client, task, name):
    reply = task.authorize(name, key="k")
    task.report(reply)

    assert entry_of(client, reply)["tool"] == f"shop/{name}"
    assert task.answer(name, key="k") == "replay"


@pytest.mark.parametrize("name", ["", "x" * 300])
def test_what_is_no_name_is_no_tool(task, name):
    assert task.answer(name) == "unknown-tool"


@on_both_engines
def test_each_call_without_a_key_is_one_of_its_own(task):
    first = task.authorize("pay", {"amount": 1}, key="")
    second = task.authorize("pay", {"amount": 1}, key="")
    task.report(first)
    task.report(second, "UNKNOWN")

    assert first["attempt_id"] != second["attempt_id"]
    assert task.answer("pay", {"amount": 1}, key="") == "allow"


@on_both_engines
def test_a_repeated_request_without_a_key_gets_its_attempt_and_spends_once(task):
    own = {"key": "", "attempt_id": uuid.uuid4().hex}

    replies = [task.authorize("pay", {"amount": 500}, **own) for _ in range(2)]

    assert [it["attempt_id"] for it in replies] == [own["attempt_id"]] * 2
    assert task.answer("pay", {"amount": 500}, backend="twin") == "allow"
    with pytest.raises(grpc.RpcError, match="attempt_id has been used"):
        task.authorize("pay", {"amount": 2}, **own)


def test_a_call_that_breaks_its_schema_gets_its_arguments_back(task):
    reply = task.authorize("pad", {"a": 1, "c": [2]}, return_arguments=True)

    assert json.loads(reply["arguments_json"]) == {"a": 1, "b": "x" * 900, "c": [2]}


@on_both_engines
def test_observed_calls_add_to_exposure(task):
    assert task.observed("read_secrets", {"to": 7}) == "invalid-arguments"
    assert task.answer("send", backend="twin") == "allow"
    assert task.observed("read_inbox", {"to": 7}) == "invalid-arguments"

    assert task.answer("send", backend="twin") == "approval-required"


@pytest.mark.parametrize("fault", [{"to": "eve"}, {"to": 7}, {"to": "error"}])
@pytest.mark.parametrize(
    ("name", "amount", "problem"),
    [("pay", 600, "budget-exhausted"), ("refund", 60, "agent-not-permitted")],
)
@on_both_engines
def test_observed_calls_add_to_budgets_and_histories_until_not_executed(
    task, fault, name, amount, problem
):
    def probe():
        return task.answer(name, {"amount": amount * 2 // 3 + 1}, backend="twin")

    reply = task.authorize(name, {"amount": amount} | fault)

    assert probe() == problem
    task.report(reply, "NOT_EXECUTED")
    assert probe() == "allow"


@on_both_engines
def test_a_history_counts_each_observed_call_once(client, task):
    for key in ["a", "a", "b", ""]:
        task.authorize("refund", {"amount": 200}, key=key)

    entry = entry_of(client, task.authorize("refund", {"amount": 1}))

    assert entry["history"]["refunds"]["new_sum"] == 601


@pytest.mark.parametrize("amount", ["1001", "9" * 100])
@on_both_engines
def test_an_amount_above_the_whole_budget_is_spent_and_can_be_given_back(task, amount):
    assert task.answer("pay", {"amount": 500}) == "allow"
    reply = task.authorize("pay", f'{{"amount": {amount}}}')

    assert task.answer("pay", {"amount": 1}, backend="twin") == "budget-exhausted"
    task.report(reply, "NOT_EXECUTED")
    assert task.answer("pay", {"amount": 500}, backend="twin") == "allow"
    assert task.answer("pay", {"amount": 1}, backend="twin") == "budget-exhausted"


def test_a_negative_amount_gives_no_budget_back(task):
    for amount in [1000, -1000]:
        assert task.answer("pay", {"amount": amount}) == "allow"

    assert task.answer("pay", {"amount": 1}, backend="twin") == "budget-exhausted"


# Each takes another way through the checks, and none may get past what is enforced.
WAYS = [
    ("pay", {"amount": 1}, None),
    ("pay", {"amount": 1, "to": 7}, None),
    ("pay", {"amount": 1, "to": "eve"}, None),
    ("pay", {"amount": 2, "to": "error"}, None),
    ("pay", {"amount": 5000}, None),
    ("pay", {"amount": 1}, ""),
    ("refund", {"amount": 101}, None),
    ("refund", {"amount": -1}, None),
    ("look", {"to": "eve"}, None),
    ("look", {"to": 7}, None),
    ("launch", {}, None),
    ("launch", {}, ""),
]


def answers(task, ways=WAYS, **options):
    return {task.answer(name, arguments, key=key, **options) for name, arguments, key in ways}


def test_tokens_are_enforced(task):
    for token in ["", "nonsense", task.tokens["twin"], task.tokens["shop"][:-8] + "A" * 8]:
        assert answers(task, token=token) == {"invalid-token"}


def test_expiry_is_enforced(client):
    task = Task(client, ttl="2s")

    eventually(lambda: task.answer("look") != "allow", "the token's end")

    assert answers(task) == {"token-expired"}


@pytest.mark.parametrize("target", ["delegation_id", "user", "token"])
@on_both_engines
def test_revocations_are_enforced(client, task, target):
    names = {"delegation_id": task.id, "user": task.user, "token": task.tokens["shop"]}
    assert answers(task) == {"allow"}

    admin(client, "Revoke", **{target: names[target]})

    assert answers(task) == {"token-revoked"}


def test_scope_is_enforced(client):
    task = Task(client, scope="admin")
    declared = [way for way in WAYS if way[0] in TOOLS]

    assert answers(task, declared) == {"insufficient-scope"}
    assert task.answer("administer") == "allow"


def test_an_agent_that_has_lost_the_backend_is_refused(client, task):
    with published(client, "agents.toml", '["shop", "twin"]', '["twin"] # alone'):
        assert answers(task) <= {"insufficient-scope", "unknown-tool", "token-revoked"}


@pytest.mark.parametrize("scope", ["all", "backend", "agent", "user", "tool"])
def test_pauses_are_enforced(client, task, scope):
    names = {"all": True, "backend": "shop", "agent": "assistant", "user": task.user}
    target = {scope: names.get(scope, "shop/pay")}
    ways = [way for way in WAYS if scope != "tool" or way[0] == "pay"]

    admin(client, "Pause", reason="A test", **target)
    try:
        assert answers(task, ways) == {"paused"}
    finally:
        admin(client, "Resume", **target)


def test_a_delegation_reaches_only_the_tools_that_its_limits_list(client):
    task = Task(client, limit={"actions": ["shop/tip"]})

    assert answers(task) == {"limit-exceeded"}
    assert task.answer("tip") == "allow"


@pytest.mark.parametrize("bound", [{"max": {"amount": 5}}, {"max_total": {"amount": 5}}])
@pytest.mark.parametrize("name", ["pay", "refund", "look"])
def test_no_spelling_gets_past_a_delegations_bound(client, name, bound):
    task = Task(client, limit={"actions": [f"shop/{name}"], **bound})

    for amount in ["6", "5.00001", "1e3", "1e300", "-1", '"6"', "null", "true", "[6]", "[3, 3]"]:
        assert task.answer(name, f'{{"amount": {amount}}}') == "limit-exceeded", amount
    assert task.answer(name, {"Amount": 6}) == "limit-exceeded"
    assert task.answer(name, '{"amount": 1, "amount": 6}') == "invalid-arguments"
    assert task.answer(name, {"amount": 5, "to": 7}) == "allow"


def test_no_spelling_gets_past_a_delegations_choices(client):
    task = Task(client, limit={"actions": ["shop/tip"], "one_of": {"to": ["bob"]}})

    for to in ["eve", None, ["bob", "eve"], [], {"name": "bob"}, 7]:
        assert task.answer("tip", {"to": to}) == "limit-exceeded", to
    assert task.answer("tip") == "limit-exceeded"
    assert task.answer("tip", {"to": "bob"}) == "allow"


@pytest.mark.parametrize("bound", [{"max_calls": 2}, {"max_total": {"amount": 2400}}])
@pytest.mark.parametrize("name", ["pay", "refund", "look"])
@on_both_engines
def test_observed_calls_use_up_a_delegations_totals(client, name, bound):
    task = Task(client, limit={"actions": [f"shop/{name}"], **bound})

    for to in ["eve", 7]:
        assert task.answer(name, {"amount": 1200, "to": to}, key="") == "allow"

    for to in ["bob", "eve", 7]:
        assert task.answer(name, {"amount": 1, "to": to}) == "limit-exceeded"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "invalid-arguments"),
        ("[]", "invalid-arguments"),
        ("null", "invalid-arguments"),
        ('"text"', "invalid-arguments"),
        ('{"to": "bob", "to": "eve"}', "invalid-arguments"),
        (json.dumps({"to": "x" * 1000}), "too-large"),
        ('{"to": ' + "[" * 9 + "]" * 9 + "}", "too-large"),
        (json.dumps({"to": [[]] * 21}), "too-large"),
    ],
    ids=["broken", "list", "null", "text", "twice", "bytes", "depth", "containers"],
)
def test_arguments_that_are_too_large_or_no_object_are_refused(task, text, problem):
    ways = [(name, text, key) for name in ["pay", "refund", "look", "launch"] for key in [None, ""]]

    assert answers(task, ways) == {problem}


@pytest.mark.parametrize("fault", [{}, {"undeclared": 1}])
def test_the_size_limit_counts_defaults(task, fault):
    assert task.answer("pad", {"a": "x" * 200} | fault) == "too-large"


def test_a_key_that_is_too_long_is_refused(task):
    ways = [(name, arguments, "k" * 256) for name, arguments, _ in WAYS if name != "look"]

    assert answers(task, ways) == {"idempotency-key-required"}


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        ("{", grpc.StatusCode.INVALID_ARGUMENT),
        ('[{"uid": {"type": "User", "id": "root"}}]', grpc.StatusCode.INVALID_ARGUMENT),
        (" " * 1001, grpc.StatusCode.RESOURCE_EXHAUSTED),
    ],
    ids=["broken", "of a user", "large"],
)
def test_facts_must_be_readable(task, facts, code):
    for name, arguments, key in WAYS:
        with pytest.raises(grpc.RpcError) as refused:
            task.authorize(name, arguments, key=key, entities_json=facts)
        assert refused.value.code() == code


def test_the_bounds_of_histories_are_enforced(client):
    """A row drops a set of more than 32 users while no policy reads it."""
    for _ in range(33):
        task = Task(client)
        assert task.answer("vote") == "allow"
    policy = """forbid (principal, action == Action::"shop/vote", resource)
        when { context.history.votes.users.contains(context.user) }; @id("offer-cap")"""

    with published(client, "rules.cedar", '@id("offer-cap")', policy):
        assert task.answer("vote") == "limit-exceeded"


@pytest.mark.parametrize("way", [it for it in WAYS if it[0] != "look" and it[2] is None], ids=str)
@on_both_engines
def test_records_are_enforced(task, way):
    call = way[:2]
    reply = task.authorize(*call, key="k")

    assert task.answer(*call, key="k") == "in-progress"
    assert task.answer(call[0], {"amount": 3}, key="k") == "idempotency-key-reused"
    task.report(reply, "UNKNOWN")
    assert task.answer(*call, key="k") == "outcome-unknown"
    task.report(reply)
    assert task.authorize(*call, key="k")["result_json"] == '{"receipt": 7}'


def test_a_replay_needs_the_scope_of_its_call(client, task):
    task.report(task.authorize("administer", {"to": 7}, key="k"))

    narrow = Task(client, task.user, scope="tools")

    assert narrow.answer("administer", {"to": 7}, key="k") == "insufficient-scope"
    assert narrow.answer("launch", key="k") == "insufficient-scope"


@on_both_engines
def test_the_limit_on_unknown_outcomes_is_enforced(task):
    for _ in range(2):
        task.report(task.authorize("launch", key=""), "UNKNOWN")

    assert answers(task, [it for it in WAYS if it[0] != "look"]) == {"too-many-unsettled"}


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("pay", {"amount": 1}, "replay"),
        ("pay", {"amount": 1, "to": "bob"}, "agent-not-permitted"),
        ("refund", {"amount": 1, "to": "bob"}, "agent-not-permitted"),
        ("pay", {"amount": 1, "to": "mallory"}, "user-not-permitted"),
        ("pay", {"amount": 2, "to": "error"}, "policy-error"),
        ("pay", {"amount": 1, "to": "bob", "x": 1}, "invalid-arguments"),
        ("launch", {}, "unknown-tool"),
    ],
)
@on_both_engines
def test_another_agent_is_told_of_a_call_only_if_policy_lets_it(
    client, task, name, arguments, told
):
    helper = Task(client, task.user, agent="helper")
    reply = task.authorize(name, arguments, key="k")

    assert helper.answer(name, arguments, key="k") == ("in-progress" if told == "replay" else told)
    task.report(reply)
    second = helper.authorize(name, arguments, key="k")
    assert (answer(second), "result_json" in second) == (told, told == "replay")
    assert helper.answer(name, arguments) == "allow"


@on_both_engines
def test_another_agent_takes_over_only_if_policy_lets_it(client, task):
    task.report(task.authorize("sync", {"to": "bob"}, key="k"), "UNKNOWN")
    helper = Task(client, task.user, agent="helper")

    assert helper.answer("sync", {"to": "bob"}, key="k") == "agent-not-permitted"
    assert task.answer("sync", {"to": "bob"}, key="k") == "allow"


def test_another_agent_is_told_nothing_beyond_its_delegations_limits(client, task):
    task.report(task.authorize("pay", {"amount": 9}, key="k"))
    limit = {"actions": ["shop/pay"], "max": {"amount": 5}}

    helper = Task(client, task.user, agent="helper", limit=limit)

    assert helper.answer("pay", {"amount": 9}, key="k") == "limit-exceeded"


@on_both_engines
def test_open_calls_outlast_a_change_of_mode(client, task):
    denied, unknown = ("pay", {"amount": 600, "to": "eve"}), ("launch", {})
    running = [task.authorize(*call, key=call[0]) for call in [denied, unknown]]
    keyless = task.authorize("tip", key="")

    with published(client, "backends/shop.toml", OBSERVE, ENFORCE):
        assert task.answer(*denied) == "agent-not-permitted"
        assert task.answer("pay", {"amount": 401}) == "budget-exhausted"
        for call, reply in zip([denied, unknown], running, strict=True):
            assert task.answer(*call, key=call[0]) == "in-progress"
            extension = {"attempt_id": reply["attempt_id"]}
            client.call("AuthorizationService/ExtendAttempt", "shop", extension)
            task.report(reply)
            assert task.answer(*call, key=call[0]) == "replay"
        task.report(keyless, "NOT_EXECUTED")
        assert task.answer("tip") == "allow"
        held = task.authorize("delete", key="held")["problem"]["approval_id"]
        assert client.perpro.samples("perpro_backend_observing", backend="shop") == [0]
        assert "observing_backends" not in admin(client, "GetStatus")

    reply = task.authorize("delete", key="held")
    assert entry_of(client, reply)["observed"] == "approval-required"
    task.report(reply)
    client.approvals("approve", held)
    assert task.answer("delete", key="held") == "replay"


def test_lists_include_the_tools_that_only_policy_rules_out(client):
    task = Task(client, scope="tools")

    def listed(backend):
        fields = {"token": task.tokens[backend]}
        return {
            it["name"] for it in client.call("TokenService/ListTools", backend, fields)["tools"]
        }

    assert listed("shop") == set(TOOLS) - {"administer"}
    assert listed("twin") == set(TOOLS) - {"administer", "banned"}


@pytest.mark.parametrize("command", ["check", "status"])
def test_commands_show_which_backends_only_observe(client, command):
    text = client.perpro.run(command)

    assert "backend shop only observes" in text
    assert "twin only observes" not in text
    assert json.loads(client.perpro.run(command, "--json"))["observing"] == ["shop"]


def test_metrics_show_who_observes_and_count_what_was_let_through(client, task):
    def counted():
        labels = {"backend": "shop", "problem": "user-not-permitted"}
        return sum(client.perpro.samples("perpro_observed_calls_total", **labels))

    before = counted()
    arguments = {"amount": 1, "to": "mallory"}
    task.authorize("look", arguments)
    task.report(task.authorize("pay", arguments, key="k"))
    task.authorize("pay", arguments, key="k")
    task.authorize("pay", arguments, backend="twin")

    assert counted() == before + 2
    assert client.perpro.samples("perpro_backend_observing", backend="shop") == [1]
    assert client.perpro.samples("perpro_backend_observing", backend="twin") == [0]


def test_the_log_counts_observed_calls_as_the_docs_say(client, task):
    for arguments in [{"to": "eve"}, {"to": "eve"}, {"to": 7}, {}]:
        task.authorize("sync", arguments)

    counts = client.perpro.run(
        "log", "--user", task.user, "--observed", "--count-by", "tool,observed,policy"
    )

    assert [line.split()[:3] for line in counts.splitlines()[1:]] == [
        ["2", "shop/sync", "agent-not-permitted"],
        ["1", "shop/sync", "invalid-arguments"],
    ]
    assert "not-to-eve" in counts.splitlines()[1]


def test_commands_that_judge_give_the_verdict_as_if_it_were_enforced(client, task):
    perpro = client.perpro
    reply = task.authorize("sync", {"to": "eve"})
    call = ["--user=u", "--group=staff", "--agent=assistant", "--tool=shop/sync"]

    explained = perpro.run("explain", *call, '--arguments={"to": "eve"}')
    logged = perpro.run("explain", "--decision", reply["decision_id"])
    report = json.loads(perpro.run("backtest", "policies", "--user", task.user, "--json"))

    assert explained.startswith("agent-not-permitted\n")
    assert "observe mode let it through despite: agent-not-permitted" in logged
    assert "Judged again by the same bundle: agent-not-permitted" in logged
    assert (report["calls"], report["unchanged"]) == (1, 1)


def test_a_bundles_tests_expect_the_verdict_as_if_it_were_enforced(perpro):
    set_up(perpro)
    case = """[[test]]
        name = "eve is refused"
        user = "alice"
        groups = ["staff"]
        agent = "assistant"
        tool = "shop/sync"
        arguments = { to = "eve" }
        expect = "agent-not-permitted"
    """
    perpro.append("policies/tests/shop.toml", case)

    assert json.loads(perpro.run("test", "--json"))["ok"]
    replace(perpro.folder / "policies/tests/shop.toml", "agent-not-permitted", "allow")
    assert "eve is refused" in perpro.refusal("test")


def test_a_misspelt_mode_is_an_error(perpro):
    replace(perpro.folder / "policies/backends/orders.toml", "secret", 'mode = "observed"\nsecret')

    assert "observe" in perpro.refusal("check").replace("observed", "")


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
