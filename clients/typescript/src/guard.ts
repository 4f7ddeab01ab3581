/** What a backend uses. */

import type { StandardSchemaV1 } from "@standard-schema/spec";

import { type Attempt, Pending } from "./attempt.js";
import { Backend } from "./backend.js";
import type { Call } from "./call.js";
import { Connection, type ConnectionOptions } from "./connection.js";
import { basic } from "./credentials.js";
import type { Json, JsonObject } from "./json.js";
import { refuseUnknown } from "./options.js";
import { convertArguments } from "./parameters.js";
import { errorReport, isVerdict, successReport } from "./result.js";
import { type Handler, Run, type ToolHooks } from "./run.js";
import { MismatchError, type Signature, toolDifferences, unusedHooks } from "./verify.js";
import type { Abortable } from "./waiting.js";

export interface GuardOptions extends ConnectionOptions {
  /** The backend's secret. */
  secret: string;
}

export interface VerifyOptions extends Abortable {
  /** Allows tools in the bundle that nothing here guards, as when a backend is several programs. */
  allowUnguarded?: boolean | undefined;
}

/** A tool's body. It returns a result or `Pending`, or throws `Failed` or `NotExecuted`. */
export type ToolFunction<Args> = (args: Args, attempt: Attempt) => unknown;

/** Runs a tool if perpro allows. Gives the result as read back from JSON, or a `ProblemError`. */
export type GuardedTool = (call: Call, options?: Abortable) => Promise<Json>;

interface ToolOptions extends ToolHooks {
  parameters?: StandardSchemaV1;
}

/** A backend's connection to perpro. One serves all of its tools. */
export class Guard {
  /** @internal */
  readonly backend: Backend;
  /** @internal The tools that `verify` compares, by name. */
  readonly signatures = new Map<string, Signature>();
  /** @internal The names that `guardServer` was given callbacks for. */
  readonly hooked = new Set<string>();

  constructor(url: string, backend: string, options: GuardOptions) {
    if (!backend || !options.secret) {
      throw new TypeError("give the backend's name and its secret");
    }
    this.backend = new Backend(new Connection(url, basic(backend, options.secret), options));
  }

  /** Guards `run` as the bundle's tool `name`. It gets the arguments that were authorized. */
  tool(name: string, run: ToolFunction<JsonObject>): GuardedTool;
  /** With `parameters`, such as a zod object, `run` gets what that makes of the arguments. */
  tool<Args = JsonObject>(
    name: string,
    options: ToolHooks & { parameters?: StandardSchemaV1<unknown, Args> },
    run: ToolFunction<Args>,
  ): GuardedTool;
  tool(
    name: string,
    ...rest: [ToolFunction<never>] | [ToolOptions, ToolFunction<never>]
  ): GuardedTool {
    const given: ToolOptions = rest.length === 2 ? rest[0] : {};
    refuseUnknown(given, ["parameters", "facts", "didItHappen"]);
    const { parameters, facts, didItHappen } = given;
    const run = rest.at(-1) as ToolFunction<unknown>;
    checkToolFunction(name, run);
    const { log } = this.backend.connection;
    const handler: Handler = {
      name,
      facts,
      didItHappen,
      async prepare(args) {
        const converted = parameters ? await convertArguments(parameters, args, name, log) : args;
        return (attempt) => run(converted, attempt);
      },
    };
    this.signatures.set(name, { parameters });
    return (call, options) => new Run(this.backend, handler, call, options?.signal).result();
  }

  /**
   * Settles an attempt whose tool returned `Pending`, from any process with the backend's secret.
   *
   * `outcome` is a result, a `Failed` or a `NotExecuted`. Repeating it is harmless. It rejects if
   * perpro did not record the outcome, or found the result invalid.
   */
  async complete(attemptId: string, outcome: unknown, options: Abortable = {}): Promise<void> {
    if (!attemptId) {
      throw new TypeError("attemptId is empty; a read has no attempt to complete");
    }
    // Taken for a result, any of these would settle the call as a success, for good.
    const isSlip = [Error, Pending, Promise, Function].some((kind) => outcome instanceof kind);
    if (isSlip && !isVerdict(outcome)) {
      throw new TypeError("outcome must be a result, a Failed or a NotExecuted");
    }
    const report = isVerdict(outcome)
      ? errorReport(outcome)
      : successReport(outcome, this.backend.connection.log, `attempt ${attemptId}`);
    const receipt = await this.backend.complete(attemptId, report, { signal: options.signal });
    if (receipt.invalidResult) {
      throw receipt.invalidResult;
    }
  }

  /** Compares the tools guarded so far with the bundle, and rejects with a `MismatchError`. */
  async verify({ allowUnguarded = false, signal }: VerifyOptions = {}): Promise<void> {
    const declared = await this.backend.listTools({ declared: true }, { signal });
    const differences = await toolDifferences(this.signatures, declared, allowUnguarded);
    differences.push(...unusedHooks(this.hooked, declared));
    if (differences.length > 0) {
      throw new MismatchError(differences);
    }
  }

  /** Ends the requests in flight and the reports in the background. Later calls fail. */
  close(): void {
    this.backend.connection.close();
  }
}

/** Throws unless `run` is a function that has done its work when it returns. */
export function checkToolFunction(name: string, run: unknown): void {
  if (!name || typeof run !== "function") {
    throw new TypeError("a tool needs a name and a function");
  }
  if (Object.prototype.toString.call(run).includes("Generator")) {
    throw new TypeError(`${name} is a generator; a guarded tool returns its whole result`);
  }
}
