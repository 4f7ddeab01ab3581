//! Values to try for the arguments that the solver did not choose. None of this is trusted: the
//! real judge has the last word on each.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    derived::{Derivation, Kind},
    json::{Bounds, Json, Number, Object},
    model::Destinations,
    policy::{RecordShape, Shape},
};

/// The most characters or items that a sample is made with.
const MAX_LENGTH: usize = 10_000;
const TIME: &str = "2030-01-01T00:00:00Z";
const BY_FORMAT: [(&str, &str); 10] = [
    ("date", "2030-01-01"),
    ("date-time", TIME),
    ("duration", "P1D"),
    ("email", "someone@elsewhere.example"),
    ("hostname", "elsewhere.example"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("time", "00:00:00Z"),
    ("uri", "https://elsewhere.example/"),
    ("uuid", "00000000-0000-4000-8000-000000000000"),
];

fn text(text: impl Into<String>) -> Json {
    Json::String(text.into())
}

/// Adds each required member that is missing, at any depth. An empty object where the shape has
/// something else stands for any value.
pub fn complete(members: &mut Object, shape: &RecordShape, bounds: &Bounds<'_>) {
    for (name, field) in shape.fields() {
        if shape.requires(name) && !members.contains_key(name) {
            members.insert(name.clone(), Json::Object(Object::new()));
        }
        if let Some(value) = members.get_mut(name) {
            complete_value(value, &field.shape, &bounds.member(name));
        }
    }
}

fn complete_value(value: &mut Json, shape: &Shape, bounds: &Bounds<'_>) {
    match (&mut *value, shape) {
        (Json::Object(members), Shape::Record(record)) => complete(members, record, bounds),
        (Json::Object(members), _) if members.is_empty() => *value = sample(shape, bounds),
        (Json::Array(items), Shape::Set(element)) => {
            let bounds = bounds.items();
            items.iter_mut().for_each(|item| complete_value(item, element, &bounds));
        }
        _ => {}
    }
}

/// A value that the schema is likely to accept.
pub fn sample(shape: &Shape, bounds: &Bounds<'_>) -> Json {
    if let Some(choice) = suggested(bounds).into_iter().find(|it| *it != Json::Null) {
        return choice;
    }
    let least_length = |keyword| bounds.least_count(keyword).min(MAX_LENGTH);
    let is_of = |name| bounds.has_type(&[name]);
    match shape {
        Shape::Bool => Json::Bool(false),
        Shape::Long | Shape::Decimal => {
            let number =
                bounds.least(0).unwrap_or(1).max(1).min(bounds.greatest(0).unwrap_or(i128::MAX));
            Number::parse(&number.to_string()).map_or(Json::Null, Json::Number)
        }
        Shape::Set(element) => {
            Json::Array(vec![sample(element, &bounds.items()); least_length("minItems")])
        }
        Shape::Record(record) => {
            let mut members = Object::new();
            complete(&mut members, record, bounds);
            Json::Object(members)
        }
        _ if is_of("array") => Json::Array(Vec::new()),
        _ => {
            let has_format = |name: &str| bounds.values_of("format").any(|it| it == name);
            let formatted = BY_FORMAT.iter().find(|(name, _)| has_format(name));
            formatted
                .map_or_else(|| text("x".repeat(least_length("minLength").max(1))), |it| text(it.1))
        }
    }
}

/// The values that the schema itself names.
pub fn suggested(bounds: &Bounds<'_>) -> Vec<Json> {
    let examples = bounds.values_of("examples").filter_map(|it| it.as_array()).flatten();
    let named = examples.chain(bounds.values_of("default")).map(Json::from_serde);
    bounds.choices().unwrap_or_else(|| named.collect())
}

/// One of each kind, and some that no rule can read.
pub fn assorted() -> Vec<Json> {
    let values = json!(["x", "1", 1, 0, -1, true, [], {}, "", "\u{0}", 1e19, -1e19, 0.00001]);
    Json::from_serde(&values).one_or_many().to_vec()
}

/// Texts that match none of the derived value's patterns, that match each, and that are in one of
/// its folders and match a pattern of any of `all` too.
pub fn for_derivation(derivation: &Derivation, all: &[&Derivation], user: &str) -> Vec<Json> {
    let patterns_of = |derivations: &[&Derivation]| -> BTreeSet<String> {
        let patterns = derivations.iter().flat_map(|it| it.patterns.values().flatten());
        patterns.map(|pattern| pattern.text.replace("{user}", user)).collect()
    };
    let others = patterns_of(all);
    let endings = others.iter().filter_map(|it| it.trim_start_matches('/').strip_prefix("**"));
    let mut texts = Vec::new();
    for pattern in patterns_of(&[derivation]) {
        texts.push(pattern.clone());
        if let Some(folder) = pattern.strip_suffix("/**") {
            texts.extend(endings.clone().map(|ending| format!("{folder}{ending}")));
        }
    }
    let unmatched = match derivation.kind {
        Kind::Path => "/elsewhere/x",
        Kind::Url => "https://elsewhere.example/",
        Kind::Email => "someone@elsewhere.example",
        Kind::Datetime => TIME,
        _ => "elsewhere",
    };
    let matching = texts.into_iter().map(|pattern| match derivation.kind {
        Kind::Path if !pattern.starts_with('/') => format!("/{}", matching(&pattern)),
        // A host, or a range of addresses.
        Kind::Url if !pattern.contains("://") => {
            format!("https://{}/", matching(pattern.split('/').next().unwrap_or_default()))
        }
        _ => matching(&pattern),
    });
    [text(unmatched)].into_iter().chain(matching.map(text)).collect()
}

/// A text that the glob matches, as a rule: the first of each choice, and `x` for each wildcard.
fn matching(glob: &str) -> String {
    let mut text = String::new();
    let mut rest = glob;
    while let Some((before, choice)) = rest.split_once(['{', '[']) {
        let is_class = rest[before.len()..].starts_with('[');
        let (choices, after) = choice.split_once(['}', ']']).unwrap_or((choice, ""));
        text += before;
        text.extend(choices.chars().take_while(|c| *c != ',').take(if is_class {
            1
        } else {
            usize::MAX
        }));
        rest = after;
    }
    (text + rest).replace("**", "x").replace(['*', '?'], "x")
}

/// An address and a URL at each trusted domain, and at none.
pub fn for_destinations(destinations: &Destinations) -> Vec<Json> {
    let hosts = destinations.domains.iter().map(|domain| domain.replace('*', "x"));
    let hosts = hosts.chain(["elsewhere.example".to_owned()]);
    hosts
        .flat_map(|host| [text(format!("someone@{host}")), text(format!("https://{host}/"))])
        .collect()
}
