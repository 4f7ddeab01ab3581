/**
 * Has perpro check the bearer token of each HTTP request, and serves the RFC 9728 metadata.
 *
 * It stands in for the SDK's `requireBearerAuth`, whose verifiers can give neither a problem nor a
 * 503.
 */

import type { IncomingMessage, ServerResponse } from "node:http";

import { makeProblem, onlyProblem, type ProblemError } from "../errors.js";
import type { Guard } from "../guard.js";
import { bearerToken } from "./sdk.js";
import { asRpcError } from "./wire.js";

export interface AuthOptions {
  /** The `url` in perpro's settings. */
  issuerUrl: string;
  /** The address that clients use. Make it the backend's `resource_uri` too. */
  resourceServerUrl: string;
}

/** A checked token, as the SDK has it. `extra` holds its claims. */
export interface AuthInfo {
  token: string;
  clientId: string;
  scopes: string[];
  expiresAt: number;
  resource: URL;
  extra: Record<string, unknown>;
}

interface Claims {
  aud: string | string[];
  client_id: string;
  scope: string;
  exp: number;
}

// perpro's verdicts on the token. `unauthenticated` is a 401 too, but is about the secret.
const BAD_TOKEN = ["invalid-token", "token-expired", "token-revoked"];
// What `/v1/tools` says of another backend's token, and of one that is too long.
const UNUSABLE_TOKEN = ["forbidden", "too-large"];

/** For a `fetch` handler. Gives the checked token, or the response to send instead. */
export function bearerAuth(
  guard: Guard,
  options: AuthOptions,
): (request: Request) => Promise<AuthInfo | Response> {
  const verifier = new Verifier(guard, options);
  return (request) =>
    verifier.check(new URL(request.url).pathname, request.headers.get("authorization"));
}

/** For `node:http` and Express. Sets `request.auth` and calls `next`, or sends the response. */
export function bearerAuthMiddleware(
  guard: Guard,
  options: AuthOptions,
): (request: IncomingMessage, response: ServerResponse, next: () => unknown) => Promise<void> {
  const verifier = new Verifier(guard, options);
  return async (request, response, next) => {
    const verdict = await verifier.check(request.url?.split("?")[0], request.headers.authorization);
    if (verdict instanceof Response) {
      const body = await verdict.text();
      response.writeHead(verdict.status, Object.fromEntries(verdict.headers)).end(body);
      return;
    }
    Object.assign(request, { auth: verdict });
    await next();
  };
}

/** Asks perpro each time, so that a revocation counts at once. */
class Verifier {
  readonly #guard: Guard;
  readonly #options: AuthOptions;
  readonly #metadataUrl: URL;

  constructor(guard: Guard, options: AuthOptions) {
    this.#guard = guard;
    this.#options = options;
    // RFC 9728 section 3.1.
    const resource = new URL(options.resourceServerUrl);
    const path = resource.pathname.replace(/\/$/, "");
    this.#metadataUrl = new URL(`/.well-known/oauth-protected-resource${path}`, resource);
  }

  async check(path: string | undefined, header?: string | null): Promise<AuthInfo | Response> {
    if (path === this.#metadataUrl.pathname) {
      return this.#metadata();
    }
    const token = bearerToken(header);
    if (!token) {
      return this.#refusal(makeProblem("invalid-token", "The request has no bearer token."));
    }
    try {
      return await this.#verify(token);
    } catch (error) {
      return this.#refusal(this.#forTheClient(onlyProblem(error)));
    }
  }

  async #verify(token: string): Promise<AuthInfo> {
    await this.#guard.backend.listTools({ token });
    // perpro has just checked the signature, and that this backend is in the audience.
    const payload = Buffer.from(token.split(".")[1] ?? "", "base64url").toString();
    const claims = JSON.parse(payload) as Claims;
    if (isForSeveral(claims.aud)) {
      throw notForThisBackend();
    }
    return {
      token,
      clientId: claims.client_id,
      scopes: claims.scope.split(" "),
      expiresAt: claims.exp,
      resource: new URL(this.#options.resourceServerUrl),
      extra: { ...claims },
    };
  }

  #forTheClient(problem: ProblemError): ProblemError {
    if (BAD_TOKEN.includes(problem.name) || problem.name === "unavailable") {
      return problem;
    }
    if (UNUSABLE_TOKEN.includes(problem.name)) {
      return notForThisBackend();
    }
    this.#guard.backend.connection.log.error(`/v1/tools failed: ${problem.message}`);
    return makeProblem("backend-error", "The backend could not check the token.");
  }

  /** The body is a JSON-RPC error, as at the gateway. */
  #refusal(problem: ProblemError): Response {
    const headers = new Headers();
    if (problem.status === 401) {
      const metadata = `resource_metadata="${this.#metadataUrl.href}"`;
      headers.set("www-authenticate", `Bearer error="invalid_token", ${metadata}`);
    }
    if (problem.next === "retry_later") {
      headers.set("retry-after", String(Math.max(1, Math.ceil(problem.retryAfterMs / 1000))));
    }
    const body = { jsonrpc: "2.0", id: null, error: asRpcError(problem) };
    return Response.json(body, { status: problem.status, headers });
  }

  #metadata(): Response {
    const metadata = {
      resource: this.#options.resourceServerUrl,
      authorization_servers: [this.#options.issuerUrl],
      bearer_methods_supported: ["header"],
    };
    return Response.json(metadata, { headers: { "access-control-allow-origin": "*" } });
  }
}

/** Whether `/v1/authorize` is sure to refuse the audience. A backend has one name and one URI. */
function isForSeveral(audience: string | string[]): boolean {
  const entries = [...new Set([audience].flat())];
  const uris = entries.filter((entry) => entry.includes(":"));
  return uris.length > 1 || entries.length - uris.length > 1;
}

function notForThisBackend(): ProblemError {
  const detail = "The token is not for this backend alone. Stop, and tell the user.";
  return makeProblem("invalid-token", detail);
}
