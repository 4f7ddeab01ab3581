/** RFC 9457 problems as errors. */

import { isObject, type JsonObject, parseObject, toJson } from "./json.js";

const PREFIX = "urn:perpro:problem:";
const NEXT = [
  "stop",
  "renew_token",
  "fix_call",
  "ask_user",
  "retry_later",
  "await_approval",
  "check_outcome",
] as const;

/** What the agent should do about a problem. */
export type Next = (typeof NEXT)[number];

/** A fault in the arguments or the result. */
export interface FieldError {
  readonly pointer: string;
  readonly detail: string;
}

/** A call did not return a result. The document is written for the model: pass it on as it is. */
export class ProblemError extends Error {
  /** The end of `type`, such as `in-progress`. */
  override readonly name: string;
  readonly type: string;
  readonly title: string;
  readonly status: number;
  readonly detail: string;
  readonly instance: string;
  readonly next: Next;
  readonly retryAfterMs: number;
  readonly errors: readonly FieldError[];
  readonly approvalId: string;
  readonly approvalUrl: string;
  /** Why an exchange was refused. */
  readonly reason: string;
  readonly #text: string;

  constructor(document: JsonObject, options?: ErrorOptions) {
    const type = textOf(document.type, "about:blank");
    const name = type.startsWith(PREFIX) ? type.slice(PREFIX.length) : type;
    super(`${name}: ${textOf(document.detail)}`, options);
    this.#text = toJson(document);
    this.name = name;
    this.type = type;
    this.title = textOf(document.title);
    this.status = integerOf(document.status, 500);
    this.detail = textOf(document.detail);
    this.instance = textOf(document.instance);
    this.next = NEXT.find((known) => known === document.next) ?? "stop";
    this.retryAfterMs = integerOf(document.retry_after_ms, 0);
    this.errors = fieldErrorsOf(document.errors);
    this.approvalId = textOf(document.approval_id);
    this.approvalUrl = textOf(document.approval_url);
    this.reason = textOf(document.reason);
  }

  /** The error that a backend's problem document stands for. Throws if `text` is not one. */
  static fromJson(text: string): ProblemError {
    const document = parseObject(text);
    if (!isProblem(document)) {
      throw new SyntaxError("this is not a problem document");
    }
    return fromDocument(document);
  }

  /** The body of an `application/problem+json` reply. */
  toJson(): string {
    return this.#text;
  }

  /** Makes `JSON.stringify` and the frameworks that use it write the document. */
  toJSON(): unknown {
    return JSON.parse(this.#text);
  }

  override toString(): string {
    return this.message;
  }
}

/** The tool did not run this time, and repeating the call as it is will not help. */
export class RefusedError extends ProblemError {}

/** A person has been asked, at `approvalUrl`. Repeat the same call afterwards. */
export class ApprovalRequiredError extends ProblemError {}

/** Repeat the same call, with the same key, after `retryAfterMs`. */
export class RetryLaterError extends ProblemError {}

/** The call may have had its effect. Look first, and never repeat it under a new key. */
export class OutcomeUnknownError extends ProblemError {}

/** The tool ran and failed. Repeating the call gives the same failure. */
export class ToolError extends ProblemError {}

export function isProblem(value: unknown): value is JsonObject & { type: string } {
  return isObject(value) && typeof value.type === "string";
}

export function isPerproProblem(value: unknown): value is JsonObject & { type: string } {
  return isProblem(value) && value.type.startsWith(PREFIX);
}

export function fromDocument(document: JsonObject, options?: ErrorOptions): ProblemError {
  if (document.type === `${PREFIX}tool-failed`) {
    return new ToolError(document, options);
  }
  switch (document.next) {
    case "await_approval":
      return new ApprovalRequiredError(document, options);
    case "retry_later":
      return new RetryLaterError(document, options);
    case "check_outcome":
      return new OutcomeUnknownError(document, options);
    default:
      return new RefusedError(document, options);
  }
}

// The first three are the clients' own. The rest are as the server words them.
const KINDS = {
  "tool-failed": [422, "stop", "The tool failed"],
  "not-executed": [409, "stop", "The tool did not run"],
  "backend-error": [500, "stop", "The backend could not handle the call"],
  "exchange-refused": [400, "stop", "The token exchange was refused"],
  "idempotency-key-reused": [422, "fix_call", "The idempotency key belongs to another call"],
  "in-progress": [409, "retry_later", "The call is still running"],
  "invalid-arguments": [422, "fix_call", "The arguments are not valid"],
  "invalid-result": [502, "check_outcome", "The result is not valid"],
  "invalid-token": [401, "stop", "The token is not valid"],
  "outcome-unknown": [409, "check_outcome", "The call may or may not have happened"],
  "result-dropped": [502, "check_outcome", "The result was too large to keep"],
  "token-revoked": [401, "stop", "The token was revoked"],
  "too-large": [413, "fix_call", "The request is too large"],
  unauthenticated: [401, "stop", "The caller is not authenticated"],
  unavailable: [503, "retry_later", "The service is unavailable"],
} as const;

interface Extras {
  decisionId?: string;
  /** Members to add to the document, or to replace in it. */
  members?: JsonObject;
  /** For the program. It is no part of the document. */
  cause?: unknown;
}

export function makeProblem(
  name: keyof typeof KINDS,
  detail: string,
  { decisionId, members, cause }: Extras = {},
): ProblemError {
  const [status, next, title] = KINDS[name];
  const document: JsonObject = { type: PREFIX + name, title, status, detail, next, ...members };
  document.retryable = document.next === "retry_later";
  if (decisionId) {
    document.instance = `urn:perpro:decision:${decisionId}`;
  }
  return fromDocument(document, cause === undefined ? {} : { cause });
}

export function outcomeUnknown(why: string, extras?: Extras): ProblemError {
  const advice =
    "Check whether it took effect before doing anything else; do not repeat it under a new key.";
  return makeProblem("outcome-unknown", `${why} ${advice}`, extras);
}

/** Why a call is refused whose arguments came through an SDK's parser. */
export const ROUNDED = "A number is too large to reach the tool with every digit.";

/** Returns a problem, and throws any other error again. */
export function onlyProblem(error: unknown): ProblemError {
  if (error instanceof ProblemError) {
    return error;
  }
  throw error;
}

// RFC 9457 section 3.1: a member of the wrong type is ignored.
function textOf(member: unknown, fallback = ""): string {
  return typeof member === "string" ? member : fallback;
}

function integerOf(member: unknown, fallback: number): number {
  return typeof member === "number" && Number.isInteger(member) ? member : fallback;
}

function fieldErrorsOf(member: unknown): FieldError[] {
  const faults = Array.isArray(member) ? member.filter(isObject) : [];
  return faults.map((fault) => ({ pointer: textOf(fault.pointer), detail: textOf(fault.detail) }));
}
