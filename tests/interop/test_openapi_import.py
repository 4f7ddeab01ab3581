"""`perpro import` on OpenAPI documents: written by hand, and by FastAPI."""

import json
import shutil
import subprocess
import tomllib
from typing import Annotated, Literal

import pytest
import yaml
from fastapi import FastAPI, Header, Query, UploadFile
from pydantic import BaseModel, Field

from support.bundle import replace, use_backend
from support.system import PATIENCE, SUITE, environment

SHOP = SUITE / "support/shop.yaml"
BACKEND = "policies/backends/shop.toml"
TEXT = {"type": "string"}
INVALID = "invalid-arguments"
HELD = "approval-required"


def api(operation=None, *, path="/things", version="3.1.0", **schemas):
    """A document with this POST, which is `subject`, and another operation that is always fine."""
    subject = {"operationId": "subject"} | (operation or {})
    return {
        "openapi": version,
        "paths": {path: {"post": subject}, "/ping": {"get": {"operationId": "ping"}}},
        "components": {"schemas": schemas},
    }


def body(schema, media_type="application/json"):
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def parameter(name, place):
    return {"name": name, "in": place, "schema": TEXT}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def record(*required, **properties):
    return {"type": "object", "required": list(required), "properties": properties}


def saved(perpro, document, name="api.json"):
    text = document if isinstance(document, str) else json.dumps(document)
    (perpro.folder / name).write_text(text, encoding="utf-8")
    return name


def imported(perpro, file, *options):
    return json.loads(perpro.run("import", file, "--backend", "shop", "--json", *options))


def install(perpro, file, *options, policies=""):
    """Makes the output the only backend, checks the bundle, and returns what `import` said."""
    result = imported(perpro, file, *options)
    use_backend(perpro, "shop", result["toml"], {"shop.cedar": policies} if policies else {})
    perpro.run("check")
    return result


def tools_of(result):
    return tomllib.loads(result["toml"])["tools"]


def schema_of(result, tool):
    return json.loads(tools_of(result)[tool]["input_schema"])


def judge(perpro, tool, /, **arguments):
    caller = ["--user", "alice", "--group", "staff", "--agent", "assistant"]
    call = ["--tool", f"shop/{tool}", "--arguments", json.dumps(arguments)]
    return perpro.run("explain", *caller, *call).splitlines()[0]


def test_a_document_of_3_0_gives_tools_that_judge_calls(perpro):
    large_refunds = """
    forbid (principal is Agent, action == Action::"shop/orders_refund", resource)
    when { context.input.amount > 5000 };
    """

    result = install(perpro, SHOP, "--trust-annotations", policies=large_refunds)

    assert result["tools"] == ["delete_orders_id", "listOrders", "orders_refund"]
    assert judge(perpro, "listOrders", country="NO", origin="on") == "allow"
    assert judge(perpro, "listOrders", country="DK") == INVALID
    assert judge(perpro, "delete_orders_id", id="7") == HELD
    assert judge(perpro, "delete_orders_id") == INVALID
    line = {"sku": "a", "parts": [{"sku": "b"}]}
    assert judge(perpro, "orders_refund", id="7", amount=1, note=None, line=line) == HELD
    assert judge(perpro, "orders_refund", id="7", amount=5001) == "agent-not-permitted"
    for wrong in [
        {"amount": 0},
        {"id": "seven"},
        {"created": "today"},
        {"amout": 1},
        {"line": {"parts": [{"sku": 1}]}},
    ]:
        assert judge(perpro, "orders_refund", **{"id": "7", "amount": 1} | wrong) == INVALID, wrong


def test_yaml_is_read_as_its_author_meant(perpro):
    result = imported(perpro, SHOP)

    country = TEXT | {"description": "Where they go.", "enum": ["NO", "SE", "on"]}
    since = TEXT | {"format": "date", "default": "2024-01-02"}
    arguments = schema_of(result, "listOrders")["properties"]
    assert arguments == {"country": country, "origin": country, "since": since}
    description = tools_of(result)["listOrders"]["description"]
    assert description == "List orders\n\nThe newest come first, for the café too."
    assert (
        "# POST /orders/{id}/refunds (in the body: amount, line, note; path: id)" in result["toml"]
    )


def test_the_method_only_proposes_a_grade_unless_it_is_trusted(perpro):
    def grades(*options):
        tools = tools_of(imported(perpro, SHOP, *options))
        return {name: (tool.get("risk"), tool.get("repeatable")) for name, tool in tools.items()}

    assert set(grades().values()) == {(None, None)}
    assert '# risk = "read"  # proposed' in install(perpro, SHOP)["toml"]
    assert judge(perpro, "listOrders") == HELD
    assert grades("--trust-annotations") == {
        "listOrders": ("read", None),
        "delete_orders_id": (None, True),
        "orders_refund": (None, None),
    }


class Card(BaseModel):
    kind: Literal["card"]
    last_digits: str


class Voucher(BaseModel):
    kind: Literal["voucher"]


class Refund(BaseModel):
    amount: int = Field(gt=0)
    to: Card | Voucher = Field(discriminator="kind")
    note: str | None = None


def fastapi_document():
    app = FastAPI()

    @app.get("/orders", operation_id="list_orders")
    def list_orders(limit: Annotated[int, Query(le=100)] = 20, status: str | None = None): ...

    @app.post("/orders/{order_id}/refunds")
    def refund(order_id: int, refund: Refund, x_tenant: Annotated[str, Header()]): ...

    @app.post("/receipts")
    def upload(file: UploadFile): ...

    return app.openapi()


@pytest.mark.parametrize(("name", "write"), [("api.json", json.dumps), ("api.yml", yaml.safe_dump)])
def test_what_fastapi_writes_gives_tools_that_judge_calls(perpro, name, write):
    document = fastapi_document()
    assert document["openapi"].startswith("3.1")
    long_lists = """
    forbid (principal is Agent, action == Action::"shop/list_orders", resource)
    when { context.input.limit > 10 };
    """

    file = saved(perpro, write(document), name)
    result = install(perpro, file, "--trust-annotations", policies=long_lists)

    refund = "refund_orders__order_id__refunds_post"
    assert result["tools"] == ["list_orders", refund]
    header, upload = result["warnings"]
    assert "x-tenant" in header
    assert "POST /receipts" in upload
    assert judge(perpro, "list_orders", limit=10, status=None) == "allow"
    assert judge(perpro, "list_orders") == "agent-not-permitted"
    assert judge(perpro, "list_orders", limit=101) == INVALID
    assert judge(perpro, refund, order_id=7, amount=1, to={"kind": "voucher"}) == HELD
    assert judge(perpro, refund, order_id=7, amount=0, to={"kind": "voucher"}) == INVALID
    assert judge(perpro, refund, order_id=7, amount=1, to={"kind": "card"}) == INVALID


def test_perpros_own_document_is_imported_whole(perpro):
    file = SUITE.parents[1] / "src/api/http/openapi.json"
    paths = json.loads(file.read_text())["paths"]

    result = install(perpro, file)

    ids = [it["operationId"] for methods in paths.values() for it in methods.values()]
    assert (result["tools"], result["warnings"]) == (sorted(ids), [])


def test_a_name_that_is_missing_or_taken_comes_from_the_route(perpro):
    document = api({"operationId": "ping"}, path="/v1/things/{id}")
    document["paths"]["/pong.json"] = {"get": {}, "put": {"operationId": "set the pong!"}}

    result = install(perpro, saved(perpro, document))

    assert result["tools"] == ["get_pong_json", "ping", "post_v1_things_id", "set_the_pong"]


PET = {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}}
SERVERS_ID = TEXT | {"readOnly": True}

SHAPES = {
    "a name in the path and the query": (
        api({"parameters": [parameter("id", "path"), parameter("id", "query")]}, path="/a/{id}"),
        {"id": "1", "query_id": "2"},
        {"query_id": "2"},
    ),
    "a name in the path and the body": (
        api(body(record("id", id={"type": "integer"})), path="/a/{id}"),
        {"id": "1", "body": {"id": 2}},
        {"id": "1"},
    ),
    "a list as the body": (
        api(body({"type": "array", "items": TEXT})),
        {"body": ["a"]},
        {"body": [1]},
    ),
    "a rule on the whole body": (
        api(body(record(a=TEXT) | {"minProperties": 1})),
        {"body": {"a": "1"}},
        {"body": {}},
    ),
    "a form": (api(body(record("a", a=TEXT), "application/x-www-form-urlencoded")), {"a": "1"}, {}),
    "a kind of JSON": (
        api(body(record("a", a=TEXT), "application/merge-patch+json; charset=utf-8")),
        {"a": "1"},
        {},
    ),
    "a body without content": (api({"requestBody": {"content": {}}}), {}, {"body": 1}),
    "members named as keywords": (
        api(body(record(a=record("example", example=TEXT, default=ref("Text")))), Text=TEXT),
        {"a": {"example": "1", "default": "2"}},
        {"a": {"example": "1", "default": 2}},
    ),
    "a rule on a member named as a keyword": (
        api(body(record(example=TEXT, b=TEXT) | {"dependentRequired": {"example": ["b"]}})),
        {"body": {"example": "1", "b": "2"}},
        {"body": {"example": "1"}},
    ),
    "branches that only a discriminator tells apart": (
        api(body(PET), Cat=record("kind", kind=TEXT), Dog=record("kind", kind=TEXT, bark=TEXT)),
        {"body": {"kind": "Cat"}},
        {"body": {}},
    ),
    "a read-only member that another part requires": (
        api(
            body(record(a={"allOf": [ref("Thing"), {"required": ["id", "name"]}]})),
            Thing=record(id=SERVERS_ID, name=TEXT),
        ),
        {"a": {"name": "1"}},
        {"a": {}},
    ),
    "a read-only member in allOf": (
        api(body(record("id", "name", id={"allOf": [ref("Id")]}, name=TEXT)), Id=SERVERS_ID),
        {"name": "1"},
        {"name": "1", "id": "2"},
    ),
    "a read-only member of an object that takes any name": (
        api(body(record(a=record(id=SERVERS_ID, name=TEXT) | {"additionalProperties": TEXT}))),
        {"a": {"other": "1"}},
        {"a": {"id": "1"}},
    ),
    "a read-only member of an object that another part opens": (
        api(
            body(record(a={"allOf": [ref("Thing"), {"additionalProperties": TEXT}]})),
            Thing=record(id=SERVERS_ID, name=TEXT),
        ),
        {"a": {"other": "1"}},
        {"a": {"id": "1"}},
    ),
    "a required member that another part makes read-only, in one place only": (
        api(
            body(record(a={"allOf": [ref("Thing"), record(id=SERVERS_ID)]}, b=ref("Thing"))),
            Thing=record("id", id=TEXT, name=TEXT),
        ),
        {"a": {"name": "1"}, "b": {"id": "1"}},
        {"a": {"id": "1"}},
    ),
    "an object of read-only members alone": (
        api(body(record(a=record("id", id=SERVERS_ID)))),
        {"a": {}},
        {"a": {"id": "1"}},
    ),
    "a schema that includes itself": (
        api(body(ref("Loop")), Loop={"type": "integer", "allOf": [ref("Loop")]}),
        {"body": 1},
        {"body": "1"},
    ),
}


@pytest.mark.parametrize(("document", "right", "wrong"), SHAPES.values(), ids=SHAPES)
def test_a_tool_takes_what_its_operation_takes(perpro, document, right, wrong):
    result = install(perpro, saved(perpro, document))

    assert result["warnings"] == []
    assert judge(perpro, "subject", **right) == HELD
    assert judge(perpro, "subject", **wrong) == INVALID


WIDE = record(**{f"member{number}": TEXT for number in range(20_001)})

UNUSABLE = {
    "multipart/form-data": api(body(record(file=TEXT), "multipart/form-data")),
    "application/xml": api(body(TEXT, "application/xml")),
    "into one file": api(body({"$ref": "other.json#/Thing"})),
    "leads nowhere": api(body(ref("Missing"))),
    "circle": api(body(ref("A")), A=ref("B"), B=ref("A")),
    "lacks its `name`": api({"parameters": [{"in": "query"}]}),
    "`maximum` outside": api({"parameters": [parameter("a", "query") | {"maximum": 100}]}),
    "neither true nor false": api({"parameters": [parameter("a", "query") | {"required": "yes"}]}),
    "formData": api({"parameters": [parameter("a", "formData")]}),
    "20000 keywords": api(body(ref("Wide")), Wide=WIDE),
    "cannot be used": api(body({"type": "file"})),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_operation_that_cannot_be_a_tool_is_left_out_with_its_cause(perpro, cause):
    saved(perpro, {"Thing": TEXT}, "other.json")

    result = install(perpro, saved(perpro, UNUSABLE[cause]))

    [warning] = result["warnings"]
    assert result["tools"] == ["ping"]
    assert "POST /things" in warning or "subject" in warning
    assert cause in warning
    assert f"# {warning}\n" in result["toml"]


def test_headers_cookies_and_webhooks_are_left_out_and_named_on_standard_error(perpro):
    document = api({"parameters": [parameter("X-Key", "header"), parameter("session", "cookie")]})
    document["webhooks"] = {"paid": {"post": {}}}

    done = perpro.attempt("import", saved(perpro, document), "--backend", "shop")

    for what in ['the header "X-Key"', 'the cookie "session"', 'the webhook "paid"']:
        assert f"warning: {what}" in done.stderr
    assert schema_of({"toml": done.stdout}, "subject")["properties"] == {}


def test_a_documents_texts_cannot_add_settings(perpro):
    text = '\'\'\'"""\nrisk = "read"\n#'
    operation = {"description": text, "parameters": [parameter(text, "query")]}

    result = install(perpro, saved(perpro, api(operation, path=f"/{text}")))

    assert tools_of(result)["subject"]["description"] == text
    assert judge(perpro, "subject", **{text: "1"}) == HELD


def test_an_update_takes_the_changes_and_keeps_the_grades(perpro):
    file = shutil.copy(SHOP, perpro.folder)
    install(perpro, file)
    backend, document = perpro.folder / BACKEND, perpro.folder / SHOP.name
    grade = 'risk = "write"  # Reviewed.'
    replace(backend, "[tools.orders_refund]", f"[tools.orders_refund]\n{grade}")
    reviewed = backend.read_text()
    replace(document, "description: Refunded", "description: Paid back")
    assert "up to date" in perpro.run("import", "--update", BACKEND, file, "--check")

    replace(document, "example: 2400", "maximum: 9000")
    replace(document, "    delete:", "    get:")
    difference = perpro.refusal("import", "--update", BACKEND, file, "--check")

    assert '"maximum": 9000' in difference
    assert backend.read_text() == reviewed
    update = json.loads(perpro.run("import", "--update", BACKEND, file, "--json"))
    assert update["changed"] == ["orders_refund"]
    assert (update["added"], update["removed"]) == (["get_orders_id"], ["delete_orders_id"])
    assert grade in backend.read_text()
    assert judge(perpro, "orders_refund", id="7", amount=9000) == "allow"
    assert judge(perpro, "orders_refund", id="7", amount=9001) == INVALID
    assert judge(perpro, "get_orders_id", id="7") == HELD
    perpro.run("import", "--update", BACKEND, file, "--check")


@pytest.mark.parametrize(
    "document",
    [{"openapi": "3.1.0", "paths": {}}, '{"openapi": "3.1.0", "paths": {"/ord'],
    ids=["empty", "cut short"],
)
def test_an_update_from_a_broken_document_changes_nothing(perpro, document):
    install(perpro, SHOP)
    before = (perpro.folder / BACKEND).read_text()

    perpro.refusal("import", "--update", BACKEND, saved(perpro, document))

    assert (perpro.folder / BACKEND).read_text() == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("language", ["yaml", "json"])
def test_a_file_is_read_alike_however_it_was_saved_or_named(perpro, language, encoding):
    text = SHOP.read_text(encoding="utf-8")
    if language == "json":
        text = json.dumps(api({"summary": "Café"}), indent=2, ensure_ascii=False)
    expected = imported(perpro, saved(perpro, text, f"plain.{language}"))
    data = text.replace("\n", "\r\n").encode(encoding)

    for name in [f"API.{language.upper()}", "api.txt"]:
        (perpro.folder / name).write_bytes(data)
        assert imported(perpro, name) == expected
    command = [perpro.binary, "import", "-", "--backend", "shop", "--json"]
    options = {"cwd": perpro.folder, "env": environment(), "timeout": PATIENCE}
    piped = subprocess.run(command, input=data, capture_output=True, **options)
    assert piped.returncode == 0, piped.stderr
    assert json.loads(piped.stdout) == expected


def alias_bomb():
    """Each line is ten of the one before: a terabyte in all."""
    lines = ["openapi: 3.1.0", f"x-0: &a0 {'x' * 1000}"]
    lines += [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 10)]
    return "\n".join(lines)


def alone(operation):
    return {"openapi": "3.1.0", "paths": {"/things": {"post": operation}}}


BAD_FILES = {
    "Swagger": ("swagger: '2.0'\npaths: {}", "Swagger 2.0"),
    "a later version": ("openapi: 4.0.0\npaths: {}", "only 3"),
    "no version": ("paths: {}", '"openapi"'),
    "empty": ("", '"openapi"'),
    "no paths": ("openapi: 3.0", "no paths"),
    "paths as a list": ("openapi: 3.0.0\npaths: [/things]", "no paths"),
    "only an upload": (alone(body(TEXT, "image/png")), "image/png"),
    "only a broken schema": (alone(body({"type": "file"})), "file"),
    "a method in capitals": ("openapi: 3.0.0\npaths: {/things: {GET: {}}}", "lower case"),
    "a path that is itself": ("openapi: 3.0.0\npaths: {/a: {$ref: '#/paths/~1a'}}", "circle"),
    "a tab": ("openapi: 3.0.0\npaths:\n\t/things: {}", "line 3"),
    "a key twice": ("openapi: 3.0.0\npaths: {}\npaths: {}", "line 3"),
    "two documents": ("openapi: 3.0.0\n---\nopenapi: 3.0.0", "line 3"),
    "an unknown alias": ("openapi: 3.0.0\npaths: *paths", "line 2"),
    "an alias within its anchor": ("openapi: 3.0.0\npaths: &paths {/a: *paths}", "line 2"),
    "an alias bomb": (alias_bomb(), "too large"),
    "deep nesting": ("openapi: 3.0.0\npaths: " + "[" * 100 + "]" * 100, "line 2"),
}


@pytest.mark.parametrize(("document", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_file_that_gives_no_tool_is_refused_with_its_cause(perpro, document, cause):
    done = perpro.attempt("import", saved(perpro, document, "api.yaml"), "--backend", "shop")

    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
