//! What the console shows a security team. It only reads: its buttons go to the use cases that an
//! operator's commands do.

mod overview;
mod search;

use std::{collections::HashMap, sync::Arc};

pub use overview::{Bar, Overview, Period};
pub use search::{Coverage, Search};

use super::{
    Paged,
    callers::{Auditor, Caller},
    delegations::{DelegationStatus, ListedDelegation},
    past_calls::{PastCall, with_ends},
    shared::{AuditQueue, HeavyWork, Shared},
};
use crate::{
    clock::Clock,
    ledger::{Ledger, Order},
    model::{Agent, AuditEntry, Duration, Event, Mode, Problem, ProblemType, Time, Tool},
    rules::{
        Read,
        activity::{Facet, FacetKind},
    },
};

const MAX_FOLLOW_UPS: usize = 50;
/// Replicas' clocks, and the database's, may differ by this much.
const CLOCK_SKEW: Duration = Duration::minutes(5);

/// One page of calls.
pub struct Calls {
    pub page: Paged<PastCall>,
    pub coverage: Coverage,
}

/// One call, with all that the log says came of it.
pub struct CallStory {
    pub call: PastCall,
    /// The verdicts on its approval.
    pub verdicts: Vec<AuditEntry>,
    /// The reports on its attempt.
    pub reports: Vec<AuditEntry>,
    /// `None` once it is past `retention`.
    pub task: Option<ListedDelegation>,
    pub coverage: Coverage,
}

/// The tools of which an agent could be allowed some call, for some user.
pub struct Reach<'a> {
    pub agent: &'a Agent,
    pub tools: Vec<&'a Tool>,
}

/// Answers the console's questions.
pub struct Console {
    clock: Arc<dyn Clock>,
    ledger: Ledger,
    audit_queue: AuditQueue,
    heavy_work: HeavyWork,
}

impl Console {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            clock: Arc::clone(&shared.clock),
            ledger: shared.ledger.clone(),
            audit_queue: shared.audit_queue.clone(),
            heavy_work: shared.heavy_work.clone(),
        }
    }

    pub async fn overview(
        &self,
        _auditor: &Caller<Auditor>,
        period: Period,
    ) -> Result<Overview, Problem> {
        Ok(Overview::of(&self.ledger, period, self.clock.now()).await?)
    }

    /// The calls that match, each with how it ended.
    pub async fn calls(
        &self,
        _auditor: &Caller<Auditor>,
        mut search: Search,
    ) -> Result<Calls, Problem> {
        if search.facets.is_empty() {
            search.facets.push(FacetKind::Call.named(""));
        }
        let coverage = Coverage::of(&self.ledger).await?;
        let Paged { mut items, next } = search.run(&self.ledger, coverage).await?;
        // A read's entry waits in a queue, and so may be written after later ones.
        items.sort_by_key(
            |it| if search.order == Order::OldestFirst { it.time.0 } else { -it.time.0 },
        );
        let items = with_ends(&self.ledger, items, self.clock.now()).await?;
        Ok(Calls { page: Paged { items, next }, coverage })
    }

    pub async fn call(&self, auditor: &Caller<Auditor>, id: &str) -> Result<CallStory, Problem> {
        let ids = [id.to_owned()];
        let mut found = self.ledger.entries(&ids).await?;
        // Its id may have been given out a moment ago.
        if found.is_empty() && self.audit_queue.flush().await {
            found = self.ledger.entries(&ids).await?;
        }
        found.retain(|entry| entry.event == Event::Decision);
        let call = with_ends(&self.ledger, found, self.clock.now()).await?.pop();
        let detail = "The log has no such call. It may be past log_retention.";
        let call = call.ok_or_else(|| ProblemType::NotFound.because(detail))?;

        let AuditEntry { approval_id, attempt_id, delegation_id, tool, time, .. } = &call.entry;
        let coverage = Coverage::of(&self.ledger).await?;
        let mut verdicts = Vec::new();
        if !approval_id.is_empty() {
            verdicts =
                self.follow_ups(FacetKind::Approval.named(approval_id), Time(0), coverage).await?;
        }
        let mut reports = Vec::new();
        if !attempt_id.is_empty() {
            let is_retry = !call.entry.decision_id.is_empty();
            let since = if is_retry { Time(0) } else { *time - CLOCK_SKEW };
            reports =
                self.follow_ups(FacetKind::Attempt.named(attempt_id), since, coverage).await?;
            // Another backend may have chosen the same id.
            reports.retain(|report| report.tool == *tool);
        }
        let task = self.task(auditor, delegation_id).await?;
        Ok(CallStory { call, verdicts, reports, task, coverage })
    }

    async fn follow_ups(
        &self,
        facet: Facet,
        since: Time,
        coverage: Coverage,
    ) -> Result<Vec<AuditEntry>, Problem> {
        let search = Search {
            facets: vec![facet],
            times: since..Time::NEVER,
            order: Order::OldestFirst,
            after: 0,
            size: MAX_FOLLOW_UPS,
        };
        Ok(search.run(&self.ledger, coverage).await?.items)
    }

    /// `None` if there is no such delegation, or no longer.
    pub async fn task(
        &self,
        _auditor: &Caller<Auditor>,
        id: &str,
    ) -> Result<Option<ListedDelegation>, Problem> {
        let rows = self.ledger.read([Read::Delegation(id.to_owned())]).await?;
        let Some(delegation) = rows.delegation else { return Ok(None) };
        let rows = self.ledger.read([Read::Revocations(delegation.subjects().into())]).await?;
        let status = DelegationStatus::of(&delegation, &rows.revocations, self.clock.now());
        Ok(Some(ListedDelegation { delegation, status }))
    }

    /// Those of these entries that the log still has, by their ids.
    pub async fn entries(
        &self,
        _auditor: &Caller<Auditor>,
        ids: &[String],
    ) -> Result<HashMap<String, AuditEntry>, Problem> {
        let entries = self.ledger.entries(ids).await?;
        Ok(entries.into_iter().map(|entry| (entry.id.clone(), entry)).collect())
    }

    /// At a backend that only observes, no policy narrows it.
    pub async fn reach<'a>(&self, auditor: &'a Caller<Auditor>) -> Vec<Reach<'a>> {
        /// About what asking the policies of one agent and one tool costs, as parsing would.
        const BYTES_PER_PAIR: usize = 256;
        let bundle = auditor.bundle();
        let is_observed = |tool: &Tool| {
            bundle.backends().get(&tool.backend).is_some_and(|it| it.mode == Mode::Observe)
        };
        let reach_of = |agent: &'a Arc<Agent>| {
            let can_call = |tool: &&Tool| {
                agent.reaches(tool) && (is_observed(tool) || bundle.could_allow(None, agent, tool))
            };
            Reach { agent, tools: bundle.tools().filter(can_call).collect() }
        };
        let weight = (bundle.agents.len() * bundle.tools().count() * BYTES_PER_PAIR).min(1 << 18);
        self.heavy_work
            .run("console", weight, || bundle.agents.values().map(reach_of).collect())
            .await
    }
}
