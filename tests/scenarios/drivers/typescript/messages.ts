/** What the runner sends. `tests/scenarios/README.md` describes it. Times are in seconds. */

export interface Connect {
  url: string;
  name: string;
  secret: string;
  timeout: number;
}

export interface Terms {
  backends: string[];
  scope: string | null;
  limits: string | null;
  ttl: number | null;
}

export interface Retry {
  attempts: number;
  timeout: number;
  first_delay: number;
  max_delay: number;
  breaker_failures: number;
  breaker_pause: number;
}

export interface Run {
  guard: string;
  tool: string;
  token: string;
  arguments: string;
  key: string;
  script: string;
  did_it_happen: string | null;
}

export interface Delegate extends Terms {
  agent: string;
  delegation: string;
  subject_token: string | null;
  get_subject_token: string;
  delegation_id: string | null;
}

export interface Step {
  delegation: string;
  tool: string;
  arguments: string;
  task: string;
  step: string | number;
  approval_timeout: number;
  send: string;
}

export type Command =
  | ({ do: "guard"; guard: string } & Connect)
  | ({ do: "run" } & Run)
  | { do: "complete"; guard: string; attempt_id: string; ending: Ending }
  | ({ do: "agent"; agent: string; retry: Retry } & Connect)
  | ({ do: "delegate" } & Delegate)
  | { do: "resume"; agent: string; delegation: string; refresh_token: string }
  | ({ do: "call" } & Step)
  | { do: "wait_for_approval"; delegation: string; approval_id: string; timeout: number }
  | ({ do: "hand_over"; delegation: string } & Terms)
  | { do: "tools" | "revoke"; delegation: string };

export type Ending =
  | { action: "return"; result: string }
  | { action: "nothing" | "unwritable" }
  | { action: "pending"; retry_after: number }
  | { action: "fail" | "decline" | "throw"; detail: string; retry_after?: number };

export type Action =
  Ending | { action: "continue" } | { action: "echo" } | { action: "effect"; file: string };

export type Message = { id: number } & (Command | { reply: unknown });
