import { readFileSync } from "node:fs";

import { expect, test } from "vitest";

import { Project } from "./support/project.js";
import { scene } from "./support/scene.js";

/** The page's examples in order, each with the names that it takes as given. */
const EXAMPLES = {
  backend: 'import { url, secret, pay } from "./docs-givens.js";',
  pending: 'import { url, secret, startPayment } from "./docs-givens.js";',
  runtime: 'import { url, agentSecret, getUserToken, ordersUrl } from "./docs-givens.js";',
  "mcp-server": 'import { url, guard, pay } from "./docs-givens.js";',
  "mcp-client": 'import { ordersUrl } from "./docs-givens.js";',
  ai: `import { model, load, save } from "./docs-givens.js";
    import { delegation, send } from "./runtime.js";`,
};

const GIVEN_TYPES = `
import type { LanguageModel, ModelMessage } from "ai";
import type { Guard } from "perpro";

export const url: string, secret: string, agentSecret: string, ordersUrl: string;
export const guard: Guard, model: LanguageModel;
export function getUserToken(): string;
export function pay(orderId: string, amount: number): Promise<{ receipt: number }>;
export function startPayment(args: object, attemptId: string): Promise<void>;
export function load(): Promise<ModelMessage[] | undefined>;
export function save(messages: ModelMessage[]): Promise<void>;
`;

test("the examples of the docs compile against the packed package, and run", async () => {
  const { userToken } = await scene();
  const page = readFileSync(new URL("../../../docs/typescript.md", import.meta.url), "utf8");
  const blocks = [...page.matchAll(/^```ts\n(.*?)^```$/gms)].map(([, code = ""]) => code);
  expect(blocks).toHaveLength(Object.keys(EXAMPLES).length);

  const packages = ["@modelcontextprotocol", "@types/node", "ai", "typescript", "zod"];
  const project = await Project.withPackages(...packages);
  for (const [name, imports] of Object.entries(EXAMPLES)) {
    project.write(`${name}.ts`, `${imports}\n${blocks.shift() ?? ""}`);
  }
  for (const name of ["docs-main.js", "docs-givens.js", "scripted-model.js"]) {
    project.add(name);
  }
  project.write("docs-givens.d.ts", GIVEN_TYPES);
  const compilerOptions = { strict: true, module: "nodenext", types: ["node"], skipLibCheck: true };
  project.write("tsconfig.json", JSON.stringify({ compilerOptions }));

  await project.run("node", ["node_modules/typescript/bin/tsc"]);
  const forBundlers = ["--noEmit", "--module", "esnext", "--moduleResolution", "bundler"];
  await project.run("node", ["node_modules/typescript/bin/tsc", ...forBundlers]);
  const printed = await project.run("node", ["docs-main.js"], { USER_TOKEN: userToken });
  expect(printed).toBe('{ receipt: 1 }\n[{"type":"json","value":{"receipt":2}}]');
});
