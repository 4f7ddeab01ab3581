import { text as readText } from "node:stream/consumers";

import { generateText, type ModelMessage, stepCountIs, streamText } from "ai";
import { convertArrayToReadableStream, MockLanguageModelV3 } from "ai/test";
import { describe, expect, test, vi } from "vitest";

import { type Hold, toolsOf, type ToolsOptions } from "../src/ai/index.js";
import { modelName } from "../src/ai/names.js";
import { makeProblem } from "../src/errors.js";
import { Call, deriveKey, Pending, type Send, toJson } from "../src/index.js";
import { serve } from "./support/http.js";
import { Project } from "./support/project.js";
import { LARGE, REFUND, scene, server, throwing } from "./support/scene.js";

const ASK: ModelMessage[] = [{ role: "user", content: "Refund it." }];
const usage = {
  inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 1, text: 1, reasoning: 0 },
};

function refund(toolCallId: string, args: object = REFUND) {
  const toolName = "orders__refund_order";
  return { type: "tool-call" as const, toolCallId, toolName, input: JSON.stringify(args) };
}

/** A model that makes these calls, a list in each turn, and then stops. */
function scripted(...turns: ReturnType<typeof refund>[][]) {
  const seen: { outputs: unknown[]; tools: unknown } = { outputs: [], tools: undefined };
  function turn({ prompt, tools }: Parameters<MockLanguageModelV3["doGenerate"]>[0]) {
    const parts = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
    seen.outputs = parts.flatMap((part) => (part.type === "tool-result" ? [part.output] : []));
    seen.tools = tools;
    const content = turns.shift() ?? [];
    const unified = content.length > 0 ? ("tool-calls" as const) : ("stop" as const);
    return { content, finishReason: { unified, raw: undefined } };
  }
  const model = new MockLanguageModelV3({
    doGenerate: (options) => Promise.resolve({ ...turn(options), usage, warnings: [] }),
    doStream(options) {
      const { content, finishReason } = turn(options);
      const finish = { type: "finish" as const, finishReason, usage };
      return Promise.resolve({ stream: convertArrayToReadableStream([...content, finish]) });
    },
  });
  return { model, seen };
}

type Settings = Parameters<typeof generateText>[0];

const WAYS = {
  generateText: (settings: Settings) => generateText(settings),
  async streamText(settings: Settings) {
    const errors: unknown[] = [];
    const onError = ({ error }: { error: unknown }) => void errors.push(error);
    const result = streamText({ ...settings, onError });
    await result.consumeStream();
    if (errors.length > 0) {
      throw errors[0];
    }
    return { content: await result.content, response: await result.response };
  },
};

describe.each(["generateText", "streamText"] as const)("%s", (way) => {
  async function aiScene(body: () => unknown = () => ({ paid: true })) {
    const base = await scene({ retry: { attempts: 1 } });
    const effect = vi.fn(body);
    const send = vi.fn<Send<unknown>>(base.guard.tool("refund_order", effect));
    /** Each run has tools of its own, as after a restart. */
    async function run(
      model: MockLanguageModelV3,
      messages = ASK,
      { signal, ...options }: Partial<ToolsOptions> = {},
    ) {
      const tools = await toolsOf(base.delegation, send, { task: "t", ...options });
      const abort = signal ? { abortSignal: signal } : {};
      return WAYS[way]({ model, tools, messages, stopWhen: stepCountIs(5), ...abort });
    }
    return { ...base, effect, send, run };
  }

  test("the model sees the delegation's tools, and a call's id makes its key", async () => {
    const { run, send } = await aiScene();
    const { model, seen } = scripted([refund("call_1")]);
    await run(model);
    expect(seen.tools).toContainEqual(
      expect.objectContaining({
        name: "orders__get_order",
        description: "Look up one order.",
        inputSchema: expect.objectContaining({ required: ["order_id"] }) as unknown,
      }),
    );
    expect(seen.outputs).toEqual([{ type: "json", value: { paid: true } }]);
    const sent = send.mock.calls.map(([call]) => call);
    expect(sent).toMatchObject([{ key: deriveKey("t", "call_1"), toolCallId: "call_1" }]);
  });

  test("an id that the model uses again is another call", async () => {
    const { run, effect } = await aiScene();
    await run(scripted([refund("call_0")], [refund("call_0")]).model);
    expect(effect).toHaveBeenCalledTimes(2);
  });

  test("a call that ran is not shown as refused when another of its turn has its id", async () => {
    const { run, effect } = await aiScene();
    const { model, seen } = scripted([refund("a"), refund("a", { ...REFUND, amount: 5 })]);
    const saves: ModelMessage[][] = [];
    await run(model, ASK, { save: (messages) => saves.push(messages) });
    expect(seen.outputs).toHaveLength(2);
    expect(seen.outputs).toContainEqual({ type: "json", value: { paid: true } });
    expect(JSON.stringify(seen.outputs)).toContain("idempotency-key-reused");

    const resumed = scripted();
    await run(resumed.model, saves.at(-1));
    expect(resumed.seen.outputs).toEqual([{ type: "json", value: { paid: true } }]);
    expect(effect).toHaveBeenCalledOnce();
  });

  test("a number that the SDK has rounded is not sent", async () => {
    const { run, send } = await aiScene();
    const input = '{"lines": [{"count": 9007199254740993}]}';
    const { model, seen } = scripted([{ ...refund("a"), toolName: "orders__priced", input }]);
    await run(model);
    expect(seen.outputs).toMatchObject([{ type: "error-json", value: { next: "fix_call" } }]);
    expect(send).not.toHaveBeenCalled();
  });

  test("the model is not told to repeat a call whose backend was unavailable", async () => {
    const { run, send } = await aiScene();
    send.mockImplementation(throwing(makeProblem("unavailable", "Repeat it.")));
    const { model, seen } = scripted([refund("a")]);
    await run(model);
    expect(seen.outputs).toMatchObject([{ value: { status: 503, next: "check_outcome" } }]);
  });

  test("the model reads the problem, and every digit of a result", async () => {
    const { run } = await aiScene(() => ({ id: 2n ** 64n }));
    const { model, seen } = scripted([refund("a", { ...REFUND, amount: "1" })], [refund("b")]);
    await run(model);
    expect(seen.outputs).toMatchObject([
      { type: "error-json", value: { next: "fix_call", errors: [{ pointer: "/amount" }] } },
      { type: "text", value: '{"id":18446744073709551616}' },
    ]);
  });

  test("the model is not told to repeat what may have happened, and sees no token", async () => {
    const { run, send, token, logged } = await aiScene(() => new Pending());
    send.mockImplementationOnce(throwing(new Error(`sent ${token}`)));
    send.mockImplementationOnce(() => ({ echo: token }));
    const { model, seen } = scripted([refund("a")], [refund("b")], [refund("c")]);
    await run(model);
    expect(seen.outputs).toMatchObject([
      { value: { type: "urn:perpro:problem:outcome-unknown" } },
      { value: { echo: "[token]" } },
      { value: { type: "urn:perpro:problem:in-progress", next: "check_outcome" } },
    ]);
    expect(logged.join()).toContain("sent [token]");
  });

  test.each([
    ["approve", { value: { paid: true } }, 1],
    ["reject", { value: { type: "urn:perpro:problem:approval-rejected" } }, 0],
    [undefined, { value: { type: "urn:perpro:problem:approval-required" } }, 0],
  ] as const)("a held call pauses the run; the verdict is %s", async (verdict, output, effects) => {
    const { run, effect } = await aiScene();
    const { model, seen } = scripted([refund("a", LARGE)]);
    const holds: Hold[] = [];
    const paused = await run(model, ASK, { onApproval: (hold) => holds.push(hold) });
    const request = paused.content.find((part) => part.type === "tool-approval-request");
    expect(request?.toolCall.toolCallId).toBe("a");
    expect(holds).toMatchObject([{ tool: "orders/refund_order", toolCallId: "a" }]);
    if (verdict) {
      server.decide(verdict, holds[0]?.approvalId ?? "");
    }
    const approvalId = request?.approvalId ?? "";
    const goOn = { type: "tool-approval-response" as const, approvalId, approved: true };
    await run(model, [...ASK, ...paused.response.messages, { role: "tool", content: [goOn] }]);
    expect(seen.outputs).toMatchObject([output]);
    expect(effect).toHaveBeenCalledTimes(effects);
  });

  test("what is saved before a call resumes it, in any step", async () => {
    const { run, effect } = await aiScene();
    const saves: string[] = [];
    const save = (messages: ModelMessage[]) => saves.push(JSON.stringify(messages));
    await run(scripted([refund("a")], [refund("b"), refund("c")]).model, ASK, { save });
    const counts: number[] = [];
    for (const saved of saves) {
      const { model, seen } = scripted();
      await run(model, JSON.parse(saved) as ModelMessage[]);
      expect(seen.outputs).toEqual(
        seen.outputs.map(() => ({ type: "json", value: { paid: true } })),
      );
      counts.push(seen.outputs.length);
    }
    expect(counts).toEqual([1, 2, 3]);
    expect(effect).toHaveBeenCalledTimes(3);
  });

  test("a call that cannot be saved is not sent", async () => {
    const { run, send } = await aiScene();
    const save = throwing(new Error("disk full"));
    await expect(run(scripted([refund("a")]).model, ASK, { save })).rejects.toThrow("disk full");
    expect(send).not.toHaveBeenCalled();
  });

  test("the run's signal ends a wait for an approver", async () => {
    const { run } = await aiScene();
    const caller = new AbortController();
    const onApproval = () => {
      caller.abort();
    };
    const options = { signal: caller.signal, approvalTimeoutMs: Infinity, onApproval };
    await expect(run(scripted([refund("a", LARGE)]).model, ASK, options)).rejects.toThrow();
  });
});

test("a call whose result the SDK drops is recovered from what was saved", async () => {
  const { guard, delegation } = await scene();
  const effect = vi.fn(() => "paid");
  let messages = ASK;
  const save = (saved: ModelMessage[]) => (messages = saved);
  const tools = await toolsOf(delegation, guard.tool("refund_order", effect), { task: "t", save });
  const finishReason = { unified: "length" as const, raw: undefined };
  const doGenerate = { content: [refund("a")], finishReason, usage, warnings: [] };
  await generateText({ model: new MockLanguageModelV3({ doGenerate }), tools, messages });

  const { model, seen } = scripted();
  await generateText({ model, tools, messages });
  expect(seen.outputs).toEqual([{ type: "text", value: "paid" }]);
  expect(effect).toHaveBeenCalledOnce();
});

test("two sets of tools in one run save each other's calls", async () => {
  const { guard, delegation } = await scene();
  let messages = ASK;
  const options = { task: "t", save: (saved: ModelMessage[]) => (messages = saved) };
  const send = guard.tool("refund_order", () => "paid");
  const others = await toolsOf(delegation, send, options);
  const again = Object.entries(others).filter(([name]) => name === "orders__again");
  const tools = { ...(await toolsOf(delegation, send, options)), ...Object.fromEntries(again) };
  const calls = [refund("a"), { ...refund("b"), toolName: "orders__again" }];
  await generateText({ model: scripted(calls).model, tools, messages });

  const { model, seen } = scripted();
  await generateText({ model, tools, messages });
  expect(seen.outputs).toHaveLength(2);
});

test("a run that is killed after its effects repeats none when it is resumed", async () => {
  const { guard, userToken } = await scene();
  const paid: unknown[] = [];
  const tool = guard.tool("refund_order", (args) => ({ receipt: paid.push(args.amount) }));
  const backend = await serve(async (request, response) => {
    const { authorization = "", "idempotency-key": key } = request.headers;
    const call = new Call(authorization, await readText(request), { key: String(key) });
    response.end(toJson(await tool(call)));
  });
  const project = await Project.withPackages("ai");
  project.add("ai-run.js");
  project.add("scripted-model.js");
  const start = (more: object) =>
    project.run("node", ["ai-run.js"], { BACKEND_URL: backend, ...more });

  await expect(start({ USER_TOKEN: userToken, DIE: "1" })).rejects.toMatchObject({
    signal: "SIGKILL",
  });
  expect(paid).toEqual([100, 200]);
  expect(JSON.parse(await start({}))).toEqual([
    { type: "json", value: { receipt: 1 } },
    { type: "json", value: { receipt: 2 } },
  ]);
  expect(paid).toEqual([100, 200]);
});

test("a name that a model's API would refuse gets a hash", () => {
  const names = [modelName("a.b", "c"), modelName("a_", "b"), modelName("1", "x".repeat(70))];
  for (const name of names) {
    expect(name).toMatch(/^[a-z]\w{0,50}_[\da-f]{12}$/);
  }
  expect(modelName("a", "_b")).toBe("a___b");
});
