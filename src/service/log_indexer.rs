//! The task that keeps the console's index up to date. No call waits for it.

use std::{sync::Arc, time::Duration as StdDuration};

use tokio::time::sleep;

use super::shared::Shared;
use crate::{
    clock::Clock,
    ledger::{Ledger, Order, Result},
    model::{Duration, Time},
    rules::{
        Read,
        activity::{AddSegment, SEGMENT_LENGTH, SegmentBuilder},
    },
};

const INTERVAL: StdDuration = StdDuration::from_millis(250);
/// Calls share this task's thread, so it reads only so many entries at a time.
const ENTRIES_PER_READ: usize = 256;

/// Adds each settled segment of the log to the index.
pub struct LogIndexer {
    retention: Duration,
    clock: Arc<dyn Clock>,
    ledger: Ledger,
}

impl LogIndexer {
    pub fn new(shared: &Shared) -> Self {
        Self {
            retention: shared.config.log_retention,
            clock: Arc::clone(&shared.clock),
            ledger: shared.ledger.clone(),
        }
    }

    pub async fn run(&self) {
        let mut last_added = 0;
        let mut is_failing = false;
        loop {
            let result = self.catch_up(&mut last_added).await;
            if let Err(error) = &result
                && !is_failing
            {
                tracing::error!(cause = %error, "the log could not be indexed; trying again");
            }
            is_failing = result.is_err();
            sleep(INTERVAL).await;
        }
    }

    /// `last_added` keeps it from going back to segments that expire as soon as they are added.
    pub async fn catch_up(&self, last_added: &mut i64) -> Result<()> {
        let log_end = self.ledger.log_end().await?;
        loop {
            let last = self.ledger.read([Read::LastSegment]).await?.last_segment.max(*last_added);
            let Some(next) = self.ledger.next_position(last * SEGMENT_LENGTH).await? else {
                return Ok(());
            };
            let number = (next - 1) / SEGMENT_LENGTH + 1;
            if log_end < number * SEGMENT_LENGTH {
                return Ok(());
            }
            self.add(number).await?;
            *last_added = number;
        }
    }

    async fn add(&self, number: i64) -> Result<()> {
        let positions = Vec::from_iter((number - 1) * SEGMENT_LENGTH + 1..=number * SEGMENT_LENGTH);
        let mut builder = SegmentBuilder::default();
        for some in positions.chunks(ENTRIES_PER_READ) {
            let always = Time(0)..Time::NEVER;
            for entry in self
                .ledger
                .entries_at(some.to_vec(), &always, Order::OldestFirst, some.len())
                .await?
            {
                builder.add(entry.position, &entry.item);
            }
        }
        let now = self.clock.now();
        let segment = builder.finish(number, now - self.retention, now);
        self.ledger.run(AddSegment(Box::new(segment))).await
    }
}
