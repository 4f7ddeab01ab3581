//! A PostgreSQL ledger that is being copied out of or into.

use std::time::Duration;

use async_trait::async_trait;

use super::{
    address::Address,
    connection::{Connection, Connector, PRESENCE_LOCK, Planning, THIS_LEDGER},
    execute::{self, number},
    log,
    migrate::{holds_ledger, migrate},
};
use crate::{
    ledger::{
        Error, Result,
        offline::{End, Offline, ROWS_PER_BATCH},
        sql::{Dialect, Row},
        tables::{Writes, contents::Table},
    },
    model::Time,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The sessions of a server that has just stopped take a moment to end.
const LOCK_TRIES: usize = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(100);

/// One session, which keeps servers out for as long as it lasts.
pub struct OfflinePostgres {
    db: Connection,
    has_cursor: bool,
}

impl OfflinePostgres {
    pub async fn open(address: &Address, end: End) -> Result<Self> {
        let connector = Connector::new(address, Planning::Usual, CONNECT_TIMEOUT)?;
        connector.refuse_pooler().await?;
        let db = connector.connect().await?;
        // Each end waits for the other, for as long as that takes.
        let session = "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0;
                       SET synchronous_commit = on; SET application_name = 'perpro ledger copy'";
        db.batch_execute(session).await?;
        keep_servers_out(&db).await?;
        if end == End::Source && !holds_ledger(&db).await? {
            return Err(Error::Unusable("the database holds no ledger".into()));
        }
        migrate(&db).await?;
        db.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
        Ok(Self { db, has_cursor: false })
    }
}

#[async_trait]
impl Offline for OfflinePostgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn count(&mut self, table: &Table) -> Result<u64> {
        Ok(number(&self.db, &table.count_sql(Dialect::Postgres), &[]).await? as u64)
    }

    async fn next_rows(&mut self, table: &Table) -> Result<Vec<Row>> {
        if !self.has_cursor {
            let columns = table.columns(Dialect::Postgres);
            let name = Dialect::Postgres.table(table.name);
            let order = if table.is_ordered { "ORDER BY position" } else { "" };
            let declare = format!("DECLARE copied CURSOR FOR SELECT {columns} FROM {name} {order}");
            self.db.batch_execute(&declare).await?;
        }
        // Not cached, since its columns differ from table to table.
        let found = self.db.query(&format!("FETCH {ROWS_PER_BATCH} FROM copied"), &[]).await?;
        self.has_cursor = !found.is_empty();
        if !self.has_cursor {
            self.db.batch_execute("CLOSE copied").await?;
        }
        found.iter().map(execute::decode).collect()
    }

    async fn write(&mut self, mut writes: Writes) -> Result<()> {
        writes.statements.extend(log::append(&writes.log));
        execute::write_all(&self.db, &writes.statements, Time::default()).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(self.db.batch_execute("COMMIT").await?)
    }
}

async fn keep_servers_out(db: &Connection) -> Result<()> {
    // Servers of earlier releases take no lock, and are known by their name alone.
    let sql = format!(
        "SELECT count(*) WHERE pg_try_advisory_lock({PRESENCE_LOCK}, {THIS_LEDGER})
         AND NOT EXISTS (
             SELECT FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'perpro'
             AND pid NOT IN (SELECT pid FROM pg_locks
                             WHERE locktype = 'advisory' AND classid = {PRESENCE_LOCK}))"
    );
    for _ in 0..LOCK_TRIES {
        if number(db, &sql, &[]).await? > 0 {
            return Ok(());
        }
        tokio::time::sleep(LOCK_PAUSE).await;
    }
    Err(Error::InUse)
}
