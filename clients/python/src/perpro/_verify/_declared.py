"""What a JSON Schema of the bundle lets through, as far as that is certain."""

import itertools
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

ALL_TYPES = frozenset({"null", "boolean", "number", "string", "array", "object"})

# A schema that needs more is read as one that says nothing.
_MOST_BRANCHES = 64
_MOST_STEPS = 1000

# Each of these may declare or require names in a way that is not followed here.
_CONDITIONS = {
    *("if", "not", "dependencies", "dependentRequired", "dependentSchemas", "minProperties"),
    *("patternProperties", "$dynamicRef", "$recursiveRef"),
}

_Parts = tuple[dict[str, Any], ...]
# A part with a condition, of which nothing else is known.
_UNKNOWN: _Parts = ({"if": True},)


@dataclass(frozen=True)
class Declared:
    """One branch of a schema: the plain schemas that all apply to a value."""

    parts: _Parts

    def keyword(self, name: str) -> list[Any]:
        """The keyword's value in each part that has it."""
        return [part[name] for part in self.parts if name in part]

    @property
    def values(self) -> list[Any] | None:
        choices = [[value] for value in self.keyword("const")] + self.keyword("enum")
        return choices[0] if choices else None

    @property
    def types(self) -> frozenset[str]:
        """An integer is a number here, since the two can agree."""
        types = ALL_TYPES if self.values is None else frozenset(map(type_of, self.values))
        for written in self.keyword("type"):
            names = [written] if isinstance(written, str) else written
            types &= {"number" if name == "integer" else name for name in names}
        return types

    @property
    def properties(self) -> dict[str, list[Any]]:
        """The schemas of each declared name, except names that `false` rules out."""
        schemas: dict[str, list[Any]] = {}
        for properties in self.keyword("properties"):
            for name, schema in properties.items():
                schemas.setdefault(name, []).append(schema)
        return {name: found for name, found in schemas.items() if False not in found}

    @property
    def required(self) -> set[str]:
        return {name for names in self.keyword("required") for name in names}

    @property
    def has_conditions(self) -> bool:
        return any(part.keys() & _CONDITIONS for part in self.parts)


def branches(root: Any, schemas: list[Any]) -> list[Declared]:
    """The alternatives for a value to which all of `schemas` apply."""
    return [Declared(parts) for parts in _Reader(root).all_of(schemas)]


def type_of(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float | Decimal):
        return "number"
    if isinstance(value, str):
        return "string"
    return "object" if isinstance(value, dict) else "array"


class _Reader:
    """Multiplies out references, `allOf` and unions."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._steps = 0

    def all_of(self, schemas: list[Any], followed: tuple[str, ...] = ()) -> list[_Parts]:
        return _product([self._read(schema, followed) for schema in schemas])

    def _read(self, schema: Any, followed: tuple[str, ...]) -> list[_Parts]:
        self._steps += 1
        if schema is False:
            return []
        if not isinstance(schema, dict) or self._steps > _MOST_STEPS:
            return [_UNKNOWN]
        # An inner `$id` changes what the references below it mean.
        if "$id" in schema and schema is not self._root:
            return [_UNKNOWN]
        factors: list[list[_Parts]] = [[(schema,)], self.all_of(schema.get("allOf", []), followed)]
        if "$ref" in schema:
            factors.append(self._follow(schema["$ref"], followed))
        for union in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
            factors.append([parts for branch in union for parts in self._read(branch, followed)])
        return _product(factors)

    def _follow(self, reference: str, followed: tuple[str, ...]) -> list[_Parts]:
        start, *steps = unquote(reference).split("/")
        if start != "#" or reference in followed:
            return [_UNKNOWN]
        target = self._root
        try:
            for step in steps:
                name = step.replace("~1", "/").replace("~0", "~")
                target = target[int(name) if isinstance(target, list) else name]
        except (LookupError, TypeError, ValueError):
            return [_UNKNOWN]
        return self._read(target, (*followed, reference))


def _product(factors: list[list[_Parts]]) -> list[_Parts]:
    combinations = list(itertools.islice(itertools.product(*factors), _MOST_BRANCHES + 1))
    if len(combinations) > _MOST_BRANCHES:
        return [_UNKNOWN]
    return [tuple(itertools.chain(*combination)) for combination in combinations]
