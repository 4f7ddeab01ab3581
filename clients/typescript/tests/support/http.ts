/** Servers on loopback that end with the test. */

import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";

import { onTestFinished } from "vitest";

type Listener = (request: IncomingMessage, response: ServerResponse) => unknown;

/** Returns the server's URL. */
export async function serve(listener: Listener): Promise<string> {
  const server = createServer((request, response) => void listener(request, response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close().closeAllConnections();
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Loses requests to perpro, or its replies after it has acted. */
export class Proxy {
  url = "";
  readonly seen: string[] = [];
  readonly dropped: string[] = [];
  blocks: (path: string) => boolean = () => false;
  drops: (path: string) => boolean | Promise<boolean> = () => false;

  static async to(upstream: string): Promise<Proxy> {
    const proxy = new Proxy();
    proxy.url = await serve((request, response) =>
      proxy.#forward(upstream, request, response).catch(() => response.destroy()),
    );
    return proxy;
  }

  count(path: string): number {
    return this.seen.filter((seen) => seen === path).length;
  }

  async #forward(upstream: string, request: IncomingMessage, response: ServerResponse) {
    const { method = "", url: path = "" } = request;
    if (this.blocks(path)) {
      throw new Error("request lost");
    }
    this.seen.push(path);
    const body = method === "GET" ? null : await buffer(request);
    const headers = request.headers as Record<string, string>;
    const reply = await fetch(upstream + path, { method, headers, body });
    const text = await reply.text();
    if (await this.drops(path)) {
      this.dropped.push(path);
      throw new Error("reply lost");
    }
    response.writeHead(reply.status).end(text);
  }
}
