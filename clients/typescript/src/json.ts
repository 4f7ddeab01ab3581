/** JSON that rounds no number. */

import { isInteger, isLosslessNumber, isSafeNumber, LosslessNumber } from "lossless-json";
import { parse, stringify } from "lossless-json";

/**
 * A JSON value. A number that `number` cannot hold exactly is a `bigint` if it is written as a
 * whole number, and a `LosslessNumber` if not.
 */
export type Json = null | boolean | string | number | bigint | LosslessNumber | Json[] | JsonObject;

/** A JSON object. A member named `__proto__` is a member like any other. */
export interface JsonObject {
  [name: string]: Json;
}

/** Like `JSON.parse`, but keeps every digit. Throws for anything that it cannot read. */
export function fromJson(text: string): Json {
  return parse(text, null, { parseNumber }) as Json;
}

/**
 * Like `JSON.stringify`, but writes a `bigint` and a `LosslessNumber` digit for digit, a `Map` as
 * an object and any other iterable as an array. Throws where `JSON.stringify` would lose a value.
 */
export function toJson(value: unknown): string {
  return write(value, (_name, member) => writable(member));
}

/** As `toJson`, but throws for a member that is `undefined`, which that leaves out. */
export function toCompleteJson(value: unknown): string {
  return write(value, (name, member) => {
    if (member === undefined) {
      throw new TypeError(`${name} is undefined; give it a value or leave it out`);
    }
    return writable(member);
  });
}

function write(value: unknown, replacer: (name: string, member: unknown) => unknown): string {
  const text = stringify(value ?? null, replacer);
  if (text === undefined) {
    throw new TypeError(`JSON has no ${typeof value}`);
  }
  return text;
}

export function isObject(value: unknown): value is Record<string, unknown> {
  const isOther = Array.isArray(value) || isLosslessNumber(value);
  return typeof value === "object" && value !== null && !isOther;
}

/** The object in `text`, or `undefined` if it holds anything else. */
export function parseObject(text: string): JsonObject | undefined {
  try {
    const value = fromJson(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Whether a value from `JSON.parse` has a whole number that may have lost digits there. */
export function mayBeRounded(value: unknown): boolean {
  if (typeof value === "number") {
    return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  }
  return typeof value === "object" && value !== null && Object.values(value).some(mayBeRounded);
}

function parseNumber(text: string): number | bigint | LosslessNumber {
  if (isSafeNumber(text)) {
    return Number(text);
  }
  return isInteger(text) ? BigInt(text) : new LosslessNumber(text);
}

function writable(given: unknown): unknown {
  const value = hasToJson(given) ? given.toJSON() : given;
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError("JSON has no NaN or infinity");
  }
  if (!isObject(value)) {
    return value;
  }
  if (value instanceof Map) {
    return objectOf(value);
  }
  if (Symbol.iterator in value) {
    return Array.from(value as Iterable<unknown>);
  }
  // A promise, an error or a stream has no members, and would pass for `{}`.
  const kind = Object.prototype.toString.call(value);
  if (kind !== "[object Object]") {
    throw new TypeError(`JSON has no ${kind}`);
  }
  return value;
}

function hasToJson(value: unknown): value is { toJSON(): unknown } {
  return isObject(value) && typeof value.toJSON === "function";
}

function objectOf(map: Map<unknown, unknown>): Record<string, unknown> {
  if ([...map.keys()].some((key) => typeof key === "object")) {
    throw new TypeError("a key of a map is an object");
  }
  const object = Object.fromEntries([...map].map(([key, member]) => [String(key), member]));
  if (Object.keys(object).length < map.size) {
    throw new TypeError("two keys of a map are the same as text");
  }
  return object;
}
