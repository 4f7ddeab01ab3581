"""`guard.verify`, against a bundle that has a tool for each case."""

import asyncio
import dataclasses
import enum
import functools
import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from mcp.server.mcpserver import Context
from pydantic import (
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    TypeAdapter,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

import perpro
from harness import Server
from perpro.mcp import GuardedServer

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def array(items):
    return {"type": "array", "items": items}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    lines: list[Line]


class Tree(BaseModel):
    size: int
    children: list["Tree"] = []


class Aliased(BaseModel):
    max_amount: int = Field(10, alias="maxAmount")


class Tolerant(Line):
    model_config = ConfigDict(extra="ignore")


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


class Rich(BaseModel):
    price: Decimal = Decimal("1.50")
    rate: float = 0.1
    due: date = date(2030, 1, 2)
    colour: Colour = Colour.RED
    tags: set[str] = Field(default_factory=set)
    pair: tuple[int, str] = (1, "a")
    line: Line = Line(sku="a")
    by_name: dict[str, Line] = {}
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    tree: Tree | None = None
    aliased: Aliased | None = None


class Rewritten(BaseModel):
    a: Annotated[str, BeforeValidator(str)]
    b: str
    c: str = Field(validation_alias=AliasPath("inner", "c"))
    _text = field_validator("b", mode="before")(lambda value: str(value))


class Reshaped(BaseModel):
    needed: str

    @model_validator(mode="before")
    @classmethod
    def reshape(cls, data):
        return {"needed": str(data)}


class Point(TypedDict):
    x: int


@dataclasses.dataclass
class Holder:
    x: int


def takes(annotation, default=...):
    """A tool with the one parameter `a`."""

    def required(a: annotation): ...
    def optional(a: annotation = default): ...

    return required if default is ... else optional


def gives(schema):
    """A tool's schema with the one required argument `a`."""
    return record("a", a=schema)


def own_schema(model):
    return TypeAdapter(TypedDict("Arguments", {"a": model})).json_schema()


def with_db(function):
    return functools.wraps(function)(lambda **arguments: function(db=None, **arguments))


LINE = record("sku", sku=TEXT, count=WHOLE)
TREE = record("size", size=TEXT, children=array({"$ref": "#/$defs/tree"}))
TEXT_FOR_NUMBER = "is string in the schema, but number in the tool"
NOT_TAKEN = "is in the schema, but the tool cannot take it"
NOT_DECLARED = "is required by the tool, but not in the schema"
OPTIONAL = "is required by the tool, but the schema neither requires it nor gives a default"

# A schema, a tool, and the differences between them.
CASES = {
    "misspelt": (gives(TEXT), lambda b: 1, f"/a {NOT_TAKEN}", f"/b {NOT_DECLARED}"),
    "optional": (record(a=TEXT), takes(str), f"/a {OPTIONAL}"),
    "positional": (record(), lambda a, /: 1, "/a is positional-only, so no argument can reach it"),
    "type": (gives(TEXT), takes("int"), f"/a {TEXT_FOR_NUMBER}"),
    "only_null_shared": (gives(nullable(TEXT)), takes(int | None), f"/a {TEXT_FOR_NUMBER}"),
    "items": (gives(array(array(TEXT))), takes(list[list[int]]), f"/a/*/* {TEXT_FOR_NUMBER}"),
    "mapping": (
        gives({"type": "object", "additionalProperties": TEXT}),
        takes(dict[str, int]),
        f"/a/* {TEXT_FOR_NUMBER}",
    ),
    "typed_dict": (gives(record(x=TEXT)), takes(Point), f"/a/x {TEXT_FOR_NUMBER}"),
    "dataclass": (gives(record(x=TEXT)), takes(Holder), f"/a/x {TEXT_FOR_NUMBER}"),
    "root": (gives(array(TEXT)), takes(RootModel[list[int]]), f"/a/* {TEXT_FOR_NUMBER}"),
    "values": (
        gives({"enum": ["blue", "green"]}),
        takes(Colour),
        '/a is "blue" or "green" in the schema, but "red" in the tool',
    ),
    "default": (
        record(a={**TEXT, "default": "EUR"}),
        takes(str, "USD"),
        '/a defaults to "EUR" in the schema, but to "USD" in the tool',
    ),
    "deep": (
        gives(record("lines", lines=array(record(sku=WHOLE, count={"default": 2}, gift=TEXT)))),
        takes(Order | None),
        "/a/lines/*/sku is number in the schema, but string in the tool",
        "/a/lines/*/count defaults to 2 in the schema, but to 1 in the tool",
        f"/a/lines/*/gift {NOT_TAKEN}",
        f"/a/lines/*/sku {OPTIONAL}",
    ),
    "recursive": (
        {**gives({"$ref": "#/$defs/tree"}), "$defs": {"tree": TREE}},
        takes(Tree),
        f"/a/size {TEXT_FOR_NUMBER}",
    ),
    "all_of": ({"type": "object", "allOf": [gives(TEXT)]}, takes(int), f"/a {TEXT_FOR_NUMBER}"),
    "alias": (gives(record(max_amount=WHOLE)), takes(Aliased), f"/a/max_amount {NOT_TAKEN}"),
    "unbuilt": (
        gives(array(record(count=TEXT, gift=TEXT))),
        takes(list[Line]),
        f"/a/*/count {TEXT_FOR_NUMBER}",
    ),
    # Each of these would work.
    "keywords": (gives(TEXT), lambda **_: 1),
    "unannotated": (gives(TEXT), lambda a, more=1: 1),
    "unresolved": (gives(TEXT), takes("Nowhere")),
    "decorated": (gives(TEXT), with_db(lambda a, db: 1)),
    "partial": (gives(TEXT), functools.partial(lambda db, a: 1, None)),
    "filled_in": (record(a={**WHOLE, "default": 1}), takes(int)),
    "own_default": (record(a=TEXT), takes(str, "other")),
    "same_number": (record(a={"type": "number", "default": 0.1}), takes(float, 0.1)),
    "none_for_empty": (record(a={**array(TEXT), "default": []}), takes(list[str] | None, None)),
    "overlap": (gives({"type": ["number", "string"]}), takes(int)),
    "some_values": (gives({"enum": ["red", "blue"]}), takes(Literal["red"])),
    "either": (
        {**record(a=TEXT, b=TEXT), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        lambda a, b="": 1,
    ),
    "dependent": (
        {**record("b", a=TEXT, b=TEXT), "dependentRequired": {"b": ["a"]}},
        lambda a, b: 1,
    ),
    "free_form": (gives({"type": "object"}), takes(Line)),
    "ignored": (gives(record("sku", sku=TEXT, gift=TEXT)), takes(Tolerant)),
    "digits": (gives(record("sku", sku=TEXT, count={**TEXT, "pattern": "^[0-9]+$"})), takes(Line)),
    "rewritten": (
        gives(record("a", "b", a=WHOLE, b=WHOLE, inner=record(c=TEXT))),
        takes(Rewritten),
    ),
    "reshaped": (gives(WHOLE), takes(Reshaped)),
    "generated": (own_schema(Rich), takes(Rich)),
    "both_recursive": (own_schema(Tree), takes(Tree)),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("verify"))
    for name, (schema, *_) in CASES.items():
        entry = f"scope = 'orders:read'\nrisk = 'read'\ninput_schema = '{json.dumps(schema)}'"
        server.append("policies/backends/mail.toml", f"\n[tools.{name}]\n{entry}\n")
    with server:
        yield server


def differences(guard, **options):
    try:
        guard.verify(**options)
    except perpro.VerifyError as error:
        return error.differences
    return []


@pytest.mark.parametrize("name", CASES)
def test_it_names_each_difference_and_no_more(server, name):
    _, function, *expected = CASES[name]
    with perpro.Guard(server.url, "mail", secret=server.secret("mail")) as guard:
        guard.tool(name=name)(function)
        found = differences(guard, allow_unguarded=True)
    assert sorted(found) == sorted(f"{name}: {line}" for line in expected)


def test_it_names_the_tools_that_only_one_side_has(guard):
    for name in ("get_order", "refund_ordr", "zzz"):
        guard.tool(name=name)(lambda **_: 1)
    unknown = [
        "refund_ordr: the bundle has no such tool; did you mean refund_order?",
        "zzz: the bundle has no such tool",
    ]
    assert differences(guard, allow_unguarded=True) == unknown
    with pytest.raises(perpro.VerifyError) as error:
        asyncio.run(guard.verify_async())
    assert str(error.value).splitlines()[1:] == error.value.differences
    assert error.value.differences == [
        *unknown,
        "cancel_order: the bundle has it, but nothing guards it",
        "refund_order: the bundle has it, but nothing guards it",
    ]


def test_it_covers_the_tools_of_an_mcp_server(guard):
    mcp = GuardedServer(guard, "orders", log_level=None)
    guard.tool(name="cancel_order")(lambda order_id: 1)

    @mcp.tool()
    def get_order(order_id, context: Context) -> dict[str, Any]: ...

    @mcp.tool()
    def refund_order(order_id: str, amount: str, note: str) -> perpro.Pending: ...

    assert sorted(differences(guard)) == [
        "refund_order: /amount is number in the schema, but string in the tool",
        f"refund_order: /note {NOT_DECLARED}",
        f"refund_order: /reason {NOT_TAKEN}",
    ]
    mcp.remove_tool("refund_order")

    @mcp.tool(name="refund_order")
    def mended(
        order_id: str, amount: int, context: Context, reason: str = ""
    ) -> perpro.Pending: ...

    assert differences(guard) == []


def test_a_servers_callback_that_no_tool_would_use_is_named(guard):
    facts = {"get_order": list, "get_ordr": list}
    GuardedServer(guard, "orders", facts=facts, did_it_happen={"orders/refund_order": bool})

    with pytest.raises(perpro.VerifyError) as raised:
        guard.verify(allow_unguarded=True)

    fault = "it has a callback, but the bundle has no such tool"
    assert raised.value.differences == [
        f"get_ordr: {fault}; did you mean get_order?",
        f"orders/refund_order: {fault}; did you mean refund_order?",
    ]


def test_a_server_that_is_too_old_is_named(guard, proxy):
    # Such a server does not know the field `declared`, and so reads an empty request.
    proxy.rewrites = lambda request: b""
    with pytest.raises(perpro.RefusedError, match="too old"):
        guard.verify()
