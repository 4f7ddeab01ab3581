/**
 * All that the guard needs of the SDK's `McpServer`.
 *
 * The SDK has no hook around its tools, and gives the same result for bad arguments, a crash and a
 * bad result. The guard must tell these apart, so it calls the SDK's private steps itself.
 */

import type { StandardSchemaV1 } from "@standard-schema/spec";

import type { RequestHeaders } from "../call.js";

export interface RegisteredTool {
  enabled: boolean;
  handler: object;
  inputSchema?: StandardSchemaV1;
  outputSchemaJson?: unknown;
}

export interface SdkRequest {
  params?: { name?: string; arguments?: object; task?: object; _meta?: Record<string, unknown> };
}

/** A handler's second parameter. The first generation has the flat members. */
export interface SdkContext {
  requestId?: string | number;
  signal?: AbortSignal;
  requestInfo?: { headers: RequestHeaders };
  authInfo?: { token: string };
  mcpReq?: { id: string | number; signal: AbortSignal };
  http?: { req?: Request; authInfo?: { token: string } };
}

export type SdkHandler = (request: SdkRequest, context: SdkContext) => unknown;

/** The first generation names a method by its zod schema. */
type Method = string | { shape: { method: { value: string } } };

export interface SdkServer {
  server: {
    setRequestHandler: (method: Method, handler: SdkHandler) => void;
    removeRequestHandler(method: string): void;
    projectCallToolResult?(result: object, outputSchema: unknown): object;
  };
  _registeredTools: Record<string, RegisteredTool>;
  _toolHandlersInitialized: boolean;
  sendToolListChanged: () => void;
  setToolRequestHandlers(): void;
  validateToolInput(tool: RegisteredTool, args: unknown, name: string): Promise<unknown>;
  executeToolHandler(tool: RegisteredTool, args: unknown, context: SdkContext): Promise<unknown>;
  validateToolOutput(tool: RegisteredTool, result: unknown, name: string): Promise<void>;
}

/** Who sent a request, and how it can be cancelled. */
export interface Sender {
  token: string;
  headers: RequestHeaders;
  requestId: string;
  signal: AbortSignal | undefined;
}

const NEEDED = [
  "_registeredTools",
  "_toolHandlersInitialized",
  "setToolRequestHandlers",
  "validateToolInput",
  "executeToolHandler",
  "validateToolOutput",
];
const UNSUPPORTED = "this is not an McpServer of a version that perpro can guard";

/** Throws for a server that has changed inside, which would otherwise go unguarded. */
export function asSdkServer(server: object): SdkServer {
  if (!NEEDED.every((member) => member in server)) {
    throw new TypeError(UNSUPPORTED);
  }
  return server as SdkServer;
}

/** Has the SDK install its handlers again, and puts the guard's in their place. */
export function replaceToolHandlers(
  sdk: SdkServer,
  guarded: { call: SdkHandler; list: (unfiltered: SdkHandler) => SdkHandler },
): void {
  const { server } = sdk;
  const { setRequestHandler } = server;
  const left = new Map([
    ["tools/call", () => guarded.call],
    ["tools/list", guarded.list],
  ]);
  for (const method of left.keys()) {
    server.removeRequestHandler(method);
  }
  server.setRequestHandler = (method, handler) => {
    const name = typeof method === "string" ? method : method.shape.method.value;
    setRequestHandler.call(server, method, left.get(name)?.(handler) ?? handler);
    left.delete(name);
  };
  try {
    sdk._toolHandlersInitialized = false;
    sdk.setToolRequestHandlers();
  } finally {
    server.setRequestHandler = setRequestHandler;
  }
  if (left.size > 0) {
    throw new TypeError(UNSUPPORTED);
  }
}

/** Calls `listener` now, and whenever a tool is registered or changed. */
export function watchTools(sdk: SdkServer, listener: () => void): void {
  const { sendToolListChanged } = sdk;
  sdk.sendToolListChanged = () => {
    listener();
    sendToolListChanged.call(sdk);
  };
  listener();
}

export function enabledTool(sdk: SdkServer, name: string): RegisteredTool | undefined {
  const tool = Object.hasOwn(sdk._registeredTools, name) ? sdk._registeredTools[name] : undefined;
  return tool?.enabled ? tool : undefined;
}

export function senderOf(context: SdkContext): Sender {
  const headers = context.http?.req?.headers ?? context.requestInfo?.headers ?? {};
  const header = Symbol.iterator in headers ? headers.get("authorization") : headers.authorization;
  const verified = context.http?.authInfo ?? context.authInfo;
  return {
    token: verified?.token ?? bearerToken(String(header)),
    headers,
    requestId: String(context.mcpReq?.id ?? context.requestId ?? ""),
    signal: context.mcpReq?.signal ?? context.signal,
  };
}

/** Empty if the `Authorization` header holds none. */
export function bearerToken(header: string | null | undefined): string {
  return /^bearer (.*)$/i.exec(header ?? "")?.[1]?.trim() ?? "";
}
