//! `Authorize`: may this tool call run? Every call takes one path: load, judge, apply.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::{
    callers::Caller,
    refusal::{Refusal, TokenUse},
    result_check::{check_result, weight_of},
    shadow::{LiveCall, Shadow},
    shared::{
        AuditQueue, ExposureCache, HeavyWork, Parties, ReplyBudget, ReplyRoom, RevocationCache,
        Share, Shared, Shares, TokenVerifier,
    },
    tool_call::{CallAuthorization, CallSettings, ReceivedCall, ToolCall},
};
use crate::{
    clock::Clock,
    config::{DecisionLog, Limits},
    identity::{TokenError, TokenErrorKind},
    json::has_more_containers,
    ledger::Ledger,
    model::{
        Backend, Labels, Problem, TokenClaims, ToolId,
        text::{quote, quote_all},
    },
    rules::{
        approval_request::ApprovalSettings,
        attempt,
        call::{Decide, ExposureChanged},
        decision::{CallDescription, DecidedCall, Decision, Grounds, References},
        judged_call::JudgedCall,
    },
    telemetry::{Metrics, Trace},
};

/// The answer to `Authorize`.
pub struct Authorized {
    pub decision: Decision,
    pub decision_id: String,
    pub references: References,
    /// `None` if the token was refused.
    pub claims: Option<Arc<TokenClaims>>,
    /// What the tool is to run with, if that was asked for and it may run.
    pub arguments_json: Option<String>,
    /// To be held until a long reply has been sent.
    pub reply_room: Option<ReplyRoom>,
    /// What was wrong with a replayed result when it was reported.
    pub result_problem: Option<Problem>,
}

/// Decides tool calls.
pub struct Authorizer {
    settings: CallSettings,
    decision_log: DecisionLog,
    clock: Arc<dyn Clock>,
    verifier: Arc<TokenVerifier>,
    pauses: Arc<RevocationCache>,
    shares: Arc<Shares>,
    heavy_work: HeavyWork,
    reply_budget: ReplyBudget,
    exposures: ExposureCache,
    ledger: Ledger,
    audit_queue: AuditQueue,
    shadow: Option<Shadow>,
    metrics: Arc<Metrics>,
}

/// Why a call's token was not accepted.
struct RefusedToken {
    refusal: Refusal,
    /// A token that is revoked, expired or misdirected still says whose it is.
    claims: Option<Arc<TokenClaims>>,
}

/// A call as far as it can be taken without waiting. It holds no parsed value, but for what its
/// policies read if they wait for a history.
struct Prepared {
    /// The decision, or else the call for the ledger to decide.
    outcome: Result<DecidedCall, Box<JudgedCall>>,
    /// `None` if nothing will look at it.
    description: Option<Box<CallDescription>>,
    arguments_json: Option<String>,
}

impl Authorizer {
    pub(super) fn new(shared: &Shared, shadow: Option<Shadow>) -> Self {
        let config = &shared.config;
        let approvals = ApprovalSettings {
            ttl: config.approval_ttl,
            max_per_delegation: config.limits.approvals_per_delegation,
            max_per_user: config.limits.approvals_per_user,
            notices: config.notices(),
        };
        Self {
            settings: CallSettings { limits: config.limits, approvals },
            decision_log: config.decision_log,
            clock: Arc::clone(&shared.clock),
            verifier: Arc::clone(&shared.verifier),
            pauses: Arc::clone(&shared.revocation_cache),
            shares: Arc::clone(&shared.request_shares),
            heavy_work: shared.heavy_work.clone(),
            reply_budget: shared.reply_budget.clone(),
            exposures: shared.exposures.clone(),
            ledger: shared.ledger.clone(),
            audit_queue: shared.audit_queue.clone(),
            shadow,
            metrics: Arc::clone(&shared.metrics),
        }
    }

    /// A denial is an answer. An error is a fault of the request itself, or of the service.
    pub async fn authorize(
        &self,
        backend: &Caller<Backend>,
        call: &ToolCall,
    ) -> Result<Authorized, Problem> {
        self.check_request(call)?;
        let received = ReceivedCall::new(backend, call, self.clock.now());
        let authorized = match self.accept_token(&received).await {
            Ok(claims) => self.decide(&received, claims).await?,
            // Slow paths are boxed, since a request's future is copied whole, several times.
            Err(refused) => Box::pin(self.deny_token(&received, *refused)).await?,
        };

        let decision = authorized.decision.name();
        let problem = authorized.decision.problem();
        let problem_name = problem.as_ref().map_or("", |problem| problem.kind.name());
        self.metrics.decision(&backend.name, decision, problem_name);
        backend.trace().set("perpro.decision", decision);
        backend.trace().set("perpro.problem", problem_name);
        match problem {
            Some(problem) if problem.kind.fails_the_rpc() => {
                Err(problem.logged_as(&authorized.decision_id))
            }
            _ => Ok(authorized),
        }
    }

    /// Checks what is the backend's to get right, and so no business of the agent's.
    fn check_request(&self, call: &ToolCall) -> Result<(), Problem> {
        let size = call.entities_json.len();
        let limit = self.settings.limits.entities_bytes;
        if size > limit {
            return Err(Problem::too_large("entities_json is", size, "entities_bytes", limit));
        }
        let Limits { json_containers, json_depth, .. } = self.settings.limits;
        if has_more_containers(&call.entities_json, json_containers, json_depth) {
            return Err(Problem::too_many_containers("entities_json holds", json_containers));
        }
        if !call.attempt_id.is_empty() {
            attempt::check_id(&call.attempt_id)?;
        }
        Ok(())
    }

    async fn accept_token(
        &self,
        received: &ReceivedCall<'_>,
    ) -> Result<Arc<TokenClaims>, Box<RefusedToken>> {
        let refused = |refusal, claims| Box::new(RefusedToken { refusal, claims });
        let token = &received.call.token;
        let limit = self.settings.limits.token_bytes;
        if token.len() > limit {
            let problem = Problem::too_large("The token is", token.len(), "token_bytes", limit);
            return Err(refused(problem.into(), None));
        }
        let token = self.verifier.verify_own(token).await;
        let token = token.map_err(|error| refused(TokenUse::Call.refuse(error), None))?;
        let backend = received.backend;
        let claims = self.verifier.check_active(backend.bundle(), &token, received.time);
        let is_relayed = received.call.relayed.is_some();
        match claims.and_then(|it| if is_relayed { Ok(it) } else { check_audience(backend, it) }) {
            Ok(claims) => Ok(Arc::clone(claims)),
            Err(error) => {
                Err(refused(TokenUse::Call.refuse(error), Some(Arc::clone(token.claimed()))))
            }
        }
    }

    async fn deny_token(
        &self,
        received: &ReceivedCall<'_>,
        refused: RefusedToken,
    ) -> Result<Authorized, Problem> {
        let Refusal { problem, cause } = refused.refusal;
        let grounds = Grounds::RefusedToken(cause);
        let decided = DecidedCall::denied(problem, grounds, Labels::default(), received.time);
        let description = received.describe(refused.claims);
        describe_span(received.backend.trace(), &description);
        self.audit_queue.record(description.into_entry(&decided)).await?;
        Ok(Authorized {
            decision: decided.decision,
            decision_id: received.decision_id.clone(),
            references: decided.references,
            claims: None,
            arguments_json: None,
            reply_room: None,
            result_problem: None,
        })
    }

    async fn decide(
        &self,
        received: &ReceivedCall<'_>,
        claims: Arc<TokenClaims>,
    ) -> Result<Authorized, Problem> {
        let user = &claims.user.id;
        let backend = Some(received.backend.name.as_str());
        let parties = Parties { user: Some(user), agent: Some(claims.agent()), backend };
        let share = self.shares.take(&parties, received.call.bytes())?;
        let Some(mut exposure) = self.load_exposure(received, &claims).await? else {
            return Box::pin(self.deny_token(received, without_delegation(claims))).await;
        };

        // Exposure can grow three times, and only a person clears it, so this ends.
        loop {
            let prepare = || self.prepare(received, &claims, exposure);
            let bytes = received.call.json_bytes();
            let (prepared, capacity) = self.heavy_work.run_keeping(user, bytes, prepare).await;
            let Prepared { outcome, description, arguments_json } = prepared;
            let capacity =
                capacity.filter(|_| outcome.as_ref().is_err_and(|call| call.pending.is_some()));
            // Before anything is stored, since an `ALLOW` that is not sent leaves an attempt in
            // doubt.
            let reserve = |text: &String| self.reply_budget.reserve(Some(user), text.len());
            let room_for_arguments = arguments_json.as_ref().map_or(Ok(None), reserve)?;
            let for_shadow = self.shadow.as_ref().and_then(|it| Some((it, description.clone()?)));
            let decided = match self.apply(outcome, description, &share, capacity).await? {
                Ok(decided) => decided,
                Err(ExposureChanged(current)) => {
                    exposure = current;
                    continue;
                }
            };

            if let Some(problem) = decided.observed {
                self.metrics.observed(&received.backend.name, problem.name());
            }
            if let Some((shadow, description)) = for_shadow {
                shadow
                    .offer(LiveCall { received, claims: &claims, exposure, description }, &decided);
            }
            let (arguments_json, reply_room) = match &decided.decision {
                Decision::Allow(_) => (arguments_json, room_for_arguments),
                Decision::Replay { result: Some(result), .. } => (None, reserve(result)?),
                _ => (None, None),
            };
            let result_problem = self.check_replay(received, user, &decided.decision).await;
            return Ok(Authorized {
                decision: decided.decision,
                decision_id: received.decision_id.clone(),
                references: decided.references,
                claims: Some(claims),
                arguments_json,
                reply_room,
                result_problem,
            });
        }
    }

    /// A schema that has changed since the report is not held against the result.
    async fn check_replay(
        &self,
        received: &ReceivedCall<'_>,
        user: &str,
        decision: &Decision,
    ) -> Option<Problem> {
        let Decision::Replay { result: Some(result), output_schema, .. } = decision else {
            return None;
        };
        let schema = received.backend.bundle().output_schema(&received.tool_id);
        let schema = schema.filter(|schema| output_schema.as_deref() == Some(schema.hash()));
        let check = || check_result(result, schema, self.settings.limits.json_depth);
        let problem = self.heavy_work.run(user, weight_of(result), check).await.err()?;
        Some(problem.logged_as(&received.decision_id))
    }

    /// `None` if the ledger lacks the token's delegation.
    async fn load_exposure(
        &self,
        received: &ReceivedCall<'_>,
        claims: &TokenClaims,
    ) -> Result<Option<Labels>, Problem> {
        // A read may never reach the transaction in which a cached exposure would be checked.
        // One that was cleared since would keep it from adding its labels again.
        let may_be_cleared = || {
            received.call.relayed.is_some()
                && claims.is_login()
                && received.has_labels()
                && self.exposures.may_be_cleared(&claims.user.id)
        };
        if received.is_read() && (received.depends_on_exposure() || may_be_cleared()) {
            return Ok(self.exposures.refresh(&claims.delegation_id).await?);
        }
        Ok(self.exposures.get(&claims.delegation_id).await?)
    }

    /// Parses and judges the call, and decides it if that needs nothing stored.
    fn prepare(
        &self,
        received: &ReceivedCall<'_>,
        claims: &Arc<TokenClaims>,
        exposure: Labels,
    ) -> Prepared {
        let call = CallAuthorization::parse(received, claims, &self.settings);
        let pause = self.pauses.pauses().refusal(claims, &received.tool_id, received.time);
        let refusal = || received.call.relayed.as_ref()?.refusal.clone().map(Box::new);
        let judged = call.judge(exposure, pause.or_else(refusal));
        let is_permitted = judged.verdict.is_ok();
        let outcome = judged.decide_in_memory(received.time);

        let trace = received.backend.trace();
        let is_unlogged = outcome.as_ref().is_ok_and(|decided| !self.is_logged(decided));
        let is_described = !is_unlogged || trace.is_recording() || self.shadow.is_some();
        let description = is_described.then(|| Box::new(call.describe()));
        if let Some(description) = description.as_ref().filter(|_| trace.is_recording()) {
            describe_span(trace, description);
        }
        let wants_arguments = received.call.return_arguments && is_permitted;
        let arguments_json = if wants_arguments { call.into_effective_arguments() } else { None };
        Prepared { outcome, description, arguments_json }
    }

    /// Whether a decision that was made in memory goes to the log.
    fn is_logged(&self, decided: &DecidedCall) -> bool {
        self.decision_log == DecisionLog::All
            || !matches!(decided.decision, Decision::Allow(_))
            || decided.observed.is_some()
    }

    /// Decides the call if that is still to do, makes its changes, and logs it.
    async fn apply(
        &self,
        outcome: Result<DecidedCall, Box<JudgedCall>>,
        description: Option<Box<CallDescription>>,
        share: &Share,
        capacity: Option<OwnedSemaphorePermit>,
    ) -> Result<Result<DecidedCall, ExposureChanged>, Problem> {
        let description = || *description.unwrap_or_default();
        let decided = match outcome {
            Ok(decided) => decided,
            Err(call) => {
                let rule = Decide { call, description: description() };
                return Box::pin(self.apply_in_ledger(rule, (share.clone(), capacity))).await;
            }
        };
        if self.is_logged(&decided) {
            let recorded = self.audit_queue.record(description().into_entry(&decided));
            recorded.await?;
        }
        Ok(Ok(decided))
    }

    async fn apply_in_ledger(
        &self,
        rule: Decide,
        held: impl Send + 'static,
    ) -> Result<Result<DecidedCall, ExposureChanged>, Problem> {
        let assumed = rule.call.exposure;
        let claims = Arc::clone(&rule.call.claims);
        let reply = self.ledger.run_holding(rule, held).await?;
        let current = match &reply {
            Ok(decided) => decided.exposure_after,
            Err(ExposureChanged(current)) => *current,
        };
        if current != assumed {
            self.exposures.set(&claims.delegation_id, current);
        }
        Ok(reply)
    }
}

/// As after a restore from a backup that is older than the token.
fn without_delegation(claims: Arc<TokenClaims>) -> RefusedToken {
    let cause = "the ledger lacks its delegation";
    let error = TokenError::new(TokenErrorKind::Revoked, "was revoked", cause);
    RefusedToken { refusal: TokenUse::Call.refuse(error), claims: Some(claims) }
}

/// With a second backend in a token's audience, the first could replay it there.
fn check_audience<'a>(
    backend: &Backend,
    claims: &'a Arc<TokenClaims>,
) -> Result<&'a Arc<TokenClaims>, TokenError> {
    let is_this_backend = |audience: &String| {
        *audience == backend.name || backend.resource_uri.as_ref() == Some(audience)
    };
    if claims.audience.iter().all(is_this_backend) {
        return Ok(claims);
    }
    Err(TokenError::invalid(
        "is not for this backend alone; the runtime must exchange it for one that is",
        format!(
            "its aud is {}; expected only {}",
            quote_all(&claims.audience),
            quote(&backend.name)
        ),
    ))
}

fn describe_span(trace: &Trace, call: &CallDescription) {
    let tool = ToolId::parse(&call.tool_id);
    trace.set("gen_ai.tool.name", tool.name);
    trace.set("gen_ai.tool.call.id", &call.tool_call_id);
    trace.set("perpro.backend", tool.backend);
    trace.set("perpro.decision.id", &call.decision_id);
    trace.set("perpro.bundle", &call.bundle_hash);
    if let Some(arguments) = &call.arguments.values_json {
        trace.set("gen_ai.tool.call.arguments", arguments);
    }
    if let Some(claims) = &call.claims {
        trace.set("gen_ai.agent.name", claims.agent());
        trace.set("user.id", &claims.user.id);
        trace.set("perpro.delegation.id", &claims.delegation_id);
    }
}
