//! Takes up changes to a policy folder. A bundle that is bad, or still being written, never
//! replaces a good one.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;

use crate::{
    bundle::{Bundle, Folder, ServerNames, Stamp},
    clock::{Clock, new_id},
    config::Config,
    files::{Diagnostic, Diagnostics},
    ledger::Ledger,
    model::{AuditEntry, Event, Time},
    rules::Change,
    service::{
        Revocations,
        shared::{ActiveBundle, AuditQueue, Shared},
    },
    telemetry::Metrics,
};

/// Polling works on every file system and mount, which notifications do not.
const POLL: Duration = Duration::from_millis(250);
/// A change is taken up once this many further polls have found the folder as it was.
const QUIET_POLLS: u32 = 2;
const MAX_ERRORS_KEPT: usize = 50;

/// What a bundle is used for.
#[derive(Clone, Copy, PartialEq)]
pub enum BundleRole {
    Live,
    Shadow,
}

impl BundleRole {
    fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Shadow => "shadow",
        }
    }

    /// The log's entry for a bundle in this role.
    fn entry(self, result: &str, hash: &str, time: Time) -> AuditEntry {
        AuditEntry {
            id: new_id(time),
            time,
            event: Event::Bundle,
            result: result.to_owned(),
            bundle: hash.to_owned(),
            shadow: self == Self::Shadow,
            ..AuditEntry::default()
        }
    }
}

/// A policy folder's content that cannot be used.
struct Refused {
    /// As a bundle of the same files would have it.
    hash: String,
    diagnostics: Diagnostics,
}

/// A policy folder, and the bundle that is in use from it.
#[derive(Clone)]
pub struct PolicyFolder {
    pub active: Arc<ActiveBundle>,
    role: BundleRole,
    path: PathBuf,
    names: ServerNames,
    /// The folder as it was when the bundle in use was read.
    in_use: Stamp,
}

impl PolicyFolder {
    /// Loads the first bundle. `path` is as the settings give it.
    pub fn open(
        role: BundleRole,
        path: &Path,
        config: &Config,
        now: Time,
    ) -> Result<Self, Diagnostics> {
        let path = config.path(path);
        let in_use = Stamp::of(&path);
        let names = config.names();
        let (bundle, warnings) = Bundle::load(&path, Some(&names))?;
        announce(role, &bundle, &warnings);
        Ok(Self { active: Arc::new(ActiveBundle::new(bundle, now)), role, path, names, in_use })
    }

    pub async fn log_first_bundle(&self, shared: &Shared) {
        let entry = self.role.entry("loaded", &self.active.get().hash, shared.clock.now());
        log(&shared.audit_queue, entry).await;
    }

    /// Reads the folder, which is as `stamp` says. It blocks.
    fn load(&self, stamp: &Stamp) -> Result<(Bundle, Diagnostics), Refused> {
        let error =
            |path: &Path, message| Diagnostic::about_file(&path.display().to_string(), message);
        let mut hash = String::new();
        let loaded = catch_unwind(AssertUnwindSafe(|| {
            let folder = Folder::read(&self.path);
            hash = folder.hash();
            if let Some(name) = stamp.emptied_since(&self.in_use) {
                let message = "the file has become empty, as if it were being written";
                let emptied = error(&self.path.join(name), message);
                return Err(Diagnostics(vec![emptied.help("delete it if that is what is meant")]));
            }
            Bundle::build(&folder, Some(&self.names))
        }));
        let crashed = |_| Err(Diagnostics(vec![error(&self.path, "loading it crashed")]));
        loaded.unwrap_or_else(crashed).map_err(|diagnostics| Refused { hash, diagnostics })
    }
}

/// The task that watches one policy folder.
pub struct Reloader {
    folder: PolicyFolder,
    /// The folder as it was when it was last read, whatever came of that.
    tried: Stamp,
    /// The folder at the last poll.
    seen: Stamp,
    quiet_polls: u32,
    /// Asks for a reload now, changed or not.
    requests: watch::Receiver<()>,
    revocations: Revocations,
    ledger: Ledger,
    audit_queue: AuditQueue,
    /// What the ledger was last told needs several approvers.
    published: Option<BTreeSet<String>>,
    clock: Arc<dyn Clock>,
    metrics: Arc<Metrics>,
}

impl Reloader {
    pub fn new(
        shared: &Shared,
        folder: PolicyFolder,
        revocations: Revocations,
        requests: watch::Receiver<()>,
    ) -> Self {
        shared.metrics.reload(folder.role.name(), true);
        Self {
            tried: folder.in_use.clone(),
            seen: folder.in_use.clone(),
            quiet_polls: 0,
            folder,
            requests,
            revocations,
            ledger: shared.ledger.clone(),
            audit_queue: shared.audit_queue.clone(),
            published: None,
            clock: Arc::clone(&shared.clock),
            metrics: Arc::clone(&shared.metrics),
        }
    }

    pub async fn run(&mut self) {
        loop {
            self.publish_several_approvers().await;
            let request = tokio::time::timeout(POLL, self.requests.changed()).await;
            let is_requested = matches!(request, Ok(Ok(())));
            let stamp = self.stamp().await;
            self.quiet_polls =
                if stamp == self.seen { self.quiet_polls.saturating_add(1) } else { 0 };
            self.seen = stamp.clone();
            if is_requested || stamp != self.tried && self.quiet_polls >= QUIET_POLLS {
                self.reload(stamp).await;
            }
        }
    }

    /// Keeps replicas of earlier releases, which read no `@approvers`, from deciding such calls. A
    /// failure is tried again at the next poll.
    async fn publish_several_approvers(&mut self) {
        let ids = self.folder.active.get().needing_several_approvers();
        if self.folder.role != BundleRole::Live || self.published.as_ref() == Some(&ids) {
            return;
        }
        if self.ledger.run(vec![Change::SetSeveralApprovers(ids.clone())]).await.is_ok() {
            self.published = Some(ids);
        }
    }

    async fn reload(&mut self, stamp: Stamp) {
        let folder = self.folder.clone();
        let expected = stamp.clone();
        let loaded = off_runtime(move || folder.load(&expected)).await;
        // It changed while it was being read, so what was read may be of two versions.
        if self.stamp().await != stamp {
            return;
        }
        let is_loaded = loaded.is_ok();
        let role = self.folder.role;
        let entry = match loaded {
            Ok((bundle, warnings)) => {
                let entry = role.entry("loaded", &bundle.hash, self.clock.now());
                announce(self.folder.role, &bundle, &warnings);
                self.activate(bundle).await;
                self.folder.in_use = stamp.clone();
                entry
            }
            Err(Refused { hash, diagnostics }) => {
                self.refuse(&diagnostics);
                let cause =
                    diagnostics.errors().next().map(Diagnostic::one_line).unwrap_or_default();
                AuditEntry { cause, ..role.entry("refused", &hash, self.clock.now()) }
            }
        };
        self.metrics.reload(self.folder.role.name(), is_loaded);
        self.tried = stamp;
        log(&self.audit_queue, entry).await;
    }

    async fn activate(&self, bundle: Bundle) {
        let active = &self.folder.active;
        let old = active.get();
        active.replace(bundle, self.clock.now());
        if self.folder.role == BundleRole::Live {
            warn_of_fresh_histories(&old, &active.get());
            self.revocations.revoke_removed_agents(&old, &active.get()).await;
        }
        // Freeing a large bundle takes long enough to hold up calls.
        off_runtime(move || drop(old)).await;
    }

    fn refuse(&self, diagnostics: &Diagnostics) {
        let bundle = self.folder.role.name();
        let errors: Vec<String> =
            diagnostics.errors().take(MAX_ERRORS_KEPT).map(Diagnostic::one_line).collect();
        for cause in &errors {
            tracing::error!(bundle, %cause, "a reload was refused; the last good bundle stays");
        }
        self.folder.active.refuse(errors);
    }

    async fn stamp(&self) -> Stamp {
        let path = self.folder.path.clone();
        off_runtime(move || Stamp::of(&path)).await
    }
}

/// Runs blocking work on a thread for that. Its panic becomes this task's.
async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// A ledger that is away must not keep a bundle from being used.
async fn log(audit_queue: &AuditQueue, entry: AuditEntry) {
    let hash = entry.bundle.clone();
    if audit_queue.record(entry).await.is_err() {
        tracing::error!(hash, "a bundle's entry could not be logged");
    }
}

fn announce(role: BundleRole, bundle: &Bundle, warnings: &Diagnostics) {
    for warning in &warnings.0 {
        tracing::warn!(bundle = role.name(), "{}", warning.one_line());
    }
    tracing::info!(
        bundle = role.name(),
        hash = bundle.hash,
        tools = bundle.tools().count(),
        policies = bundle.policies.all().len(),
        "a bundle was loaded"
    );
}

fn warn_of_fresh_histories(old: &Bundle, new: &Bundle) {
    for history in &new.histories {
        if !old.histories.iter().any(|it| history.continues(it)) {
            let cause = "it is new, or its name, per, key, sum or window has changed";
            tracing::warn!(history = history.name, %cause, "a history starts afresh");
        }
    }
}
