//! The one place that wires things together: start, background work, shutdown.

mod open_files;
mod reload;
mod supervisor;
mod upkeep;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use futures_util::FutureExt;
use tokio::{sync::watch, task::JoinHandle};
use tonic_health::server::HealthReporter;

use crate::{
    api::{Api, Listener, report_health, tls_acceptor},
    clock::Clock,
    config::{Config, Environment},
    files::Diagnostics,
    identity::{ClientSecrets, Issuer, IssuerSettings, Issuers, Sealer},
    ledger::{self, Ledger},
    seal::SealKey,
    service::{
        Gateway, LogIndexer, LogSealer, Service, Shadow, Webhook, WebhookSender, shared::Shared,
    },
    tls::read_key,
    upstream::{Upstream, Upstreams},
};
use reload::{BundleRole, PolicyFolder, Reloader};
use supervisor::{
    Importance::{Essential, Optional},
    Supervisor,
};
use upkeep::{HealthWatcher, Sweeper, follow_ledger, stop_idle_upstreams};

/// Why the server did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Files(#[from] Diagnostics),
    #[error("{0}")]
    Other(String),
}

impl From<String> for StartError {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

/// A running server.
pub struct App {
    pub address: SocketAddr,
    shared: Shared,
    #[cfg(test)]
    pub service: Arc<Service>,
    gateway: Arc<Gateway>,
    server: JoinHandle<()>,
    supervisor: Supervisor,
    log_sealer: Option<LogSealer>,
    health: HealthReporter,
    reload_requests: watch::Sender<()>,
}

impl App {
    /// Everything that can be wrong with the files is found before the ledger is touched.
    pub async fn start(
        mut config: Config,
        clock: Arc<dyn Clock>,
        environment: Environment<'_>,
    ) -> Result<Self, StartError> {
        open_files::make_room(&mut config);
        let started = clock.now();
        let open_folder =
            |role, path: &PathBuf| PolicyFolder::open(role, path, &config, clock.now());
        let live_folder = open_folder(BundleRole::Live, &config.policies)?;
        let shadow_folder = config
            .shadow_policies
            .as_ref()
            .map(|path| open_folder(BundleRole::Shadow, path))
            .transpose()?;
        let issuers = issuers(&config, environment)?;
        let webhook = webhook(&config, environment).map_err(|why| format!("[webhook]: {why}"))?;
        let upstreams = upstreams(&config, environment)?;
        let sealer = Sealer::from_environment(environment)?;
        let seal_key = seal_key(&config).map_err(|why| format!("log_seal_key_file {why}"))?;
        let (listener, address) = listen(&config).await?;

        let location = config.ledger_location(environment)?;
        let settings = ledger::Settings {
            connections: config.ledger_connections,
            timeout: config.ledger_timeout.into(),
            max_entry_bytes: config.limits.log_entry_bytes,
        };
        let ledger = Ledger::open(&location, settings, Arc::clone(&clock)).await?;
        let bundle = Arc::clone(&live_folder.active);
        let (shared, audit_writer) =
            Shared::new(Arc::new(config), clock, ledger, bundle, issuers, upstreams, sealer);
        let shadow = shadow_folder.as_ref().map(|it| Shadow::new(&shared, Arc::clone(&it.active)));
        let (shadow, shadow_worker) = shadow.unzip();
        let service = Arc::new(Service::new(&shared, shadow));
        if let Err(error) = service.keys.prepare().await {
            shared.ledger.close().await;
            return Err(error.to_string().into());
        }

        for folder in [&live_folder].into_iter().chain(&shadow_folder) {
            folder.log_first_bundle(&shared).await;
        }
        let log_sealer = seal_key.map(|key| LogSealer::new(&shared, key, started));

        let health = HealthReporter::new();
        let health_watcher = HealthWatcher::new(&shared, health.clone()).await;
        let reload_requests = watch::Sender::new(());
        let reloader = |folder| {
            Reloader::new(&shared, folder, service.revocations.clone(), reload_requests.subscribe())
        };
        let cache = Arc::clone(&shared.revocation_cache);

        let mut supervisor =
            Supervisor::new(Arc::clone(&shared.readiness), Arc::clone(&shared.metrics));
        supervisor.spawn("audit-log", Essential, audit_writer, |it| it.run().boxed());
        supervisor.spawn("revocations", Essential, cache, |it| follow_ledger(it).boxed());
        supervisor.spawn("health", Essential, health_watcher, |it| it.run().boxed());
        supervisor.spawn("sweep", Essential, Sweeper::new(&shared), |it| it.run().boxed());
        supervisor.spawn("reload", Essential, reloader(live_folder), |it| it.run().boxed());
        for issuer in &shared.issuers.all {
            supervisor
                .spawn("issuer-keys", Essential, issuer.key_source(), |it| it.keep_fresh().boxed());
        }
        if let Some(sealer) = log_sealer.clone() {
            supervisor.spawn("seal", Optional, sealer, |it| it.run().boxed());
        }
        if shared.config.console.is_some() {
            supervisor.spawn("index", Optional, LogIndexer::new(&shared), |it| it.run().boxed());
        }
        if !shared.upstreams.is_empty() {
            let gateway = Arc::clone(&service.gateway);
            supervisor.spawn("upstreams", Optional, gateway, |it| stop_idle_upstreams(it).boxed());
        }
        if let Some(webhook) = webhook {
            let sender = WebhookSender::new(&shared, webhook);
            supervisor.spawn("webhook", Optional, sender, |it| it.run().boxed());
        }
        if let Some((folder, worker)) = shadow_folder.zip(shadow_worker) {
            supervisor.spawn("shadow-reload", Optional, reloader(folder), |it| it.run().boxed());
            supervisor.spawn("shadow", Optional, worker, |it| it.run().boxed());
        }

        let api = Api {
            service: Arc::clone(&service),
            config: Arc::clone(&shared.config),
            clock: Arc::clone(&shared.clock),
            metrics: Arc::clone(&shared.metrics),
            shutdown: shared.shutdown.clone(),
            reply_budget: shared.reply_budget.clone(),
        };
        let frame = api.into_frame(health.clone(), shared.shutdown.clone())?;
        let server = tokio::spawn(listener.serve(frame));
        Ok(Self {
            address,
            shared,
            gateway: Arc::clone(&service.gateway),
            #[cfg(test)]
            service,
            server,
            supervisor,
            log_sealer,
            health,
            reload_requests,
        })
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.shared.config
    }

    #[cfg(test)]
    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    /// Reads the policy folders again now, whether or not they have changed.
    pub fn reload(&self) {
        self.reload_requests.send_replace(());
    }

    /// Answers the requests under way, and writes all that is queued.
    pub async fn stop(self) {
        let Shared { shutdown, audit_queue, metrics, ledger, readiness, .. } = self.shared;
        let _stopping = readiness.suspend();
        report_health(&self.health, false).await;
        shutdown.begin();
        let _ = self.server.await;
        self.gateway.stop().await;
        if !audit_queue.flush().await {
            let entries = metrics.queued_entries.get();
            tracing::error!(entries, "log entries were lost at shutdown");
        }
        self.supervisor.shut_down().await;
        if let Some(sealer) = self.log_sealer {
            let sealed = tokio::time::timeout(ledger.settings().timeout, sealer.catch_up()).await;
            if !matches!(sealed, Ok(Ok(()))) {
                tracing::error!("the end of the log is not sealed; the next start will seal it");
            }
        }
        ledger.close().await;
    }
}

async fn listen(config: &Config) -> Result<(Listener, SocketAddr), String> {
    let tls = match (&config.tls_certificate_file, &config.tls_key_file) {
        (Some(certificate), Some(key)) => {
            Some(tls_acceptor(&config.path(certificate), &config.path(key))?)
        }
        _ => None,
    };
    let cannot_listen = |error| format!("cannot listen on {}: {error}", config.listen);
    let listener = Listener::bind(config.listen, tls).await.map_err(cannot_listen)?;
    let address = listener.address().map_err(cannot_listen)?;
    Ok((listener, address))
}

fn seal_key(config: &Config) -> Result<Option<SealKey>, String> {
    let Some(path) = &config.log_seal_key_file else { return Ok(None) };
    let path = config.path(path);
    let key = SealKey::from_pkcs8(read_key(&path)?.secret_der());
    let advice = "make one with `openssl genpkey -algorithm ed25519`";
    key.map(Some).ok_or_else(|| format!("{}: it is no Ed25519 key; {advice}", path.display()))
}

fn issuers(config: &Config, environment: Environment<'_>) -> Result<Issuers, String> {
    let mut all = Vec::new();
    for (name, settings) in &config.issuers {
        let issuer = client_secrets(settings, config, environment)
            .and_then(|secrets| Issuer::new(name, settings, &config.base, secrets));
        all.push(issuer.map_err(|why| format!("[issuers.{name}]: {why}"))?);
    }
    Ok(Issuers { all, own_url: config.url.clone() })
}

fn upstreams(config: &Config, environment: Environment<'_>) -> Result<Upstreams, String> {
    let mut all = Upstreams::new();
    for (name, settings) in &config.upstreams {
        let upstream = Upstream::new(name, settings, &config.base, environment);
        all.insert(
            name.clone(),
            Arc::new(upstream.map_err(|why| format!("[upstreams.{name}]: {why}"))?),
        );
    }
    Ok(all)
}

fn client_secrets(
    settings: &IssuerSettings,
    config: &Config,
    environment: Environment<'_>,
) -> Result<ClientSecrets, String> {
    let read = |variable, file| config.optional_secret(variable, file, environment);
    let mut secrets = ClientSecrets::default();
    if let Some(client) = &settings.introspection {
        secrets.introspection = read(&client.client_secret_env, &client.client_secret_file)?;
    }
    if let Some(client) = &settings.sign_in {
        secrets.sign_in = read(&client.client_secret_env, &client.client_secret_file)?;
    }
    Ok(secrets)
}

fn webhook(config: &Config, environment: Environment<'_>) -> Result<Option<Webhook>, String> {
    let Some(settings) = &config.webhook else { return Ok(None) };
    let secret =
        config.optional_secret(&settings.secret_env, &settings.secret_file, environment)?;
    Webhook::new(&settings.url, settings.format, secret.as_deref()).map(Some)
}
