//! `perpro log --count-by`.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};

use crate::{
    cli::{Result, output::Output},
    json::Json,
    model::ToolId,
};

/// How many entries have each combination of some fields' values.
pub struct Counts {
    fields: Vec<String>,
    counts: BTreeMap<Vec<String>, u64>,
}

impl Counts {
    pub fn new(fields: Vec<String>) -> Self {
        Self { fields, counts: BTreeMap::new() }
    }

    /// An entry counts once for each of its policies. Any other list is one value.
    pub fn add(&mut self, text: &str) -> Result {
        let entry =
            Json::parse(text, 2 * Json::DEFAULT_DEPTH).map_err(|error| error.to_string())?;
        let policies = entry.get("policies").and_then(Json::as_array);
        let policies = policies.filter(|_| self.fields.iter().any(|field| field == "policies"));
        for policy in policies.unwrap_or(&[Json::String(String::new())]) {
            let value = |field: &String| match field.as_str() {
                "policies" => policy.to_plain(),
                field => value_of(&entry, field),
            };
            *self.counts.entry(self.fields.iter().map(value).collect()).or_default() += 1;
        }
        Ok(())
    }

    /// The most frequent first.
    pub fn print(&self, out: &Output) {
        let mut counts: Vec<_> = self.counts.iter().collect();
        counts.sort_by_key(|(_, count)| Reverse(**count));
        let to_row = |(values, count): (&Vec<String>, &u64)| {
            let mut row: Value = self.fields.iter().zip(values.iter().cloned()).collect();
            row["count"] = json!(count);
            row
        };
        let rows: Vec<Value> = counts.into_iter().map(to_row).collect();
        let columns: Vec<&str> =
            ["count"].into_iter().chain(self.fields.iter().map(String::as_str)).collect();
        out.table(&rows, &columns, "No entry matches.");
    }
}

fn value_of(entry: &Json, field: &str) -> String {
    let member = |name| entry.get(name).map(Json::one_or_many).unwrap_or_default();
    let text = |name| member(name).iter().map(Json::to_plain).collect::<Vec<_>>().join(", ");
    match field {
        "backend" => ToolId::parse(&text("tool")).backend.to_owned(),
        "day" => text("time").split('T').next().unwrap_or_default().to_owned(),
        field => text(field),
    }
}
