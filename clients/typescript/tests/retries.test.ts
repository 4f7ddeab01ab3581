import { beforeEach, expect, onTestFinished, test, vi } from "vitest";

import { type Call, deriveKey, ProblemError, type Retry, type Send } from "../src/index.js";
import { Breaker, completeRetry } from "../src/retry.js";
import { serve } from "./support/http.js";
import { outcomeOf, scene } from "./support/scene.js";
import { freePort } from "./support/server.js";

const sleeps = vi.hoisted((): number[] => []);

vi.mock("../src/waiting.js", async (original) => ({
  ...(await original()),
  sleep: (ms: number) => Promise.resolve(sleeps.push(ms)),
}));

beforeEach(() => {
  sleeps.length = 0;
});

const LOST = Object.assign(new Error(), { code: "ECONNRESET" });
const UNAVAILABLE = problem("unavailable", "retry_later");

function problem(name: string, next: string, more: object = {}): ProblemError {
  const document = { type: `urn:perpro:problem:${name}`, next, ...more };
  return ProblemError.fromJson(JSON.stringify(document));
}

/** A backend that gives these answers in turn, and then the last one for ever. */
function script(...answers: unknown[]) {
  return vi.fn<(call: Call) => unknown>(() => {
    const answer = answers.length > 1 ? answers.shift() : answers[0];
    if (answer instanceof Error) {
      throw answer;
    }
    return answer;
  });
}

async function caller(retry: Retry = {}) {
  const { agent, userToken } = await scene({ retry });
  const delegation = await agent.delegate(userToken, { backends: ["orders", "mail"] });
  return (send: Send<unknown>, tool = "orders/refund_order") =>
    delegation.call(tool, { a: 1 }, send, { task: "t", step: 1 });
}

test("backoff doubles up to its cap, with jitter and one key", async () => {
  const call = await caller({ firstDelayMs: 1000, maxDelayMs: 4000 });
  const send = script(LOST, UNAVAILABLE, UNAVAILABLE, UNAVAILABLE, UNAVAILABLE, "done");
  expect(await call(send)).toBe("done");
  const ceilings = sleeps.map((ms) => 1000 * 2 ** Math.ceil(Math.log2(ms / 1000)));
  expect(ceilings).toEqual([1000, 2000, 4000, 4000, 4000]);
  expect(new Set(sleeps).size).toBe(5);
  expect(new Set(send.mock.calls.map(([sent]) => sent.key))).toEqual(new Set([deriveKey("t", 1)]));
});

test("retry_after_ms is honoured unless it is past the timeout", async () => {
  const call = await caller();
  const soon = problem("in-progress", "retry_later", { retry_after_ms: 7000 });
  const tomorrow = problem("budget-exhausted", "retry_later", { retry_after_ms: 86_400_000 });
  expect(await outcomeOf(call(script(soon, tomorrow)))).toBe("budget-exhausted");
  expect(sleeps.map((ms) => Math.floor(ms / 1000))).toEqual([7]);
});

test("other problems, and a fault in send, are not retried", async () => {
  const call = await caller();
  const steps = ["stop", "fix_call", "ask_user", "check_outcome", "something_new"];
  for (const error of [new TypeError("a bug"), ...steps.map((next) => problem("any", next))]) {
    await expect(call(script(error, "done"))).rejects.toBe(error);
  }
});

test("the errors of fetch, and those that the runtime names, are lost replies", async () => {
  const call = await caller({ attempts: 2, isTransportError: (it) => it instanceof RangeError });
  const closed = `http://127.0.0.1:${await freePort()}`;
  const silent = await serve(() => undefined);
  const cut = await serve((_, response) => response.write("{", () => response.destroy()));
  const transports = [
    () => fetch(closed),
    () => fetch(silent, { signal: AbortSignal.timeout(20) }),
    async () => (await fetch(cut)).text(),
    script(new RangeError()),
  ];
  for (const send of transports) {
    expect(await outcomeOf(call(send))).toBe("outcome-unknown");
  }
});

test("an expired token is renewed", async () => {
  const call = await caller();
  const send = script(problem("token-expired", "renew_token"), "done");
  expect(await call(send)).toBe("done");
  expect(new Set(send.mock.calls.map(([sent]) => sent.token)).size).toBe(2);
});

test.each([
  [problem("token-revoked", "stop"), "outcome-unknown"],
  [UNAVAILABLE, "outcome-unknown"],
  [problem("limit-exceeded", "ask_user"), "limit-exceeded"],
])("a lost reply stays in doubt until the record answers: %#", async (then, outcome) => {
  const call = await caller({ attempts: 3 });
  expect(await outcomeOf(call(script(LOST, then)))).toBe(outcome);
});

test("the breaker stops calls to one backend", async () => {
  const call = await caller({ breakerFailures: 3, breakerPauseMs: 600_000 });
  const down = script(UNAVAILABLE);
  await expect(call(down)).rejects.toThrow("keeps failing");
  await expect(call(down)).rejects.toThrow("keeps failing");
  expect(down).toHaveBeenCalledTimes(3);
  expect(await call(script("done"), "mail/read_inbox")).toBe("done");
});

test("an open breaker lets one probe through in each pause", () => {
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  onTestFinished(() => {
    clock.mockRestore();
  });
  const breaker = new Breaker(completeRetry({ breakerFailures: 1, breakerPauseMs: 10 }));
  breaker.record({ reached: false });
  clock.mockReturnValue(4);
  expect(breaker.admit()).toBe(6);
  clock.mockReturnValue(10);
  expect([breaker.admit(), breaker.admit()]).toEqual([0, 10]);
  breaker.record({ reached: true });
  expect([breaker.admit(), breaker.admit()]).toEqual([0, 0]);
});
