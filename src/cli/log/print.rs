//! Showing an entry to a person: in one line, or whole.

use crate::{
    cli::{
        Result,
        output::{Output, Tone, cell},
    },
    json::Json,
    model::{AuditEntry, Event, text::visible},
};

/// The members that a whole entry shows first, in this order.
const FIRST_MEMBERS: [&str; 10] =
    ["id", "time", "event", "result", "problem", "cause", "policies", "tool", "user", "agent"];

pub fn line(out: &Output, text: &str) -> Result {
    let entry = AuditEntry::parse(text)?;
    let event = entry.event.name();
    let result = if entry.problem.is_empty() || entry.problem == entry.result {
        entry.result.clone()
    } else {
        format!("{} {}", entry.result, entry.problem)
    };
    let result = out.paint(Tone::of(&entry.result), &visible(&result));
    let actors = if entry.actors.is_empty() { entry.agent } else { entry.actors.join(" > ") };
    let about = [
        labelled("", &entry.tool),
        labelled("", &entry.key_id),
        labelled("", if entry.event == Event::Bundle { &entry.bundle } else { "" }),
        labelled("observed: ", &entry.observed),
        labelled("by ", &actors),
        labelled("for ", &entry.user),
        labelled("on the word of ", &entry.by),
    ]
    .concat();
    let policies = labelled("policies: ", &entry.policies.join(", "));
    let cause = labelled("cause: ", &entry.cause);
    let details = out.paint(Tone::Faint, &format!("{policies}{cause} id: {}", visible(&entry.id)));
    out.line(format!("{} {event:10} {result}{about} {details}", entry.time));
    Ok(())
}

/// Formats one part of a line, with a space before it. Empty text gives nothing.
fn labelled(label: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" {label}{}", visible(text)) }
}

pub fn whole(out: &Output, text: &str) -> Result {
    let entry = Json::parse(text, 2 * Json::DEFAULT_DEPTH).map_err(|error| error.to_string())?;
    let show = |value: &Json| match value {
        Json::Object(_) => visible(&value.to_string()),
        _ => cell(&value.to_serde()),
    };
    let mut members: Vec<_> = entry.as_object().into_iter().flatten().collect();
    members.sort_by_key(|(name, _)| {
        FIRST_MEMBERS.iter().position(|first| first == name).unwrap_or(FIRST_MEMBERS.len())
    });
    out.fields(members.into_iter().map(|(name, value)| (name.as_str(), show(value))));
    Ok(())
}
