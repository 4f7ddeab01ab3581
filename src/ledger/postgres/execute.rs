//! Running statements on a PostgreSQL connection, in as few round trips as they allow.

use std::{borrow::Cow, future::poll_fn, task::Poll};

use aws_lc_rs::digest;
use futures_util::future::{Either, ready, try_join_all};
use tokio_postgres::{
    error::SqlState,
    types::{ToSql, Type},
};

use super::connection::Connection;
use crate::{
    ledger::{
        Error, Result,
        sql::{Param, Row, Select, Statement, Value, Write},
    },
    model::Time,
    rules::Rows,
};

/// Three names have to fit in one entry of an index.
const MAX_NAME_BYTES: usize = 600;

/// The database's time in milliseconds, as it is when the expression is evaluated.
pub const NOW: &str = "floor(date_part('epoch', clock_timestamp()) * 1000)::BIGINT";

/// A statement's parameters, as the driver takes them.
pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Runs queries for a rule, and puts their answers into `rows`. Returns `now`, which may still be
/// on its way: the queries that do not use it share its round trip.
pub async fn load(
    db: &Connection,
    selects: Vec<Select>,
    now: impl Future<Output = Result<Time>>,
    rows: &mut Rows,
) -> Result<Time> {
    let uses_now =
        |it: &Select| it.statement.params.iter().any(|param| matches!(param, Param::Now));
    let (later, at_once): (Vec<_>, Vec<_>) = selects.into_iter().partition(uses_now);
    let (now, mut answers) =
        tokio::try_join!(biased; now, query_all(db, &at_once, Time::default()))?;
    answers.extend(query_all(db, &later, now).await?);
    for (select, found) in at_once.iter().chain(&later).zip(answers) {
        (select.fill)(found, now, rows)?;
    }
    Ok(now)
}

/// Polled together, the queries share one round trip.
async fn query_all(db: &Connection, selects: &[Select], now: Time) -> Result<Vec<Vec<Row>>> {
    let queries: Vec<_> = selects.iter().map(|select| query(db, &select.statement, now)).collect();
    try_join_all(queries).await
}

pub async fn query(db: &Connection, statement: &Statement, now: Time) -> Result<Vec<Row>> {
    let prepared = db.prepare_cached(&statement.sql).await?;
    let params = bind(statement, now);
    db.query(&prepared, &borrow(&params)).await?.iter().map(decode).collect()
}

/// Returns the number of rows that it changed.
pub async fn execute(db: &Connection, statement: &Statement, now: Time) -> Result<u64> {
    let prepared = db.prepare_cached(&statement.sql).await?;
    Ok(db.execute(&prepared, &borrow(&bind(statement, now))).await?)
}

/// Makes the writes, in one round trip.
pub async fn write_all(db: &Connection, writes: &[Write], now: Time) -> Result<()> {
    send_all(db, writes, now).await?.await
}

/// Makes the writes and commits, in one round trip.
pub async fn commit(db: &Connection, writes: &[Write], now: Time) -> Result<()> {
    let written = send_all(db, writes, now).await?;
    // After a write has failed, the server takes a commit for a rollback.
    let committed = send(db.batch_execute("COMMIT")).await?;
    written.await?;
    committed.await
}

/// Puts the writes on their way, in order.
async fn send_all<'a>(
    db: &'a Connection,
    writes: &'a [Write],
    now: Time,
) -> Result<impl Future<Output = Result<()>> + 'a> {
    let mut prepared = Vec::new();
    for write in writes {
        prepared.push(db.prepare_cached(&self_checking(write)).await?);
    }
    let mut answers = Vec::new();
    for (write, prepared) in writes.iter().zip(prepared) {
        let params = bind(&write.statement, now);
        let answer = async move {
            let changed = db.execute(&prepared, &borrow(&params)).await;
            changed.map_err(|error| match error.code() {
                Some(&SqlState::DIVISION_BY_ZERO) => write.conflict(),
                _ => error.into(),
            })
        };
        answers.push(send(answer).await?);
    }
    Ok(async {
        for answer in answers {
            answer.await?;
        }
        Ok(())
    })
}

/// The write's SQL. One that must change one row divides by zero if it does not. The database then
/// fails the transaction by itself, so `COMMIT` need not wait a round trip for a count of rows.
fn self_checking(write: &Write) -> Cow<'_, str> {
    let sql = &*write.statement.sql;
    if !write.expects_one_row {
        return sql.into();
    }
    format!("WITH changed AS ({sql} RETURNING 1) SELECT 1 / (count(*) = 1)::INT FROM changed")
        .into()
}

/// The first column of the first row, or zero.
pub async fn number(db: &Connection, sql: &str, params: Params<'_>) -> Result<i64> {
    let found = db.query(&db.prepare_cached(sql).await?, params).await?;
    let Some(row) = found.first() else { return Ok(0) };
    Ok(row.try_get::<_, Option<i64>>(0)?.unwrap_or(0))
}

/// Puts a statement on its way and leaves its answer for later, so that several share one round
/// trip, in this order. It must already be prepared. One that cannot be sent fails here, before
/// anything can follow it.
pub async fn send<T, E: Into<Error>>(
    statement: impl Future<Output = std::result::Result<T, E>>,
) -> Result<impl Future<Output = Result<T>>> {
    let mut answer = Box::pin(async { statement.await.map_err(Into::into) });
    match poll_fn(|context| Poll::Ready(answer.as_mut().poll(context))).await {
        Poll::Ready(early) => Ok(Either::Left(ready(Ok(early?)))),
        Poll::Pending => Ok(Either::Right(answer)),
    }
}

/// A name as it is stored. No UTF-8 begins with 0xFF, so a hash cannot be taken for a short name.
pub fn stored_name(text: &str) -> Vec<u8> {
    if text.len() <= MAX_NAME_BYTES {
        text.as_bytes().to_vec()
    } else {
        [&[0xff][..], &hash("", text.as_bytes())].concat()
    }
}

/// A short hash of a name within its kind. Stored rows and other replicas' locks depend on it.
pub fn hash(kind: &str, name: &[u8]) -> [u8; 16] {
    let digest = digest::digest(&digest::SHA256, &[kind.as_bytes(), b":", name].concat());
    std::array::from_fn(|index| digest.as_ref()[index])
}

type Bound<'a> = Box<dyn ToSql + Send + Sync + 'a>;

fn bind(statement: &Statement, now: Time) -> Vec<Bound<'_>> {
    statement.params.iter().map(|param| bind_one(param, now)).collect()
}

fn bind_one(param: &Param, now: Time) -> Bound<'_> {
    match param {
        Param::Integer(number) => Box::new(number),
        Param::Boolean(flag) => Box::new(flag),
        Param::Text(text) => Box::new(text),
        Param::Bytes(bytes) => Box::new(bytes),
        Param::Name(name) => Box::new(stored_name(name)),
        Param::Names(names) => Box::new(Vec::from_iter(names.iter().map(|name| stored_name(name)))),
        Param::Texts(texts) => Box::new(texts),
        Param::Integers(numbers) => Box::new(numbers),
        Param::Blobs(blobs) => Box::new(blobs),
        Param::Now => Box::new(now.0),
    }
}

fn borrow<'a>(params: &'a [Bound<'_>]) -> Vec<&'a (dyn ToSql + Sync)> {
    params.iter().map(|param| &**param as _).collect()
}

pub fn decode(row: &tokio_postgres::Row) -> Result<Row> {
    let mut values = Vec::with_capacity(row.len());
    for (index, column) in row.columns().iter().enumerate() {
        let value = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.map(Value::Integer),
            Type::BOOL => {
                row.try_get::<_, Option<bool>>(index)?.map(|it| Value::Integer(it.into()))
            }
            Type::TEXT => {
                row.try_get::<_, Option<String>>(index)?.map(|it| Value::Bytes(it.into()))
            }
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index)?.map(Value::Bytes),
            ref other => {
                // Unlike a damaged row, this must end the transaction: it can hide a failed query.
                return Err(Error::Database(format!("a column has the unknown type {other}")));
            }
        };
        values.push(value.unwrap_or(Value::Null));
    }
    Ok(Row(values))
}
