import { McpServer } from "@modelcontextprotocol/server";
import { expect, test } from "vitest";
import { z } from "zod";
import * as mini from "zod/mini";
import { z as z3 } from "zod/v3";

import { type Json, MismatchError } from "../src/index.js";
import { guardServer } from "../src/mcp/server.js";
import { schemaDifferences } from "../src/schemas.js";
import { jsonSchemaOf } from "../src/standard-schema.js";
import { scene } from "./support/scene.js";

test("verify names each difference", async () => {
  const { guard } = await scene();
  const refund = z.object({ order_id: z.number(), amont: z.int(), reason: z.string() });
  const line = z.object({ count: z.int().default(2) });
  const priced = z.looseObject({ lines: z.array(line).optional(), currency: z.string() });
  guard.tool("refund_order", { parameters: refund }, () => 1);
  guard.tool("priced", { parameters: priced }, () => 1);
  guard.tool("get_ordr", () => 1);
  guard.tool("cancel_order", { parameters: mini.object({ order_id: mini.boolean() }) }, () => 1);
  guard.tool("brief", { parameters: z3.object({}) }, () => 1);
  const error = await guard.verify().catch((thrown: unknown) => thrown);
  expect(error).toBeInstanceOf(MismatchError);
  expect(String(error).split("\n").slice(1).sort()).toEqual([
    "again: the bundle has it, but nothing guards it",
    "cancel_order: /order_id is string in the schema, but boolean in the tool",
    "get_order: the bundle has it, but nothing guards it",
    "get_ordr: the bundle has no such tool; did you mean get_order?",
    "priced: /lines/*/count defaults to 1 in the schema, but to 2 in the tool",
    "refund_order: /amont is required by the tool, but not in the schema; did you mean amount?",
    "refund_order: /amount is in the schema, but the tool cannot take it",
    "refund_order: /order_id is string in the schema, but number in the tool",
    "refund_order: /reason is required by the tool, " +
      "but the schema neither requires nor defaults it",
  ]);
});

test("verify can allow tools that another program guards", async () => {
  const { guard } = await scene();
  guard.tool("get_order", { parameters: z.object({ order_id: z.string() }) }, () => 1);
  await expect(guard.verify({ allowUnguarded: true })).resolves.toBeUndefined();
});

test("verify names a server's callback that no tool would use", async () => {
  const { guard } = await scene();
  guardServer(new McpServer({ name: "orders", version: "1" }), guard, {
    facts: { get_order: () => [], get_ordr: () => [] },
    didItHappen: { "orders/refund_order": () => undefined },
  });
  const fault = "it has a callback, but the bundle has no such tool";
  await expect(guard.verify({ allowUnguarded: true })).rejects.toMatchObject({
    differences: [
      `get_ordr: ${fault}; did you mean get_order?`,
      `orders/refund_order: ${fault}; did you mean refund_order?`,
    ],
  });
});

/** The differences in a required argument `a`. */
async function differences(declared: Json, own: z.ZodType): Promise<string[]> {
  const schema = { type: "object", properties: { a: declared }, required: ["a"] };
  const written = await jsonSchemaOf(z.object({ a: own }));
  expect(written).toBeDefined();
  return schemaDifferences(schema, written ?? {});
}

const TEXT = { type: "string" };
const tree = z.object({
  get children() {
    return z.array(tree).optional();
  },
});
const TREE = { properties: { children: { type: "array", items: { $ref: "#/properties/a" } } } };

test.each<[string, Json, z.ZodType]>([
  ["a number for an integer", { type: "integer" }, z.number()],
  ["a coercion", TEXT, z.coerce.number()],
  ["a preprocessor", TEXT, z.preprocess(Number, z.number())],
  ["a transform", TEXT, z.string().transform(Number)],
  ["a catch", { ...TEXT, default: "x" }, z.number().catch(1)],
  ["a date", TEXT, z.coerce.date()],
  ["a union", TEXT, z.union([z.number(), z.string()])],
  ["a narrower enum", { enum: ["a", "b"] }, z.enum(["a"])],
  ["a schema without a type", {}, z.string()],
  [
    "a default that changes",
    { ...TEXT, default: "" },
    z.string().default(() => crypto.randomUUID()),
  ],
  ["the same default", { default: { x: 1, y: [2] } }, z.any().default({ y: [2], x: 1 })],
  ["a recursive schema", TREE, tree],
  ["a member from allOf", { allOf: [{ required: ["b"] }, {}] }, z.object({ b: z.string() })],
  ["a tuple", { type: "array", prefixItems: [TEXT] }, z.tuple([z.string()], z.number())],
])("%s is no alarm", async (_, declared, own) => {
  expect(await differences(declared, own)).toEqual([]);
});

test.each<[string, Json, z.ZodType]>([
  ['/a is "x" in the schema, but "y"', { const: "x" }, z.literal("y")],
  ["/a is string or null", { type: ["string", "null"] }, z.number().nullable()],
  ["/a is string or null", { anyOf: [TEXT, { type: "null" }] }, z.number().nullable()],
  ["/a/* is string", { type: "array", items: TEXT }, z.array(z.number()).nullable()],
  ["/a/* is string", { additionalProperties: TEXT }, z.record(z.string(), z.number())],
  ["/a/b is in the schema", { properties: { b: TEXT } }, z.strictObject({})],
])("it finds that %s", async (start, declared, own) => {
  expect(await differences(declared, own)).toEqual([expect.stringContaining(start)]);
});
