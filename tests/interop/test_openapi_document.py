"""Holds src/api/http/openapi.json to the server, and to the routes that its source registers."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from support import openapi_tour
from support.json_routes import Routes, body_of
from support.perpro import Perpro
from support.system import REPOSITORY

SOURCE = REPOSITORY / "src/api/http"
DOCUMENT = json.loads((SOURCE / "openapi.json").read_text())
SCHEMAS = DOCUMENT["components"]["schemas"]
OPERATIONS = {
    f"{method.upper()} {path}": operation
    for path, methods in DOCUMENT["paths"].items()
    for method, operation in methods.items()
}
METHODS = ["get", "post", "put", "patch", "delete"]
FORM = "application/x-www-form-urlencoded"

# The pages are no JSON either. They have a folder to themselves.
NOT_JSON = {"GET /healthz", "GET /readyz", "GET /metrics"}


def resolved(part):
    if "$ref" not in part:
        return part
    section, name = part["$ref"].split("/")[-2:]
    return DOCUMENT["components"][section][name]


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)


def closed_schemas():
    """The document lets replies gain members. Here, one that it lacks is an error."""
    schemas = json.loads(json.dumps(SCHEMAS))
    for schema in objects_in(schemas):
        if "properties" in schema:
            schema["additionalProperties"] = False
    return schemas


CLOSED = {"components": {"schemas": closed_schemas()}}


def validate(value, schema):
    formats = Draft202012Validator.FORMAT_CHECKER
    Draft202012Validator(schema | CLOSED, format_checker=formats).validate(value)


def route_of(response):
    request = f"{response.request.method} {urlsplit(response.url).path}"
    [route] = [it for it in OPERATIONS if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", it), request)]
    return route


def status_of(response):
    """The key of its entry among the operation's responses."""
    status = str(response.status_code)
    return status if status in OPERATIONS[route_of(response)]["responses"] else "default"


def request_schema(route):
    """The media type and schema of the body, or else None and a schema of the query."""
    operation = OPERATIONS[route]
    if "requestBody" in operation:
        [(media_type, media)] = operation["requestBody"]["content"].items()
        return media_type, resolved(media["schema"])
    parameters = map(resolved, operation.get("parameters", []))
    query = {it["name"]: it["schema"] for it in parameters if it["in"] == "query"}
    return None, {"properties": query}


def fields_of(route):
    return set(request_schema(route)[1]["properties"])


def sent_fields(response):
    request = response.request
    media_type, schema = request_schema(route_of(response))
    assert request.headers.get("content-type") == media_type
    if media_type == "application/json":
        return json.loads(request.body)
    fields = parse_qs(request.body if media_type == FORM else urlsplit(request.url).query)
    return {name: typed(texts, schema["properties"][name]) for name, texts in fields.items()}


def typed(texts, schema):
    if schema.get("type") == "array":
        return texts
    [text] = texts
    return json.loads(text) if schema.get("type") in ("integer", "number") else text


def registered_routes():
    """The routes in the source, besides the pages'."""
    routes = set()
    for file in SOURCE.rglob("*.rs"):
        if "pages" in file.parts:
            continue
        text = file.read_text()
        assert not re.search(r"\.(nest|nest_service|route_service)\(", text), file
        for call in text.split(".route(")[1:]:
            path, handlers = call.split(";")[0].split(",", 1)
            methods = re.findall(rf"\b(any|{'|'.join(METHODS)})\(", handlers)
            assert methods, f"cannot read the methods of {path} in {file}"
            # The gateway takes any method only to say that it wants POST.
            methods = ["POST" if it == "any" else it.upper() for it in methods]
            paths = paths_of(path.strip(), text)
            routes |= {f"{method} {it.removesuffix('/')}" for method in methods for it in paths}
    return routes


def paths_of(expression, source):
    """The values of a literal, a constant, a loop's variable, or a `format!` of those."""
    literal = re.fullmatch(r'"(.*)"', expression)
    if literal:
        return [literal[1]]
    names = re.findall(r"\{(\w+)\}", expression) or [expression]
    paths = [""]
    for name in map(re.escape, names):
        definition = re.search(rf"const {name}: &str = .*|for {name} in \[.*", source)
        assert definition, f"cannot read the path {expression}"
        paths = [start + end for start in paths for end in re.findall('"(.*?)"', definition[0])]
    return paths


@pytest.fixture(scope="module")
def routes(binary, tmp_path_factory):
    perpro = Perpro(binary, tmp_path_factory.mktemp("document") / "perpro")
    openapi_tour.set_up(perpro)
    with perpro.serving():
        yield Routes(perpro)


@pytest.fixture(scope="module")
def toured(routes):
    """The tour's responses, by route."""
    start = len(routes.responses)
    openapi_tour.tour(routes)
    responses = routes.responses[start:]
    return {route: [it for it in responses if route_of(it) == route] for route in OPERATIONS}


def repeated(routes, response, who):
    request = response.request
    headers = {"content-type": request.headers.get("content-type")}
    return routes.send(request.method, request.path_url, who, data=request.body, headers=headers)


def check_reply(response):
    documented = resolved(OPERATIONS[route_of(response)]["responses"][status_of(response)])
    if "content" not in documented:
        assert response.content == b""
        return
    validate(response.json(), documented["content"][response.headers["content-type"]]["schema"])


def test_the_document_is_valid_and_uses_each_of_its_parts():
    OpenAPIV31SpecValidator(DOCUMENT).validate()

    references = {part.get("$ref") for part in objects_in(DOCUMENT)}
    for section in ["schemas", "responses", "parameters"]:
        for name in DOCUMENT["components"][section]:
            assert f"#/components/{section}/{name}" in references
    assert all(it["operationId"] and it["summary"] for it in OPERATIONS.values())


def test_anyone_is_served_the_file_with_the_version_and_the_address(routes):
    served = body_of(routes.get("/openapi.json"))

    version = routes.perpro.run("--version").split()[1]
    info = DOCUMENT["info"] | {"version": version}
    assert served == DOCUMENT | {"info": info, "servers": [{"url": routes.perpro.url}]}


def test_every_registered_route_is_documented_or_listed_as_no_json():
    assert registered_routes() == set(OPERATIONS) | NOT_JSON


@pytest.mark.parametrize("route", OPERATIONS)
def test_no_other_method_is_taken(routes, toured, route):
    request = toured[route][0].request
    documented = DOCUMENT["paths"][route.split()[1]]

    for method in set(METHODS) - set(documented):
        response = routes.send(method, request.path_url, request.headers.get("authorization"))
        assert response.status_code == 405, method


@pytest.mark.parametrize("route", OPERATIONS)
def test_replies_are_as_documented_and_each_status_is_given(toured, route):
    for response in toured[route]:
        check_reply(response)

    # The test of credentials gets each 401. A 503 takes a fault, and this 404 a server without MCP.
    elsewhere = {"401", "503"} | ({"404"} if route.endswith("resource/mcp") else set())
    assert set(map(status_of, toured[route])) >= set(OPERATIONS[route]["responses"]) - elsewhere


@pytest.mark.parametrize("route", OPERATIONS)
def test_accepted_requests_are_as_documented_and_each_field_is_accepted(toured, route):
    accepted = [sent_fields(response) for response in toured[route] if response.ok]

    for fields in accepted:
        validate(fields, request_schema(route)[1])
    assert set().union(*accepted) == fields_of(route)


def test_each_documented_member_is_in_some_request_or_reply(toured):
    responses = [it for responses in toured.values() for it in responses if it.content]
    replies = [it.json() for it in responses if route_of(it) != "GET /openapi.json"]
    seen = set().union(*objects_in(replies), *map(fields_of, OPERATIONS))

    documented = {name for schema in objects_in(SCHEMAS) for name in schema.get("properties", {})}
    # An RSA key has the first two, and the test of credentials gets the last.
    assert documented - seen <= {"n", "e", "data"}


@pytest.mark.parametrize("route", [it for it in OPERATIONS if OPERATIONS[it]["security"]])
def test_the_documented_credentials_are_taken_and_no_others(routes, toured, route):
    credentials = {
        "backendSecret": routes.backend,
        "agentSecret": routes.agent,
        "agentToken": routes.workload,
        "approverToken": routes.supervisor,
        "perproToken": f"Bearer {routes.token(audience='mail')}",
        "an operator's secret": routes.basic("admin"),
        "none": None,
    }
    success = next(response for response in toured[route] if response.ok)

    responses = {name: repeated(routes, success, who) for name, who in credentials.items()}

    for response in responses.values():
        check_reply(response)
    # RFC 8693 refuses a bad actor token with a 400.
    taken = {name for name, it in responses.items() if it.status_code not in (400, 401)}
    assert taken == set().union(*OPERATIONS[route]["security"])


@pytest.mark.parametrize("route", [it for it in OPERATIONS if " /v1/" in it and fields_of(it)])
def test_the_fields_that_an_error_suggests_are_the_documented_ones(routes, toured, route):
    request = toured[route][0].request
    send = routes.get if request.method == "GET" else routes.post

    response = send(urlsplit(request.url).path, request.headers["authorization"], zzzzzzzz=1)

    choices = response.json()["detail"].split("the choices are")[1]
    assert set(re.findall(r'"(\w+)"', choices)) == fields_of(route)


def test_the_form_fields_that_the_source_reads_are_the_documented_ones():
    """OAuth ignores an unknown field, so no error can tell."""
    source = "".join(file.read_text() for file in SOURCE.glob("oauth*.rs"))

    read = set(re.findall(r'\.(?:optional|required|all)\("(\w+)"\)', source))

    forms = [route for route in OPERATIONS if request_schema(route)[0] == FORM]
    assert read == set().union(*map(fields_of, forms))


@pytest.mark.parametrize("prefix", ["DECISION", "OUTCOME", "APPROVAL_STATE", "VERDICT"])
def test_an_enum_has_the_values_of_the_proto(prefix):
    protos = "".join(file.read_text() for file in REPOSITORY.glob("proto/perpro/v1/*.proto"))
    enums = [schema["enum"] for schema in objects_in(SCHEMAS) if "enum" in schema]

    [documented] = [values for values in enums if values[0].startswith(prefix)]

    assert set(documented) == set(re.findall(rf"\b({prefix}_\w+) = [1-9]", protos))
