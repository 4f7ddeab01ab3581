/** What becomes of a call, as a tool's output. That is plain JSON, so it can be stored. */

import { isDeepStrictEqual } from "node:util";

import type { JSONValue } from "ai";

import { isPerproProblem, makeProblem, type ProblemError } from "../errors.js";
import { fromJson, toJson } from "../json.js";

// These problems advise a repeat under the same key, which a model cannot make. Each leaves open
// whether the call has had its effect, perhaps before the run was resumed.
const UNSETTLED = new Map([
  ["in-progress", "The call has started, and has not ended yet."],
  ["unavailable", "A service did not answer, so it is not known whether the call has run."],
]);

/** The result as JSON text. */
export function resultText(result: unknown): string {
  try {
    return toJson(result);
  } catch {
    throw makeProblem("invalid-result", "The call ran, but its result is not JSON.");
  }
}

/** The problem as JSON text, with advice that a model can follow. */
export function problemText(problem: ProblemError, { isRead }: { isRead: boolean }): string {
  const why = UNSETTLED.get(problem.name);
  if (why === undefined || isRead) {
    return problem.toJson();
  }
  const advice = "Calling again could have the effect twice. Check whether it took effect first.";
  return toJson({
    ...(problem.toJSON() as object),
    detail: `${why} ${advice}`,
    next: "check_outcome",
    retryable: false,
    retry_after_ms: undefined,
  });
}

/** The value in `text`, or the text itself if the SDK would round one of its numbers. */
export function outputOf(text: string): JSONValue {
  const plain = JSON.parse(text) as JSONValue;
  return isDeepStrictEqual(plain, fromJson(text)) ? plain : text;
}

export function toModelOutput({
  output,
}: {
  output: unknown;
}): { type: "text"; value: string } | { type: "json" | "error-json"; value: JSONValue } {
  if (typeof output === "string") {
    return { type: "text", value: output };
  }
  return { type: isPerproProblem(output) ? "error-json" : "json", value: output as JSONValue };
}
