/** What a run's messages say of a tool call, and the messages that resume one. */

import { isDeepStrictEqual } from "node:util";

import type { ModelMessage, ToolCallPart } from "ai";

/** The step for a call's key: its id, and its number if a model gave earlier calls the same id. */
export function stepOf(toolCallId: string, messages: readonly ModelMessage[]): string {
  const parts = messages.flatMap((message) => (message.role === "tool" ? message.content : []));
  const earlier = parts.filter((it) => it.type === "tool-result" && it.toolCallId === toolCallId);
  return earlier.length === 0 ? toolCallId : `${toolCallId}#${earlier.length}`;
}

/** Whether the run was started to go on with this call, which has no result yet. */
export function isResumed(toolCallId: string, messages: readonly ModelMessage[]): boolean {
  const parts = messages.flatMap(({ content }) =>
    typeof content === "string" ? [] : [...content],
  );
  const last = parts.findLast((part) => "toolCallId" in part && part.toolCallId === toolCallId);
  return last?.type === "tool-approval-request";
}

/** Stores a run's messages. */
export type Save = (messages: ModelMessage[]) => unknown;

// A run may have the tools of several delegations, and each save must hold the calls of them all.
const bySave = new WeakMap<Save, Checkpoints>();

export function checkpointsFor(save: Save = () => undefined): Checkpoints {
  const checkpoints = bySave.get(save) ?? new Checkpoints(save);
  bySave.set(save, checkpoints);
  return checkpoints;
}

/**
 * Saves each call before it is sent.
 *
 * The SDK reports a step only after its tools have run. A run that died in between would ask the
 * model again, and get another id and so another key. The SDK does run a call that its messages end
 * with as approved, so that is how a call is saved.
 */
export class Checkpoints {
  readonly #save: Save;
  /** The messages before the current step, and the step's calls so far. */
  #before: ModelMessage[] = [];
  #calls = new Map<string, ToolCallPart>();
  /** Keeps an earlier save from overwriting a later one. */
  #lastSave: Promise<unknown> = Promise.resolve();

  constructor(save: Save) {
    this.#save = save;
  }

  /** False, and saves nothing, if another call of the step has this id and so this key. */
  async add(call: ToolCallPart, messages: readonly ModelMessage[]): Promise<boolean> {
    if (!isDeepStrictEqual(messages, this.#before)) {
      this.#before = [...messages];
      this.#calls = new Map();
    }
    if (!isDeepStrictEqual(this.#calls.get(call.toolCallId) ?? call, call)) {
      return false;
    }
    this.#calls.set(call.toolCallId, call);
    const isInMessages = isResumed(call.toolCallId, messages);
    const toSave = [...messages, ...(isInMessages ? [] : asApproved([...this.#calls.values()]))];
    const save = (): unknown => this.#save(toSave);
    this.#lastSave = this.#lastSave.then(save, save);
    await this.#lastSave;
    return true;
  }
}

function asApproved(calls: ToolCallPart[]): ModelMessage[] {
  const requests = calls.map(({ toolCallId }) => ({
    type: "tool-approval-request" as const,
    approvalId: `perpro-${toolCallId}`,
    toolCallId,
  }));
  const responses = requests.map(({ approvalId }) => ({
    type: "tool-approval-response" as const,
    approvalId,
    approved: true,
  }));
  return [
    { role: "assistant", content: [...calls, ...requests] },
    { role: "tool", content: responses },
  ];
}
