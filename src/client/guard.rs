//! The backend's side: authorize, run once, keep the lease, report.

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use opentelemetry::{Context, trace::FutureExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    Attempt, Call, Problem, Server, ToolError, attempt,
    connection::{Connection, Credentials},
    lock, trace,
};
use crate::proto::{
    AuthorizeRequest, AuthorizeResponse, CompleteAttemptRequest, Decision, ExtendAttemptRequest,
    Outcome, authorization_service_client::AuthorizationServiceClient as Client,
};

/// How long a report that could not be delivered is repeated in the background.
const REPORT_TIMEOUT: Duration = Duration::from_secs(300);
/// Stands for a result that is too large even to send.
const DROPPED: &str = r#"{"perpro/result-dropped":true}"#;
/// Stands for a result that cannot be written. It is not JSON, so perpro calls it invalid.
const UNWRITABLE: &str = "the result could not be written as JSON";

/// Limits the background reports of attempts that are given up without knowing whether perpro saw
/// them.
static GIVE_UP_PERMITS: Semaphore = Semaphore::const_new(256);

/// Runs a backend's tools only when perpro allows it, and each call only once. It is cheap to
/// clone.
#[derive(Clone)]
pub struct Guard {
    connection: Connection,
    /// The attempts whose tools run here now. One may outlast its lease, and still have its effect.
    running: Arc<Mutex<HashSet<String>>>,
}

impl Guard {
    /// Creates the guard of `backend`. Call it within a Tokio runtime. It connects at the first
    /// call.
    pub fn new(server: &Server, backend: &str, secret: &str) -> Result<Self, Problem> {
        let connection = Connection::new(server, Credentials::secret(backend, secret))?;
        Ok(Self { connection, running: Arc::default() })
    }

    /// Returns the result of the tool `name` as JSON text: new, or stored if the call is a retry.
    /// The name is the backend's own word for what `tool` does, so `call.tool` is not read.
    ///
    /// The tool gets the arguments that were authorized, with the schema's defaults. It runs in a
    /// task of its own, so it finishes and is reported even if the caller hangs up.
    pub async fn run<A, R, F>(
        &self,
        name: &str,
        call: Call,
        tool: impl FnOnce(Attempt, A) -> F + Send + 'static,
    ) -> Result<String, Problem>
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize + 'static,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        self.run_or_settle(name, call, tool, |_| async { Ok(None::<R>) }).await
    }

    /// As [`Self::run`], but a retry that meets an unknown outcome asks `did_it_happen` about that
    /// attempt.
    ///
    /// It returns the attempt's result, or `None` if it cannot tell. [`ToolError::NotExecuted`]
    /// makes the tool run again: return it only if the old attempt can no longer have an effect.
    pub async fn run_or_settle<A, R, F, G>(
        &self,
        name: &str,
        call: Call,
        tool: impl FnOnce(Attempt, A) -> F + Send + 'static,
        did_it_happen: impl FnOnce(Attempt) -> G + Send + 'static,
    ) -> Result<String, Problem>
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize + 'static,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
        G: Future<Output = Result<Option<R>, ToolError>> + Send + 'static,
    {
        let call = Call { tool: name.to_owned(), ..call };
        let span = trace::execute_tool(&call);
        let mut guard = self.clone();
        guard.connection.trace_context = trace::headers(&span);
        let work = async move {
            let mut reply = guard.authorize(&call).await?;
            if reply.decision() == Decision::OutcomeUnknown
                && !lock(&guard.running).contains(&reply.attempt_id)
            {
                let earlier = Attempt::new(&reply, &call.key);
                if let Some(ending) = find_ending(earlier.clone(), did_it_happen).await {
                    // Whatever comes of the report, the record now has the answer.
                    let _ = guard.finish(&earlier, ending).await;
                    reply = guard.authorize(&call).await?;
                }
            }
            match reply.decision() {
                Decision::Allow => {
                    lock(&guard.running).insert(reply.attempt_id.clone());
                    let result = guard.execute(&reply, &call.key, tool).await;
                    lock(&guard.running).remove(&reply.attempt_id);
                    result
                }
                Decision::Replay if reply.problem.is_none() => replay(reply),
                _ => match reply.problem {
                    Some(problem) => Err(problem.into()),
                    None => Err(Problem::backend_error("a refusal came without a problem")),
                },
            }
        };
        let traced = async move {
            let result = work.with_context(span.clone()).await;
            trace::end(&span, result.as_ref().err());
            result
        };
        tokio::spawn(traced).await.unwrap_or_else(|_| Err(Problem::outcome_unknown()))
    }

    async fn authorize(&self, call: &Call) -> Result<AuthorizeResponse, Problem> {
        let attempt_id = attempt::new_id();
        let request = AuthorizeRequest {
            token: call.token.clone(),
            tool: call.tool.clone(),
            arguments_json: call.arguments_json.clone(),
            idempotency_key: call.key.clone(),
            entities_json: call.entities_json.clone(),
            attempt_id: attempt_id.clone(),
            tool_call_id: call.tool_call_id.clone(),
            return_arguments: true,
        };
        let tries = AtomicU32::new(0);
        let rpc = |channel, request| async {
            tries.fetch_add(1, Ordering::Relaxed);
            Client::new(channel).max_decoding_message_size(usize::MAX).authorize(request).await
        };
        let reply = match self.connection.request(request, rpc).await {
            Ok(reply) => reply,
            Err(problem) if problem.name() == "unavailable" => {
                // The attempt may have been allowed. Without a report its outcome is unknown, which
                // is safe; a storm of reports after an outage is not.
                if let Ok(permit) = GIVE_UP_PERMITS.try_acquire() {
                    self.report_in_background(not_executed(&attempt_id), Some(permit));
                }
                return Err(problem);
            }
            Err(problem) if problem.name() == "too-large" => return Err(problem),
            Err(problem) => return Err(Problem::backend_error(problem)),
        };
        // This attempt was allowed, and its lease ended while the replies were lost.
        if reply.decision() == Decision::OutcomeUnknown && reply.attempt_id == attempt_id {
            self.give_up(&attempt_id).await;
            return Err(lease_ended());
        }
        // An earlier try, whose reply was lost, may have been allowed.
        if reply.decision() != Decision::Allow && tries.load(Ordering::Relaxed) > 1 {
            self.give_up(&attempt_id).await;
        }
        Ok(reply)
    }

    async fn execute<A, R, F>(
        &self,
        reply: &AuthorizeResponse,
        key: &str,
        tool: impl FnOnce(Attempt, A) -> F + Send + 'static,
    ) -> Result<String, Problem>
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize + 'static,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        let attempt = Attempt::new(reply, key);
        // serde_json would replace such an object by the JSON in its text, which no policy has
        // seen.
        if reply.arguments_json.contains("\"$serde_json::private::") {
            self.give_up(attempt.id()).await;
            return Err(Problem::not_executed(
                "The arguments hold a name that this backend cannot read safely.",
            ));
        }
        let arguments = match serde_json::from_str::<A>(&reply.arguments_json) {
            Ok(arguments) => arguments,
            Err(error) => {
                self.give_up(attempt.id()).await;
                // Not serde's message, which may quote an argument.
                return Err(Problem::backend_error(format!(
                    "the arguments fit the schema but not the tool's type ({:?})",
                    error.classify()
                )));
            }
        };
        if !attempt.holds_lease() {
            self.give_up(attempt.id()).await;
            return Err(lease_ended());
        }
        let tool_attempt = attempt.clone();
        let run_tool = async move {
            let result = tool(tool_attempt, arguments).await?;
            Ok(to_json(&result))
        };
        let ending = tokio::select! {
            ending = isolated(run_tool) => ending,
            never = self.keep_lease(&attempt) => match never {},
        };
        self.finish(&attempt, ending).await
    }

    /// Extends the attempt's lease for as long as it can. It never returns.
    async fn keep_lease(&self, attempt: &Attempt) -> Infallible {
        while let Some(left) = attempt.lease_left()
            && !left.is_zero()
        {
            tokio::time::sleep((left / 3).max(Duration::from_millis(10))).await;
            let request = ExtendAttemptRequest { attempt_id: attempt.id().into() };
            let rpc =
                |channel, request| async { Client::new(channel).extend_attempt(request).await };
            match self.connection.request(request, rpc).await {
                Ok(reply) => attempt.set_lease_end(reply.lease_expire_time),
                Err(problem) if problem.name() == "unavailable" => {}
                Err(_) => attempt.set_lease_end(None),
            }
        }
        std::future::pending().await
    }

    /// Reports how the tool ended, and says what its caller gets.
    async fn finish(
        &self,
        attempt: &Attempt,
        ending: Result<String, ToolError>,
    ) -> Result<String, Problem> {
        let Completion { outcome, result_json, answer } = Completion::new(attempt, ending);
        if attempt.is_read() {
            return answer;
        }
        let report = CompleteAttemptRequest {
            attempt_id: attempt.id().into(),
            outcome: outcome.into(),
            result_json,
        };
        match self.report(report.clone()).await {
            Ok(Some(problem)) if problem.name() == "invalid-result" => return Err(problem),
            // This attempt did nothing, but one before or after it may have.
            Ok(Some(problem))
                if outcome == Outcome::NotExecuted && problem.name() == "outcome-unknown" =>
            {
                return Err(problem);
            }
            // Retries get what another attempt, or an operator, has stored.
            Err(problem) if problem.name() == "attempt-conflict" => {
                return Err(Problem::outcome_unknown());
            }
            Ok(_) => {}
            // The caller still gets the result: the effect has happened.
            Err(problem) if problem.name() == "unavailable" => {
                self.report_in_background(report, None)
            }
            Err(problem) => {
                let decision = attempt.decision_id();
                tracing::error!(%problem, decision, "an outcome was not accepted");
            }
        }
        answer
    }

    /// Sends a report. Returns the problem that perpro's reply holds, if any.
    async fn report(&self, report: CompleteAttemptRequest) -> Result<Option<Problem>, Problem> {
        let rpc = |channel, request| async { Client::new(channel).complete_attempt(request).await };
        match self.connection.request(report.clone(), rpc).await {
            Err(problem) if problem.name() == "too-large" => {
                let stand_in = CompleteAttemptRequest { result_json: DROPPED.into(), ..report };
                self.connection.request(stand_in, rpc).await?;
                Ok(None)
            }
            Ok(reply) if reply.outcome_unknown => Ok(Some(Problem::outcome_unknown())),
            Ok(reply) => Ok(reply.problem.map(Problem::from)),
            Err(problem) => Err(problem),
        }
    }

    /// Reports that an attempt did not run. A read has no attempt id, and needs no report.
    async fn give_up(&self, attempt_id: &str) {
        if attempt_id.is_empty() {
            return;
        }
        let report = not_executed(attempt_id);
        if self.report(report.clone()).await.is_err() {
            self.report_in_background(report, None);
        }
    }

    /// Repeats a report while perpro is unavailable, and holds `permit` until that ends.
    fn report_in_background(
        &self,
        report: CompleteAttemptRequest,
        permit: Option<SemaphorePermit<'static>>,
    ) {
        let mut guard = self.clone();
        guard.connection.timeout = guard.connection.timeout.max(Duration::from_secs(1));
        let deliver = async move {
            let _permit = permit;
            while let Err(problem) = guard.report(report.clone()).await {
                if problem.name() != "unavailable" {
                    break;
                }
            }
        };
        tokio::spawn(tokio::time::timeout(REPORT_TIMEOUT, deliver));
    }
}

/// What perpro and the caller are told about how a tool ended.
struct Completion {
    outcome: Outcome,
    /// The result that perpro stores for retries.
    result_json: String,
    /// What the caller gets.
    answer: Result<String, Problem>,
}

impl Completion {
    fn new(attempt: &Attempt, ending: Result<String, ToolError>) -> Self {
        match ending {
            Ok(result) if result == UNWRITABLE => Self {
                outcome: Outcome::Succeeded,
                result_json: result,
                answer: Err(Problem::unwritable_result()),
            },
            Ok(result) => Self {
                outcome: Outcome::Succeeded,
                result_json: result.clone(),
                answer: Ok(result),
            },
            Err(ToolError::Failed { detail }) => Self {
                outcome: Outcome::Failed,
                result_json: json!({ "detail": detail }).to_string(),
                answer: Err(Problem::tool_failed(&detail)),
            },
            Err(ToolError::NotExecuted { detail }) => Self {
                outcome: Outcome::NotExecuted,
                result_json: String::new(),
                answer: Err(Problem::not_executed(&detail)),
            },
            Err(ToolError::Unknown(cause)) => {
                let decision = attempt.decision_id();
                tracing::error!(%cause, decision, "a guarded tool ended unexpectedly");
                let problem = if attempt.is_read() {
                    Problem::tool_failed("The tool failed unexpectedly.")
                } else {
                    Problem::outcome_unknown()
                };
                Self { outcome: Outcome::Unknown, result_json: String::new(), answer: Err(problem) }
            }
        }
    }
}

/// Asks `did_it_happen` how an earlier attempt ended. Returns `None` if it cannot tell.
async fn find_ending<R, G>(
    attempt: Attempt,
    did_it_happen: impl FnOnce(Attempt) -> G + Send + 'static,
) -> Option<Result<String, ToolError>>
where
    R: Serialize + 'static,
    G: Future<Output = Result<Option<R>, ToolError>> + Send + 'static,
{
    let ask = async move {
        let result = did_it_happen(attempt).await?;
        Ok(result.as_ref().map(to_json))
    };
    match isolated(ask).await {
        Ok(Some(result)) => Some(Ok(result)),
        Ok(None) | Err(ToolError::Unknown(_)) => None,
        Err(error) => Some(Err(error)),
    }
}

fn lease_ended() -> Problem {
    Problem::unavailable(
        "The permission ended before the tool could start, so it did not run. Repeat the same \
         call.",
    )
}

fn not_executed(attempt_id: &str) -> CompleteAttemptRequest {
    CompleteAttemptRequest {
        attempt_id: attempt_id.into(),
        outcome: Outcome::NotExecuted.into(),
        ..Default::default()
    }
}

fn replay(reply: AuthorizeResponse) -> Result<String, Problem> {
    if reply.result_json == DROPPED {
        return Err(Problem::result_dropped());
    }
    if let Some(problem) = reply.result_problem {
        return Err(problem.into());
    }
    match reply.outcome() {
        // An operator may have settled it without one.
        Outcome::Succeeded if reply.result_json.is_empty() => Ok("null".into()),
        Outcome::Succeeded => Ok(reply.result_json),
        _ => {
            let stored: Value = serde_json::from_str(&reply.result_json).unwrap_or_default();
            Err(Problem::tool_failed(stored["detail"].as_str().unwrap_or("The tool failed.")))
        }
    }
}

/// Runs `work` in a task of its own, so that a panic is an unknown outcome like any other error.
async fn isolated<T: Send + 'static>(
    work: impl Future<Output = Result<T, ToolError>> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::spawn(work.with_context(Context::current())).await?
}

/// A tool that returned is never in doubt, whatever it returned.
fn to_json(result: &impl Serialize) -> String {
    serde_json::to_string(result).unwrap_or_else(|_| UNWRITABLE.into())
}
