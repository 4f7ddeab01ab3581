//! The console's searches and counts, against a plain reading of the same entries.

use std::ops::Range;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{
    ledger::Order,
    model::{Event, Time},
    rules::activity::{CallResult, Facet, FacetKind, SEGMENT_LENGTH},
    service::console::{Period, Search},
};

on_each_engine!(searches_and_counts_are_the_same_with_the_index_as_without);

/// Calls that are a second apart and end now, with some other entries between.
fn entries(count: i64, now: Time) -> Vec<AuditEntry> {
    let mut random = StdRng::seed_from_u64(1);
    let entry = |number: i64| AuditEntry {
        time: now - Duration::seconds(count - number),
        event: if random.random_ratio(1, 10) { Event::Exchange } else { Event::Decision },
        result: ["allow", "allow", "allow", "deny"][random.random_range(0..4)].into(),
        user: format!("user{}", random.random_range(0..400)),
        tool: format!("lab/tool\0{}", random.random_range(0..3)),
        ..AuditEntry::default()
    };
    (0..count).map(entry).collect()
}

impl World {
    /// The times of the calls that a search finds, from all of its pages.
    pub(super) async fn find_calls(
        &self,
        facets: &[Facet],
        times: &Range<Time>,
        order: Order,
    ) -> Vec<Time> {
        let mut found = Vec::new();
        let mut next = Some(0);
        while let Some(after) = next {
            let search =
                Search { facets: facets.to_vec(), times: times.clone(), order, after, size: 97 };
            let page = self.use_cases().console.calls(&self.auditor(), search).await.unwrap().page;
            found.extend(page.items.iter().map(|call| call.entry.time));
            next = page.next;
        }
        found
    }
}

async fn searches_and_counts_are_the_same_with_the_index_as_without(engine: Engine) {
    let w = World::new(engine).await;
    let now = w.clock.now();
    let mut calls = entries(2 * SEGMENT_LENGTH + 300, now);
    w.write_entries(calls.clone()).await;
    calls.retain(|entry| entry.event == Event::Decision);

    check_searches(&w, &calls).await;
    check_counts(&w, &calls).await;
    let indexer = LogIndexer::new(w.shared());
    let [mut one, mut other] = [0, 0];
    tokio::try_join!(indexer.catch_up(&mut one), indexer.catch_up(&mut other)).unwrap();
    assert_eq!(w.shared().ledger.read([Read::LastSegment]).await.unwrap().last_segment, 2);
    check_searches(&w, &calls).await;
    check_counts(&w, &calls).await;

    w.clock.advance("32d");
    w.sweep().await;
    let ledger = &w.shared().ledger;
    assert_eq!(ledger.read([Read::LastSegment]).await.unwrap().last_segment, 0);
    assert_eq!(ledger.totals(Duration::days(1), Time(0)..=Time::NEVER).await.unwrap(), []);
}

async fn check_searches(w: &World, calls: &[AuditEntry]) {
    let now = w.clock.now();
    let middle = now - Duration::seconds(1500)..now - Duration::seconds(200);
    let tool = FacetKind::Tool.named("lab/tool\x001");
    type IsWanted = fn(&AuditEntry) -> bool;
    let cases: [(Vec<Facet>, IsWanted); 4] = [
        (vec![], |_| true),
        (vec![FacetKind::User.named("user7")], |it| it.user == "user7"),
        (vec![FacetKind::User.named("nobody")], |_| false),
        (vec![tool, CallResult::Denied.facet()], |it| {
            it.tool.ends_with('1') && it.result == "deny"
        }),
    ];
    for (facets, is_wanted) in cases {
        for times in [Time(0)..Time::NEVER, middle.clone()] {
            let wanted = calls.iter().filter(|it| is_wanted(it) && times.contains(&it.time));
            let mut wanted: Vec<Time> = wanted.map(|it| it.time).collect();
            assert_eq!(
                w.find_calls(&facets, &times, Order::OldestFirst).await,
                wanted,
                "{facets:?}"
            );
            wanted.reverse();
            assert_eq!(
                w.find_calls(&facets, &times, Order::NewestFirst).await,
                wanted,
                "{facets:?}"
            );
        }
    }
}

async fn check_counts(w: &World, calls: &[AuditEntry]) {
    let count = |is_wanted: &dyn Fn(&AuditEntry) -> bool| {
        calls.iter().filter(|it| is_wanted(it)).count() as i64
    };
    for period in Period::ALL {
        let overview = w.use_cases().console.overview(&w.auditor(), period).await.unwrap();
        assert_eq!(overview.total(CallResult::Allowed), count(&|it| it.result == "allow"));
        for bar in &overview.bars {
            let denied = count(&|it| it.result == "deny" && bar.times.contains(&it.time));
            assert_eq!(bar.calls[CallResult::Denied as usize], denied);
        }
        let busiest = overview.busiest(FacetKind::Tool, 5);
        assert_eq!(busiest.len(), 3);
        for (tool, found) in busiest {
            assert_eq!(found.calls, count(&|it| it.tool == tool));
            assert_eq!(found.denied, count(&|it| it.tool == tool && it.result == "deny"));
        }
    }
}
