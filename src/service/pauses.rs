//! Pausing and resuming, by an operator.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    callers::{Auditor, Caller, Operator},
    shared::{RevocationCache, Shared},
};
use crate::{
    bundle::Bundle,
    clock::Clock,
    ledger::{DelegationFilter, Ledger, Page},
    model::{Duration, Event, Problem, ProblemType, text::suggest},
    rules::{
        Read,
        pause::{Pause, PauseTarget, Resume, Scope, StartPause},
    },
};

const MAX_REASON_CHARS: usize = 500;
/// How many delegations are looked through for a name like a misspelt one.
const DELEGATIONS_FOR_ADVICE: usize = 5000;

/// Stops new calls, and lets them go on.
pub struct Pauses {
    clock: Arc<dyn Clock>,
    cache: Arc<RevocationCache>,
    ledger: Ledger,
}

impl Pauses {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            clock: Arc::clone(&shared.clock),
            cache: Arc::clone(&shared.revocation_cache),
            ledger: shared.ledger.clone(),
        }
    }

    /// It holds on this replica once this returns.
    pub async fn pause(
        &self,
        operator: &Caller<Operator>,
        target: PauseTarget,
        reason: String,
        length: Option<Duration>,
    ) -> Result<Pause, Problem> {
        if reason.chars().nth(MAX_REASON_CHARS).is_some() {
            let detail = format!("The reason is longer than {MAX_REASON_CHARS} characters.");
            return Err(ProblemType::InvalidRequest.because(detail));
        }
        if length.is_some_and(|length| length <= Duration(0) || length > Duration::LONGEST) {
            let detail = format!("A pause lasts above zero and at most {}.", Duration::LONGEST);
            return Err(ProblemType::InvalidRequest.because(detail));
        }
        self.check_exists(&target, operator.bundle()).await?;
        let entry = operator.signed_entry(Event::Pause, self.clock.now());
        let pause = self.ledger.run(StartPause { target, reason, length, entry }).await??;
        self.sync().await?;
        Ok(pause)
    }

    /// Returns the pauses that are left.
    pub async fn resume(
        &self,
        operator: &Caller<Operator>,
        target: PauseTarget,
    ) -> Result<Vec<Pause>, Problem> {
        let entry = operator.signed_entry(Event::Pause, self.clock.now());
        let left = self.ledger.run(Resume { target, entry }).await??;
        self.sync().await?;
        Ok(left)
    }

    /// The pauses that hold, oldest first.
    pub async fn list(&self, _auditor: &Caller<Auditor>) -> Result<Vec<Pause>, Problem> {
        let now = self.clock.now();
        let mut pauses = self.ledger.read([Read::Pauses]).await?.pauses;
        pauses.retain(|pause| pause.holds(now));
        pauses.sort_by_key(|pause| pause.since);
        Ok(pauses)
    }

    async fn sync(&self) -> Result<(), Problem> {
        self.cache.sync().await.map_err(|cause| {
            tracing::error!(%cause, "a changed pause was stored, but could not be read back");
            Problem::unavailable()
        })
    }

    /// A pause of a misspelt name would stop nothing, and look as if it did.
    async fn check_exists(&self, target: &PauseTarget, bundle: &Bundle) -> Result<(), Problem> {
        let known: BTreeSet<String> = match target.scope {
            Scope::All => return Ok(()),
            Scope::Backend => bundle.backends().keys().cloned().collect(),
            Scope::Tool => bundle.tools().map(|tool| tool.id.clone()).collect(),
            Scope::Agent => bundle.agents.keys().cloned().collect(),
            Scope::User => self.users_like(&target.name, bundle).await?,
        };
        if known.contains(&target.name) {
            return Ok(());
        }
        let advice = suggest(&target.name, known.iter().map(String::as_str));
        let detail = format!(
            "The server does not know {}, so nothing was paused; {advice}",
            target.describe()
        );
        Err(ProblemType::NotFound.because(detail))
    }

    /// The user, if they have a stored delegation. Otherwise many others.
    async fn users_like(&self, name: &str, bundle: &Bundle) -> Result<BTreeSet<String>, Problem> {
        let own = DelegationFilter { user: name.to_owned(), ..DelegationFilter::default() };
        let mut found = self.ledger.delegations(own, Page { after: 0, size: 1 }).await?;
        if found.is_empty() {
            let live =
                DelegationFilter { ending_after: self.clock.now(), ..DelegationFilter::default() };
            found = self
                .ledger
                .delegations(live, Page { after: 0, size: DELEGATIONS_FOR_ADVICE })
                .await?;
        }
        let listed = bundle.policies.listed_users().map(str::to_owned);
        Ok(found.into_iter().map(|it| it.item.user).chain(listed).collect())
    }
}
