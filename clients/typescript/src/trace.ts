/** The `execute_tool` span, and W3C trace context. Baggage is left out: anything can be in it. */

import { AsyncLocalStorage } from "node:async_hooks";

import { context, createTraceState, isSpanContextValid, trace } from "@opentelemetry/api";
import { type Context, type Span, type SpanContext, SpanStatusCode } from "@opentelemetry/api";

/** The headers `traceparent` and `tracestate`, where there are any. */
export type TraceContext = Readonly<Record<string, string>>;

const TRACEPARENT = /^(?!ff)[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})(?:-.*)?$/;

// OpenTelemetry keeps no context unless an SDK is installed, and the caller's must pass through.
const guardedSpan = new AsyncLocalStorage<SpanContext>();

export function traceHeaders(): TraceContext {
  const span = [trace.getSpanContext(context.active()), guardedSpan.getStore()].find(isValid);
  if (!span) {
    return {};
  }
  const flags = span.traceFlags.toString(16).padStart(2, "0");
  const traceparent = `00-${span.traceId}-${span.spanId}-${flags}`;
  const tracestate = span.traceState?.serialize();
  return tracestate ? { traceparent, tracestate } : { traceparent };
}

/** Runs `work` in an `execute_tool` span. */
export async function executeTool<T>(
  tool: string,
  call: { toolCallId: string; traceContext: TraceContext },
  work: (span: Span) => Promise<T>,
): Promise<T> {
  const attributes = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": tool,
    ...(call.toolCallId ? { "gen_ai.tool.call.id": call.toolCallId } : {}),
  };
  const parent = parentOf(call.traceContext);
  const span = trace.getTracer("perpro").startSpan(`execute_tool ${tool}`, { attributes }, parent);
  try {
    return await context.with(trace.setSpan(parent, span), () =>
      guardedSpan.run(span.spanContext(), work, span),
    );
  } catch (error) {
    // An error's text can hold arguments, so only its name is recorded.
    span.setAttribute("error.type", error instanceof Error ? error.name : "_OTHER");
    span.setStatus({ code: SpanStatusCode.ERROR });
    throw error;
  } finally {
    span.end();
  }
}

function parentOf(caller: TraceContext): Context {
  const active = context.active();
  const [, traceId, spanId, flags] = TRACEPARENT.exec(caller.traceparent?.trim() ?? "") ?? [];
  // A span that the backend's framework opened is nearer than the caller's.
  if (isValid(trace.getSpanContext(active)) || !traceId || !spanId || !flags) {
    return active;
  }
  const traceFlags = Number.parseInt(flags, 16);
  const traceState = createTraceState(caller.tracestate);
  return trace.setSpanContext(active, { traceId, spanId, traceFlags, traceState, isRemote: true });
}

function isValid(span: SpanContext | undefined): boolean {
  return span !== undefined && isSpanContextValid(span);
}
