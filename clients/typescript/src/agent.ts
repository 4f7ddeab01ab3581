/** What a runtime uses. */

import { Caller } from "./caller.js";
import { Connection, type ConnectionOptions } from "./connection.js";
import { basic, bearer, type Credentials, type TokenSource } from "./credentials.js";
import { Delegation } from "./delegation.js";
import { Grant } from "./grant.js";
import { refuseUnknown } from "./options.js";
import { completeRetry, type Retry } from "./retry.js";
import { formOf, TERM_NAMES, type Terms } from "./terms.js";
import { type Abortable, unlessAborted } from "./waiting.js";

export interface AgentOptions extends ConnectionOptions {
  /** How the agent's delegations repeat a call. */
  retry?: Retry | undefined;
}

export interface DelegateOptions extends Terms, Abortable {
  /** The stored id of the delegation to resume. */
  delegationId?: string | undefined;
  /** Names a new delegation on the pages and in the log. It is no part of any key. */
  task?: string | undefined;
}

interface AnyOptions extends AgentOptions {
  secret?: string;
  actorToken?: TokenSource;
}

/** An agent runtime's connection to perpro. One serves all of its delegations. */
export class Agent {
  readonly #connection: Connection;
  readonly #caller: Caller;

  constructor(url: string, name: string, options: AgentOptions & { secret: string });
  /** A function as `actorToken` is asked before each request, so its value can rotate. */
  constructor(url: string, options: AgentOptions & { actorToken: TokenSource });
  constructor(url: string, second: string | AnyOptions = {}, third: AnyOptions = {}) {
    const name = typeof second === "string" ? second : undefined;
    const options = typeof second === "string" ? third : second;
    this.#connection = new Connection(url, credentialsOf(name, options), options);
    this.#caller = new Caller(completeRetry(options.retry));
  }

  /**
   * A user's token starts a delegation, a handed token joins one, and `delegationId` resumes one.
   *
   * If the task can outlive the user's token, give a function as `subjectToken`, or ask for the
   * scope `offline_access`.
   */
  async delegate(subjectToken: TokenSource, options: DelegateOptions): Promise<Delegation> {
    refuseUnknown(options, [...TERM_NAMES, "delegationId", "task", "signal"]);
    const { delegationId, task, signal } = options;
    if (delegationId === "") {
      throw new TypeError("delegationId is empty; leave it out to start a new delegation");
    }
    const asked = formOf(options);
    if (delegationId) {
      asked.set("delegation_id", delegationId);
    }
    if (task) {
      asked.set("task", task);
    }
    return this.#begin(new Grant(this.#connection, subjectToken, asked), signal);
  }

  /** Resumes an offline delegation from its stored `refreshToken`. */
  async resume(refreshToken: string, options: Abortable = {}): Promise<Delegation> {
    refuseUnknown(options, ["signal"]);
    if (!refreshToken) {
      throw new TypeError("refreshToken is empty; only the scope offline_access gives one");
    }
    const asked = new URLSearchParams({ refresh_token: refreshToken });
    return this.#begin(new Grant(this.#connection, "", asked), options.signal);
  }

  /** Ends the requests in flight. Later ones fail. */
  close(): void {
    this.#connection.close();
  }

  async #begin(grant: Grant, signal: AbortSignal | undefined): Promise<Delegation> {
    signal?.throwIfAborted();
    await unlessAborted(grant.root(), signal);
    return new Delegation(grant, this.#caller);
  }
}

function credentialsOf(name: string | undefined, { secret, actorToken }: AnyOptions): Credentials {
  if (name && secret && actorToken === undefined) {
    return basic(name, secret);
  }
  if (actorToken !== undefined && name === undefined && secret === undefined) {
    return bearer(actorToken);
  }
  throw new TypeError("give either a name and a secret, or actorToken");
}
