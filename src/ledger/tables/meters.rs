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

/// Writes a meter, unless someone else has since it was read. One that was swept meanwhile counted
/// for nothing, so it is simply added again.
///
/// On a conflict `body` becomes null, which its column refuses. The database then fails the
/// transaction by itself, so PostgreSQL's `COMMIT` need not wait a round trip for a count of rows.
pub fn put(dialect: Dialect, key: String, meter: Meter) -> Result<Write> {
    let expires = expiry::rounded(meter.expires);
    let sql = match dialect {
        // SQLite rewrites an index whose column is set, even to the same value.
        Dialect::Sqlite if expires == meter.stored_expiry => {
            "INSERT INTO meters (key, expires, body) VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET body = CASE WHEN body = ?4 THEN ?3 END"
        }
        Dialect::Sqlite => {
            "INSERT INTO meters (key, expires, body) VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET expires = ?2, body = CASE WHEN body = ?4 THEN ?3 END"
        }
        Dialect::Postgres => {
            "INSERT INTO perpro_meters AS stored (key, expires, body) VALUES ($1, $2, $3)
             ON CONFLICT (key) DO UPDATE SET expires = $2,
             body = CASE WHEN stored.body = $4 THEN $3 END"
        }
    };
    let body = json(&meter)?;
    Ok(Write::new(statement!(sql, key, expires, body, meter.version)))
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
