import { McpServer } from "@modelcontextprotocol/server";
import { expect, test, vi } from "vitest";

import { toolsOf } from "../src/ai/index.js";
import { guardServer } from "../src/mcp/server.js";
import { scene } from "./support/scene.js";

const callback = () => [];

test("a misspelt callback is refused, and not left out", async () => {
  const { guard, delegation } = await scene();
  const ofTool = { didItHappen: undefined, fact: callback };
  expect(() => guard.tool("get_order", ofTool, vi.fn())).toThrow("did you mean facts?");
  const ofRun = { task: "t", onSave: callback };
  await expect(toolsOf(delegation, vi.fn(), ofRun)).rejects.toThrow("onSave is not one of");
});

test.each([
  [{ facts: callback }, "facts must be an object of functions"],
  [{ facts: new Map([["get_order", callback]]) }, "facts must be an object of functions"],
  [{ didItHappen: { get_order: undefined } }, "didItHappen must be an object of functions"],
  [{ get_order: { facts: callback } }, "get_order is not one of the options"],
])("a server's callbacks in another shape are refused: %o", async (hooks: object, message) => {
  const { guard } = await scene();
  const server = new McpServer({ name: "orders", version: "1" });
  expect(() => guardServer(server, guard, hooks)).toThrow(message);
});
