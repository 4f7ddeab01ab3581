//! Finding entries by their facets, at a cost that the size of the log hardly changes: through the
//! index, and by reading only the short end of the log that it does not have yet.

use std::ops::{Range, RangeInclusive};

use crate::{
    ledger::{Error, Ledger, Order, Result},
    model::{AuditEntry, Time},
    rules::{
        Read,
        activity::{Facet, Indexed, SEGMENT_LENGTH, pairs},
    },
    service::Paged,
};

/// The most positions past the index that a page reads.
const MAX_TAIL: i64 = 8 * SEGMENT_LENGTH;
pub(super) const POSITIONS_PER_READ: usize = 256;
const SEGMENTS_PER_READ: usize = 64;
/// After this many reads, a search gives what it has, and where to go on.
const MAX_READS: usize = 100;

/// Which entries to find.
pub struct Search {
    /// An entry must have them all. There is at least one.
    pub facets: Vec<Facet>,
    pub times: Range<Time>,
    pub order: Order,
    /// The position that the page before ended at. Zero for the first page.
    pub after: i64,
    pub size: usize,
}

/// How much of the log a page can see.
#[derive(Clone, Copy)]
pub struct Coverage {
    /// The last position that the index has.
    pub(super) indexed_end: i64,
    /// The position after which the log is read. Entries between the two are not seen yet.
    pub(super) tail_start: i64,
    pub(super) log_end: i64,
}

impl Coverage {
    pub(super) async fn of(ledger: &Ledger) -> Result<Self> {
        let last_segment = ledger.read([Read::LastSegment]).await?.last_segment;
        let log_end = ledger.log_end().await?;
        let indexed_end = last_segment * SEGMENT_LENGTH;
        let before_next = ledger.next_position(indexed_end).await?.map_or(log_end, |it| it - 1);
        let indexed_end = indexed_end.max(before_next);
        Ok(Self { indexed_end, tail_start: indexed_end.max(log_end - MAX_TAIL), log_end })
    }

    /// About how many entries the index has yet to take in.
    pub fn unseen(&self) -> i64 {
        self.tail_start - self.indexed_end
    }
}

/// Some positions to look at, in the search's order.
struct Stretch {
    positions: Vec<i64>,
    /// Whether the index gave them, so that nearly all match.
    is_indexed: bool,
    /// The search has passed this position once it has looked at them all.
    end: i64,
}

impl Search {
    pub(super) async fn run(
        &self,
        ledger: &Ledger,
        coverage: Coverage,
    ) -> Result<Paged<AuditEntry>> {
        let mut items = Vec::new();
        let mut passed = match (self.after, self.order) {
            (..=0, Order::NewestFirst) => coverage.log_end + 1,
            (after, _) => after.clamp(0, coverage.log_end + 1),
        };
        for _ in 0..MAX_READS {
            let Some(stretch) = self.next_stretch(ledger, coverage, passed).await? else {
                return Ok(Paged { items, next: None });
            };
            // One more than fits shows whether there is another page.
            let most =
                if stretch.is_indexed { self.size + 1 - items.len() } else { POSITIONS_PER_READ };
            let found = match stretch.positions.is_empty() {
                true => Vec::new(),
                false => {
                    ledger.entries_at(stretch.positions, &self.times, self.order, most).await?
                }
            };
            for entry in &found {
                let facets = Indexed::of(&entry.item).map(|it| it.facets()).unwrap_or_default();
                if self.facets.iter().all(|wanted| facets.contains(wanted)) {
                    if items.len() == self.size {
                        return Ok(Paged { items, next: Some(passed) });
                    }
                    items.push(AuditEntry::parse(&entry.item).map_err(Error::MalformedRow)?);
                }
                passed = entry.position;
            }
            if found.len() < most {
                passed = stretch.end;
            }
        }
        Ok(Paged { items, next: Some(passed) })
    }

    /// `None` once nothing is left.
    async fn next_stretch(
        &self,
        ledger: &Ledger,
        coverage: Coverage,
        passed: i64,
    ) -> Result<Option<Stretch>> {
        let Coverage { indexed_end, tail_start, log_end } = coverage;
        let left = match self.order {
            Order::OldestFirst => passed + 1..=log_end,
            Order::NewestFirst => 1..=passed - 1,
        };
        let indexed = *left.start()..=indexed_end.min(*left.end());
        let tail = (tail_start + 1).max(*left.start())..=*left.end();
        if !indexed.is_empty() && (self.order == Order::OldestFirst || tail.is_empty()) {
            return self.in_index(ledger, indexed).await.map(Some);
        }
        let positions: Vec<i64> = match self.order {
            Order::OldestFirst => tail.take(POSITIONS_PER_READ).collect(),
            Order::NewestFirst => tail.rev().take(POSITIONS_PER_READ).collect(),
        };
        Ok(positions.last().copied().map(|end| Stretch { positions, is_indexed: false, end }))
    }

    async fn in_index(&self, ledger: &Ledger, within: RangeInclusive<i64>) -> Result<Stretch> {
        let segment_of = |position: i64| (position - 1) / SEGMENT_LENGTH + 1;
        let segments = segment_of(*within.start())..=segment_of(*within.end());
        // The rarest come first, so that most segments take one look-up.
        let facets = [pairs(&self.facets), self.facets.clone()].concat();
        let found = ledger
            .candidates(&facets, segments, &self.times, self.order, SEGMENTS_PER_READ)
            .await?;
        let is_rest = found.len() < SEGMENTS_PER_READ;
        // The far end of `within`, or of the last segment that is taken if that comes first.
        let end_of = |segment: Option<i64>| match self.order {
            Order::OldestFirst => {
                segment.map_or(i64::MAX, |it| it * SEGMENT_LENGTH).min(*within.end())
            }
            Order::NewestFirst => {
                segment.map_or(0, |it| (it - 1) * SEGMENT_LENGTH + 1).max(*within.start())
            }
        };
        let mut stretch = Stretch { positions: Vec::new(), is_indexed: true, end: end_of(None) };
        for candidates in found {
            stretch
                .positions
                .extend(candidates.positions.into_iter().filter(|it| within.contains(it)));
            stretch.end = end_of(Some(candidates.segment));
            if stretch.positions.len() >= POSITIONS_PER_READ {
                return Ok(stretch);
            }
        }
        if is_rest {
            stretch.end = end_of(None);
        }
        Ok(stretch)
    }
}
