"""What a tool takes, as far as its annotations make that certain."""

import dataclasses
import enum
import inspect
from collections import abc
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints
from uuid import UUID

from .._annotations import is_converted, is_model, union_members
from .._fields import config_of, fields_of, paths_of
from .._function import Function
from ._declared import ALL_TYPES, type_of

NO_DEFAULT: Any = object()

_SCALARS: dict[type, set[str]] = {
    NoneType: {"null"},
    bool: {"boolean"},
    int: {"number"},
    float: {"number"},
    str: {"string"},
    bytes: {"string"},
    UUID: {"string"},
    # Pydantic reads each of these from text and from a number.
    **{kind: {"string", "number"} for kind in (Decimal, date, datetime, time, timedelta)},
}
_ARRAYS = (list, set, frozenset, tuple, abc.Sequence, abc.MutableSequence, abc.Set)
_OBJECTS = (dict, abc.Mapping, abc.MutableMapping)


@dataclass(frozen=True)
class Hint:
    """An annotation, and whether Pydantic holds the value to it."""

    annotation: Any = Any
    is_validated: bool = False


@dataclass(frozen=True)
class Member:
    """A parameter, or a field of a model."""

    name: str
    names_read: tuple[str, ...]
    hint: Hint
    is_required: bool = False
    default: Any = NO_DEFAULT


@dataclass(frozen=True)
class Accepted:
    """One alternative of an annotation. By default, any value."""

    types: frozenset[str] = ALL_TYPES
    values: tuple[Any, ...] | None = None
    members: tuple[Member, ...] = ()
    others: Hint | None = Hint()
    """What an array's items must be, or an object's other members. `None` if it takes no others."""


def of_function(function: Function) -> Accepted:
    members = []
    others = None
    for name, parameter in function.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            others = Hint()
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            members.append(_of_parameter(parameter, function.annotations.get(name, Any)))
    return Accepted(frozenset({"object"}), members=tuple(members), others=others)


def of_model(model: Any, is_validated: bool = True) -> Accepted:
    """A model that nothing builds stands for a dict, so only its fields' types count."""
    if _rewrites_its_input(model):
        return Accepted()
    members = tuple(_of_field(model, name, is_validated) for name in fields_of(model))
    # Without a word on `extra`, a model would drop an authorized argument in silence.
    takes_others = config_of(model).get("extra") in ("allow", "ignore") or not is_validated
    return Accepted(frozenset({"object"}), members=members, others=Hint() if takes_others else None)


def alternatives(hint: Hint) -> list[Accepted]:
    found = []
    for member, metadata in union_members(hint.annotation):
        if any(map(_may_take_anything, metadata)):
            found.append(Accepted())
        elif is_model(member):
            found += _of_model_or_root(member, hint.is_validated)
        else:
            found.append(_of_type(member, hint.is_validated))
    return found


def _of_parameter(parameter: inspect.Parameter, annotation: Any) -> Member:
    is_required = parameter.default is parameter.empty
    return Member(
        parameter.name,
        () if parameter.kind is parameter.POSITIONAL_ONLY else (parameter.name,),
        Hint(annotation, is_converted(annotation)),
        is_required,
        NO_DEFAULT if is_required else parameter.default,
    )


def _of_model_or_root(model: Any, is_validated: bool) -> list[Accepted]:
    # Pydantic completes a model with forward references only when it is first used.
    model.model_rebuild(raise_errors=False)
    if not model.__pydantic_root_model__ or _rewrites_its_input(model):
        return [of_model(model, is_validated)]
    return alternatives(_of_field(model, "root", is_validated).hint)


def _of_field(model: Any, name: str, is_validated: bool) -> Member:
    field = fields_of(model)[name]
    paths = paths_of(model, name)
    names_read = tuple(path[0] for path in paths)
    if any(len(path) > 1 for path in paths):
        return Member(name, names_read, Hint())
    validators = model.__pydantic_decorators__.field_validators.values()
    is_rewritten = any(
        validator.info.mode != "after" and {name, "*"} & set(validator.info.fields)
        for validator in validators
    )
    is_free = is_rewritten or any(map(_may_take_anything, field.metadata))
    takes_numbers_as_text = config_of(model).get("coerce_numbers_to_str")
    hint = Hint() if is_free or takes_numbers_as_text else Hint(field.annotation, is_validated)
    if not is_validated:
        return Member(name, names_read, hint)
    has_default = not field.is_required() and field.default_factory is None and not is_free
    default = field.default if has_default else NO_DEFAULT
    return Member(name, names_read, hint, field.is_required(), default)


def _rewrites_its_input(model: Any) -> bool:
    decorators = model.__pydantic_decorators__
    validators = [*decorators.model_validators.values(), *decorators.root_validators.values()]
    has_early_validator = any(validator.info.mode != "after" for validator in validators)
    own_classes = [it for it in model.__mro__ if not it.__module__.startswith(("pydantic", "mcp."))]
    has_own_schema = any("__get_pydantic_core_schema__" in vars(it) for it in own_classes)
    has_own_init = getattr(model, "__pydantic_custom_init__", False)
    return bool(has_early_validator or decorators.validators or has_own_schema or has_own_init)


def _may_take_anything(metadata: object) -> bool:
    """Whether `Annotated` metadata gets the raw value, as a `BeforeValidator` does."""
    nested = getattr(metadata, "metadata", None)
    if isinstance(nested, list):
        return any(map(_may_take_anything, nested))
    has_schema = hasattr(metadata, "__get_pydantic_core_schema__")
    is_harmless = type(metadata).__name__ in ("AfterValidator", "Discriminator", "Tag")
    takes_numbers_as_text = bool(getattr(metadata, "coerce_numbers_to_str", False))
    return takes_numbers_as_text or (has_schema and not is_harmless)


def _of_type(annotation: Any, is_validated: bool) -> Accepted:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        return _of_values(arguments)
    if not isinstance(origin, type) or hasattr(origin, "__get_pydantic_core_schema__"):
        return Accepted()
    if origin in _SCALARS:
        return Accepted(frozenset(_SCALARS[origin]))
    if issubclass(origin, enum.Enum):
        takes_more = any("_missing_" in vars(it) for it in origin.__mro__ if it is not enum.Enum)
        return Accepted() if takes_more else _of_values(tuple(origin))
    if origin in _ARRAYS:
        is_uniform = len(arguments) == 1 or arguments[1:] == (...,)
        item = arguments[0] if is_uniform else Any
        # To a type checker, a text is a sequence of texts.
        is_text_too = origin is abc.Sequence and item in (str, Any) and not is_validated
        types = {"array", "string"} if is_text_too else {"array"}
        return Accepted(frozenset(types), others=Hint(item, is_validated))
    if origin in _OBJECTS:
        member = arguments[1] if len(arguments) == 2 else Any
        return Accepted(frozenset({"object"}), others=Hint(member, is_validated))
    is_record = dataclasses.is_dataclass(origin) or hasattr(origin, "__required_keys__")
    return _of_record(origin, is_validated) if is_record else Accepted()


def _of_values(choices: tuple[Any, ...]) -> Accepted:
    values = tuple(it.value if isinstance(it, enum.Enum) else it for it in choices)
    if not values or not all(isinstance(it, str | int | float | NoneType) for it in values):
        return Accepted()
    return Accepted(frozenset(map(type_of, values)), values)


def _of_record(record: type, is_validated: bool) -> Accepted:
    """A dataclass or a `TypedDict`, of which only the fields' types are compared."""
    if hasattr(record, "__pydantic_decorators__"):
        return Accepted()
    try:
        hints = get_type_hints(record, include_extras=True)
    except Exception:
        return Accepted()
    members = [Member(name, (name,), Hint(hint, is_validated)) for name, hint in hints.items()]
    return Accepted(frozenset({"object"}), members=tuple(members))
