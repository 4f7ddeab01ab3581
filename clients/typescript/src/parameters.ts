/** A tool's typed parameters, from zod or any other library with Standard Schema. */

import type { StandardSchemaV1 } from "@standard-schema/spec";

import { NotExecuted } from "./attempt.js";
import type { Logger } from "./connection.js";
import type { JsonObject } from "./json.js";

/** The arguments as the schema reads them. Throws `NotExecuted` if it does not take them. */
export async function convertArguments<Args>(
  schema: StandardSchemaV1<unknown, Args>,
  args: JsonObject,
  tool: string,
  log: Logger,
): Promise<Args> {
  const refusal = "The backend's tool does not take these arguments.";
  let result: StandardSchemaV1.Result<Args>;
  try {
    result = await schema["~standard"].validate(args);
  } catch (error) {
    log.error(`the parameters of ${tool} threw`, error);
    throw new NotExecuted(refusal);
  }
  if (result.issues) {
    throw new NotExecuted(`${refusal} ${result.issues.map(describe).join("; ")}`);
  }
  return result.value;
}

function describe(issue: StandardSchemaV1.Issue): string {
  const keys = (issue.path ?? []).map((step) => (typeof step === "object" ? step.key : step));
  return keys.length > 0 ? `/${keys.map(String).join("/")}: ${issue.message}` : issue.message;
}
