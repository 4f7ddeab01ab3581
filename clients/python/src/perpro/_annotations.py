"""Reads type annotations, without importing Pydantic."""

import sys
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin


def is_model(annotation: Any) -> bool:
    """Whether this is a Pydantic 2 model. There can be none unless Pydantic is loaded."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    is_class = isinstance(annotation, type) and get_origin(annotation) is None
    return is_class and base in annotation.__mro__ and hasattr(base, "model_validate")


def is_converted(annotation: Any) -> bool:
    """Whether a parameter gets a model: its annotation allows models, and at most `None` too."""
    members = [member for member, _ in union_members(annotation) if member is not NoneType]
    return bool(members) and all(map(is_model, members))


def union_members(
    annotation: Any, aliases: tuple[Any, ...] = ()
) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each type that an annotation allows, with the `Annotated` metadata that applies to it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        members = union_members(arguments[0], aliases)
        return [(member, (*metadata, *arguments[1:])) for member, metadata in members]
    if origin in (Union, UnionType):
        return [member for argument in arguments for member in union_members(argument, aliases)]
    if type(annotation).__name__ == "TypeAliasType" and annotation not in aliases:
        return union_members(_value_of(annotation), (*aliases, annotation))
    return [(NoneType if annotation is None else annotation, ())]


def _value_of(alias: Any) -> Any:
    try:
        return alias.__value__
    except NameError:
        return Any
