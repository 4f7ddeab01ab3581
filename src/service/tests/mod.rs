//! The use cases on a whole server. Those that touch the ledger run on every engine.

mod activity;
mod approvals;
mod authorize;
mod caches;
mod chains;
mod exchange;
mod groups;
mod histories;
mod idempotency;
mod issuer_keys;
mod keys;
mod mock_provider;
mod model;
mod offline;
mod own_agents;
mod pauses;
mod providers;
mod reference_model;
mod remote_issuers;
mod repeats;
mod results;
mod revocation;
mod seals;
mod sessions;
mod several_approvers;
mod spending;
mod standing;
mod trifecta;
mod upgrade;

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::{
    clock::Clock,
    ledger::{LogFilter, Page, Retention},
    model::{AuditEntry, Duration, Problem, ProblemType},
    rules::{
        Change, Read,
        approval::{Approval, ApprovalState},
        decision::Decision,
        idempotency::Outcome::{Failed, NotExecuted, Succeeded, Unknown},
        revocation::Target,
    },
    testing::*,
};

const AGENTS: &str = "policies/agents.toml";
const ORDERS: &str = "policies/backends/orders.toml";
const FIRST_PAGE: Page = Page { after: 0, size: 500 };

impl World {
    async fn revoke(&self, target: Target, id: &str) {
        self.service().revoke(&caller("admin"), target.named(id)).await.unwrap();
    }

    /// Answers an approval as a supervisor of this name.
    async fn answer_as(&self, name: &str, id: &str, choice: Choice) -> Result<Approval, Problem> {
        let supervisor = self.approver(name, "supervisors");
        self.service().decide_approval(&supervisor, id, choice, String::new()).await
    }

    fn auditor(&self) -> Caller<Auditor> {
        self.use_cases().authenticator.auditor(&caller("admin")).unwrap()
    }

    /// Writes entries as they are, each with an id of its own.
    async fn write_entries(&self, entries: impl IntoIterator<Item = AuditEntry>) {
        let change = |entry: AuditEntry| {
            Change::Log(Box::new(AuditEntry { id: crate::clock::new_id(entry.time), ..entry }))
        };
        self.shared().ledger.run(Vec::from_iter(entries.into_iter().map(change))).await.unwrap();
    }

    async fn sweep(&self) {
        let retention = Retention {
            is_log_sealed: self.shared().config.log_seal_key_file.is_some(),
            records: self.shared().config.retention,
            log: self.shared().config.log_retention,
        };
        while self.shared().ledger.sweep(retention).await.unwrap() {}
    }

    /// The `count`, `succeeded`, `running` and `sum` that a decision's policies saw.
    async fn history_of(&self, decided: &Authorized, name: &str) -> [u64; 4] {
        let id = decided.decision_id.clone();
        let entry = self.log(LogFilter { id, ..LogFilter::default() }).await.remove(0);
        let seen = |member| entry.history[name].get(member).unwrap().to_string();
        ["count", "succeeded", "running", "sum"].map(|member| seen(member).parse().unwrap())
    }

    /// The answers to calls that are made all at once.
    async fn race(&self, calls: impl Iterator<Item = ToolCall>) -> Vec<Decision> {
        let tasks = calls.map(|call| {
            let service = self.service().clone();
            let (backend, tool) = call.tool.split_once('/').unwrap();
            let backend = caller(backend);
            let call = ToolCall { tool: tool.to_owned(), ..call };
            async move { service.authorize(&backend, call).await.unwrap().decision }
        });
        tokio::task::JoinSet::from_iter(tasks).join_all().await
    }
}

fn count(decisions: &[Decision], expected: &str) -> usize {
    decisions.iter().filter(|decision| word(decision) == expected).count()
}

fn limited(request: ExchangeParameters, details: serde_json::Value) -> ExchangeParameters {
    ExchangeParameters { authorization_details_json: details.to_string(), ..request }
}

/// One limit on refunds.
fn on_refunds(limit: serde_json::Value) -> serde_json::Value {
    json!([merged(json!({ "type": "tool_call", "actions": ["orders/refund_order"] }), &limit)])
}
