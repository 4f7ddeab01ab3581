/** Checks on options, which types make only in a literal, and plain JavaScript not at all. */

import { didYouMean } from "./spelling.js";

/** Throws for an unknown option, since a misspelt restriction or safeguard would be none. */
export function refuseUnknown(options: object, known: readonly string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(`${unknown} is not one of the options${didYouMean(unknown, known)}`);
  }
}
