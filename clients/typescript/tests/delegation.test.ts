import { inspect } from "node:util";

import { expect, inject, onTestFinished, test, vi } from "vitest";

import { Agent, Call, type Delegation, type StepOptions } from "../src/index.js";
import { LARGE, outcomeOf, problemOf, REFUND, scene, server } from "./support/scene.js";

const TWO_REFUNDS = [{ type: "tool_call", actions: ["orders/refund_order"], max_calls: 2 }];
const BOTH = { backends: ["orders", "mail"] };
const ORDERS = { backends: ["orders"] };

/** A refund's result is the name of the agent that made it. */
async function refunds() {
  const base = await scene();
  const send = base.guard.tool("refund_order", (_, attempt) => attempt.agent);
  const refund = (from: Delegation, step: number, args = REFUND, more?: Partial<StepOptions>) =>
    from.call("orders/refund_order", args, send, { task: "t", step, ...more });
  const spend = (token: string) => outcomeOf(send(new Call(token, REFUND, { key: "k" })));
  return { ...base, refund, spend };
}

function setClock(aheadMs: number): void {
  const clock = vi.spyOn(Date, "now").mockReturnValue(Date.now() + aheadMs);
  onTestFinished(() => {
    clock.mockRestore();
  });
}

test("each backend gets a token of its own, which concurrent calls share", async () => {
  const { agent, userToken, refund, spend, proxy } = await refunds();
  const delegation = await agent.delegate(userToken, BOTH);
  const before = proxy.count("/oauth/token");
  await Promise.all([refund(delegation, 1), refund(delegation, 2)]);
  expect(proxy.count("/oauth/token") - before).toBe(1);
  expect(await spend(await delegation.token("mail"))).toBe("invalid-token");
});

test("it lists the tools within its scope", async () => {
  const { agent, userToken } = await scene();
  const delegation = await agent.delegate(userToken, { ...BOTH, scope: "orders:read mail:read" });
  expect(await delegation.tools()).toMatchObject([
    { backend: "mail", name: "read_inbox", risk: "read" },
    { backend: "orders", name: "get_order", inputSchema: { required: ["order_id"] } },
  ]);
});

test("a refused exchange has its reason and code, and is not repeated", async () => {
  const { agent, userToken } = await scene();
  const source = vi.fn(() => userToken);
  const problem = await problemOf(agent.delegate(source, { backends: ["payroll"] }));
  expect(problem).toMatchObject({ name: "exchange-refused", reason: "not-permitted" });
  expect(problem.toJson()).toContain('"error":"invalid_target"');
  expect(source).toHaveBeenCalledOnce();
  const stranger = new Agent(server.url, "support-bot", { secret: "wrong" });
  expect(await outcomeOf(stranger.delegate(userToken, ORDERS))).toBe("unauthenticated");
});

test("an expired subject token is asked for again, and an expired root is renewed", async () => {
  const { agent, userToken, delegation } = await scene();
  // The client's clock stands still, so only perpro sees these tokens expire.
  setClock(0);
  const short = await agent.delegate(userToken, { ...BOTH, ttlMs: 3000 });
  const listing = await agent.delegate(userToken, { ...ORDERS, ttlMs: 3000 });
  const expired = await delegation.handOver({ ...ORDERS, ttlMs: 3000 });
  const reason = () => agent.delegate(expired, ORDERS).catch((error: unknown) => error);
  await expect.poll(reason, { interval: 250 }).toMatchObject({ reason: "subject-token-expired" });

  const stuck = vi.fn(() => expired);
  expect(await outcomeOf(agent.delegate(stuck, ORDERS))).toBe("exchange-refused");
  expect(stuck).toHaveBeenCalledTimes(2);
  const source = vi.fn(() => userToken).mockReturnValueOnce(expired);
  expect((await agent.delegate(source, ORDERS)).id).not.toBe("");
  expect(await short.token("mail")).not.toBe("");
  expect(await listing.tools()).not.toEqual([]);
});

test("the task is named in the log", async () => {
  const { agent, userToken, user } = await scene();
  await agent.delegate(userToken, { ...ORDERS, task: "Ticket 4211" });
  expect(server.log("--user", user).map((entry) => entry.task)).toContain("Ticket 4211");
});

test("an empty restriction does not mean none, and an empty step is no key", async () => {
  const { agent, userToken, delegation, refund } = await refunds();
  for (const empty of [{ scope: " " }, { delegationId: "" }, { limits: [] }, { ttlMs: 0 }]) {
    await expect(agent.delegate(userToken, { ...ORDERS, ...empty })).rejects.toThrow();
  }
  await expect(refund(delegation, NaN)).rejects.toThrow(TypeError);
  await expect(refund(delegation, 1, REFUND, { task: "" })).rejects.toThrow(TypeError);
});

test("a restriction is never dropped for being misspelt or undefined", async () => {
  const { agent, userToken, delegation } = await refunds();
  const limit = { type: "tool_call", actions: ["orders/refund_order"] };
  for (const [slip, message] of [
    [{ scopes: ["orders:read"] }, "scopes is not one of the options; did you mean scope?"],
    [{ ttl: 60 }, "ttl is not one of the options; did you mean ttlMs?"],
    [{ limits: [{ ...limit, max_calls: undefined }] }, "max_calls is undefined"],
    [{ limits: [{ ...limit, one_of: { order_id: undefined } }] }, "order_id is undefined"],
  ] as const) {
    const terms = { ...ORDERS, ...slip };
    await expect(agent.delegate(userToken, terms)).rejects.toThrow(message);
    await expect(delegation.handOver(terms)).rejects.toThrow(message);
  }
  const narrower = { signal: undefined, scope: "orders:read" };
  await expect(agent.resume("a refresh token", narrower)).rejects.toThrow("scope is not one");
});

test.each([
  [undefined, 2],
  ["offline_access", 1],
])("with the scope %s it renews before expiry and keeps its spending", async (scope, asked) => {
  const { agent, userToken, refund } = await refunds();
  const source = vi.fn(() => userToken);
  const delegation = await agent.delegate(source, { ...BOTH, scope, limits: TWO_REFUNDS });
  const first = await delegation.token("orders");
  await refund(delegation, 1);
  setClock(13 * 60_000);
  expect(await delegation.token("orders")).not.toBe(first);
  vi.restoreAllMocks();
  await refund(delegation, 2);
  expect(await outcomeOf(refund(delegation, 3))).toBe("limit-exceeded");
  expect(source).toHaveBeenCalledTimes(asked);
});

test("it resumes from a stored id or a refresh token", async () => {
  const { agent, userToken, refund } = await refunds();
  const terms = { ...BOTH, scope: "offline_access", limits: TWO_REFUNDS };
  const before = await agent.delegate(userToken, terms);
  const refreshToken = before.refreshToken ?? "";
  await refund(before, 1);
  const resumed = await agent.resume(refreshToken);
  const byId = await agent.delegate(userToken, { ...ORDERS, delegationId: before.id });
  expect([resumed.id, resumed.refreshToken]).toEqual([before.id, refreshToken]);
  expect([await refund(resumed, 1), await refund(byId, 2)]).toEqual(["support-bot", "support-bot"]);
  expect(await outcomeOf(refund(resumed, 3))).toBe("limit-exceeded");
  expect(inspect(resumed, { depth: 10 }) + JSON.stringify(resumed)).not.toContain(refreshToken);
});

test("revoking ends an offline delegation for all who hold it", async () => {
  const { agent, userToken, spend } = await refunds();
  const delegation = await agent.delegate(userToken, { ...ORDERS, scope: "offline_access" });
  const refreshToken = delegation.refreshToken ?? "";
  const elsewhere = await (await agent.resume(refreshToken)).token("orders");
  await delegation.revoke();
  expect(await spend(elsewhere)).toBe("token-revoked");
  expect((await problemOf(agent.resume(refreshToken))).reason).toBe("revoked");
});

test("revoking ends old tokens and handed ones too", async () => {
  const { delegation, token, spend } = await refunds();
  const tokens = [token, await delegation.handOver(ORDERS), await delegation.token("orders")];
  await delegation.revoke();
  expect(new Set(tokens).size).toBe(3);
  expect(new Set(await Promise.all(tokens.map(spend)))).toEqual(new Set(["token-revoked"]));
  expect(await outcomeOf(delegation.token("orders"))).toBe("token-revoked");
});

test("a sub-agent with an actor token stays within what it was handed", async () => {
  const { delegation, refund } = await refunds();
  const subAgent = new Agent(server.url, { actorToken: () => inject("actorToken") });
  const token = await delegation.handOver({ ...ORDERS, limits: TWO_REFUNDS });
  const handed = await subAgent.delegate(token, ORDERS);
  expect(handed.id).toBe(delegation.id);
  expect([await refund(handed, 1), await refund(handed, 2)]).toEqual(["refund-bot", "refund-bot"]);
  expect(await outcomeOf(refund(handed, 3))).toBe("limit-exceeded");
});

test("it waits for an approval", async () => {
  const { delegation, refund } = await refunds();
  const onApproval = vi.fn(({ approvalId }: { approvalId: string }) => {
    setTimeout(() => {
      server.decide("approve", approvalId);
    }, 100);
  });
  const options = { approvalTimeoutMs: Infinity, onApproval };
  expect(await refund(delegation, 1, LARGE, options)).toBe("support-bot");
  expect(onApproval).toHaveBeenCalledOnce();
});

test("a wait that runs out or is cancelled can be taken up again", async () => {
  const { delegation, refund } = await refunds();
  const { approvalId } = await problemOf(refund(delegation, 1, LARGE, { approvalTimeoutMs: 50 }));
  const signal = AbortSignal.timeout(50);
  await expect(delegation.waitForApproval(approvalId, Infinity, { signal })).rejects.toMatchObject({
    name: "TimeoutError",
  });
  expect(await delegation.waitForApproval(approvalId, 0)).toBe("pending");
  server.decide("reject", approvalId);
  expect(await delegation.waitForApproval(approvalId, 30_000)).toBe("rejected");
  expect(await outcomeOf(refund(delegation, 1, LARGE))).toBe("approval-rejected");
});
