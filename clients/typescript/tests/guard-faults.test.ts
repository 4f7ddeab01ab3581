import { once } from "node:events";
import { setTimeout } from "node:timers/promises";

import { expect, test, vi } from "vitest";

import { Call, NotExecuted } from "../src/index.js";
import { outcomeOf, REFUND, scene, server, throwing } from "./support/scene.js";

test.each(["/v1/authorize", "/v1/complete"])(
  "a lost reply of %s is asked for again",
  async (path) => {
    const { guard, call, proxy } = await scene();
    const run = vi.fn(() => "done");
    const tool = guard.tool("refund_order", run);
    proxy.drops = (seen) => seen === path && proxy.dropped.length < 2;
    expect([await tool(call()), await tool(call())]).toEqual(["done", "done"]);
    expect(run).toHaveBeenCalledOnce();
    expect(proxy.dropped).toEqual([path, path]);
  },
);

test("giving up before the tool starts releases the key", async () => {
  const { guard, call, proxy } = await scene({ timeoutMs: 2000 });
  proxy.drops = (path) => path === "/v1/authorize";
  expect(await outcomeOf(guard.tool("refund_order", () => "first")(call()))).toBe("unavailable");
  proxy.drops = () => false;
  expect(await guard.tool("refund_order", () => "second")(call())).toBe("second");
});

test("a lost allow is released when the repeat is refused", async () => {
  const { guard, call, proxy, agent, delegation, userToken } = await scene();
  const tool = guard.tool("refund_order", () => "done");
  proxy.drops = async () => {
    proxy.drops = () => false;
    await delegation.revoke();
    return true;
  };
  expect(await outcomeOf(tool(call()))).toBe("token-revoked");
  const next = await agent.delegate(userToken, { backends: ["orders"] });
  const token = await next.token("orders");
  expect(await tool(new Call(token, REFUND, { key: "k" }))).toBe("done");
});

test("a report that outlasts an outage still settles", async () => {
  const { guard, call, proxy, user } = await scene({ timeoutMs: 2000 });
  const tool = guard.tool("refund_order", () => {
    proxy.blocks = () => true;
    return "done";
  });
  expect(await tool(call())).toBe("done");
  proxy.blocks = () => false;
  const reports = () => server.log("--user", user, "--event", "completion");
  await expect.poll(reports, { interval: 250 }).toHaveLength(1);
  expect(await tool(call())).toBe("done");
});

test("the lease is kept alive", async () => {
  const { guard, call, proxy } = await scene();
  const retry = guard.tool("brief", () => "ran twice");
  const slow = guard.tool("brief", async (_, attempt) => {
    // By the fourth extension, the first lease has run out.
    await expect.poll(() => proxy.count("/v1/extend")).toBeGreaterThanOrEqual(4);
    return [attempt.leaseHeld, await outcomeOf(retry(call({})))];
  });
  expect(await slow(call({}))).toEqual([true, "in-progress"]);
});

test("a tool sees its lease end, and is not settled while it runs", async () => {
  const { guard, call, proxy } = await scene();
  const didItHappen = vi.fn();
  const retry = guard.tool("brief", { didItHappen }, () => "ran twice");
  proxy.blocks = (path) => path === "/v1/extend";
  const slow = guard.tool("brief", async (_, attempt) => {
    await once(attempt.signal, "abort");
    await expect.poll(() => outcomeOf(retry(call({})))).toBe("outcome-unknown");
    return { leaseHeld: attempt.leaseHeld };
  });
  expect(await slow(call({}))).toEqual({ leaseHeld: false });
  expect(await retry(call({}))).toEqual({ leaseHeld: false });
  expect(didItHappen).not.toHaveBeenCalled();
});

test("a tool does not start after its lease", async () => {
  const { guard, call, proxy } = await scene({ timeoutMs: 50_000 });
  proxy.drops = (path) => path === "/v1/authorize" && setTimeout(2100, false);
  await expect(guard.tool("brief", () => 1)(call({}))).rejects.toThrow("before the tool started");
  proxy.drops = () => false;
  expect(await guard.tool("brief", () => "in time")(call({}))).toBe("in time");
});

test("an attempt that took over cannot say that nothing happened", async () => {
  const { guard, call } = await scene();
  for (const error of [new Error(), new NotExecuted("Busy.")]) {
    expect(await outcomeOf(guard.tool("again", throwing(error))(call({})))).toBe("outcome-unknown");
  }
  expect(await guard.tool("again", () => "done")(call({}))).toBe("done");
});

test("a call that is cancelled before its tool starts is released", async () => {
  const { guard, call, proxy } = await scene();
  const caller = new AbortController();
  const tool = guard.tool("refund_order", () => "done");
  proxy.drops = () => {
    caller.abort(new Error("cancelled"));
    return false;
  };
  await expect(tool(call(), caller)).rejects.toThrow("cancelled");
  expect(await tool(call())).toBe("done");
});

test("a cancelled tool is unknown if it stops, and settled if it finishes", async () => {
  const { guard, call } = await scene();
  let caller = new AbortController();
  const tool = guard.tool("refund_order", (_, attempt) => {
    caller.abort(new Error("cancelled"));
    if (attempt.key === "stops") {
      attempt.signal.throwIfAborted();
    }
    return "done";
  });
  await expect(tool(call(REFUND, "stops"), caller)).rejects.toThrow("cancelled");
  expect(await outcomeOf(tool(call(REFUND, "stops")))).toBe("outcome-unknown");
  caller = new AbortController();
  expect([await tool(call(), caller), await tool(call())]).toEqual(["done", "done"]);
});

test("100 refunds make 100 rows while a fifth of all replies is lost", async () => {
  const retry = { attempts: 30, firstDelayMs: 5, maxDelayMs: 50, breakerFailures: 1000 };
  const { guard, delegation, proxy } = await scene({ retry, timeoutMs: 50_000 });
  const rows: unknown[] = [];
  const tool = guard.tool("refund_order", (args) => rows.push(args.order_id) - 1);
  let replies = 0;
  let results = 0;
  proxy.drops = () => (replies += 1) % 5 === 0;
  async function send(call: Call) {
    const result = await tool(call);
    if ((results += 1) % 5 === 0) {
      throw new TypeError("fetch failed");
    }
    return result;
  }
  const orders = Array.from({ length: 100 }, (_, index) => String(index));
  const refund = (step: string) =>
    delegation.call("orders/refund_order", { order_id: step, amount: 1 }, send, {
      task: "t",
      step,
    });
  const rowNumbers = await Promise.all(orders.map(refund));
  expect(rows).toHaveLength(100);
  expect(rowNumbers.map((number) => rows[Number(number)])).toEqual(orders);
  expect(proxy.dropped.length).toBeGreaterThan(40);
});
