"""Parameters that are annotated with a Pydantic model."""

import functools
import json
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, Optional

import pytest
from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    RootModel,
    field_validator,
    model_validator,
    validate_call,
)
from typing_extensions import TypeAliasType

import perpro
from perpro import Call

if TYPE_CHECKING:
    from sqlite3 import Connection

PRICE = Decimal("0.1000000000000000000010")


class Line(BaseModel):
    count: int = 1


class Other(BaseModel):
    kind: Literal["other"]


def received(guard, token, annotation, value, name="again"):
    """What a parameter with this annotation gets. `value` may be JSON text."""
    seen = []

    def tool(value: annotation):
        seen.append(value)

    text = value if isinstance(value, str) else json.dumps(value)
    guard.tool(name=name)(tool)(Call(token, f'{{"value": {text}}}'))
    return seen[0]


@pytest.mark.parametrize(
    "annotation",
    [
        Line,
        "Line",
        Line | None,
        "Line | None",
        Optional["Line"],
        Annotated[Line, "a note"],
        Annotated[Line | None, Field(description="A line.")],
        Other | Line,
        TypeAliasType("Alias", Line | None),
    ],
)
def test_a_model_is_converted(guard, token, annotation):
    assert received(guard, token, annotation, {"count": 2}) == Line(count=2)


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (float, "0.5", Decimal("0.5")),
        (date, '"2030-01-02"', "2030-01-02"),
        (int, '"12"', "12"),
        (list[Line], '[{"count": 2}]', [{"count": 2}]),
        (Line | dict, '{"count": 2}', {"count": 2}),
        ("Connection", '{"count": 2}', {"count": 2}),
        ("not a type", "1", 1),
        (Line | None, "null", None),
    ],
)
def test_any_other_parameter_gets_the_json_value(guard, token, annotation, text, expected):
    value = received(guard, token, annotation, text)
    assert (value, type(value)) == (expected, type(expected))


def test_names_are_found_in_the_enclosing_function_and_later_in_the_module(
    flavour, guard, token, monkeypatch
):
    class Local(BaseModel):
        count: int

    async def awaitable(a: "Local", b: "Later", db: "Connection" = None, c: Line = None):  # noqa: F821, RUF013
        return blocking(a, b, db, c)

    def blocking(a: "Local", b: "Later", db: "Connection" = None, c: Line = None):  # noqa: F821, RUF013
        return [type(a).__name__, type(b).__name__, c]

    tool = guard.tool(name="again")(awaitable if flavour.loop else blocking)
    monkeypatch.setitem(globals(), "Later", Line)
    result = tool(Call(token, {"a": {"count": 1}, "b": {}, "c": None}))
    if flavour.loop:
        result = flavour.loop.run_until_complete(result)
    assert result == ["Local", "Line", None]


def test_it_works_through_decorators_partials_and_objects(guard, token):
    def plain(line: "Line", prefix=""):
        return type(line).__name__

    def load(function):
        @functools.wraps(function)
        def wrapper(**arguments):
            line = arguments["line"]
            return function(line=Line(count=line) if isinstance(line, int) else line)

        return wrapper

    class Callable:
        def __call__(self, line: "Line"):
            return type(line).__name__

    for tool in (
        load(plain),
        validate_call(plain),
        functools.partial(plain, prefix=""),
        Callable(),
    ):
        assert guard.tool(name="again")(tool)(Call(token, {"line": {}})) == "Line"
    assert guard.tool(name="again")(load(plain))(Call(token, {"line": 7})) == "Line"


@pytest.mark.parametrize("strict", [False, True])
def test_no_digit_is_lost(guard, token, strict):
    class Priced(BaseModel):
        model_config = ConfigDict(strict=strict)
        price: Decimal
        serial: int
        rate: float
        due: date
        parts: tuple[Decimal, ...]

    text = f"""{{"price": {PRICE}, "serial": 9007199254740993.0, "rate": 0.1, "due": "2030-01-02",
        "parts": [{PRICE}, {2**70 + 1}]}}"""
    priced = received(guard, token, Priced, text)
    assert (priced.price, priced.serial, priced.rate) == (PRICE, 2**53 + 1, 0.1)
    assert (priced.due, priced.parts) == (date(2030, 1, 2), (PRICE, 2**70 + 1))


def test_a_type_that_takes_only_floats_gets_no_rounded_number(guard, token):
    assert received(guard, token, RootModel[JsonValue], "[0.1]").root == [0.1]
    with pytest.raises(perpro.RefusedError, match="not-executed"):
        received(guard, token, RootModel[JsonValue], f"[{PRICE}]")


class Checked(BaseModel):
    model_config = ConfigDict(strict=True)
    count: int = Field(le=5)

    @field_validator("count")
    @classmethod
    def crash_on_zero(cls, count):
        if count == 0:
            raise OSError("password=hunter2")
        return count


@pytest.mark.parametrize(
    ("count", "detail"),
    [(9, "/line/count: Input should be less"), ("3", "/line/count"), (0, "could not read")],
)
def test_arguments_that_do_not_fit_release_the_attempt(flavour, guard, token, count, detail):
    def refuse(line: Checked):
        pytest.fail("the tool ran")

    call = Call(token, {"line": {"count": count}}, key="k")
    with pytest.raises(perpro.RefusedError, match=f"not-executed: .*{detail}") as refused:
        flavour.tool(guard, "brief", refuse)(call)
    assert "hunter2" not in refused.value.to_json()
    assert flavour.tool(guard, "brief", lambda line: "ran")(call) == "ran"


def test_a_shared_default_is_unset_and_any_other_is_the_bundles(guard, token):
    class Change(BaseModel):
        title: str = ""
        priority: int = 3
        weight: float = 0.1
        price: Decimal = Decimal("1.5")
        colour: str = "the model's"

    change = received(guard, token, Change, {"title": "x"}, "changed")
    assert change.model_dump(exclude_unset=True) == {"title": "x", "colour": "grey"}
    assert received(guard, token, Change, {"priority": 3}, "changed").model_fields_set == {
        "priority",
        "colour",
    }


class Aliased(BaseModel):
    limit: int = Field(9000, alias="maxAmount")
    owner: str = Field("nobody", validation_alias=AliasChoices("assignee", "owner"))


class Open(Aliased):
    model_config = ConfigDict(extra="allow")


class Nested(BaseModel):
    items: dict[str, list[Aliased]]


class Renaming(Aliased):
    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"maxAmount": data["limit"]}


@pytest.mark.parametrize(
    ("model", "value", "detail"),
    [
        (Aliased, {"limit": 10}, "/value/limit: the tool reads it only as maxAmount"),
        (Open, {"limit": 10}, "/value/limit: the tool reads it only as maxAmount"),
        (Aliased, {"limit": 10, "maxAmount": 20}, "/value/limit: it is given under two names"),
        (Aliased, {"owner": "ann", "assignee": "bob"}, "/value/owner: it is given under two"),
        (Nested, {"items": {"a": [{}, {"limit": 10}]}}, "/value/items/a/1/limit"),
    ],
)
def test_an_alias_cannot_replace_the_value_that_policies_saw(guard, token, model, value, detail):
    with pytest.raises(perpro.RefusedError, match=f"not-executed: .*{detail}"):
        received(guard, token, model, value)


def test_one_value_for_each_field_is_taken(guard, token):
    value: dict[str, Any] = {"maxAmount": 10, "owner": "ann", "assignee": "ann", "unknown": 1}
    assert received(guard, token, Aliased, value).model_dump() == {"limit": 10, "owner": "ann"}
    assert received(guard, token, Renaming, {"limit": 10}).limit == 10
