"""Keeps `Pending` out of the output schema that the SDK makes from a return annotation."""

import functools
import inspect
import operator
from collections.abc import Callable
from types import UnionType
from typing import Any, Union, get_args, get_origin

from .._attempt import Pending


def without_pending(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, with `-> Result` in place of `-> Result | Pending`."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:
        # The SDK refuses this function, in its own words.
        return function
    returns = signature.return_annotation
    members = get_args(returns) if get_origin(returns) in (Union, UnionType) else (returns,)
    results = [member for member in members if member is not Pending]
    if len(results) == len(members):
        return function
    result = functools.reduce(operator.or_, results) if results else signature.empty
    same: Any = functools.update_wrapper(functools.partial(function), function)
    same.__signature__ = signature.replace(return_annotation=result)
    return same  # type: ignore[no-any-return]
