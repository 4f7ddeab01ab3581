/** The address of perpro, and the `fetch` that reaches it. */

import { readFileSync } from "node:fs";
import { isIPv4 } from "node:net";

/** As much of `fetch` as the client uses. */
export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

/** The origin of `url`. Throws, without quoting it, if it is malformed or would expose secrets. */
export function originOf(url: string, allowPlaintext: boolean): string {
  const parts = /^https?:\/\/[^/]/i.test(url) && URL.canParse(url) ? new URL(url) : undefined;
  if (!parts || parts.username || parts.password || parts.search || /[^/]/.test(parts.pathname)) {
    throw new TypeError("url must be https://HOST[:PORT] or http://HOST[:PORT]");
  }
  if (parts.protocol === "http:" && !allowPlaintext && !isLoopback(parts.hostname)) {
    throw new TypeError(
      "http:// would send secrets in the clear; use https://, or pass allowPlaintext: true",
    );
  }
  return parts.origin;
}

/** A `fetch` that trusts only the authority in `caFile`. Node's own takes no such option. */
export function fetchTrusting(caFile: string): Fetch {
  const ca = readFileSync(caFile);
  let loaded: Promise<Fetch> | undefined;
  return async (url, init) => {
    loaded ??= loadFetch(ca);
    const fetch = await loaded;
    return fetch(url, init);
  };
}

async function loadFetch(ca: Buffer): Promise<Fetch> {
  const undici = await import("undici");
  const dispatcher = new undici.Agent({ connect: { ca } });
  const fetch = undici.fetch as unknown as (url: string, init: object) => Promise<Response>;
  return (url, init) => fetch(url, { ...init, dispatcher });
}

function isLoopback(host: string): boolean {
  return host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
}
