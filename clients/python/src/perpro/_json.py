"""JSON that rounds no number: integers are `int`, and all others `Decimal`."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NoReturn


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Given any option, `json.dumps` and `json.loads` would make these anew for each call.
_encode = json.JSONEncoder(allow_nan=False).encode
_decode = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse).decode


def to_json(value: object) -> str:
    """Like `json.dumps`, but writes a `Decimal` digit for digit.

    Refuses NaN and keys that are not text.
    """
    if isinstance(value, str):
        return _encode(value)
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError("JSON has no NaN or infinity")
        return str(value)
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise TypeError("the keys of a JSON object must be text")
        members = [f"{_encode(name)}:{to_json(member)}" for name, member in value.items()]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    return _encode(value)


def from_json(text: str | bytes) -> Any:
    """Raises `ValueError` for anything that it cannot read."""
    if isinstance(text, (bytes, bytearray)):
        text = text.decode(json.detect_encoding(text), "surrogatepass")
    try:
        return _decode(text)
    except (RecursionError, ArithmeticError):
        raise ValueError("the JSON is nested too deeply, or a number is out of range") from None
