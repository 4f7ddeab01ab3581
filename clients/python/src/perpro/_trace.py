"""The `execute_tool` span, and W3C trace context.

Baggage is left out, since anything can be in it.
"""

from collections.abc import Mapping

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ._errors import ProblemError

_W3C = TraceContextTextMapPropagator()
_TRACER = trace.get_tracer("perpro")


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    _W3C.inject(headers)
    return headers


class ToolSpan:
    """The `execute_tool` span, which is the current one within a `with` block.

    It goes round `start_as_current_span`, whose nested generators add about 4% to a read's CPU
    even when nothing is traced.
    """

    def __init__(self, tool: str, tool_call_id: str, caller: Mapping[str, str]) -> None:
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        if tool_call_id:
            attributes["gen_ai.tool.call.id"] = tool_call_id
        # A span that the backend's framework opened is nearer than the caller's.
        is_nested = trace.get_current_span().get_span_context().is_valid
        parent = None if is_nested else _W3C.extract(caller)
        self._span = _TRACER.start_span(
            f"execute_tool {tool}",
            parent,
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        )

    def __enter__(self) -> trace.Span:
        self._outer = context.attach(trace.set_span_in_context(self._span))
        return self._span

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None:
            # An exception's text can hold arguments, so only its type is recorded.
            name = error.name if isinstance(error, ProblemError) else type(error).__name__
            self._span.set_attribute("error.type", name)
            self._span.set_status(trace.StatusCode.ERROR)
        context.detach(self._outer)
        self._span.end()
