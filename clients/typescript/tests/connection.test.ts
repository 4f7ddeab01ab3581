import { execFileSync } from "node:child_process";
import { chmodSync } from "node:fs";
import { join } from "node:path";

import { context, propagation, trace } from "@opentelemetry/api";
import { InMemorySpanExporter, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { expect, onTestFinished, test, vi } from "vitest";

import { Agent, Call, Guard } from "../src/index.js";
import { serve } from "./support/http.js";
import { outcomeOf, problemOf, REFUND, scene, server, throwing } from "./support/scene.js";
import { freePort, Server } from "./support/server.js";

const secret = "hunter2";

function quietLogger() {
  return { warn: vi.fn(), error: vi.fn() };
}

// These guards are only made, and send nothing.
test("plaintext is for loopback unless it is asked for", () => {
  for (const url of ["http://localhost:1", "http://[::1]:1", "http://127.0.0.1:1/"]) {
    expect(() => new Guard(url, "orders", { secret })).not.toThrow();
  }
  for (const url of ["http://perpro.invalid", "http://127.0.0.1.invalid"]) {
    expect(() => new Guard(url, "orders", { secret })).toThrow("in the clear");
    expect(() => new Guard(url, "orders", { secret, allowPlaintext: true })).not.toThrow();
  }
});

test.each([
  "",
  "localhost:7400",
  "https://o:hunter2@localhost",
  "http://localhost/v1",
  "http://[:",
])("the address %j is refused, and not quoted", (url) => {
  expect(() => new Guard(url, "orders", { secret })).toThrow(/^url must be \S+ or \S+$/);
});

test("an actor token that is no header is not quoted", async () => {
  const agent = new Agent(server.url, { actorToken: "hunter2\nhunter2" });
  await expect(agent.delegate("token", { backends: ["orders"] })).rejects.toThrow(
    /^the actor token is empty, or holds characters that no token has$/,
  );
});

test.each([
  ["ECONNREFUSED", async () => `http://127.0.0.1:${await freePort()}`],
  ["a timeout", () => serve(() => undefined)],
  ["HTTP 502", () => serve((_, response) => response.writeHead(502).end("<html>"))],
])("after %s the call fails closed", async (cause, address) => {
  const logger = quietLogger();
  const guard = new Guard(await address(), "orders", { secret, timeoutMs: 600, logger });
  const run = vi.fn();
  const problem = await problemOf(guard.tool("get_order", run)(new Call("token", {})));
  expect(problem.name).toBe("unavailable");
  expect(problem.toJson()).not.toContain("127.0.0.1");
  // On a busy machine, the last try may run out of time first.
  expect(String(logger.warn.mock.calls[0])).toMatch(new RegExp(`${cause}|a timeout`));
  expect(run).not.toHaveBeenCalled();
});

test("a redirect is never followed", async () => {
  const elsewhere = vi.fn();
  const location = await serve(elsewhere);
  const url = await serve((_, response) => response.writeHead(307, { location }).end());
  const agent = new Agent(url, "support-bot", { secret, timeoutMs: 600, logger: quietLogger() });
  expect(await outcomeOf(agent.delegate("token", { backends: ["orders"] }))).toBe("unavailable");
  expect(elsewhere).not.toHaveBeenCalled();
});

test("another service's success is not taken for a token", async () => {
  const url = await serve((_, response) => response.end("{}"));
  const delegation = new Agent(url, "bot", { secret }).delegate("token", { backends: ["orders"] });
  await expect(delegation).rejects.toThrow("is not perpro");
});

test("an older server's refusal, which holds no problem, still has its reason", async () => {
  const refusal = { error: "invalid_grant", error_description: "Stop.", reason: "revoked" };
  const url = await serve((_, response) => response.writeHead(400).end(JSON.stringify(refusal)));
  const problem = await problemOf(new Agent(url, "bot", { secret }).resume("refresh"));
  expect(problem).toMatchObject({ name: "exchange-refused", detail: "Stop.", reason: "revoked" });
});

test("requests go through the given fetch, until the client is closed", async () => {
  const own = vi.fn(fetch);
  const { guard, call } = await scene({ fetch: own });
  const tool = guard.tool("refund_order", () => "done");
  expect(await tool(call())).toBe("done");
  guard.close();
  expect(await outcomeOf(tool(call()))).toBe("unavailable");
  expect(own).toHaveBeenCalledTimes(3);
});

test("TLS verifies the server", async () => {
  const secure = await Server.create();
  onTestFinished(() => secure.remove());
  const request =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=perpro " +
    "-addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt";
  execFileSync("openssl", request.split(" "), { cwd: secure.folder, stdio: "pipe" });
  chmodSync(join(secure.folder, "tls.key"), 0o600);
  const files = 'tls_certificate_file = "tls.crt"\ntls_key_file = "tls.key"';
  secure.edit("perpro.toml", 'url = "http:', `${files}\nurl = "https:`);
  await secure.start();
  const delegate = (options: object) =>
    new Agent(secure.url.replace("http:", "https:"), "support-bot", {
      secret: secure.secret("support-bot"),
      logger: quietLogger(),
      ...options,
    }).delegate(secure.userToken("alice"), { backends: ["orders"] });
  expect((await delegate({ caFile: join(secure.folder, "tls.crt") })).id).not.toBe("");
  expect(await outcomeOf(delegate({ timeoutMs: 300 }))).toBe("unavailable");
});

test("a caller's trace reaches the log without an SDK", async () => {
  const { guard, token } = await scene();
  const traceId = crypto.randomUUID().replaceAll("-", "");
  const traceContext = new Headers({ Traceparent: `00-${traceId}-00f067aa0ba902b7-01` });
  await guard.tool("refund_order", () => 1)(new Call(token, REFUND, { key: "k", traceContext }));
  const events = server.log("--trace", traceId).map((entry) => entry.event);
  expect(events).toEqual(["decision", "completion"]);
});

test("one trace runs from the runtime through the tool to the log", async () => {
  const { guard, delegation } = await scene();
  const spans = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }).register();
  onTestFinished(() => {
    trace.disable();
    context.disable();
    propagation.disable();
  });
  const turn = trace.getTracer("test").startSpan("turn");
  const step = { task: "t", step: 1, toolCallId: "call_7" };
  const sent = await context.with(trace.setSpan(context.active(), turn), () =>
    delegation.call("orders/refund_order", REFUND, (call) => call, step),
  );
  await problemOf(guard.tool("refund_order", throwing(new Error("card 4111")))(sent));
  expect(spans.getFinishedSpans()).toMatchObject([
    {
      name: "execute_tool refund_order",
      parentSpanContext: { spanId: turn.spanContext().spanId },
      attributes: { "gen_ai.tool.call.id": "call_7", "error.type": "outcome-unknown" },
      events: [],
    },
  ]);
  expect(server.log("--trace", turn.spanContext().traceId)).toHaveLength(2);
});
