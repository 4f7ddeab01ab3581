import { spawn } from "node:child_process";
import { once } from "node:events";

import { inputRequired } from "@modelcontextprotocol/server";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";

import { type AgentOptions, Call, currentAttempt, Guard, NotExecuted } from "../src/index.js";
import { bearerAuth, bearerAuthMiddleware, guardServer } from "../src/mcp/index.js";
import { pendingResult, unwrapProblems } from "../src/mcp/index.js";
import { serve } from "./support/http.js";
import { type AnyServer, type Generation, GENERATIONS, NEWEST, sendTo } from "./support/mcp.js";
import { environment, Project } from "./support/project.js";
import { outcomeOf, problemOf, REFUND, scene, server, throwing } from "./support/scene.js";

const inputSchema = z.object({ order_id: z.string(), amount: z.int().max(2000) });
const outputSchema = z.object({ paid: z.number() });
const AUTH = { issuerUrl: server.url, resourceServerUrl: "https://orders.example.com/mcp" };

function text(value: string) {
  return { content: [{ type: "text", text: value }] };
}

/** Serves the tools that `register` adds, after the server has been guarded. */
async function mcpScene(
  generation: Generation,
  register: (mcp: AnyServer) => unknown,
  { withAuth = false, ...options }: AgentOptions & { withAuth?: boolean } = {},
) {
  const base = await scene(options);
  const listener = generation.listener((mcp) => register(guardServer(mcp, base.guard)));
  const auth = bearerAuthMiddleware(base.guard, AUTH);
  const url = await serve((request, response) =>
    withAuth
      ? auth(request, response, () => listener(request, response))
      : listener(request, response),
  );
  const send = sendTo(generation, () => url);
  const callTool = (args: object = REFUND, tool = "refund_order", token = base.token) =>
    send(new Call(token, args, { key: "k", tool }));
  return { ...base, url, send, callTool };
}

describe.each(GENERATIONS)("$name", (generation) => {
  test("a call runs once, and a replay has its structured content", async () => {
    const run = vi.fn(({ amount }: { amount: number }) => ({
      ...text("Paid."),
      structuredContent: { paid: amount },
    }));
    const { callTool } = await mcpScene(generation, (mcp) =>
      mcp.registerTool("refund_order", { inputSchema, outputSchema }, run),
    );
    const structuredContent = { paid: 1200 };
    expect(await callTool()).toMatchObject({ ...text("Paid."), structuredContent });
    expect(await callTool()).toMatchObject({ ...text('{"paid":1200}'), structuredContent });
    expect(run).toHaveBeenCalledOnce();
  });

  test.each<[string, () => unknown, object, unknown, number]>([
    ["returns text", () => text("Paid."), {}, expect.objectContaining(text("Paid.")), 1],
    ["returns isError", () => ({ ...text("No."), isError: true }), {}, "tool-failed", 1],
    ["throws", throwing(new Error()), {}, "outcome-unknown", 1],
    ["declines", throwing(new NotExecuted("Busy.")), {}, "not-executed", 2],
    ["returns nothing", () => undefined, {}, "invalid-result", 1],
    ["breaks its outputSchema", () => text("Paid."), { outputSchema }, "invalid-result", 1],
    ["refuses the arguments", () => 1, { inputSchema: z.strictObject({}) }, "not-executed", 0],
  ])("a tool that %s", async (_, body, config, outcome, runs) => {
    const run = vi.fn(body);
    const { callTool } = await mcpScene(generation, (mcp) =>
      mcp.registerTool("refund_order", { inputSchema, ...config }, run),
    );
    expect(await outcomeOf(callTool())).toEqual(outcome);
    expect(await outcomeOf(callTool())).toEqual(outcome);
    expect(run).toHaveBeenCalledTimes(runs);
  });

  test("perpro judges first, and fills in the bundle's defaults", async () => {
    const { callTool } = await mcpScene(generation, (mcp) => {
      const priced = z.object({ price: z.number(), currency: z.string().default("USD") });
      mcp.registerTool("priced", { inputSchema: priced }, (args) => ({ structuredContent: args }));
      mcp.registerTool("secret", {}, () => text("ran"));
    });
    expect(await outcomeOf(callTool({ price: "1" }, "priced"))).toBe("invalid-arguments");
    expect(await outcomeOf(callTool({}, "priced", "garbage"))).toBe("invalid-token");
    expect(await outcomeOf(callTool({}, "secret"))).toBe("unknown-tool");
    expect(await outcomeOf(callTool({}, "brief"))).toBe("not-executed");
    const structuredContent = { price: 0.1, currency: "EUR" };
    const content = [{ text: expect.stringContaining("EUR") as unknown }];
    expect(await callTool({ price: 0.1 }, "priced")).toMatchObject({ content, structuredContent });
  });

  test("a tool does not run with a number that the SDK may have rounded", async () => {
    const run = vi.fn(() => text("ran"));
    const { callTool } = await mcpScene(generation, (mcp) =>
      mcp.registerTool("priced", { inputSchema: z.object({ serial: z.number() }) }, run),
    );
    expect(await outcomeOf(callTool({ serial: 2n ** 53n + 1n }, "priced"))).toBe("not-executed");
    expect(run).not.toHaveBeenCalled();
  });

  test("a pending tool is settled later", async () => {
    let attemptId = "";
    const { callTool, guard } = await mcpScene(generation, (mcp) =>
      mcp.registerTool("refund_order", { inputSchema }, () => {
        attemptId = currentAttempt().id;
        return pendingResult();
      }),
    );
    expect(await outcomeOf(callTool())).toBe("in-progress");
    await guard.complete(attemptId, [2n ** 64n]);
    expect(await callTool()).toMatchObject(text("[18446744073709551616]"));
  });

  test("the list depends on the token, and verify sees the server's tools", async () => {
    const { url, agent, userToken, guard } = await mcpScene(generation, (mcp) => {
      mcp.registerTool("get_order", { inputSchema: { order_id: z.int() } }, () => text(""));
      mcp.registerTool("refund_order", {}, () => text(""));
    });
    const reader = await agent.delegate(userToken, { backends: ["orders"], scope: "orders:read" });
    const client = await generation.connect(url, await reader.token("orders"));
    expect((await client.listTools()).tools).toMatchObject([{ name: "get_order" }]);
    await reader.revoke();
    expect(await outcomeOf(unwrapProblems(() => client.listTools()))).toBe("token-revoked");
    await expect(guard.verify({ allowUnguarded: true })).rejects.toMatchObject({
      differences: ["get_order: /order_id is string in the schema, but integer in the tool"],
    });
  });

  test("with HTTP authentication, the client gets the problem of a 401 or a 503", async () => {
    const { callTool, delegation, proxy } = await mcpScene(
      generation,
      (mcp) => mcp.registerTool("refund_order", { inputSchema }, () => text("Paid.")),
      { withAuth: true, timeoutMs: 1500 },
    );
    expect(await callTool()).toMatchObject(text("Paid."));
    await delegation.revoke();
    expect(await outcomeOf(callTool())).toBe("token-revoked");
    proxy.blocks = () => true;
    expect(await outcomeOf(callTool())).toBe("unavailable");
  });
});

test.each([
  ["@modelcontextprotocol/sdk", GENERATIONS[0] ?? NEWEST],
  ["@modelcontextprotocol/server", NEWEST],
])("a server on %s that is killed after the effect does not repeat it", async (sdk, generation) => {
  const { delegation } = await scene({ retry: { attempts: 30 } });
  const project = await Project.withPackages(sdk, "@modelcontextprotocol/node", "zod");
  project.add("mcp-server.js");
  async function start(more: Record<string, string>) {
    const env = environment({ SDK: sdk, ...more });
    const child = spawn(process.execPath, ["mcp-server.js"], { cwd: project.folder, env });
    onTestFinished(() => void child.kill("SIGKILL"));
    return { child, url: String(await once(child.stdout, "data")).trim() };
  }
  const [doomed, next] = await Promise.all([start({ DIE: "1" }), start({})]);
  const send = sendTo(generation, () => (doomed.child.signalCode ? next : doomed).url);
  const result = await delegation.call("orders/brief", {}, send, { task: "t", step: 1 });
  expect(doomed.child.signalCode).toBe("SIGKILL");
  expect(result).toMatchObject({ structuredContent: { paid: "once" } });
  expect(project.read("refunds.txt").trim().split("\n")).toHaveLength(1);
});

test("only a read may return a request for input", async () => {
  const ask = () => inputRequired({ requestState: "asked" });
  const read = vi.fn((): object => text("Found.")).mockImplementationOnce(ask);
  const { callTool } = await mcpScene(NEWEST, (mcp) => {
    mcp.registerTool("get_order", {}, read);
    mcp.registerTool("refund_order", {}, ask);
  });
  expect(await callTool({ order_id: "1" }, "get_order")).toMatchObject(text("Found."));
  expect((await problemOf(callTool())).name).toBe("outcome-unknown");
});

test("what is not the SDK's McpServer is refused", async () => {
  const { guard } = await scene();
  expect(() => guardServer({ server: {}, registerTool: vi.fn() }, guard)).toThrow("McpServer");
});

test("bearerAuth gives the checked token, the metadata or the refusal", async () => {
  const { guard, token, user, agent, userToken } = await scene();
  // These requests are only values, and are not sent.
  const check = (bearer: string, by = guard, url = AUTH.resourceServerUrl) =>
    bearerAuth(by, AUTH)(new Request(url, { headers: { authorization: `Bearer ${bearer}` } }));
  expect(await check(token)).toMatchObject({ clientId: "support-bot", extra: { sub: user } });

  const both = await agent.delegate(userToken, { backends: ["orders", "mail"] });
  const forBoth = await both.handOver({ backends: ["orders", "mail"] });
  const metadataUrl = "https://orders.example.com/.well-known/oauth-protected-resource/mcp";
  for (const bad of ["", "garbage", await both.token("mail"), forBoth]) {
    const refusal = (await check(bad)) as Response;
    expect(refusal.status).toBe(401);
    expect(refusal.headers.get("www-authenticate")).toContain(metadataUrl);
  }
  const metadata = (await check("", guard, metadataUrl)) as Response;
  expect(await metadata.json()).toMatchObject({ authorization_servers: [server.url] });

  const logger = { warn: vi.fn(), error: vi.fn() };
  const wrong = new Guard(server.url, "orders", { secret: "wrong", logger });
  expect(await check(token, wrong)).toMatchObject({ status: 500 });
});
