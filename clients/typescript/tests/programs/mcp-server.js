// An MCP server that keeps its refunds in a file. With DIE set, it is killed after the first.

import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";

import { currentAttempt, Guard } from "perpro";
import { guardServer } from "perpro/mcp";
import { z } from "zod";

const { SERVER_URL, BACKEND_SECRET, SDK, DIE } = process.env;
const guard = new Guard(SERVER_URL, "orders", { secret: BACKEND_SECRET });

function refund() {
  appendFileSync("refunds.txt", `${currentAttempt().id}\n`);
  if (DIE) {
    process.kill(process.pid, "SIGKILL");
  }
  return { content: [], structuredContent: { paid: "again" } };
}

function findRefund(attempt) {
  return readFileSync("refunds.txt", "utf8").includes(attempt.id) ? { paid: "once" } : undefined;
}

function guarded(McpServer) {
  const server = new McpServer({ name: "orders", version: "1.0.0" });
  server.registerTool("brief", { inputSchema: z.object({}) }, refund);
  return guardServer(server, guard, { didItHappen: { brief: findRefund } });
}

async function firstGeneration() {
  const { McpServer } = await import(`${SDK}/server/mcp.js`);
  const { StreamableHTTPServerTransport } = await import(`${SDK}/server/streamableHttp.js`);
  return async (request, response) => {
    const transport = new StreamableHTTPServerTransport({ enableJsonResponse: true });
    await guarded(McpServer).connect(transport);
    await transport.handleRequest(request, response);
  };
}

async function secondGeneration() {
  const { createMcpHandler, McpServer } = await import(SDK);
  const { toNodeHandler } = await import("@modelcontextprotocol/node");
  return toNodeHandler(createMcpHandler(() => guarded(McpServer)));
}

const listener = SDK.endsWith("/sdk") ? await firstGeneration() : await secondGeneration();
const http = createServer(listener).listen(0, "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${http.address().port}`);
});
