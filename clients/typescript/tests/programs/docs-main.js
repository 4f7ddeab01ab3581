// Runs the examples of the docs against each other. The test has put each in a file.

import assert from "node:assert/strict";

import { Call } from "perpro";

import { attemptIds, backend, http, load, ordersUrl, payments } from "./docs-givens.js";

const args = { order_id: "9917", amount: 200 };

backend.fetch = (await import("./backend.js")).POST;
const { delegation, send } = await import("./runtime.js");
const refund = (by, step, given = args) =>
  delegation.call("orders/refund_order", given, by, { task: "docs", step });
await assert.rejects(refund(send, "bad", {}), { name: "invalid-arguments" });

// A Python runtime knows a problem by its type.
const refused = await fetch(ordersUrl, { method: "POST" });
assert.equal(refused.headers.get("content-type"), "application/problem+json");

await import("./ai.js");
const roles = (await load()).map((message) => message.role);
assert.deepEqual(roles, ["user", "assistant", "tool", "assistant"]);

backend.fetch = (await import("./mcp-server.js")).handle;
const { sendByMcp } = await import("./mcp-client.js");
assert.deepEqual((await refund(sendByMcp, "mcp")).structuredContent, { receipt: 3 });
assert.deepEqual((await refund(sendByMcp, "mcp")).structuredContent, { receipt: 3 });

const { refundOrder, onWebhook } = await import("./pending.js");
const call = new Call(await delegation.token("orders"), args, { key: "later" });
await assert.rejects(refundOrder(call), { name: "in-progress" });
await onWebhook(attemptIds[0], "r-1");
assert.deepEqual(await refundOrder(call), { receipt: "r-1" });

assert.deepEqual(payments, [1200, 300, 200]);
http.close().closeAllConnections();
