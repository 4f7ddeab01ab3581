/** Compares a backend's tools with the ones that the bundle declares. */

import type { StandardSchemaV1 } from "@standard-schema/spec";

import { fromJson } from "./json.js";
import type { ListedTool } from "./messages.js";
import { schemaDifferences } from "./schemas.js";
import { didYouMean } from "./spelling.js";
import { jsonSchemaOf } from "./standard-schema.js";

/** What is known of a guarded tool's parameters. */
export interface Signature {
  parameters: StandardSchemaV1 | undefined;
}

/** The guarded tools and the bundle disagree. The message has each difference on a line. */
export class MismatchError extends Error {
  override readonly name = "MismatchError";
  readonly differences: readonly string[];

  constructor(differences: readonly string[]) {
    super(["The tools differ from the bundle:", ...differences].join("\n"));
    this.differences = differences;
  }
}

export async function toolDifferences(
  guarded: ReadonlyMap<string, Signature>,
  declared: readonly ListedTool[],
  allowUnguarded: boolean,
): Promise<string[]> {
  const names = declared.map((tool) => tool.name);
  const differences = [...guarded.keys()]
    .filter((name) => !names.includes(name))
    .map((name) => `${name}: the bundle has no such tool${didYouMean(name, names)}`);
  for (const tool of declared) {
    const signature = guarded.get(tool.name);
    if (signature) {
      differences.push(...(await parameterDifferences(tool, signature)));
    } else if (!allowUnguarded) {
      differences.push(`${tool.name}: the bundle has it, but nothing guards it`);
    }
  }
  return differences;
}

/** Facts under a misspelt name would never be sent, and a `forbid` may depend on them. */
export function unusedHooks(hooked: Iterable<string>, declared: readonly ListedTool[]): string[] {
  const names = declared.map((tool) => tool.name);
  const fault = "it has a callback, but the bundle has no such tool";
  return [...hooked]
    .filter((name) => !names.includes(name))
    .map((name) => `${name}: ${fault}${didYouMean(name, names)}`);
}

async function parameterDifferences(tool: ListedTool, signature: Signature): Promise<string[]> {
  const own = signature.parameters && (await jsonSchemaOf(signature.parameters));
  const differences = own ? schemaDifferences(fromJson(tool.input_schema_json), own) : [];
  return differences.map((difference) => `${tool.name}: ${difference}`);
}
