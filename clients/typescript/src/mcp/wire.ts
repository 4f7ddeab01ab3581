/** How keys and problems travel in MCP messages. */

import { fromDocument, isPerproProblem, isProblem, makeProblem } from "../errors.js";
import { ProblemError } from "../errors.js";
import { isObject, parseObject } from "../json.js";

/** The member of a request's `_meta` that holds the key. */
export const IDEMPOTENCY_KEY = "perpro/idempotency-key";

const INVALID_REQUEST = -32600;
const INTERNAL_ERROR = -32603;
// What each generation's client calls a closed connection and a timeout.
const NO_REPLY = new Set<unknown>([-32000, -32001, "CONNECTION_CLOSED", "REQUEST_TIMEOUT"]);

/** A JSON-RPC error. */
interface RpcError {
  code: number;
  message: string;
  data: unknown;
}

export function asToolResult(problem: ProblemError): object {
  return { content: [{ type: "text", text: problem.toJson() }], isError: true };
}

export function asRpcError(problem: ProblemError): RpcError {
  const code = problem.status >= 500 ? INTERNAL_ERROR : INVALID_REQUEST;
  return { code, message: problem.detail, data: problem.toJSON() };
}

/** Throws the problem in an `isError` result, and returns any other. For a runtime's `send`. */
export function raiseForProblem<Result extends object>(result: Result): Result {
  if (!("isError" in result && result.isError)) {
    return result;
  }
  const text = textOf(result);
  const document = parseObject(text);
  throw isProblem(document) ? fromDocument(document) : makeProblem("tool-failed", text);
}

/**
 * Runs `work`, and throws the problem inside an error of the SDK's client.
 *
 * Put it around the client in a runtime's `send`. A delegation can then renew its token after a
 * 401, and repeat the call after a 503, a timeout or a closed connection.
 */
export async function unwrapProblems<Result>(work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof ProblemError || !(error instanceof Error)) {
      throw error;
    }
    const problem = problemIn(error);
    if (!problem && "code" in error && NO_REPLY.has(error.code)) {
      const lost = new Error("the MCP server did not answer", { cause: error });
      throw Object.assign(lost, { code: "ECONNRESET" });
    }
    throw problem ?? error;
  }
}

export function textOf(result: object): string {
  const content = "content" in result && Array.isArray(result.content) ? result.content : [];
  const blocks = content.filter(isObject).filter((block) => block.type === "text");
  return blocks.map((block) => String(block.text)).join("\n");
}

function problemIn(error: Error & { data?: unknown }): ProblemError | undefined {
  const rpcError: unknown = parseObject(httpBodyIn(error))?.error ?? error;
  const data = isObject(rpcError) ? rpcError.data : undefined;
  return isPerproProblem(data) ? fromDocument(data) : undefined;
}

/** The first generation has the body of an HTTP error only at the end of its message. */
function httpBodyIn({ data, message }: Error & { data?: unknown }): string {
  const text = isObject(data) ? data.text : undefined;
  return typeof text === "string" ? text : message.slice(message.indexOf("{"));
}
