/** A tool's result as the JSON text that is stored, and that text as a caller's answer. */

import { Failed, NotExecuted } from "./attempt.js";
import type { Logger } from "./connection.js";
import { makeProblem } from "./errors.js";
import { fromJson, isObject, type Json, toJson } from "./json.js";
import type { Outcome } from "./messages.js";

/** Settles a call whose result does not fit in a request. */
export const DROPPED = '{"perpro/result-dropped":true}';

// Settles a call whose result cannot be written. It is not JSON, so that perpro answers the report
// and each replay with `invalid-result`.
const UNWRITABLE = "the result could not be written as JSON";

/** What perpro is told of an attempt. */
export interface Report {
  outcome: Outcome;
  resultJson: string;
}

export const NOT_EXECUTED: Report = { outcome: "OUTCOME_NOT_EXECUTED", resultJson: "" };
export const UNKNOWN: Report = { outcome: "OUTCOME_UNKNOWN", resultJson: "" };

/** A tool that returned is never in doubt, so this settles the call whatever the result is. */
export function successReport(result: unknown, log: Logger, subject: string): Report {
  try {
    return { outcome: "OUTCOME_SUCCEEDED", resultJson: toJson(result) };
  } catch (error) {
    log.error(`the result of ${subject} could not be written as JSON`, error);
    return { outcome: "OUTCOME_SUCCEEDED", resultJson: UNWRITABLE };
  }
}

/** Stands for a result that is known to be unfit, so that it is reported as such. */
export function unwritable(cause: unknown): object {
  return {
    toJSON() {
      throw cause;
    },
  };
}

export function errorReport(error: Failed | NotExecuted): Report {
  if (error instanceof NotExecuted) {
    return NOT_EXECUTED;
  }
  // The message is the detail as text, whatever an untyped caller passed.
  return { outcome: "OUTCOME_FAILED", resultJson: toJson({ detail: error.message }) };
}

/** Whether the error tells what became of the call. */
export function isVerdict(error: unknown): error is Failed | NotExecuted {
  return error instanceof Failed || error instanceof NotExecuted;
}

/** Whether the value is an iterator, whose work is done only as it is read. */
export function isLazy(value: unknown): value is Iterable<unknown> | AsyncIterable<unknown> {
  const isIterator = isObject(value) && typeof value.next === "function";
  return isIterator && (Symbol.iterator in value || Symbol.asyncIterator in value);
}

/** Returns the value of a success, and throws the problem that anything else stands for. */
export function readResult({ outcome, resultJson }: Report, decisionId: string): Json {
  if (resultJson === DROPPED) {
    const detail =
      "The call ran, but its result was too large to keep. " +
      "Look it up; do not repeat it under a new key.";
    throw makeProblem("result-dropped", detail, { decisionId });
  }
  let result: Json;
  try {
    result = fromJson(resultJson || "null");
  } catch {
    throw makeProblem("invalid-result", "The call ran, but its result is not JSON.", {
      decisionId,
    });
  }
  if (outcome === "OUTCOME_SUCCEEDED") {
    return result;
  }
  const detail = isObject(result) && typeof result.detail === "string" ? result.detail : resultJson;
  throw makeProblem("tool-failed", detail, { decisionId });
}
