"""A tool's function: its parameters, and the call to it with the authorized arguments."""

import functools
import inspect
import traceback
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, get_type_hints

from ._annotations import is_converted
from ._attempt import NotExecuted, current_attempt
from ._connection import log
from ._json import from_json

_Converter = Callable[[Any, Any], Any]


class Function:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        # A decorator in between may supply arguments of its own.
        self.signature = inspect.signature(function, follow_wrapped=False)
        inner = _inner_signature(function) or self.signature
        self._is_decorated = list(inner.parameters) != list(self.signature.parameters)
        self._parameters = {**inner.parameters, **self.signature.parameters}
        self._definition = _definition_of(function)
        # Whether a call fits depends only on its names, and most calls have those of the last.
        # Not checking them again saves about 3% of a read's CPU.
        self._names_that_fit: set[str] | None = None
        # The names of an enclosing function are within reach only now.
        self._early_annotations = self._resolve(_enclosing_names(self._definition))

    @functools.cached_property
    def annotations(self) -> dict[str, Any]:
        """The annotations that can be resolved, at first use, when the module is complete."""
        return self._resolve({}) | self._early_annotations

    def __call__(self, arguments: dict[str, Any]) -> Any:
        if arguments.keys() != self._names_that_fit:
            self._check_fit(arguments)
            self._names_that_fit = set(arguments)
        try:
            models = self._models(arguments)
        except NotExecuted:
            raise
        except Exception:
            log.exception("the models of %s could not be built", self._name)
            raise NotExecuted("The backend could not read these arguments.") from None
        return self._function(**arguments | models)

    def _check_fit(self, arguments: dict[str, Any]) -> None:
        """Tells a mismatch apart from a TypeError inside the tool, which may follow an effect."""
        try:
            self.signature.bind(**arguments)
        except TypeError as mismatch:
            log.error("the function of %s does not fit its schema: %s", self._name, mismatch)
            raise NotExecuted("The backend's tool does not take these arguments.") from None

    def _models(self, arguments: dict[str, Any]) -> dict[str, Any]:
        names = [name for name in self._converters if self._needs_model(name, arguments)]
        if not names:
            return {}
        sent = from_json(current_attempt().arguments_json.strip() or "{}")
        return {name: self._converters[name](sent.get(name), arguments[name]) for name in names}

    def _needs_model(self, name: str, arguments: dict[str, Any]) -> bool:
        if name not in arguments:
            return False
        if arguments[name] is None and self._parameters[name].default is None:
            return False
        # A decorator may make the model from something else, such as an id.
        return isinstance(arguments[name], dict) or not self._is_decorated

    @functools.cached_property
    def _converters(self) -> dict[str, _Converter]:
        typed = {name: hint for name, hint in self.annotations.items() if is_converted(hint)}
        if not typed:
            return {}
        # Imported only now, since Pydantic is optional.
        from ._models import ModelParameter

        return {name: ModelParameter(name, hint).convert for name, hint in typed.items()}

    def _resolve(self, local_names: dict[str, Any]) -> dict[str, Any]:
        """Resolves one by one, so that a name for type checkers alone spoils no other."""
        global_names = getattr(self._definition, "__globals__", {})
        resolved: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if not is_named or parameter.annotation is parameter.empty:
                continue
            holder = SimpleNamespace(__annotations__={name: parameter.annotation})
            try:
                resolved |= get_type_hints(holder, global_names, local_names, include_extras=True)
            except Exception:
                log.debug("the annotation of %s in %s cannot be resolved", name, self._name)
        return resolved


def _inner_signature(function: Callable[..., Any]) -> inspect.Signature | None:
    """The signature behind any decorators. Some built-in functions have none."""
    try:
        return inspect.signature(function)
    except ValueError:
        return None


def _definition_of(function: Callable[..., Any]) -> Any:
    """The plain function in which the annotations were written."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _definition_of(function.func)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def _enclosing_names(definition: Any) -> dict[str, Any]:
    """The local names of the running function that holds the definition, if there is one."""
    if "<locals>" not in getattr(definition, "__qualname__", ""):
        return {}
    code = getattr(definition, "__code__", None)
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if code and any(constant is code for constant in frame.f_code.co_consts):
            return dict(frame.f_locals)
    return {}
