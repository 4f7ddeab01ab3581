//! Writes a counterexample as a `[[test]]` that the bundle passes.

use std::collections::BTreeMap;

use super::example::{Example, Outcome};
use crate::{
    bundle::Bundle,
    json::{Json, Object},
    model::{Label, User, text::is_hidden},
};

/// One `[[test]]` table, as TOML.
struct Table(String);

impl Table {
    fn new(name: &str, action: Option<&str>, example: &Example) -> Self {
        let mut table = Self("[[test]]\n".into());
        table.text("name", name);
        if let Some(action) = action {
            table.text("action", action);
        }
        table.person(["user", "groups", "tags"], &example.user, false);
        table.text("agent", &example.agent);
        if let Some(now) = example.now {
            table.set("now", &now.to_string());
        }
        table
    }

    fn set(&mut self, key: &str, value: &str) {
        self.0 += &format!("{key} = {value}\n");
    }

    fn text(&mut self, key: &str, text: &str) {
        self.set(key, &quoted(text));
    }

    fn list<'a>(&mut self, key: &str, items: impl IntoIterator<Item = &'a str>) {
        let items: Vec<String> = items.into_iter().map(quoted).collect();
        self.set(key, &format!("[{}]", items.join(", ")));
    }

    /// As JSON text, in which numbers stay exact.
    fn json(&mut self, key: &str, value: &Json) {
        let text = value.to_string();
        let is_literal = !text.chars().any(|c| c == '\'' || is_hidden(c));
        self.set(key, &if is_literal { format!("'{text}'") } else { quoted(&text) });
    }

    fn person(&mut self, [id, groups, tags]: [&str; 3], person: &User, shows_empty: bool) {
        self.text(id, &person.id);
        if shows_empty || !person.groups.is_empty() {
            self.list(groups, person.groups.iter().map(String::as_str));
        }
        if shows_empty || !person.tags.is_empty() {
            self.set(tags, &inline_table(&person.tags));
        }
    }

    fn expect(mut self, expected: &str, before: Option<&str>) -> String {
        let comment = before.map(|before| format!("  # before: {before}")).unwrap_or_default();
        self.set("expect", &format!("{}{comment}", quoted(expected)));
        self.0
    }
}

/// `before` is what the old bundle does. With `is_approved`, a held call counts as allowed.
pub fn of_call(
    name: &str,
    example: &Example,
    bundle: &Bundle,
    is_approved: bool,
    before: Option<&str>,
) -> String {
    let mut table = Table::new(name, None, example);
    table.text("tool", &example.tool);
    table.json("arguments", &example.arguments_json());
    if !example.entities.is_empty() {
        table.json("entities", &Json::Array(example.entities.clone()));
    }
    if !example.exposure.is_empty() {
        table.list("exposure", example.exposure.iter().map(Label::name));
    }
    // A test may not name a history or a repeat guard that only the old bundle has.
    let (known, gone): (Object, Object) = example
        .history
        .clone()
        .into_iter()
        .partition(|(name, _)| bundle.histories.iter().any(|history| history.name == *name));
    for (key, histories) in [("history", known), ("# history", gone)] {
        if !histories.is_empty() {
            table.json(key, &Json::Object(histories));
        }
    }
    if example.is_repeat {
        let is_guarded = bundle.tool(&example.tool).is_some_and(|it| it.repeat_window.is_some());
        table.set(if is_guarded { "repeat" } else { "# repeat" }, "true");
    }
    if is_approved {
        table.set("approved", "true");
    }
    let outcome = if is_approved { Outcome::Allow } else { example.judge(bundle) };
    table.expect(outcome.name(), before)
}

pub fn of_delegation(name: &str, example: &Example) -> String {
    let mut table = Table::new(name, Some("delegate"), example);
    table.list("scopes", example.scopes.iter().map(String::as_str));
    if let Some(agent) = &example.handed_by {
        table.text("handed_by", agent);
    }
    table.expect("allow", Some("deny"))
}

pub fn of_approval(name: &str, example: &Example, reasons: &[String], before: &str) -> String {
    let when_approved = Example { now: example.approval_time, ..example.clone() };
    let mut table = Table::new(name, Some("approve"), &when_approved);
    table.text("tool", &example.tool);
    table.json("arguments", &example.arguments_json());
    table.list("reasons", reasons.iter().map(String::as_str));
    // An approver who is the user would have the user's groups and tags by default.
    let is_user = example.approver.id == example.user.id && example.approver != example.user;
    table.person(["approver", "approver_groups", "approver_tags"], &example.approver, is_user);
    table.expect("allow", Some(before))
}

fn inline_table(members: &BTreeMap<String, String>) -> String {
    let pairs =
        members.iter().map(|(name, value)| format!(" {} = {}", quoted(name), quoted(value)));
    format!("{{{} }}", pairs.collect::<Vec<_>>().join(","))
}

/// A TOML string with nothing in it that a terminal would hide or obey.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if is_hidden(c) => format!("\\U{:08X}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
