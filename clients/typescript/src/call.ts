/** What passes from a runtime to a backend. */

import { createHash } from "node:crypto";

import { makeProblem } from "./errors.js";
import { toJson } from "./json.js";
import type { TraceContext } from "./trace.js";

/** A tool's arguments: an object, or JSON as text or in UTF-8. */
export type Arguments = object | string | Uint8Array;

/** The headers of a request, as `fetch` or `node:http` has them. */
export type RequestHeaders = Headers | Readonly<Record<string, string | string[] | undefined>>;

export interface CallOptions {
  /** The idempotency key. */
  key?: string | null | undefined;
  /** The model's id for the call, for the log and the trace. */
  toolCallId?: string | null | undefined;
  /** Holds `traceparent` and `tracestate`, so a request's headers will do. */
  traceContext?: RequestHeaders | undefined;
  backend?: string | undefined;
  tool?: string | undefined;
}

/**
 * One tool call. A delegation hands it to `send`, and a backend builds it from its request.
 *
 * Pass the arguments as the JSON text that arrived, if you have it: a parser in between may round
 * numbers.
 */
export class Call {
  readonly key: string;
  readonly toolCallId: string;
  readonly traceContext: TraceContext;
  readonly backend: string;
  readonly tool: string;
  // Private, so that logging a call shows neither.
  readonly #token: string;
  readonly #argumentsJson: string;

  constructor(token: string, args: Arguments, options: CallOptions = {}) {
    this.#token = token;
    this.#argumentsJson = argumentsText(args);
    this.key = options.key ?? "";
    this.toolCallId = options.toolCallId ?? "";
    this.traceContext = traceContextIn(options.traceContext ?? {});
    this.backend = options.backend ?? "";
    this.tool = options.tool ?? "";
  }

  get token(): string {
    return this.#token;
  }

  get argumentsJson(): string {
    return this.#argumentsJson;
  }
}

/** The key of one step of a task. The length keeps ("a:b", "c") apart from ("a", "b:c"). */
export function deriveKey(task: string, step: string | number | bigint): string {
  const text = `${Buffer.byteLength(task)}:${task}:${step}`;
  // UTF-8 has one replacement for every half of a surrogate pair, so two steps would share a key.
  if (!text.isWellFormed()) {
    throw new TypeError("task and step must be well-formed text");
  }
  return createHash("sha256").update(text).digest("hex");
}

export function argumentsText(args: Arguments): string {
  try {
    if (args instanceof Uint8Array) {
      return new TextDecoder("utf-8", { fatal: true }).decode(args);
    }
    const text = typeof args === "string" ? args : toJson(args);
    if (!text.isWellFormed()) {
      throw new TypeError("the text holds half of a surrogate pair");
    }
    return text;
  } catch (cause) {
    const detail = "The arguments are not JSON. Fix them and call again.";
    throw makeProblem("invalid-arguments", detail, { cause });
  }
}

function traceContextIn(headers: RequestHeaders): TraceContext {
  const found: Record<string, string> = {};
  const entries = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
  for (const [name, value] of entries) {
    if (/^trace(parent|state)$/i.test(name) && value !== undefined) {
      found[name.toLowerCase()] = String(value);
    }
  }
  return found;
}
