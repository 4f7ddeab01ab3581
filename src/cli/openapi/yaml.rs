//! Reading YAML as the JSON that it stands for.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};

use crate::{
    files::{Diagnostic, Source},
    json::{Json, Number, Object},
};

/// The most values in a file.
const MAX_VALUES: usize = 5_000_000;

pub fn read(source: &Source) -> Result<Json, Box<Diagnostic>> {
    let options = serde_saphyr::options! {
        // As in YAML 1.2, which OpenAPI asks for: the country `NO` is not false.
        strict_booleans: true,
        // Such a bound spoils its own schema, and not the whole file.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            max_depth: Json::DEFAULT_DEPTH,
            // One anchor may serve every operation.
            enforce_alias_anchor_ratio: false,
        },
    };
    let read = serde_saphyr::from_str_with_options(&source.text, options);
    read.map(|Yaml(json)| json).map_err(|error| {
        let line = error.location().map_or(0, |location| location.line().saturating_sub(1));
        let start = source.text.split_inclusive('\n').take(line as usize).map(str::len).sum();
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let message = match error.budget_breach() {
            Some(_) => format!("the YAML is too large or too deep, with its aliases: {cause}"),
            None => format!("this is not YAML: {cause}"),
        };
        Box::new(source.error(start..source.text.len(), message))
    })
}

/// Unlike `serde_json`'s value, it takes whole numbers beyond 64 bits, which real APIs have.
struct Yaml(Json);

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ToJson).map(Self)
    }
}

struct ToJson;

macro_rules! visit_numbers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, number: $type) -> Result<Json, E> {
            Ok(Number::parse(&format!("{number:?}")).map_or(Json::Null, Json::Number))
        }
    )*};
}

impl<'de> Visitor<'de> for ToJson {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON has")
    }

    visit_numbers!(visit_i64: i64, visit_u64: u64, visit_f64: f64);
    visit_numbers!(visit_i128: i128, visit_u128: u128);

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_none<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Json, E> {
        Ok(Json::Bool(flag))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(Json::String(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(Yaml(item)) = sequence.next_element()? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json, A::Error> {
        let mut members = Object::new();
        while let Some((key, Yaml(value))) = map.next_entry()? {
            members.insert(key, value);
        }
        Ok(Json::Object(members))
    }
}
