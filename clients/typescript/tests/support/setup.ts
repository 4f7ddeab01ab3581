/** Packs the package, and starts the server that all test files share. */

import { execFileSync } from "node:child_process";
import { generateKeyPairSync, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import type { TestProject } from "vitest/node";

import { Server } from "./server.js";

declare module "vitest" {
  interface ProvidedContext {
    server: { folder: string; url: string };
    /** A workload identity of `refund-bot`. */
    actorToken: string;
    tarball: string;
    /** The folder in `node_modules` that stands for `ai`. */
    aiPackage: string;
  }
}

const WORKLOAD_ISSUER = `
[issuers.cluster]
issuer = "urn:test:cluster"
audience = ["perpro"]
issues = "agents"
jwks_file = "cluster-jwks.json"
`;

export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const server = await Server.create();
  const offline = '[agents.support-bot]\noffline_ttl = "7d"';
  server.edit("policies/agents.toml", "[agents.support-bot]", offline);
  const tools = readFileSync(new URL("tools.toml", import.meta.url), "utf8");
  server.append("policies/backends/orders.toml", tools);
  project.provide("actorToken", addWorkloadIdentity(server));
  project.provide("tarball", pack(server.folder));
  project.provide("server", { folder: server.folder, url: server.url });
  await server.start();
  return () => server.remove();
}

function pack(folder: string): string {
  const args = ["pack", "--silent", "--pack-destination", folder];
  return join(folder, execFileSync("npm", args, { encoding: "utf8" }).trim());
}

function addWorkloadIdentity(server: Server): string {
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const keys = [{ ...publicKey.export({ format: "jwk" }), kid: "1" }];
  const identity = 'identities = [{ issuer = "cluster", subject = "refunds" }]';
  server.append("cluster-jwks.json", JSON.stringify({ keys }));
  server.append("perpro.toml", WORKLOAD_ISSUER);
  server.edit("policies/agents.toml", "[agents.refund-bot]", `[agents.refund-bot]\n${identity}`);

  const iat = Math.floor(Date.now() / 1000);
  const claims = { iss: "urn:test:cluster", aud: "perpro", sub: "refunds", iat, exp: iat + 3600 };
  const signed = [{ alg: "RS256", kid: "1" }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  return `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
}
