"""The runtime's and the approver's routes in plain JSON, and the lines of docs/http.md."""

import json
import re
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.json_routes import APPROVE, REJECT, Routes, body_of, extend_bundle, refund
from support.perpro import Perpro
from support.system import PATIENCE, REPOSITORY, environment, require


@pytest.fixture(scope="module")
def routes(binary, tmp_path_factory):
    perpro = Perpro(binary, tmp_path_factory.mktemp("routes") / "perpro")
    extend_bundle(perpro)
    with perpro.serving():
        yield Routes(perpro)


@pytest.fixture(scope="module")
def pending(routes):
    """The path of an approval that no test settles."""
    return routes.hold()


def grpcurl(routes, method, who, **fields):
    """The reply, or the status of an error, with the proto's field names."""
    options = ["-plaintext", "-emit-defaults", "-format-error", "-H", f"authorization: {who}"]
    target = [routes.perpro.address, f"perpro.v1.{method}"]
    command = [require("grpcurl"), *options, "-d", json.dumps(fields), *target]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    return json.loads(done.stdout or done.stderr, object_hook=as_json_route)


def as_json_route(message):
    """The routes leave out an unset message, and write a count as a number."""
    members = {}
    for name, value in message.items():
        if value is not None:
            is_count = name in ("count", "succeeded", "running")
            members[re.sub("([A-Z])", r"_\1", name).lower()] = int(value) if is_count else value
    return members


def exact(reply):
    """Proto's JSON pads a time's fraction with zeros."""
    return json.loads(re.sub(r"\.?0*Z(?=\")", "Z", json.dumps(reply)))


def grpc_problem(status):
    [problem] = [it for it in status["details"] if it.pop("@type").endswith("perpro.v1.Problem")]
    return {name: value for name, value in problem.items() if value or value is False}


def refusal(response):
    """The status and the problem's name."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["type"].removeprefix("urn:perpro:problem:")


def id_of(path):
    return path.rsplit("/", 1)[1]


def state(response):
    return body_of(response)["approval"]["state"].removeprefix("APPROVAL_STATE_").lower()


def names(response):
    return [f"{tool['backend']}/{tool['name']}" for tool in body_of(response)["tools"]]


def test_tools_are_listed_as_over_grpc(routes):
    token = routes.token(audience=["orders", "mail"], scope="orders:write mail:read")

    for who, expected in [
        (routes.agent, ["mail/read_inbox", "orders/cancel_order", "orders/refund_order"]),
        (routes.workload, ["mail/read_inbox", "orders/cancel_order", "orders/refund_order"]),
        (routes.backend, ["orders/cancel_order", "orders/refund_order"]),
    ]:
        response = routes.post("/v1/tools", who, token=token)
        assert names(response) == expected
        assert response.json() == grpcurl(routes, "TokenService/ListTools", who, token=token)
        assert response.headers["cache-control"] == "no-store"


def test_a_backend_lists_its_declared_tools_without_a_token(routes):
    response = routes.post("/v1/tools", routes.backend, declared=True)

    assert names(response) == ["orders/cancel_order", "orders/get_order", "orders/refund_order"]
    over_grpc = grpcurl(routes, "TokenService/ListTools", routes.backend, declared=True)
    assert response.json() == over_grpc


def test_a_listing_is_refused_as_over_grpc(routes):
    token, revoked = routes.token(), routes.token()
    body_of(routes.form("/oauth/revoke", routes.agent, token=revoked))

    for who, fields, expected in [
        (routes.basic("refund-bot"), {"token": token}, (403, "forbidden")),
        (routes.basic("mail"), {"token": token}, (403, "forbidden")),
        (routes.basic("admin"), {"token": token}, (401, "unauthenticated")),
        (routes.agent, {"token": revoked}, (401, "token-revoked")),
        (routes.agent, {"token": routes.user_token}, (401, "invalid-token")),
        (routes.agent, {"declared": True}, (403, "forbidden")),
        (routes.backend, {"declared": False}, (401, "invalid-token")),
        (routes.backend, {"declared": True, "token": token}, (400, "invalid-request")),
    ]:
        response = routes.post("/v1/tools", who, **fields)
        assert refusal(response) == expected
        status = grpcurl(routes, "TokenService/ListTools", who, **fields)
        assert response.json() == grpc_problem(status)


def test_an_approval_reads_as_over_grpc_in_each_state(routes):
    token, arguments = routes.token(), refund(100)
    routes.authorize(token, arguments)
    repeat, large = routes.hold(token, arguments, "again"), routes.hold(token)

    def read(path):
        reply = body_of(routes.get(path, routes.agent))
        method = "ApprovalService/GetApproval"
        assert exact(reply) == exact(grpcurl(routes, method, routes.agent, approval_id=id_of(path)))
        return reply["approval"]

    assert read(repeat)["earlier_calls"]["running"] == 1
    assert read(large)["state"] == "APPROVAL_STATE_PENDING"
    decided = body_of(routes.post(f"{large}/decide", routes.supervisor, **APPROVE, standing=True))
    assert read(large) == decided["approval"]
    assert "standing_end_time" in decided["approval"]
    routes.post(f"{repeat}/decide", routes.supervisor, **APPROVE)
    assert body_of(routes.authorize(token, arguments, "again"))["decision"] == "DECISION_ALLOW"
    assert read(repeat)["state"] == "APPROVAL_STATE_USED"


def test_a_rejection_answers_as_over_grpc_and_reaches_the_agent(routes):
    token, arguments = routes.token(), refund(6000)
    path = routes.hold(token, arguments, "rejected")
    verdict = REJECT | {"comment": "Déjà remboursé"}

    response = routes.post(f"{path}/decide", routes.supervisor, **verdict)

    def over_grpc(**fields):
        method = "ApprovalService/DecideApproval"
        return grpcurl(routes, method, routes.supervisor, approval_id=id_of(path), **fields)

    assert state(response) == "rejected"
    assert exact(response.json()) == exact(over_grpc(**verdict))
    retried = body_of(routes.authorize(token, arguments, "rejected"))
    assert "Déjà remboursé" in retried["problem"]["detail"]
    conflict = routes.post(f"{path}/decide", routes.supervisor, **APPROVE)
    assert refusal(conflict) == (409, "approval-conflict")
    assert conflict.json() == grpc_problem(over_grpc(**APPROVE))


def test_pages_of_approvals_are_those_of_grpc(routes):
    held = [id_of(routes.hold()) for _ in range(3)]
    listed = []
    query = {"page_size": 2, "page_token": ""}

    while not listed or query["page_token"]:
        page = body_of(routes.get("/v1/approvals", routes.supervisor, **query))
        over_grpc = grpcurl(routes, "ApprovalService/ListApprovals", routes.supervisor, **query)
        assert exact(page) == exact(over_grpc)
        assert len(page["approvals"]) <= 2
        listed += [approval["id"] for approval in page["approvals"]]
        query["page_token"] = page["next_page_token"]

    assert listed[-3:] == held


def test_a_standing_approval_covers_calls_until_it_is_ended(routes):
    token = routes.token()
    path = routes.hold(token)
    routes.post(f"{path}/decide", routes.supervisor, **APPROVE, standing=True)

    def decision():
        return body_of(routes.authorize(token, refund(7000)))["decision"]

    assert refusal(routes.post(f"{path}/end-standing", routes.approver("tess")))[0] == 403
    assert decision() == "DECISION_ALLOW"
    for _ in range(2):
        assert body_of(routes.post(f"{path}/end-standing", routes.supervisor)) == {}
    assert decision() == "DECISION_APPROVAL_REQUIRED"


def test_only_those_whom_policy_lets_approve_can_list_and_decide(routes, pending):
    intern = routes.approver("eve", "interns")
    its_own_user = routes.approver("alice")
    runtimes_token = routes.bearer("sam", "--group", "supervisors")

    for who in [intern, its_own_user]:
        assert body_of(routes.get("/v1/approvals", who))["approvals"] == []
        assert refusal(routes.post(f"{pending}/decide", who, **APPROVE)) == (403, "forbidden")
    for who in [None, routes.agent, routes.workload, routes.basic("admin"), runtimes_token]:
        for response in [
            routes.get("/v1/approvals", who),
            routes.post(f"{pending}/decide", who, **APPROVE),
            routes.post(f"{pending}/end-standing", who),
        ]:
            assert refusal(response) == (401, "unauthenticated")
            assert response.headers["WWW-Authenticate"] == 'Bearer realm="perpro"'
    assert state(routes.get(pending, routes.agent)) == "pending"


def test_only_its_agent_and_its_approvers_can_read_an_approval(routes, pending):
    for who in [routes.agent, routes.workload, routes.supervisor]:
        assert state(routes.get(pending, who)) == "pending"
    for who, status in [
        (routes.basic("refund-bot"), 403),
        (routes.approver("eve", "interns"), 403),
        (routes.backend, 401),
        (f"Bearer {routes.token()}", 401),
    ]:
        response = routes.get(pending, who, wait=60)
        assert refusal(response)[0] == status
        over_grpc = grpcurl(routes, "ApprovalService/GetApproval", who, approval_id=id_of(pending))
        assert response.json() == grpc_problem(over_grpc)


def test_a_wait_outlasts_the_request_timeout_and_ends_with_the_verdict(perpro):
    with perpro.serving(PERPRO_REQUEST_TIMEOUT="2s"), ThreadPoolExecutor() as pool:
        routes = Routes(perpro)
        path = routes.hold()

        waiting = pool.submit(routes.get, path, routes.agent, wait=86400)
        ran_out = routes.get(path, routes.agent, wait=2.5)

        assert state(ran_out) == "pending"
        assert ran_out.elapsed.total_seconds() > 2
        assert not waiting.done()
        routes.post(f"{path}/decide", routes.supervisor, **APPROVE)
        assert state(waiting.result(PATIENCE / 2)) == "approved"


@pytest.mark.parametrize(
    ("changes", "error", "reason"),
    [
        ({"subject_token": "bad"}, "invalid_request", "subject-token-invalid"),
        ({"scope": "mail:send"}, "invalid_scope", "not-permitted"),
        ({"delegation_id": uuid.UUID(int=1).hex}, "invalid_request", "delegation-ended"),
    ],
    ids=["token", "scope", "delegation"],
)
def test_a_refused_exchange_holds_the_problem_that_grpc_gives(routes, changes, error, reason):
    refused = routes.exchange(**changes).json()

    assert (refused["error"], refused["reason"]) == (error, reason)
    fields = {"subject_token": routes.user_token, "audience": ["orders"]} | changes
    over_grpc = grpc_problem(grpcurl(routes, "TokenService/ExchangeToken", routes.agent, **fields))
    # Each refusal has its own entry in the log.
    assert refused["problem"].keys() == over_grpc.keys()
    assert refused["problem"] | {"instance": ""} == over_grpc | {"instance": ""}


@pytest.mark.parametrize(
    ("path", "status", "name"),
    [
        ("token", 401, "unauthenticated"),
        ("introspect", 401, "unauthenticated"),
        ("revoke", 401, "unauthenticated"),
        ("register", 400, "exchange-refused"),
    ],
)
def test_an_error_of_each_oauth_route_holds_its_problem(routes, path, status, name):
    fields = {"grant_type": "refresh_token", "refresh_token": "bad", "token": "bad"}

    response = routes.form(f"/oauth/{path}", client_id="support-bot", client_secret="no", **fields)

    assert response.status_code == status
    assert response.json()["problem"]["type"] == f"urn:perpro:problem:{name}"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("wait=30s", "number of seconds"),
        ("wait=-1", "number of seconds"),
        ("wait=NaN", "number of seconds"),
        ("wait=0,5", "number of seconds"),
        ("wait=1&wait=2", "twice"),
        ("wiat=1", 'did you mean "wait"'),
    ],
)
def test_a_bad_wait_is_refused_with_its_cause(routes, pending, query, cause):
    response = routes.get(f"{pending}?{query}", routes.agent)

    assert refusal(response) == (400, "invalid-request")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("page_size=1.5", "whole number"),
        ("page_size=-1", "page_size"),
        ("page_token=x", "page token"),
        ("pageSize=1", 'did you mean "page_size"'),
    ],
)
def test_a_bad_page_is_refused_with_its_cause(routes, query, cause):
    response = routes.get(f"/v1/approvals?{query}", routes.supervisor)

    assert refusal(response) == (400, "invalid-request")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "JSON object"),
        (b"[]", "JSON object"),
        (b"verdict=VERDICT_APPROVE", "JSON object"),
        (b'{"comment": "\xe9"}', "UTF-8"),
        (b"{}", "VERDICT_APPROVE or VERDICT_REJECT"),
        (b'{"verdict": "approve"}', "VERDICT_APPROVE or VERDICT_REJECT"),
        (b'{"verdict": "VERDICT_UNSPECIFIED"}', "VERDICT_APPROVE or VERDICT_REJECT"),
        (b'{"verdict": 1}', "must be a string"),
        (b'{"verdict": "VERDICT_REJECT", "verdict": "VERDICT_APPROVE"}', "twice"),
        (b'{"verdict": "VERDICT_APPROVE", "standing": "false"}', "true or false"),
        (b'{"verdict": "VERDICT_APPROVE", "coment": ""}', 'did you mean "comment"'),
        (b'{"verdict": "VERDICT_REJECT", "standing": true}', "only with"),
        pytest.param(
            b'{"verdict": "VERDICT_REJECT", "comment": "%s"}' % (b"x" * 1001), "comment", id="long"
        ),
    ],
)
def test_a_bad_verdict_decides_nothing(routes, pending, body, cause):
    response = routes.send("POST", f"{pending}/decide", routes.supervisor, data=body)

    assert refusal(response) == (400, "invalid-request")
    assert cause in response.json()["detail"]
    assert state(routes.get(pending, routes.agent)) == "pending"


@pytest.mark.parametrize(
    "name", ["unknown", "%00", "%FF", "a%2Fb", pytest.param("x" * 5000, id="long")]
)
def test_an_id_that_names_nothing_is_not_found(routes, name):
    path = f"/v1/approvals/{name}"

    for response in [
        routes.get(path, routes.agent, wait=60),
        routes.post(f"{path}/decide", routes.supervisor, **APPROVE),
        routes.post(f"{path}/end-standing", routes.supervisor),
    ]:
        assert refusal(response) == (404, "not-found")


def documented_lines(perpro, heading):
    """Starts the shell block under a heading of docs/http.md, with this server's address in it."""
    for program in ["curl", "jq"]:
        require(program)
    section = (REPOSITORY / "docs/http.md").read_text().split(f"\n## {heading}\n")[1]
    script = re.search(r"^```sh\n(.*?)^```$", section, flags=re.M | re.S)[1]
    script = 'perpro() { "$BINARY" "$@"; }\n' + script.replace("127.0.0.1:7400", perpro.address)
    return subprocess.Popen(
        [require("timeout"), str(PATIENCE), "bash", "-euo", "pipefail", "-c", script],
        cwd=perpro.folder,
        env=environment(BINARY=str(perpro.binary)),
        stdout=subprocess.PIPE,
        text=True,
    )


def output_of(shell):
    with shell:
        output = shell.stdout.read()
    assert shell.returncode == 0, output
    return output


def test_the_documented_runtime_waits_for_the_documented_approver(perpro):
    with perpro.serving(), documented_lines(perpro, "A runtime") as runtime:
        assert "refund_order" in json.loads(runtime.stdout.readline())
        assert runtime.stdout.readline() == "DECISION_APPROVAL_REQUIRED\n"

        assert output_of(documented_lines(perpro, "An approver")) == "APPROVAL_STATE_APPROVED\n"

        assert output_of(runtime) == "DECISION_ALLOW\n"


def test_the_documented_backend_completes_its_call(routes):
    output = output_of(documented_lines(routes.perpro, "A backend"))

    assert "DECISION_ALLOW" in output
    assert output.endswith("}{}")
    assert "DECISION_REPLAY" in output_of(documented_lines(routes.perpro, "A backend"))


def test_the_documented_line_lists_the_paths(routes):
    output = output_of(documented_lines(routes.perpro, "The OpenAPI document"))

    assert output.split() == sorted(body_of(routes.get("/openapi.json"))["paths"])
