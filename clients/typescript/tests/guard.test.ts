import { inspect } from "node:util";

import { describe, expect, expectTypeOf, test, vi } from "vitest";
import { z } from "zod";

import { ApprovalRequiredError, type Attempt, currentAttempt, Failed } from "../src/index.js";
import { Guard, LosslessNumber, NotExecuted, Pending, RefusedError } from "../src/index.js";
import { LARGE, outcomeOf, problemOf, REFUND, scene, server, throwing } from "./support/scene.js";

test("a call runs once and is then replayed", async () => {
  const { guard, call, user } = await scene();
  const attempts: Attempt[] = [];
  const tool = guard.tool("refund_order", ({ amount }) => {
    attempts.push(currentAttempt());
    return { amount, lines: new Set([2.5]) };
  });
  const result = { amount: 1200, lines: [2.5] };
  expect([await tool(call()), await tool(call())]).toEqual([result, result]);
  expect(attempts).toMatchObject([{ user, agent: "support-bot", key: "k", leaseHeld: false }]);
  expect(currentAttempt).toThrow("only inside");
});

test.each([
  ["idempotency-key-required", REFUND, "", RefusedError],
  ["approval-required", LARGE, "k", ApprovalRequiredError],
  ["invalid-arguments", '{"order_id": "1", "amount": 1, "amount": 9000}', "k", RefusedError],
  ["invalid-arguments", "[", "k", RefusedError],
])("only an allow runs the tool: %s", async (name, args, key, kind) => {
  const { guard, call } = await scene();
  const run = vi.fn();
  const tool = guard.tool("refund_order", { facts: () => [] }, run);
  const problem = await problemOf(tool(call(args, key)));
  expect(problem).toBeInstanceOf(kind);
  expect(problem.name).toBe(name);
  expect(problem.instance).toMatch("urn:perpro:decision:");
  expect(run).not.toHaveBeenCalled();
});

test("numbers stay exact, and the schema's defaults are filled in", async () => {
  const { guard, call } = await scene();
  const tool = guard.tool("priced", (args) => args);
  const text =
    '{"price": 0.1000000000000000000001, "serial": 9007199254740993, ' +
    '"lines": [{}, {"count": 1e1}]}';
  const result = {
    price: new LosslessNumber("0.1000000000000000000001"),
    serial: 2n ** 53n + 1n,
    lines: [{ count: 1 }, { count: 10 }],
    currency: "EUR",
  };
  expect([await tool(call(text)), await tool(call(text))]).toEqual([result, result]);
});

const cycle: unknown[] = [];
cycle.push(cycle);

function* breaking(): Generator<number> {
  yield 1;
  throw new Error("half way");
}

test.each<[string, () => unknown, unknown, number]>([
  ["returns nothing", () => undefined, null, 1],
  ["returns an iterator", () => [1, 2].values(), [1, 2], 1],
  ["returns an iterator that throws", breaking, "outcome-unknown", 1],
  ["returns NaN", () => ({ a: NaN }), "invalid-result", 1],
  ["returns a cycle", () => cycle, "invalid-result", 1],
  ["returns a response", () => new Response("x"), "invalid-result", 1],
  ["returns half of an emoji", () => "\ud83d", "invalid-result", 1],
  ["throws Failed", throwing(new Failed("The card is closed.")), "tool-failed", 1],
  ["throws NotExecuted", throwing(new NotExecuted("Busy.")), "not-executed", 2],
  ["throws a text", throwing("oops"), "outcome-unknown", 1],
  ["throws a problem", throwing(new RefusedError({ type: "not-executed" })), "outcome-unknown", 1],
])("a tool that %s", async (_, body, outcome, runs) => {
  const { guard, call } = await scene();
  const run = vi.fn(() => body());
  const tool = guard.tool("refund_order", run);
  expect(await outcomeOf(tool(call()))).toEqual(outcome);
  expect(await outcomeOf(tool(call()))).toEqual(outcome);
  expect(run).toHaveBeenCalledTimes(runs);
});

test("an error's text goes to the log and not to the model", async () => {
  const { guard, call, logged } = await scene();
  const tool = guard.tool("get_order", throwing(new Error("hunter2")));
  const problem = await problemOf(tool(call({ order_id: "1" })));
  expect(problem.name).toBe("tool-failed");
  expect(problem.toJson() + JSON.stringify(problem)).not.toContain("hunter2");
  expect(logged.join()).toContain("hunter2");
});

test("a tool that declines can ask for a retry", async () => {
  const { guard, call } = await scene();
  const busy = new NotExecuted("Busy.", { retryAfterMs: 250 });
  const problem = await problemOf(guard.tool("refund_order", throwing(busy))(call()));
  expect(problem).toMatchObject({ name: "not-executed", next: "retry_later", retryAfterMs: 250 });
});

test("a generator function is refused", async () => {
  const { guard } = await scene();
  expect(() => guard.tool("refund_order", breaking)).toThrow("generator");
});

test.each([2, 5])("a result of %i MiB reaches only the first caller", async (mebibytes) => {
  const { guard, call } = await scene({ timeoutMs: 50_000 });
  const tool = guard.tool("refund_order", () => "x".repeat(mebibytes << 20));
  expect(await tool(call())).toHaveLength(mebibytes << 20);
  expect(await outcomeOf(tool(call()))).toBe("result-dropped");
});

test("facts reach the policy, and a call whose facts fail does not run", async () => {
  const { guard, call, user } = await scene();
  const run = vi.fn();
  const order = (status: string) => () => [
    { uid: { type: "Order", id: "1" }, attrs: { owner: { type: "User", id: user }, status } },
  ];
  const cancel = (facts: () => object[]) =>
    outcomeOf(guard.tool("cancel_order", { facts }, run)(call({ order_id: "1" })));
  expect(await cancel(order("shipped"))).toBe("user-not-permitted");
  expect(await cancel(order("pending"))).toBe("approval-required");
  expect(await cancel(throwing(new Error()))).toBe("backend-error");
  expect(await cancel(() => [{ uid: "malformed" }])).toBe("backend-error");
  expect(run).not.toHaveBeenCalled();
});

test("arguments that only perpro can read do not skip the facts", async () => {
  // Stands for a server that reads more than the client does.
  const lenient = (url: string, init: RequestInit) =>
    fetch(url, { ...init, body: (init.body as string).replace("unreadable", "{}") });
  const { guard, call } = await scene({ fetch: lenient });
  const tool = guard.tool("brief", { facts: () => [] }, () => "ran");
  expect(await outcomeOf(tool(call("unreadable")))).toBe("backend-error");
  expect(await tool(call("{}"))).toBe("ran");
});

test("the Pending of another copy of the package is no result", async () => {
  const { guard, call } = await scene();
  vi.resetModules();
  const copy = await import("../src/attempt.js");
  expect(copy.Pending).not.toBe(Pending);
  const tool = guard.tool("refund_order", () => new copy.Pending());
  expect(await outcomeOf(tool(call()))).toBe("in-progress");
});

test("a wrong secret or tool name fails at once with its cause", async () => {
  const { guard, call, proxy, token } = await scene();
  const logger = { warn: vi.fn(), error: vi.fn() };
  const wrong = new Guard(proxy.url, "orders", { secret: "wrong-secret", logger });
  const problem = await problemOf(wrong.tool("refund_order", () => 1)(call()));
  expect(problem).toMatchObject({ name: "backend-error", status: 500 });
  const shown = inspect([problem, wrong, logger.error.mock.calls], { depth: 10 });
  expect(shown).toContain("unauthenticated");
  expect(shown).not.toContain("wrong-secret");
  expect(shown).not.toContain(token);
  expect(await outcomeOf(guard.tool("refund", () => 1)(call()))).toBe("unknown-tool");
  expect(proxy.count("/v1/authorize")).toBe(2);
});

test.each<[() => unknown, unknown, number]>([
  [() => ({ id: 7 }), { id: 7 }, 1],
  [() => false, false, 1],
  [throwing(new NotExecuted("No.")), "ran again", 1],
  [throwing(new Failed("It bounced.")), "tool-failed", 1],
  [() => undefined, "outcome-unknown", 2],
  [throwing(new Error()), "outcome-unknown", 2],
  [() => new Pending(), "in-progress", 2],
])("didItHappen settles an unknown outcome: %#", async (answer, outcome, questions) => {
  const { guard, call } = await scene();
  const run = vi.fn(() => "ran again").mockImplementationOnce(throwing(new Error()));
  const didItHappen = vi.fn(answer);
  const tool = guard.tool("refund_order", { didItHappen }, run);
  expect(await outcomeOf(tool(call()))).toBe("outcome-unknown");
  expect(await outcomeOf(tool(call()))).toEqual(outcome);
  expect(await outcomeOf(tool(call()))).toEqual(outcome);
  expect(didItHappen).toHaveBeenCalledTimes(questions);
  expect(run).toHaveBeenCalledTimes(outcome === "ran again" ? 2 : 1);
});

describe("typed parameters", () => {
  test("are converted", async () => {
    const { guard, call } = await scene();
    const parameters = z.object({ order_id: z.string(), amount: z.coerce.bigint() });
    const tool = guard.tool("refund_order", { parameters }, (args) => {
      expectTypeOf(args).toEqualTypeOf<{ order_id: string; amount: bigint }>();
      return typeof args.amount;
    });
    expect(await tool(call())).toBe("bigint");
  });

  test.each([
    [z.object({ amount: z.number().max(5) }), "/amount: Too big"],
    [z.object({ amount: z.number().transform(throwing(new Error())) }), "does not take"],
  ])("that refuse the arguments release the key", async (parameters, detail) => {
    const { guard, call } = await scene();
    const problem = await problemOf(guard.tool("refund_order", { parameters }, () => 1)(call()));
    expect(problem.name).toBe("not-executed");
    expect(problem.detail).toContain(detail);
    expect(await guard.tool("refund_order", () => "ran")(call())).toBe("ran");
  });
});

describe("a tool that returns Pending", () => {
  async function started(name = "refund_order", args: object = REFUND) {
    const { guard, call, proxy } = await scene();
    const ids: string[] = [];
    const tool = guard.tool(name, (_, attempt) => {
      ids.push(attempt.id);
      return ids.length > 1 ? "ran again" : new Pending({ detail: "Paying.", retryAfterMs: 70 });
    });
    const problem = await problemOf(tool(call(args)));
    const logger = { warn: vi.fn(), error: vi.fn() };
    const options = { secret: server.secret("orders"), logger };
    const webhook = new Guard(proxy.url, "orders", options);
    const retry = () => outcomeOf(tool(call(args)));
    return { problem, id: ids.join(), webhook, retry, proxy, options };
  }

  test.each([
    [{ paid: 2n ** 64n }, { paid: 2n ** 64n }],
    [new Failed("It bounced."), "tool-failed"],
    [new NotExecuted("Cancelled."), "ran again"],
  ])("is settled by another guard: %#", async (outcome, answer) => {
    const { problem, id, webhook, retry } = await started();
    expect(problem).toMatchObject({ name: "in-progress", detail: "Paying.", retryAfterMs: 70 });
    expect(await retry()).toBe("in-progress");
    await webhook.complete(id, outcome);
    await webhook.complete(id, outcome);
    expect(await retry()).toEqual(answer);
  });

  test("is unknown after its lease, and can still be settled", async () => {
    const { id, webhook, retry } = await started("brief", {});
    await expect.poll(retry, { interval: 250 }).toBe("outcome-unknown");
    await webhook.complete(id, "late");
    expect(await retry()).toBe("late");
  });

  test("is not settled by a slip, and hears of every report that failed", async () => {
    const { id, webhook, retry, proxy, options } = await started("priced", {});
    await expect(webhook.complete(id, new Error())).rejects.toThrow(TypeError);
    await expect(webhook.complete(id, new Pending())).rejects.toThrow(TypeError);
    proxy.blocks = () => true;
    const impatient = new Guard(proxy.url, "orders", { ...options, timeoutMs: 100 });
    expect(await outcomeOf(impatient.complete(id, { price: 1 }))).toBe("unavailable");
    proxy.blocks = () => false;
    expect(await outcomeOf(webhook.complete(id, {}))).toBe("invalid-result");
    expect(await outcomeOf(webhook.complete(id, { price: 1 }))).toBe("attempt-conflict");
    expect(await retry()).toBe("invalid-result");
  });

  test("cannot be a read", async () => {
    const { problem } = await started("get_order", { order_id: "1" });
    expect(problem.name).toBe("backend-error");
  });
});
