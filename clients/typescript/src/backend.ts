/** A backend's requests. */

import type { Connection, RequestOptions } from "./connection.js";
import { fromDocument, onlyProblem, type ProblemError, RetryLaterError } from "./errors.js";
import type { AuthorizeReply, CompleteReply, ListedTool, ToolsReply } from "./messages.js";
import { DROPPED, NOT_EXECUTED, type Report } from "./result.js";

const GIVE_UP_MS = 2000;
const LATE_REPORT_MS = 300_000;

/** What perpro said when it recorded a report. */
export interface Receipt {
  /** The result is stored, but is not JSON or breaks `output_schema`. */
  invalidResult: ProblemError | undefined;
  /** The call stays in doubt, as after a takeover. */
  isInDoubt: boolean;
}

export class Backend {
  readonly connection: Connection;
  /** The attempts whose tools are running in this process. */
  readonly running = new Set<string>();

  constructor(connection: Connection) {
    this.connection = connection;
  }

  authorize(request: Record<string, string>, options: RequestOptions): Promise<AuthorizeReply> {
    return this.connection.request("/v1/authorize", request, options);
  }

  /** Records an outcome, without its result if that does not fit in a request. */
  async complete(attemptId: string, report: Report, options?: RequestOptions): Promise<Receipt> {
    try {
      return await this.#complete(attemptId, report, options);
    } catch (error) {
      if (onlyProblem(error).name !== "too-large") {
        throw error;
      }
    }
    const receipt = await this.#complete(attemptId, { ...report, resultJson: DROPPED }, options);
    // A problem here is with the mark, and says nothing of the result.
    return { ...receipt, invalidResult: undefined };
  }

  /** Like `complete`, but if perpro does not answer, goes on in the background with no receipt. */
  async report(attemptId: string, report: Report): Promise<Receipt | undefined> {
    try {
      return await this.complete(attemptId, report);
    } catch (error) {
      if (!(error instanceof RetryLaterError)) {
        throw error;
      }
    }
    const late = { timeoutMs: LATE_REPORT_MS, inBackground: true };
    this.complete(attemptId, report, late).catch((error: unknown) => {
      const what = `${report.outcome} of attempt ${attemptId}`;
      this.connection.log.error(`${what} was not recorded: ${String(error)}`);
    });
    return undefined;
  }

  /**
   * Releases an attempt that perpro may never have seen.
   *
   * Not repeated in the background: in an outage, every refused call would leave a retry behind.
   */
  async giveUp(attemptId: string): Promise<void> {
    const timeoutMs = Math.min(this.connection.timeoutMs, GIVE_UP_MS);
    await this.#complete(attemptId, NOT_EXECUTED, { timeoutMs }).catch(onlyProblem);
  }

  async listTools(
    request: { token: string } | { declared: true },
    options?: RequestOptions,
  ): Promise<ListedTool[]> {
    const reply = await this.connection.request<ToolsReply>("/v1/tools", request, options);
    return reply.tools;
  }

  async #complete(attemptId: string, report: Report, options?: RequestOptions): Promise<Receipt> {
    const body = { attempt_id: attemptId, outcome: report.outcome, result_json: report.resultJson };
    const reply = await this.connection.request<CompleteReply>("/v1/complete", body, options);
    const problem = reply.problem && fromDocument(reply.problem);
    return {
      // A dropped result is no trouble to the reporter, who has it in hand.
      invalidResult: problem?.name === "invalid-result" ? problem : undefined,
      isInDoubt: reply.outcome_unknown ?? false,
    };
  }
}
