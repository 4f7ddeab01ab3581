/** What a token is asked for. */

import { toCompleteJson } from "./json.js";

export interface Terms {
  /** The backends that the token is for. */
  backends: readonly string[];
  /** Scopes, separated by spaces. By default, all that can be granted. */
  scope?: string | undefined;
  /** RFC 9396 authorization details. */
  limits?: readonly object[] | undefined;
  /** The longest that one token lives. It is cut to whole seconds. */
  ttlMs?: number | undefined;
}

export const TERM_NAMES = ["backends", "scope", "limits", "ttlMs"] as const;

/** The terms as parameters of `/oauth/token`. */
export function formOf({ backends, scope, limits, ttlMs }: Terms): URLSearchParams {
  // To perpro an empty scope is an omitted one, and so the widest.
  if (scope?.trim() === "") {
    throw new TypeError("scope is empty; leave it out to get all that can be granted");
  }
  if (typeof backends === "string") {
    throw new TypeError("backends must be a list of names");
  }
  const form = new URLSearchParams();
  for (const backend of backends) {
    form.append("audience", backend);
  }
  if (scope) {
    form.set("scope", scope);
  }
  if (limits !== undefined) {
    form.set("authorization_details", toCompleteJson(limits));
  }
  if (ttlMs !== undefined) {
    form.set("ttl", String(Math.floor(ttlMs / 1000)));
  }
  return form;
}
