/** A user's project outside the checkout, with the packed package in it. */

import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { inject, onTestFinished } from "vitest";

import manifest from "../../package.json" with { type: "json" };
import { server } from "./scene.js";

const PACKAGE = fileURLToPath(new URL("../..", import.meta.url));

export class Project {
  readonly folder = mkdtempSync(join(tmpdir(), "perpro-project-"));

  constructor() {
    this.write("package.json", '{"type": "module"}');
    onTestFinished(() => {
      rmSync(this.folder, { recursive: true });
    });
  }

  /** Faster than an install: unpacks the package, and links what it and the programs import. */
  static async withPackages(...names: string[]): Promise<Project> {
    const project = new Project();
    const target = join(project.folder, "node_modules", "perpro");
    mkdirSync(target, { recursive: true });
    await project.run("tar", ["-xf", inject("tarball"), "-C", target, "--strip-components=1"]);
    for (const name of [...Object.keys(manifest.dependencies), "@opentelemetry/api", ...names]) {
      const link = join(project.folder, "node_modules", name);
      mkdirSync(dirname(link), { recursive: true });
      symlinkSync(join(PACKAGE, "node_modules", name === "ai" ? inject("aiPackage") : name), link);
    }
    return project;
  }

  write(name: string, text: string): void {
    writeFileSync(join(this.folder, name), text);
  }

  read(name: string): string {
    return readFileSync(join(this.folder, name), "utf8");
  }

  /** Copies a file of `tests/programs`. */
  add(name: string): void {
    this.write(name, readFileSync(join(PACKAGE, "tests", "programs", name), "utf8"));
  }

  /** Returns what the command printed. */
  async run(command: string, args: string[], more: Record<string, string> = {}): Promise<string> {
    const options = { cwd: this.folder, env: environment(more), timeout: 100_000 };
    const { stdout } = await promisify(execFile)(command, args, options);
    return stdout.trim();
  }
}

export function environment(more: Record<string, string>): NodeJS.ProcessEnv {
  return {
    ...process.env,
    SERVER_URL: server.url,
    BACKEND_SECRET: server.secret("orders"),
    AGENT_SECRET: server.secret("support-bot"),
    ...more,
  };
}
