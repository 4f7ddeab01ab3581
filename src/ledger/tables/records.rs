//! Idempotency records, and the ids of attempts that no record holds any more.
//!
//! A record's result is kept beside its `body`, as bytes.

use super::record_keys::{self, key_hash};
use crate::{
    json::sha256_of,
    ledger::{
        Lane, Ledger, Listed, Page, Result,
        sql::{Dialect, Param, Row, Select, Write, first, json, name, statement},
    },
    model::Time,
    rules::{
        attempt::{Attempt, AttemptEnd},
        idempotency::{AttemptKey, IdempotencyRecord, RecordKey},
    },
};

/// Finds a record, and counts the unknown outcomes of its backend and user, up to `most`.
pub fn by_key(dialect: Dialect, key: &RecordKey, most: usize) -> Vec<Select> {
    match dialect {
        Dialect::Sqlite => vec![find_on_sqlite(key), count_unknown_on_sqlite(key, most)],
        Dialect::Postgres => vec![find_and_count_on_postgres(key, most)],
    }
}

fn find_on_sqlite(RecordKey { backend, user, key }: &RecordKey) -> Select {
    let sql = "SELECT body, result FROM record_keys CROSS JOIN records USING (position)
               WHERE hash = ? AND backend = ? AND user = ? AND key = ?";
    let hash = key_hash(backend, user, key);
    Select {
        statement: statement!(sql, hash, name(backend), name(user), name(key)),
        fill: |found, _, rows| {
            rows.record = first(&found, decode)?;
            Ok(())
        },
    }
}

fn count_unknown_on_sqlite(key: &RecordKey, most: usize) -> Select {
    let sql = "SELECT count(*) FROM (SELECT 1 FROM records INDEXED BY records_unsettled
               WHERE backend = ? AND user = ? AND settled IS NULL AND lease_end <= ? LIMIT ?)";
    Select {
        statement: statement!(sql, name(&key.backend), name(&key.user), Param::Now, most),
        fill: |found, _, rows| {
            rows.unknown_outcomes = first(&found, |row| row.integer(0))?.unwrap_or(0) as usize;
            Ok(())
        },
    }
}

/// The ends of the leases are compared here, so that the statement need not wait for the time.
fn find_and_count_on_postgres(key: &RecordKey, most: usize) -> Select {
    let sql = "SELECT body, result, NULL FROM perpro_records
               WHERE backend = $1 AND owner = $2 AND key = $3
               UNION ALL (SELECT NULL::TEXT, NULL::BYTEA, lease_end FROM perpro_records
               WHERE backend = $1 AND owner = $2 AND settled IS NULL ORDER BY lease_end LIMIT $4)";
    Select {
        statement: statement!(sql, name(&key.backend), name(&key.user), name(&key.key), most),
        fill: |found, now, rows| {
            for row in found {
                match row.optional(2, Row::time)? {
                    None => rows.record = Some(decode(&row)?),
                    Some(lease_end) if lease_end <= now => rows.unknown_outcomes += 1,
                    Some(_) => {}
                }
            }
            Ok(())
        },
    }
}

/// In one statement, so that an attempt which is being replaced is found in one table or the other.
pub fn attempt(dialect: Dialect, key: AttemptKey) -> Select {
    let sql = match dialect {
        Dialect::Sqlite => {
            "SELECT body, result, NULL FROM records WHERE backend = ?1 AND attempt_id = ?2
             UNION ALL
             SELECT NULL, NULL, replaced FROM ended_attempts WHERE backend = ?1 AND id = ?2"
        }
        Dialect::Postgres => {
            "SELECT body, result, NULL FROM perpro_records WHERE backend = $1 AND attempt_id = $2
             UNION ALL
             SELECT NULL, NULL, replaced FROM perpro_ended_attempts WHERE backend = $1 AND id = $2"
        }
    };
    Select {
        statement: statement!(sql, name(key.backend), name(key.id)),
        fill: |found, _, rows| {
            rows.attempt = first(&found, decode_attempt)?;
            Ok(())
        },
    }
}

pub fn awaited(dialect: Dialect, key: AttemptKey) -> Select {
    Select {
        fill: |found, _, rows| {
            if let Some(Attempt::Current(record)) = first(&found, decode_attempt)? {
                rows.awaited_record = Some(record);
            }
            Ok(())
        },
        ..attempt(dialect, key)
    }
}

pub fn add(dialect: Dialect, record: IdempotencyRecord) -> Result<Write> {
    let body = json(&record)?;
    let IdempotencyRecord { key, attempt_id, lease_end, settlement, .. } = record;
    let RecordKey { backend, user, key } = key;
    // Only a record that is copied from another ledger is settled already.
    let settled = settlement.as_ref().map(|settlement| settlement.at);
    let result = settlement.and_then(|settlement| settlement.result).map(String::into_bytes);
    let values = |sql: &'static str| {
        let mut statement = statement!(sql, name(&backend), name(&user), name(&key));
        statement.params.extend([name(attempt_id), lease_end.into(), settled.into()]);
        statement.params.extend([body.into(), result.into()]);
        statement
    };
    Ok(match dialect {
        Dialect::Sqlite => {
            // A failed write takes the whole transaction back anyway, so SQLite need not prepare to
            // undo this one alone.
            let mut statement = values(
                "INSERT OR ROLLBACK INTO records
                 (backend, user, key, attempt_id, lease_end, settled, body, result, key_hash)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            );
            statement.params.push(key_hash(&backend, &user, &key).into());
            Write { after_insert: Some(record_keys::file_if_due), ..Write::new(statement) }
        }
        Dialect::Postgres => Write::new(values(
            "INSERT INTO perpro_records
             (backend, owner, key, attempt_id, lease_end, settled, body, result)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        )),
    })
}

pub fn update(dialect: Dialect, record: IdempotencyRecord, from_attempt: String) -> Result<Write> {
    let sql = match dialect {
        // SQLite rewrites an index whose column is set, even to the same value.
        Dialect::Sqlite if record.attempt_id == from_attempt => {
            "UPDATE OR ROLLBACK records SET lease_end = ?2, settled = ?3, body = ?4, result = ?5
             WHERE backend = ?6 AND attempt_id = ?7 AND settled IS NULL"
        }
        Dialect::Sqlite => {
            "UPDATE records SET attempt_id = ?, lease_end = ?, settled = ?, body = ?, result = ?
             WHERE backend = ? AND attempt_id = ? AND settled IS NULL"
        }
        // Not `settled IS NULL`, which would draw the planner to the index of all that is
        // unsettled.
        Dialect::Postgres => {
            "UPDATE perpro_records
             SET attempt_id = $1, lease_end = $2, settled = $3, body = $4, result = $5
             WHERE backend = $6 AND attempt_id = $7 AND num_nulls(settled) = 1"
        }
    };
    let body = json(&record)?;
    let settled = record.settlement.as_ref().map(|settlement| settlement.at);
    let result = record.settlement.and_then(|settlement| settlement.result);
    Ok(Write::of_one_row(statement!(
        sql,
        name(record.attempt_id),
        record.lease_end,
        settled,
        body,
        result.map(String::into_bytes),
        name(record.key.backend),
        name(from_attempt),
    )))
}

pub fn delete(dialect: Dialect, key: RecordKey, from_attempt: String) -> Write {
    let sql = match dialect {
        Dialect::Sqlite => {
            "DELETE FROM records WHERE backend = ? AND attempt_id = ? AND settled IS NULL"
        }
        Dialect::Postgres => {
            "DELETE FROM perpro_records
             WHERE backend = $1 AND attempt_id = $2 AND num_nulls(settled) = 1"
        }
    };
    Write::of_one_row(statement!(sql, name(key.backend), name(from_attempt)))
}

/// Deletes the record of an attempt, settled or not.
pub fn remove(dialect: Dialect, key: AttemptKey) -> Write {
    let table = dialect.table("records");
    let sql = format!("DELETE FROM {table} WHERE backend = $1 AND attempt_id = $2");
    Write::of_one_row(statement!(sql, name(key.backend), name(key.id)))
}

pub fn end_attempt(dialect: Dialect, key: AttemptKey, end: AttemptEnd, at: Time) -> Write {
    let sql = match dialect {
        Dialect::Sqlite => {
            "INSERT INTO ended_attempts (backend, id, replaced, at) VALUES (?, ?, ?, ?)"
        }
        Dialect::Postgres => {
            "INSERT INTO perpro_ended_attempts (backend, id, replaced, at) VALUES ($1, $2, $3, $4)"
        }
    };
    let is_replaced = end == AttemptEnd::Replaced;
    Write::new(statement!(sql, name(key.backend), name(key.id), is_replaced, at))
}

impl Ledger {
    /// What is known of some of one backend's attempts, by id. Results are left out.
    pub async fn attempts(
        &self,
        backend: &str,
        ids: Vec<String>,
    ) -> Result<Vec<(String, Attempt)>> {
        let dialect = self.engine.dialect();
        let [records, ended] = ["records", "ended_attempts"].map(|name| dialect.table(name));
        let [is_current, has_ended] = ["attempt_id", "id"].map(|it| dialect.is_among(it, "$2"));
        let sql = format!(
            "SELECT body, NULL, NULL, attempt_id FROM {records} WHERE backend = $1 AND {is_current}
             UNION ALL
             SELECT NULL, NULL, replaced, id FROM {ended} WHERE backend = $1 AND {has_ended}"
        );
        let decode = |row: &Row| Ok((row.text(3)?.to_owned(), decode_attempt(row)?));
        self.find(Lane::Listings, statement!(sql, name(backend), Param::Names(ids)), decode).await
    }

    /// The records whose outcome is unknown, oldest first. An empty `backend` or `user` matches
    /// any.
    pub async fn unknown_outcomes(
        &self,
        backend: &str,
        user: &str,
        page: Page,
    ) -> Result<Vec<Listed<IdempotencyRecord>>> {
        let sql = match self.engine.dialect() {
            Dialect::Sqlite => {
                "SELECT body, result, position FROM records INDEXED BY records_unsettled
                 WHERE settled IS NULL AND position > ? AND ? IN ('', backend) AND ? IN ('', user)
                 AND lease_end <= ? ORDER BY position LIMIT ?"
            }
            Dialect::Postgres => {
                "SELECT body, result, position FROM perpro_records
                 WHERE settled IS NULL AND position > $1 AND $2::BYTEA IN ('', backend)
                 AND $3::BYTEA IN ('', owner) AND lease_end <= $4 ORDER BY position LIMIT $5"
            }
        };
        let statement =
            statement!(sql, page.after, name(backend), name(user), Param::Now, page.size);
        self.list(Lane::Listings, statement, decode).await
    }
}

pub fn decode(row: &Row) -> Result<IdempotencyRecord> {
    let mut record: IdempotencyRecord = row.json(0)?;
    if let Some(settlement) = &mut record.settlement
        && let Some(stored) = row.optional(1, Row::bytes)?
    {
        let is_intact = |text: &&str| sha256_of(&[text]) == settlement.result_hash;
        settlement.result = str::from_utf8(stored).ok().filter(is_intact).map(str::to_owned);
        if settlement.result.is_none() {
            let decision_id = &record.decision_id;
            tracing::error!(decision_id, "a stored result is damaged, and will not be replayed");
        }
    }
    Ok(record)
}

fn decode_attempt(row: &Row) -> Result<Attempt> {
    Ok(match row.optional(2, Row::boolean)? {
        None => Attempt::Current(Box::new(decode(row)?)),
        Some(true) => Attempt::Ended(AttemptEnd::Replaced),
        Some(false) => Attempt::Ended(AttemptEnd::Released),
    })
}
