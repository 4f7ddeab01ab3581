/** The bodies of perpro's JSON routes. */

import type { JsonObject } from "./json.js";

export type Outcome = `OUTCOME_${"SUCCEEDED" | "FAILED" | "NOT_EXECUTED" | "UNKNOWN"}`;

export interface AuthorizeReply {
  decision: string;
  decision_id: string;
  user?: string;
  agent?: string;
  delegation_id?: string;
  attempt_id?: string;
  lease_expire_time?: string;
  arguments_json?: string;
  outcome?: Outcome;
  result_json?: string;
  problem?: JsonObject;
  result_problem?: JsonObject;
}

export interface CompleteReply {
  problem?: JsonObject;
  outcome_unknown?: boolean;
}

export interface ExtendReply {
  lease_expire_time: string;
}

export interface ListedTool {
  backend: string;
  name: string;
  description: string;
  input_schema_json: string;
  risk: string;
}

export interface ToolsReply {
  tools: ListedTool[];
}

export interface ApprovalReply {
  approval: { state: string };
}

export interface TokenReply {
  access_token: string;
  expires_in: number;
  delegation_id: string;
  refresh_token?: string;
}
