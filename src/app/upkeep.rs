//! The background tasks that look after the ledger and this replica's view of it.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use tonic_health::server::HealthReporter;

use crate::{
    api::report_health,
    clock::Clock,
    ledger::{Ledger, Retention},
    service::{
        Gateway,
        shared::{Readiness, RevocationCache, Shared},
    },
};

const SYNC_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps the revocations and keys up to date.
pub async fn follow_ledger(cache: &RevocationCache) {
    loop {
        sleep(SYNC_INTERVAL).await;
        if let Err(cause) = cache.sync().await {
            tracing::error!(%cause, "revocations and keys could not be read from the ledger");
        }
    }
}

pub async fn stop_idle_upstreams(gateway: &Gateway) {
    loop {
        sleep(Duration::from_secs(1)).await;
        gateway.stop_idle();
    }
}

/// The task that checks whether the ledger takes writes, and tells gRPC's health service.
pub struct HealthWatcher {
    ledger: Ledger,
    cache: Arc<RevocationCache>,
    readiness: Arc<Readiness>,
    reporter: HealthReporter,
    was_ready: bool,
}

impl HealthWatcher {
    /// Begins by reporting that the server is ready.
    pub async fn new(shared: &Shared, reporter: HealthReporter) -> Self {
        report_health(&reporter, true).await;
        Self {
            ledger: shared.ledger.clone(),
            cache: Arc::clone(&shared.revocation_cache),
            readiness: Arc::clone(&shared.readiness),
            reporter,
            was_ready: true,
        }
    }

    pub async fn run(&mut self) {
        loop {
            sleep(SYNC_INTERVAL).await;
            // A ledger that cannot even be read is not sent a write as well.
            let is_writable = self.cache.is_fresh() && self.ledger.can_write().await;
            self.readiness.set_ledger_writable(is_writable);
            let is_ready = self.readiness.is_ready();
            if is_ready != self.was_ready {
                tracing::warn!(is_ready, "the server's readiness changed");
                report_health(&self.reporter, is_ready).await;
                self.was_ready = is_ready;
            }
        }
    }
}

/// The task that removes what has expired.
pub struct Sweeper {
    retention: Retention,
    clock: Arc<dyn Clock>,
    ledger: Ledger,
    cache: Arc<RevocationCache>,
}

impl Sweeper {
    pub fn new(shared: &Shared) -> Self {
        Self {
            retention: Retention {
                records: shared.config.retention,
                log: shared.config.log_retention,
                is_log_sealed: shared.config.log_seal_key_file.is_some(),
            },
            clock: Arc::clone(&shared.clock),
            ledger: shared.ledger.clone(),
            cache: Arc::clone(&shared.revocation_cache),
        }
    }

    pub async fn run(&self) {
        loop {
            match self.ledger.sweep(self.retention).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => tracing::error!(cause = %error, "the ledger could not be swept"),
            }
            let now = self.clock.now();
            if !self.clock.has_just_jumped() {
                self.cache.forget_expired(now);
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }
}
