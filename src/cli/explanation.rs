//! A bundle's answer to a test case, in the form that `test` and `explain` print.

use serde::Serialize;

use super::output::{Output, Tone};
use crate::{
    bundle::{Judgement, Verdict},
    derived::Derived,
    json::Object,
    model::text::visible,
    policy::Answer,
};

pub const ALLOW: &str = "allow";
pub const DENY: &str = "deny";

/// A bundle's verdict on a test case, and the policies that led to it.
#[derive(Default, Serialize)]
pub struct Explanation {
    /// `allow`, `deny` (for `delegate` and `approve`), or a problem's name.
    pub verdict: &'static str,
    /// What the agent would be told.
    pub detail: String,
    pub cause: &'static str,
    /// An approval's reasons.
    pub reasons: Vec<String>,
    pub decided_by: Vec<String>,
    pub answers: Vec<PartyAnswer>,
    /// The derived values that policies read.
    #[serde(skip_serializing_if = "Object::is_empty")]
    pub derived: Object,
    /// The histories that policies read.
    #[serde(skip_serializing_if = "Object::is_empty")]
    pub history: Object,
}

/// A user, agent or approver that the policies are asked about.
#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub role: &'static str,
    pub name: &'a str,
}

/// The policies' answer for one party.
#[derive(Serialize)]
pub struct PartyAnswer {
    party: &'static str,
    name: String,
    /// Whether the policies were asked with `context.approved` true.
    approved: bool,
    allowed: bool,
    policies: Vec<MatchedPolicy>,
}

/// A policy that matched, or that failed to evaluate.
#[derive(Serialize)]
struct MatchedPolicy {
    id: String,
    effect: &'static str,
    /// Its file and line.
    #[serde(rename = "place")]
    location: String,
    error: Option<String>,
}

impl Explanation {
    /// Explains a question that every one of `parties` must be allowed, from their answers.
    pub fn of(answers: &[Answer<'_>], parties: &[Party<'_>]) -> Self {
        let (denied, decided_by) = Answer::combine(answers);
        let verdict = if denied.is_some() { DENY } else { ALLOW };
        let mut explanation = Self { verdict, decided_by, ..Self::default() };
        explanation.add_answers(answers, parties, false);
        explanation
    }

    /// Explains the bundle's judgement of a tool call.
    pub fn of_call(judgement: Judgement<'_>, user: &str, agent: &str, is_approved: bool) -> Self {
        let parties = [Party { role: "user", name: user }, Party { role: "agent", name: agent }];
        let mut explanation = Self {
            verdict: judgement.verdict.name(),
            cause: judgement.cause,
            decided_by: judgement.policies,
            derived: Derived::by_name(&judgement.derived, |it| it.to_json(true)),
            history: judgement.history.map(|it| it.values).unwrap_or_default(),
            ..Self::default()
        };
        if let Some(answers) = &judgement.answers {
            explanation.add_answers(answers, &parties, false);
        }
        if let Some(answers) = &judgement.approved_answers {
            explanation.add_answers(answers, &parties, true);
        }
        match judgement.verdict {
            Verdict::Allow => {}
            Verdict::Deny(problem) => explanation.detail = problem.detail,
            Verdict::Ask(_) if is_approved => explanation.verdict = ALLOW,
            Verdict::Ask(reasons) => explanation.reasons = reasons,
        }
        explanation
    }

    /// Adds each party's answer. `approved` is the `context.approved` that they were asked with.
    pub fn add_answers(&mut self, answers: &[Answer<'_>], parties: &[Party<'_>], approved: bool) {
        for (answer, party) in answers.iter().zip(parties) {
            self.answers.push(PartyAnswer::of(answer, *party, approved));
        }
    }

    /// The ids of the policies that matched or failed, for any party.
    pub fn matched_ids(&self) -> impl Iterator<Item = &str> {
        self.answers.iter().flat_map(|answer| &answer.policies).map(|policy| policy.id.as_str())
    }

    /// The text to print: each party's answer with its policies, then what follows from them.
    pub fn lines(&self, out: &Output) -> Vec<String> {
        let mut lines = Vec::new();
        for (member, values) in [("derived", &self.derived), ("history", &self.history)] {
            lines
                .extend(values.iter().map(|(name, it)| visible(&format!("{member}.{name}: {it}"))));
        }
        for answer in &self.answers {
            lines.push(answer.line(out));
            lines.extend(answer.policies.iter().map(|policy| policy.line(out)));
        }
        let conclusions = [
            ("decided by", self.decided_by.join(", ")),
            ("approval reasons", self.reasons.join(", ")),
            ("cause", self.cause.to_owned()),
            ("the agent is told", self.detail.clone()),
        ];
        for (name, text) in conclusions {
            if !text.is_empty() {
                lines.push(format!("{name}: {}", visible(&text)));
            }
        }
        lines
    }
}

impl PartyAnswer {
    fn of(answer: &Answer<'_>, party: Party<'_>, approved: bool) -> Self {
        let matched = answer.matched.iter().map(|policy| (policy, None));
        let failed = answer.errors.iter().map(|(policy, error)| (policy, Some(error.to_string())));
        let mut policies = Vec::new();
        for (policy, error) in matched.chain(failed) {
            policies.push(MatchedPolicy {
                id: policy.id.clone(),
                effect: if policy.is_permit() { "permit" } else { "forbid" },
                location: format!("{}:{}", policy.file, policy.line),
                error,
            });
        }
        Self {
            party: party.role,
            name: party.name.to_owned(),
            approved,
            allowed: answer.allows(),
            policies,
        }
    }

    fn line(&self, out: &Output) -> String {
        let when = if self.approved { ", once approved" } else { "" };
        let verdict = if self.allowed {
            out.paint(Tone::Good, "allowed")
        } else {
            out.paint(Tone::Bad, "denied")
        };
        let why = if self.policies.is_empty() { ", as no permit matched" } else { "" };
        format!("{} {}{when}: {verdict}{why}", self.party, visible(&self.name))
    }
}

impl MatchedPolicy {
    fn line(&self, out: &Output) -> String {
        let location = out.paint(Tone::Faint, &format!("({})", visible(&self.location)));
        let failure = match &self.error {
            Some(error) => format!(" failed: {}", visible(error)),
            None => String::new(),
        };
        format!("  {} {} {location}{failure}", self.effect, visible(&self.id))
    }
}
