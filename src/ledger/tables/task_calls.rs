//! The index of each task's calls, and the log entries that it points to.
//!
//! On SQLite, an index by task would have each call rewrite a page of its own. So calls are filed
//! by task many at a time, in `filed_task_calls`. The view `indexed_task_calls` finds the earlier
//! calls there, and looks through the latest 1,024.

use crate::{
    ledger::{
        Error, Lane, Ledger, Listed, Page, Result,
        sql::{Dialect, Param, Row, Statement, Write, name, statement},
    },
    model::{AuditEntry, Time},
    rules::task::TaskCall,
};

/// No more than the view looks through.
pub const CALLS_PER_FILING: i64 = 1024;

pub fn add(dialect: Dialect, call: TaskCall) -> Write {
    let sql = match dialect {
        Dialect::Sqlite => {
            "INSERT INTO task_calls (delegation_id, decision_id, fingerprint, at)
             VALUES (?, ?, ?, ?)"
        }
        Dialect::Postgres => {
            "INSERT INTO perpro_task_calls (delegation_id, decision_id, fingerprint, at)
             VALUES ($1, $2, $3, $4)"
        }
    };
    let TaskCall { delegation_id, decision_id, fingerprint, time } = call;
    let statement = statement!(sql, name(delegation_id), decision_id, fingerprint, time);
    Write { after_insert: Some(file_if_due), ..Write::new(statement) }
}

/// Files the latest calls, if the one just added at `position` makes that due.
fn file_if_due(position: i64) -> Vec<Statement> {
    if position % CALLS_PER_FILING != 0 {
        return Vec::new();
    }
    // Some are filed already after a migration, or if the position was swept and is used again.
    let sql = "INSERT OR IGNORE INTO filed_task_calls
               SELECT delegation_id, position FROM task_calls WHERE position > ?";
    vec![statement!(sql, position - CALLS_PER_FILING)]
}

/// Where calls are found by their task.
fn by_task(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Sqlite => "indexed_task_calls",
        Dialect::Postgres => "perpro_task_calls",
    }
}

/// Finds the ids of a task's decisions, newest first.
pub fn of_task(dialect: Dialect, delegation_id: &str, page: Page) -> Statement {
    let calls = by_task(dialect);
    let sql = format!(
        "SELECT decision_id, position FROM {calls}
         WHERE delegation_id = $1 AND position < $2 ORDER BY position DESC LIMIT $3"
    );
    statement!(sql, name(delegation_id), page.before(), page.size)
}

/// Finds the ids of the latest decisions on one exact call, in any of the user's tasks.
pub fn equal(
    dialect: Dialect,
    user: &str,
    fingerprint: &str,
    since: Time,
    most: usize,
) -> Statement {
    let calls = by_task(dialect);
    let delegations = dialect.table("delegations");
    let owner = match dialect {
        Dialect::Sqlite => "user",
        Dialect::Postgres => "owner",
    };
    // SQLite looks into a view's parts by their indexes only if the order is of selected columns.
    let sql = format!(
        "SELECT decision_id, at FROM {calls}
         WHERE delegation_id IN (SELECT id FROM {delegations} WHERE {owner} = $1 AND ends > $2)
         AND at >= $2 AND fingerprint = $3 ORDER BY at DESC, decision_id DESC LIMIT $4"
    );
    statement!(sql, name(user), since, fingerprint, most)
}

impl Ledger {
    /// The ids of a task's decisions, newest first. `page` counts backwards.
    pub async fn task_calls(&self, delegation_id: &str, page: Page) -> Result<Vec<Listed<String>>> {
        let statement = of_task(self.engine.dialect(), delegation_id, page);
        self.list(Lane::Listings, statement, decision_id).await
    }

    /// The ids of the latest decisions on one exact call, in any of the user's tasks.
    pub async fn equal_calls(
        &self,
        user: &str,
        fingerprint: &str,
        since: Time,
        most: usize,
    ) -> Result<Vec<String>> {
        let statement = equal(self.engine.dialect(), user, fingerprint, since, most);
        self.find(Lane::Listings, statement, decision_id).await
    }

    /// Those of these log entries that are still kept, in the same order.
    pub async fn entries(&self, ids: &[String]) -> Result<Vec<AuditEntry>> {
        let dialect = self.engine.dialect();
        let sql = format!(
            "SELECT body FROM {} WHERE {}",
            dialect.table("log"),
            dialect.is_among("id", "$1")
        );
        let parse = |row: &Row| AuditEntry::parse(row.text(0)?).map_err(Error::MalformedRow);
        let mut entries =
            self.find(Lane::Listings, statement!(sql, Param::Names(ids.into())), parse).await?;
        entries.sort_by_key(|entry| ids.iter().position(|id| *id == entry.id));
        entries.dedup_by(|one, other| one.id == other.id);
        Ok(entries)
    }
}

fn decision_id(row: &Row) -> Result<String> {
    Ok(row.text(0)?.to_owned())
}

pub fn decode(row: &Row) -> Result<TaskCall> {
    Ok(TaskCall {
        delegation_id: row.text(0)?.into(),
        decision_id: row.text(1)?.into(),
        fingerprint: row.text(2)?.into(),
        time: row.time(3)?,
    })
}
