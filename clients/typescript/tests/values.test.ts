import { createHash } from "node:crypto";
import { inspect } from "node:util";

import { expect, test } from "vitest";

import { Call, deriveKey, fromJson, LosslessNumber, toJson } from "../src/index.js";
import { ProblemError, RefusedError } from "../src/index.js";

test("a key counts the task's bytes", () => {
  expect(deriveKey("tâche", 3)).toBe(createHash("sha256").update("6:tâche:3").digest("hex"));
  expect(deriveKey("a:b", "c")).not.toBe(deriveKey("a", "b:c"));
  expect(() => deriveKey("t", "\ud800")).toThrow(TypeError);
});

test("JSON keeps every digit", () => {
  const text = "[0.1,9007199254740991,9007199254740993,1.10000000000000000000001,1e400,1e-400]";
  const exact = ["1.10000000000000000000001", "1e400", "1e-400"].map(
    (it) => new LosslessNumber(it),
  );
  expect(fromJson(text)).toEqual([0.1, 2 ** 53 - 1, 2n ** 53n + 1n, ...exact]);
  expect(toJson(fromJson(text))).toBe(text);
});

test.each([
  '{"__proto__":{"admin":true}}',
  '{"a":{"isLosslessNumber":true,"value":"1"}}',
  '{"toJSON":1,"constructor":{"prototype":2}}',
])("no name is special in %s", (text) => {
  expect(toJson(fromJson(text))).toBe(text);
  expect(Object.getPrototypeOf(fromJson(text))).toBe(Object.prototype);
});

test("collections and dates are written, and undefined is left out", () => {
  const value = { map: new Map([[1, new Set([2n])]]), at: new Date(0), none: undefined };
  expect(toJson(value)).toBe('{"map":{"1":[2]},"at":"1970-01-01T00:00:00.000Z"}');
});

test.each([[{ a: NaN }], [Uint8Array.of(0xff)], ["\ud800"], [{ a: Promise.resolve() }]])(
  "arguments that are not JSON are a problem: %o",
  (args) => {
    expect(() => new Call("token", args)).toThrow("invalid-arguments");
  },
);

test("a call shows neither its token nor its arguments", () => {
  const call = new Call("hunter2", { card: "4111" }, { key: "k" });
  expect(inspect(call) + JSON.stringify(call)).not.toMatch(/hunter2|4111/);
});

test("a problem keeps what it does not know, and stops", () => {
  const text = '{"type":"urn:other","next":"dance","status":"teapot","extra":9007199254740993}';
  const problem = ProblemError.fromJson(text);
  expect(problem).toBeInstanceOf(RefusedError);
  expect([problem.next, problem.status, problem.toJson()]).toEqual(["stop", 500, text]);
  expect(() => ProblemError.fromJson("<html>")).toThrow("not a problem");
});
