//! The engine for replicas. A transaction takes only the locks that its rule names, so different
//! users seldom wait for each other.

mod address;
mod connection;
mod execute;
mod group;
mod locks;
mod log;
mod migrate;
mod offline;
mod parameters;
mod password_file;
mod pool;
mod queue;
mod security;
mod sweep;
mod transaction;
mod unwritten;

use std::sync::Arc;

use async_trait::async_trait;

use tokio::sync::RwLock;

pub use address::Address;
pub use offline::OfflinePostgres;

use super::{
    Error, LatestCalls, LogFilter, LogPage, Page, Result, Retention,
    engine::{Engine, Job, Lane, Settings},
    sql::{Dialect, Row, Select, Statement},
};
use crate::{
    clock::Clock,
    model::{Time, text::with_causes},
    rules::Rows,
};
use connection::{Connector, Planning};
use pool::{Pool, with_connection};
use transaction::Transactions;

const LISTING_CONNECTIONS: usize = 2;
const LOOKUP_CONNECTIONS: usize = 4;

/// A ledger in a PostgreSQL database.
pub struct Postgres {
    transactions: Arc<Transactions>,
    /// Apart, so that neither a queue of writes nor a long search keeps a replica from following
    /// revocations.
    lookups: Pool,
    listings: Pool,
    /// Each job under way holds a share of this, so that closing can wait for them.
    running: Arc<RwLock<()>>,
    clock: Arc<dyn Clock>,
}

impl Postgres {
    pub async fn open(
        address: &Address,
        settings: Settings,
        clock: Arc<dyn Clock>,
    ) -> Result<Self> {
        let for_writers = Connector::new(address, Planning::ByKey, settings.timeout)?;
        for_writers.refuse_pooler().await?;
        let lookups = Pool::new(for_writers.sibling(Planning::ByKey), LOOKUP_CONNECTIONS)?;
        let listings = Pool::new(for_writers.sibling(Planning::Usual), LISTING_CONNECTIONS)?;
        let writers = Pool::new(for_writers, settings.connections)?.watched_through(&lookups);
        with_connection!(writers, |db| migrate::migrate(db));
        let transactions = Arc::new(Transactions::new(writers, Arc::clone(&clock), settings));
        Ok(Self { transactions, lookups, listings, running: Arc::default(), clock })
    }
}

#[async_trait]
impl Engine for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn submit(&self, job: Box<dyn Job>) -> Result<()> {
        let transactions = Arc::clone(&self.transactions);
        let running = Arc::clone(&self.running).read_owned().await;
        // In a task of its own, since the caller may hang up at any moment.
        tokio::spawn(async move {
            transactions.run(job).await;
            drop(running);
        });
        Ok(())
    }

    async fn read(&self, selects: Vec<Select>, now: Time) -> Result<Rows> {
        let mut rows = Rows::default();
        let now = async move { Ok(now) };
        with_connection!(self.lookups, |db| execute::load(db, selects, now, &mut rows));
        Ok(rows)
    }

    async fn list(&self, lane: Lane, statement: Statement, now: Time) -> Result<Vec<Row>> {
        let pool = match lane {
            Lane::Lookups => &self.lookups,
            Lane::Listings => &self.listings,
        };
        Ok(with_connection!(pool, |db| execute::query(db, &statement, now)))
    }

    async fn log(&self, filter: LogFilter, page: Page) -> Result<LogPage> {
        Ok(with_connection!(self.listings, |db| log::search(db, &filter, page)))
    }

    async fn log_end(&self) -> Result<i64> {
        Ok(with_connection!(self.listings, |db| log::settled_end(db)))
    }

    async fn log_tail(&self, filter: LogFilter, count: usize) -> Result<i64> {
        Ok(with_connection!(self.listings, |db| log::tail(db, &filter, count)))
    }

    async fn latest_calls(&self, id: String, since: Time, page: Page) -> Result<LatestCalls> {
        Ok(with_connection!(self.listings, |db| log::latest_calls(db, &id, since, page)))
    }

    async fn sweep(&self, retention: Retention) -> Result<bool> {
        let writers = &self.transactions.pool;
        Ok(with_connection!(writers, |db| sweep::sweep(db, retention, &*self.clock)))
    }

    async fn close(&self) {
        let _all = self.running.write().await;
        for pool in [&self.transactions.pool, &self.lookups, &self.listings] {
            pool.close();
        }
    }
}

/// Without the server's detail, which may quote what a row holds.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(match error.as_db_error() {
            Some(refusal) => format!("{} ({})", refusal.message(), refusal.code().code()),
            None => with_causes(&error),
        })
    }
}
