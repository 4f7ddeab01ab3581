/** Puts a guard around every tool of the SDK's server. */

import { onlyProblem } from "../errors.js";
import type { Guard } from "../guard.js";
import { isObject } from "../json.js";
import { refuseUnknown } from "../options.js";
import type { ToolHooks } from "../run.js";
import { asSdkServer, replaceToolHandlers, type SdkHandler, senderOf, watchTools } from "./sdk.js";
import { ToolCall } from "./tool-call.js";
import { asRpcError } from "./wire.js";

/** The callbacks of `guard.tool`, by tool name. */
export interface ServerHooks {
  facts?: Readonly<Record<string, NonNullable<ToolHooks["facts"]>>>;
  didItHappen?: Readonly<Record<string, NonNullable<ToolHooks["didItHappen"]>>>;
}

/**
 * Guards every tool that an `McpServer` has or will get, and returns the server.
 *
 * Call it before the server is connected. `guard.verify()` then covers its tools.
 */
export function guardServer<Server extends { server: object; registerTool: unknown }>(
  server: Server,
  guard: Guard,
  hooks: ServerHooks = {},
): Server {
  const sdk = asSdkServer(server);
  refuseUnknown(hooks, ["facts", "didItHappen"]);
  const facts = byTool("facts", hooks.facts);
  const didItHappen = byTool("didItHappen", hooks.didItHappen);
  for (const name of [...facts.keys(), ...didItHappen.keys()]) {
    guard.hooked.add(name);
  }
  replaceToolHandlers(sdk, {
    call(request, context) {
      const name = request.params?.name ?? "";
      const toolHooks = { facts: facts.get(name), didItHappen: didItHappen.get(name) };
      return new ToolCall(sdk, request, context).answer(guard.backend, toolHooks);
    },
    list: (unfiltered) => filteredByToken(unfiltered, guard),
  });
  watchTools(sdk, () => {
    for (const [name, tool] of Object.entries(sdk._registeredTools)) {
      guard.signatures.set(name, { parameters: tool.inputSchema });
    }
  });
  return server;
}

/** A function or a `Map` in the table's place has no members, and would pass for no callbacks. */
function byTool<Hook>(name: string, table: Readonly<Record<string, Hook>> = {}): Map<string, Hook> {
  const isTable = isObject(table) && !(table instanceof Map);
  if (!isTable || Object.values(table).some((hook) => typeof hook !== "function")) {
    throw new TypeError(`${name} must be an object of functions, by tool name`);
  }
  return new Map(Object.entries(table));
}

function filteredByToken(unfiltered: SdkHandler, guard: Guard): SdkHandler {
  return async (request, context) => {
    const { token, signal } = senderOf(context);
    const allowed = await guard.backend.listTools({ token }, { signal }).catch((error: unknown) => {
      throw Object.assign(new Error(), asRpcError(onlyProblem(error)));
    });
    const names = new Set(allowed.map((tool) => tool.name));
    const listed = (await unfiltered(request, context)) as { tools: { name: string }[] };
    const tools = listed.tools.filter((tool) => names.has(tool.name));
    // The list now depends on the token.
    return { ...listed, tools, cacheScope: "private" };
  };
}
