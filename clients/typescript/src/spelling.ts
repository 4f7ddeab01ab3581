/** Suggestions for a name that may be a slip. */

import { closest, distance } from "fastest-levenshtein";

/** The end of a message that suggests the nearest of `known`, or nothing if none is near. */
export function didYouMean(name: string, known: readonly string[]): string {
  const nearest = known.length > 0 ? closest(name, known) : undefined;
  if (
    nearest === undefined ||
    distance(name, nearest) > Math.max(name.length, nearest.length) / 2
  ) {
    return "";
  }
  return `; did you mean ${nearest}?`;
}
