//! The decision log: appending to it, and searching it.

use std::{sync::Arc, time::Duration};

use tokio_postgres::types::ToSql;

use super::{
    connection::Connection,
    execute::{hash, number, stored_name},
};
use crate::{
    ledger::{
        LatestCalls, LogFilter, LogPage, Page, Result,
        query::{LOG_STRETCH, MAX_PAGE_BYTES},
        sql::{Param, Write, statement},
    },
    model::{AuditLine, Event, Time},
};

/// Tests an entry against a filter, whose [`Conditions`] are parameters 1 to 6.
const MATCHES: &str = "at >= $1 AND at < $2 AND ($3::BYTEA IS NULL OR id = $3)
    AND NOT EXISTS (SELECT FROM unnest($4::BYTEA[]) AS wanted WHERE position(wanted IN facets) = 0)
    AND (cardinality($5::BYTEA[]) = 0
         OR EXISTS (SELECT FROM unnest($5) AS event WHERE position(event IN facets) > 0))
    AND NOT EXISTS (SELECT FROM unnest($6::TEXT[]) AS part WHERE position(part IN body) = 0)";

/// A filter, as [`MATCHES`] takes it.
struct Conditions<'a> {
    filter: &'a LogFilter,
    until: i64,
    id: Option<Vec<u8>>,
    wanted: Vec<Vec<u8>>,
    events: Vec<Vec<u8>>,
}

impl<'a> Conditions<'a> {
    fn of(filter: &'a LogFilter) -> Self {
        Self {
            filter,
            until: filter.until.unwrap_or(Time::NEVER).0,
            id: (!filter.id.is_empty()).then(|| stored_name(&filter.id)),
            wanted: facets(filter.facets()),
            events: facets(filter.only_events().iter().map(|name| ("event", *name))),
        }
    }

    /// The parameters, with a query's own `numbers` from 7 on.
    fn followed_by(&'a self, numbers: &'a [i64]) -> Vec<&'a (dyn ToSql + Sync)> {
        let Self { filter, until, id, wanted, events } = self;
        let own: [&(dyn ToSql + Sync); 6] =
            [&filter.since.0, until, id, wanted, events, &filter.containing];
        own.into_iter().chain(numbers.iter().map(|number| number as _)).collect()
    }
}

/// One write for all the entries. A batch that is sent again after a commit in doubt adds nothing
/// twice.
pub fn append(batches: &[Arc<[AuditLine]>]) -> Option<Write> {
    let lines = || batches.iter().flat_map(|batch| batch.iter());
    lines().next()?;
    let sql = "INSERT INTO perpro_log (id, at, facets, body)
               SELECT * FROM unnest($1::BYTEA[], $2::BIGINT[], $3::BYTEA[], $4::TEXT[])
               ON CONFLICT (id) DO NOTHING";
    Some(Write::new(statement!(
        sql,
        Param::Names(lines().map(|line| line.id().to_owned()).collect()),
        Param::Integers(lines().map(|line| line.time.0).collect()),
        Param::Blobs(lines().map(|line| facets(line.facets()).concat()).collect()),
        Param::Texts(lines().map(|line| line.json().to_owned()).collect()),
    )))
}

pub async fn search(db: &Connection, filter: &LogFilter, page: Page) -> Result<LogPage> {
    let last = settled_end(db).await?;
    let first = number(db, "SELECT min(position) FROM perpro_log", &[]).await?;
    let after = page.after.max(first - 1).min(last.max(page.after));
    let end = filter.search_end(after, last);
    // The running total ends a page of long entries before they are sent.
    let sql = format!(
        "SELECT position, body FROM (
             SELECT position, body,
                 sum(octet_length(body)) OVER (ORDER BY position) - octet_length(body) AS before
             FROM perpro_log WHERE {MATCHES} AND position > $7 AND position <= $8
             ORDER BY position LIMIT $9
         ) AS page WHERE before < {MAX_PAGE_BYTES}"
    );
    let conditions = Conditions::of(filter);
    let numbers = [after, end, page.size as i64];
    // Not cached: the best plan depends on whether there is an id.
    let rows = db.query(&sql, &conditions.followed_by(&numbers)).await?;
    let found = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
    LogPage::gather(found, page.size, end, last)
}

pub async fn tail(db: &Connection, filter: &LogFilter, count: usize) -> Result<i64> {
    let sql = format!(
        "SELECT position FROM perpro_log
         WHERE {MATCHES} AND position > (SELECT max(position) - {LOG_STRETCH} FROM perpro_log)
         ORDER BY position DESC LIMIT 1 OFFSET $7"
    );
    number(db, &sql, &Conditions::of(filter).followed_by(&[count as i64])).await
}

pub async fn latest_calls(
    db: &Connection,
    delegation_id: &str,
    since: Time,
    page: Page,
) -> Result<LatestCalls> {
    let last = number(db, "SELECT max(position) FROM perpro_log", &[]).await?;
    let before = page.before().min(last + 1);
    let start = before - LOG_STRETCH;
    let sql = "SELECT at FROM perpro_log WHERE position < $1 ORDER BY position DESC LIMIT 1";
    let earlier = db.query_opt(sql, &[&start]).await?.map(|row| row.try_get(0)).transpose()?;
    let next = earlier.filter(|time| Time(*time) >= since).map(|_| start);
    let mut latest = LatestCalls { calls: Vec::new(), next };

    let sql = format!(
        "SELECT position, body FROM perpro_log WHERE {MATCHES} AND position >= $7 AND position < $8
         ORDER BY position DESC LIMIT $9"
    );
    let filter = LogFilter {
        delegation_id: delegation_id.to_owned(),
        event: Event::Decision.name().to_owned(),
        since,
        ..LogFilter::default()
    };
    let conditions = Conditions::of(&filter);
    let numbers = [start, before, page.size as i64];
    for row in db.query(&sql, &conditions.followed_by(&numbers)).await? {
        latest.add(row.try_get(0)?, row.try_get(1)?, page)?;
    }
    Ok(latest)
}

/// What the log is searched by: a hash of each value that is set, with its kind.
fn facets<'a>(values: impl IntoIterator<Item = (&'static str, &'a str)>) -> Vec<Vec<u8>> {
    let set = values.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(kind, value)| hash(kind, value.as_bytes()).to_vec()).collect()
}

/// The last position before which no entry can still appear. Transactions commit out of the order
/// of their positions, so this waits for those that are adding to the log now.
pub async fn settled_end(db: &Connection) -> Result<i64> {
    let last = number(db, "SELECT max(position) FROM perpro_log", &[]).await?;
    let sql = "SELECT coalesce(array_agg(virtualtransaction), '{}') FROM pg_locks
               WHERE relation = 'perpro_log'::REGCLASS AND mode = 'RowExclusiveLock'
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
               AND ($1::TEXT[] IS NULL OR virtualtransaction = ANY ($1))";
    let statement = db.prepare_cached(sql).await?;
    let mut awaited: Option<Vec<String>> = None;
    loop {
        let writers: Vec<String> = db.query_one(&statement, &[&awaited]).await?.try_get(0)?;
        if writers.is_empty() {
            return Ok(last);
        }
        awaited = Some(writers);
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
