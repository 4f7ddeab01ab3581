"""Names the differences between a schema and a tool. Where there is doubt, it says nothing."""

import enum
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from .._json import to_json
from ._accepted import NO_DEFAULT, Accepted, Hint, Member, alternatives
from ._declared import Declared, branches, type_of

# What Pydantic also reads from another JSON type, as 12 from "12".
_COERCIONS = {
    "number": SchemaValidator(core_schema.float_schema()),
    "boolean": SchemaValidator(core_schema.bool_schema()),
}


def compare_arguments(schema: Any, accepted: Accepted) -> list[str]:
    comparison = _Comparison(schema)
    found = [list(comparison.members(it, accepted, "")) for it in branches(schema, [schema])]
    return min(found, key=len, default=[])


class _Comparison:
    def __init__(self, root: Any) -> None:
        self._root = root
        # The pairs that are being compared or have agreed, so that recursion ends.
        self._assumed: list[tuple[list[int], Hint]] = []

    def value(self, schemas: list[Any], hint: Hint, pointer: str) -> list[str]:
        """A union on either side agrees if any of its branches does."""
        declared = branches(self._root, schemas)
        # Two references to one definition are the same schema.
        parts = [part for branch in declared for part in branch.parts if list(part) != ["$ref"]]
        pair = ([id(part) for part in parts], hint)
        if pair in self._assumed:
            return []
        self._assumed.append(pair)
        differences = self._closest(declared, hint, pointer)
        if differences:
            self._assumed.remove(pair)
        return differences

    def _closest(self, declared: list[Declared], hint: Hint, pointer: str) -> list[str]:
        # That both sides allow null is no agreement.
        declared = [it for it in declared if it.types - {"null"}]
        accepted = alternatives(hint)
        found = [
            list(self._inside(branch, alternative, pointer))
            for branch in declared
            for alternative in accepted
            if _can_agree(branch, alternative, hint.is_validated)
        ]
        if found or not declared:
            return min(found, key=len, default=[])
        ours, theirs = _describe(declared), _describe(accepted)
        return [f"{pointer} is {ours} in the schema, but {theirs} in the tool"]

    def _inside(self, declared: Declared, accepted: Accepted, pointer: str) -> Iterator[str]:
        shared = (declared.types & accepted.types) - {"null"}
        if shared == {"object"}:
            yield from self.members(declared, accepted, pointer)
        elif shared == {"array"} and accepted.others and not declared.keyword("prefixItems"):
            yield from self.value(declared.keyword("items"), accepted.others, f"{pointer}/*")

    def members(self, declared: Declared, accepted: Accepted, pointer: str) -> Iterator[str]:
        properties = declared.properties
        by_name = {name: member for member in accepted.members for name in member.names_read}
        for name, schemas in properties.items():
            at = f"{pointer}/{name}"
            if member := by_name.get(name):
                yield from self.value(schemas, member.hint, at)
                yield from self._default(schemas, member, at)
            elif accepted.others is None:
                yield f"{at} is in the schema, but the tool cannot take it"
            else:
                yield from self.value(schemas, accepted.others, at)
        if accepted.others and not accepted.members:
            more = declared.keyword("additionalProperties")
            yield from self.value(more, accepted.others, f"{pointer}/*")
        # An inner object without names leaves its content to the tool.
        is_free_form = bool(pointer) and not declared.keyword("properties")
        if not is_free_form and not declared.has_conditions:
            for member in accepted.members:
                yield from self._requirement(declared, member, pointer)

    def _requirement(self, declared: Declared, member: Member, pointer: str) -> Iterator[str]:
        if not member.is_required or declared.required.intersection(member.names_read):
            return
        names = [name for name in member.names_read if name in declared.properties]
        if not member.names_read:
            yield f"{pointer}/{member.name} is positional-only, so no argument can reach it"
        elif not names:
            yield f"{pointer}/{member.names_read[0]} is required by the tool, but not in the schema"
        elif not any(self._may_have_default(declared.properties[name]) for name in names):
            yield (
                f"{pointer}/{names[0]} is required by the tool, "
                "but the schema neither requires it nor gives a default"
            )

    def _may_have_default(self, schemas: list[Any]) -> bool:
        found = branches(self._root, schemas)
        return any(it.keyword("default") or it.keyword("if") for it in found)

    def _default(self, schemas: list[Any], member: Member, pointer: str) -> Iterator[str]:
        defaults = [it for each in branches(self._root, schemas) for it in each.keyword("default")]
        own = member.default.value if isinstance(member.default, enum.Enum) else member.default
        if own is NO_DEFAULT or not defaults:
            return
        try:
            own_text = to_json(own)
        except (TypeError, ValueError):
            return
        if not any(_may_be_same(default, own) for default in defaults):
            theirs = to_json(defaults[0])
            yield f"{pointer} defaults to {theirs} in the schema, but to {own_text} in the tool"


def _can_agree(declared: Declared, accepted: Accepted, is_validated: bool) -> bool:
    if is_validated and _may_be_coerced(declared, accepted):
        return True
    if declared.values is None or accepted.values is None:
        return bool((declared.types & accepted.types) - {"null"})
    values = [value for value in declared.values if value is not None]
    return any(_may_be_same(value, own) for value in values for own in accepted.values)


def _may_be_coerced(declared: Declared, accepted: Accepted) -> bool:
    """Whether the schema narrows a value to what Pydantic may read as a number or a boolean."""
    validators = [_COERCIONS[name] for name in accepted.types & _COERCIONS.keys()]
    if not validators or declared.types & accepted.types & _COERCIONS.keys():
        return False
    if declared.values is not None:
        return any(it.isinstance_python(value) for it in validators for value in declared.values)
    is_narrowed = any(map(declared.keyword, ("pattern", "format", "maximum")))
    is_flag_as_number = "boolean" in declared.types and "number" in accepted.types
    return is_narrowed or is_flag_as_number


def _may_be_same(declared: Any, own: Any) -> bool:
    if own is None:
        # In Python, `None` is how a default of an empty list or dict is written.
        return declared in (None, [], {})
    if isinstance(own, dict):
        is_alike = isinstance(declared, dict) and declared.keys() == own.keys()
        return is_alike and all(_may_be_same(declared[name], own[name]) for name in own)
    if isinstance(own, list | tuple):
        is_alike = isinstance(declared, list) and len(declared) == len(own)
        return is_alike and all(map(_may_be_same, declared, own))
    if type_of(own) == "number":
        return _number(declared) == _number(own)
    return bool(declared == own)


def _number(value: object) -> Decimal | None:
    """Reads text too, which is how Pydantic writes a `Decimal` default in a schema."""
    try:
        return Decimal(value if isinstance(value, int) else str(value))
    except InvalidOperation:
        return None


def _describe(choices: list[Declared] | list[Accepted]) -> str:
    words: list[str] = []
    for choice in choices:
        words += sorted(choice.types) if choice.values is None else map(to_json, choice.values)
    return " or ".join(word for word in dict.fromkeys(words) if word != "null") or "null"
