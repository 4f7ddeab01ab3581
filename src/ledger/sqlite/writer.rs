//! The one writer. Jobs that arrive together share a commit, and so a wait for the disk.

use std::{
    collections::VecDeque,
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use super::{
    backlog::Backlog,
    execute,
    open::BUSY_TIMEOUT,
    sweep::{Swept, sweep},
};
use crate::{
    clock::Clock,
    ledger::{Result, Retention, engine::Job, sql::Dialect, tables},
    model::Time,
    rules::Rows,
};

/// This many jobs can wait in the channel, and as many in the backlog.
pub const QUEUED_JOBS: usize = 1024;
/// How often the writer looks for new jobs while all that wait are paused.
const PAUSED_POLL: Duration = Duration::from_micros(500);
/// Replies are held until their commit, so a group ends early once it has loaded this much.
const LOADED_BYTES_PER_COMMIT: usize = 8 << 20;
/// Every job waits for a checkpoint, which takes longer the more it covers. Under light load there
/// is time for short ones, each after this many commits.
const COMMITS_PER_SHORT_CHECKPOINT: usize = 100;
/// The load is light if those commits had at most this many jobs each, on average.
const JOBS_PER_LIGHT_COMMIT: usize = 3;

/// What the writer can be asked to do.
pub enum Work {
    Job(Box<dyn Job>),
    Sweep(Retention, oneshot::Sender<Result<bool>>),
    Close(oneshot::Sender<()>),
}

/// The only connection that writes, run on a thread of its own.
pub struct Writer {
    db: Connection,
    _lock: File,
    clock: Arc<dyn Clock>,
    max_entry_bytes: usize,
    /// Erased arguments and keys linger in the write-ahead log until it is emptied.
    has_erased: bool,
    /// The commits since a short checkpoint was last considered, and their jobs.
    recent_commits: usize,
    recent_jobs: usize,
}

impl Writer {
    pub fn new(db: Connection, lock: File, clock: Arc<dyn Clock>, max_entry_bytes: usize) -> Self {
        Self {
            db,
            _lock: lock,
            clock,
            max_entry_bytes,
            has_erased: true,
            recent_commits: 0,
            recent_jobs: 0,
        }
    }

    pub fn run(mut self, mut queue: mpsc::Receiver<Work>) {
        let mut backlog = Backlog::default();
        let mut closing = None;
        while closing.is_none() || !backlog.is_empty() {
            let mut arrived = Vec::new();
            if backlog.is_empty() {
                let Some(work) = queue.blocking_recv() else { return };
                arrived.push(work);
            }
            let room = QUEUED_JOBS.saturating_sub(backlog.len());
            arrived.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
            for work in arrived {
                match work {
                    Work::Job(job) => backlog.add(job, Instant::now()),
                    Work::Sweep(retention, waiter) => _ = waiter.send(self.sweep(retention)),
                    Work::Close(waiter) => closing = Some(waiter),
                }
            }
            let mut group = backlog.next_group(Instant::now());
            if group.is_empty() && !backlog.is_empty() {
                std::thread::sleep(PAUSED_POLL);
            }
            while !group.is_empty() {
                self.run_group(&mut group);
            }
            if backlog.is_empty() && queue.is_empty() {
                self.use_lull();
            }
        }
        drop(self);
        if let Some(waiter) = closing {
            let _ = waiter.send(());
        }
    }

    /// Commits some of the first jobs together, and finishes them. A failed write fails them all.
    fn run_group(&mut self, jobs: &mut VecDeque<Box<dyn Job>>) {
        let mut own_results = Vec::new();
        let committed = self.commit(jobs, &mut own_results);
        if committed.is_err() {
            own_results.resize(jobs.len(), Ok(()));
        }
        self.recent_commits += 1;
        self.recent_jobs += own_results.len();
        for (job, own_result) in jobs.drain(..own_results.len()).zip(own_results) {
            job.finish(own_result.and(committed.clone()));
        }
    }

    /// Adds to `own_results` for each job that it takes. One that fails before it writes fails
    /// alone.
    fn commit(
        &mut self,
        jobs: &mut VecDeque<Box<dyn Job>>,
        own_results: &mut Vec<Result<()>>,
    ) -> Result<()> {
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Read once the lock is held, since waiting for it may take longer than a lease.
        let now = self.clock.now();
        let mut loaded_bytes = 0;
        for job in jobs {
            let decided = load(&transaction, job.as_mut(), now).and_then(|rows| {
                loaded_bytes += rows.long_text_bytes();
                tables::writes(Dialect::Sqlite, job.decide(rows, now)?, self.max_entry_bytes)
            });
            match decided {
                Ok(writes) => {
                    self.has_erased |= writes.statements.iter().any(|write| write.erases);
                    execute::apply(&transaction, &writes, now)?;
                    own_results.push(Ok(()));
                }
                // Some errors make SQLite roll back by itself; later jobs would then commit one
                // statement at a time.
                Err(error) if transaction.is_autocommit() => return Err(error),
                Err(error) => own_results.push(Err(error)),
            }
            if loaded_bytes >= LOADED_BYTES_PER_COMMIT {
                break;
            }
        }
        Ok(transaction.commit()?)
    }

    /// Makes a short checkpoint, if one is due.
    fn use_lull(&mut self) {
        if self.recent_commits < COMMITS_PER_SHORT_CHECKPOINT {
            return;
        }
        if self.recent_jobs <= self.recent_commits * JOBS_PER_LIGHT_COMMIT {
            // If it fails, the commits stay in the write-ahead log, where they are as safe.
            let _ = self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        self.recent_commits = 0;
        self.recent_jobs = 0;
    }

    fn sweep(&mut self, retention: Retention) -> Result<bool> {
        let now = self.clock.now();
        let mut swept = Swept::default();
        if !self.clock.has_just_jumped() {
            let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            swept = sweep(&transaction, retention, now)?;
            transaction.commit()?;
        }
        if self.has_erased || swept.erased {
            // A reader in the way is no reason to hold up decisions: the next sweep tries again.
            self.db.busy_timeout(Duration::ZERO)?;
            let was_blocked =
                self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            self.db.busy_timeout(BUSY_TIMEOUT)?;
            self.has_erased = was_blocked.unwrap_or(true);
        }
        Ok(swept.more)
    }
}

fn load(db: &Connection, job: &mut dyn Job, now: Time) -> Result<Rows> {
    let mut rows = Rows::default();
    execute::load(db, tables::selects(Dialect::Sqlite, job.reads()), now, &mut rows)?;
    let further = tables::selects(Dialect::Sqlite, job.further_reads(&rows, now)?);
    execute::load(db, further, now, &mut rows)?;
    Ok(rows)
}
