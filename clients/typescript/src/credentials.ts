/** The `Authorization` header that a caller sends to perpro. */

/** A token, or a function that gives the current one. */
export type TokenSource = string | (() => string | Promise<string>);

/** Gives the header's value for one request. */
export type Credentials = () => Promise<string>;

export function basic(name: string, secret: string): Credentials {
  // A secret read from a file ends in a newline.
  const header = `Basic ${Buffer.from(`${name}:${secret.trim()}`).toString("base64")}`;
  return () => Promise.resolve(header);
}

export function bearer(source: TokenSource): Credentials {
  return async () => {
    const token = (await readToken(source)).trim();
    // The complaint of `fetch` would quote the token.
    if (!/^[!-~]+$/.test(token)) {
      throw new TypeError("the actor token is empty, or holds characters that no token has");
    }
    return `Bearer ${token}`;
  };
}

export async function readToken(source: TokenSource): Promise<string> {
  return typeof source === "function" ? source() : source;
}
