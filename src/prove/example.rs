//! A real request, which is put to a bundle through the server's own code.

use std::collections::BTreeSet;

use super::permissions::scopes_of;
use crate::{
    bundle::{ArgumentLimits, Arguments, Bundle, Condition, PolicyInput, Verdict},
    history::{Seen, Totals},
    json::{Json, Object},
    model::{Labels, Risk, Time, User},
    policy::{Answer, ApprovalQuestion},
};

/// A tool call, a delegation or an approval. Each uses only its own fields.
#[derive(Clone, Debug, Default)]
pub struct Example {
    pub user: User,
    pub agent: String,
    /// `None` if no policy reads it.
    pub now: Option<Time>,

    pub tool: String,
    pub arguments: Object,
    pub entities: Vec<Json>,
    pub exposure: Labels,
    /// Each history's totals, by its name.
    pub history: Object,
    pub is_repeat: bool,

    pub scopes: BTreeSet<String>,
    pub handed_by: Option<String>,

    pub approver: User,
    pub reasons: Vec<String>,
    /// `None` if no policy on `approve` reads it.
    pub approval_time: Option<Time>,
}

/// A verdict, with what a comparison needs of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// With the problem's name.
    Deny(&'static str),
    Ask {
        reasons: Vec<String>,
        people: usize,
    },
    Allow,
}

impl Outcome {
    pub fn is_possible(&self) -> bool {
        !matches!(self, Self::Deny(_))
    }

    /// As a test's `expect` has it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Deny(problem) => problem,
            Self::Ask { .. } => "approval-required",
            Self::Allow => "allow",
        }
    }
}

impl Example {
    pub fn arguments_json(&self) -> Json {
        Json::Object(self.arguments.clone())
    }

    /// The verdict on the call, from a token that has the tool's scope.
    pub fn judge(&self, bundle: &Bundle) -> Outcome {
        let verdict = self.with_input(bundle, |input, seen| bundle.judge(input, seen).verdict);
        match verdict {
            None => Outcome::Deny("unreadable facts"),
            Some(Verdict::Deny(problem)) => Outcome::Deny(problem.kind.name()),
            Some(Verdict::Allow) => Outcome::Allow,
            Some(Verdict::Ask(reasons)) => {
                Outcome::Ask { people: bundle.approvers_needed(&self.tool, &reasons), reasons }
            }
        }
    }

    /// `None` if the condition cannot be evaluated for the call.
    pub fn meets(&self, condition: &Condition, approved: bool) -> Option<bool> {
        self.with_input(condition.as_bundle(), |input, seen| {
            condition.is_met(input, seen, approved)
        })?
    }

    pub fn may_delegate(&self, bundle: &Bundle) -> bool {
        let has_scopes = bundle.agents.get(&self.agent).is_some_and(|agent| {
            self.scopes.iter().all(|scope| scopes_of(agent).any(|own| own == scope))
        });
        let handed_by = self.handed_by.as_deref();
        let now = self.now.unwrap_or_default();
        let answers =
            bundle.policies.about_delegation(&self.user, handed_by, &self.agent, &self.scopes, now);
        has_scopes
            && handed_by
                .is_none_or(|agent| agent != self.agent && bundle.agents.contains_key(agent))
            && answers.is_ok_and(|answers| answers.iter().all(Answer::allows))
    }

    pub fn may_approve(&self, bundle: &Bundle, risk: Risk, reasons: &[String]) -> bool {
        let Self { user, agent, tool, .. } = self;
        let derived = &bundle.derive_for_approvers(tool, &self.arguments_json(), &user.id);
        let call = ApprovalQuestion { id: "test", user, agent, tool, risk, reasons, derived };
        let now = self.approval_time.unwrap_or_default();
        bundle.permits_approver(&self.approver, &call, now).is_some()
    }

    /// `None` if the bundle refuses the facts.
    fn with_input<T>(
        &self,
        bundle: &Bundle,
        ask: impl FnOnce(&PolicyInput<'_>, &Seen) -> T,
    ) -> Option<T> {
        let limits = ArgumentLimits::default();
        let tool = bundle.tool(&self.tool);
        let facts = match tool.and_then(|tool| bundle.backends().get(&tool.backend)) {
            Some(backend) => {
                let text = Json::Array(self.entities.clone()).to_string();
                bundle.policies.facts(backend, &text, limits.depth).ok()?
            }
            None => Default::default(),
        };
        let mut seen = Seen { is_repeat: self.is_repeat, ..Seen::default() };
        for (name, totals) in &self.history {
            seen.add(name, Totals::from_json(totals).ok()?);
        }
        let input = PolicyInput {
            user: &self.user,
            agent: &self.agent,
            scopes: &tool.map(|tool| tool.scope.clone()).into_iter().collect(),
            tool: &self.tool,
            arguments: &Arguments::parse(&self.arguments_json().to_string(), limits),
            facts: &facts,
            exposure: self.exposure,
            now: self.now.unwrap_or_default(),
        };
        Some(ask(&input, &seen))
    }
}
