"""Leaves unset the defaults that a tool would fill in by itself.

perpro fills in the bundle's defaults, and Pydantic counts whatever it is given as set. A partial
update would then overwrite the fields that the caller never named. A default is taken out again
only where the tool is sure to arrive at the value that policies saw.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, JsonSchemaWarningKind
from pydantic_core import core_schema

# The keyword that holds a property's `_Default`. `default` will not do: a model can advertise
# another value there than the one that it uses.
_DEFAULT = "x-perpro-default"

# Any other factory may make another value each time, or have an effect.
_CONSTANT_FACTORIES = (list, dict, set, frozenset, tuple, str, int, float, bool)


class OwnDefaults:
    """The defaults that a type declares, at any depth."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self._adapter = adapter

    def remove(self, sent: Any, authorized: Any) -> Any:
        """The authorized value, less each default that the type declares with the same value."""
        if authorized == sent:
            return authorized
        return _Pruner(self._schema.get("$defs", {})).prune([self._schema], sent, authorized)

    @functools.cached_property
    def _schema(self) -> JsonSchemaValue:
        return self._adapter.json_schema(by_alias=True, schema_generator=_SchemaWithDefaults)


@functools.lru_cache(maxsize=1024)
def own_defaults(model: type[BaseModel]) -> OwnDefaults:
    return OwnDefaults(TypeAdapter(model))


@dataclass(frozen=True, eq=False)
class _Default:
    """A field's default in each form that JSON has for it, and every name of the field."""

    forms: tuple[object, ...]
    names: frozenset[str]


@dataclass(frozen=True)
class _Pruner:
    """Walks a value beside the schemas that it may be read by, of which a union has several."""

    definitions: dict[str, JsonSchemaValue]

    def prune(self, schemas: list[Any], sent: Any, value: Any) -> Any:
        if value == sent:
            return value
        if isinstance(value, dict):
            return self.prune_object(schemas, sent or {}, value)
        if isinstance(value, list):
            return self.prune_array(schemas, sent or [None] * len(value), value)
        return value

    def prune_object(
        self, schemas: list[Any], sent: dict[str, Any], value: dict[str, Any]
    ) -> dict[str, Any]:
        branches = [branch for schema in schemas for branch in self.branches(schema, value)]
        kept = {}
        for name, member in value.items():
            fields = [_member_schema(branch, name) for branch in branches]
            is_own = bool(fields) and all(_is_default(field, name, value) for field in fields)
            if name in sent or not is_own:
                kept[name] = self.prune(fields, sent.get(name), member)
        return kept

    def prune_array(self, schemas: list[Any], sent: list[Any], value: list[Any]) -> list[Any]:
        branches = [branch for schema in schemas for branch in self.branches(schema, value)]
        return [
            self.prune([_item_schema(branch, index) for branch in branches], sent[index], item)
            for index, item in enumerate(value)
        ]

    def branches(self, schema: Any, value: dict[str, Any] | list[Any]) -> Iterator[JsonSchemaValue]:
        """The alternatives in `schema` that could take `value`."""
        kind = "object" if isinstance(value, dict) else "array"
        if not isinstance(schema, dict):
            yield {}
        elif "$ref" in schema:
            definition = self.definitions.get(schema["$ref"].rpartition("/")[2])
            yield from self.branches(definition, value)
        elif "discriminator" in schema and isinstance(value, dict):
            yield from self.tagged_branches(schema, value)
        elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
            for alternative in alternatives:
                yield from self.branches(alternative, value)
        elif schema.get("type", kind) == kind:
            yield schema

    def tagged_branches(
        self, union: JsonSchemaValue, value: dict[str, Any]
    ) -> Iterator[JsonSchemaValue]:
        """The alternative that the tag names. The tag itself must stay, default or not."""
        tag = union["discriminator"]["propertyName"]
        chosen = union["discriminator"].get("mapping", {}).get(str(value.get(tag)))
        schema = {"$ref": chosen} if isinstance(chosen, str) else chosen
        for branch in self.branches(schema, value):
            yield {**branch, "properties": {**branch.get("properties", {}), tag: {}}}


def _member_schema(schema: JsonSchemaValue, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _item_schema(schema: JsonSchemaValue, index: int) -> Any:
    prefix = schema.get("prefixItems", [])
    return prefix[index] if index < len(prefix) else schema.get("items")


def _is_default(field: Any, name: str, members: dict[str, Any]) -> bool:
    """Whether the field would have the same value without the member `name`."""
    default = field.get(_DEFAULT) if isinstance(field, dict) else None
    if not isinstance(default, _Default):
        return False
    # A value under another of the field's names would take over, and policies did not read that.
    has_other_name = any(other in members for other in default.names - {name})
    return not has_other_name and any(_is_same(form, members[name]) for form in default.forms)


def _is_same(a: object, b: object) -> bool:
    """Equality of JSON values, in which `true` is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_is_same(a[name], b[name]) for name in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return _exact(a) == _exact(b) and isinstance(a, bool) == isinstance(b, bool)


def _exact(value: object) -> object:
    return Decimal(repr(value)) if isinstance(value, float) else value


class _SchemaWithDefaults(GenerateJsonSchema):
    """Writes a JSON Schema in which each property with a constant default has a `_Default`."""

    def model_fields_schema(self, schema: core_schema.ModelFieldsSchema) -> JsonSchemaValue:
        return self._marked(super().model_fields_schema(schema), schema["fields"])

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return self._marked(super().typed_dict_schema(schema), schema["fields"])

    def dataclass_args_schema(self, schema: core_schema.DataclassArgsSchema) -> JsonSchemaValue:
        fields = {field["name"]: field for field in schema["fields"]}
        return self._marked(super().dataclass_args_schema(schema), fields)

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        factory: Any = schema.get("default_factory")
        return factory() if factory in _CONSTANT_FACTORIES else super().get_default_value(schema)

    def emit_warning(self, kind: JsonSchemaWarningKind, detail: str) -> None:
        """Nobody is shown this schema, so its faults are of no interest."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def _marked(self, json_schema: JsonSchemaValue, fields: Mapping[str, Any]) -> JsonSchemaValue:
        properties = json_schema.get("properties", {})
        for field_name, field in fields.items():
            if field["schema"]["type"] != "default":
                continue
            # With any type in place of the field's own, only the default is written.
            untyped: Any = {**field["schema"], "schema": core_schema.any_schema()}
            written = self.default_schema(untyped)
            aliases = _aliases(field)
            name = next((path[0] for path in aliases if len(path) == 1), field_name)
            if "default" in written and name in properties:
                names = frozenset([field_name, *(path[0] for path in aliases)])
                # Pydantic writes a `Decimal` as text, where a bundle may well have a number.
                plain = field["schema"].get("default")
                number = [plain] if isinstance(plain, Decimal) else []
                default = _Default((written["default"], *number), names)
                properties[name] = {**properties[name], _DEFAULT: default}
        return json_schema


def _aliases(field: Mapping[str, Any]) -> list[list[Any]]:
    """The paths that a field is read from. Pydantic has a name, a path, or a list of paths."""
    alias = field.get("validation_alias")
    if not alias:
        return []
    if isinstance(alias, str):
        return [[alias]]
    return alias if isinstance(alias[0], list) else [alias]
