/** What perpro's HTTP replies mean. */

import { fromDocument, isPerproProblem, makeProblem, ProblemError } from "./errors.js";
import { isObject, type JsonObject } from "./json.js";

/** The body of a success, or the problem that anything else stands for. */
export async function readReply(response: Response): Promise<JsonObject | ProblemError> {
  const body = parseBody(await response.text());
  if (response.status === 200 && body) {
    return body;
  }
  if (isPerproProblem(body)) {
    return fromDocument(body);
  }
  return (body && oauthProblem(body, response.status)) ?? foreignProblem(response.status);
}

/** The problem for a request that perpro did not answer. `why` is not for the model. */
export function unreachable(why: string): ProblemError {
  const detail = "The authorization service did not answer. Repeat the same request shortly.";
  return makeProblem("unavailable", detail, { cause: why });
}

// Arguments and results come as JSON text in strings, so this parser rounds nothing of theirs.
function parseBody(text: string): JsonObject | undefined {
  try {
    const body: unknown = JSON.parse(text);
    return isObject(body) ? (body as JsonObject) : undefined;
  } catch {
    return undefined;
  }
}

function oauthProblem(body: JsonObject, status: number): ProblemError | undefined {
  const { error, error_description: detail, problem, reason } = body;
  if (typeof error !== "string" || typeof detail !== "string") {
    return undefined;
  }
  if (isPerproProblem(problem)) {
    const isRefusal = problem.type.endsWith(":exchange-refused");
    return fromDocument(isRefusal ? { ...problem, error } : problem);
  }
  // An older server sends only OAuth's members.
  if (status === 401) {
    return makeProblem("unauthenticated", detail);
  }
  const members = reason ? { error, reason } : { error };
  return status === 400 ? makeProblem("exchange-refused", detail, { members }) : undefined;
}

/** The reply is a proxy's, or another service's. */
function foreignProblem(status: number): ProblemError {
  if (status === 413) {
    return makeProblem("too-large", "The request is too large for a proxy on its way.");
  }
  const isRedirect = status >= 300 && status < 400;
  const what = isRedirect ? "a redirect, which is never followed" : "not a reply of perpro's";
  return unreachable(`HTTP ${status}, ${what}`);
}
