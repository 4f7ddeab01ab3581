//! JSON with nothing lost: no rounded numbers, no dropped duplicates, no magic keys.

mod bounds;
mod choices;
mod dialect;
mod explain;
mod field_error;
mod fuel;
mod instance;
mod names;
mod number;
mod parse;
mod pattern;
mod references;
mod schema;
mod selector;
mod size;
mod slips;
mod subset;

use std::{
    collections::BTreeMap,
    fmt::{self, Write as _},
};

use aws_lc_rs::digest;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Value, value::RawValue};

pub use bounds::Bounds;
pub use field_error::{FieldError, MAX_FIELD_ERRORS};
pub use number::Number;
pub use parse::ParseError;
pub use references::{DATA_KEYWORDS, SCHEMA_MAP_KEYWORDS, referenced};
pub use schema::{Formats, Schema};
pub use selector::{Found, Selection, Selector};
pub use size::{has_more_containers, shorten};
pub use subset::OtherNames;

/// The members of an object, each value as the text that it was written with.
pub type Members<'a> = BTreeMap<String, &'a str>;
/// The members of a JSON object, sorted by key.
pub type Object = BTreeMap<String, Json>;

/// A JSON value with exact numbers. Two values are equal exactly when their canonical texts are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Json {
    Null,
    Bool(bool),
    Number(Number),
    String(String),
    Array(Vec<Json>),
    Object(Object),
}

impl Json {
    /// The nesting allowed in documents that have no setting of their own.
    pub const DEFAULT_DEPTH: usize = 64;

    pub fn parse(text: &str, max_depth: usize) -> Result<Self, ParseError> {
        parse::parse(text, max_depth)
    }

    /// Splits an object into its members, without parsing their values.
    pub fn split_object(text: &str) -> Result<Members<'_>, ParseError> {
        parse::split_object(text)
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.as_object()?.get(key)
    }

    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Json]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// A string as it is, and anything else as JSON.
    pub fn to_plain(&self) -> String {
        self.as_str().map_or_else(|| self.to_string(), str::to_owned)
    }

    pub fn as_number(&self) -> Option<&Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    /// A number, or a decimal in a string.
    pub fn as_amount(&self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number.clone()),
            Self::String(text) => Number::parse_json(text),
            _ => None,
        }
    }

    /// The items of an array, or else the value alone.
    pub fn one_or_many(&self) -> &[Json] {
        self.as_array().unwrap_or(std::slice::from_ref(self))
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::Array(items) => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Self::Object(members) => 1 + members.values().map(Self::depth).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// Converts the value for libraries that take only `serde_json`. Long numbers are rounded, so
    /// no decision on arguments may use the result.
    pub fn to_serde(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Number(number) => Value::Number(number.to_serde()),
            Self::String(text) => Value::String(text.clone()),
            Self::Array(items) => items.iter().map(Self::to_serde).collect(),
            Self::Object(members) => {
                members.iter().map(|(key, value)| (key.clone(), value.to_serde())).collect()
            }
        }
    }

    pub fn from_serde(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => {
                Number::parse(&number.to_string()).map_or(Self::Null, Self::Number)
            }
            Value::String(text) => Self::String(text.clone()),
            Value::Array(items) => Self::Array(items.iter().map(Self::from_serde).collect()),
            Value::Object(members) => Self::Object(
                members.iter().map(|(key, value)| (key.clone(), Self::from_serde(value))).collect(),
            ),
        }
    }
}

/// The canonical text: sorted keys, no white space, and one spelling for each string and number.
/// Stored fingerprints depend on it, so it never changes.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::String(text) => write_string(f, text),
            Self::Array(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    f.write_str(if index == 0 { "" } else { "," })?;
                    item.fmt(f)?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    f.write_str(if index == 0 { "" } else { "," })?;
                    write_string(f, key)?;
                    f.write_str(":")?;
                    value.fmt(f)?;
                }
                f.write_str("}")
            }
        }
    }
}

fn write_string(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    if text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
        return f.write_str(&serde_json::to_string(text).map_err(|_| fmt::Error)?);
    }
    f.write_str("\"")?;
    f.write_str(text)?;
    f.write_str("\"")
}

/// Serializes piece by piece, since `serde_json` refuses raw text that holds one of its magic keys.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Number(Number::Integer(value)) => value.serialize(serializer),
            Self::Number(exact) => {
                let raw = RawValue::from_string(exact.to_string()).map_err(ser::Error::custom)?;
                raw.serialize(serializer)
            }
            Self::String(text) => text.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(members) => members.serialize(serializer),
        }
    }
}

/// Only for values without objects, since an object could hold one of `serde_json`'s magic keys.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Self::parse(raw.get(), 2 * Self::DEFAULT_DEPTH).map_err(de::Error::custom)
    }
}

/// Hashes a tool's id and arguments. Idempotency records and approvals are bound to this hash.
pub fn fingerprint(tool: &str, arguments: &Json) -> String {
    const USUAL_BYTES: usize = 128;
    let mut text = String::with_capacity(USUAL_BYTES);
    let _ = write!(text, "{arguments}");
    ["v1:", &sha256_of(&[tool, &text])].concat()
}

/// The hash of several texts, each behind its length so that no two lists share an input.
pub fn sha256_of(parts: &[&str]) -> String {
    // In one piece, since a `digest::Context` costs more than hashing a usual call does.
    let mut input = Vec::with_capacity(parts.iter().map(|it| size_of::<u64>() + it.len()).sum());
    for part in parts {
        input.extend((part.len() as u64).to_be_bytes());
        input.extend(part.as_bytes());
    }
    hex::encode(digest::digest(&digest::SHA256, &input))
}

/// An RFC 6901 pointer one step below `parent`.
pub fn pointer_to(parent: &str, step: &str) -> String {
    format!("{parent}/{}", step.replace('~', "~0").replace('/', "~1"))
}

#[cfg(test)]
mod dialect_tests;
#[cfg(test)]
mod tests;
