import { defineConfig } from "vitest/config";

const limits = { testTimeout: 60_000, hookTimeout: 120_000, expect: { poll: { timeout: 30_000 } } };

export default defineConfig({
  test: {
    globalSetup: "tests/support/setup.ts",
    maxWorkers: 2,
    projects: [
      { test: { name: "all", provide: { aiPackage: "ai" }, ...limits } },
      {
        resolve: { alias: { ai: "ai-7" } },
        test: {
          name: "ai-7",
          include: ["tests/ai.test.ts"],
          provide: { aiPackage: "ai-7" },
          ...limits,
        },
      },
    ],
  },
});
