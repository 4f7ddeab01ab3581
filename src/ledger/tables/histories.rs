//! The rows of histories.

use super::expiry;
use crate::{
    history::HistoryRow,
    ledger::{
        Result,
        sql::{Dialect, Row, Select, Write, json, statement},
    },
    model::Time,
    rules::Rows,
};

/// A query for each, since a call has few, and PostgreSQL sends them together.
pub fn by_keys(dialect: Dialect, keys: Vec<String>) -> impl Iterator<Item = Select> {
    let sql = match dialect {
        Dialect::Sqlite => "SELECT key, body, version, expires FROM histories WHERE key = ?",
        Dialect::Postgres => {
            "SELECT key, body, version, expires FROM perpro_histories WHERE key = $1"
        }
    };
    keys.into_iter().map(move |key| Select { statement: statement!(sql, key), fill })
}

/// Writes a row, unless someone else has since it was read. As with a meter, `body` then becomes
/// null, which fails the transaction.
pub fn put(dialect: Dialect, key: String, row: &HistoryRow) -> Result<Write> {
    let expires = expiry::rounded(row.expires());
    let sql = match dialect {
        // SQLite rewrites an index whose column is set, even to the same value.
        Dialect::Sqlite if expires == row.stored_expiry => {
            "INSERT INTO histories (key, expires, body, version, running)
             VALUES (?1, ?2, ?3, ?4 + 1, ?5)
             ON CONFLICT DO UPDATE SET version = ?4 + 1, running = ?5,
             body = CASE WHEN version = ?4 THEN ?3 END"
        }
        Dialect::Sqlite => {
            "INSERT INTO histories (key, expires, body, version, running)
             VALUES (?1, ?2, ?3, ?4 + 1, ?5)
             ON CONFLICT DO UPDATE SET expires = ?2, version = ?4 + 1, running = ?5,
             body = CASE WHEN version = ?4 THEN ?3 END"
        }
        Dialect::Postgres => {
            "INSERT INTO perpro_histories AS stored (key, expires, body, version, running)
             VALUES ($1, $2, $3, $4::BIGINT + 1, $5)
             ON CONFLICT (key) DO UPDATE SET expires = $2, version = $4 + 1, running = $5,
             body = CASE WHEN stored.version = $4 THEN $3 END"
        }
    };
    Ok(Write::new(statement!(sql, key, expires, json(row)?, row.version, row.running() as i64)))
}

fn fill(found: Vec<Row>, _now: Time, rows: &mut Rows) -> Result<()> {
    for row in found {
        let mut history: HistoryRow = row.json(1)?;
        history.version = row.integer(2)?;
        history.stored_expiry = Time(row.integer(3)?);
        rows.histories.insert(row.text(0)?.to_owned(), history);
    }
    Ok(())
}
