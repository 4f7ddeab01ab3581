/** Plays a backend or a runtime with the TypeScript client, as the runner says. */

import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

import * as perpro from "../../../../clients/typescript/src/index.js";
import type { Action, Command, Delegate, Ending, Message } from "./messages.js";
import type { Retry, Run, Step, Terms } from "./messages.js";

const guards = new Map<string, perpro.Guard>();
const agents = new Map<string, perpro.Agent>();
const delegations = new Map<string, perpro.Delegation>();
const questions = new Map<number, (answer: unknown) => void>();
let nextQuestion = 0;

write({ ready: true });
createInterface(process.stdin)
  .on("line", (line) => {
    const message = JSON.parse(line) as Message;
    if ("do" in message) {
      void obey(message.id, message);
    } else {
      questions.get(message.id)?.(message.reply);
      questions.delete(message.id);
    }
  })
  .on("close", () => process.exit());

function write(message: object): void {
  process.stdout.write(`${JSON.stringify(message)}\n`);
}

async function obey(id: number, command: Command): Promise<void> {
  try {
    write({ id, reply: { result: (await carryOut(command)) ?? null } });
  } catch (error) {
    const isProblem = error instanceof perpro.ProblemError;
    write({ id, reply: isProblem ? { problem: error.toJson() } : { error: String(error) } });
  }
}

/** Calls one of the runner's callbacks, and waits for its answer. */
function ask(callback: string, question: object): Promise<unknown> {
  const id = nextQuestion++;
  write({ id, ask: callback, question });
  return new Promise((resolve) => questions.set(id, resolve));
}

async function carryOut(command: Command): Promise<unknown> {
  switch (command.do) {
    case "guard": {
      const options = { secret: command.secret, timeoutMs: command.timeout * 1000 };
      guards.set(command.guard, new perpro.Guard(command.url, command.name, options));
      return null;
    }
    case "run":
      return run(command);
    case "complete":
      return find(guards, command.guard).complete(command.attempt_id, endingOf(command.ending));
    case "agent": {
      const retry = retryOf(command.retry);
      const options = { secret: command.secret, timeoutMs: command.timeout * 1000, retry };
      agents.set(command.agent, new perpro.Agent(command.url, command.name, options));
      return null;
    }
    case "delegate":
      return addDelegation(command.delegation, await delegate(command));
    case "resume": {
      const delegation = await find(agents, command.agent).resume(command.refresh_token);
      return addDelegation(command.delegation, delegation);
    }
    case "call":
      return call(command);
    case "wait_for_approval": {
      const delegation = find(delegations, command.delegation);
      return delegation.waitForApproval(command.approval_id, command.timeout * 1000);
    }
    case "tools": {
      const tools = await find(delegations, command.delegation).tools();
      return tools.map((tool) => `${tool.backend}/${tool.name}`);
    }
    case "hand_over":
      return find(delegations, command.delegation).handOver(termsOf(command));
    case "revoke":
      return find(delegations, command.delegation).revoke();
  }
}

async function run(command: Run): Promise<string> {
  const settle = command.did_it_happen;
  const guarded = find(guards, command.guard).tool(
    command.tool,
    { didItHappen: settle === null ? undefined : (attempt) => follow(settle, attempt, {}) },
    (args, attempt) => follow(command.script, attempt, args),
  );
  const call = new perpro.Call(command.token, command.arguments, { key: command.key });
  return perpro.toJson(await guarded(call));
}

/** Does what the runner's script says, one action at a time, until one of them ends it. */
async function follow(script: string, attempt: perpro.Attempt, args: object): Promise<unknown> {
  for (;;) {
    const state = { attempt_id: attempt.id, lease_held: attempt.leaseHeld };
    const action = (await ask(script, state)) as Action;
    switch (action.action) {
      case "continue":
        break;
      case "effect": {
        const effect = { attempt_id: attempt.id, key: attempt.key, arguments: perpro.toJson(args) };
        appendFileSync(action.file, `${JSON.stringify(effect)}\n`);
        break;
      }
      case "echo":
        return args;
      default: {
        const ending = endingOf(action);
        if (ending instanceof Error) {
          throw ending;
        }
        return ending;
      }
    }
  }
}

/** What a tool returns or throws to end as the runner says. */
function endingOf(ending: Ending): unknown {
  switch (ending.action) {
    case "return":
      return perpro.fromJson(ending.result);
    case "nothing":
      return undefined;
    case "unwritable":
      return NaN;
    case "pending":
      return new perpro.Pending({ retryAfterMs: milliseconds(ending.retry_after) });
    case "fail":
      return new perpro.Failed(ending.detail);
    case "decline":
      return new perpro.NotExecuted(ending.detail, {
        retryAfterMs: milliseconds(ending.retry_after),
      });
    case "throw":
      return new Error(ending.detail);
  }
}

function delegate(command: Delegate): Promise<perpro.Delegation> {
  const getSubjectToken = async (): Promise<string> => {
    const answer = (await ask(command.get_subject_token, {})) as { token: string };
    return answer.token;
  };
  return find(agents, command.agent).delegate(command.subject_token ?? getSubjectToken, {
    ...termsOf(command),
    delegationId: command.delegation_id ?? undefined,
  });
}

function addDelegation(name: string, delegation: perpro.Delegation): object {
  delegations.set(name, delegation);
  return { id: delegation.id, refresh_token: delegation.refreshToken ?? null };
}

function call(command: Step): Promise<string> {
  /** The runtime's transport. The runner carries the call to the backend, or loses it. */
  async function send({ token, backend, tool, argumentsJson, key }: perpro.Call): Promise<string> {
    const request = { token, backend, tool, arguments: argumentsJson, key };
    const reply = (await ask(command.send, request)) as { result?: string; problem?: string };
    if (reply.result !== undefined) {
      return reply.result;
    }
    if (reply.problem !== undefined) {
      throw perpro.ProblemError.fromJson(reply.problem);
    }
    throw Object.assign(new Error("no reply came"), { code: "ECONNRESET" });
  }

  const args = perpro.fromJson(command.arguments) as perpro.JsonObject;
  return find(delegations, command.delegation).call(command.tool, args, send, {
    task: command.task,
    step: command.step,
    approvalTimeoutMs: command.approval_timeout * 1000,
  });
}

function retryOf(retry: Retry): perpro.Retry {
  return {
    attempts: retry.attempts,
    timeoutMs: retry.timeout * 1000,
    firstDelayMs: retry.first_delay * 1000,
    maxDelayMs: retry.max_delay * 1000,
    breakerFailures: retry.breaker_failures,
    breakerPauseMs: retry.breaker_pause * 1000,
  };
}

function termsOf({ backends, scope, limits, ttl }: Terms): perpro.Terms {
  return {
    backends,
    scope: scope ?? undefined,
    limits: limits === null ? undefined : (perpro.fromJson(limits) as perpro.JsonObject[]),
    ttlMs: milliseconds(ttl),
  };
}

function milliseconds(seconds: number | null | undefined): number | undefined {
  return typeof seconds === "number" ? seconds * 1000 : undefined;
}

function find<Value>(made: Map<string, Value>, name: string): Value {
  const value = made.get(name);
  if (value === undefined) {
    throw new Error(`nothing is named ${name}`);
  }
  return value;
}
