/** A delegation's tokens: exchange, narrowing, renewal and revocation. */

import type { Connection } from "./connection.js";
import { readToken, type TokenSource } from "./credentials.js";
import { makeProblem, ProblemError } from "./errors.js";
import type { TokenReply } from "./messages.js";
import { formOf } from "./terms.js";

const TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const RENEW_AT = 0.8;

/** A token for all of the delegation's backends, and those that were narrowed from it. */
interface Root {
  readonly text: string;
  readonly expiredBy: number;
  readonly narrowed: Map<string, Promise<string>>;
  renewAt: number;
}

/** A token in use. */
export interface HeldToken {
  readonly text: string;
  /** Makes the next use renew, unless the token has been replaced since. */
  noteExpired(): void;
}

export class Grant {
  readonly connection: Connection;
  readonly #subject: TokenSource;
  readonly #asked: URLSearchParams;
  // The last is in use. Earlier ones are kept while they live, so that `revoke` can end them too.
  #roots: Root[] = [];
  /** The renewal in flight, which concurrent calls share. */
  #renewal: Promise<Root> | undefined;
  #isRevoked = false;

  constructor(connection: Connection, subject: TokenSource, asked: URLSearchParams) {
    this.connection = connection;
    this.#subject = subject;
    this.#asked = asked;
  }

  get id(): string {
    return this.#asked.get("delegation_id") ?? "";
  }

  get refreshToken(): string | undefined {
    return this.#asked.get("refresh_token") ?? undefined;
  }

  async root(): Promise<HeldToken> {
    const root = await this.#freshRoot();
    return held(root.text, root);
  }

  /** A token for that backend alone. */
  token(backend: string): Promise<HeldToken> {
    const audience = this.#asked.getAll("audience");
    if (audience.length === 1 && audience[0] === backend) {
      return this.root();
    }
    return this.#fromRoot(async (root) => held(await this.#narrowed(root, backend), root));
  }

  async handOver(asked: URLSearchParams): Promise<string> {
    // The sub-agent cannot renew, so it gets a token with its whole life ahead.
    retire(this.#roots.at(-1));
    const reply = await this.#fromRoot((root) => this.#exchange(root.text, asked));
    return reply.access_token;
  }

  async revoke(): Promise<void> {
    this.#isRevoked = true;
    await this.#renewal?.catch(() => undefined);
    // Revoking a refresh token ends the delegation, and with it every token.
    const tokens = this.refreshToken ? [this.refreshToken] : this.#roots.map((root) => root.text);
    for (const token of tokens.reverse()) {
      await this.connection.request("/oauth/revoke", new URLSearchParams({ token }));
    }
    this.#roots = [];
  }

  /** Exchanges the root, and repeats that once with a new root if it has expired. */
  async #fromRoot<T>(exchange: (root: Root) => Promise<T>): Promise<T> {
    const root = await this.#freshRoot();
    try {
      return await exchange(root);
    } catch (error) {
      if (!isSubjectExpired(error)) {
        throw error;
      }
    }
    retire(root);
    return exchange(await this.#freshRoot());
  }

  /** It expires with the root, and is dropped when the root is renewed. */
  #narrowed(root: Root, backend: string): Promise<string> {
    let token = root.narrowed.get(backend);
    if (!token) {
      const exchange = this.#exchange(root.text, formOf({ backends: [backend] }));
      token = exchange.then((reply) => reply.access_token);
      root.narrowed.set(backend, token);
      token.catch(() => root.narrowed.delete(backend));
    }
    return token;
  }

  async #freshRoot(): Promise<Root> {
    if (this.#isRevoked) {
      throw makeProblem("token-revoked", "The runtime revoked this delegation's tokens. Stop.");
    }
    const root = this.#roots.at(-1);
    if (root && Date.now() < root.renewAt) {
      return root;
    }
    this.#renewal ??= this.#renew().finally(() => {
      this.#renewal = undefined;
    });
    return this.#renewal;
  }

  async #renew(): Promise<Root> {
    // The wall clock, because the monotonic one stands still while a machine sleeps.
    const began = Date.now();
    const reply = this.refreshToken ? await this.#refresh() : await this.#exchangeSubject();
    this.#asked.set("delegation_id", reply.delegation_id);
    if (reply.refresh_token) {
      this.#asked.set("refresh_token", reply.refresh_token);
    }
    const root: Root = {
      text: reply.access_token,
      // `expires_in` counts from a whole second, so it can be up to one too long.
      renewAt: began + (reply.expires_in - 1) * 1000 * RENEW_AT,
      expiredBy: Date.now() + (reply.expires_in + 1) * 1000,
      narrowed: new Map(),
    };
    this.#roots = [...this.#roots.filter((old) => old.expiredBy > Date.now()), root];
    return root;
  }

  /** Repeats the exchange once if the subject token has expired and its function has another. */
  async #exchangeSubject(): Promise<TokenReply> {
    const subject = await readToken(this.#subject);
    try {
      return await this.#exchange(subject, this.#asked);
    } catch (error) {
      const newer = isSubjectExpired(error) ? await readToken(this.#subject) : subject;
      if (newer === subject) {
        throw error;
      }
      return this.#exchange(newer, this.#asked);
    }
  }

  #refresh(): Promise<TokenReply> {
    const form = new URLSearchParams(this.#asked);
    form.set("grant_type", "refresh_token");
    return this.#requestToken(form);
  }

  #exchange(subject: string, asked: URLSearchParams): Promise<TokenReply> {
    const form = new URLSearchParams(asked);
    form.set("grant_type", TOKEN_EXCHANGE);
    form.set("subject_token", subject);
    return this.#requestToken(form);
  }

  async #requestToken(form: URLSearchParams): Promise<TokenReply> {
    const reply = await this.connection.request<TokenReply>("/oauth/token", form);
    if (!reply.access_token || !reply.delegation_id) {
      throw new TypeError("the server at this url is not perpro: its reply has no delegation");
    }
    return reply;
  }
}

function held(text: string, root: Root): HeldToken {
  return {
    text,
    noteExpired() {
      retire(root);
    },
  };
}

function retire(root: Root | undefined): void {
  if (root) {
    root.renewAt = 0;
  }
}

function isSubjectExpired(error: unknown): boolean {
  return error instanceof ProblemError && error.reason === "subject-token-expired";
}
