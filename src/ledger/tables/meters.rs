//! Meters: the running totals of limits and budgets.

use super::expiry;
use crate::{
    ledger::{
        Result,
        sql::{Dialect, Param, Row, Select, Write, json, statement},
    },
    model::Time,
    rules::{Rows, spending::Meter},
};

pub fn by_keys(dialect: Dialect, keys: Vec<String>) -> Vec<Select> {
    match dialect {
        Dialect::Sqlite => {
            let sql = "SELECT key, body, expires FROM meters WHERE key = ?";
            keys.into_iter().map(|key| Select { statement: statement!(sql, key), fill }).collect()
        }
        Dialect::Postgres => {
            let sql = "SELECT key, body, expires FROM perpro_meters WHERE key = ANY ($1)";
            vec![Select { statement: statement!(sql, Param::Texts(keys)), fill }]
        }
    }
}

/// Writes a meter. It fails the transaction if someone else has written it since it was read.
pub fn put(dialect: Dialect, key: String, meter: Meter) -> Result<Write> {
    let body = json(&meter)?;
    let expires = expiry::rounded(meter.expires);
    Ok(match (dialect, meter.version) {
        // Not an upsert, for which SQLite copies each page in case it must undo that one statement.
        (Dialect::Sqlite, None) => {
            let sql = "INSERT INTO meters (key, body, expires) VALUES (?, ?, ?)";
            Write::new(statement!(sql, key, body, expires))
        }
        // SQLite rewrites an index whose column is set, even to the same value.
        (Dialect::Sqlite, Some(version)) if expires == meter.stored_expiry => {
            let sql = "UPDATE meters SET body = ? WHERE key = ? AND body = ?";
            Write::of_one_row(statement!(sql, body, key, version))
        }
        (Dialect::Sqlite, Some(version)) => {
            let sql = "UPDATE meters SET body = ?, expires = ? WHERE key = ? AND body = ?";
            Write::of_one_row(statement!(sql, body, expires, key, version))
        }
        // One that was swept since it was read counted for nothing, so it is simply added again.
        // On a conflict `body` becomes null, which its column refuses. The database then fails the
        // transaction by itself, so `COMMIT` need not wait a round trip for a count of rows.
        (Dialect::Postgres, version) => {
            let sql = "INSERT INTO perpro_meters AS stored (key, expires, body) VALUES ($1, $2, $3)
                       ON CONFLICT (key) DO UPDATE SET expires = $2,
                       body = CASE WHEN stored.body = $4 THEN $3 END";
            Write::new(statement!(sql, key, expires, body, version))
        }
    })
}

fn fill(found: Vec<Row>, _now: Time, rows: &mut Rows) -> Result<()> {
    for row in found {
        let mut meter: Meter = row.json(1)?;
        meter.version = Some(row.text(1)?.to_owned());
        meter.stored_expiry = row.time(2)?;
        rows.meters.insert(row.text(0)?.to_owned(), meter);
    }
    Ok(())
}
