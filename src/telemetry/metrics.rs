//! Prometheus metrics. Every label value is a constant or a name from the bundle, so callers cannot
//! add series. Those that an operator alerts on start at 0, since Prometheus sees no growth in a
//! series that first appears at 1.

use std::{
    hash::Hash,
    sync::{PoisonError, RwLock, atomic::Ordering},
    time::Duration,
};

use foldhash::HashMap;
use prometheus_client::{
    encoding::EncodeLabelSet,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::export::dropped_spans;

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone, PartialEq, Eq, Hash, Debug, EncodeLabelSet)]
struct OfRequest {
    method: &'static str,
    result: &'static str,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug, EncodeLabelSet)]
struct OfDecision {
    backend: String,
    decision: &'static str,
    problem: &'static str,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug, EncodeLabelSet)]
struct OfUpstreamCall {
    backend: String,
    outcome: &'static str,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug, EncodeLabelSet)]
struct OfBackend {
    backend: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug, EncodeLabelSet)]
struct OfObservedCall {
    backend: String,
    problem: &'static str,
}

/// Series that nearly every request counts in, by a name. To find them in their families takes
/// three SipHashes and a copy of that name.
struct Shortcuts<T>(RwLock<HashMap<String, T>>);

impl<T> Shortcuts<T> {
    fn new() -> Self {
        Self(RwLock::default())
    }

    fn with(&self, name: &str, find: impl FnOnce() -> T, count: impl FnOnce(&T)) {
        if let Some(series) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(name) {
            return count(series);
        }
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        count(all.entry(name.to_owned()).or_insert_with(find));
    }
}

/// The server's counters, gauges and histograms.
pub struct Metrics {
    registry: Registry,
    requests: Family<OfRequest, Counter>,
    durations: Family<Labels<1>, Histogram>,
    decisions: Family<OfDecision, Counter>,
    /// By method.
    successes: Shortcuts<(Counter, Histogram)>,
    /// By backend.
    allowed: Shortcuts<Counter>,
    reloads: Family<Labels<2>, Counter>,
    stale_bundles: Family<Labels<1>, Gauge>,
    shadow: Family<Labels<1>, Counter>,
    webhooks: Family<Labels<1>, Counter>,
    turned_away: Family<Labels<1>, Counter>,
    task_restarts: Family<Labels<1>, Counter>,
    clock_jumps: Family<Labels<1>, Counter>,
    upstream_calls: Family<OfUpstreamCall, Counter>,
    upstream_sessions: Family<OfBackend, Gauge>,
    changed_tools: Family<OfBackend, Gauge>,
    observing: Family<OfBackend, Gauge>,
    observed_calls: Family<OfObservedCall, Counter>,
    /// When this replica last found the whole log sealed, in seconds since 1970.
    pub sealed_at: Gauge,
    dropped_lines: Counter,
    dropped_spans: Counter,
    pub queued_entries: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("perpro"),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.000_025, 3.0, 12))
            }),
            decisions: Family::default(),
            successes: Shortcuts::new(),
            allowed: Shortcuts::new(),
            reloads: Family::default(),
            stale_bundles: Family::default(),
            shadow: Family::default(),
            webhooks: Family::default(),
            turned_away: Family::default(),
            task_restarts: Family::default(),
            clock_jumps: Family::default(),
            upstream_calls: Family::default(),
            upstream_sessions: Family::default(),
            changed_tools: Family::default(),
            observing: Family::default(),
            observed_calls: Family::default(),
            sealed_at: Gauge::default(),
            dropped_lines: Counter::default(),
            dropped_spans: Counter::default(),
            queued_entries: Gauge::default(),
        };
        let registry = &mut it.registry;
        registry.register("requests", "Requests, by method and result", it.requests.clone());
        registry.register(
            "request_duration_seconds",
            "Time to answer, by method",
            it.durations.clone(),
        );
        registry.register(
            "decisions",
            "Decisions, by backend, decision and problem",
            it.decisions.clone(),
        );
        registry.register("bundle_reloads", "Reloads, by bundle and result", it.reloads.clone());
        registry.register(
            "bundle_stale",
            "1 while a bundle's folder holds files that were refused",
            it.stale_bundles.clone(),
        );
        registry.register(
            "shadow_evaluations",
            "Calls put to the shadow bundle, by result",
            it.shadow.clone(),
        );
        registry.register(
            "webhook_deliveries",
            "Tries at sending a notice, by result",
            it.webhooks.clone(),
        );
        registry.register(
            "log_queue_entries",
            "Decision log entries that are not on disk yet",
            it.queued_entries.clone(),
        );
        registry.register(
            "turned_away",
            "Requests and connections refused for size, time or overload",
            it.turned_away.clone(),
        );
        registry.register(
            "task_restarts",
            "Background tasks that stopped and were started again",
            it.task_restarts.clone(),
        );
        registry.register(
            "clock_jumps",
            "Steps of more than 2 s, by clock",
            it.clock_jumps.clone(),
        );
        registry.register(
            "upstream_calls",
            "Calls that the gateway allowed, by outcome",
            it.upstream_calls.clone(),
        );
        registry.register(
            "upstream_sessions",
            "An upstream's processes, or HTTP sessions",
            it.upstream_sessions.clone(),
        );
        registry.register(
            "upstream_tools_changed",
            "Pinned tools that their upstream defines otherwise",
            it.changed_tools.clone(),
        );
        registry.register(
            "backend_observing",
            "1 for a backend that only observes",
            it.observing.clone(),
        );
        registry.register(
            "observed_calls",
            "Calls that only observe mode let through, by what would have stopped them",
            it.observed_calls.clone(),
        );
        registry.register(
            "log_sealed_timestamp_seconds",
            "When the whole log was last found sealed",
            it.sealed_at.clone(),
        );
        registry.register(
            "log_lines_dropped",
            "Server log lines that standard error did not take in time",
            it.dropped_lines.clone(),
        );
        registry.register(
            "spans_dropped",
            "Spans that the trace collector did not take",
            it.dropped_spans.clone(),
        );
        for reason in
            ["forged-form", "invalid-request", "too-large", "too-many-connections", "unavailable"]
        {
            start(&it.turned_away, &[("reason", reason)]);
        }
        for result in ["delivered", "failed", "abandoned"] {
            start(&it.webhooks, &[("result", result)]);
        }
        it
    }

    pub fn expect_methods(&self, methods: &[&'static str]) {
        for method in methods {
            for result in ["unavailable", "unauthenticated"] {
                start(&self.requests, &OfRequest { method, result });
            }
        }
    }

    pub fn expect_backend(&self, backend: &str) {
        for (decision, problem) in
            [("deny", "policy-error"), ("outcome-unknown", "outcome-unknown")]
        {
            start(&self.decisions, &OfDecision { backend: backend.into(), decision, problem });
        }
    }

    pub fn expect_task(&self, task: &'static str) {
        start(&self.task_restarts, &[("task", task)]);
    }

    pub fn request(&self, method: &'static str, result: &'static str, took: Duration) {
        let find = || {
            let requests = self.requests.get_or_create_owned(&OfRequest { method, result });
            (requests, self.durations.get_or_create_owned(&[("method", method)]))
        };
        let count = |(requests, durations): &(Counter, Histogram)| {
            requests.inc();
            durations.observe(took.as_secs_f64());
        };
        if result == "ok" { self.successes.with(method, find, count) } else { count(&find()) }
    }

    pub fn decision(&self, backend: &str, decision: &'static str, problem: &'static str) {
        let labels = || OfDecision { backend: backend.into(), decision, problem };
        let find = || self.decisions.get_or_create_owned(&labels());
        let count = |decisions: &Counter| _ = decisions.inc();
        if decision == "allow" { self.allowed.with(backend, find, count) } else { count(&find()) }
    }

    pub fn observed(&self, backend: &str, problem: &'static str) {
        self.observed_calls
            .get_or_create(&OfObservedCall { backend: backend.into(), problem })
            .inc();
    }

    /// Takes each backend with whether it only observes, and forgets all others.
    pub fn set_observing<'a>(&self, backends: impl Iterator<Item = (&'a str, bool)>) {
        self.observing.clear();
        for (backend, is_observing) in backends {
            let labels = OfBackend { backend: backend.to_owned() };
            self.observing.get_or_create(&labels).set(is_observing.into());
        }
    }

    pub fn reload(&self, bundle: &'static str, loaded: bool) {
        self.reloads
            .get_or_create(&[
                ("bundle", bundle),
                ("result", if loaded { "loaded" } else { "refused" }),
            ])
            .inc();
        start(&self.reloads, &[("bundle", bundle), ("result", "refused")]);
        self.stale_bundles.get_or_create(&[("bundle", bundle)]).set((!loaded).into());
    }

    pub fn turned_away(&self, reason: &'static str) {
        self.turned_away.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn task_restart(&self, task: &'static str) {
        self.task_restarts.get_or_create(&[("task", task)]).inc();
    }

    pub fn shadow(&self, result: &'static str) {
        self.shadow.get_or_create(&[("result", result)]).inc();
    }

    pub fn webhook(&self, result: &'static str) {
        self.webhooks.get_or_create(&[("result", result)]).inc();
    }

    pub fn upstream_call(&self, backend: &str, outcome: &'static str) {
        self.upstream_calls
            .get_or_create(&OfUpstreamCall { backend: backend.to_owned(), outcome })
            .inc();
    }

    pub fn set_upstream(&self, backend: &str, sessions: usize, changed_tools: usize) {
        for outcome in ["not-executed", "unknown"] {
            start(&self.upstream_calls, &OfUpstreamCall { backend: backend.to_owned(), outcome });
        }
        let labels = OfBackend { backend: backend.to_owned() };
        self.upstream_sessions.get_or_create(&labels).set(sessions as i64);
        self.changed_tools.get_or_create(&labels).set(changed_tools as i64);
    }

    /// A clock counts its own jumps.
    pub fn set_clock_jumps(&self, clock: &'static str, jumps: u64) {
        self.clock_jumps.get_or_create(&[("clock", clock)]).inner().store(jumps, Ordering::Relaxed);
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        self.dropped_lines.inner().store(super::dropped_log_lines(), Ordering::Relaxed);
        self.dropped_spans.inner().store(dropped_spans(), Ordering::Relaxed);
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// Makes the series, if it is not there yet.
fn start<L: Clone + Hash + Eq>(family: &Family<L, Counter>, labels: &L) {
    drop(family.get_or_create(labels));
}
