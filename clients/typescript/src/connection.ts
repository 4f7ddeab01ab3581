/** The requests to perpro: credentials, deadlines and repeats. */

import { type Fetch, fetchTrusting, originOf } from "./address.js";
import type { Credentials } from "./credentials.js";
import { ProblemError } from "./errors.js";
import type { JsonObject } from "./json.js";
import { readReply, unreachable } from "./reply.js";
import { backoff } from "./retry.js";
import { traceHeaders } from "./trace.js";
import { type Abortable, MAX_TIMER_MS, onAbort, sleep, unlessAborted } from "./waiting.js";

/** Takes the causes that a problem does not show to the model. */
export interface Logger {
  warn(message: string): void;
  error(message: string, cause?: unknown): void;
}

/** The options that `Guard` and `Agent` share. */
export interface ConnectionOptions {
  /** The certificate authority of an `https://` server. Node's roots by default. */
  caFile?: string | undefined;
  /** Allows `http://` off loopback. */
  allowPlaintext?: boolean | undefined;
  /** How long one request to perpro may take, repeats included. 10 s by default. */
  timeoutMs?: number | undefined;
  /** Sends the requests to perpro. It must honour `signal` and `redirect`. */
  fetch?: Fetch | undefined;
  /** The console by default. */
  logger?: Logger | undefined;
}

export interface RequestOptions extends Abortable {
  timeoutMs?: number;
  /** How long the server may hold the request, on top of the timeout. */
  longPollMs?: number;
  /** Lets the process exit between tries. */
  inBackground?: boolean;
  /** Hears of each try that may have landed. */
  onDoubt?: () => void;
}

/** A form is posted to an OAuth route, an object as JSON, and no body makes a GET. */
type Body = URLSearchParams | Record<string, string | boolean> | undefined;

const CONSOLE: Logger = {
  warn(message) {
    console.warn("perpro: %s", message);
  },
  error(message, ...cause) {
    console.error("perpro: %s", message, ...cause);
  },
};

export class Connection {
  readonly timeoutMs: number;
  readonly log: Logger;
  readonly #origin: string;
  readonly #credentials: Credentials;
  readonly #fetch: Fetch;
  readonly #requests = new Set<AbortController>();
  #isClosed = false;

  constructor(url: string, credentials: Credentials, options: ConnectionOptions) {
    this.timeoutMs = options.timeoutMs ?? 10_000;
    if (!(this.timeoutMs > 0)) {
      throw new RangeError("timeoutMs must be above zero");
    }
    this.log = options.logger ?? CONSOLE;
    this.#origin = originOf(url, options.allowPlaintext ?? false);
    this.#credentials = credentials;
    this.#fetch = chooseFetch(this.#origin, options);
  }

  /** Repeats the very same request until it is answered. Rejects with a problem if it is not. */
  async request<Reply>(path: string, body: Body, options: RequestOptions = {}): Promise<Reply> {
    if (this.#isClosed) {
      throw unreachable("the client is closed");
    }
    const request = new AbortController();
    const unlink = onAbort(options.signal, (reason) => {
      request.abort(reason);
    });
    this.#requests.add(request);
    try {
      return (await this.#repeat(path, body, { ...options, signal: request.signal })) as Reply;
    } finally {
      this.#requests.delete(request);
      unlink();
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const request of this.#requests) {
      request.abort(unreachable("the client is closed"));
    }
  }

  async #repeat(path: string, body: Body, options: RequestOptions): Promise<JsonObject> {
    const { signal, timeoutMs = this.timeoutMs, longPollMs = 0 } = options;
    const deadline = performance.now() + timeoutMs + longPollMs;
    for (let tries = 1; ; tries += 1) {
      const init = requestInit(await unlessAborted(this.#credentials(), signal), body);
      // A reply that never comes must leave time to ask again.
      const limitMs = Math.min(deadline - performance.now(), this.timeoutMs / 3 + longPollMs);
      const reply = await this.#send(path, init, limitMs, signal);
      if (!(reply instanceof ProblemError)) {
        return reply;
      }
      if (reply.next !== "retry_later") {
        throw reply;
      }
      options.onDoubt?.();
      signal?.throwIfAborted();
      const delayMs = backoff(tries, 10, 1000, reply.retryAfterMs);
      if (performance.now() + delayMs >= deadline) {
        const why = typeof reply.cause === "string" ? reply.cause : reply.name;
        this.log.warn(`${path} got no answer in ${tries} tries; the last ended with ${why}`);
        throw reply;
      }
      await sleep(delayMs, options);
    }
  }

  async #send(
    path: string,
    init: RequestInit,
    limitMs: number,
    signal: AbortSignal | undefined,
  ): Promise<JsonObject | ProblemError> {
    const thisTry = new AbortController();
    const stop = (): void => {
      thisTry.abort();
    };
    const timer = setTimeout(stop, Math.min(Math.max(limitMs, 0), MAX_TIMER_MS));
    const unlink = onAbort(signal, stop);
    const fetch = this.#fetch;
    try {
      return await readReply(await fetch(this.#origin + path, { ...init, signal: thisTry.signal }));
    } catch (error) {
      return unreachable(thisTry.signal.aborted ? "a timeout" : codeOf(error));
    } finally {
      clearTimeout(timer);
      unlink();
    }
  }
}

function chooseFetch(origin: string, options: ConnectionOptions): Fetch {
  if (options.caFile === undefined) {
    return options.fetch ?? ((url, init) => fetch(url, init));
  }
  if (options.fetch) {
    throw new TypeError("give either caFile or fetch");
  }
  if (!origin.startsWith("https:")) {
    throw new TypeError("caFile needs an https:// url");
  }
  return fetchTrusting(options.caFile);
}

function requestInit(authorization: string, body: Body): RequestInit {
  const headers: Record<string, string> = { authorization, ...traceHeaders() };
  // A redirect would carry the tokens in the body to another host.
  const init: RequestInit = { headers, redirect: "manual" };
  if (body === undefined) {
    return init;
  }
  const isForm = body instanceof URLSearchParams;
  headers["content-type"] = isForm ? "application/x-www-form-urlencoded" : "application/json";
  return { ...init, method: "POST", body: isForm ? body.toString() : JSON.stringify(body) };
}

/** Such as `ECONNREFUSED`. Never the message, in which a library may quote the request. */
function codeOf(error: unknown): string {
  const root = error instanceof Error && error.cause instanceof Error ? error.cause : error;
  if (!(root instanceof Error)) {
    return "an error";
  }
  return "code" in root ? String(root.code) : root.name;
}
