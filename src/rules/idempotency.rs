//! Idempotency records, and what one says to a repeated call.

use serde::{Deserialize, Serialize};

use super::{approval::UsedApproval, spending::Spent};
use crate::{
    history::{Mark, Progress},
    model::{AuditEntry, Duration, Labels, Problem, ProblemType, Time},
};

pub const MAX_KEY_CHARS: usize = 255;
const GIVEN: &str = "key:";
const LATEST: &str = "latest:";

/// What finds a record: an idempotency key, within one backend and user.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordKey {
    pub backend: String,
    pub user: String,
    /// Marked as the caller's key or as an attempt's id, so that neither can pose as the other.
    pub key: String,
}

impl RecordKey {
    pub fn given(backend: &str, user: &str, key: &str) -> Self {
        Self { backend: backend.to_owned(), user: user.to_owned(), key: format!("{GIVEN}{key}") }
    }

    /// For a repeatable call without a key, which is its own attempt and nothing more.
    pub fn of_attempt(backend: &str, user: &str, attempt_id: &str) -> Self {
        Self {
            backend: backend.to_owned(),
            user: user.to_owned(),
            key: format!("attempt:{attempt_id}"),
        }
    }

    /// For a call through the gateway without a key. It finds the agent's latest equal call, until
    /// that is retired.
    pub fn of_latest(backend: &str, user: &str, agent: &str, fingerprint: &str) -> Self {
        let key = format!("{LATEST}{agent}:{fingerprint}");
        Self { backend: backend.to_owned(), user: user.to_owned(), key }
    }

    pub fn is_latest(&self) -> bool {
        self.key.starts_with(LATEST)
    }

    /// The key as the caller sent it, if it sent one.
    pub fn as_given(&self) -> Option<&str> {
        self.key.strip_prefix(GIVEN)
    }

    /// The key of one of this record's attempts.
    pub fn attempt(&self, id: &str) -> AttemptKey {
        AttemptKey { backend: self.backend.clone(), id: id.to_owned() }
    }
}

/// What finds an attempt. An attempt belongs to its backend alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AttemptKey {
    pub backend: String,
    pub id: String,
}

/// How an attempt ended, as its backend or an operator reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed,
    NotExecuted,
    Unknown,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::NotExecuted => "not-executed",
            Self::Unknown => "unknown",
        }
    }
}

/// A state-changing call, with the tool's grade as it was then. Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdempotencyRecord {
    pub key: RecordKey,
    /// The agent that made it.
    pub agent: String,
    /// The chain of agents, if that was a sub-agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actors: Vec<String>,
    pub delegation_id: String,
    pub tool: String,
    pub fingerprint: String,
    pub scope: String,
    pub labels: Labels,
    pub repeatable: bool,
    pub lease: Duration,

    pub attempt_id: String,
    pub decision_id: String,
    pub started: Time,
    /// Zero once the outcome was reported as unknown, so that no change of the clock revives it.
    pub lease_end: Time,
    /// An earlier attempt may have had the effect.
    pub taken_over: bool,
    pub spent: Vec<Spent>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Mark>,
    pub approval: Option<UsedApproval>,
    pub settlement: Option<Settlement>,
}

/// The final outcome of a call that ran. Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub outcome: Outcome,
    pub at: Time,
    /// Tells a repeated report from a contradicting one, even where the result was dropped.
    pub result_hash: String,
    /// The hash of the schema that the result was held to when it was reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<String>,
    /// `None` if it was too large, or is damaged. Engines keep it apart, as bytes.
    #[serde(skip)]
    pub result: Option<String>,
}

/// How a record answers a call with its key.
pub enum RecordStatus<'a> {
    /// The key was used with another tool or other arguments.
    OtherCall,
    Settled(&'a Settlement),
    Running,
    Unknown,
}

impl IdempotencyRecord {
    pub fn status(&self, fingerprint: &str, now: Time) -> RecordStatus<'_> {
        match &self.settlement {
            _ if self.fingerprint != fingerprint => RecordStatus::OtherCall,
            Some(settlement) => RecordStatus::Settled(settlement),
            None if self.is_running(now) => RecordStatus::Running,
            None => RecordStatus::Unknown,
        }
    }

    pub fn is_running(&self, now: Time) -> bool {
        self.settlement.is_none() && now < self.lease_end
    }

    /// How its histories count it.
    pub fn progress(&self) -> Progress {
        match self.settlement.as_ref().map(|settlement| settlement.outcome) {
            None => Progress::Running,
            Some(Outcome::Succeeded) => Progress::Succeeded,
            Some(_) => Progress::Failed,
        }
    }

    /// An entry about this call's latest attempt.
    pub fn described_in(&self, entry: AuditEntry) -> AuditEntry {
        AuditEntry {
            user: self.key.user.clone(),
            agent: self.agent.clone(),
            actors: self.actors.clone(),
            delegation_id: self.delegation_id.clone(),
            tool: self.tool.clone(),
            fingerprint: self.fingerprint.clone(),
            decision_id: self.decision_id.clone(),
            attempt_id: self.attempt_id.clone(),
            ..entry
        }
    }

    /// The size of the result that it keeps.
    pub fn result_bytes(&self) -> usize {
        self.settlement.as_ref().and_then(|it| it.result.as_ref()).map_or(0, String::len)
    }

    pub fn mark_unknown(&mut self) {
        self.lease_end = Time(0);
    }
}

pub fn check_key(key: &str) -> Result<(), Problem> {
    let why = match key.chars().take(MAX_KEY_CHARS + 1).count() {
        0 => "This tool changes state, so the call needs an idempotency key",
        1..=MAX_KEY_CHARS => return Ok(()),
        _ => "The idempotency key is too long",
    };
    let advice = "The runtime must send one of 1 to 255 characters, made from the task and step.";
    Err(ProblemType::IdempotencyKeyRequired.because(format!("{why}. {advice}")))
}

pub fn key_reused() -> Problem {
    ProblemType::IdempotencyKeyReused.because(
        "This idempotency key was used for a call with another tool or other arguments. \
         Repeat that call exactly, or use a new key for a new action.",
    )
}

pub fn in_progress(record: &IdempotencyRecord, now: Time) -> Problem {
    let detail = "An earlier attempt at this call is still running. \
                  Repeat the same call shortly to get its result.";
    let wait = (record.lease_end - now).min(Duration::seconds(1));
    ProblemType::InProgress.because(detail).retry_after(wait)
}

pub fn outcome_unknown() -> Problem {
    ProblemType::OutcomeUnknown.because(
        "An earlier attempt at this call did not report its outcome. \
         Check whether it took effect before doing anything else; \
         do not repeat it under a new key.",
    )
}

pub fn result_dropped() -> Problem {
    ProblemType::ResultDropped.because(
        "The call ran, but its result was not kept: it was above the size limit \
         (limits.result_bytes), or was damaged in storage. \
         Look the result up; do not repeat the call under a new key.",
    )
}
