/** One user's consent for one task. */

import { type Arguments, argumentsText, Call, deriveKey } from "./call.js";
import type { Caller, Delivery, Send } from "./caller.js";
import type { Logger } from "./connection.js";
import { ApprovalRequiredError, onlyProblem } from "./errors.js";
import type { Grant } from "./grant.js";
import { fromJson, type JsonObject } from "./json.js";
import type { ApprovalReply, ToolsReply } from "./messages.js";
import { refuseUnknown } from "./options.js";
import { formOf, TERM_NAMES, type Terms } from "./terms.js";
import { traceHeaders } from "./trace.js";
import { type Abortable, sleep, unlessAborted } from "./waiting.js";

const LONG_POLL_MS = 30_000;
const STATES = ["pending", "approved", "rejected", "expired", "used"] as const;

/** The state of an approval. One that this client does not know is `unspecified`. */
export type ApprovalState = (typeof STATES)[number] | "unspecified";

/** A tool as a model is shown it. Call it as `backend/name`. */
export interface Tool {
  readonly backend: string;
  readonly name: string;
  readonly description: string;
  readonly inputSchema: JsonObject;
  readonly risk: string;
}

export interface StepOptions extends Abortable {
  /** The task's name. With `step` it makes the key, so both must be the same after a restart. */
  task: string;
  step: string | number | bigint;
  /** The model's id for the call, for the log and the trace. */
  toolCallId?: string | undefined;
  /** How long to wait if a person must agree. By default, the call does not wait. */
  approvalTimeoutMs?: number | undefined;
  /** Told once of each approval that the call needs. */
  onApproval?: ((required: ApprovalRequiredError) => unknown) | undefined;
}

/** One user's consent for one task, from `Agent.delegate`. Keep one for each model context. */
export class Delegation {
  readonly #grant: Grant;
  readonly #caller: Caller;

  /** @internal */
  constructor(grant: Grant, caller: Caller) {
    this.#grant = grant;
    this.#caller = caller;
  }

  /** Store it before the first call. Resuming with it keeps the task's spending and exposure. */
  get id(): string {
    return this.#grant.id;
  }

  /** The secret that `resume` takes, with the scope `offline_access`. Keep it from the model. */
  get refreshToken(): string | undefined {
    return this.#grant.refreshToken;
  }

  /** @internal */
  get log(): Logger {
    return this.#grant.connection.log;
  }

  /** Calls `backend/tool` through `send`, and repeats the call for as long as that can help. */
  async call<Result>(
    tool: string,
    args: Arguments,
    send: Send<Result>,
    options: StepOptions,
  ): Promise<Result> {
    const delivery = deliveryOf(tool, args, send, options);
    const asked = new Set<string>();
    let leftMs = options.approvalTimeoutMs ?? 0;
    for (;;) {
      try {
        return await this.#caller.untilAnswered(this.#grant, delivery);
      } catch (error) {
        const isHeld = error instanceof ApprovalRequiredError && error.approvalId !== "";
        if (!isHeld || asked.has(error.approvalId)) {
          throw error;
        }
        asked.add(error.approvalId);
        await options.onApproval?.(error);
        const began = performance.now();
        const state =
          leftMs > 0 ? await this.waitForApproval(error.approvalId, leftMs, options) : "pending";
        if (state === "pending") {
          throw error;
        }
        leftMs -= performance.now() - began;
      }
    }
  }

  /** A token for that backend alone, renewed if it is near its end. */
  async token(backend: string, { signal }: Abortable = {}): Promise<string> {
    const token = await unlessAborted(this.#grant.token(backend), signal);
    return token.text;
  }

  /** The tools of which some call could be allowed. */
  async tools({ signal }: Abortable = {}): Promise<Tool[]> {
    const reply = await this.#listTools(signal).catch((error: unknown) => {
      if (onlyProblem(error).next !== "renew_token") {
        throw error;
      }
      return this.#listTools(signal);
    });
    return reply.tools.map(({ backend, name, description, input_schema_json, risk }) => {
      const inputSchema = fromJson(input_schema_json) as JsonObject;
      return { backend, name, description, inputSchema, risk };
    });
  }

  /** A narrower token, which a sub-agent passes to its own `delegate`. */
  async handOver(options: Terms & Abortable): Promise<string> {
    refuseUnknown(options, [...TERM_NAMES, "signal"]);
    return unlessAborted(this.#grant.handOver(formOf(options)), options.signal);
  }

  /** Waits for a verdict, and returns the approval's state, which is `pending` if none came. */
  async waitForApproval(
    approvalId: string,
    timeoutMs: number,
    { signal }: Abortable = {},
  ): Promise<ApprovalState> {
    if (Number.isNaN(timeoutMs)) {
      throw new RangeError("timeoutMs is not a number");
    }
    const deadline = performance.now() + timeoutMs;
    for (;;) {
      const longPollMs = Math.max(0, Math.min(deadline - performance.now(), LONG_POLL_MS));
      const wait = (longPollMs / 1000).toFixed(3);
      const path = `/v1/approvals/${encodeURIComponent(approvalId)}?wait=${wait}`;
      const { approval } = await this.#grant.connection.request<ApprovalReply>(path, undefined, {
        longPollMs,
        signal,
      });
      const state = STATES.find((it) => approval.state === `APPROVAL_STATE_${it.toUpperCase()}`);
      if (state !== "pending" || performance.now() >= deadline) {
        return state ?? "unspecified";
      }
      // A server that is stopping answers at once.
      await sleep(50, { signal });
    }
  }

  /** Ends every token that this object got or handed over. An offline delegation ends with them. */
  async revoke({ signal }: Abortable = {}): Promise<void> {
    await unlessAborted(this.#grant.revoke(), signal);
  }

  async #listTools(signal: AbortSignal | undefined): Promise<ToolsReply> {
    const token = await unlessAborted(this.#grant.root(), signal);
    try {
      return await this.#grant.connection.request("/v1/tools", { token: token.text }, { signal });
    } catch (error) {
      if (onlyProblem(error).next === "renew_token") {
        token.noteExpired();
      }
      throw error;
    }
  }
}

function deliveryOf<Result>(
  fullName: string,
  args: Arguments,
  send: Send<Result>,
  { task, step, toolCallId, signal }: StepOptions,
): Delivery<Result> {
  const [, backend, tool] = /^([^/]+)\/(.+)$/s.exec(fullName) ?? [];
  if (!backend || !tool) {
    throw new TypeError("tool must be written backend/tool");
  }
  const hasStep = typeof step === "string" ? step !== "" : /^-?\d+$/.test(String(step));
  if (!task || !hasStep) {
    throw new TypeError("give a task, and a text or a whole number as step, or keys would repeat");
  }
  const text = argumentsText(args);
  const key = deriveKey(task, step);
  const makeCall = (token: string): Call =>
    new Call(token, text, { key, toolCallId, traceContext: traceHeaders(), backend, tool });
  return { backend, makeCall, send, signal };
}
