//! What the server says of itself.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    callers::{Auditor, Caller, Monitor},
    gateway::changed_tools,
    shared::{ActiveBundle, BundleStatus, Readiness, Shared},
};
use crate::{
    bundle::Bundle,
    clock::{Clock, ClockReport},
    model::Mode,
    telemetry::Metrics,
    upstream::Upstreams,
};

/// How one upstream stands on this replica.
pub struct UpstreamStatus {
    pub backend: String,
    pub sessions: usize,
    /// As of its last listing. It is listed only when a call needs that.
    pub changed_tools: Vec<String>,
    /// Why its last call had no result. Empty if it had one.
    pub failure: String,
}

/// Reports on the server's health, bundles, clocks and metrics.
pub struct Status {
    live: Arc<ActiveBundle>,
    shadow: Option<Arc<ActiveBundle>>,
    readiness: Arc<Readiness>,
    upstreams: Arc<Upstreams>,
    clock: Arc<dyn Clock>,
    metrics: Arc<Metrics>,
}

impl Status {
    pub(super) fn new(shared: &Shared, shadow: Option<Arc<ActiveBundle>>) -> Self {
        Self {
            live: Arc::clone(&shared.bundle),
            shadow,
            upstreams: Arc::clone(&shared.upstreams),
            readiness: Arc::clone(&shared.readiness),
            clock: Arc::clone(&shared.clock),
            metrics: Arc::clone(&shared.metrics),
        }
    }

    /// Anyone may ask.
    pub fn is_ready(&self) -> bool {
        self.readiness.is_ready()
    }

    /// The scopes of some backends' tools. Anyone may ask.
    pub fn scopes(&self, is_meant: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let bundle = self.live.get();
        let backends = bundle.backends().values().filter(|backend| is_meant(&backend.name));
        backends.flat_map(|backend| &backend.scopes).cloned().collect()
    }

    pub fn live_bundle(&self, _auditor: &Caller<Auditor>) -> BundleStatus {
        self.live.status()
    }

    pub fn shadow_bundle(&self, _auditor: &Caller<Auditor>) -> Option<BundleStatus> {
        self.shadow.as_ref().map(|shadow| shadow.status())
    }

    pub fn clocks(&self, _auditor: &Caller<Auditor>) -> Vec<ClockReport> {
        self.clock.reports()
    }

    pub fn upstreams(&self, auditor: &Caller<Auditor>) -> Vec<UpstreamStatus> {
        self.upstreams_under(auditor.bundle())
    }

    fn upstreams_under(&self, bundle: &Bundle) -> Vec<UpstreamStatus> {
        let mut all = Vec::new();
        for (backend, upstream) in self.upstreams.iter() {
            let report = upstream.report();
            let changed = report.definitions.map(|it| changed_tools(bundle, backend, &it));
            all.push(UpstreamStatus {
                backend: backend.clone(),
                sessions: upstream.live_sessions(),
                changed_tools: changed.unwrap_or_default(),
                failure: report.failure,
            });
        }
        all
    }

    /// The metrics, in the OpenMetrics text format.
    pub fn metrics(&self, monitor: &Caller<Monitor>) -> String {
        let backends = monitor.bundle().backends();
        self.metrics
            .set_observing(backends.values().map(|it| (&*it.name, it.mode == Mode::Observe)));
        for backend in backends.keys() {
            self.metrics.expect_backend(backend);
        }
        for report in self.clock.reports() {
            self.metrics.set_clock_jumps(report.name, report.jumps);
        }
        for it in self.upstreams_under(monitor.bundle()) {
            self.metrics.set_upstream(&it.backend, it.sessions, it.changed_tools.len());
        }
        self.metrics.render()
    }
}
