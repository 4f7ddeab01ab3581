//! Running several jobs of one user in one transaction, so that they share its round trips.
//!
//! The result is that of running them one after the other. The rows of all are loaded together,
//! each is decided on what the earlier ones changed, and all are committed together.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, future::join_all};

use super::{
    connection::Connection,
    execute,
    locks::{self, has_locked_wrong_user},
    log,
    unwritten::Unwritten,
};
use crate::{
    clock::Clock,
    ledger::{
        Error, Result,
        engine::Job,
        sql::Dialect,
        tables::{self, Writes},
    },
    model::Time,
    rules::{Change, Read, Rows},
};

/// A group shares one timeout, and holds its replies until its commit. So it ends early once it
/// has loaded and stored this much long text, or its jobs' further reads have taken this long.
const BYTES_PER_COMMIT: usize = 2 << 20;
const DECIDING_TIME: Duration = Duration::from_millis(50);

/// What became of a job in a group.
pub enum Fate {
    /// It has its reply, or its own error, unless the transaction fails.
    Decided(Result<()>),
    /// It has not run, since an earlier job changed what it loaded, or the group is full.
    Outdated,
    /// It has not run. It needs locks that the group does not hold, or a row is damaged.
    Alone,
}

/// One transaction for jobs that lock the same user, and nothing that users share.
pub struct Group<'a> {
    pub db: &'a Connection,
    pub clock: &'a dyn Clock,
    /// Their stored name.
    pub user: &'a [u8],
    pub max_entry_bytes: usize,
    /// Is shown each job's changes.
    pub observer: &'a (dyn Fn(&[Change]) + Sync),
}

/// What a group's transaction has come to.
struct Progress {
    now: Time,
    unwritten: Unwritten,
    /// Those that have not been sent yet.
    writes: Writes,
    bytes: usize,
    /// Since the first job began to be decided.
    started: Option<Instant>,
}

impl Progress {
    fn is_full(&self) -> bool {
        self.bytes >= BYTES_PER_COMMIT
            || self.started.is_some_and(|it| it.elapsed() > DECIDING_TIME)
    }
}

impl Group<'_> {
    /// Adds a fate for each job that it gets to. After an error the connection must be dropped.
    pub async fn run(&self, jobs: &mut [&mut dyn Job], fates: &mut Vec<Fate>) -> Result<()> {
        let locks: Vec<_> = jobs.iter().flat_map(|job| job.locks()).collect();
        let mut locks = locks::in_order(&locks, Some(self.user));
        locks.dedup();
        let now = locks::begin(self.db, &locks, self.clock).await?.boxed().shared();

        let reads: Vec<Vec<Read>> = jobs.iter().map(|job| job.reads()).collect();
        let mut unwritten = Unwritten::default();
        let missing = unwritten.missing(reads.iter().flatten());
        let shared = self.load(missing.clone(), now.clone());
        let own = join_all(reads.iter().map(|reads| self.load(own_reads(reads), now.clone())));
        let (now, shared, own) = tokio::join!(biased; now, shared, own);
        let now = now?;
        // One at a time, only the jobs that read the damaged row fail.
        if let Err(Error::MalformedRow(_)) = shared {
            self.db.batch_execute("ROLLBACK").await?;
            fates.resize_with(jobs.len(), || Fate::Alone);
            return Ok(());
        }
        unwritten.found(missing, shared?);
        // A query that fails ends the whole transaction, but a damaged row only its own job.
        let mut errors = own.iter().filter_map(|rows| rows.as_ref().err());
        if let Some(error) = errors.find(|error| !matches!(error, Error::MalformedRow(_))) {
            return Err(error.clone());
        }

        let mut progress =
            Progress { now, unwritten, writes: Writes::default(), bytes: 0, started: None };
        for ((job, reads), rows) in jobs.iter_mut().zip(reads).zip(own) {
            fates.push(match rows {
                Ok(rows) => self.decide(*job, &reads, rows, &mut progress).await?,
                Err(damaged) => Fate::Decided(Err(damaged)),
            });
        }
        let Progress { unwritten, mut writes, .. } = progress;
        writes.append(self.writes(unwritten.into_changes())?);
        writes.statements.extend(log::append(&writes.log));
        execute::commit(self.db, &writes.statements, now).await
    }

    /// The error is one that ends the transaction.
    async fn decide(
        &self,
        job: &mut dyn Job,
        reads: &[Read],
        mut rows: Rows,
        progress: &mut Progress,
    ) -> Result<Fate> {
        if progress.is_full() || reads.iter().any(|read| progress.unwritten.outdates(read, &rows)) {
            return Ok(Fate::Outdated);
        }
        progress.started.get_or_insert_with(Instant::now);
        progress.unwritten.fill(reads, &mut rows);
        if has_locked_wrong_user(&job.locks(), Some(self.user), &rows)
            || !job.further_locks(&rows).is_empty()
        {
            return Ok(Fate::Alone);
        }
        let now = progress.now;
        let further = match job.further_reads(&rows, now) {
            Ok(further) => further,
            Err(error) => return Ok(Fate::Decided(Err(error))),
        };
        match self.load_further(&further, &mut rows, progress).await {
            Err(damaged @ Error::MalformedRow(_)) => return Ok(Fate::Decided(Err(damaged))),
            loaded => loaded?,
        }
        progress.bytes += rows.long_text_bytes();

        let changes = match job.decide(rows, now) {
            Ok(changes) => changes,
            Err(error) => return Ok(Fate::Decided(Err(error))),
        };
        (self.observer)(&changes);
        for change in &changes {
            if let Change::UpdateRecord { record, .. } = change {
                progress.bytes += record.result_bytes();
            }
        }
        let changes = changes.into_iter().filter_map(|it| progress.unwritten.note(it, now));
        progress.writes.append(self.writes(changes.collect())?);
        Ok(Fate::Decided(Ok(())))
    }

    /// A job that has named further reads cannot be put off, so the database is brought up to date
    /// for them.
    async fn load_further(
        &self,
        reads: &[Read],
        rows: &mut Rows,
        progress: &mut Progress,
    ) -> Result<()> {
        let now = progress.now;
        let own = own_reads(reads);
        if !own.is_empty() {
            let mut writes = std::mem::take(&mut progress.writes);
            writes.statements.extend(log::append(&writes.log));
            execute::write_all(self.db, &writes.statements, now).await?;
        }
        // One after the other, or a damaged row in one could hide that the other ended the
        // transaction.
        let selects = tables::selects(Dialect::Postgres, own);
        execute::load(self.db, selects, async { Ok(now) }, rows).await?;
        let missing = progress.unwritten.missing(reads.iter());
        let shared = self.load(missing.clone(), async { Ok(now) }).await?;
        progress.unwritten.found(missing, shared);
        progress.unwritten.fill(reads, rows);
        Ok(())
    }

    async fn load(
        &self,
        reads: Vec<Read>,
        now: impl Future<Output = Result<Time>>,
    ) -> Result<Rows> {
        let mut rows = Rows::default();
        execute::load(self.db, tables::selects(Dialect::Postgres, reads), now, &mut rows).await?;
        Ok(rows)
    }

    fn writes(&self, changes: Vec<Change>) -> Result<Writes> {
        tables::writes(Dialect::Postgres, changes, self.max_entry_bytes)
    }
}

fn own_reads(reads: &[Read]) -> Vec<Read> {
    reads.iter().filter(|read| !Unwritten::keeps(read)).cloned().collect()
}
