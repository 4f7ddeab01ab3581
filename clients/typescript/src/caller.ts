/** A runtime's side of a call. It does what each problem's `next` says, under the same key. */

import type { Call } from "./call.js";
import { makeProblem, onlyProblem, outcomeUnknown, ProblemError } from "./errors.js";
import type { Grant, HeldToken } from "./grant.js";
import { backoff, Breaker, type Retry } from "./retry.js";
import { type Abortable, sleep, unlessAborted } from "./waiting.js";

/** A runtime's transport. It returns the backend's result, or throws its `ProblemError`. */
export type Send<Result> = (call: Call, options: Abortable) => Result | Promise<Result>;

// Answers that come only after the key's record was read, and so tell what became of a request
// whose reply was lost.
const ENDS_DOUBT = new Set([
  "tool-failed",
  "not-executed",
  "in-progress",
  "outcome-unknown",
  "invalid-result",
  "result-dropped",
  "approval-required",
  "approval-rejected",
  "too-many-approvals",
  "too-many-unsettled",
  "idempotency-key-reused",
  "user-not-permitted",
  "agent-not-permitted",
  "policy-error",
  "limit-exceeded",
  "budget-exhausted",
  "paused",
  "unknown-tool",
  "invalid-arguments",
]);

/** One call, as each try needs it. */
export interface Delivery<Result> extends Abortable {
  backend: string;
  makeCall: (token: string) => Call;
  send: Send<Result>;
}

type Answer<Result> = { result: Result } | Setback;

interface Setback {
  problem: ProblemError;
  /** The transport's error, if the request or its reply was lost. */
  lost?: { cause: unknown };
  /** The breaker is open, so there are no more tries. */
  isFinal?: boolean;
}

/** Repeats calls for all of an agent's delegations, which share its breakers. */
export class Caller {
  readonly #retry: Required<Retry>;
  readonly #breakers = new Map<string, Breaker>();

  constructor(retry: Required<Retry>) {
    this.#retry = retry;
  }

  async untilAnswered<Result>(grant: Grant, delivery: Delivery<Result>): Promise<Result> {
    const { attempts, timeoutMs, firstDelayMs, maxDelayMs } = this.#retry;
    const deadline = performance.now() + timeoutMs;
    let lost: Setback["lost"];
    for (let tries = 1; ; tries += 1) {
      const answer = await this.#try(grant, delivery);
      if ("result" in answer) {
        return answer.result;
      }
      const { problem } = answer;
      lost = ENDS_DOUBT.has(problem.name) ? undefined : (answer.lost ?? lost);
      const delayMs = backoff(tries, firstDelayMs, maxDelayMs, problem.retryAfterMs);
      const mayRepeat = problem.next === "retry_later" || problem.next === "renew_token";
      const isSpent = tries >= attempts || performance.now() + delayMs > deadline;
      if (!mayRepeat || isSpent || answer.isFinal) {
        // After a lost reply, a refusal would suggest that nothing has happened.
        const why = `The backend's reply was lost, and asking again ended in ${problem.name}.`;
        throw lost ? outcomeUnknown(why, lost) : problem;
      }
      await sleep(delayMs, { signal: delivery.signal });
    }
  }

  async #try<Result>(grant: Grant, delivery: Delivery<Result>): Promise<Answer<Result>> {
    delivery.signal?.throwIfAborted();
    let token: HeldToken;
    try {
      token = await unlessAborted(grant.token(delivery.backend), delivery.signal);
    } catch (error) {
      return { problem: onlyProblem(error) };
    }
    // Made only now that perpro knows the name, which a model may have written.
    const breaker = this.#breakerOf(delivery.backend);
    const pauseMs = breaker.admit();
    if (pauseMs > 0) {
      const detail = "The backend keeps failing, so it was not called. Repeat the same call later.";
      const members = { retry_after_ms: Math.ceil(pauseMs) };
      return { problem: makeProblem("unavailable", detail, { members }), isFinal: true };
    }
    const answer = await this.#send(token.text, delivery);
    const problem = "problem" in answer ? answer.problem : undefined;
    breaker.record({ reached: problem?.name !== "unavailable" });
    if (problem?.next === "renew_token") {
      token.noteExpired();
    }
    return answer;
  }

  async #send<Result>(token: string, delivery: Delivery<Result>): Promise<Answer<Result>> {
    const { makeCall, send, signal } = delivery;
    try {
      return { result: await send(makeCall(token), { signal }) };
    } catch (cause) {
      if (cause instanceof ProblemError) {
        return { problem: cause };
      }
      signal?.throwIfAborted();
      if (!this.#retry.isTransportError(cause)) {
        throw cause;
      }
      return {
        problem: makeProblem("unavailable", "The backend did not answer."),
        lost: { cause },
      };
    }
  }

  #breakerOf(backend: string): Breaker {
    const breaker = this.#breakers.get(backend) ?? new Breaker(this.#retry);
    this.#breakers.set(backend, breaker);
    return breaker;
  }
}
