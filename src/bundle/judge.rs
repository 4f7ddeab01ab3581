//! Decides a call from the bundle alone. The server, `test`, `explain`, `backtest` and the shadow
//! all use this one path.

use std::{collections::BTreeSet, sync::Arc};

use super::{Bundle, arguments::Arguments};
use crate::{
    derived::Derived,
    history::{HistoryUse, LoggedHistory, Seen},
    json::{FieldError, Json},
    model::{
        Label, Labels, Problem, ProblemType, Time, Tool, ToolId, User,
        text::{nearest, quote, visible},
    },
    policy::{Answer, Call, CedarRequest, Facts, REPEAT, Unanswerable},
    rules::exposure::guard_asks,
};

/// Everything about one call that the bundle needs to decide it.
#[derive(Clone, Copy)]
pub struct PolicyInput<'a> {
    pub user: &'a User,
    pub agent: &'a str,
    pub scopes: &'a BTreeSet<String>,
    /// `backend/tool`.
    pub tool: &'a str,
    pub arguments: &'a Arguments,
    pub facts: &'a Facts,
    pub exposure: Labels,
    pub now: Time,
}

/// A call that is ready for Cedar, but for its histories. It borrows nothing, so that it can be
/// answered within the ledger's transaction.
pub struct Question {
    tool: Arc<Tool>,
    request: Box<CedarRequest>,
    /// Those for approval that no policy and no history gives.
    reasons: Vec<String>,
    pub histories: Vec<HistoryUse>,
}

impl Question {
    /// Whether its answer depends on what the histories hold.
    pub fn needs_history(&self) -> bool {
        self.histories.iter().any(|history| history.plan.is_judged())
    }
}

/// The bundle's decision on a call.
#[derive(Debug)]
pub enum Verdict {
    Allow,
    /// A person must approve the call, for these reasons.
    Ask(Vec<String>),
    Deny(Problem),
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask(_) => ProblemType::ApprovalRequired.name(),
            Self::Deny(problem) => problem.kind.name(),
        }
    }
}

/// A verdict, and what led to it.
pub struct Judgement<'a> {
    pub verdict: Verdict,
    /// The ids of the policies that decided.
    pub policies: Vec<String>,
    /// More about a denial, for the operator only. Empty if the problem says it all.
    pub cause: &'static str,
    /// The user's answer and the agent's, if the call got as far as Cedar.
    pub answers: Option<[Answer<'a>; 2]>,
    /// The answers with `context.approved` set, if that could change the verdict.
    pub approved_answers: Option<[Answer<'a>; 2]>,
    /// The derived values that policies read.
    pub derived: Vec<Derived>,
    /// `None` if the tool has nothing to do with any history.
    pub history: Option<Box<LoggedHistory>>,
}

impl From<Problem> for Judgement<'_> {
    fn from(problem: Problem) -> Self {
        Self {
            verdict: Verdict::Deny(problem),
            policies: Vec::new(),
            cause: "",
            answers: None,
            approved_answers: None,
            derived: Vec::new(),
            history: None,
        }
    }
}

impl Bundle {
    pub fn depends_on_exposure(&self, tool: &Tool) -> bool {
        tool.labels.has(Label::SendsOut) || self.policies.reads_exposure(&tool.id)
    }

    /// Judges a call whose histories are known to hold `seen`.
    pub fn judge(&self, input: &PolicyInput<'_>, seen: &Seen) -> Judgement<'_> {
        match self.prepare(input) {
            Ok(question) => self.answer(question, seen),
            Err(refused) => *refused,
        }
    }

    /// Judges a call that another bundle has. `None` if that did not read the histories that this
    /// one needs.
    pub fn judge_again(
        &self,
        input: &PolicyInput<'_>,
        logged: &LoggedHistory,
    ) -> Option<Judgement<'_>> {
        match self.prepare(input) {
            Ok(question) => {
                let seen = logged.seen_by(&question.histories)?;
                Some(self.answer(question, &seen))
            }
            Err(refused) => Some(*refused),
        }
    }

    /// Does all that needs the arguments. The error is of a call that does not get as far as Cedar.
    pub fn prepare(&self, input: &PolicyInput<'_>) -> Result<Question, Box<Judgement<'static>>> {
        let (tool, arguments) = self.admit(input).map_err(Judgement::from)?;
        let PolicyInput { user, agent, facts, exposure, now, .. } = *input;
        let call = Call { user, agent, tool, arguments, facts, exposure, now };
        let request =
            self.policies.about_call(&call).map_err(|why| deny_unanswerable(tool, why))?;
        let histories = self.history_uses(&tool.id, arguments, &user.id).collect::<Result<_, _>>();
        let histories = histories.map_err(|it| Judgement::from(Problem::invalid_arguments(it)))?;

        let mut reasons = Vec::new();
        if tool.always_needs_approval {
            reasons.push("always".to_owned());
        }
        if guard_asks(tool, arguments, exposure) {
            reasons.push("trifecta".to_owned());
        }
        Ok(Question { tool: Arc::clone(tool), request: Box::new(request), reasons, histories })
    }

    /// The call's key and amount in each of its tool's histories.
    pub fn history_uses(
        &self,
        tool: &str,
        arguments: &Json,
        user: &str,
    ) -> impl Iterator<Item = Result<HistoryUse, Vec<FieldError>>> {
        let plans = self.history_plans(tool);
        // Writing a default out must not give a call another row.
        let shape = self.arguments(tool).filter(|it| !plans.is_empty() && it.has_defaults());
        let completed = shape.map(|shape| shape.with_defaults(arguments.clone()));
        plans.iter().map(move |plan| plan.for_call(completed.as_ref().unwrap_or(arguments), user))
    }

    /// Whether some history could make [`Self::answer`] ask for approval.
    pub fn could_ask(&self, Question { tool, reasons, .. }: &Question) -> bool {
        !reasons.is_empty()
            || tool.repeat_window.is_some()
            || self.policies.reads_approval(&tool.id)
    }

    /// Answers a question that this bundle prepared.
    pub fn answer(&self, question: Question, seen: &Seen) -> Judgement<'_> {
        let Question { tool, mut request, mut reasons, histories } = question;
        let tool = &tool;
        if let Err(why) = request.add_history(&histories, seen) {
            return deny_unanswerable(tool, why);
        }
        let history =
            (!histories.is_empty()).then(|| Box::new(LoggedHistory::new(tool, &histories, seen)));
        if history.as_ref().is_some_and(|it| it.is_repeat) {
            reasons.push(REPEAT.to_owned());
        }
        let answers = self.policies.answers(&request, false);
        let is_allowed = answers.iter().all(Answer::allows);
        let has_error = answers.iter().any(|answer| !answer.errors.is_empty());
        let could_ask = !has_error && (!is_allowed || !reasons.is_empty());
        let approved_answers = if could_ask && self.policies.reads_approval(&tool.id) {
            Some(self.policies.answers(&request, true))
        } else {
            None
        };

        // A call that would be denied even with approval asks nobody, and is told the reason that
        // would remain.
        let last = approved_answers.as_ref().unwrap_or(&answers);
        let (denied, mut policies) = Answer::combine(last);
        let verdict = if let Some(denied) = denied {
            let [user_answer, _] = last;
            Verdict::Deny(denial(tool, user_answer, &last[denied]))
        } else if !is_allowed {
            policies = changed_by_approval(&answers, last);
            reasons.extend(policies.iter().cloned());
            Verdict::Ask(reasons)
        } else if !reasons.is_empty() {
            Verdict::Ask(reasons)
        } else {
            Verdict::Allow
        };
        let cause = last.iter().find_map(Answer::error_kind).unwrap_or_default();
        Judgement {
            verdict,
            policies,
            cause,
            answers: Some(answers),
            approved_answers,
            derived: request.derived,
            history,
        }
    }

    /// The user's answer and the agent's, with `context.approved` as given. `None` for a call that
    /// does not get as far as Cedar.
    pub(super) fn answers(
        &self,
        input: &PolicyInput<'_>,
        seen: &Seen,
        approved: bool,
    ) -> Option<[Answer<'_>; 2]> {
        let Question { mut request, histories, .. } = self.prepare(input).ok()?;
        request.add_history(&histories, seen).ok()?;
        Some(self.policies.answers(&request, approved))
    }

    /// Checks the tool, the scope and the arguments, before any policy runs.
    fn admit<'a>(&self, input: &PolicyInput<'a>) -> Result<(&Arc<Tool>, &'a Json), Problem> {
        let tool = self.tool(input.tool).ok_or_else(|| self.unknown_tool(input))?;
        // The agent's registration may have shrunk since the token was made.
        let is_registered = self.agents.get(input.agent).is_some_and(|agent| agent.reaches(tool));
        if !input.scopes.contains(&tool.scope) || !is_registered {
            let name = visible(&tool.name);
            let scope = quote(&tool.scope);
            let detail = format!(
                "{name} needs the scope {scope}, which was not delegated. \
                 Ask the user for a wider delegation."
            );
            return Err(ProblemType::InsufficientScope.because(detail));
        }
        let defaults = tool.input.may_have_defaults().then(|| self.arguments(&tool.id)).flatten();
        Ok((tool, input.arguments.check(tool, defaults)?))
    }

    fn unknown_tool(&self, input: &PolicyInput<'_>) -> Problem {
        let ToolId { backend, name } = ToolId::parse(input.tool);
        let within_scope = self
            .tools()
            .filter(|tool| tool.backend == backend && input.scopes.contains(&tool.scope));
        let advice = match nearest(name, within_scope.map(|tool| tool.name.as_str())) {
            Some(meant) => format!("Did you mean {}?", quote(meant)),
            None => "Use one of the tools that you were given.".to_owned(),
        };
        ProblemType::UnknownTool
            .because(format!("This backend has no tool {}. {advice}", quote(name)))
    }
}

fn deny_unanswerable(tool: &Tool, why: Unanswerable) -> Judgement<'static> {
    match why {
        Unanswerable::Arguments(errors) => Problem::invalid_arguments(errors).into(),
        Unanswerable::ResourceNotSupplied => Judgement {
            cause: "nobody supplied the resource",
            ..user_not_permitted(tool, "").into()
        },
        Unanswerable::Broken => {
            Judgement { cause: "the request could not be built", ..policy_error().into() }
        }
    }
}

fn denial(tool: &Tool, user: &Answer<'_>, denied: &Answer<'_>) -> Problem {
    if !denied.errors.is_empty() {
        return policy_error();
    }

    // To someone with no business here, a reason would give away the state of the resource.
    let may_know = user.matched.iter().any(|policy| policy.is_permit());
    let reasons = if may_know { forbid_reasons(denied) } else { String::new() };
    if user.allows() {
        let name = visible(&tool.name);
        let detail = format!(
            "The user may make this call of {name}, but this agent may not.{reasons} \
             Ask the user to do it, or how to go on."
        );
        ProblemType::AgentNotPermitted.because(detail)
    } else {
        user_not_permitted(tool, &reasons)
    }
}

/// The distinct `@reason`s of the forbids that matched, each after a space.
fn forbid_reasons(denied: &Answer<'_>) -> String {
    let forbids = denied.deciding();
    let reasons: BTreeSet<&str> =
        forbids.iter().filter_map(|policy| policy.reason.as_deref()).collect();
    reasons.into_iter().map(|reason| format!(" {reason}")).collect()
}

/// The ids of the policies that match only with approval, or only without it.
fn changed_by_approval(without: &[Answer<'_>; 2], with: &[Answer<'_>; 2]) -> Vec<String> {
    let mut changed = BTreeSet::new();
    for (without, with) in without.iter().zip(with) {
        for id in matched_ids(without).symmetric_difference(&matched_ids(with)) {
            changed.insert((*id).to_owned());
        }
    }
    changed.into_iter().collect()
}

fn matched_ids<'a>(answer: &Answer<'a>) -> BTreeSet<&'a str> {
    answer.matched.iter().map(|policy| policy.id.as_str()).collect()
}

fn user_not_permitted(tool: &Tool, reasons: &str) -> Problem {
    let name = visible(&tool.name);
    let detail = format!(
        "The user may not make this call of {name}, or what it names does not exist.{reasons} \
         Tell the user, and ask how to go on."
    );
    ProblemType::UserNotPermitted.because(detail)
}

fn policy_error() -> Problem {
    let detail = "A policy could not be evaluated for this call, so it was refused. \
                  Tell the user; an operator can look it up by `instance`.";
    ProblemType::PolicyError.because(detail)
}
