/**
 * Compares the bundle's schema of a tool's arguments with the JSON Schema of its parameters.
 *
 * It names only what is sure to go wrong. Where it cannot tell, it says nothing.
 */

import { compareNumber, isLosslessNumber } from "lossless-json";

import { isObject, type Json, type JsonObject, toJson } from "./json.js";
import { didYouMean } from "./spelling.js";
import { DROPS_UNKNOWN, OPAQUE } from "./standard-schema.js";

const MAX_REFERENCES = 32;
// With these, an object's members are not all in `properties` and `required`.
const COMPOSING = [
  "allOf",
  "anyOf",
  "oneOf",
  "$ref",
  "$dynamicRef",
  "if",
  "dependentSchemas",
  "dependentRequired",
  "dependencies",
  "patternProperties",
  "minProperties",
  "not",
];

export function schemaDifferences(declared: Json, own: Json): string[] {
  const comparison = new Comparison(declared, own);
  comparison.compare(declared, own, "");
  return comparison.differences;
}

class Comparison {
  readonly differences: string[] = [];
  readonly #declaredRoot: Json;
  readonly #ownRoot: Json;
  /** The pairs on the way to the one being compared, at which a recursive schema ends. */
  readonly #open: { declared: Json | undefined; own: Json | undefined }[] = [];

  constructor(declaredRoot: Json, ownRoot: Json) {
    this.#declaredRoot = declaredRoot;
    this.#ownRoot = ownRoot;
  }

  compare(declared: Json | undefined, own: Json | undefined, path: string): void {
    if (this.#open.some((pair) => pair.declared === declared && pair.own === own)) {
      return;
    }
    this.#open.push({ declared, own });
    const sent = alternatives(declared, this.#declaredRoot);
    const taken = alternatives(own, this.#ownRoot);
    if (this.#canAgree(sent, taken, path)) {
      this.#descend(sent, taken, path);
    }
    this.#open.pop();
  }

  #canAgree(sent: JsonObject[], taken: JsonObject[], path: string): boolean {
    // Null alone does not make two optional types agree.
    const notNull = sent.filter((schema) => schema.type !== "null");
    const mustFit = notNull.length > 0 ? notNull : sent;
    const agrees = mustFit.some((one) => taken.some((other) => overlap(one, other)));
    if (!agrees && sent.length > 0 && taken.length > 0) {
      const what = `${describe(sent)} in the schema, but ${describe(taken)} in the tool`;
      this.differences.push(`${path || "the input"} is ${what}`);
    }
    return agrees;
  }

  #descend(sent: JsonObject[], taken: JsonObject[], path: string): void {
    const declaredObject = onlyOfType("object", sent);
    const ownObject = onlyOfType("object", taken);
    if (declaredObject && ownObject) {
      this.#compareMembers(declaredObject, ownObject, path);
    }
    const declaredArray = onlyOfType("array", sent);
    const ownArray = onlyOfType("array", taken);
    if (declaredArray && ownArray) {
      this.#compareItems(declaredArray, ownArray, path);
    }
  }

  #compareItems(declared: JsonObject, own: JsonObject, path: string): void {
    const declaredFirst = listIn(declared.prefixItems);
    const ownFirst = listIn(own.prefixItems);
    for (let index = 0; index < Math.max(declaredFirst.length, ownFirst.length); index += 1) {
      const sent = declaredFirst[index] ?? declared.items;
      this.compare(sent, ownFirst[index] ?? own.items, `${path}/${index}`);
    }
    this.compare(declared.items, own.items, `${path}/*`);
  }

  #compareMembers(declared: JsonObject, own: JsonObject, path: string): void {
    const sent = membersIn(declared.properties);
    const taken = membersIn(own.properties);
    // Parameters that drop an argument would run the tool with less than was authorized.
    const isClosed = own.additionalProperties === false || (!path && own[DROPS_UNKNOWN] === true);
    for (const [name, schema] of sent) {
      if (taken.has(name)) {
        this.compare(schema, taken.get(name), `${path}/${name}`);
        this.#compareDefaults(schema, taken.get(name), `${path}/${name}`);
      } else if (isClosed && !own.patternProperties && schema !== false) {
        this.differences.push(`${path}/${name} is in the schema, but the tool cannot take it`);
      } else if (!own.patternProperties) {
        this.compare(schema, own.additionalProperties, `${path}/${name}`);
      }
    }
    if (!declared.patternProperties && !own.patternProperties) {
      this.compare(declared.additionalProperties, own.additionalProperties, `${path}/*`);
    }
    if (!COMPOSING.some((keyword) => keyword in declared)) {
      this.#compareRequired(declared, own, path);
    }
  }

  #compareRequired(declared: JsonObject, own: JsonObject, path: string): void {
    const sent = membersIn(declared.properties);
    const required = listIn(own.required).filter((name) => typeof name === "string");
    for (const name of required) {
      const hasDefault = defaultOf(sent.get(name), this.#declaredRoot) !== undefined;
      const isAlwaysSent = hasDefault || listIn(declared.required).includes(name);
      const parameter = resolve(membersIn(own.properties).get(name), this.#ownRoot);
      if (isAlwaysSent || parameter[OPAQUE]) {
        continue;
      }
      const fault = sent.has(name)
        ? "the schema neither requires nor defaults it"
        : `not in the schema${didYouMean(name, [...sent.keys()])}`;
      this.differences.push(`${path}/${name} is required by the tool, but ${fault}`);
    }
  }

  #compareDefaults(declared: Json, own: Json | undefined, path: string): void {
    const sent = defaultOf(declared, this.#declaredRoot);
    const taken = defaultOf(own, this.#ownRoot);
    const isOpaque = resolve(own, this.#ownRoot)[OPAQUE];
    if (sent !== undefined && taken !== undefined && !isOpaque && !isSame(sent, taken)) {
      const what = `${toJson(sent)} in the schema, but to ${toJson(taken)} in the tool`;
      this.differences.push(`${path} defaults to ${what}`);
    }
  }
}

/** The schema, with what its `$ref` or its lone `allOf` holds. `{}` stands for anything unknown. */
function resolve(schema: Json | undefined, root: Json, depth = 0): JsonObject {
  if (!isObject(schema) || depth > MAX_REFERENCES) {
    return {};
  }
  const { $ref, allOf, ...rest } = schema;
  const parts = [...(typeof $ref === "string" ? [targetOf($ref, root)] : []), ...listIn(allOf)];
  if (parts.length === 0) {
    return schema;
  }
  const hasOwnMembers = "properties" in rest || "required" in rest;
  if (parts.length > 1 || hasOwnMembers) {
    return schema;
  }
  return { ...resolve(parts[0], root, depth + 1), ...rest };
}

function targetOf(reference: string, root: Json): Json | undefined {
  const [start, ...steps] = reference.split("/");
  let target = start === "#" ? root : undefined;
  for (const step of steps) {
    target = membersIn(target).get(step.replaceAll("~1", "/").replaceAll("~0", "~"));
  }
  return target;
}

/** The branches of a union, or the schema alone. */
function alternatives(schema: Json | undefined, root: Json, depth = 0): JsonObject[] {
  const resolved = resolve(schema, root);
  if (resolved[OPAQUE] || depth > 3) {
    return [{}];
  }
  const branches = listIn(resolved.anyOf ?? resolved.oneOf);
  const isUnion = branches.length > 0 && !("type" in resolved || "properties" in resolved);
  const found = isUnion
    ? branches.flatMap((branch) => alternatives(branch, root, depth + 1))
    : splitByType(resolved);
  return resolved.nullable === true ? [...found, { type: "null" }] : found;
}

function splitByType(schema: JsonObject): JsonObject[] {
  return Array.isArray(schema.type) ? schema.type.map((type) => ({ ...schema, type })) : [schema];
}

/** The one alternative that can be of this type. Of several, nobody knows which is meant. */
function onlyOfType(type: string, schemas: JsonObject[]): JsonObject | undefined {
  const fitting = schemas.filter((schema) => typesOf(schema)?.includes(type) ?? true);
  const [only] = fitting;
  return fitting.length === 1 && only && Object.keys(only).length > 0 ? only : undefined;
}

/** Whether some value could fit both. */
function overlap(one: JsonObject, other: JsonObject): boolean {
  const values = valuesOf(one);
  const otherValues = valuesOf(other);
  if (values && otherValues) {
    return values.some((value) => otherValues.some((it) => isSame(value, it)));
  }
  const types = typesOf(one)?.map(widened);
  const otherTypes = typesOf(other)?.map(widened);
  return !types || !otherTypes || types.some((type) => otherTypes.includes(type));
}

function widened(type: string): string {
  return type === "integer" ? "number" : type;
}

function valuesOf(schema: JsonObject): Json[] | undefined {
  if (schema.const !== undefined) {
    return [schema.const];
  }
  return Array.isArray(schema.enum) ? schema.enum : undefined;
}

function typesOf(schema: JsonObject): string[] | undefined {
  if (schema.type === undefined) {
    return valuesOf(schema)?.map(typeOfValue);
  }
  return [schema.type].flat().filter((type) => typeof type === "string");
}

function typeOfValue(value: Json): string {
  if (value === null) {
    return "null";
  }
  if (Array.isArray(value)) {
    return "array";
  }
  return typeof value === "bigint" || isLosslessNumber(value) ? "number" : typeof value;
}

function describe(schemas: JsonObject[]): string {
  const names = schemas.flatMap((schema) => valuesOf(schema)?.map(toJson) ?? typesOf(schema) ?? []);
  return [...new Set(names)].join(" or ");
}

function defaultOf(schema: Json | undefined, root: Json): Json | undefined {
  return resolve(schema, root).default;
}

function isSame(one: Json, other: Json | undefined): boolean {
  if (other === undefined || typeOfValue(one) !== typeOfValue(other)) {
    return false;
  }
  if (typeOfValue(one) === "number") {
    return compareNumber(toJson(one), toJson(other)) === 0;
  }
  if (typeof one !== "object" || one === null) {
    return one === other;
  }
  const members = new Map(Object.entries(one as JsonObject));
  const otherMembers = new Map(Object.entries(other as JsonObject));
  const isSameSize = members.size === otherMembers.size;
  return isSameSize && [...members].every(([name, it]) => isSame(it, otherMembers.get(name)));
}

function listIn(value: Json | undefined): Json[] {
  return Array.isArray(value) ? value : [];
}

function membersIn(value: Json | undefined): Map<string, Json> {
  return new Map(isObject(value) ? Object.entries(value) : []);
}
