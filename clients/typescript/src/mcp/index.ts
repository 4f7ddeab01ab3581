/** A guard for servers built on the official MCP SDK, of its first or second generation. */

export { type AuthInfo, type AuthOptions, bearerAuth, bearerAuthMiddleware } from "./auth.js";
export { pendingResult } from "./results.js";
export { guardServer, type ServerHooks } from "./server.js";
export { IDEMPOTENCY_KEY, raiseForProblem, unwrapProblems } from "./wire.js";
