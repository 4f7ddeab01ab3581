/** One `tools/call` request, run through the guard. */

import { type Attempt, Failed, NotExecuted, Pending } from "../attempt.js";
import type { Backend } from "../backend.js";
import { Call } from "../call.js";
import { onlyProblem, ROUNDED } from "../errors.js";
import { checkToolFunction } from "../guard.js";
import { isObject, type Json, type JsonObject, mayBeRounded } from "../json.js";
import { unwritable } from "../result.js";
import { type Handler, Run, type ToolHooks } from "../run.js";
import { fromStore, isToolResult, type ToolResult, toStore, withPlainNumbers } from "./results.js";
import { enabledTool, type RegisteredTool, senderOf } from "./sdk.js";
import type { SdkContext, SdkRequest, SdkServer } from "./sdk.js";
import { asToolResult, IDEMPOTENCY_KEY, textOf } from "./wire.js";

export class ToolCall {
  readonly #sdk: SdkServer;
  readonly #params: NonNullable<SdkRequest["params"]>;
  readonly #context: SdkContext;
  readonly #name: string;
  /** The tool's own result if it has just run, with the content that is not stored. */
  #fresh: ToolResult | undefined;
  #inputRequest: object | undefined;

  constructor(sdk: SdkServer, request: SdkRequest, context: SdkContext) {
    this.#sdk = sdk;
    this.#params = request.params ?? {};
    this.#context = context;
    this.#name = this.#params.name ?? "";
  }

  async answer(backend: Backend, { facts, didItHappen }: ToolHooks): Promise<object> {
    const handler: Handler = {
      name: this.#name,
      facts,
      didItHappen: async (attempt) => {
        const answer = await didItHappen?.(attempt);
        return isToolResult(answer) && !(answer instanceof Pending) ? toStore(answer) : answer;
      },
      prepare: (args) => this.#prepare(args),
    };
    try {
      const { signal } = senderOf(this.#context);
      const stored = await new Run(backend, handler, this.#call(), signal).result();
      return this.#inputRequest ?? this.#forTheWire(this.#resultFor(stored));
    } catch (error) {
      return asToolResult(onlyProblem(error));
    }
  }

  #call(): Call {
    const { token, headers, requestId } = senderOf(this.#context);
    const { [IDEMPOTENCY_KEY]: key, traceparent, tracestate } = this.#params._meta ?? {};
    const traceInMeta = { traceparent: onlyText(traceparent), tracestate: onlyText(tracestate) };
    return new Call(token, this.#params.arguments ?? {}, {
      key: onlyText(key),
      toolCallId: requestId,
      traceContext: traceInMeta.traceparent ? traceInMeta : headers,
    });
  }

  async #prepare(authorized: JsonObject): Promise<(attempt: Attempt) => unknown> {
    const tool = enabledTool(this.#sdk, this.#name);
    if (!tool) {
      throw new NotExecuted("This server does not have the tool.");
    }
    if (this.#params.task || "createTask" in tool.handler) {
      throw new NotExecuted("A guarded tool does not run as an MCP task.");
    }
    try {
      checkToolFunction(this.#name, tool.handler);
      // These numbers came from the SDK as floats, so they go back to it as the same floats.
      const plain = withPlainNumbers(authorized);
      if (mayBeRounded(plain)) {
        throw new RangeError(ROUNDED);
      }
      const args = await this.#sdk.validateToolInput(tool, plain, this.#name);
      return (attempt) => this.#run(tool, args, attempt);
    } catch (error) {
      throw new NotExecuted(error instanceof Error ? error.message : "The arguments were refused.");
    }
  }

  async #run(tool: RegisteredTool, args: unknown, attempt: Attempt): Promise<unknown> {
    const returned = await this.#sdk.executeToolHandler(tool, args, this.#context);
    if (returned instanceof Pending) {
      return returned;
    }
    if (isObject(returned) && returned.resultType === "input_required") {
      if (attempt.id) {
        // The tool would run again with the answer, and it may already have acted.
        throw new Error("a tool that changes state cannot return a request for input");
      }
      this.#inputRequest = returned;
      return null;
    }
    if (isObject(returned) && returned.isError) {
      throw new Failed(textOf(returned));
    }
    try {
      if (!isToolResult(returned)) {
        throw new TypeError("the tool returned neither content nor structuredContent");
      }
      await this.#sdk.validateToolOutput(tool, { content: [], ...returned }, this.#name);
      this.#fresh = withPlainNumbers(returned) as ToolResult;
      return toStore(returned);
    } catch (error) {
      return unwritable(error);
    }
  }

  /** A result without content gets the text that its replay has, as some clients show no more. */
  #resultFor(stored: Json): ToolResult {
    const replay = fromStore(stored);
    const content = this.#fresh?.content;
    const hasContent = Array.isArray(content) && content.length > 0;
    return { ...replay, ...this.#fresh, content: hasContent ? content : replay.content };
  }

  /** Only the newer protocol has structured content that is not an object. */
  #forTheWire(result: ToolResult): object {
    const outputSchema = enabledTool(this.#sdk, this.#name)?.outputSchemaJson;
    const projected = this.#sdk.server.projectCallToolResult?.(result, outputSchema);
    const { structuredContent, ...unstructured } = result;
    return projected ?? (isObject(structuredContent) ? result : unstructured);
  }
}

function onlyText(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}
