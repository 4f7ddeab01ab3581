//! The console's index of the log. The log is cut into segments of equal length. Once one is
//! settled, the index gains a list of its entries for each facet, and its calls are added to
//! counts. All of it is made from the log alone, away from any decision.

use std::collections::{BTreeMap, HashMap};

use aws_lc_rs::digest;
use serde::Deserialize;

use super::{Change, Lock, Read, Rows, Rule};
use crate::model::{Duration, Event, ProblemType, Time, ToolId, rfc3339};

/// Segment 1 has the positions from 1 to this. Stored rows depend on it.
pub const SEGMENT_LENGTH: i64 = 1024;
/// The lengths of time that calls are counted over.
pub const SPANS: [Duration; 3] = [Duration::minutes(5), Duration::minutes(60), Duration::days(1)];

/// Something that entries are found by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FacetKind {
    /// A call's [`CallResult`].
    Result,
    /// Any call has it, with an empty name.
    Call,
    Tool,
    Backend,
    /// Any agent of the chain.
    Agent,
    User,
    Task,
    Problem,
    /// A policy that denied the call, or would have.
    Policy,
    /// The approval that a verdict is on.
    Approval,
    /// The attempt that a report is on.
    Attempt,
}

impl FacetKind {
    pub fn name(self) -> &'static str {
        let names = [
            "result", "call", "tool", "backend", "agent", "user", "task", "problem", "policy",
            "approval", "attempt",
        ];
        names[self as usize]
    }

    pub fn named(self, name: &str) -> Facet {
        Facet(format!("{}:{name}", self.name()))
    }
}

/// A kind of facet with one name, such as `tool:orders/get_order`. Stored in this form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Facet(pub String);

impl Facet {
    /// Its name, if it is of this kind.
    pub fn name_as(&self, kind: FacetKind) -> Option<&str> {
        self.0.strip_prefix(kind.name())?.strip_prefix(':')
    }

    /// Facets may share one, so an entry that is found by it is tested again.
    pub fn hash(&self) -> u32 {
        let hash = digest::digest(&digest::SHA256, self.0.as_bytes());
        u32::from_be_bytes(std::array::from_fn(|index| hash.as_ref()[index]))
    }

    fn is_counted(&self) -> bool {
        /// A caller can name any tool, and a count's key must fit an index.
        const MAX_BYTES: usize = 300;
        let kinds = [FacetKind::Result, FacetKind::Tool, FacetKind::Agent, FacetKind::Policy];
        self.0.len() <= MAX_BYTES && kinds.into_iter().any(|kind| self.name_as(kind).is_some())
    }
}

/// The pairs among these facets that the pages' own links search by. Each has its own postings,
/// since two facets that are in every segment may seldom be in one entry.
pub fn pairs(facets: &[Facet]) -> Vec<Facet> {
    use FacetKind::{Agent, Result, Tool};
    let of_kind = |kind| facets.iter().filter(move |facet| facet.name_as(kind).is_some());
    let mut pairs = Vec::new();
    for [one, other] in [[Result, Tool], [Result, Agent], [Agent, Tool]] {
        for first in of_kind(one) {
            pairs.extend(of_kind(other).map(|second| Facet(format!("{} {}", first.0, second.0))));
        }
    }
    pairs
}

/// What became of a call, as the console's chart groups it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallResult {
    Allowed,
    /// Answered from the record of an earlier attempt.
    Retried,
    Held,
    /// Allowed only because its backend observes.
    Observed,
    Denied,
}

impl CallResult {
    pub const ALL: [Self; 5] =
        [Self::Allowed, Self::Retried, Self::Held, Self::Observed, Self::Denied];

    /// From an entry's `result` and `observed`.
    pub fn of(result: &str, observed: &str) -> Self {
        match result {
            "allow" if observed.is_empty() => Self::Allowed,
            "allow" => Self::Observed,
            "approval-required" => Self::Held,
            "deny" => Self::Denied,
            _ => Self::Retried,
        }
    }

    pub fn name(self) -> &'static str {
        ["allowed", "retried", "held", "observed", "denied"][self as usize]
    }

    pub fn facet(self) -> Facet {
        FacetKind::Result.named(self.name())
    }
}

/// What the index needs of an entry.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Indexed {
    #[serde(with = "rfc3339")]
    pub time: Time,
    event: Event,
    result: String,
    problem: String,
    observed: String,
    verdict: String,
    user: String,
    agent: String,
    actors: Vec<String>,
    tool: String,
    delegation_id: String,
    policies: Vec<String>,
    approval_id: String,
    attempt_id: String,
}

impl Indexed {
    /// `None` for a damaged entry, which must not hold up the rest.
    pub fn of(entry: &str) -> Option<Self> {
        serde_json::from_str(entry).ok()
    }

    pub fn facets(&self) -> Vec<Facet> {
        match self.event {
            Event::Decision => self.facets_of_call(),
            Event::Approval => vec![FacetKind::Approval.named(&self.approval_id)],
            Event::Completion => vec![FacetKind::Attempt.named(&self.attempt_id)],
            _ => Vec::new(),
        }
    }

    fn facets_of_call(&self) -> Vec<Facet> {
        let problem = if self.observed.is_empty() { &self.problem } else { &self.observed };
        let mut named = vec![
            (FacetKind::Tool, self.tool.as_str()),
            (FacetKind::Backend, ToolId::parse(&self.tool).backend),
            (FacetKind::User, &self.user),
            (FacetKind::Task, &self.delegation_id),
            (FacetKind::Problem, problem),
        ];
        let chain = self.actors.iter().chain([&self.agent]);
        named.extend(chain.map(|agent| (FacetKind::Agent, agent.as_str())));
        if is_denied_by_policy(&self.problem, &self.observed, &self.verdict) {
            named.extend(self.policies.iter().map(|id| (FacetKind::Policy, id.as_str())));
        }
        let named = named.into_iter().filter(|(_, name)| !name.is_empty());
        let mut facets: Vec<Facet> = named.map(|(kind, name)| kind.named(name)).collect();
        facets.extend([FacetKind::Call.named(""), self.call_result().facet()]);
        facets.sort();
        facets.dedup();
        facets
    }

    pub fn call_result(&self) -> CallResult {
        CallResult::of(&self.result, &self.observed)
    }

    /// Its facets that calls are counted by, and what it adds to each.
    pub fn counts(&self, facets: Vec<Facet>) -> impl Iterator<Item = (Facet, Count)> + use<> {
        let count = Count { calls: 1, denied: (self.call_result() == CallResult::Denied).into() };
        facets.into_iter().filter(Facet::is_counted).map(move |facet| (facet, count))
    }
}

/// Whether a call's deciding policies denied it, or would have. These are its entry's members.
pub fn is_denied_by_policy(problem: &str, observed: &str, verdict: &str) -> bool {
    [problem, observed].contains(&verdict) && verdict != ProblemType::ApprovalRequired.name()
}

/// How many calls had a facet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub calls: i64,
    pub denied: i64,
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, more: Self) {
        self.calls += more.calls;
        self.denied += more.denied;
    }
}

/// The end of the span of this length that `time` is in.
pub fn span_end(time: Time, span: Duration) -> Time {
    Time(time.0 - time.0.rem_euclid(span.0)) + span
}

/// What one segment adds to the index.
#[derive(Debug)]
pub struct Segment {
    pub number: i64,
    pub first_at: Time,
    pub last_at: Time,
    /// The offsets of the entries, by the hash of a facet that they have.
    pub postings: BTreeMap<u32, Vec<u16>>,
    /// By facet, and by the length and the end of a span.
    pub counts: BTreeMap<(Duration, Time, Facet), Count>,
}

/// Makes a segment from its entries, which must come in order.
#[derive(Default)]
pub struct SegmentBuilder {
    offsets: HashMap<Facet, Vec<u16>>,
    /// By the end of the shortest span.
    counts: HashMap<(Time, Facet), Count>,
    times: Option<(Time, Time)>,
}

impl SegmentBuilder {
    pub fn add(&mut self, position: i64, entry: &str) {
        let Some(entry) = Indexed::of(entry) else { return };
        let (first, last) = self.times.unwrap_or((entry.time, entry.time));
        self.times = Some((first.min(entry.time), last.max(entry.time)));
        let offset = (position - 1).rem_euclid(SEGMENT_LENGTH) as u16;
        let facets = entry.facets();
        for facet in facets.iter().chain(&pairs(&facets)) {
            match self.offsets.get_mut(facet) {
                Some(offsets) => offsets.push(offset),
                None => drop(self.offsets.insert(facet.clone(), vec![offset])),
            }
        }
        let end = span_end(entry.time, SPANS[0]);
        for (facet, count) in entry.counts(facets) {
            *self.counts.entry((end, facet)).or_default() += count;
        }
    }

    /// Calls from before `expired` are not counted: their segment's row expires at once, so that it
    /// may be made again.
    pub fn finish(self, number: i64, expired: Time, now: Time) -> Segment {
        let (first_at, last_at) = self.times.unwrap_or((Time::NEVER, now));
        let mut postings = BTreeMap::<u32, Vec<u16>>::new();
        for (facet, offsets) in self.offsets {
            let shared = postings.entry(facet.hash()).or_default();
            shared.extend(offsets);
            shared.sort_unstable();
            shared.dedup();
        }
        let mut counts = BTreeMap::new();
        for ((end, facet), count) in self.counts.into_iter().filter(|_| expired < last_at) {
            for span in SPANS {
                let key = (span, span_end(end - Duration(1), span), facet.clone());
                *counts.entry(key).or_default() += count;
            }
        }
        Segment { number, first_at, last_at, postings, counts }
    }
}

/// Stores a segment, unless another replica has.
pub struct AddSegment(pub Box<Segment>);

impl Rule for AddSegment {
    type Reply = ();

    fn locks(&self) -> Vec<Lock> {
        vec![Lock::Shared { kind: "segments", name: String::new() }]
    }

    fn reads(&self) -> Vec<Read> {
        vec![Read::LastSegment]
    }

    fn decide(self, rows: Rows, _now: Time, changes: &mut Vec<Change>) {
        if rows.last_segment < self.0.number {
            changes.push(Change::AddSegment(self.0));
        }
    }
}
