//! Listing delegations for operators.

use std::sync::Arc;

use super::{
    Paged,
    callers::{Auditor, Caller},
    shared::Shared,
};
use crate::{
    clock::Clock,
    ledger::{DelegationFilter, Ledger, Page},
    model::{Problem, Time},
    rules::{Read, delegation::Delegation, revocation::Revocation},
};

/// Which delegations to list. An empty `user` or `agent` matches any.
pub struct DelegationQuery {
    pub user: String,
    pub agent: String,
    /// Also list those that are revoked or have ended.
    pub include_ended: bool,
    pub page: Page,
}

/// A delegation, with where it stands.
pub struct ListedDelegation {
    pub delegation: Delegation,
    pub status: DelegationStatus,
}

/// Whether a delegation can still be used, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DelegationStatus {
    Live,
    Revoked,
    Ended,
}

impl DelegationStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Revoked => "revoked",
            Self::Ended => "ended",
        }
    }

    pub(super) fn of(delegation: &Delegation, revocations: &[Revocation], now: Time) -> Self {
        let subjects = delegation.subjects();
        let cut_it_short = |revocation: &Revocation| {
            subjects.contains(&revocation.subject)
                && revocation.ends(delegation.created)
                && revocation.at < delegation.ends
        };
        if revocations.iter().any(cut_it_short) {
            Self::Revoked
        } else if delegation.ends <= now {
            Self::Ended
        } else {
            Self::Live
        }
    }
}

/// Shows operators the delegations.
pub struct Delegations {
    clock: Arc<dyn Clock>,
    ledger: Ledger,
}

impl Delegations {
    pub(super) fn new(shared: &Shared) -> Self {
        Self { clock: Arc::clone(&shared.clock), ledger: shared.ledger.clone() }
    }

    pub async fn list(
        &self,
        _auditor: &Caller<Auditor>,
        query: DelegationQuery,
    ) -> Result<Paged<ListedDelegation>, Problem> {
        let DelegationQuery { user, agent, include_ended, page } = query;
        let now = self.clock.now();
        let ending_after = if include_ended { Time(0) } else { now };
        let filter = DelegationFilter { user, agent, ending_after };
        let found = Paged::of(self.ledger.delegations(filter, page).await?, page);

        // From the ledger, which remembers a revocation for as long as it does the delegation.
        let subjects = found.items.iter().flat_map(Delegation::subjects).collect();
        let revocations = self.ledger.read([Read::Revocations(subjects)]).await?.revocations;
        let mut items = Vec::new();
        for delegation in found.items {
            let status = DelegationStatus::of(&delegation, &revocations, now);
            if include_ended || status == DelegationStatus::Live {
                items.push(ListedDelegation { delegation, status });
            }
        }
        Ok(Paged { items, next: found.next })
    }
}
