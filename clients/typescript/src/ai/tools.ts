/** A delegation's tools, each bound to the transport that calls it. */

import { jsonSchema, type JSONValue, type ModelMessage, type ToolSet } from "ai";

import type { Send } from "../caller.js";
import type { Delegation, Tool } from "../delegation.js";
import { makeProblem, outcomeUnknown, ProblemError, ROUNDED } from "../errors.js";
import { mayBeRounded, toJson } from "../json.js";
import { refuseUnknown } from "../options.js";
import type { Abortable } from "../waiting.js";
import { outputOf, problemText, resultText, toModelOutput } from "./answers.js";
import { type Checkpoints, checkpointsFor, isResumed, type Save, stepOf } from "./history.js";
import { modelName } from "./names.js";

/** A call that waits for an approver. */
export interface Hold {
  /** As `backend/tool`. */
  tool: string;
  toolCallId: string;
  approvalId: string;
  approvalUrl: string;
}

export interface ToolsOptions extends Abortable {
  /** Names the conversation. With a call's id it makes the key, so keep it across restarts. */
  task: string;
  /**
   * Stores the run's messages before each call that changes state. A run that is started from them
   * repeats that call under its key. Without it, a run that dies in a call loses the key.
   */
  save?: Save | undefined;
  /** How long a call waits for an approver before the run pauses. By default, it does not wait. */
  approvalTimeoutMs?: number | undefined;
  /** Told of each approval that a call needs. */
  onApproval?: ((hold: Hold) => unknown) | undefined;
}

/** What the SDK tells a tool's callbacks. */
interface SdkCall {
  toolCallId: string;
  messages: ModelMessage[];
  abortSignal?: AbortSignal | undefined;
}

interface Answer {
  output: JSONValue;
  isHeld: boolean;
}

/** What the tools of one set share. */
interface Binding extends ToolsOptions {
  delegation: Delegation;
  send: Send<unknown>;
  checkpoints: Checkpoints;
}

/** The tools that the delegation can call through `send`, for `generateText` and `streamText`. */
export async function toolsOf(
  delegation: Delegation,
  send: Send<unknown>,
  options: ToolsOptions,
): Promise<ToolSet> {
  refuseUnknown(options, ["task", "save", "approvalTimeoutMs", "onApproval", "signal"]);
  if (!options.task) {
    throw new TypeError("give a task, or unrelated calls would share a key");
  }
  const checkpoints = checkpointsFor(options.save);
  const binding = { ...options, delegation, send, checkpoints };
  const listed = await delegation.tools({ signal: options.signal });
  const bound = listed.map((tool) => new BoundTool(tool, binding));
  return Object.fromEntries(bound.map((tool) => [tool.name, tool.forTheSdk()]));
}

/**
 * The SDK can pause only before `execute`, and only a backend's answer tells whether a call is
 * held. So `needsApproval` makes the call, and `execute` hands over its answer.
 */
class BoundTool {
  readonly name: string;
  readonly #tool: Tool;
  readonly #binding: Binding;
  /** By call id. `needsApproval` is given no signal. */
  readonly #signals = new Map<string, AbortSignal | undefined>();
  /** By `slotOf`, from `needsApproval` until `execute`. */
  readonly #answers = new Map<string, Answer>();

  constructor(tool: Tool, binding: Binding) {
    this.name = modelName(tool.backend, tool.name);
    this.#tool = tool;
    this.#binding = binding;
  }

  forTheSdk(): ToolSet[string] {
    // Model APIs insist on these two members. perpro checks the arguments, so the SDK need not.
    const schema = { type: "object", properties: {}, ...this.#tool.inputSchema };
    return {
      description: this.#tool.description,
      inputSchema: jsonSchema(JSON.parse(toJson(schema)) as object),
      onInputAvailable: ({ toolCallId, abortSignal }: SdkCall) => {
        this.#signals.set(toolCallId, abortSignal);
      },
      needsApproval: (input: unknown, call: SdkCall) => this.#needsApproval(input, call),
      execute: (input: unknown, call: SdkCall) => this.#execute(input, call),
      toModelOutput,
    };
  }

  async #needsApproval(input: unknown, { toolCallId, messages }: SdkCall): Promise<boolean> {
    // The SDK asks again before it resumes a call, and drops one that needs no approval.
    if (isResumed(toolCallId, messages)) {
      return true;
    }
    const abortSignal = this.#signals.get(toolCallId);
    this.#signals.delete(toolCallId);
    const answer = await this.#answer(input, { toolCallId, messages, abortSignal });
    if (!answer.isHeld) {
      this.#answers.set(slotOf(input, { toolCallId, messages }), answer);
    }
    return answer.isHeld;
  }

  async #execute(input: unknown, call: SdkCall): Promise<JSONValue> {
    const slot = slotOf(input, call);
    const answer = this.#answers.get(slot) ?? (await this.#answer(input, call));
    this.#answers.delete(slot);
    this.#signals.delete(call.toolCallId);
    return answer.output;
  }

  async #answer(input: unknown, call: SdkCall): Promise<Answer> {
    const isRead = this.#tool.risk === "read";
    if (mayBeRounded(input)) {
      return refusal(makeProblem("invalid-arguments", ROUNDED));
    }
    if (!isRead && !(await this.#store(input, call))) {
      const detail = "Another call of this turn has the same id. Make this one in a new turn.";
      return refusal(makeProblem("idempotency-key-reused", detail));
    }
    const tokens = new Set<string>();
    try {
      const text = resultText(await this.#call(input, call, tokens));
      return { output: outputOf(redacted(text, tokens)), isHeld: false };
    } catch (error) {
      call.abortSignal?.throwIfAborted();
      const problem =
        error instanceof ProblemError ? error : this.#fault(redacted(String(error), tokens));
      const output = outputOf(redacted(problemText(problem, { isRead }), tokens));
      return { output, isHeld: problem.next === "await_approval" };
    }
  }

  #store(input: unknown, { toolCallId, messages }: SdkCall): Promise<boolean> {
    const part = { type: "tool-call" as const, toolCallId, toolName: this.name, input };
    return this.#binding.checkpoints.add(part, messages);
  }

  /** Adds each token that the transport sees to `tokens`. */
  #call(input: unknown, call: SdkCall, tokens: Set<string>): Promise<unknown> {
    const { delegation, send, task, approvalTimeoutMs, onApproval } = this.#binding;
    const { toolCallId } = call;
    const tool = `${this.#tool.backend}/${this.#tool.name}`;
    const recordingSend: Send<unknown> = (sent, options) => {
      tokens.add(sent.token);
      return send(sent, options);
    };
    return delegation.call(tool, toJson(input), recordingSend, {
      task,
      step: stepOf(toolCallId, call.messages),
      toolCallId,
      approvalTimeoutMs,
      onApproval: ({ approvalId, approvalUrl }) =>
        onApproval?.({ tool, toolCallId, approvalId, approvalUrl }),
      signal: call.abortSignal,
    });
  }

  /** The SDK would show an error's text to the model, which might then call again. */
  #fault(error: string): ProblemError {
    this.#binding.delegation.log.error(`the call of ${this.name} threw ${error}`);
    const why = "The runtime stopped the call with an unexpected error.";
    return this.#tool.risk === "read" ? makeProblem("tool-failed", why) : outcomeUnknown(why);
  }
}

/** Tells apart even the calls of one step that have the same id. */
function slotOf(input: unknown, { toolCallId, messages }: SdkCall): string {
  return JSON.stringify([stepOf(toolCallId, messages), input]);
}

/** The answer to a call that is not sent. */
function refusal(problem: ProblemError): Answer {
  return { output: outputOf(problem.toJson()), isHeld: false };
}

/** A backend or a transport may quote the request's headers. */
function redacted(text: string, tokens: ReadonlySet<string>): string {
  return [...tokens].reduce((rest, token) => rest.replaceAll(token, "[token]"), text);
}
