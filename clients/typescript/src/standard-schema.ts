/** The JSON Schema of what a tool's parameters accept. */

import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import type { $ZodType } from "zod/v4/core";

import { fromJson, isObject, type Json, toJson } from "./json.js";

/** What zod passes to `override` for each part of a schema. */
interface ZodPart {
  zodSchema: { _zod: { def: ZodDefinition } };
  jsonSchema: Record<string, unknown>;
}

interface ZodDefinition {
  type: string;
  coerce?: boolean;
  in?: ZodPart["zodSchema"];
  catchall?: unknown;
  defaultValue?: unknown;
}

/** Marks an object whose unknown members are dropped before the tool sees them. */
export const DROPS_UNKNOWN = "x-perpro-drops-unknown";

/** Marks a schema that accepts more than it says, and so says nothing. */
export const OPAQUE = "x-perpro-opaque";

/** `undefined` if the library cannot write one. */
export async function jsonSchemaOf(parameters: StandardSchemaV1): Promise<Json | undefined> {
  const standard: Partial<StandardJSONSchemaV1.Props> = parameters["~standard"];
  const libraryOptions = standard.vendor === "zod" ? { unrepresentable: "any", override } : {};
  try {
    const schema = standard.jsonSchema
      ? standard.jsonSchema.input({ target: "draft-2020-12", libraryOptions })
      : await fromZodCore(parameters, libraryOptions);
    return schema && fromJson(toJson(schema));
  } catch {
    return undefined;
  }
}

/** Zod Mini, which the first MCP SDK wraps shapes in, does not write its own JSON Schema. */
async function fromZodCore(parameters: object, options: object): Promise<object | undefined> {
  if (!("_zod" in parameters)) {
    return undefined;
  }
  // The `catch` also tells a bundler that the package may be missing.
  const core = await import("zod/v4/core").catch(() => undefined);
  return core?.toJSONSchema(parameters as $ZodType, { ...options, io: "input" });
}

/** Adds what zod's JSON Schema leaves out. */
function override({ zodSchema, jsonSchema }: ZodPart): void {
  const definition = zodSchema._zod.def;
  const isPreprocessed = definition.type === "pipe" && definition.in?._zod.def.type === "transform";
  if (definition.coerce || definition.type === "catch" || isPreprocessed) {
    jsonSchema[OPAQUE] = true;
  }
  if (definition.type === "object" && !isObject(definition.catchall)) {
    jsonSchema[DROPS_UNKNOWN] = true;
  }
  // A default from a function, such as the time, is not one value to compare.
  if (definition.type === "default" && !isConstant(() => definition.defaultValue)) {
    delete jsonSchema.default;
  }
}

function isConstant(read: () => unknown): boolean {
  return toJson(read()) === toJson(read());
}
