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

/// Writes a row. It fails the transaction if someone else has written it since it was read. Each
/// statement has the form of a [meter's](super::meters::put), for the same reasons.
pub fn put(dialect: Dialect, key: String, row: &HistoryRow) -> Result<Write> {
    let expires = expiry::rounded(row.expires());
    let body = json(row)?;
    let running = row.running() as i64;
    Ok(match dialect {
        Dialect::Sqlite if row.version == 0 => {
            let sql = "INSERT INTO histories (key, body, running, expires, version)
                       VALUES (?, ?, ?, ?, 1)";
            Write::new(statement!(sql, key, body, running, expires))
        }
        Dialect::Sqlite if expires == row.stored_expiry => {
            let sql = "UPDATE histories SET body = ?, running = ?, version = version + 1
                       WHERE key = ? AND version = ?";
            Write::of_one_row(statement!(sql, body, running, key, row.version))
        }
        Dialect::Sqlite => {
            let sql =
                "UPDATE histories SET body = ?, running = ?, expires = ?, version = version + 1
                       WHERE key = ? AND version = ?";
            Write::of_one_row(statement!(sql, body, running, expires, key, row.version))
        }
        Dialect::Postgres => {
            let sql =
                "INSERT INTO perpro_histories AS stored (key, expires, body, version, running)
                       VALUES ($1, $2, $3, $4::BIGINT + 1, $5)
                       ON CONFLICT (key) DO UPDATE SET expires = $2, version = $4 + 1, running = $5,
                       body = CASE WHEN stored.version = $4 THEN $3 END";
            Write::new(statement!(sql, key, expires, body, row.version, running))
        }
    })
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
