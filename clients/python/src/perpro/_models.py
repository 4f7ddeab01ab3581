"""Builds a parameter's Pydantic model from the JSON that was authorized."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic import RootModel, TypeAdapter, ValidationError

from ._attempt import NotExecuted
from ._defaults import OwnDefaults
from ._fields import fields_of, paths_of
from ._json import to_json

_MOST_FAULTS_SHOWN = 10
_ABSENT = object()


class ModelParameter:
    def __init__(self, name: str, annotation: Any) -> None:
        self._name = name
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._own_defaults = OwnDefaults(self._adapter)

    def convert(self, sent: Any, authorized: Any) -> Any:
        """Raises `NotExecuted` unless the model takes the value just as policies saw it."""
        given = self._own_defaults.remove(sent, authorized)
        try:
            model = self._validate(given)
        except ValidationError as error:
            raise _refusal([self._describe(fault) for fault in error.errors()]) from None
        if faults := list(_misread(model, authorized, f"/{self._name}")):
            raise _refusal(faults)
        return model

    def _validate(self, value: Any) -> Any:
        """Validates Python values, since Pydantic's JSON parser makes a float of each fraction."""
        try:
            return self._adapter.validate_python(value)
        except ValidationError:
            # A strict model takes text for a date, or a list for a tuple, only from JSON.
            rounded = self._adapter.validate_json(to_json(value))
        try:
            return self._adapter.validate_python(value, strict=False)
        except ValidationError:
            # Some types, such as `JsonValue`, take a float and no `Decimal`.
            if not _fits_floats(value):
                raise
            return rounded

    def _describe(self, fault: Any) -> str:
        pointer = "".join(f"/{step}" for step in (self._name, *fault["loc"]))
        return f"{pointer}: {fault['msg']}"


def _refusal(faults: list[str]) -> NotExecuted:
    shown = "; ".join(faults[:_MOST_FAULTS_SHOWN])
    return NotExecuted(f"The backend's tool does not take these arguments. {shown}")


def _fits_floats(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_fits_floats, value.values()))
    if isinstance(value, list):
        return all(map(_fits_floats, value))
    return not isinstance(value, Decimal) or Decimal(repr(float(value))) == value


def _misread(built: Any, value: Any, pointer: str) -> Iterator[str]:
    """Finds each field that, through an alias, may hold another value than policies read."""
    if isinstance(built, RootModel):
        yield from _misread(built.root, value, pointer)
    elif isinstance(value, list) and isinstance(built, Sequence):
        for index, (item, given) in enumerate(zip(built, value, strict=False)):
            yield from _misread(item, given, f"{pointer}/{index}")
    elif isinstance(value, dict) and fields_of(type(built)):
        yield from _misread_fields(built, value, pointer)
    elif isinstance(value, dict):
        members = _members_of(built)
        for name in value.keys() & members.keys():
            yield from _misread(members[name], value[name], f"{pointer}/{name}")


def _members_of(built: Any) -> Mapping[str, Any]:
    if dataclasses.is_dataclass(built):
        return {field.name: getattr(built, field.name, None) for field in dataclasses.fields(built)}
    if isinstance(built, Mapping):
        return {str(key): member for key, member in built.items()}
    return {}


def _misread_fields(model: Any, value: dict[str, Any], pointer: str) -> Iterator[str]:
    paths = {name: paths_of(type(model), name) for name in fields_of(type(model))}
    names_read = {path[0] for choices in paths.values() for path in choices}
    for name, choices in paths.items():
        found = [member for path in choices if (member := _at(value, path)) is not _ABSENT]
        is_ignored = name in value and name not in names_read
        candidates = [*found, value[name]] if is_ignored else found
        if any(candidate != candidates[0] for candidate in candidates):
            yield f"{pointer}/{name}: it is given under two names, with different values"
        elif found:
            yield from _misread(getattr(model, name, None), found[0], f"{pointer}/{name}")
        elif is_ignored and not _is_set(model, name):
            yield f"{pointer}/{name}: the tool reads it only as {choices[0][0]}"


def _is_set(model: Any, name: str) -> bool:
    """Whether the field got a value after all, as from a validator that renames members."""
    is_extra = name in (getattr(model, "model_extra", None) or {})
    return name in getattr(model, "model_fields_set", ()) and not is_extra


def _at(value: Any, path: list[Any]) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return _ABSENT
    return value
