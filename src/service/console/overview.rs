//! The counts of calls over a period: those of the index, with the end of the log added.

use std::{cmp::Reverse, collections::HashMap, ops::Range};

use super::search::{Coverage, POSITIONS_PER_READ};
use crate::{
    ledger::{Ledger, Order, Result},
    model::{Duration, Time},
    rules::activity::{CallResult, Count, Facet, FacetKind, Indexed, SPANS, span_end},
};

/// The index may move on while its counts are read. After so many tries they are shown anyway.
const TRIES: usize = 3;

/// A stretch of time up to now, in spans of equal length.
#[derive(Clone, Copy, PartialEq)]
pub struct Period {
    pub name: &'static str,
    pub span: Duration,
    spans: i64,
}

impl Period {
    pub const DAY: Self = Self { name: "day", span: SPANS[1], spans: 24 };
    pub const ALL: [Self; 4] = [
        Self { name: "hour", span: SPANS[0], spans: 12 },
        Self::DAY,
        Self { name: "week", span: SPANS[2], spans: 7 },
        Self { name: "month", span: SPANS[2], spans: 30 },
    ];
}

/// The calls of one span.
pub struct Bar {
    pub times: Range<Time>,
    /// In the order of [`CallResult::ALL`].
    pub calls: [i64; 5],
}

/// What agents did in a period.
pub struct Overview {
    pub times: Range<Time>,
    pub bars: Vec<Bar>,
    pub coverage: Coverage,
    totals: HashMap<Facet, Count>,
}

impl Overview {
    pub(super) async fn of(ledger: &Ledger, period: Period, now: Time) -> Result<Self> {
        let mut overview = Self::of_index(ledger, period, now).await?;
        for _ in 1..TRIES {
            if Coverage::of(ledger).await?.indexed_end == overview.coverage.indexed_end {
                break;
            }
            overview = Self::of_index(ledger, period, now).await?;
        }
        let tail = Vec::from_iter(overview.coverage.tail_start + 1..=overview.coverage.log_end);
        for some in tail.chunks(POSITIONS_PER_READ) {
            let found = ledger
                .entries_at(some.to_vec(), &overview.times, Order::OldestFirst, some.len())
                .await?;
            for entry in found.iter().filter_map(|entry| Indexed::of(&entry.item)) {
                for (facet, count) in entry.counts(entry.facets()) {
                    overview.add_to_bar(entry.time, &facet, count.calls);
                    *overview.totals.entry(facet).or_default() += count;
                }
            }
        }
        Ok(overview)
    }

    async fn of_index(ledger: &Ledger, period: Period, now: Time) -> Result<Self> {
        let Period { span, spans, .. } = period;
        let end = span_end(now, span);
        let start = end - Duration(span.0 * spans);
        let ends: Vec<Time> = (1..=spans).map(|count| start + Duration(span.0 * count)).collect();
        let mut overview = Self {
            times: start..end,
            bars: ends.iter().map(|end| Bar { times: *end - span..*end, calls: [0; 5] }).collect(),
            coverage: Coverage::of(ledger).await?,
            totals: ledger.totals(span, start + span..=end).await?.into_iter().collect(),
        };
        let results = CallResult::ALL.map(CallResult::facet);
        for (end, facet, calls) in ledger.series(span, &ends, &results).await? {
            overview.add_to_bar(end - span, &facet, calls);
        }
        Ok(overview)
    }

    fn add_to_bar(&mut self, time: Time, facet: &Facet, calls: i64) {
        let Some(name) = facet.name_as(FacetKind::Result) else { return };
        let result = CallResult::ALL.iter().position(|result| result.name() == name);
        let bar = self.bars.iter_mut().find(|bar| bar.times.contains(&time));
        if let Some((bar, result)) = bar.zip(result) {
            bar.calls[result] += calls;
        }
    }

    pub fn total(&self, result: CallResult) -> i64 {
        self.bars.iter().map(|bar| bar.calls[result as usize]).sum()
    }

    /// The names of this kind with the most calls.
    pub fn busiest(&self, kind: FacetKind, most: usize) -> Vec<(&str, Count)> {
        let named = self.totals.iter().filter_map(|(it, count)| Some((it.name_as(kind)?, *count)));
        let mut busiest: Vec<_> = named.collect();
        busiest.sort_by_key(|(name, count)| (Reverse(count.calls), *name));
        busiest.truncate(most);
        busiest
    }
}
