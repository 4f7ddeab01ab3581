/** A real server in a temporary folder. */

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

export async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

function binary(): string {
  if (!process.env.PERPRO_BIN) {
    throw new Error("PERPRO_BIN does not name a built server");
  }
  return resolve(process.env.PERPRO_BIN);
}

export class Server {
  readonly folder: string;
  readonly url: string;
  #process: ChildProcess | undefined;

  constructor({ folder, url }: { folder: string; url: string }) {
    this.folder = folder;
    this.url = url;
  }

  static async create(): Promise<Server> {
    const address = `127.0.0.1:${await freePort()}`;
    const folder = mkdtempSync(join(tmpdir(), "perpro-"));
    const server = new Server({ folder, url: `http://${address}` });
    server.run(["init", ".", "--listen", address]);
    return server;
  }

  async start(): Promise<void> {
    const child = spawn(binary(), ["serve"], { cwd: this.folder, env: {} });
    this.#process = child;
    let errors = "";
    child.stderr.on("data", (chunk) => (errors += String(chunk)));
    await Promise.race([once(child.stdout, "data"), once(child, "close")]);
    if (child.exitCode !== null) {
      throw new Error(errors);
    }
  }

  async remove(): Promise<void> {
    if (this.#process?.kill("SIGKILL")) {
      await once(this.#process, "close");
    }
    rmSync(this.folder, { recursive: true });
  }

  edit(path: string, old: string, replacement: string): void {
    const text = readFileSync(join(this.folder, path), "utf8");
    if (!text.includes(old)) {
      throw new Error(`${path} lacks ${old}`);
    }
    writeFileSync(join(this.folder, path), text.replace(old, replacement));
  }

  append(path: string, text: string): void {
    appendFileSync(join(this.folder, path), text);
  }

  run(args: string[], env: Record<string, string> = {}): string {
    const options = { cwd: this.folder, env, stdio: "pipe", encoding: "utf8" } as const;
    return execFileSync(binary(), args, options).trim();
  }

  secret(name: string): string {
    return readFileSync(join(this.folder, "secrets", name), "utf8");
  }

  userToken(user: string, ...options: string[]): string {
    return this.run(["dev-token", user, ...options]);
  }

  decide(verdict: "approve" | "reject", approvalId: string): void {
    const token = this.userToken("sam", "--group", "supervisors", "--approver");
    this.run(["approvals", verdict, approvalId], { PERPRO_APPROVER_TOKEN: token });
  }

  log(...filters: string[]): Record<string, unknown>[] {
    const lines = this.run(["log", "--json", ...filters]).split("\n");
    return lines.filter(Boolean).map((line) => JSON.parse(line) as Record<string, unknown>);
  }
}
