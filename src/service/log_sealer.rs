//! The task that seals the log, and removes its ranges once they have expired. No call waits for
//! it. Any number of replicas can run it: the one that stores a number first has it.

use std::{sync::Arc, time::Duration as StdDuration};

use tokio::time::sleep;

use super::shared::Shared;
use crate::{
    clock::Clock,
    ledger::{Ledger, Listed, Page, Result},
    model::{Duration, Time},
    rules::{
        Read,
        checkpoint::{AddCheckpoint, NewCheckpoint, StoredCheckpoint, TellTime},
    },
    seal::{Checkpoint, Heading, RangeHash, SealKey, export_line, hash_of},
    telemetry::Metrics,
};

/// A range is at most one page of the log, so that an export can send it whole.
pub const ENTRIES_PER_RANGE: usize = 1000;
const RANGES_PER_REMOVAL: usize = 500;
const INTERVAL: StdDuration = StdDuration::from_secs(1);

/// Makes checkpoints.
#[derive(Clone)]
pub struct LogSealer {
    key: Arc<SealKey>,
    /// When this server started, which is when sealing began if there is no checkpoint yet.
    started: Time,
    retention: Duration,
    clock: Arc<dyn Clock>,
    ledger: Ledger,
    metrics: Arc<Metrics>,
}

impl LogSealer {
    pub fn new(shared: &Shared, key: SealKey, started: Time) -> Self {
        Self {
            key: Arc::new(key),
            started,
            retention: shared.config.log_retention,
            clock: Arc::clone(&shared.clock),
            ledger: shared.ledger.clone(),
            metrics: Arc::clone(&shared.metrics),
        }
    }

    pub async fn run(&self) {
        loop {
            if let Err(error) = self.catch_up().await {
                tracing::error!(cause = %error, "the log could not be sealed; trying again");
            }
            sleep(INTERVAL).await;
        }
    }

    /// Returns once all that was settled when it last looked is sealed.
    pub async fn catch_up(&self) -> Result<()> {
        while self.step().await? {}
        self.metrics.sealed_at.set(self.clock.now().seconds());
        Ok(())
    }

    /// Makes at most one checkpoint. True if there is more to do.
    async fn step(&self) -> Result<bool> {
        let last = self.ledger.read([Read::LastCheckpoint]).await?.last_checkpoint;
        let start = last.as_ref().map_or(0, |last| last.log_end);
        let mut page =
            self.ledger.next_entries(Page { after: start, size: ENTRIES_PER_RANGE }).await?;
        let expiry = self.clock.now() - self.retention;
        let expired = self.expired_ranges(expiry, !page.entries.is_empty()).await?;
        if page.entries.is_empty() && expired.is_none() {
            return Ok(false);
        }
        let end = page.entries.last().map_or(start, |entry| entry.position);
        let repeats = self.ledger.repeated_entries(start, end).await?;
        page.entries.retain(|entry| !repeats.contains(&entry.position));

        let mut content = self.checkpoint(last.as_ref(), &page.entries);
        if let Some(expired) = &expired {
            content.removed = expired.number;
            content.expired = expiry;
        }
        let has_more = page.more || expired.is_some();
        let line = content.sign(&self.key);
        let checkpoint = NewCheckpoint { line, content, log_end: Some(end) };
        let is_stored = self.ledger.run(AddCheckpoint { checkpoint, repeats, expired }).await?;
        Ok(has_more || !is_stored)
    }

    fn checkpoint(
        &self,
        last: Option<&StoredCheckpoint>,
        entries: &[Listed<String>],
    ) -> Checkpoint {
        let now = self.clock.now();
        let mut hash = RangeHash::default();
        entries.iter().for_each(|entry| hash.add(&export_line(&entry.item)));
        let heading = |entry: Option<&Listed<String>>| {
            entry.and_then(|entry| Heading::of(&entry.item)).unwrap_or_default()
        };
        // Whoever can write to the ledger must not be able to make a range look old.
        let latest_before = match last {
            Some(last) => Checkpoint::read(&last.line, &self.key.public)
                .filter(|signed| signed.number == last.number)
                .map_or(now, |signed| signed.latest),
            None => Time(0),
        };
        let times = entries.iter().map(|entry| Heading::time_of(&entry.item).unwrap_or(now));
        let earlier = last.and_then(|last| Checkpoint::read_unchecked(&last.line));
        Checkpoint {
            number: last.map_or(0, |last| last.number).saturating_add(1),
            time: now,
            began: earlier.map_or(self.started, |earlier| earlier.began),
            latest: latest_before.max(times.max().unwrap_or_default().min(now)),
            previous: last.map(|last| hash_of(&export_line(&last.line))).unwrap_or_default(),
            entries: entries.len(),
            first_id: heading(entries.first()).id,
            last_id: heading(entries.last()).id,
            sha256: hash.finish(),
            removed: 0,
            expired: Time::default(),
            key_id: self.key.public.id.clone(),
        }
    }

    /// The last of the oldest ranges that have expired, as many as one transaction should remove.
    /// Ranges without entries go only along with other work, or each removal would lead to another.
    async fn expired_ranges(
        &self,
        expiry: Time,
        has_other_work: bool,
    ) -> Result<Option<StoredCheckpoint>> {
        let Some(horizon) = self.last_expired(expiry).await? else { return Ok(None) };
        let oldest = self.ledger.checkpoints(Page { after: 0, size: RANGES_PER_REMOVAL }).await?;
        let mut expired = Vec::new();
        let mut entries = 0_usize;
        for checkpoint in oldest.into_iter().take_while(|it| it.number <= horizon) {
            let content = Checkpoint::read_unchecked(&checkpoint.line);
            entries = entries.saturating_add(content.map_or(1, |it| it.entries));
            if entries > ENTRIES_PER_RANGE && !expired.is_empty() {
                break;
            }
            expired.push(checkpoint);
        }
        let is_due = has_other_work || entries > 0 || expired.len() == RANGES_PER_REMOVAL;
        Ok(expired.pop().filter(|_| is_due))
    }

    /// The number up to which ranges end by `expiry`. Only what this key signed is believed.
    async fn last_expired(&self, expiry: Time) -> Result<Option<i64>> {
        let key = &self.key.public;
        let found = self.ledger.checkpoint_until(&key.id, expiry).await?;
        let Some(signed) = found.and_then(|it| Checkpoint::read(&it.line, key)) else {
            return Ok(None);
        };
        // Both clocks must agree, since one that was wrong when this replica started is believed.
        let expiry = expiry.min(self.ledger.run(TellTime).await? - self.retention);
        let has_expired = signed.latest <= expiry && !self.clock.has_just_jumped();
        Ok(has_expired.then_some(signed.number))
    }
}
