//! What a database must do to hold the ledger. An engine runs statements, and knows no rules.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{
    Error, LatestCalls, LogFilter, LogPage, Page, Result, Retention,
    sql::{Dialect, Row, Select, Statement},
};
use crate::{
    model::Time,
    rules::{Change, Lock, Read, Rows, Rule},
};

/// What a ledger is opened with.
#[derive(Clone, Copy)]
pub struct Settings {
    /// For transactions on PostgreSQL.
    pub connections: usize,
    pub timeout: Duration,
    /// A longer entry of the log is cut.
    pub max_entry_bytes: usize,
}

/// One kind of database.
#[async_trait]
pub trait Engine: Send + Sync {
    fn dialect(&self) -> Dialect;

    /// Runs the job under its locks, and finishes it only once its changes, and all that it read,
    /// are on disk. An accepted job commits or rolls back whether or not anyone still waits for it.
    async fn submit(&self, job: Box<dyn Job>) -> Result<()>;

    /// Loads committed rows, with no lock and no wait for the disk.
    async fn read(&self, selects: Vec<Select>, now: Time) -> Result<Rows>;

    async fn list(&self, lane: Lane, statement: Statement, now: Time) -> Result<Vec<Row>>;

    /// The entries after a cursor that match.
    async fn log(&self, filter: LogFilter, page: Page) -> Result<LogPage>;

    /// The last position of the log before which no entry can still appear.
    async fn log_end(&self) -> Result<i64>;

    /// The cursor that lies before the last `count` matching entries.
    async fn log_tail(&self, filter: LogFilter, count: usize) -> Result<i64>;

    /// A delegation's latest decisions before a position. None of them was made before `since`.
    async fn latest_calls(
        &self,
        delegation_id: String,
        since: Time,
        page: Page,
    ) -> Result<LatestCalls>;

    /// Deletes one small batch of what has expired. True if more is left.
    async fn sweep(&self, retention: Retention) -> Result<bool>;

    /// Finishes the accepted jobs, then lets go of the storage.
    async fn close(&self);
}

/// Which connections a query uses. They are apart, so that a long search holds up no decision.
#[derive(Clone, Copy)]
pub enum Lane {
    /// For what tool calls depend on.
    Lookups,
    /// For what people ask to see.
    Listings,
}

/// A [`Rule`] on its way through an engine, with its reply's type erased.
pub trait Job: Send {
    fn locks(&self) -> Vec<Lock>;
    fn reads(&self) -> Vec<Read>;
    fn further_locks(&self, rows: &Rows) -> Vec<Lock>;
    /// A rule that panics, here or in `decide`, fails its own job and no other.
    fn further_reads(&mut self, rows: &Rows, now: Time) -> Result<Vec<Read>>;
    /// Runs the rule, once.
    fn decide(&mut self, rows: Rows, now: Time) -> Result<Vec<Change>>;
    /// Hands the reply to whoever waits, if the changes were committed.
    fn finish(self: Box<Self>, committed: Result<()>);
}

/// Makes a job of a rule, which keeps `held` until it is finished. The receiver gets its reply.
pub fn job_of<R: Rule>(
    rule: R,
    held: impl Send + 'static,
) -> (Box<dyn Job>, oneshot::Receiver<Result<R::Reply>>) {
    let (waiter, receiver) = oneshot::channel();
    (Box::new(RuleJob { rule: Some(rule), reply: None, waiter, held }), receiver)
}

struct RuleJob<R: Rule, Held> {
    /// `None` once it has run.
    rule: Option<R>,
    reply: Option<R::Reply>,
    waiter: oneshot::Sender<Result<R::Reply>>,
    held: Held,
}

impl<R: Rule, Held: Send> Job for RuleJob<R, Held> {
    fn locks(&self) -> Vec<Lock> {
        self.rule.as_ref().map(R::locks).unwrap_or_default()
    }

    fn reads(&self) -> Vec<Read> {
        self.rule.as_ref().map(R::reads).unwrap_or_default()
    }

    fn further_locks(&self, rows: &Rows) -> Vec<Lock> {
        self.rule.as_ref().map(|rule| rule.further_locks(rows)).unwrap_or_default()
    }

    fn further_reads(&mut self, rows: &Rows, now: Time) -> Result<Vec<Read>> {
        let rule = self.rule.as_mut().ok_or(Error::Dropped)?;
        let reads = catch_unwind(AssertUnwindSafe(|| rule.further_reads(rows, now)));
        reads.map_err(|_| Error::RulePanicked)
    }

    fn decide(&mut self, rows: Rows, now: Time) -> Result<Vec<Change>> {
        let rule = self.rule.take().ok_or(Error::Dropped)?;
        let mut changes = Vec::new();
        let decided = catch_unwind(AssertUnwindSafe(|| rule.decide(rows, now, &mut changes)));
        self.reply = Some(decided.map_err(|_| Error::RulePanicked)?);
        Ok(changes)
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { reply, waiter, held, .. } = *self;
        drop(held);
        let reply = committed.and_then(|()| reply.ok_or(Error::Dropped));
        // Its caller may have hung up.
        let _ = waiter.send(reply);
    }
}
