//! What listings ask for and return.

use super::{Error, Result};
use crate::model::{AuditEntry, Duration, Event, Time};

/// How much of the log one search looks through.
pub const LOG_STRETCH: i64 = 200_000;
/// Keeps a page under the size that gRPC clients accept.
pub const MAX_PAGE_BYTES: usize = 2 << 20;

/// Up to `size` rows that come after the one at `after`. Zero is before the first.
#[derive(Clone, Copy)]
pub struct Page {
    pub after: i64,
    pub size: usize,
}

impl Page {
    /// The position that a listing which runs backwards starts before.
    pub(super) fn before(self) -> i64 {
        if self.after == 0 { i64::MAX } else { self.after }
    }
}

/// A row of a listing, with the position that the next page starts after.
#[derive(PartialEq)]
pub struct Listed<T> {
    pub position: i64,
    pub item: T,
}

/// Which entries of the log to find. An empty text matches anything.
#[derive(Clone, Default)]
pub struct LogFilter {
    pub id: String,
    pub user: String,
    pub agent: String,
    pub tool: String,
    pub delegation_id: String,
    pub event: String,
    /// An entry's `result` or `problem`.
    pub result: String,
    pub trace_id: String,
    pub since: Time,
    /// Only what is before this.
    pub until: Option<Time>,
    /// Texts that an entry's JSON must hold.
    pub containing: Vec<String>,
    /// Whether events that came after the first release match too, when `event` names none.
    pub has_all_events: bool,
}

impl LogFilter {
    pub fn everything() -> Self {
        Self { has_all_events: true, ..Self::default() }
    }

    /// The only events that match, whatever else an entry holds. Empty if any may.
    pub(super) fn only_events(&self) -> &'static [&'static str] {
        let takes_any = self.has_all_events || !self.event.is_empty();
        &Event::NAMES[..if takes_any { 0 } else { Event::FIRST_RELEASED }]
    }

    /// Each member of an entry that can be asked for, with the value that it must have.
    pub(super) fn facets(&self) -> [(&'static str, &str); 7] {
        [
            ("user", &self.user),
            ("agent", &self.agent),
            ("tool", &self.tool),
            ("delegation_id", &self.delegation_id),
            ("event", &self.event),
            ("result", &self.result),
            ("trace_id", &self.trace_id),
        ]
    }

    /// Where a search that starts `after` stops. An id has an index, so it needs no bound.
    pub(super) fn search_end(&self, after: i64, last: i64) -> i64 {
        if self.id.is_empty() { last.min(after.saturating_add(LOG_STRETCH)) } else { last }
            .max(after)
    }
}

/// Entries of the log, as JSON. A search looks at a bounded stretch, so a page may be empty
/// before the end.
pub struct LogPage {
    pub entries: Vec<Listed<String>>,
    pub cursor: i64,
    pub more: bool,
}

impl LogPage {
    /// From the entries, with their positions, that a search found up to `end` in a log that ends
    /// at `last`.
    pub(super) fn gather(
        found: impl Iterator<Item = Result<(i64, String)>>,
        size: usize,
        end: i64,
        last: i64,
    ) -> Result<Self> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        let mut cursor = end;
        for row in found {
            let (position, entry) = row?;
            bytes += entry.len();
            entries.push(Listed { position, item: entry });
            if entries.len() >= size || bytes >= MAX_PAGE_BYTES {
                cursor = position;
                break;
            }
        }
        Ok(Self { entries, cursor, more: cursor < last })
    }
}

/// The latest decisions of a delegation, newest first.
#[derive(Default)]
pub struct LatestCalls {
    pub calls: Vec<AuditEntry>,
    /// The position that a further search starts before, if the log may hold earlier ones.
    pub next: Option<i64>,
}

impl LatestCalls {
    /// Adds an entry that a search found. Returns whether that fills the page.
    pub(super) fn add(&mut self, position: i64, entry: &str, page: Page) -> Result<bool> {
        self.calls.push(AuditEntry::parse(entry).map_err(Error::MalformedRow)?);
        let is_full = self.calls.len() >= page.size;
        if is_full {
            self.next = Some(position);
        }
        Ok(is_full)
    }
}

/// How long rows are kept.
#[derive(Clone, Copy)]
pub struct Retention {
    /// For settled records, ended attempts, ended approvals and ended delegations.
    pub records: Duration,
    pub log: Duration,
    /// The sealer then removes the log's entries, in whole ranges, and the sweep does not.
    pub is_log_sealed: bool,
}
