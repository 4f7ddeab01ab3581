// A model that calls a tool until it has a result. Like a real one, it makes up a new id each time.

import { randomUUID } from "node:crypto";

import { MockLanguageModelV3 } from "ai/test";

const usage = { inputTokens: {}, outputTokens: {} };

export function refunding(...amounts) {
  return new MockLanguageModelV3({
    async doGenerate({ prompt }) {
      const parts = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
      const outputs = parts.filter((part) => part.type === "tool-result").map((it) => it.output);
      const calls = amounts.map((amount) => ({
        type: "tool-call",
        toolCallId: randomUUID(),
        toolName: "orders__refund_order",
        input: JSON.stringify({ order_id: "9917", amount }),
      }));
      const isDone = outputs.length > 0;
      const content = isDone ? [{ type: "text", text: JSON.stringify(outputs) }] : calls;
      const finishReason = { unified: isDone ? "stop" : "tool-calls" };
      return { content, finishReason, usage, warnings: [] };
    },
  });
}
