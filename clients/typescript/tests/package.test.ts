import { readdirSync } from "node:fs";
import { join } from "node:path";

import { expect, inject, test } from "vitest";

import lock from "../package-lock.json" with { type: "json" };
import { Project } from "./support/project.js";
import { scene } from "./support/scene.js";

test("the packed package installs and guards a tool outside the checkout", async () => {
  const { userToken } = await scene();
  const project = new Project();
  await project.run("npm", ["install", "--prefer-offline", "--no-audit", inject("tarball")]);
  project.add("installed.js");
  expect(await project.run("node", ["installed.js"], { USER_TOKEN: userToken })).toBe(
    '[{"run":1},{"run":1},"perpro/idempotency-key"]',
  );
  project.write(
    "required.cjs",
    'require("perpro/mcp"); console.log(require("perpro").Guard.name);',
  );
  expect(await project.run("node", ["required.cjs"])).toBe("Guard");
  const modules = join(project.folder, "node_modules");
  expect(readdirSync(join(modules, "perpro"))).toEqual(["LICENSE", "dist", "package.json"]);
  expect(readdirSync(modules).filter((name) => /^(ai|zod|@modelc.*)$/.test(name))).toEqual([]);
});

test("the lock file names no registry", () => {
  expect(Object.values(lock.packages).filter((entry) => "resolved" in entry)).toEqual([]);
});
