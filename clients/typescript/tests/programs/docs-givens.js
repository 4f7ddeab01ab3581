// What the examples in the docs leave to their reader.

import { once } from "node:events";
import { createServer } from "node:http";

import { toNodeHandler } from "@modelcontextprotocol/node";
import { Guard } from "perpro";

import { refunding } from "./scripted-model.js";

export const url = process.env.SERVER_URL;
export const secret = process.env.BACKEND_SECRET;
export const agentSecret = process.env.AGENT_SECRET;
export const getUserToken = () => process.env.USER_TOKEN;
export const guard = new Guard(url, "orders", { secret });
export const model = refunding(300);

export const payments = [];
export const pay = async (orderId, amount) => ({ receipt: payments.push(amount) });
export const attemptIds = [];
export const startPayment = async (args, attemptId) => attemptIds.push(attemptId);

let stored;
export const load = async () => stored;
export const save = async (messages) => (stored = messages);

/** Set its `fetch` to the example that should answer at `ordersUrl`. */
export const backend = {};
export const http = createServer(toNodeHandler(backend)).listen(0, "127.0.0.1");
await once(http, "listening");
export const ordersUrl = `http://127.0.0.1:${http.address().port}`;
