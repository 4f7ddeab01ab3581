/** What a guarded tool can see, and how it says that it did not succeed or has not finished. */

import { AsyncLocalStorage } from "node:async_hooks";

/** Throw it in a tool that failed for good. The key is settled, and the model reads `detail`. */
export class Failed extends Error {
  override readonly name = "Failed";
  readonly detail: string;

  constructor(detail: string) {
    super(detail);
    this.detail = detail;
  }
}

/**
 * Throw it in a tool that had no effect and no longer can. The key, spending and approval are given
 * back. With `retryAfterMs`, the runtime is told to repeat the call.
 */
export class NotExecuted extends Error {
  override readonly name = "NotExecuted";
  readonly detail: string;
  readonly retryAfterMs: number | undefined;

  constructor(detail: string, options: { retryAfterMs?: number | undefined } = {}) {
    super(detail);
    this.detail = detail;
    this.retryAfterMs = options.retryAfterMs;
  }
}

const PENDING = Symbol.for("perpro.Pending");

/**
 * Return it from a tool whose work ends later. The caller gets `in-progress` until some process
 * calls `guard.complete` with the attempt's id.
 */
export class Pending {
  readonly detail: string | undefined;
  readonly retryAfterMs: number | undefined;

  constructor(options: { detail?: string | undefined; retryAfterMs?: number | undefined } = {}) {
    this.detail = options.detail;
    this.retryAfterMs = options.retryAfterMs;
    Object.defineProperty(this, PENDING, { value: true });
  }

  /** A bundler may load the package twice, and the other copy's must not pass for a result. */
  static [Symbol.hasInstance](value: unknown): value is Pending {
    return typeof value === "object" && value !== null && PENDING in value;
  }
}

/** An authorized call. */
export interface Attempt {
  /** Empty for a read. */
  readonly id: string;
  /** A key is unique only together with its user. */
  readonly key: string;
  readonly user: string;
  readonly agent: string;
  readonly delegationId: string;
  readonly decisionId: string;
  readonly argumentsJson: string;
  /** Whether the attempt still holds its lease. Start no effect once this is false. */
  readonly leaseHeld: boolean;
  /** Aborts when the caller cancels the call, or the lease is lost. */
  readonly signal: AbortSignal;
}

export const runningAttempt = new AsyncLocalStorage<Attempt>();

/** The call that the running tool was authorized for. */
export function currentAttempt(): Attempt {
  const attempt = runningAttempt.getStore();
  if (!attempt) {
    throw new Error("currentAttempt() works only inside a guarded tool");
  }
  return attempt;
}
