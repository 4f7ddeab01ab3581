//! Pools of connections that are safe to drop in the middle of their work.

use std::time::Duration;

use deadpool::managed::{self, Object, PoolError};
use tokio::{runtime::Handle, time::timeout};

use super::{
    connection::{Connection, Connector},
    execute::number,
};
use crate::ledger::{Error, Result};

/// How often the session of an abandoned connection is asked after.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);

/// A bounded number of connections. Clones share them.
#[derive(Clone)]
pub struct Pool {
    connections: managed::Pool<Connector>,
    /// For a pool that commits: another, through which its abandoned sessions are watched.
    watcher: Option<managed::Pool<Connector>>,
}

impl Pool {
    pub fn new(connector: Connector, size: usize) -> Result<Self> {
        let built = managed::Pool::builder(connector).max_size(size).build();
        let connections = built.map_err(|error| Error::Unusable(error.to_string()))?;
        Ok(Self { connections, watcher: None })
    }

    pub fn watched_through(self, other: &Self) -> Self {
        Self { watcher: Some(other.connections.clone()), ..self }
    }

    pub async fn borrow(&self) -> Result<Borrowed<'_>> {
        let connection = self.connections.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            _ => Error::Closed,
        })?;
        Ok(Borrowed { connection: Some(connection), pool: self })
    }

    /// Whether an open connection is idle, and fewer than half of all are in use.
    pub fn has_plenty(&self) -> bool {
        let status = self.connections.status();
        status.available > 0 && 2 * status.size.saturating_sub(status.available) < status.max_size
    }

    pub fn close(&self) {
        self.connections.close();
    }
}

/// A connection that goes back to its pool only after work that ran to its end. Otherwise it is
/// closed, since it may be in a transaction, or waiting on a server that will never answer.
pub struct Borrowed<'a> {
    connection: Option<Object<Connector>>,
    pool: &'a Pool,
}

impl Borrowed<'_> {
    pub fn get(&self) -> Result<&Connection> {
        self.connection.as_deref().ok_or(Error::Closed)
    }

    pub fn give_back(mut self) {
        self.connection = None;
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        match (self.pool.watcher.clone(), Handle::try_current()) {
            (Some(watcher), Ok(runtime)) => {
                drop(runtime.spawn(close_once_idle(connection, watcher)))
            }
            _ => drop(Object::take(connection)),
        }
    }
}

/// A commit that waits for a synchronous standby keeps its session even if the connection closes,
/// and cancelling it would make it visible unreplicated. So the connection keeps its place in the
/// pool until its session is idle or gone.
async fn close_once_idle(connection: Object<Connector>, watcher: managed::Pool<Connector>) {
    let watcher = Pool { connections: watcher, watcher: None };
    let seen_idle = async {
        while !watcher.connections.is_closed() {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if let Ok(Ok(false)) = timeout(WATCH_TIMEOUT, is_active(&watcher, connection.pid)).await
            {
                break;
            }
        }
    };
    tokio::select! {
        _ = connection.batch_execute("ROLLBACK") => {}
        () = seen_idle => {}
    }
    drop(Object::take(connection));
}

async fn is_active(pool: &Pool, pid: i32) -> Result<bool> {
    let sql = "SELECT count(*) FROM pg_stat_activity WHERE pid = $1 AND state = 'active'";
    let borrowed = pool.borrow().await?;
    let sessions = number(borrowed.get()?, sql, &[&pid]).await?;
    borrowed.give_back();
    Ok(sessions > 0)
}

/// Runs `$work` with `$db` bound to a connection from `$pool`. A macro, since the future of an
/// async closure cannot be required to be `Send`.
macro_rules! with_connection {
    ($pool:expr, |$db:ident| $work:expr) => {{
        let borrowed = $pool.borrow().await?;
        let $db = borrowed.get()?;
        let answer = $work.await?;
        borrowed.give_back();
        answer
    }};
}
pub(super) use with_connection;
