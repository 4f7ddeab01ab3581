//! Attempts: reporting an outcome, extending a lease, and settling what is unknown.

use std::sync::Arc;

use super::{
    Paged,
    callers::{Auditor, Caller, Operator},
    result_check::{check_result, weight_of},
    shared::{HeavyWork, Parties, Share, Shared, Shares},
};
use crate::{
    clock::Clock,
    config::Limits,
    json::{Json, sha256_of},
    ledger::{Ledger, Page},
    model::{AuditEntry, Backend, Event, Problem, ProblemType, Time, ToolId},
    rules::{
        attempt::{self, Complete, Completed, Extend, Reporter},
        idempotency::{self, AttemptKey, IdempotencyRecord, Outcome},
    },
};

/// How an attempt ended, as someone reports it.
pub struct Report {
    pub attempt_id: String,
    pub outcome: Outcome,
    pub result_json: String,
}

/// The answer to a report that was recorded.
pub struct Receipt {
    /// What is wrong with the result. The outcome stands all the same: the effect has happened.
    pub problem: Option<Problem>,
    pub is_unknown: bool,
}

/// Keeps track of attempts once they are allowed.
pub struct Attempts {
    limits: Limits,
    clock: Arc<dyn Clock>,
    shares: Arc<Shares>,
    heavy_work: HeavyWork,
    ledger: Ledger,
}

impl Attempts {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            limits: shared.config.limits,
            clock: Arc::clone(&shared.clock),
            shares: Arc::clone(&shared.request_shares),
            heavy_work: shared.heavy_work.clone(),
            ledger: shared.ledger.clone(),
        }
    }

    pub async fn complete(
        &self,
        backend: &Caller<Backend>,
        report: Report,
    ) -> Result<Receipt, Problem> {
        let entry = backend.audit_entry(Event::Completion, self.clock.now());
        let entry_id = entry.id.clone();
        let bundle = Arc::clone(backend.bundle());
        let output_schema_of =
            Box::new(move |tool: &str| Some(bundle.output_schema(tool)?.hash().to_owned()));
        let reporter = Reporter::Backend { output_schema_of };
        let completed = self.record(&backend.name, &report, reporter, entry).await?;
        let tool_id = completed.tool_id.as_deref();
        if let Some(tool_id) = tool_id {
            backend.trace().set("gen_ai.tool.name", ToolId::parse(tool_id).name);
        }
        backend.trace().set("perpro.outcome", report.outcome.name());

        let problem = if completed.result_dropped {
            Some(idempotency::result_dropped())
        } else if let Outcome::NotExecuted | Outcome::Unknown = report.outcome {
            None
        } else {
            let succeeded = tool_id.filter(|_| report.outcome == Outcome::Succeeded);
            let schema = succeeded.and_then(|id| backend.bundle().output_schema(id));
            let check = || check_result(&report.result_json, schema, self.limits.json_depth);
            self.heavy_work.run(&completed.user, weight_of(&report.result_json), check).await.err()
        };
        let problem = problem.map(|problem| problem.logged_as(&entry_id));
        Ok(Receipt { problem, is_unknown: completed.is_unknown })
    }

    /// For the gateway, whose results are whole MCP results, to which no output schema applies.
    pub(super) async fn complete_relayed(
        &self,
        backend: &Caller<Backend>,
        report: &Report,
        cause: &str,
    ) -> Result<(), Problem> {
        let entry = AuditEntry {
            cause: cause.to_owned(),
            ..backend.audit_entry(Event::Completion, self.clock.now())
        };
        let reporter = Reporter::Backend { output_schema_of: Box::new(|_| None) };
        self.record(&backend.name, report, reporter, entry).await.map(drop)
    }

    /// Returns the lease's new end.
    pub async fn extend(
        &self,
        backend: &Caller<Backend>,
        attempt_id: String,
    ) -> Result<Time, Problem> {
        attempt::check_id(&attempt_id)?;
        let rule = Extend(AttemptKey { backend: backend.name.clone(), id: attempt_id });
        self.ledger.run_holding(rule, self.share_of(&backend.name)?).await?
    }

    /// Lists the calls whose outcome is unknown. An empty `backend` or `user` matches any.
    pub async fn unknown_outcomes(
        &self,
        _auditor: &Caller<Auditor>,
        backend: &str,
        user: &str,
        page: Page,
    ) -> Result<Paged<IdempotencyRecord>, Problem> {
        Ok(Paged::of(self.ledger.unknown_outcomes(backend, user, page).await?, page))
    }

    /// Records what an operator has found out about an unknown outcome.
    pub async fn settle(
        &self,
        operator: &Caller<Operator>,
        backend: &str,
        report: Report,
    ) -> Result<(), Problem> {
        if report.outcome == Outcome::Unknown {
            let detail = "Settle it as SUCCEEDED, FAILED or NOT_EXECUTED.";
            return Err(ProblemType::InvalidRequest.because(detail));
        }
        let result = &report.result_json;
        let limit = self.limits.result_bytes;
        if result.len() > limit {
            return Err(Problem::too_large("The result is", result.len(), "result_bytes", limit));
        }
        let parse = || Json::parse(result, self.limits.json_depth).map(drop);
        if !result.is_empty()
            && let Err(error) =
                self.heavy_work.run(&operator.name, weight_of(&report.result_json), parse).await
        {
            return Err(ProblemType::InvalidRequest.because(format!("result_json: {error}.")));
        }
        let entry = operator.signed_entry(Event::Completion, self.clock.now());
        self.record(backend, &report, Reporter::Operator, entry).await?;
        Ok(())
    }

    async fn record(
        &self,
        backend: &str,
        report: &Report,
        reporter: Reporter,
        entry: AuditEntry,
    ) -> Result<Completed, Problem> {
        attempt::check_id(&report.attempt_id)?;
        let result = &report.result_json;
        let is_kept = result.len() <= self.limits.result_bytes;
        let rule = Complete {
            key: AttemptKey { backend: backend.to_owned(), id: report.attempt_id.clone() },
            outcome: report.outcome,
            result: is_kept.then(|| result.clone()),
            result_hash: sha256_of(&[result]),
            reporter,
            entry,
        };
        self.ledger.run_holding(rule, self.share_of(backend)?).await?
    }

    /// Only the ledger knows an attempt's user and agent, so a report counts against its backend.
    fn share_of(&self, backend: &str) -> Result<Share, Problem> {
        self.shares.take(&Parties { backend: Some(backend), ..Parties::default() }, 0)
    }
}
