/** Each generation of the MCP SDK, behind one shape. */

import type { IncomingMessage, ServerResponse } from "node:http";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { Client as FirstClient } from "@modelcontextprotocol/sdk/client/index.js";
import * as firstHttp from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { McpServer as FirstServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { onTestFinished } from "vitest";

import type { Call } from "../../src/index.js";
import { IDEMPOTENCY_KEY, raiseForProblem, unwrapProblems } from "../../src/mcp/index.js";

const INFO = { name: "orders", version: "1.0.0" };

export interface AnyServer {
  server: object;
  registerTool(name: string, config: object, run: (args: never) => unknown): unknown;
}

interface AnyClient {
  listTools(): Promise<{ tools: { name: string }[] }>;
  callTool(params: { name: string; arguments: never; _meta: never }): Promise<object>;
}

export interface Generation {
  name: string;
  /** Serves each request from a new server, which `setUp` gives its tools. */
  listener(
    setUp: (server: AnyServer) => void,
  ): (request: IncomingMessage, response: ServerResponse) => Promise<void>;
  connect(url: string, token: string): Promise<AnyClient>;
}

function withToken(token: string) {
  return { requestInit: { headers: { authorization: `Bearer ${token}` } } };
}

const first: Generation = {
  name: "@modelcontextprotocol/sdk",
  listener: (setUp) => async (request, response) => {
    const server = new FirstServer(INFO);
    setUp(server);
    const transport = new StreamableHTTPServerTransport({});
    await server.connect(transport);
    await transport.handleRequest(request, response);
  },
  async connect(url, token) {
    const client = new FirstClient(INFO);
    onTestFinished(() => client.close());
    await client.connect(
      new firstHttp.StreamableHTTPClientTransport(new URL(url), withToken(token)),
    );
    return client;
  },
};

function second(mode: "legacy" | "auto"): Generation {
  return {
    name: `@modelcontextprotocol/server in the mode ${mode}`,
    listener(setUp) {
      const handler = createMcpHandler(() => {
        const server = new McpServer(INFO);
        setUp(server as AnyServer);
        return server;
      });
      return toNodeHandler(handler) as ReturnType<Generation["listener"]>;
    },
    async connect(url, token) {
      const client = new Client(INFO, { versionNegotiation: { mode } });
      onTestFinished(() => client.close());
      await client.connect(new StreamableHTTPClientTransport(new URL(url), withToken(token)));
      return client;
    },
  };
}

export const NEWEST = second("auto");
export const GENERATIONS = [first, second("legacy"), NEWEST];

/** A runtime's `send`. */
export function sendTo(generation: Generation, url: () => string) {
  return (call: Call) =>
    unwrapProblems(async () => {
      const client = await generation.connect(url(), call.token);
      const _meta = { [IDEMPOTENCY_KEY]: call.key } as never;
      const args = JSON.parse(call.argumentsJson) as never;
      return raiseForProblem(await client.callTool({ name: call.tool, arguments: args, _meta }));
    });
}
