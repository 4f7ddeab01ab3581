//! A whole server on the example bundle, with a real ledger and real signatures, and a clock that
//! tests move.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Engine, Entrance, Files, ManualClock, Signer, ask, bearer, caller, empty_postgres, merged, word,
};
use crate::{
    app::App,
    clock::Clock,
    config::Config,
    ledger::{LogFilter, Page},
    model::{AuditEntry, Duration, Problem},
    rules::{approval::Approval, decision::Decision, idempotency::Outcome},
    service::{
        Authorized, Choice, ExchangeParameters, IssuedToken, LogQuery, Peer, Report, Service,
        ToolCall, shared::Shared,
    },
};

pub const ALL_SCOPES: &str = "orders:read orders:write mail:read mail:send lab";

struct Running {
    app: App,
    entrance: Entrance,
}

/// A server with its files, its clock and an identity provider.
pub struct World {
    running: Option<Running>,
    pub dir: TempDir,
    pub files: Files,
    pub environment: BTreeMap<String, String>,
    pub clock: Arc<ManualClock>,
    pub idp: Signer,
}

impl World {
    pub async fn new(engine: Engine) -> Self {
        Self::with(engine, Files::example()).await
    }

    pub async fn with(engine: Engine, files: Files) -> Self {
        let idp = Signer::new("ES256", "corp");
        let files = files.add("corp.json", &json!({ "keys": [idp.jwk] }).to_string());
        let mut world = Self {
            running: None,
            dir: TempDir::new().unwrap(),
            files,
            environment: BTreeMap::new(),
            clock: Arc::default(),
            idp,
        };
        if engine == Engine::Postgres {
            world.environment.insert("PERPRO_LEDGER".into(), empty_postgres().await);
        }
        world.restart().await;
        world
    }

    pub async fn restart(&mut self) {
        self.try_restart().await.unwrap_or_else(|error| panic!("{error}"));
    }

    pub async fn try_restart(&mut self) -> Result<(), String> {
        self.stop().await;
        self.files.write(self.dir.path());
        let environment = |name: &str| self.environment.get(name).cloned();
        let config = Config::load(&self.dir.path().join("perpro.toml"), &environment)
            .map_err(|error| error.to_string())?;
        let app = App::start(config, self.clock.clone(), &environment).await;
        let app = app.map_err(|error| error.to_string())?;
        let entrance = Entrance(Arc::clone(&app.service));
        self.running = Some(Running { app, entrance });
        Ok(())
    }

    pub async fn stop(&mut self) {
        if let Some(running) = self.running.take() {
            running.app.stop().await;
        }
    }

    pub fn reload(&mut self, change: impl FnOnce(Files) -> Files) {
        self.files = change(self.files.clone());
        self.shared().bundle.replace(self.files.bundle(), self.clock.now());
    }

    pub fn service(&self) -> &Entrance {
        &self.running.as_ref().unwrap().entrance
    }

    pub fn use_cases(&self) -> &Service {
        &self.service().0
    }

    pub fn shared(&self) -> &Shared {
        self.running.as_ref().unwrap().app.shared()
    }

    /// alice's claims, with `changes` on top. A null takes a claim out.
    pub fn claims(&self, changes: Value) -> Value {
        let now = self.clock.now().seconds();
        let claims = json!({
            "iss": "https://idp.example.com",
            "aud": "perpro",
            "sub": "alice",
            "groups": ["support"],
            "scope": ALL_SCOPES,
            "iat": now,
            "exp": now + 3600,
        });
        merged(claims, &changes)
    }

    pub fn user(&self, changes: Value) -> String {
        self.idp.token(&self.claims(changes))
    }

    pub fn approver(&self, name: &str, group: &str) -> Peer {
        bearer(&self.user(json!({ "sub": name, "groups": [group], "aud": "perpro-approvals" })))
    }

    pub async fn exchange(
        &self,
        agent: &str,
        request: ExchangeParameters,
    ) -> Result<IssuedToken, Problem> {
        self.service().exchange(&caller(agent), request).await
    }

    /// A new delegation of alice to support-bot.
    pub async fn token(&self, backend: &str) -> String {
        self.derive("support-bot", &self.user(json!({})), &[backend]).await
    }

    pub async fn derive(&self, agent: &str, subject: &str, audience: &[&str]) -> String {
        self.exchange(agent, ask(subject, audience)).await.unwrap().token
    }

    pub async fn try_call(&self, call: ToolCall) -> Result<Authorized, Problem> {
        let (backend, tool) = call.tool.split_once('/').unwrap();
        let call = ToolCall { tool: tool.into(), ..call.clone() };
        self.service().authorize(&caller(backend), call).await
    }

    pub async fn call(&self, call: &ToolCall) -> Decision {
        self.try_call(call.clone()).await.unwrap().decision
    }

    /// Makes the call, and returns `allow`, `replay`, or the problem's name.
    pub async fn answer(&self, call: &ToolCall) -> &'static str {
        match self.try_call(call.clone()).await {
            Ok(authorized) => word(&authorized.decision),
            Err(problem) => problem.kind.name(),
        }
    }

    pub async fn problem(&self, call: &ToolCall) -> Problem {
        self.call(call).await.problem().expect("a problem")
    }

    /// The id of the attempt that the call is allowed.
    pub async fn attempt(&self, call: &ToolCall) -> String {
        match self.call(call).await {
            Decision::Allow(Some(lease)) => lease.attempt_id,
            other => panic!("expected an attempt, got {other:?}"),
        }
    }

    /// Reports an attempt's outcome, and returns `ok` or the problem's name.
    pub async fn complete(
        &self,
        backend: &str,
        attempt_id: &str,
        outcome: Outcome,
        result: &str,
    ) -> &'static str {
        let report = Report { attempt_id: attempt_id.into(), outcome, result_json: result.into() };
        let recorded = self.service().complete(&caller(backend), report).await;
        match recorded.map(|recorded| recorded.problem) {
            Ok(None) => "ok",
            Ok(Some(problem)) | Err(problem) => problem.kind.name(),
        }
    }

    /// The id of the approval that the call waits for.
    pub async fn held(&self, call: &ToolCall) -> String {
        match self.call(call).await {
            Decision::ApprovalRequired(problem) => problem.approval_id.unwrap(),
            other => panic!("expected an approval, got {other:?}"),
        }
    }

    pub async fn decide(&self, id: &str, approve: bool) -> Result<Approval, Problem> {
        let supervisor = self.approver("sam", "supervisors");
        let choice = if approve { Choice::Approve } else { Choice::Reject };
        self.service().decide_approval(&supervisor, id, choice, String::new()).await
    }

    pub async fn log(&self, filter: LogFilter) -> Vec<AuditEntry> {
        let query =
            LogQuery { filter, page: Page { after: 0, size: 500 }, last: None, wait: Duration(0) };
        let page = self.service().read_log(&caller("admin"), query).await.unwrap();
        page.entries.iter().map(|entry| AuditEntry::parse(&entry.item).unwrap()).collect()
    }

    /// The exact cause that the operator is given for a problem.
    pub async fn cause(&self, problem: &Problem) -> String {
        let id = problem.decision_id.clone().expect("a logged problem");
        self.log(LogFilter { id, ..LogFilter::default() }).await.remove(0).cause
    }
}
