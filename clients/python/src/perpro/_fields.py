"""The names under which a Pydantic model reads its fields."""

from collections.abc import Mapping
from typing import Any


def fields_of(model: type) -> dict[str, Any]:
    """The `FieldInfo` of each field of a model or a Pydantic dataclass. Empty for other classes."""
    return getattr(model, "__pydantic_fields__", None) or getattr(model, "model_fields", {})


def config_of(model: type) -> Mapping[str, Any]:
    return getattr(model, "model_config", None) or getattr(model, "__pydantic_config__", {})


def paths_of(model: type, name: str) -> list[list[Any]]:
    """Where a field is looked for, in order. Most paths are a single name."""
    config = config_of(model)
    field = fields_of(model)[name]
    alias = field.validation_alias or field.alias
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    choices = getattr(alias, "choices", [alias])
    paths = [[choice] if isinstance(choice, str) else choice.path for choice in choices]
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    return [*paths, [name]] if by_name else paths
