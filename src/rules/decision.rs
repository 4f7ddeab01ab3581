//! The decision on a tool call, as a typed value, and the audit entry that is made from it.

use std::sync::Arc;

use super::idempotency::{self, Outcome};
use crate::{
    derived::Derived,
    history::LoggedHistory,
    json::Json,
    model::{AuditEntry, Event, Labels, Problem, ProblemType, Time, TokenClaims},
};

/// What a backend is told about a tool call.
#[derive(Debug)]
pub enum Decision {
    /// Run it. A read has no lease.
    Allow(Option<Lease>),
    Deny(Problem),
    /// It ran before. `result` is `None` if it was too large to keep, or is damaged.
    Replay {
        outcome: Outcome,
        result: Option<String>,
        /// As in [`idempotency::Settlement`].
        output_schema: Option<String>,
    },
    InProgress(Problem),
    OutcomeUnknown {
        attempt_id: String,
    },
    ApprovalRequired(Problem),
}

/// The time that an attempt has to report its outcome.
#[derive(Debug)]
pub struct Lease {
    pub attempt_id: String,
    pub end: Time,
}

impl Decision {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Allow(_) => "allow",
            Self::Deny(_) => "deny",
            Self::Replay { .. } => "replay",
            Self::InProgress(_) => "in-progress",
            Self::OutcomeUnknown { .. } => "outcome-unknown",
            Self::ApprovalRequired(_) => "approval-required",
        }
    }

    /// What the model is told, unless the call may run or has a result.
    pub fn problem(&self) -> Option<Problem> {
        match self {
            Self::Allow(_) | Self::Replay { result: Some(_), .. } => None,
            Self::Deny(problem) | Self::InProgress(problem) | Self::ApprovalRequired(problem) => {
                Some(problem.clone())
            }
            Self::Replay { result: None, .. } => Some(idempotency::result_dropped()),
            Self::OutcomeUnknown { .. } => Some(idempotency::outcome_unknown()),
        }
    }

    /// Whether it comes from an earlier attempt's record, whatever the bundle says now.
    pub fn is_from_record(&self) -> bool {
        matches!(self, Self::Replay { .. } | Self::InProgress(_) | Self::OutcomeUnknown { .. })
    }
}

impl From<Problem> for Decision {
    fn from(problem: Problem) -> Self {
        Self::Deny(problem)
    }
}

/// A decision, with why it was made and what it touched.
#[derive(Debug)]
pub struct DecidedCall {
    pub decision: Decision,
    pub time: Time,
    pub grounds: Grounds,
    pub references: References,
    /// What would have stopped it, if it is allowed only because its backend observes.
    pub observed: Option<ProblemType>,
    pub exposure_before: Labels,
    pub exposure_after: Labels,
}

/// How far a call got before stored state had a say, and what was found there.
#[derive(Clone, Debug)]
pub enum Grounds {
    /// Its token was refused, for this cause.
    RefusedToken(Box<str>),
    /// The backend's facts could not be read, so the bundle was not asked.
    UnreadableFacts,
    /// Its histories could not be read, or have not been yet, so the bundle has given no answer.
    Unanswered,
    Judged {
        /// `allow`, or a problem's name.
        verdict: &'static str,
        /// The ids of the policies that decided.
        policies: Vec<String>,
        /// For the operator, where the problem does not tell the whole of it.
        cause: &'static str,
        derived: Vec<Derived>,
        history: Option<Box<LoggedHistory>>,
    },
}

/// The stored rows that a decision used or made.
#[derive(Debug, Default)]
pub struct References {
    pub attempt_id: Option<String>,
    pub approval_id: Option<String>,
    /// Whether that approval is a standing one.
    pub is_standing: bool,
    /// The decision that began the call which this one repeats.
    pub earlier_decision_id: Option<String>,
}

impl DecidedCall {
    /// A denial that touches no stored state.
    pub fn denied(problem: Problem, grounds: Grounds, exposure: Labels, time: Time) -> Self {
        Self {
            decision: Decision::Deny(problem),
            time,
            grounds,
            references: References::default(),
            observed: None,
            exposure_before: exposure,
            exposure_after: exposure,
        }
    }
}

/// What the log and traces may say of a call. Nothing is decided from it.
#[derive(Clone, Debug, Default)]
pub struct CallDescription {
    pub decision_id: String,
    pub trace_id: String,
    pub bundle_hash: String,
    pub tool_id: String,
    pub tool_call_id: String,
    /// `None` unless perpro signed the token.
    pub claims: Option<Arc<TokenClaims>>,
    pub had_facts: bool,
    pub arguments: LoggedArguments,
}

/// As much of a call's arguments as the tool's `log_arguments` allows.
#[derive(Clone, Debug, Default)]
pub struct LoggedArguments {
    pub fingerprint: String,
    /// As text, since a call may wait for the ledger with it.
    pub values_json: Option<String>,
    /// Whether that lacks some that were too long for the log.
    pub is_cut: bool,
    /// The names of the rest. `*` stands for any that the schema does not name.
    pub withheld: Vec<String>,
    /// The hash of the schema that withheld arguments were checked against.
    pub schema_hash: String,
}

impl CallDescription {
    /// The audit entry of the decision on this call.
    pub fn into_entry(self, decided: &DecidedCall) -> AuditEntry {
        let References { attempt_id, approval_id, is_standing, earlier_decision_id } =
            &decided.references;
        let mut entry = self.into_undecided_entry(decided.exposure_before, decided.time);
        entry.event = Event::Decision;
        entry.result = decided.decision.name().to_owned();
        entry.attempt_id = attempt_id.clone().unwrap_or_default();
        entry.approval_id = approval_id.clone().unwrap_or_default();
        entry.standing = *is_standing;
        entry.observed = decided.observed.map_or("", ProblemType::name).to_owned();
        entry.decision_id = earlier_decision_id.clone().unwrap_or_default();
        if let Some(problem) = decided.decision.problem() {
            entry.note_problem(&problem);
        }
        match &decided.grounds {
            Grounds::RefusedToken(cause) => entry.cause = cause.to_string(),
            Grounds::UnreadableFacts | Grounds::Unanswered => {}
            Grounds::Judged { verdict, policies, cause, derived, history } => {
                entry.verdict = (*verdict).to_owned();
                entry.policies = policies.clone();
                entry.cause = (*cause).to_owned();
                entry.derived = Derived::by_name(derived, Derived::to_logged_json);
                if let Some(history) = history {
                    entry.history = history.for_log();
                    entry.history_hashes = history.hashes.clone();
                    entry.repeat = history.is_repeat;
                }
            }
        }
        entry
    }

    /// An entry that describes the call, and says nothing yet of what came of it.
    pub fn into_undecided_entry(self, exposure: Labels, time: Time) -> AuditEntry {
        let parse = |text: String| Json::parse(&text, 2 * Json::DEFAULT_DEPTH).ok();
        let mut entry = AuditEntry {
            id: self.decision_id,
            time,
            trace_id: self.trace_id,
            bundle: self.bundle_hash,
            tool: self.tool_id,
            tool_call_id: self.tool_call_id,
            had_facts: self.had_facts,
            fingerprint: self.arguments.fingerprint,
            arguments: self.arguments.values_json.and_then(parse),
            withheld: self.arguments.withheld,
            schema: self.arguments.schema_hash,
            exposure,
            ..AuditEntry::default()
        };
        if self.arguments.is_cut {
            entry.cut.insert("arguments".into());
        }
        if let Some(claims) = &self.claims {
            entry.name_parties(claims);
        }
        entry
    }
}
