//! This process's copy of what every call checks: revocations, pauses and signing keys. It follows
//! the ledger, so that no call has to ask it.

use std::{
    collections::VecDeque,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    identity::{Keyring, Sealer},
    ledger::{self, Ledger, Listed, Page},
    model::{self, Time},
    rules::{
        Read,
        pause::PauseSet,
        revocation::{Revocation, RevocationSet},
    },
};

/// Past this, a revocation may have gone unseen for too long.
const MAX_SILENCE: Duration = Duration::from_secs(5);
const REVOCATIONS_PER_READ: usize = 1000;
const TRAIL_LENGTH: usize = 16;
/// How long an expired revocation is kept, since a request checks its token as of its arrival.
const KEPT_AFTER_EXPIRY: model::Duration = model::Duration::minutes(60);

/// The revocations, pauses and signing keys in force, as of the last reading of the ledger.
pub struct RevocationCache {
    ledger: Ledger,
    sealer: Arc<Sealer>,
    keys: ArcSwap<Keyring>,
    pauses: ArcSwap<PauseSet>,
    state: RwLock<State>,
    /// The last revocations read. Held while reading, so that an older view never replaces a newer.
    trail: Mutex<VecDeque<Listed<Revocation>>>,
}

#[derive(Default)]
struct State {
    revocations: RevocationSet,
    /// When the last whole reading began.
    synced: Option<Instant>,
}

/// Why the cache could not be brought up to date.
#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
    #[error("{0}")]
    UnusableKey(String),
}

/// The ledger has been silent for too long for the cache to be trusted.
pub struct Stale;

impl RevocationCache {
    pub fn new(ledger: Ledger, sealer: Arc<Sealer>) -> Self {
        Self {
            ledger,
            sealer,
            keys: ArcSwap::default(),
            pauses: ArcSwap::default(),
            state: RwLock::default(),
            trail: Mutex::default(),
        }
    }

    pub fn keys(&self) -> Arc<Keyring> {
        self.keys.load_full()
    }

    /// They are as fresh as the revocations, which every call looks at first.
    pub fn pauses(&self) -> Guard<Arc<PauseSet>> {
        self.pauses.load()
    }

    pub fn is_fresh(&self) -> bool {
        self.read().is_fresh()
    }

    /// Looks at the revocations, unless they may be out of date.
    pub fn look<T>(&self, look: impl FnOnce(&RevocationSet) -> T) -> Result<T, Stale> {
        let state = self.read();
        if state.is_fresh() { Ok(look(&state.revocations)) } else { Err(Stale) }
    }

    pub fn add(&self, revocation: Revocation) {
        self.write().revocations.add(revocation);
    }

    pub fn forget_expired(&self, now: Time) {
        self.write().revocations.forget_expired(now - KEPT_AFTER_EXPIRY);
    }

    /// Learns all that was committed before the call. Callers that wait together share one reading.
    pub async fn sync(&self) -> Result<(), SyncError> {
        let asked = Instant::now();
        let mut trail = self.trail.lock().await;
        if self.read().synced.is_some_and(|synced| asked < synced) {
            return Ok(());
        }
        let started = Instant::now();
        self.read_revocations(&mut trail).await?;
        let rows = self.ledger.read([Read::Keys, Read::Pauses]).await?;
        self.pauses.store(Arc::new(PauseSet::new(rows.pauses)));
        let updated =
            self.keys().updated(&rows.keys, &self.sealer).map_err(SyncError::UnusableKey)?;
        if let Some(keys) = updated {
            self.keys.store(Arc::new(keys));
        }
        self.write().synced = Some(started);
        Ok(())
    }

    /// Reads on from the last revocation that the ledger still holds in the same place. After a
    /// failover or a restore, it may have lost some, and given their positions to others.
    async fn read_revocations(
        &self,
        trail: &mut VecDeque<Listed<Revocation>>,
    ) -> ledger::Result<()> {
        let mut missing = Vec::new();
        loop {
            let after = trail.back().map_or(0, |last| last.position - 1);
            let found = self.ledger.revocations(Page { after, size: REVOCATIONS_PER_READ }).await?;
            if trail.back().is_some_and(|last| found.first() != Some(last)) {
                missing.extend(trail.pop_back().map(|last| last.item));
                continue;
            }
            let is_last = found.len() < REVOCATIONS_PER_READ;
            for listed in found.into_iter().skip(trail.len().min(1)) {
                // Revoking a subject again moves its row.
                missing.retain(|old| old.subject != listed.item.subject);
                self.add(listed.item.clone());
                trail.push_back(listed);
            }
            trail.drain(..trail.len().saturating_sub(TRAIL_LENGTH));
            if is_last {
                break;
            }
        }
        if missing.iter().any(|old| self.read().revocations.has(&old.subject)) {
            tracing::error!(
                "the ledger went back, and has lost revocations; they hold here only until a \
                 restart, so make them again"
            );
        }
        Ok(())
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_fresh(&self) -> bool {
        self.synced.is_some_and(|synced| synced.elapsed() < MAX_SILENCE)
    }
}
