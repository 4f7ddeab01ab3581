//! The embedded engine: one thread writes and commits in groups, and a few connections read beside
//! it.

mod backlog;
mod backup;
mod execute;
mod log;
mod new_file;
mod offline;
mod open;
mod readers;
mod sweep;
mod writer;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

pub use backup::back_up;
pub use offline::OfflineSqlite;

use super::{
    Error, LatestCalls, LogFilter, LogPage, Page, Result, Retention,
    engine::{Engine, Job, Lane, Settings},
    sql::{Dialect, Row, Select, Statement},
};
use crate::{clock::Clock, model::Time, policy::STACK_BYTES, rules::Rows};
use readers::Readers;
use writer::{QUEUED_JOBS, Work, Writer};

/// A ledger in a SQLite file.
pub struct Sqlite {
    writer: mpsc::Sender<Work>,
    lookups: Readers,
    listings: Readers,
}

impl Sqlite {
    pub fn open(path: &Path, settings: Settings, clock: Arc<dyn Clock>) -> Result<Self> {
        let (connection, lock) = open::for_writing(path)?;
        let lookups = Readers::open(path)?;
        let listings = Readers::open(path)?;
        let (sender, queue) = mpsc::channel(QUEUED_JOBS);
        let writer = Writer::new(connection, lock, clock, settings.max_entry_bytes);
        // Policies that read a history are judged on this thread.
        let thread = std::thread::Builder::new().name("ledger".into()).stack_size(STACK_BYTES);
        thread.spawn(move || writer.run(queue))?;
        Ok(Self { writer: sender, lookups, listings })
    }

    async fn send(&self, work: Work) -> Result<()> {
        self.writer.send(work).await.map_err(|_| Error::Closed)
    }
}

#[async_trait]
impl Engine for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn submit(&self, job: Box<dyn Job>) -> Result<()> {
        self.send(Work::Job(job)).await
    }

    async fn read(&self, selects: Vec<Select>, now: Time) -> Result<Rows> {
        let load = move |db: &rusqlite::Connection| {
            let mut rows = Rows::default();
            execute::load(db, selects, now, &mut rows)?;
            Ok(rows)
        };
        self.lookups.run(load).await
    }

    async fn list(&self, lane: Lane, statement: Statement, now: Time) -> Result<Vec<Row>> {
        let readers = match lane {
            Lane::Lookups => &self.lookups,
            Lane::Listings => &self.listings,
        };
        readers.run(move |db| execute::query(db, &statement, now)).await
    }

    async fn log(&self, filter: LogFilter, page: Page) -> Result<LogPage> {
        self.listings.run(move |db| log::search(db, &filter, page)).await
    }

    async fn log_end(&self) -> Result<i64> {
        self.listings.run(log::settled_end).await
    }

    async fn log_tail(&self, filter: LogFilter, count: usize) -> Result<i64> {
        self.listings.run(move |db| log::tail(db, &filter, count)).await
    }

    async fn latest_calls(
        &self,
        delegation_id: String,
        since: Time,
        page: Page,
    ) -> Result<LatestCalls> {
        self.listings.run(move |db| log::latest_calls(db, &delegation_id, since, page)).await
    }

    async fn sweep(&self, retention: Retention) -> Result<bool> {
        let (waiter, reply) = oneshot::channel();
        self.send(Work::Sweep(retention, waiter)).await?;
        reply.await.map_err(|_| Error::Closed)?
    }

    async fn close(&self) {
        // The last connection to close folds the write-ahead log into the file, and only the
        // writer's may.
        self.lookups.close().await;
        self.listings.close().await;
        let (waiter, closed) = oneshot::channel();
        if self.send(Work::Close(waiter)).await.is_ok() {
            let _ = closed.await;
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Database(error.to_string())
    }
}

#[cfg(test)]
mod record_tests;
#[cfg(test)]
mod task_call_tests;
