/** A tool's result in the SDK's form, and the value that is stored for it. */

import { Failed, Pending } from "../attempt.js";
import { isObject, type Json, toJson } from "../json.js";
import { textOf } from "./wire.js";

// Stores a result that has no structured content.
const CONTENT = "perpro/content";

export type ToolResult = Record<string, unknown>;

/** A `Pending` of a type that the SDK lets a tool return. */
export function pendingResult(...options: ConstructorParameters<typeof Pending>): {
  content: never[];
} {
  return Object.assign(new Pending(...options), { content: [] });
}

export function isToolResult(value: unknown): value is ToolResult {
  return isObject(value) && (Array.isArray(value.content) || "structuredContent" in value);
}

/** Structured content is stored bare, since that is what a tool's `output_schema` describes. */
export function toStore(result: ToolResult): unknown {
  if (result.isError) {
    throw new Failed(textOf(result));
  }
  return result.structuredContent ?? { [CONTENT]: result.content ?? [] };
}

export function fromStore(stored: Json): ToolResult {
  if (isObject(stored) && Object.keys(stored).join() === CONTENT) {
    return { content: withPlainNumbers(stored[CONTENT]) };
  }
  const content = [{ type: "text", text: toJson(stored) }];
  return { content, structuredContent: withPlainNumbers(stored) };
}

/** The value with only the numbers that the SDK can read and write. */
export function withPlainNumbers(value: unknown): unknown {
  return JSON.parse(toJson(value));
}
