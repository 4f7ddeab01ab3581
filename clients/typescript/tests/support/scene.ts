/** What most tests need: a user of their own, a guard and an agent. */

import { randomUUID } from "node:crypto";
import { format } from "node:util";

import { inject, onTestFinished } from "vitest";

import { Agent, type AgentOptions, Call, Guard, ProblemError } from "../../src/index.js";
import { Proxy } from "./http.js";
import { Server } from "./server.js";

export const REFUND = { order_id: "9917", amount: 1200 };
/** Needs an approval. */
export const LARGE = { order_id: "9917", amount: 9000 };

export const server = new Server(inject("server"));

/** Both clients reach perpro through `proxy`, and log to `logged`. */
export async function scene(options: AgentOptions = {}) {
  // Keys and budgets belong to a user.
  const user = `user-${randomUUID()}`;
  const userToken = server.userToken(user);
  const proxy = await Proxy.to(server.url);
  const logged: string[] = [];
  const record = (...parts: unknown[]) => logged.push(format(...parts));
  const shared = { logger: { warn: record, error: record }, ...options };
  const guard = new Guard(proxy.url, "orders", { ...shared, secret: server.secret("orders") });
  const secret = server.secret("support-bot");
  const agent = new Agent(proxy.url, "support-bot", { ...shared, secret });
  onTestFinished(() => {
    guard.close();
    agent.close();
  });
  const delegation = await agent.delegate(userToken, { backends: ["orders"] });
  const token = await delegation.token("orders");
  const call = (args: object | string = REFUND, key = "k") => new Call(token, args, { key });
  return { user, userToken, proxy, logged, guard, agent, delegation, token, call };
}

/** The problem that `work` rejects with. */
export async function problemOf(work: Promise<unknown>): Promise<ProblemError> {
  const outcome = await work.catch((error: unknown) => error);
  if (!(outcome instanceof ProblemError)) {
    throw new Error(format("expected a problem, and got", outcome));
  }
  return outcome;
}

/** The result, or the name of the problem. */
export function outcomeOf(work: Promise<unknown>): Promise<unknown> {
  return work.catch(async () => (await problemOf(work)).name);
}

export function throwing(error: unknown): () => never {
  return () => {
    throw error;
  };
}
