/** One guarded call, from `/v1/authorize` to `/v1/complete`. */

import { randomBytes } from "node:crypto";

import { type Attempt, Failed, NotExecuted, Pending, runningAttempt } from "./attempt.js";
import type { Backend } from "./backend.js";
import type { Call } from "./call.js";
import type { Logger } from "./connection.js";
import { fromDocument, makeProblem, onlyProblem, outcomeUnknown, ProblemError } from "./errors.js";
import { type Json, type JsonObject, parseObject, toJson } from "./json.js";
import { Lease } from "./lease.js";
import type { AuthorizeReply } from "./messages.js";
import { DROPPED, NOT_EXECUTED, type Report, UNKNOWN } from "./result.js";
import { errorReport, isLazy, isVerdict, readResult, successReport } from "./result.js";
import { executeTool } from "./trace.js";

/** The callbacks that a guarded tool may have. */
export interface ToolHooks {
  /** Returns entities in Cedar's JSON format. It runs before anything has been checked. */
  facts?: ((args: JsonObject) => Iterable<object> | Promise<Iterable<object>>) | undefined;
  /**
   * Asked when a retry meets an unknown outcome. It returns that attempt's result or `Pending`,
   * throws `Failed` or `NotExecuted` as the tool would have, or returns nothing if it cannot tell.
   */
  didItHappen?: ((attempt: Attempt) => unknown) | undefined;
}

/** A tool, in two steps, so that a fault before its body starts is known to have had no effect. */
export interface Handler extends ToolHooks {
  name: string;
  /** Takes the authorized arguments, and returns the tool's body. */
  prepare(args: JsonObject): Promise<(attempt: Attempt) => unknown>;
}

// What perpro itself tells the retry of a running call.
const PENDING_RETRY_MS = 1000;

export class Run {
  readonly #backend: Backend;
  readonly #handler: Handler;
  readonly #call: Call;
  readonly #signal: AbortSignal | undefined;
  readonly #log: Logger;

  constructor(backend: Backend, handler: Handler, call: Call, signal: AbortSignal | undefined) {
    this.#backend = backend;
    this.#handler = handler;
    this.#call = call;
    this.#signal = signal;
    this.#log = backend.connection.log;
  }

  result(): Promise<Json> {
    return executeTool(this.#handler.name, this.#call, async (span) => {
      let reply = await this.#authorize();
      if (reply.decision === "DECISION_OUTCOME_UNKNOWN" && (await this.#settle(reply))) {
        reply = await this.#authorize();
      }
      span.setAttribute("perpro.decision.id", reply.decision_id);
      return reply.decision === "DECISION_ALLOW" ? this.#execute(reply) : this.#answer(reply);
    });
  }

  #answer(reply: AuthorizeReply): Json {
    const { outcome, result_json: resultJson = "" } = reply;
    if (reply.problem) {
      throw fromDocument(reply.problem);
    }
    // perpro holds the mark of a dropped result to `output_schema`, like any other result.
    if (reply.result_problem && resultJson !== DROPPED) {
      throw fromDocument(reply.result_problem);
    }
    if (reply.decision === "DECISION_REPLAY" && outcome) {
      return readResult({ outcome, resultJson }, reply.decision_id);
    }
    throw this.#backendError("perpro sent a decision that this client does not know");
  }

  async #authorize(): Promise<AuthorizeReply> {
    const request = {
      token: this.#call.token,
      tool: this.#handler.name,
      arguments_json: this.#call.argumentsJson,
      idempotency_key: this.#call.key,
      entities_json: await this.#facts(),
      attempt_id: newAttemptId(),
      tool_call_id: this.#call.toolCallId,
    };
    this.#signal?.throwIfAborted();
    const tries = { areInDoubt: false };
    const onDoubt = (): void => {
      tries.areInDoubt = true;
    };
    let reply: AuthorizeReply;
    try {
      reply = await this.#backend.authorize(request, { signal: this.#signal, onDoubt });
    } catch (error) {
      if (tries.areInDoubt) {
        await this.#backend.giveUp(request.attempt_id);
      }
      throw this.#forTheAgent(onlyProblem(error));
    }
    if (tries.areInDoubt && reply.decision !== "DECISION_ALLOW") {
      // The reply that was lost may have been an ALLOW.
      await this.#backend.giveUp(request.attempt_id);
      if (reply.attempt_id === request.attempt_id) {
        throw notStarted(reply.decision_id);
      }
    }
    return reply;
  }

  async #facts(): Promise<string> {
    const { facts, name } = this.#handler;
    // If the arguments cannot be read, perpro is asked all the same: it says best what is wrong.
    const args = facts && this.#sentArguments();
    if (!facts || !args) {
      return "";
    }
    try {
      return toJson([...(await facts(args))]);
    } catch (error) {
      // Going on without them could skip a `forbid`.
      throw this.#backendError(`the facts of ${name} could not be read`, error);
    }
  }

  #sentArguments(): JsonObject | undefined {
    return parseObject(this.#call.argumentsJson.trim() || "{}");
  }

  /** Asks the backend what became of an earlier attempt. True if that is now recorded. */
  async #settle(reply: AuthorizeReply): Promise<boolean> {
    const attempt = this.#attempt(reply);
    if (this.#backend.running.has(attempt.id)) {
      return false;
    }
    const answer = await this.#askDidItHappen(attempt);
    if (answer instanceof Pending) {
      throw inProgress(answer, attempt.decisionId);
    }
    try {
      return answer !== undefined && (await this.#backend.report(attempt.id, answer)) !== undefined;
    } catch (error) {
      // Someone else settled it first.
      return onlyProblem(error).name === "attempt-conflict";
    }
  }

  async #askDidItHappen(attempt: Attempt): Promise<Report | Pending | undefined> {
    try {
      const answer = await this.#handler.didItHappen?.(attempt);
      if (isLazy(answer)) {
        throw new TypeError("an iterator is not an answer");
      }
      return answer === undefined || answer === null ? undefined : this.#ending(answer, attempt);
    } catch (error) {
      if (isVerdict(error)) {
        return errorReport(error);
      }
      this.#log.error(`didItHappen of ${this.#handler.name} threw`, error);
      return undefined;
    }
  }

  async #execute(allow: AuthorizeReply): Promise<Json> {
    const lease = new Lease(this.#backend.connection, allow, this.#signal);
    const attempt = this.#attempt(allow, lease);
    this.#backend.running.add(attempt.id);
    try {
      const body = await this.#prepare(allow, attempt);
      const ending = await this.#invoke(body, attempt);
      if (ending instanceof Pending) {
        throw this.#stillRunning(ending, attempt);
      }
      await this.#report(attempt, ending);
      // Read back, so that the first caller gets just what a retry would.
      return readResult(ending, attempt.decisionId);
    } finally {
      this.#backend.running.delete(attempt.id);
      lease.stop();
    }
  }

  async #prepare(allow: AuthorizeReply, attempt: Attempt): Promise<(attempt: Attempt) => unknown> {
    const { name } = this.#handler;
    try {
      const args = parseObject(allow.arguments_json ?? "");
      if (!args) {
        throw this.#backendError("perpro sent arguments that this client cannot read");
      }
      if (this.#handler.facts && !this.#sentArguments()) {
        throw this.#backendError(`${name} was allowed without its facts`);
      }
      const body = await this.#handler.prepare(args);
      this.#signal?.throwIfAborted();
      if (!attempt.leaseHeld) {
        this.#log.warn(`the lease of ${name} ended before it started; is the clock right?`);
        throw notStarted(attempt.decisionId);
      }
      return body;
    } catch (error) {
      if (error instanceof NotExecuted) {
        throw await this.#decline(attempt, error);
      }
      await this.#abandon(attempt, NOT_EXECUTED);
      throw error;
    }
  }

  async #invoke(body: (attempt: Attempt) => unknown, attempt: Attempt): Promise<Report | Pending> {
    try {
      return await runningAttempt.run(attempt, async () =>
        this.#ending(await drained(await body(attempt)), attempt),
      );
    } catch (error) {
      if (error instanceof Failed) {
        return errorReport(error);
      }
      if (error instanceof NotExecuted) {
        throw await this.#decline(attempt, error);
      }
      await this.#abandon(attempt, UNKNOWN);
      this.#signal?.throwIfAborted();
      this.#log.error(`${this.#handler.name} threw, in decision ${attempt.decisionId}`, error);
      const why = "The tool stopped with an unexpected error.";
      const extras = { decisionId: attempt.decisionId, cause: error };
      throw attempt.id ? outcomeUnknown(why, extras) : makeProblem("tool-failed", why, extras);
    }
  }

  #ending(returned: unknown, attempt: Attempt): Report | Pending {
    const subject = `${this.#handler.name} in decision ${attempt.decisionId}`;
    return returned instanceof Pending ? returned : successReport(returned, this.#log, subject);
  }

  #stillRunning(pending: Pending, { id, decisionId }: Attempt): ProblemError {
    if (id) {
      return inProgress(pending, decisionId);
    }
    this.#log.error(`${this.#handler.name} returned Pending, but a read has no attempt`);
    return makeProblem("backend-error", "The tool gave no result.", { decisionId });
  }

  async #report(attempt: Attempt, report: Report): Promise<void> {
    if (!attempt.id) {
      return;
    }
    const receipt = await this.#backend.report(attempt.id, report).catch((cause: unknown) => {
      this.#log.error(`the outcome of attempt ${attempt.id} was refused: ${String(cause)}`);
      const why = "The tool ran, but its outcome was not recorded.";
      throw outcomeUnknown(why, { decisionId: attempt.decisionId, cause });
    });
    if (receipt?.invalidResult) {
      throw receipt.invalidResult;
    }
  }

  /** Releases the attempt, and returns the caller's problem. */
  async #decline(attempt: Attempt, declined: NotExecuted): Promise<ProblemError> {
    const { decisionId } = attempt;
    if (await this.#abandon(attempt, NOT_EXECUTED)) {
      return outcomeUnknown("Another attempt at this call may have run.", { decisionId });
    }
    const members =
      declined.retryAfterMs === undefined
        ? {}
        : { next: "retry_later", retry_after_ms: wholeMs(declined.retryAfterMs) };
    return makeProblem("not-executed", declined.message, { decisionId, members });
  }

  /** True if the call stays in doubt, as after a takeover. */
  async #abandon(attempt: Attempt, report: Report): Promise<boolean> {
    try {
      const receipt = attempt.id ? await this.#backend.report(attempt.id, report) : undefined;
      return receipt?.isInDoubt ?? false;
    } catch (error) {
      this.#log.error(`the outcome of attempt ${attempt.id} was refused: ${String(error)}`);
      return onlyProblem(error).name === "attempt-conflict";
    }
  }

  #attempt(reply: AuthorizeReply, lease?: Lease): Attempt {
    return {
      id: reply.attempt_id ?? "",
      key: this.#call.key,
      user: reply.user ?? "",
      agent: reply.agent ?? "",
      delegationId: reply.delegation_id ?? "",
      decisionId: reply.decision_id,
      argumentsJson: this.#call.argumentsJson,
      signal: lease?.signal ?? this.#signal ?? new AbortController().signal,
      get leaseHeld() {
        return lease?.isHeld ?? false;
      },
    };
  }

  /** A request that fails for good is the backend's fault. Its 401 is no verdict on the token. */
  #forTheAgent(problem: ProblemError): ProblemError {
    if (problem.name === "unavailable" || problem.name === "too-large") {
      return problem;
    }
    return this.#backendError(`/v1/authorize failed: ${problem.message}`);
  }

  #backendError(forTheLog: string, ...cause: [unknown?]): ProblemError {
    this.#log.error(forTheLog, ...cause);
    const detail = "The backend could not check this call, so the tool did not run.";
    return makeProblem("backend-error", detail, { cause: cause[0] ?? forTheLog });
  }
}

/** The rest of a tool runs as its iterator is read, so an error there is the tool's own. */
async function drained(result: unknown): Promise<unknown> {
  if (!isLazy(result)) {
    return result;
  }
  const items: unknown[] = [];
  for await (const item of result) {
    items.push(item);
  }
  return items;
}

/** With the time first, the ledger's index of ids grows at its end and not all over. */
function newAttemptId(): string {
  return Date.now().toString(16).padStart(12, "0") + randomBytes(10).toString("hex");
}

function inProgress(pending: Pending, decisionId: string): ProblemError {
  const detail =
    pending.detail ?? "The call has started. Repeat the same call later to get its result.";
  const members = { retry_after_ms: wholeMs(pending.retryAfterMs ?? PENDING_RETRY_MS) };
  return makeProblem("in-progress", detail, { decisionId, members });
}

function notStarted(decisionId: string): ProblemError {
  const detail =
    "The permission to run ended before the tool started. Repeat the same call shortly.";
  return makeProblem("unavailable", detail, { decisionId });
}

/** A wait that a problem can hold, even from the NaN of a missing `Retry-After` header. */
function wholeMs(ms: number): number {
  return Math.min(Math.max(Math.round(ms) || 0, 0), 2 ** 31 - 1);
}
