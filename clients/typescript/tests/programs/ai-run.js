// A runtime that keeps its state in a file. With DIE set, it is killed after its second refund.

import { existsSync, readFileSync, writeFileSync } from "node:fs";

import { generateText, stepCountIs } from "ai";
import { Agent } from "perpro";
import { toolsOf } from "perpro/ai";

import { refunding } from "./scripted-model.js";

const { SERVER_URL, AGENT_SECRET, USER_TOKEN, BACKEND_URL, DIE } = process.env;
const agent = new Agent(SERVER_URL, "support-bot", { secret: AGENT_SECRET });
const stored = existsSync("state.json") && JSON.parse(readFileSync("state.json", "utf8"));
const delegation = stored
  ? await agent.resume(stored.refreshToken)
  : await agent.delegate(USER_TOKEN, { backends: ["orders"], scope: "offline_access" });

let replies = 0;

async function send(call) {
  const headers = { authorization: call.token, "idempotency-key": call.key };
  const reply = await fetch(BACKEND_URL, { method: "POST", headers, body: call.argumentsJson });
  replies += 1;
  if (DIE && replies === 2) {
    process.kill(process.pid, "SIGKILL");
  }
  return reply.json();
}

function save(messages) {
  writeFileSync("state.json", JSON.stringify({ refreshToken: delegation.refreshToken, messages }));
}

const { text } = await generateText({
  model: refunding(100, 200),
  tools: await toolsOf(delegation, send, { task: "ticket-4211", save }),
  messages: stored ? stored.messages : [{ role: "user", content: "Refund both lines." }],
  stopWhen: stepCountIs(5),
});
console.log(text);
