//! Sending an allowed call to its upstream, and reporting how it ended. No call is ever sent twice.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::pins::Pins;
use crate::{
    clock::Clock,
    mcp::{RpcError, results::ToolResult},
    model::{AuditEntry, Backend, Event, Problem, ProblemType, Time, TokenClaims, Tool},
    rules::{
        decision::Lease,
        idempotency::{self, Outcome},
    },
    service::{
        attempts::{Attempts, Report},
        callers::Caller,
        shared::{AuditQueue, Quota, Shared},
    },
    telemetry::Metrics,
    upstream::{Call, Failure, Progress, Reply, START_TIMEOUT, Session, Upstream},
};

/// How long a reply is still waited for after its call has timed out.
const LATE_REPLY_TIME: Duration = Duration::from_secs(600);
/// How long a report is tried again while the ledger is away.
const REPORT_TIME: Duration = Duration::from_secs(600);
const REPORT_PAUSE: Duration = Duration::from_secs(1);
/// The errors with which SDKs report a crash, a lost connection or a timeout of their own.
const ERRORS_IN_DOUBT: [i64; 3] = [RpcError::INTERNAL, -32000, -32001];

/// Work that goes on after the client has been answered.
pub type Aftermath = BoxFuture<'static, ()>;

/// A call that has been allowed.
pub struct Relay {
    pub backend: Caller<Backend>,
    pub upstream: Arc<Upstream>,
    pub tool: Arc<Tool>,
    pub claims: Arc<TokenClaims>,
    pub decision_id: String,
    pub arguments_json: String,
    pub progress: Option<mpsc::Sender<Progress>>,
}

impl Relay {
    /// For a call that is sent now.
    fn deadline(&self) -> Instant {
        Instant::now() + self.upstream.settings.timeout.into()
    }
}

/// How a call ended. A cause is for the operator, and holds nothing that the upstream wrote.
enum Ending {
    Answered(ToolResult),
    NotSent(String),
    Changed(Problem),
    Unknown { cause: String, upstreams_words: Option<String> },
}

impl Ending {
    fn unknown(cause: impl Into<String>) -> Self {
        Self::Unknown { cause: cause.into(), upstreams_words: None }
    }

    fn of(reply: Result<Reply, Failure>) -> Self {
        match reply {
            Ok(Reply::Result(text)) => {
                ToolResult::read(&text).map_or_else(Self::unknown, Self::Answered)
            }
            Ok(Reply::Error(error)) => {
                let words = format!("The tool's server answered with {}", error.describe());
                if ERRORS_IN_DOUBT.contains(&error.code) {
                    Self::Unknown {
                        cause: format!("it answered with error {}", error.code),
                        upstreams_words: Some(words),
                    }
                } else {
                    Self::Answered(ToolResult::of_text(&words, true))
                }
            }
            Err(Failure::NotSent(cause)) => Self::NotSent(cause),
            Err(Failure::Lost(cause)) => Self::unknown(cause),
        }
    }

    fn outcome(&self) -> Outcome {
        match self {
            Self::Answered(result) if result.is_error => Outcome::Failed,
            Self::Answered(_) => Outcome::Succeeded,
            Self::NotSent(_) | Self::Changed(_) => Outcome::NotExecuted,
            Self::Unknown { .. } => Outcome::Unknown,
        }
    }

    fn cause(&self) -> Option<&str> {
        match self {
            Self::NotSent(cause) | Self::Unknown { cause, .. } => Some(cause),
            Self::Changed(problem) => Some(problem.kind.name()),
            Self::Answered(_) => None,
        }
    }

    fn report(&self, attempt_id: &str) -> (Report, String) {
        let result_json = match self {
            Self::Answered(result) => result.json.clone(),
            _ => String::new(),
        };
        let report =
            Report { attempt_id: attempt_id.to_owned(), outcome: self.outcome(), result_json };
        (report, self.cause().unwrap_or_default().to_owned())
    }
}

/// Carries calls to upstreams.
#[derive(Clone)]
pub struct Relays {
    attempts: Arc<Attempts>,
    pins: Pins,
    clock: Arc<dyn Clock>,
    audit_queue: AuditQueue,
    metrics: Arc<Metrics>,
    /// For each upstream's calls that are answered, but not done with.
    aftermaths: Arc<Quota>,
}

impl Relays {
    pub fn new(shared: &Shared, attempts: Arc<Attempts>) -> Self {
        Self {
            attempts,
            pins: Pins::new(shared),
            clock: Arc::clone(&shared.clock),
            audit_queue: shared.audit_queue.clone(),
            metrics: Arc::clone(&shared.metrics),
            aftermaths: Quota::new("upstream_calls", shared.config.limits.upstream_calls),
        }
    }

    /// Makes a call that changes nothing. Dropping this cancels it.
    pub async fn read(&self, mut relay: Relay) -> Result<ToolResult, Problem> {
        let ending = match self.connect(&relay).await {
            Ok(session) => {
                let deadline = relay.deadline();
                let call = Call {
                    tool: &relay.tool,
                    arguments_json: &relay.arguments_json,
                    progress: relay.progress.take(),
                    is_cancellable: true,
                    send_by: None,
                };
                let reply = timeout_at(deadline, session.call(call)).await;
                reply.map_or_else(|_| timed_out(&relay), Ending::of)
            }
            Err(ending) => ending,
        };
        self.note(&relay, &ending).await;
        match ending {
            Ending::Answered(result) => Ok(result),
            Ending::Unknown { upstreams_words: Some(words), .. } => {
                Ok(ToolResult::of_text(&words, true))
            }
            Ending::Changed(problem) => Err(problem),
            Ending::NotSent(_) | Ending::Unknown { .. } => Err(unavailable("did not answer")),
        }
    }

    /// Makes a call under its lease, and stores how it ended before it returns that.
    pub async fn change(
        &self,
        mut relay: Relay,
        lease: Lease,
        aftermath: &mut Option<Aftermath>,
    ) -> Result<ToolResult, Problem> {
        let lease_end = AtomicI64::new(lease.end.0);
        let mut late_reply = None;
        let arguments_json = std::mem::take(&mut relay.arguments_json);
        let progress = relay.progress.take();
        let attempt = async {
            let session = match self.connect(&relay).await {
                Ok(session) => session,
                Err(ending) => return ending,
            };
            if Time(lease_end.load(Ordering::Relaxed)) <= self.clock.now() {
                return Ending::NotSent("its lease ended before it could be sent".into());
            }
            let tool = Arc::clone(&relay.tool);
            let deadline = relay.deadline();
            let mut reply = async move {
                let call = Call {
                    tool: &tool,
                    arguments_json: &arguments_json,
                    progress,
                    is_cancellable: false,
                    send_by: Some(deadline),
                };
                Ending::of(session.call(call).await)
            }
            .boxed();
            let in_time = timeout_at(deadline, &mut reply).await;
            late_reply = in_time.is_err().then_some(reply);
            in_time.unwrap_or_else(|_| timed_out(&relay))
        };
        let ending = tokio::select! {
            ending = attempt => ending,
            ending = self.keep_lease(&relay, &lease.attempt_id, &lease_end) => ending,
        };
        self.note(&relay, &ending).await;

        let (report, cause) = ending.report(&lease.attempt_id);
        let is_stored = self.try_report(&relay.backend, &report, &cause).await;
        let unstored = (!is_stored).then_some((report, cause));
        if unstored.is_some() || late_reply.is_some() {
            *aftermath = self.finish(relay.backend, lease.attempt_id, unstored, late_reply);
        }
        match ending {
            Ending::Answered(result) => Ok(result),
            Ending::NotSent(_) => Err(unavailable("could not take the call, and nothing was done")),
            Ending::Changed(problem) => Err(problem),
            Ending::Unknown { .. } => Err(idempotency::outcome_unknown()),
        }
    }

    /// Releases an attempt that will not be made.
    pub fn give_up(&self, backend: Caller<Backend>, attempt_id: String, cause: &str) {
        let report = Ending::NotSent(cause.into()).report(&attempt_id);
        if let Some(aftermath) = self.finish(backend, attempt_id, Some(report), None) {
            tokio::spawn(aftermath);
        }
    }

    /// Stores a report that the ledger has not taken yet, and then a late reply. `None` if too many
    /// wait already, which leaves the call in doubt.
    fn finish(
        &self,
        backend: Caller<Backend>,
        attempt_id: String,
        unstored: Option<(Report, String)>,
        late_reply: Option<BoxFuture<'static, Ending>>,
    ) -> Option<Aftermath> {
        let portion = self.aftermaths.take(&backend.name, 1).ok()?;
        let relays = self.clone();
        Some(Box::pin(async move {
            if let Some((report, cause)) = unstored {
                relays.insist(&backend, &report, &cause).await;
            }
            if let Some(reply) = late_reply
                && let Ok(ending) = timeout(LATE_REPLY_TIME, reply).await
                && ending.outcome() != Outcome::Unknown
            {
                let (report, cause) = ending.report(&attempt_id);
                relays.insist(&backend, &report, &cause).await;
            }
            drop(portion);
        }))
    }

    /// A session that the tool can be called in.
    async fn connect(&self, relay: &Relay) -> Result<Arc<Session>, Ending> {
        let Relay { upstream, tool, claims, .. } = relay;
        let connect = async {
            let session =
                upstream.session(&claims.user.id).await.map_err(|it| Ending::NotSent(it.cause))?;
            match self.pins.check(upstream, &session, tool).await.map_err(Ending::NotSent)? {
                Some(problem) => Err(Ending::Changed(problem)),
                None => Ok(session),
            }
        };
        let limit = START_TIMEOUT.min(upstream.settings.timeout.into());
        timeout(limit, connect)
            .await
            .unwrap_or_else(|_| Err(Ending::NotSent("it was not ready in time".into())))
    }

    /// Never returns. Once an extension is refused, `lease_end` stays as it is.
    async fn keep_lease(&self, relay: &Relay, attempt_id: &str, lease_end: &AtomicI64) -> Ending {
        loop {
            sleep(Duration::from(relay.tool.lease) / 3).await;
            match self.attempts.extend(&relay.backend, attempt_id.to_owned()).await {
                Ok(end) => lease_end.store(end.0, Ordering::Relaxed),
                Err(problem) if problem.kind == ProblemType::Unavailable => {}
                Err(_) => return std::future::pending().await,
            }
        }
    }

    /// False if it is worth another try.
    async fn try_report(&self, backend: &Caller<Backend>, report: &Report, cause: &str) -> bool {
        let stored = self.attempts.complete_relayed(backend, report, cause).await;
        !stored.is_err_and(|problem| problem.kind == ProblemType::Unavailable)
    }

    async fn insist(&self, backend: &Caller<Backend>, report: &Report, cause: &str) {
        let deadline = Instant::now() + REPORT_TIME;
        while !self.try_report(backend, report, cause).await && Instant::now() < deadline {
            sleep(REPORT_PAUSE).await;
        }
    }

    /// Tells the metrics, `status` and the logs.
    async fn note(&self, relay: &Relay, ending: &Ending) {
        let Relay { backend, upstream, tool, claims, .. } = relay;
        self.metrics.upstream_call(&backend.name, ending.outcome().name());
        if let Ending::Changed(problem) = ending {
            let mut entry = backend.audit_entry(Event::Decision, self.clock.now());
            entry.name_parties(claims);
            entry.note_problem(problem);
            let decision_id = relay.decision_id.clone();
            let entry =
                AuditEntry { result: "deny".into(), tool: tool.id.clone(), decision_id, ..entry };
            return drop(self.audit_queue.record(entry).await);
        }
        upstream.note_call(&claims.user.id, ending.cause());
        if let Some(cause) = ending.cause() {
            tracing::warn!(
                backend = backend.name,
                decision_id = relay.decision_id,
                cause,
                "an upstream gave no result"
            );
        }
    }
}

fn timed_out(relay: &Relay) -> Ending {
    Ending::unknown(format!("it did not answer within {}", relay.upstream.settings.timeout))
}

fn unavailable(what: &str) -> Problem {
    Problem {
        detail: format!("The tool's server {what}. Repeat the same call shortly."),
        ..Problem::unavailable()
    }
}
