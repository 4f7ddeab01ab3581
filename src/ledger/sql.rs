//! Statements and rows as plain values, which is how the tables and the engines talk.

use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};

use super::{Error, Result};
use crate::{model::Time, rules::Rows};

/// An engine's SQL. Tables `match` on this, so a statement that lacks an engine does not compile.
#[derive(Clone, Copy)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// A table's name in this engine. A PostgreSQL database may be shared, so there it has a
    /// prefix.
    pub fn table(self, name: &str) -> String {
        match self {
            Self::Sqlite => name.to_owned(),
            Self::Postgres => format!("perpro_{name}"),
        }
    }

    /// SQL that tests a column against a parameter which is a list.
    pub fn is_among(self, column: &str, list: &str) -> String {
        match self {
            Self::Sqlite => format!("{column} IN (SELECT value FROM json_each({list}))"),
            Self::Postgres => format!("{column} = ANY ({list})"),
        }
    }
}

/// SQL with its parameters, in order.
pub struct Statement {
    pub sql: Cow<'static, str>,
    pub params: Vec<Param>,
}

/// Makes a [`Statement`] of SQL and anything that converts to a [`Param`].
macro_rules! statement {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::ledger::sql::Statement { sql: $sql.into(), params: vec![$($param.into()),*] }
    };
}
pub(super) use statement;

/// A value in a statement.
pub enum Param {
    Integer(Option<i64>),
    Boolean(bool),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    /// Text that a caller chose, which may hold NUL and be of any length. PostgreSQL stores it as
    /// `BYTEA`, and a long one as its hash.
    Name(String),
    // Lists, which are arrays on PostgreSQL and JSON on SQLite.
    Names(Vec<String>),
    Texts(Vec<String>),
    Integers(Vec<i64>),
    Blobs(Vec<Vec<u8>>),
    /// The transaction's time. On PostgreSQL, a read that uses it costs another round trip.
    Now,
}

pub fn name(text: impl Into<String>) -> Param {
    Param::Name(text.into())
}

pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

macro_rules! params_from {
    ($($value:ident: $type:ty => $param:expr;)*) => {$(
        impl From<$type> for Param {
            fn from($value: $type) -> Self {
                $param
            }
        }
    )*};
}

params_from! {
    number: i64 => Self::Integer(Some(number));
    count: usize => Self::Integer(Some(count.try_into().unwrap_or(i64::MAX)));
    time: Time => Self::Integer(Some(time.0));
    time: Option<Time> => Self::Integer(time.map(|time| time.0));
    flag: bool => Self::Boolean(flag);
    text: &str => Self::Text(Some(text.to_owned()));
    text: String => Self::Text(Some(text));
    text: Option<String> => Self::Text(text);
    bytes: Vec<u8> => Self::Bytes(Some(bytes));
    bytes: Option<Vec<u8>> => Self::Bytes(bytes);
}

/// A query for a rule, and how its answer goes into the rule's [`Rows`].
pub struct Select {
    pub statement: Statement,
    pub fill: fn(found: Vec<Row>, now: Time, rows: &mut Rows) -> Result<()>,
}

/// A statement that changes rows.
pub struct Write {
    pub statement: Statement,
    /// It names the state that it expects, and fails the transaction unless it finds it.
    pub expects_one_row: bool,
    /// It may remove arguments or keys, which must not linger in SQLite's write-ahead log.
    pub erases: bool,
    /// On SQLite: statements to run next, given the `rowid` that it inserted.
    pub after_insert: Option<fn(i64) -> Vec<Statement>>,
}

impl Write {
    pub fn new(statement: Statement) -> Self {
        Self { statement, expects_one_row: false, erases: false, after_insert: None }
    }

    pub fn of_one_row(statement: Statement) -> Self {
        Self { expects_one_row: true, ..Self::new(statement) }
    }

    pub fn erasing(self) -> Self {
        Self { erases: true, ..self }
    }

    /// Checks the number of rows that it changed.
    pub fn check(&self, changed: u64) -> Result<()> {
        if self.expects_one_row && changed != 1 { Err(self.conflict()) } else { Ok(()) }
    }

    /// The error of not finding the state that it expects.
    pub fn conflict(&self) -> Error {
        Error::Conflict { sql: self.statement.sql.to_string() }
    }
}

/// One row of an answer. Columns are numbered from zero.
pub struct Row(pub Vec<Value>);

/// A column's value. Text comes as its bytes, and a boolean as 0 or 1.
pub enum Value {
    Null,
    Integer(i64),
    Bytes(Vec<u8>),
}

impl Row {
    pub fn is_null(&self, column: usize) -> bool {
        matches!(self.0.get(column), Some(Value::Null))
    }

    pub fn integer(&self, column: usize) -> Result<i64> {
        match self.0.get(column) {
            Some(Value::Integer(number)) => Ok(*number),
            _ => Err(not_a("number", column)),
        }
    }

    /// The last column, which in a listing is the row's position.
    pub fn position(&self) -> Result<i64> {
        self.integer(self.0.len().saturating_sub(1))
    }

    pub fn boolean(&self, column: usize) -> Result<bool> {
        Ok(self.integer(column)? != 0)
    }

    pub fn time(&self, column: usize) -> Result<Time> {
        Ok(Time(self.integer(column)?))
    }

    pub fn bytes(&self, column: usize) -> Result<&[u8]> {
        match self.0.get(column) {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(not_a("string", column)),
        }
    }

    pub fn text(&self, column: usize) -> Result<&str> {
        str::from_utf8(self.bytes(column)?).map_err(|_| not_a("UTF-8 text", column))
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(serde_json::from_str(self.text(column)?)?)
    }

    /// Reads a column that may be null.
    pub fn optional<'a, T>(
        &'a self,
        column: usize,
        read: impl FnOnce(&'a Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.is_null(column) { Ok(None) } else { read(self, column).map(Some) }
    }

    /// The one of `choices` whose name the column holds.
    pub fn choice<T: Copy>(
        &self,
        column: usize,
        choices: &[T],
        name_of: fn(T) -> &'static str,
    ) -> Result<T> {
        let name = self.text(column)?;
        let found = choices.iter().copied().find(|choice| name_of(*choice) == name);
        found.ok_or_else(|| Error::MalformedRow(format!("it has the unknown value {name:?}")))
    }
}

/// Decodes the first of `found`, if there is one.
pub fn first<T>(found: &[Row], decode: fn(&Row) -> Result<T>) -> Result<Option<T>> {
    found.first().map(decode).transpose()
}

fn not_a(expected: &str, column: usize) -> Error {
    Error::MalformedRow(format!("its value number {column} is no {expected}"))
}
