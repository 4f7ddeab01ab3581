/** When to try again: backoff and the circuit breaker. */

/** How a delegation repeats a call. */
export interface Retry {
  /** The most tries. 10 by default. */
  attempts?: number;
  /** No retry starts later than this. Waiting for an approval does not count. 60 s by default. */
  timeoutMs?: number;
  /** The delay doubles from this. 100 ms by default. */
  firstDelayMs?: number;
  /** The delay doubles up to this. 5 s by default. */
  maxDelayMs?: number;
  /** So many failures in a row to reach a backend open its breaker. 10 by default. */
  breakerFailures?: number;
  /** How long an open breaker fails calls at once. 10 s by default. */
  breakerPauseMs?: number;
  /** Tells which errors of `send` mean a lost request or reply, besides Node's and `fetch`'s. */
  isTransportError?: (error: unknown) => boolean;
}

const NETWORK_CODE =
  /^(ECONN|EHOST|ENET|EPIPE$|ETIMEDOUT$|ENOTFOUND$|EAI_AGAIN$|UND_ERR_(SOCKET|\w+_TIMEOUT)$)/;
const MAX_CAUSES = 5;

/** Fills in the defaults, and throws for a value that makes no sense. */
export function completeRetry(given: Retry = {}): Required<Retry> {
  const retry = {
    attempts: given.attempts ?? 10,
    timeoutMs: given.timeoutMs ?? 60_000,
    firstDelayMs: given.firstDelayMs ?? 100,
    maxDelayMs: given.maxDelayMs ?? 5000,
    breakerFailures: given.breakerFailures ?? 10,
    breakerPauseMs: given.breakerPauseMs ?? 10_000,
    isTransportError: (error: unknown) =>
      isNetworkError(error) || (given.isTransportError?.(error) ?? false),
  };
  if (!(Math.min(retry.attempts, retry.breakerFailures) >= 1)) {
    throw new RangeError("attempts and breakerFailures must be at least 1");
  }
  const times = [retry.timeoutMs, retry.firstDelayMs, retry.maxDelayMs, retry.breakerPauseMs];
  if (!(Math.min(...times) >= 0)) {
    throw new RangeError("a time cannot be negative");
  }
  return retry;
}

/**
 * The milliseconds to wait before the next try.
 *
 * The jitter comes on top of `retryAfterMs`, so that callers do not all return together.
 */
export function backoff(
  failures: number,
  firstMs: number,
  capMs: number,
  retryAfterMs: number,
): number {
  const ceiling = Math.min(capMs, firstMs * 2 ** Math.min(failures - 1, 32));
  return Math.max(retryAfterMs, 0) + (ceiling * (1 + Math.random())) / 2;
}

/** One backend's circuit breaker. */
export class Breaker {
  readonly #retry: Required<Retry>;
  #failures = 0;
  #openUntil = 0;

  constructor(retry: Required<Retry>) {
    this.#retry = retry;
  }

  /** Zero if a call may go, or else the milliseconds to wait. One probe goes in each pause. */
  admit(): number {
    const now = performance.now();
    if (this.#failures < this.#retry.breakerFailures) {
      return 0;
    }
    if (now < this.#openUntil) {
      return this.#openUntil - now;
    }
    this.#openUntil = now + this.#retry.breakerPauseMs;
    return 0;
  }

  record({ reached }: { reached: boolean }): void {
    this.#failures = reached ? 0 : this.#failures + 1;
    this.#openUntil = performance.now() + this.#retry.breakerPauseMs;
  }
}

function isNetworkError(error: unknown, depth = 0): boolean {
  if (!(error instanceof Error) || depth > MAX_CAUSES) {
    return false;
  }
  const isFetchError =
    error instanceof TypeError && /^(fetch failed|terminated)$/.test(error.message);
  const hasNetworkCode = "code" in error && NETWORK_CODE.test(String(error.code));
  const isTimeout = error.name === "TimeoutError";
  return isFetchError || hasNetworkCode || isTimeout || isNetworkError(error.cause, depth + 1);
}
