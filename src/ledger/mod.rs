//! The ledger: all stored state, in SQLite or PostgreSQL.
//!
//! `tables` has the SQL for each kind of state, and an engine runs it. Neither holds a rule.

mod company;
mod copy;
mod engine;
mod error;
mod offline;
mod postgres;
mod query;
mod sql;
mod sqlite;
mod tables;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

pub use copy::{Copied, copy};
pub use engine::Settings;
pub use error::{Error, Result};
pub use query::{LatestCalls, Listed, LogFilter, LogPage, Page, Retention};
pub use sqlite::back_up;
pub use tables::{DelegationFilter, Order};

use crate::{
    clock::{Clock, new_id},
    files::Environment,
    model::Time,
    rules::{Change, Read, Rows, Rule, spending::Meter},
};
use engine::{Engine, Lane};
use sql::{Row, Statement};

/// Where the ledger is.
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<postgres::Address>),
}

impl Location {
    /// Reads the `ledger` setting. Paths are relative to `base`.
    pub fn parse(
        text: &str,
        base: &Path,
        environment: Environment<'_>,
    ) -> std::result::Result<Self, String> {
        match text.split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self::Postgres(Box::new(postgres::Address::parse(text, base, environment)?)))
            }
            Some(("sqlite", "" | "//" | ":memory:")) => {
                Err("the ledger needs a file, to outlive the process".into())
            }
            Some(("sqlite", path)) => {
                Ok(Self::Sqlite(base.join(path.strip_prefix("//").unwrap_or(path))))
            }
            _ => Err("the ledger is neither a SQLite file nor a PostgreSQL URL".into()),
        }
    }
}

/// Without a URL, which may hold a password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "the ledger {}", path.display()),
            Self::Postgres(_) => f.write_str("the ledger on PostgreSQL"),
        }
    }
}

/// An open ledger. Clones share it, and every wait for it has a deadline unless it says otherwise.
#[derive(Clone)]
pub struct Ledger {
    engine: Arc<dyn Engine>,
    clock: Arc<dyn Clock>,
    settings: Settings,
    /// The latest time in the log when it was opened.
    latest_at_open: Time,
    /// Whether a transaction has failed since [`Self::can_write`] last looked.
    is_failing: Arc<AtomicBool>,
}

impl Ledger {
    /// Opens the ledger, and migrates it if it is of an older format.
    pub async fn open(
        location: &Location,
        settings: Settings,
        clock: Arc<dyn Clock>,
    ) -> std::result::Result<Self, String> {
        let describe = |error| format!("cannot open {location}: {error}");
        let engine: Arc<dyn Engine> = match location {
            Location::Sqlite(path) => {
                let opened = sqlite::Sqlite::open(path, settings, Arc::clone(&clock));
                Arc::new(opened.map_err(describe)?)
            }
            Location::Postgres(address) => {
                let opened = postgres::Postgres::open(address, settings, Arc::clone(&clock));
                Arc::new(opened.await.map_err(describe)?)
            }
        };
        let mut ledger =
            Self { engine, clock, settings, latest_at_open: Time(0), is_failing: Arc::default() };
        let rows = ledger.read([Read::LatestEntryTime]).await.map_err(describe)?;
        ledger.latest_at_open = rows.latest_entry_time;
        Ok(ledger)
    }

    /// A time that the ledger had reached before this server started, whatever the clocks say now.
    pub fn latest_at_open(&self) -> Time {
        self.latest_at_open
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Runs a rule in a transaction. After an error its changes may still be made: all or none.
    pub async fn run<R: Rule>(&self, rule: R) -> Result<R::Reply> {
        self.run_holding(rule, ()).await
    }

    /// Runs a rule, and keeps `held` until its transaction is over. That may be after its caller
    /// has hung up, who must not get their share of the server back any sooner.
    pub async fn run_holding<R: Rule>(
        &self,
        rule: R,
        held: impl Send + 'static,
    ) -> Result<R::Reply> {
        let reply = self.in_time(self.submit(rule, held)).await;
        self.note_failure(reply)
    }

    /// Runs a rule that would be applied twice if it were retried while still queued.
    pub async fn run_without_deadline<R: Rule>(&self, rule: R) -> Result<R::Reply> {
        let reply = self.submit(rule, ()).await;
        self.note_failure(reply)
    }

    /// Whether transactions succeed. After one has failed, this tries a small write: that failure
    /// may have been the transaction's own, and a server without traffic would never find out.
    pub async fn can_write(&self) -> bool {
        if !self.is_failing.swap(false, Ordering::Relaxed) {
            return true;
        }
        let probe = Change::PutMeter { key: new_id(Time(0)), meter: Meter::default() };
        self.run(vec![probe]).await.is_ok()
    }

    /// Loads committed rows, outside any transaction.
    pub async fn read(&self, reads: impl Into<Vec<Read>>) -> Result<Rows> {
        let selects = tables::selects(self.engine.dialect(), reads.into());
        self.in_time(self.engine.read(selects, self.clock.now())).await
    }

    /// The log's entries after a cursor that match.
    pub async fn log(&self, filter: LogFilter, page: Page) -> Result<LogPage> {
        self.in_time(self.engine.log(filter, page)).await
    }

    /// The last position of the log before which no entry can still appear.
    pub async fn log_end(&self) -> Result<i64> {
        self.in_time(self.engine.log_end()).await
    }

    /// The next entries of every kind. It is empty only at the end, however long a gap is.
    pub async fn next_entries(&self, mut page: Page) -> Result<LogPage> {
        loop {
            let found = self.log(LogFilter::everything(), page).await?;
            if !found.entries.is_empty() || !found.more {
                return Ok(found);
            }
            page.after = found.cursor;
        }
    }

    /// The cursor that lies before the last `count` matching entries.
    pub async fn log_tail(&self, filter: LogFilter, count: usize) -> Result<i64> {
        self.in_time(self.engine.log_tail(filter, count)).await
    }

    /// A delegation's latest decisions before a position. None of them was made before `since`.
    pub async fn latest_calls(
        &self,
        delegation_id: &str,
        since: Time,
        page: Page,
    ) -> Result<LatestCalls> {
        self.in_time(self.engine.latest_calls(delegation_id.to_owned(), since, page)).await
    }

    /// Deletes one small batch of what has expired. True if more is left.
    pub async fn sweep(&self, retention: Retention) -> Result<bool> {
        self.in_time(self.engine.sweep(retention)).await
    }

    /// Finishes the accepted transactions, then lets go of the storage.
    pub async fn close(&self) {
        self.engine.close().await;
    }

    async fn submit<R: Rule>(&self, rule: R, held: impl Send + 'static) -> Result<R::Reply> {
        let (job, reply) = engine::job_of(rule, held);
        self.engine.submit(job).await?;
        reply.await.map_err(|_| Error::Dropped)?
    }

    /// Runs a table's listing, whose last column is each row's position.
    async fn list<T>(
        &self,
        lane: Lane,
        statement: Statement,
        decode: fn(&Row) -> Result<T>,
    ) -> Result<Vec<Listed<T>>> {
        let found = self.in_time(self.engine.list(lane, statement, self.clock.now())).await?;
        let listed = |row: &Row| Ok(Listed { position: row.position()?, item: decode(row)? });
        found.iter().map(listed).collect()
    }

    /// Runs a table's query whose rows need no positions.
    async fn find<T>(
        &self,
        lane: Lane,
        statement: Statement,
        decode: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let found = self.in_time(self.engine.list(lane, statement, self.clock.now())).await?;
        found.iter().map(decode).collect()
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = self.settings.timeout;
        tokio::time::timeout(timeout, work).await.map_err(|_| Error::Timeout(timeout))?
    }

    fn note_failure<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.is_failing.store(true, Ordering::Relaxed);
        }
        result
    }
}

#[cfg(test)]
mod tests;
