//! The decision log: appending to it, and searching it.

use std::sync::LazyLock;

use rusqlite::{Connection, OptionalExtension, params, params_from_iter, types::Value};

use crate::{
    ledger::{LatestCalls, LogFilter, LogPage, Page, Result, query::LOG_STRETCH},
    model::{AuditLine, Event, Time},
};

pub fn append(db: &Connection, lines: &[AuditLine]) -> Result<()> {
    /// A statement costs more than a row, since each reads and writes the table's sequence.
    const ROWS: usize = 32;
    /// A failure takes the whole transaction back anyway, so SQLite need not prepare to undo less.
    const INSERT: &str = "INSERT OR ROLLBACK INTO log (id, at, body) VALUES (?, ?, ?)";
    static INSERT_MANY: LazyLock<String> =
        LazyLock::new(|| format!("{INSERT}{}", ", (?, ?, ?)".repeat(ROWS - 1)));

    let (batches, rest) = lines.as_chunks::<ROWS>();
    for batch in batches {
        let mut statement = db.prepare_cached(&INSERT_MANY)?;
        for (first, line) in (1_usize..).step_by(3).zip(batch) {
            statement.raw_bind_parameter(first, line.id())?;
            statement.raw_bind_parameter(first + 1, line.time.0)?;
            statement.raw_bind_parameter(first + 2, line.json())?;
        }
        statement.raw_execute()?;
    }
    for line in rest {
        db.prepare_cached(INSERT)?.execute(params![line.id(), line.time.0, line.json()])?;
    }
    Ok(())
}

pub fn search(db: &Connection, filter: &LogFilter, page: Page) -> Result<LogPage> {
    let Bounds { first, last } = bounds(db)?;
    let after = page.after.max(first - 1);
    let end = filter.search_end(after, last);
    let (matches, mut values) = conditions(filter);
    values.extend([after, end].map(Value::from));
    let mut statement = db.prepare(&format!(
        "SELECT position, body FROM log
         WHERE {matches} AND position > ? AND position <= ? ORDER BY position"
    ))?;
    let found = statement.query_and_then(params_from_iter(values), |row| {
        let body = row.get_ref(1)?.as_bytes().map_err(rusqlite::Error::from)?;
        // An entry that was tampered with must still reach a verifier.
        let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(body);
        Ok((row.get(0)?, text.into_owned()))
    })?;
    LogPage::gather(found, page.size, end, last)
}

/// Where the last stretch holds too few, the cursor is the log's start. Paging from there finds
/// them at a bounded cost for each request.
pub fn tail(db: &Connection, filter: &LogFilter, count: usize) -> Result<i64> {
    let after = bounds(db)?.last - LOG_STRETCH;
    let (matches, mut values) = conditions(filter);
    values.extend([after, count as i64].map(Value::from));
    let sql = format!(
        "SELECT position FROM log
         WHERE {matches} AND position > ? ORDER BY position DESC LIMIT 1 OFFSET ?"
    );
    let position = db.query_row(&sql, params_from_iter(values), |row| row.get(0)).optional()?;
    Ok(position.unwrap_or(0))
}

pub fn latest_calls(
    db: &Connection,
    delegation_id: &str,
    since: Time,
    page: Page,
) -> Result<LatestCalls> {
    /// Entries can hold long arguments, so their number alone does not bound the search.
    const MAX_BYTES: usize = 256 << 20;

    #[derive(serde::Deserialize)]
    struct Heading {
        event: Event,
        #[serde(default)]
        delegation_id: String,
    }

    let before = page.before().min(bounds(db)?.last + 1);
    let start = before - LOG_STRETCH;
    let sql = "SELECT at FROM log WHERE position < ? ORDER BY position DESC LIMIT 1";
    let earlier = db.query_row(sql, [start], |row| row.get(0)).optional()?.map(Time);
    let next = earlier.filter(|time| *time >= since).map(|_| start);
    let mut latest = LatestCalls { calls: Vec::new(), next };

    let sql = "SELECT position, body FROM log WHERE position >= ? AND position < ? AND at >= ?
               ORDER BY position DESC";
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query([start, before, since.0])?;
    let mut bytes = 0;
    while let Some(row) = rows.next()? {
        let position = row.get(0)?;
        let body: String = row.get(1)?;
        let heading: Heading = serde_json::from_str(&body)?;
        let is_wanted = heading.event == Event::Decision && heading.delegation_id == delegation_id;
        if is_wanted && latest.add(position, &body, page)? {
            break;
        }
        bytes += body.len();
        if bytes > MAX_BYTES {
            latest.next = Some(position);
            break;
        }
    }
    Ok(latest)
}

/// The positions of the log's ends. In an empty log, `first` is after `last`.
struct Bounds {
    first: i64,
    last: i64,
}

pub fn settled_end(db: &Connection) -> Result<i64> {
    Ok(bounds(db)?.last)
}

fn bounds(db: &Connection) -> Result<Bounds> {
    let sql = "SELECT coalesce((SELECT min(position) FROM log), 1),
                      coalesce((SELECT max(position) FROM log), 0)";
    let mut statement = db.prepare_cached(sql)?;
    Ok(statement.query_row([], |row| Ok(Bounds { first: row.get(0)?, last: row.get(1)? }))?)
}

/// The SQL that tests an entry against the filter, and its parameters.
fn conditions(filter: &LogFilter) -> (String, Vec<Value>) {
    let mut sql = "at >= ? AND at < ?".to_owned();
    let mut values =
        vec![Value::from(filter.since.0), filter.until.unwrap_or(Time::NEVER).0.into()];
    for text in &filter.containing {
        sql += " AND instr(body, ?) > 0";
        values.push(text.clone().into());
    }
    for (member, value) in filter.facets().into_iter().chain([("id", filter.id.as_str())]) {
        if value.is_empty() {
            continue;
        }
        sql += &match member {
            "id" => " AND id = ?".to_owned(),
            "result" => " AND ? IN (body ->> 'result', body ->> 'problem')".to_owned(),
            _ => format!(" AND body ->> '{member}' = ?"),
        };
        values.push(value.to_owned().into());
    }
    if let events @ [_, ..] = filter.only_events() {
        sql += &format!(" AND body ->> 'event' IN ('{}')", events.join("', '"));
    }
    (sql, values)
}
