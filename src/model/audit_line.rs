//! An audit entry as a ledger writes it: as text, within a bound.

use serde::{Deserialize, ser::Error as _};

use super::{AuditEntry, Event, Time, rfc3339};
use crate::json::{Json, shorten};

/// The members that a search can ask for. A problem counts as a result.
const FACETS: [&str; 8] =
    ["user", "agent", "tool", "delegation_id", "event", "result", "result", "trace_id"];
/// No member is cut below this, so an entry's id, time and event never are.
const MIN_MEMBER_BYTES: usize = 64;

/// An entry's text, which takes a fraction of the memory.
#[derive(Debug)]
pub struct AuditLine {
    pub time: Time,
    /// The id, the values of the facets, and then the entry's JSON.
    text: String,
    ends: [usize; 1 + FACETS.len()],
}

/// What a line needs of a stored entry. The rest is not read, so nothing in it can be an obstacle.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Heading {
    id: String,
    #[serde(with = "rfc3339")]
    time: Time,
    event: Event,
    user: String,
    agent: String,
    tool: String,
    delegation_id: String,
    result: String,
    problem: String,
    trace_id: String,
}

impl AuditLine {
    /// Cuts the entry's longest members until its JSON takes at most `max_bytes`.
    pub fn of(entry: &AuditEntry, max_bytes: usize) -> serde_json::Result<Self> {
        let mut line = Self::whole(entry)?;
        let mut member_bytes = max_bytes / 4;
        while line.json().len() > max_bytes && member_bytes >= MIN_MEMBER_BYTES {
            match cut_longest(line.json(), member_bytes).map_err(serde_json::Error::custom)? {
                Some(shorter) => line = Self::whole(&shorter)?,
                None => member_bytes /= 2,
            }
        }
        Ok(line)
    }

    /// The line of an entry that a ledger holds, with exactly that text.
    pub fn stored(json: &str) -> serde_json::Result<Self> {
        let Heading {
            id,
            time,
            event,
            user,
            agent,
            tool,
            delegation_id,
            result,
            problem,
            trace_id,
        } = serde_json::from_str(json)?;
        let entry = AuditEntry {
            id,
            time,
            event,
            user,
            agent,
            tool,
            delegation_id,
            result,
            problem,
            trace_id,
            ..AuditEntry::default()
        };
        Self::with_json(&entry, |text| {
            text.extend(json.as_bytes());
            Ok(())
        })
    }

    fn whole(entry: &AuditEntry) -> serde_json::Result<Self> {
        Self::with_json(entry, |text| entry.write_json(text))
    }

    fn with_json(
        entry: &AuditEntry,
        write_json: impl FnOnce(&mut Vec<u8>) -> serde_json::Result<()>,
    ) -> serde_json::Result<Self> {
        const USUAL_BYTES: usize = 768;
        let AuditEntry { id, user, agent, tool, delegation_id, result, problem, trace_id, .. } =
            entry;
        let event = entry.event.name();
        let parts: [&str; _] =
            [id, user, agent, tool, delegation_id, event, result, problem, trace_id];
        let mut text = Vec::with_capacity(USUAL_BYTES);
        let ends = parts.map(|part| {
            text.extend(part.as_bytes());
            text.len()
        });
        write_json(&mut text)?;
        let text = String::from_utf8(text).map_err(serde_json::Error::custom)?;
        Ok(Self { time: entry.time, text, ends })
    }

    pub fn id(&self) -> &str {
        &self.text[..self.ends[0]]
    }

    pub fn facets(&self) -> impl Iterator<Item = (&'static str, &str)> {
        FACETS.into_iter().zip(self.ends.windows(2).map(|ends| &self.text[ends[0]..ends[1]]))
    }

    pub fn json(&self) -> &str {
        &self.text[self.ends[FACETS.len()]..]
    }
}

/// The entry with its longest member shortened. `None` if none is above `member_bytes`.
fn cut_longest(entry: &str, member_bytes: usize) -> Result<Option<AuditEntry>, String> {
    let mut members = Json::split_object(entry).map_err(|error| error.to_string())?;
    let too_long = members.iter().filter(|(name, it)| it.len() > member_bytes && *name != "cut");
    let Some((name, value)) = too_long.max_by_key(|(_, value)| value.len()) else {
        return Ok(None);
    };
    let name = name.clone();
    // Half, so that the result is below `member_bytes` with its quotes or brackets too.
    let shorter = shorten(value, member_bytes / 2).ok_or("a member cannot be shortened")?;
    members.insert(name.clone(), &shorter);
    let members: Vec<String> = members.iter().map(|(name, it)| format!("{name:?}:{it}")).collect();
    let mut entry = AuditEntry::parse(&format!("{{{}}}", members.join(",")))?;
    entry.cut.insert(name);
    Ok(Some(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(entry: &AuditEntry, max_bytes: usize) -> AuditEntry {
        let line = AuditLine::of(entry, max_bytes).unwrap();
        assert!(line.json().len() <= max_bytes, "{} bytes", line.json().len());
        AuditEntry::parse(line.json()).unwrap()
    }

    #[test]
    fn a_line_holds_the_entrys_json() {
        let entry = AuditEntry {
            id: "\"id\"".into(),
            user: "a\nb".into(),
            groups: ["one".into(), "two".into()].into(),
            arguments: Json::parse(r#"{"amount": 1e30}"#, 2).ok(),
            had_facts: true,
            cut: ["cause".into()].into(),
            ..AuditEntry::default()
        };
        let line = AuditLine::of(&entry, 4096).unwrap();
        assert_eq!(line.json(), serde_json::to_string(&entry).unwrap());
    }

    #[test]
    fn only_what_is_long_is_cut_and_the_entry_says_so() {
        let arguments = format!(r#"{{"amount": 5, "order_id": "{}"}}"#, "x".repeat(20_000));
        let entry = AuditEntry {
            user: "alice".into(),
            groups: (0..2000).map(|number| format!("group-{number:04}")).collect(),
            arguments: Json::parse(&arguments, 2).ok(),
            ..AuditEntry::default()
        };
        assert!(cut(&entry, 1 << 20).cut.is_empty());

        let entry = cut(&entry, 16 << 10);
        assert_eq!(entry.cut, ["arguments".to_owned(), "groups".to_owned()].into());
        assert_eq!(entry.arguments.unwrap().to_string(), r#"{"amount":5}"#);
        assert!(entry.groups.contains("group-0000"));
        assert_eq!(entry.user, "alice");
    }

    #[test]
    fn an_entry_that_is_long_everywhere_fits_the_smallest_bound() {
        let long = || "\u{1}".repeat(5000);
        let entry = AuditEntry {
            id: "the id".into(),
            cause: long(),
            user: long(),
            groups: [long()].into(),
            tags: [(long(), long())].into(),
            agent: long(),
            actors: vec![long()],
            scope: long(),
            audience: vec![long()],
            tool: long(),
            withheld: vec![long()],
            policies: vec![long()],
            by: long(),
            tool_call_id: long(),
            ..AuditEntry::default()
        };
        assert_eq!(cut(&entry, 4096).id, "the id");
    }
}
