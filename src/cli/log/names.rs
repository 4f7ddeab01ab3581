//! The values that the log's flags take. One that no entry can have is a usage error, since an
//! empty answer would read as "it never happened".

use crate::{
    clock::{Clock, SystemClock, is_id},
    model::{AuditEntry, Event, OAuthError, ProblemType, Time, text::suggest},
};

type Parsed<T> = Result<T, String>;

/// What an entry of this event can have as its `result`, beside a problem.
pub fn results_of(event: &str) -> &'static [&'static str] {
    match event {
        "exchange" => &["issued", "refused", "started-fresh"],
        "decision" => &["allow", "deny", "replay"],
        "completion" => &["succeeded", "failed", "not-executed", "unknown", "let-run-again"],
        "approval" => &["approved", "rejected", "standing-ended"],
        "revocation" => &["token", "delegation", "user", "agent", "agent-for-user"],
        "key" => &["created", "retired"],
        "shadow" => &["allow"],
        "pause" => &["paused", "resumed"],
        "bundle" => &["loaded", "refused"],
        _ => &[],
    }
}

pub fn problems() -> impl Iterator<Item = &'static str> {
    let names = ProblemType::ALL.iter().map(|problem| problem.name());
    names.chain(OAuthError::ALL.map(OAuthError::code))
}

pub fn result(text: &str) -> Parsed<String> {
    let name = text.trim().trim_start_matches("urn:perpro:problem:").to_lowercase();
    let results = || Event::NAMES.into_iter().flat_map(results_of).copied().chain(problems());
    if name.is_empty() || results().any(|known| known == name) {
        return Ok(name);
    }
    Err(format!("no entry has that result or problem; {}", suggest(&name, results())))
}

pub fn tool(text: &str) -> Parsed<String> {
    match text.split_once('/') {
        // A pause of every tool is logged with the latter.
        None if text.is_empty() || text == "*" => Ok(text.to_owned()),
        None => Err(format!("write BACKEND/{text} for that tool, or {text}/* for that backend")),
        Some((backend, name)) if backend.is_empty() || name.is_empty() => {
            Err("write BACKEND/TOOL, or BACKEND/* for all of a backend's tools".into())
        }
        Some((backend, name)) if backend.contains('*') || (name.contains('*') && name != "*") => {
            Err("the only pattern is BACKEND/*".into())
        }
        Some(_) => Ok(text.to_owned()),
    }
}

/// A delegation's id, or a trace's.
pub fn id(text: &str) -> Parsed<String> {
    let id = text.trim().to_lowercase();
    if id.is_empty() || is_id(&id) { Ok(id) } else { Err("an id is 32 hexadecimal digits".into()) }
}

pub fn field(text: &str) -> Parsed<String> {
    let name = match text.trim().to_lowercase().replace('-', "_").as_str() {
        "policy" => "policies".to_owned(),
        "delegation" | "task" => "delegation_id".to_owned(),
        name => name.to_owned(),
    };
    let fields = || AuditEntry::FIELDS.iter().copied().chain(["backend", "day"]);
    if fields().any(|known| known == name) {
        return Ok(name);
    }
    Err(format!("no entry has that field; {}", suggest(&name, fields())))
}

pub fn since(text: &str) -> Parsed<Time> {
    Time::parse_start(text, SystemClock.now())
}

pub fn until(text: &str) -> Parsed<Time> {
    Time::parse_end(text, SystemClock.now())
}
