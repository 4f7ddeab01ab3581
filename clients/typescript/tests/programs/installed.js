// Guards a tool and calls it twice, with nothing but the package and its dependencies.

import { Agent, Guard, toJson } from "perpro";
import { IDEMPOTENCY_KEY } from "perpro/mcp";

const { SERVER_URL, BACKEND_SECRET, AGENT_SECRET, USER_TOKEN } = process.env;
const guard = new Guard(SERVER_URL, "orders", { secret: BACKEND_SECRET });
let runs = 0;
const tool = guard.tool("refund_order", () => ({ run: (runs += 1) }));
await guard.verify({ allowUnguarded: true });

const agent = new Agent(SERVER_URL, "support-bot", { secret: AGENT_SECRET });
const delegation = await agent.delegate(USER_TOKEN, { backends: ["orders"] });
const args = { order_id: "9917", amount: 1 };
const refund = () => delegation.call("orders/refund_order", args, tool, { task: "t", step: 1 });
console.log(toJson([await refund(), await refund(), IDEMPOTENCY_KEY]));
