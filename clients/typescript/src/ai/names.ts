/** Tools' names as model APIs take them. They are the same as in the Python adapters. */

import { createHash } from "node:crypto";

// What OpenAI, Anthropic and Gemini all accept.
const ACCEPTED = /^[A-Za-z_][\w-]{0,63}$/;

/**
 * `backend__tool`, as at the gateway, or else a shortened form with a hash.
 *
 * The name depends on no other tool, so a stored call means the same after the bundle changes.
 */
export function modelName(backend: string, tool: string): string {
  const plain = `${backend}__${tool}`;
  if (plain.indexOf("__") === backend.length && ACCEPTED.test(plain)) {
    return plain;
  }
  // This form never has two underscores in a row, so it equals no plain name.
  const words = plain.match(/[A-Za-z0-9]+/g) ?? [];
  const stem = (/^[A-Za-z]/.test(plain) ? words : ["tool", ...words]).join("_");
  const digest = createHash("sha256").update(`${backend}/${tool}`).digest("hex");
  return `${stem.slice(0, 51).replace(/_$/, "")}_${digest.slice(0, 12)}`;
}
