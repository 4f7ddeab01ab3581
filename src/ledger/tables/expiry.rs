//! Which rows have expired, and how many of them one sweep takes.

use crate::{
    ledger::{
        Result, Retention,
        sql::{Dialect, Row, Statement, statement},
    },
    model::{Duration, Time},
};

/// One sweep takes at most this many rows of each table, and stops at about this many bytes, since
/// writes wait for it.
const ROWS_PER_SWEEP: usize = 500;
const BYTES_PER_SWEEP: i64 = 4 << 20;

/// The rows of one table that a sweep removes: those whose `column` is at most `until`.
pub struct Expiry {
    /// Without the prefix that it has on PostgreSQL.
    table: &'static str,
    column: &'static str,
    until: Time,
    /// The SQL for a row's size.
    size: &'static str,
    pub removal: Removal,
}

/// What becomes of an expired row.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    Delete,
    /// For a history's row, which stays for as long as one of its calls is running.
    DeleteIdle,
    /// For a delegation. The last one of a user's logins stays, since the next inherits its
    /// exposure.
    DeleteUnshared,
    /// For an approval. It stays while a standing approval names it, since a revocation finds the
    /// standing one through it. A rejection stays as long as its delegation, so that no standing
    /// approval covers that call.
    DeleteUnneeded,
    /// For the log. It is in order of time, so its oldest rows are enough to look at, and it needs
    /// no index.
    DeleteOldest,
    /// For an approval, whose arguments go before the rest of it.
    EraseShown,
}

/// The expired rows that one sweep takes.
pub struct Batch {
    pub rows: usize,
    /// More rows may have expired.
    pub is_full: bool,
}

/// Up to the next minute, so that most writes of a busy row leave the index of expiry alone.
pub fn rounded(expires: Time) -> Time {
    let minute = Duration::minutes(1);
    Time(expires.0 / minute.0 * minute.0) + minute
}

pub fn expiries(retention: Retention, now: Time) -> Vec<Expiry> {
    const BODY: &str = "octet_length(body)";
    const RECORD: &str = "octet_length(body) + coalesce(octet_length(result), 0)";
    const APPROVAL: &str = "octet_length(body) + coalesce(octet_length(shown), 0)";
    let removal = Removal::Delete;
    let expiry = |table, column, until, size| Expiry { table, column, until, size, removal };
    let past = now - retention.records;
    let of_log = |table, column, size| Expiry {
        removal: Removal::DeleteOldest,
        ..expiry(table, column, now - retention.log, size)
    };
    let mut expiries = vec![
        Expiry { removal: Removal::EraseShown, ..expiry("approvals", "expires", now, APPROVAL) },
        expiry("records", "settled", past, RECORD),
        expiry("ended_attempts", "at", past, "0"),
        Expiry {
            removal: Removal::DeleteUnneeded,
            ..expiry("approvals", "expires", past, APPROVAL)
        },
        Expiry { removal: Removal::DeleteUnshared, ..expiry("delegations", "ends", past, BODY) },
        expiry("logins", "ends", now - Duration::days(1), BODY),
        // As long as its delegation, since a call may still wait to be decided when that ends.
        expiry("meters", "expires", past, BODY),
        expiry("revocations", "expires", past, "0"),
        expiry("signing_keys", "retires", now, "0"),
        expiry("sessions", "expires", now, BODY),
        expiry("group_sets", "expires", past, BODY),
        Expiry { removal: Removal::DeleteIdle, ..expiry("histories", "expires", now, BODY) },
        expiry("pauses", "expires", now, BODY),
        expiry("verdicts", "expires", past, "0"),
        expiry("standing_approvals", "expires", now, BODY),
        of_log("task_calls", "at", "0"),
        of_log("log_segments", "last_at", "0"),
        of_log("log_postings", "last_at", "0"),
        expiry("log_tallies", "ends", now - retention.log, "0"),
        expiry("hand_overs", "ends", past, BODY),
        expiry("offline_grants", "ends", past, BODY),
        expiry("spent_codes", "expires", past, "0"),
    ];
    if !retention.is_log_sealed {
        expiries.extend([of_log("log", "at", BODY), of_log("checkpoints", "latest", BODY)]);
    }
    expiries
}

impl Expiry {
    /// Finds the sizes of the first expired rows, for [`Batch::of`].
    pub fn measure(&self, dialect: Dialect) -> Statement {
        let Self { size, until, .. } = *self;
        let expired = self.first_expired(dialect);
        statement!(format!("SELECT CAST({size} AS BIGINT) {expired}"), until, ROWS_PER_SWEEP)
    }

    /// Removes the batch. On PostgreSQL, rows that a transaction or another replica's sweep holds
    /// are left for the next time.
    pub fn remove(&self, dialect: Dialect, batch: &Batch) -> Statement {
        let table = dialect.table(self.table);
        let expired = self.first_expired(dialect);
        let in_batch = match dialect {
            Dialect::Sqlite => format!("rowid IN (SELECT rowid {expired})"),
            Dialect::Postgres => {
                format!("ctid = ANY (ARRAY(SELECT ctid {expired} FOR UPDATE SKIP LOCKED))")
            }
        };
        let sql = match self.removal {
            Removal::EraseShown => format!("UPDATE {table} SET shown = NULL WHERE {in_batch}"),
            Removal::Delete
            | Removal::DeleteIdle
            | Removal::DeleteUnshared
            | Removal::DeleteUnneeded
            | Removal::DeleteOldest => {
                format!("DELETE FROM {table} WHERE {in_batch}")
            }
        };
        statement!(sql, self.until, batch.rows)
    }

    /// A query from its `FROM` on. Its parameters, which both engines read as `$1` and `$2`, are
    /// the time and the number of rows.
    fn first_expired(&self, dialect: Dialect) -> String {
        let table = dialect.table(self.table);
        let column = self.column;
        let rest = match self.removal {
            Removal::Delete => format!("ORDER BY {column}"),
            Removal::DeleteIdle => format!("AND running = 0 ORDER BY {column}"),
            Removal::DeleteUnshared => format!(
                "AND NOT EXISTS (SELECT 1 FROM {} WHERE delegation_id = {table}.id) \
                 ORDER BY {column}",
                dialect.table("login_tasks")
            ),
            Removal::DeleteUnneeded => format!(
                "AND NOT EXISTS (SELECT 1 FROM {} WHERE approval_id = {table}.id)
                 AND NOT (state = 'rejected' AND EXISTS
                 (SELECT 1 FROM {} WHERE id = {table}.delegation_id AND ends > $1))
                 ORDER BY {column}",
                dialect.table("standing_approvals"),
                dialect.table("delegations")
            ),
            Removal::EraseShown => format!("AND shown IS NOT NULL ORDER BY {column}"),
            Removal::DeleteOldest => format!(
                "AND position IN
                 (SELECT position FROM {table} ORDER BY position LIMIT {ROWS_PER_SWEEP})
                 ORDER BY position"
            ),
        };
        format!("FROM {table} WHERE {column} <= $1 {rest} LIMIT $2")
    }
}

impl Batch {
    /// From the answer to [`Expiry::measure`].
    pub fn of(sizes: &[Row]) -> Result<Self> {
        let mut bytes = 0;
        for (index, size) in sizes.iter().enumerate() {
            bytes += size.integer(0)?;
            if bytes >= BYTES_PER_SWEEP {
                return Ok(Self { rows: index + 1, is_full: true });
            }
        }
        Ok(Self { rows: sizes.len(), is_full: sizes.len() == ROWS_PER_SWEEP })
    }
}
