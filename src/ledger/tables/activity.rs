//! The console's index of the log: its segments, their postings, and the counts of calls.

use std::ops::{Range, RangeInclusive};

use crate::{
    ledger::{
        Lane, Ledger, Listed, Result,
        sql::{Dialect, Param, Row, Select, Statement, Write, first, json, statement},
    },
    model::{Duration, Time},
    rules::activity::{Count, Facet, SEGMENT_LENGTH, Segment},
};

/// A posting's position is its segment's number times this, plus its facet's hash.
const HASHES: i64 = 1 << 32;
/// The busiest facets are all that a page shows.
const MAX_TOTALS: usize = 10_000;

/// Which end of the log a search begins at.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

impl Order {
    fn sql(self) -> &'static str {
        match self {
            Self::OldestFirst => "ORDER BY position",
            Self::NewestFirst => "ORDER BY position DESC",
        }
    }
}

/// One segment's entries that may have all of some facets.
pub struct Candidates {
    pub segment: i64,
    /// In ascending order.
    pub positions: Vec<i64>,
}

pub fn last_segment(dialect: Dialect) -> Select {
    let table = dialect.table("log_segments");
    Select {
        statement: statement!(format!(
            "SELECT position FROM {table} ORDER BY position DESC LIMIT 1"
        )),
        fill: |found, _, rows| {
            rows.last_segment = first(&found, Row::position)?.unwrap_or(0);
            Ok(())
        },
    }
}

pub fn add(dialect: Dialect, segment: Segment) -> Result<Vec<Write>> {
    let Segment { number, first_at, last_at, postings, counts } = segment;
    let segments = dialect.table("log_segments");
    let sql = format!("INSERT INTO {segments} (position, first_at, last_at) VALUES ($1, $2, $3)");
    let mut statements = vec![statement!(sql, number, first_at, last_at)];

    let positions = postings.keys().map(|hash| number * HASHES + i64::from(*hash));
    let offsets =
        postings.values().map(|list| Vec::from_iter(list.iter().flat_map(|it| it.to_be_bytes())));
    // As JSON, since PostgreSQL's text holds no NUL.
    let facets = counts.keys().map(|(_, _, facet)| json(&facet.0)).collect::<Result<Vec<_>>>()?;
    match dialect {
        Dialect::Sqlite => {
            let sql =
                "INSERT OR IGNORE INTO log_postings (position, last_at, offsets) VALUES (?, ?, ?)";
            statements.extend(
                positions.zip(offsets).map(|(it, list)| statement!(sql, it, last_at, list)),
            );
            let sql =
                "INSERT INTO log_tallies (span, ends, facet, calls, denied) VALUES (?, ?, ?, ?, ?)
                       ON CONFLICT DO UPDATE
                       SET calls = calls + excluded.calls, denied = denied + excluded.denied";
            for (((span, ends, _), count), facet) in counts.iter().zip(facets) {
                statements.push(statement!(sql, span.0, *ends, facet, count.calls, count.denied));
            }
        }
        Dialect::Postgres => {
            let sql = "INSERT INTO perpro_log_postings (position, offsets, last_at)
                       SELECT *, $3 FROM unnest($1::BIGINT[], $2::BYTEA[]) ON CONFLICT DO NOTHING";
            let positions = Param::Integers(positions.collect());
            statements.push(statement!(sql, positions, Param::Blobs(offsets.collect()), last_at));
            let sql = "INSERT INTO perpro_log_tallies AS old (span, ends, facet, calls, denied)
                       SELECT * FROM unnest($1::BIGINT[], $2::BIGINT[], $3::TEXT[],
                                            $4::BIGINT[], $5::BIGINT[])
                       ON CONFLICT (span, ends, facet) DO UPDATE
                       SET calls = old.calls + excluded.calls,
                           denied = old.denied + excluded.denied";
            statements.push(statement!(
                sql,
                Param::Integers(counts.keys().map(|(span, _, _)| span.0).collect()),
                Param::Integers(counts.keys().map(|(_, ends, _)| ends.0).collect()),
                Param::Texts(facets),
                Param::Integers(counts.values().map(|count| count.calls).collect()),
                Param::Integers(counts.values().map(|count| count.denied).collect()),
            ));
        }
    }
    Ok(statements.into_iter().map(Write::new).collect())
}

impl Ledger {
    /// The first `most` of these segments that have all the facets, and entries within `times`.
    pub async fn candidates(
        &self,
        facets: &[Facet],
        segments: RangeInclusive<i64>,
        times: &Range<Time>,
        order: Order,
        most: usize,
    ) -> Result<Vec<Candidates>> {
        let [table, postings] =
            ["log_segments", "log_postings"].map(|it| self.engine.dialect().table(it));
        // Subqueries and no join, so that each is one look-up whatever the planner guesses.
        let look_up = |parameter| {
            format!(
                "(SELECT offsets FROM {postings}
                  WHERE position = segment.position * {HASHES} + ${parameter})"
            )
        };
        let lists: Vec<String> = (1..=facets.len()).map(look_up).collect();
        let [from, to, since, until, limit] = std::array::from_fn(|index| facets.len() + 1 + index);
        let sql = format!(
            "SELECT {}, position FROM {table} AS segment
             WHERE position BETWEEN ${from} AND ${to}
             AND last_at >= ${since} AND first_at < ${until}
             AND {} IS NOT NULL {} LIMIT ${limit}",
            lists.join(", "),
            lists.join(" IS NOT NULL AND "),
            order.sql()
        );
        let mut params: Vec<Param> = facets.iter().map(|it| i64::from(it.hash()).into()).collect();
        params.extend(
            [*segments.start(), *segments.end(), times.start.0, times.end.0].map(Param::from),
        );
        params.push(most.into());
        self.find(Lane::Listings, Statement { sql: sql.into(), params }, intersect).await
    }

    /// The first `most` of the entries at these positions that are within `times`.
    pub async fn entries_at(
        &self,
        positions: Vec<i64>,
        times: &Range<Time>,
        order: Order,
        most: usize,
    ) -> Result<Vec<Listed<String>>> {
        let dialect = self.engine.dialect();
        let sql = format!(
            "SELECT body, position FROM {} WHERE {} AND at >= $2 AND at < $3 {} LIMIT $4",
            dialect.table("log"),
            dialect.is_among("position", "$1"),
            order.sql()
        );
        let statement = statement!(sql, Param::Integers(positions), times.start, times.end, most);
        self.list(
            Lane::Listings,
            statement,
            |row| Ok(String::from_utf8_lossy(row.bytes(0)?).into()),
        )
        .await
    }

    /// The position of the first entry after `after`.
    pub async fn next_position(&self, after: i64) -> Result<Option<i64>> {
        let log = self.engine.dialect().table("log");
        let sql =
            format!("SELECT position FROM {log} WHERE position > $1 ORDER BY position LIMIT 1");
        Ok(self.find(Lane::Listings, statement!(sql, after), Row::position).await?.pop())
    }

    /// Each facet's count over the spans of this length that end within `ends`, the greatest first.
    pub async fn totals(
        &self,
        span: Duration,
        ends: RangeInclusive<Time>,
    ) -> Result<Vec<(Facet, Count)>> {
        // As pairs, or PostgreSQL may go by the index on `ends`, through every shorter span too.
        let sql = format!(
            "SELECT facet, CAST(sum(calls) AS BIGINT), CAST(sum(denied) AS BIGINT) FROM {}
             WHERE (span, ends) >= ($1, $2) AND (span, ends) <= ($1, $3)
             GROUP BY facet ORDER BY 2 DESC LIMIT $4",
            self.engine.dialect().table("log_tallies")
        );
        let statement = statement!(sql, span.0, *ends.start(), *ends.end(), MAX_TOTALS);
        let decode = |row: &Row| {
            Ok((Facet(row.json(0)?), Count { calls: row.integer(1)?, denied: row.integer(2)? }))
        };
        self.find(Lane::Listings, statement, decode).await
    }

    /// The calls with each of some facets, in each of the spans that have these ends.
    pub async fn series(
        &self,
        span: Duration,
        ends: &[Time],
        facets: &[Facet],
    ) -> Result<Vec<(Time, Facet, i64)>> {
        let dialect = self.engine.dialect();
        let sql = format!(
            "SELECT ends, facet, calls FROM {} WHERE span = $1 AND {} AND {}",
            dialect.table("log_tallies"),
            dialect.is_among("ends", "$2"),
            dialect.is_among("facet", "$3")
        );
        let ends = Param::Integers(ends.iter().map(|time| time.0).collect());
        let facets = Param::Texts(facets.iter().map(|it| json(&it.0)).collect::<Result<_>>()?);
        let decode = |row: &Row| Ok((row.time(0)?, Facet(row.json(1)?), row.integer(2)?));
        self.find(Lane::Listings, statement!(sql, span.0, ends, facets), decode).await
    }
}

/// From a row of lists of offsets, and then the segment's number.
fn intersect(row: &Row) -> Result<Candidates> {
    let segment = row.position()?;
    let offsets = |column| Ok::<_, crate::ledger::Error>(row.bytes(column)?.as_chunks::<2>().0);
    let mut common = offsets(0)?.to_vec();
    for column in 1..row.0.len() - 1 {
        let list = offsets(column)?;
        common.retain(|offset| list.binary_search(offset).is_ok());
    }
    let position =
        |offset| (segment - 1) * SEGMENT_LENGTH + 1 + i64::from(u16::from_be_bytes(offset));
    Ok(Candidates { segment, positions: common.into_iter().map(position).collect() })
}
