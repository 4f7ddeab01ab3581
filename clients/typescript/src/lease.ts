/** An attempt's permission to run, kept alive while its tool does. */

import type { Connection } from "./connection.js";
import { onlyProblem } from "./errors.js";
import type { AuthorizeReply, ExtendReply } from "./messages.js";
import { onAbort, sleep } from "./waiting.js";

// Bounds the harm of a clock that is behind the server's.
const MAX_EXTEND_INTERVAL_MS = 10_000;

export class Lease {
  readonly #connection: Connection;
  readonly #cancelled = new AbortController();
  readonly #stopped = new AbortController();
  readonly #unlink: () => void;
  #end: number;

  /** Starts extending the lease. A read has no attempt, and its lease no end. */
  constructor(connection: Connection, allow: AuthorizeReply, caller: AbortSignal | undefined) {
    this.#connection = connection;
    this.#end = allow.attempt_id ? Date.parse(allow.lease_expire_time ?? "") : Infinity;
    this.#unlink = onAbort(caller, (reason) => {
      this.#cancelled.abort(reason);
    });
    if (allow.attempt_id) {
      // It rejects when it is stopped.
      this.#keepAlive(allow.attempt_id).catch(() => undefined);
    }
  }

  get isHeld(): boolean {
    return !this.#stopped.signal.aborted && Date.now() < this.#end;
  }

  /** Aborts when the caller cancels, or the lease is lost. */
  get signal(): AbortSignal {
    return this.#cancelled.signal;
  }

  /** Stops extending, and tells work that outlives its tool to start nothing more. */
  stop(): void {
    this.#stopped.abort();
    this.#unlink();
  }

  async #keepAlive(attemptId: string): Promise<void> {
    const options = { signal: this.#stopped.signal, inBackground: true };
    let canExtend = true;
    while (this.isHeld) {
      const thirdMs = (this.#end - Date.now()) / 3;
      await sleep(Math.min(thirdMs, MAX_EXTEND_INTERVAL_MS), options);
      canExtend &&= await this.#extend(attemptId, thirdMs);
    }
    if (!this.#stopped.signal.aborted) {
      this.#cancelled.abort(new Error("the attempt has lost its lease"));
    }
  }

  /** False if asking again would be of no use. */
  async #extend(attemptId: string, timeoutMs: number): Promise<boolean> {
    const body = { attempt_id: attemptId };
    const options = { signal: this.#stopped.signal, inBackground: true, timeoutMs };
    try {
      const reply = await this.#connection.request<ExtendReply>("/v1/extend", body, options);
      this.#end = Date.parse(reply.lease_expire_time);
      return true;
    } catch (error) {
      const problem = onlyProblem(error);
      if (problem.name === "attempt-conflict" || problem.name === "not-found") {
        this.#end = 0;
      }
      return problem.next === "retry_later";
    }
  }
}
