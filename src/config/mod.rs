//! `perpro.toml`, and the environment variables that override it.

mod check;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::DeserializeOwned};

pub use crate::files::Environment;
use crate::{
    bundle::{ArgumentLimits, ServerNames},
    files::{Diagnostic, Diagnostics, Source, TomlFile},
    identity::{IssuerSettings, SigningAlgorithm, TokenGroups},
    ledger::Location,
    model::{Duration, SecretHashes, normal_uri},
    rules::outbox::NoticeSettings,
    upstream::UpstreamSettings,
};

/// The server's settings.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    /// The `iss` of minted tokens, and the base of links.
    pub url: String,
    pub listen: SocketAddr,
    pub tls_certificate_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    /// Listen off loopback without TLS, for where a proxy or a mesh provides it.
    pub allow_plaintext: bool,
    pub policies: PathBuf,
    pub shadow_policies: Option<PathBuf>,
    pub ledger: String,
    pub ledger_timeout: Duration,
    /// The number of connections for transactions on PostgreSQL.
    pub ledger_connections: usize,
    pub request_timeout: Duration,
    pub signing_algorithm: SigningAlgorithm,
    pub token_groups: TokenGroups,
    pub decision_log: DecisionLog,
    pub log_format: LogFormat,
    pub retention: Duration,
    pub log_retention: Duration,
    /// The key that signs the log's checkpoints. Without it, the log is not sealed.
    pub log_seal_key_file: Option<PathBuf>,
    pub approval_ttl: Duration,
    /// Log the summary and arguments that an approver saw.
    pub keep_approved_calls: bool,
    /// How long a jump of a clock must last before it is believed.
    pub clock_settle_time: Duration,
    pub limits: Limits,
    pub webhook: Option<Webhook>,
    pub issuers: BTreeMap<String, IssuerSettings>,
    pub operators: BTreeMap<String, Operator>,
    pub console: Option<Console>,
    pub mcp: Mcp,
    pub upstreams: BTreeMap<String, UpstreamSettings>,
    /// The folder that paths are relative to.
    #[serde(skip)]
    pub base: PathBuf,
}

/// Which decisions the audit log records.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum DecisionLog {
    All,
    /// Leaves out allowed reads that change nothing.
    Changes,
}

/// The format of the server's own log lines.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

/// The `[limits]` table: bounds on sizes and counts.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub token_bytes: usize,
    pub arguments_bytes: usize,
    pub entities_bytes: usize,
    pub result_bytes: usize,
    pub request_bytes: usize,
    pub json_depth: usize,
    pub json_containers: usize,
    pub log_entry_bytes: usize,
    pub unsettled: usize,
    pub approvals_per_delegation: usize,
    pub approvals_per_user: usize,
    pub connections: usize,
    pub concurrent_requests: usize,
    pub buffered_bytes: usize,
    pub reply_bytes: usize,
    pub upstream_calls: usize,
    // Each of these is a part of `concurrent_requests` unless it is set.
    requests_per_user: Option<usize>,
    requests_per_agent: Option<usize>,
    requests_per_backend: Option<usize>,
}

/// The `[webhook]` table: where events are posted, and the secret that signs them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: String,
    pub secret_env: Option<String>,
    pub secret_file: Option<PathBuf>,
    #[serde(default = "default_events")]
    pub events: Vec<WebhookEvent>,
    #[serde(default)]
    pub include_summary: bool,
    #[serde(default)]
    pub format: WebhookFormat,
}

/// What can happen to an approval.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum WebhookEvent {
    Opened,
    Decided,
}

fn default_events() -> Vec<WebhookEvent> {
    vec![WebhookEvent::Opened]
}

/// The form of a notice's body.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    /// Signed JSON, as Standard Webhooks has it.
    #[default]
    Standard,
    Slack,
}

/// The `[mcp]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mcp {
    /// The agent that clients which register themselves act as. Without it, they cannot.
    pub dynamic_agent: Option<String>,
}

/// An `[operators.NAME]` table: a caller that may administer the server.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operator {
    pub secret_sha256: SecretHashes,
    #[serde(default)]
    pub role: Role,
}

/// What an operator may do. Each role may do all that those before it may.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, PartialOrd)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Metrics,
    Auditor,
    #[default]
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["metrics", "auditor", "admin"][self as usize]
    }
}

/// The `[console]` table: the groups at the identity provider whose members may use it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Console {
    pub auditors: Vec<String>,
    /// They may also settle, pause and revoke.
    pub operators: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            url: "http://127.0.0.1:7400".into(),
            listen: ([127, 0, 0, 1], 7400).into(),
            tls_certificate_file: None,
            tls_key_file: None,
            allow_plaintext: false,
            policies: "policies".into(),
            shadow_policies: None,
            ledger: "sqlite:perpro.db".into(),
            ledger_timeout: Duration::seconds(5),
            ledger_connections: 16,
            request_timeout: Duration::seconds(10),
            signing_algorithm: SigningAlgorithm::ES256,
            token_groups: TokenGroups::Inline,
            decision_log: DecisionLog::All,
            log_format: LogFormat::Text,
            retention: Duration::days(7),
            log_retention: Duration::days(30),
            log_seal_key_file: None,
            approval_ttl: Duration::days(1),
            keep_approved_calls: false,
            clock_settle_time: Duration::seconds(60),
            limits: Limits::default(),
            webhook: None,
            issuers: BTreeMap::new(),
            operators: BTreeMap::new(),
            console: None,
            mcp: Mcp::default(),
            upstreams: BTreeMap::new(),
            base: PathBuf::new(),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        let arguments = ArgumentLimits::default();
        Self {
            token_bytes: 32 << 10,
            arguments_bytes: arguments.bytes,
            entities_bytes: 1 << 20,
            result_bytes: 1 << 20,
            request_bytes: 4 << 20,
            json_depth: arguments.depth,
            json_containers: arguments.containers,
            log_entry_bytes: 16 << 10,
            unsettled: 1000,
            approvals_per_delegation: 20,
            approvals_per_user: 200,
            connections: 1024,
            concurrent_requests: 1024,
            buffered_bytes: 32 << 20,
            reply_bytes: 64 << 20,
            upstream_calls: 256,
            requests_per_user: None,
            requests_per_agent: None,
            requests_per_backend: None,
        }
    }
}

impl Limits {
    pub fn for_arguments(&self) -> ArgumentLimits {
        ArgumentLimits {
            bytes: self.arguments_bytes,
            depth: self.json_depth,
            containers: self.json_containers,
        }
    }

    pub fn requests_per_user(&self) -> usize {
        self.requests_per_user.unwrap_or(self.eighths_of_requests(1))
    }

    pub fn requests_per_agent(&self) -> usize {
        self.requests_per_agent.unwrap_or(self.eighths_of_requests(4))
    }

    pub fn requests_per_backend(&self) -> usize {
        self.requests_per_backend.unwrap_or(self.eighths_of_requests(6))
    }

    fn eighths_of_requests(&self, eighths: usize) -> usize {
        const SMALLEST_SHARE: usize = 128;
        (self.concurrent_requests / 8 * eighths).max(SMALLEST_SHARE)
    }
}

/// Looks up a variable of this process. An empty one counts as unset.
pub fn process_environment(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    if value.is_empty() { None } else { Some(value.to_string_lossy().into_owned()) }
}

impl Config {
    pub fn load(path: &Path, environment: Environment<'_>) -> Result<Self, Diagnostics> {
        let help = "name the file with --config, or make one with `perpro init DIR`";
        let source = Source::read(path)
            .map_err(|error| if path.exists() { error } else { Box::new(error.help(help)) })?;
        Self::of_source(&source, path.parent().unwrap_or(Path::new("")), environment)
    }

    /// `base` is the folder that its paths are relative to.
    pub fn of_source(
        source: &Source,
        base: &Path,
        environment: Environment<'_>,
    ) -> Result<Self, Diagnostics> {
        const SENSITIVE_WORDS: [&str; 3] = ["secret", "ledger", "password"];
        let mut diagnostics = Diagnostics::default();
        let config = Self::read(source, base.to_owned(), environment, &mut diagnostics);
        diagnostics.sort();
        for diagnostic in &mut diagnostics.0 {
            // These lines may hold a password, even if only by mistake.
            if SENSITIVE_WORDS.iter().any(|word| diagnostic.snippet.contains(word)) {
                diagnostic.snippet.clear();
            }
        }
        match config {
            Some(config) if diagnostics.error_count() == 0 => Ok(config),
            _ => Err(diagnostics),
        }
    }

    fn read(
        source: &Source,
        base: PathBuf,
        environment: Environment<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let file = TomlFile::parse(source, diagnostics)?;
        let mut config: Self = file.read(diagnostics)?;
        config.base = base;
        config.apply_overrides(environment, diagnostics);
        check::run(&config, &file, environment, diagnostics);
        Some(config)
    }

    fn apply_overrides(&mut self, environment: Environment<'_>, diagnostics: &mut Diagnostics) {
        macro_rules! apply {
            ($owner:expr, $path:expr; $($key:ident)*) => {$(
                let name = variable(&[&$path[..], &[stringify!($key)]].concat());
                match environment(&name).map(|text| parse_override(&text)) {
                    Some(Ok(value)) => $owner.$key = value,
                    Some(Err(why)) => diagnostics.push(Diagnostic::about_file(&name, why)),
                    None => {}
                }
            )*};
        }
        apply!(self, [""; 0];
            url listen tls_certificate_file tls_key_file allow_plaintext policies shadow_policies
            ledger ledger_timeout ledger_connections request_timeout signing_algorithm
            token_groups decision_log log_format retention log_retention approval_ttl
            keep_approved_calls clock_settle_time log_seal_key_file);
        apply!(self.limits, ["limits"];
            token_bytes arguments_bytes entities_bytes result_bytes request_bytes json_depth
            json_containers log_entry_bytes unsettled approvals_per_delegation approvals_per_user
            connections concurrent_requests buffered_bytes reply_bytes upstream_calls
            requests_per_user requests_per_agent requests_per_backend);
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.base.join(relative)
    }

    pub fn ledger_location(&self, environment: Environment<'_>) -> Result<Location, String> {
        Location::parse(&self.ledger, &self.base, environment)
    }

    /// The address of one of the server's own routes.
    pub fn link(&self, path: &str) -> String {
        format!("{}{path}", self.url.trim_end_matches('/'))
    }

    pub fn approval_url(&self, approval_id: &str) -> String {
        self.link(&format!("/approvals/{approval_id}"))
    }

    pub fn notices(&self) -> NoticeSettings {
        let Some(webhook) = &self.webhook else { return NoticeSettings::default() };
        NoticeSettings {
            of_opening: webhook.events.contains(&WebhookEvent::Opened),
            of_verdict: webhook.events.contains(&WebhookEvent::Decided),
            include_summary: webhook.include_summary,
        }
    }

    /// The address of the gateway for one backend, or for all.
    pub fn gateway_url(&self, backend: Option<&str>) -> String {
        self.link(&backend.map_or_else(|| "/mcp".to_owned(), |name| format!("/mcp/{name}")))
    }

    /// Whether `address` is the [`Self::gateway_url`] for `backend`, or that for all.
    pub fn is_gateway_url(&self, address: &str, backend: &str) -> bool {
        let path = address.strip_prefix(self.url.trim_end_matches('/'));
        path.is_some_and(|path| path == "/mcp" || path.strip_prefix("/mcp/") == Some(backend))
    }

    /// The backends that are served at the gateway's address for `backend`, or for all.
    pub fn served_at<'a>(&'a self, backend: Option<&'a str>) -> impl Iterator<Item = &'a String> {
        self.upstreams.keys().filter(move |name| backend.is_none_or(|it| it == *name))
    }

    /// The backend whose gateway `address` is, or `Some(None)` for that of all. Clients differ in
    /// the case of a host, a default port and a final slash.
    pub fn gateway_at(&self, address: &str) -> Option<Option<&str>> {
        let wanted = normal_uri(address)?;
        let mut all = self.upstreams.keys().map(|name| Some(name.as_str())).chain([None]);
        all.find(|backend| normal_uri(&self.gateway_url(*backend)).as_ref() == Some(&wanted))
    }

    /// What a bundle is checked against.
    pub fn names(&self) -> ServerNames {
        let agent_issuers = self.issuers.iter().filter(|(_, issuer)| issuer.issues_agents());
        ServerNames {
            agent_issuers: agent_issuers.map(|(name, _)| name.clone()).collect(),
            upstreams: self.upstreams.keys().cloned().collect(),
            dynamic_agent: self.mcp.dynamic_agent.clone(),
        }
    }

    /// Reads a secret from the variable or the file that a setting names, if it names one. Secrets
    /// are never in `perpro.toml` itself.
    pub fn optional_secret(
        &self,
        variable: &Option<String>,
        file: &Option<PathBuf>,
        environment: Environment<'_>,
    ) -> Result<Option<String>, String> {
        match (variable, file) {
            (None, None) => Ok(None),
            (Some(name), None) => environment(name)
                .map(Some)
                .ok_or_else(|| format!("the environment variable {name} is not set")),
            (None, Some(path)) => crate::files::read_secret(&self.path(path)).map(Some),
            _ => Err("name either an environment variable or a file for the secret".into()),
        }
    }
}

/// The name of the environment variable that overrides the setting at `path`.
fn variable(path: &[&str]) -> String {
    format!("PERPRO_{}", path.join("_").to_uppercase())
}

/// Reads a variable's value as text, or else as a TOML number or boolean.
fn parse_override<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let error: toml::de::Error = match toml::Value::from(text).try_into() {
        Ok(setting) => return Ok(setting),
        Err(error) => error,
    };
    if let Ok(value) = text.parse::<toml::Value>()
        && let Ok(setting) = value.try_into()
    {
        return Ok(setting);
    }
    Err(error.message().to_owned())
}

#[cfg(test)]
mod tests;
