/** The client of perpro. `Guard` is for tool backends, and `Agent` for agent runtimes. */

export { LosslessNumber } from "lossless-json";

export type { Fetch } from "./address.js";
export { Agent, type AgentOptions, type DelegateOptions } from "./agent.js";
export { type Attempt, currentAttempt, Failed, NotExecuted, Pending } from "./attempt.js";
export { type Arguments, Call, type CallOptions, deriveKey } from "./call.js";
export type { Send } from "./caller.js";
export type { ConnectionOptions, Logger } from "./connection.js";
export type { TokenSource } from "./credentials.js";
export type { ApprovalState, Delegation, StepOptions, Tool } from "./delegation.js";
export {
  ApprovalRequiredError,
  type FieldError,
  type Next,
  OutcomeUnknownError,
  ProblemError,
  RefusedError,
  RetryLaterError,
  ToolError,
} from "./errors.js";
export { Guard, type GuardedTool, type GuardOptions, type ToolFunction } from "./guard.js";
export { fromJson, type Json, type JsonObject, toJson } from "./json.js";
export type { Retry } from "./retry.js";
export type { ToolHooks } from "./run.js";
export type { Terms } from "./terms.js";
export { MismatchError } from "./verify.js";
