//! One tool call: parsing it, judging it by the bundle, and describing it for the log. Nothing here
//! waits or stores.

use std::{cell::OnceCell, sync::Arc};

use super::callers::Caller;
use crate::{
    bundle::{Arguments, CallApprovers, Judgement, PolicyInput, Question, Verdict},
    clock::new_id,
    config::Limits,
    derived::{Derived, StoredValue},
    history::Seen,
    json::{Json, fingerprint, shorten},
    model::{
        Backend, Label, Labels, Mode, Problem, ProblemType, Risk, Time, TokenClaims, Tool, ToolId,
        text::clip,
    },
    policy::{Facts, RecordShape},
    rules::{
        approval::{ApprovalPayload, Binding},
        approval_request::{ApprovalRequest, ApprovalSettings},
        decision::{CallDescription, Grounds, LoggedArguments},
        histories::CallHistories,
        idempotency::{self, RecordKey},
        judged_call::{Answer, Idempotency, JudgedCall, PendingAnswer, Permitted},
        limits,
        observation::Observation,
        standing::StandingTerms,
    },
};

/// For what a caller wrote, where it is only logged.
const MAX_LOGGED_CHARS: usize = 256;

/// A tool call as a backend describes it. An empty text is one that it left out.
#[derive(Clone, Default)]
pub struct ToolCall {
    pub token: String,
    pub tool: String,
    pub arguments_json: String,
    pub idempotency_key: String,
    pub entities_json: String,
    pub attempt_id: String,
    pub tool_call_id: String,
    pub return_arguments: bool,
    /// Set by the gateway alone.
    pub relayed: Option<Box<Relayed>>,
}

/// What the gateway knows of a call. It has checked the token's audience by its own rule.
#[derive(Clone, Default)]
pub struct Relayed {
    /// Why the upstream must not be sent the call.
    pub refusal: Option<Problem>,
    /// For a call without a key: the equal one that was running when it came.
    pub awaited_attempt_id: Option<String>,
}

impl ToolCall {
    /// The size of the JSON that has to be parsed.
    pub fn json_bytes(&self) -> usize {
        self.arguments_json.len() + self.entities_json.len()
    }

    /// The size of all that the caller may have made long.
    pub fn bytes(&self) -> usize {
        self.json_bytes() + self.tool.len() + self.idempotency_key.len() + self.tool_call_id.len()
    }
}

/// A call with who sent it and when, before its token is checked.
pub struct ReceivedCall<'a> {
    pub backend: &'a Caller<Backend>,
    pub call: &'a ToolCall,
    pub time: Time,
    pub decision_id: String,
    pub tool_id: String,
    /// `None` if the bundle has no such tool.
    tool: Option<&'a Arc<Tool>>,
}

impl<'a> ReceivedCall<'a> {
    pub fn new(backend: &'a Caller<Backend>, call: &'a ToolCall, time: Time) -> Self {
        let tool_id = ToolId { backend: &backend.name, name: &call.tool }.joined();
        let tool = backend.bundle().tool(&tool_id);
        Self { backend, call, time, decision_id: new_id(time), tool_id, tool }
    }

    pub fn is_read(&self) -> bool {
        self.tool.is_some_and(|tool| tool.risk == Risk::Read)
    }

    fn is_observed(&self) -> bool {
        self.backend.mode == Mode::Observe
    }

    pub fn has_labels(&self) -> bool {
        self.tool.is_some_and(|tool| !tool.labels.is_empty())
    }

    pub fn depends_on_exposure(&self) -> bool {
        self.tool.is_some_and(|tool| self.backend.bundle().depends_on_exposure(tool))
    }

    /// Describes the call without its arguments. `claims` are those of a token that perpro signed.
    pub fn describe(&self, claims: Option<Arc<TokenClaims>>) -> CallDescription {
        CallDescription {
            decision_id: self.decision_id.clone(),
            trace_id: self.backend.trace().id(),
            bundle_hash: self.backend.bundle().hash.clone(),
            tool_id: clip(&self.tool_id, MAX_LOGGED_CHARS),
            tool_call_id: clip(&self.call.tool_call_id, MAX_LOGGED_CHARS),
            claims,
            ..CallDescription::default()
        }
    }
}

/// The settings that a call is parsed and decided with.
pub struct CallSettings {
    pub limits: Limits,
    pub approvals: ApprovalSettings,
}

/// A parsed call whose token is good. It can be large, so it is never held across a wait.
pub struct CallAuthorization<'a> {
    received: &'a ReceivedCall<'a>,
    claims: &'a Arc<TokenClaims>,
    arguments: Arguments,
    settings: &'a CallSettings,
    /// `None` if the bundle has no such tool.
    tool: Option<&'a Arc<Tool>>,
    facts: Result<Facts, String>,
    /// Made at first use, since a read that is not logged needs none.
    fingerprint: OnceCell<String>,
}

impl<'a> CallAuthorization<'a> {
    pub fn parse(
        received: &'a ReceivedCall<'a>,
        claims: &'a Arc<TokenClaims>,
        settings: &'a CallSettings,
    ) -> Self {
        let ReceivedCall { backend, call, .. } = received;
        let limits = &settings.limits;
        Self {
            received,
            claims,
            arguments: Arguments::parse(&call.arguments_json, limits.for_arguments()),
            settings,
            tool: received.tool,
            facts: backend.bundle().policies.facts(backend, &call.entities_json, limits.json_depth),
            fingerprint: OnceCell::new(),
        }
    }

    /// Asks the bundle, and works out all else, as far as that needs no stored state.
    pub fn judge(&self, exposure: Labels, pause: Option<Box<Problem>>) -> Box<JudgedCall> {
        let bundle = self.received.backend.bundle();
        let idempotency = self.idempotency();
        let mut histories = CallHistories::default();
        let mut pending = None;
        let question = self.question(exposure);
        let may_have_been_held =
            idempotency.is_some() && question.as_ref().is_ok_and(|it| self.could_have_asked(it));
        let answer = match question {
            Err(refusal) if self.received.is_observed() => {
                histories = self.usable_histories();
                *refusal
            }
            Err(refusal) => *refusal,
            Ok(question) if question.needs_history() => {
                histories = CallHistories::new(&question.histories, self.claims);
                pending = Some(Box::new(self.defer(question, idempotency.as_ref())));
                Answer { reasons: Ok(Vec::new()), grounds: Grounds::Unanswered }
            }
            Ok(question) => {
                let recorded = CallHistories::new(&question.histories, self.claims);
                let answer = answer_of(bundle.answer(question, Seen::NOTHING));
                if answer.reasons.is_ok() || self.received.is_observed() {
                    histories = recorded;
                }
                answer
            }
        };
        let mut observation = self.received.is_observed().then(Box::<Observation>::default);
        let verdict = match &mut observation {
            None => answer.reasons.and_then(|reasons| self.permit(reasons, idempotency.as_ref())),
            Some(observation) => self.observe(answer.reasons, idempotency.as_ref(), observation),
        };
        Box::new(JudgedCall {
            decision_id: self.received.decision_id.clone(),
            claims: Arc::clone(self.claims),
            verdict,
            idempotency,
            grounds: answer.grounds,
            labels: self.tool.map(|tool| tool.labels).unwrap_or_default(),
            may_have_been_held,
            exposure,
            depends_on_exposure: self.received.depends_on_exposure(),
            pause,
            histories,
            pending,
            observation,
        })
    }

    /// Describes the call, with as much of its arguments as may be logged.
    pub fn describe(&self) -> CallDescription {
        CallDescription {
            had_facts: !self.received.call.entities_json.trim().is_empty(),
            arguments: self.logged_arguments().unwrap_or_default(),
            ..self.received.describe(Some(Arc::clone(self.claims)))
        }
    }

    /// The text of the arguments, with the schema's defaults filled in.
    pub fn into_effective_arguments(self) -> Option<String> {
        let Arguments::Parsed { json: given, .. } = self.arguments else { return None };
        let effective = match self.received.backend.bundle().arguments(&self.received.tool_id) {
            Some(shape) => shape.with_defaults(given),
            None => given,
        };
        Some(effective.to_string())
    }

    fn question(&self, exposure: Labels) -> Result<Question, Box<Answer>> {
        let facts = self.facts.as_ref().map_err(|why| {
            let detail = format!("entities_json: {}", clip(why, 500));
            let problem = ProblemType::InvalidRequest.because(detail);
            Answer { reasons: Err(problem), grounds: Grounds::UnreadableFacts }
        })?;
        let question = self.received.backend.bundle().prepare(&PolicyInput {
            user: &self.claims.user,
            agent: self.claims.agent(),
            scopes: &self.claims.scopes,
            tool: &self.received.tool_id,
            arguments: &self.arguments,
            facts,
            exposure,
            now: self.received.time,
        });
        question.map_err(|refused| Box::new(answer_of(*refused)))
    }

    fn could_ask(&self, question: &Question) -> bool {
        self.received.backend.bundle().could_ask(question) && !self.received.is_observed()
    }

    /// As [`Self::could_ask`], but under any exposure, since a user can clear that.
    fn could_have_asked(&self, question: &Question) -> bool {
        let sends_out = self.tool.is_some_and(|tool| tool.labels.has(Label::SendsOut));
        self.could_ask(question) || (sends_out && !self.received.is_observed())
    }

    fn defer(&self, question: Question, idempotency: Option<&Idempotency>) -> PendingAnswer {
        let bundle = Arc::clone(self.received.backend.bundle());
        let approval = self.could_ask(&question).then(|| self.approval(Vec::new(), idempotency));
        let ask = Box::new(move |seen: &Seen| answer_of(bundle.answer(question, seen)));
        PendingAnswer { ask, approval: approval.and_then(Result::ok) }
    }

    /// Adds what a permitted call would spend, and whom it would ask for its `reasons`.
    fn permit(
        &self,
        reasons: Vec<String>,
        idempotency: Option<&Idempotency>,
    ) -> Result<Permitted, Problem> {
        let tool = self.tool.ok_or_else(Problem::unavailable)?;
        let arguments = self.arguments.json()?;
        if tool.risk != Risk::Read && idempotency.is_none() {
            idempotency::check_key(&self.received.call.idempotency_key)?;
        }
        let approval =
            if reasons.is_empty() { None } else { Some(self.approval(reasons, idempotency)?) };
        let charges = self.received.backend.bundle().charges(self.claims, tool, arguments);
        Ok(Permitted { tool: Arc::clone(tool), charges, approval })
    }

    /// As [`Self::permit`], at a backend that only observes. What would stop the call elsewhere
    /// goes into `observation`.
    fn observe(
        &self,
        reasons: Result<Vec<String>, Problem>,
        idempotency: Option<&Idempotency>,
        observation: &mut Observation,
    ) -> Result<Permitted, Problem> {
        let ReceivedCall { backend, call, tool_id, .. } = self.received;
        let bundle = backend.bundle();
        observation.note(reasons)?;
        let Some(tool) = self.tool.cloned().or_else(|| self.undeclared_tool()) else {
            return Err(observation.denial.take().unwrap_or_else(Problem::unavailable));
        };
        let arguments = self.arguments.check_size(bundle.arguments(tool_id))?;
        if tool.risk != Risk::Read && idempotency.is_none() {
            idempotency::check_key(&call.idempotency_key)?;
        }
        let needs_key = tool.risk != Risk::Read && !tool.repeatable && call.relayed.is_none();
        observation.lacks_key = needs_key && call.idempotency_key.is_empty();
        let mut charges = limits::charges(self.claims, &tool, arguments);
        if let Ok(charges) = &mut charges {
            let fits = bundle.add_budgets(charges, self.claims, &tool, arguments);
            observation.breaks_budget = fits.is_err();
        }
        Ok(Permitted { tool, charges, approval: None })
    }

    /// `None` through the gateway, which sends no call that it does not know.
    fn undeclared_tool(&self) -> Option<Arc<Tool>> {
        let ReceivedCall { call, tool_id, .. } = self.received;
        let is_name = !call.tool.is_empty() && tool_id.len() <= MAX_LOGGED_CHARS;
        if !is_name || call.relayed.is_some() || !self.has_scope_to_write() {
            return None;
        }
        Tool::undeclared(ToolId::parse(tool_id)).map(Arc::new)
    }

    /// An undeclared tool counts as a write, so a token that may only read must not reach it. That
    /// can be told only where the backend declares a tool that changes state.
    fn has_scope_to_write(&self) -> bool {
        let backend = self.received.backend;
        let Some(agent) = backend.bundle().agents.get(self.claims.agent()) else { return false };
        let is_own_write = |tool: &&Tool| tool.backend == backend.name && tool.risk != Risk::Read;
        let mut writes = backend.bundle().tools().filter(is_own_write).peekable();
        match writes.peek() {
            None => agent.backends.contains(&backend.name),
            Some(_) => writes.any(|it| agent.reaches(it) && self.claims.scopes.contains(&it.scope)),
        }
    }

    /// The histories that arguments which break their schema can still be recorded in.
    fn usable_histories(&self) -> CallHistories {
        let bundle = self.received.backend.bundle();
        // Their defaults are about to be filled in.
        let arguments = self.arguments.check_size(bundle.arguments(&self.received.tool_id));
        let Ok(arguments) = arguments else { return CallHistories::default() };
        let uses = bundle.history_uses(&self.received.tool_id, arguments, &self.claims.user.id);
        CallHistories::new(&uses.flatten().collect::<Vec<_>>(), self.claims)
    }

    fn approval(
        &self,
        reasons: Vec<String>,
        idempotency: Option<&Idempotency>,
    ) -> Result<Box<ApprovalRequest>, Problem> {
        let tool = self.tool.ok_or_else(Problem::unavailable)?;
        let arguments = self.arguments.json()?;
        let key = Idempotency::given_key(idempotency);
        let fingerprint = self.fingerprint(arguments);
        let bundle = self.received.backend.bundle();
        let payload = ApprovalPayload {
            summary: tool.summarize(arguments),
            arguments_json: arguments.to_string(),
            completed: bundle.completed_arguments(&tool.id, arguments),
        };
        let derived = bundle.derive_for_approvers(&tool.id, arguments, &self.claims.user.id);
        let stored = |it: &Derived| Some((it.plan.derivation.name.clone(), StoredValue::of(it)?));
        let fresh_id = new_id(self.received.time);
        Ok(Box::new(ApprovalRequest {
            binding: Binding::new(self.claims, fingerprint, key, &reasons),
            fresh_id: fresh_id.clone(),
            tool: Arc::clone(tool),
            fingerprint: fingerprint.to_owned(),
            reasons,
            earlier_calls: None,
            defaults_hash: payload.defaults_hash(),
            payload,
            derived: derived.iter().filter_map(stored).collect(),
            approvers: Box::new(CallApprovers {
                bundle: Arc::clone(bundle),
                tool: Arc::clone(tool),
                claims: Arc::clone(self.claims),
                approval_id: fresh_id,
                derived,
            }),
            standing: StandingTerms::of(
                tool,
                arguments,
                &self.claims.delegation_id,
                self.claims.agent(),
            ),
            settings: self.settings.approvals,
        }))
    }

    /// `None` for a read, and where the key or the arguments are too malformed to find a record by.
    fn idempotency(&self) -> Option<Idempotency> {
        if self.received.is_read() {
            return None;
        }
        let ReceivedCall { backend, call, time, .. } = self.received;
        let user = &self.claims.user.id;
        let fresh_attempt_id = new_id(*time);
        let chosen_attempt_id = Some(call.attempt_id.clone()).filter(|id| !id.is_empty());
        let is_repeatable = self.tool.is_some_and(|tool| tool.repeatable);
        let is_observed_directly = self.received.is_observed() && call.relayed.is_none();
        let key = if call.idempotency_key.is_empty() && (is_repeatable || is_observed_directly) {
            let attempt_id = chosen_attempt_id.as_ref().unwrap_or(&fresh_attempt_id);
            RecordKey::of_attempt(&backend.name, user, attempt_id)
        } else if call.idempotency_key.is_empty() && call.relayed.is_some() {
            let fingerprint = self.fingerprint(self.arguments.json().ok()?);
            RecordKey::of_latest(&backend.name, user, self.claims.agent(), fingerprint)
        } else {
            idempotency::check_key(&call.idempotency_key).ok()?;
            RecordKey::given(&backend.name, user, &call.idempotency_key)
        };
        Some(Idempotency {
            key,
            fingerprint: self.fingerprint(self.arguments.json().ok()?).to_owned(),
            chosen_attempt_id,
            fresh_attempt_id,
            awaited_attempt_id: call.relayed.as_ref().and_then(|it| it.awaited_attempt_id.clone()),
            max_unknown_outcomes: self.settings.limits.unsettled,
        })
    }

    fn fingerprint(&self, arguments: &Json) -> &str {
        self.fingerprint.get_or_init(|| fingerprint(&self.received.tool_id, arguments))
    }

    /// `None` where the arguments are malformed.
    fn logged_arguments(&self) -> Option<LoggedArguments> {
        let arguments = self.arguments.json().ok()?;
        let values = self.tool.and_then(|tool| tool.loggable(arguments));
        let unknown_tool = RecordShape::default();
        let shape = self.received.backend.bundle().arguments(&self.received.tool_id);
        let withheld = match self.tool {
            Some(tool) if tool.logged_arguments.is_none() => Vec::new(),
            _ => shape.unwrap_or(&unknown_tool).withheld(arguments, values.as_ref()),
        };
        let schema_hash = match self.tool {
            Some(tool) if !withheld.is_empty() => tool.input.hash().to_owned(),
            _ => String::new(),
        };
        let max_bytes = self.settings.limits.log_entry_bytes;
        let whole = values.map(|values| values.to_string());
        let too_long = whole.as_ref().filter(|text| text.len() > max_bytes);
        let shortened = too_long.and_then(|text| shorten(text, max_bytes / 4));
        Some(LoggedArguments {
            fingerprint: self.fingerprint(arguments).to_owned(),
            is_cut: shortened.is_some(),
            values_json: shortened.or(whole),
            withheld,
            schema_hash,
        })
    }
}

/// What outlives a judgement. It holds nothing that is as long as an argument.
fn answer_of(judgement: Judgement<'_>) -> Answer {
    let Judgement { verdict, policies, cause, mut derived, history, .. } = judgement;
    derived.iter_mut().for_each(Derived::forget_values);
    let grounds = Grounds::Judged { verdict: verdict.name(), policies, cause, derived, history };
    let reasons = match verdict {
        Verdict::Allow => Ok(Vec::new()),
        Verdict::Ask(reasons) => Ok(reasons),
        Verdict::Deny(problem) => Err(problem),
    };
    Answer { reasons, grounds }
}
