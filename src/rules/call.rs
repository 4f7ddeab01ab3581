//! Deciding a tool call: its own record, pauses, the bundle's verdict, limits, budgets, histories
//! and approval.
//!
//! Every call goes through [`Steps`]. One that reads and changes nothing stored does so in memory,
//! and any other in a ledger transaction.

use super::{
    Change, Lock, Owner, Read, Rows, Rule,
    approval::UsedApproval,
    approval_request::{self, ApprovalContext, ApprovalRequest, Consent},
    attempt::{Attempt, AttemptEnd},
    decision::{CallDescription, DecidedCall, Decision, Lease, References},
    exposure::ExposingCall,
    idempotency::{self, IdempotencyRecord, RecordStatus},
    judged_call::{Idempotency, JudgedCall, Permitted},
    limits, revocation,
    task::TaskCall,
};
use crate::model::{Duration, Labels, NO_SCOPE, Problem, ProblemType, Time, text::quote};

impl JudgedCall {
    /// Decides without the ledger. Gives the call back if it reads or would change anything stored.
    pub fn decide_in_memory(self: Box<Self>, now: Time) -> Result<DecidedCall, Box<Self>> {
        if !self.reads().is_empty() {
            return Err(self);
        }
        let delegation =
            DelegationState { exposure: self.exposure, exposed_by: &[], ends: self.claims.expires };
        let mut changes = Vec::new();
        let effects = Steps::run(&self, delegation, &mut Rows::default(), now, &mut changes);
        if !changes.is_empty() {
            return Err(self);
        }
        Ok(self.conclude(effects, delegation.exposure, now))
    }

    fn conclude(self, effects: Effects, exposure_before: Labels, now: Time) -> DecidedCall {
        let is_allowed = matches!(effects.decision, Decision::Allow(_));
        let observation = self.observation.filter(|_| is_allowed);
        DecidedCall {
            decision: effects.decision,
            time: now,
            grounds: self.grounds,
            references: effects.references,
            observed: observation.and_then(|it| it.problem(effects.over_budget)),
            exposure_before,
            exposure_after: effects.exposure,
        }
    }
}

/// Decides a call in the ledger, and logs the decision in the same transaction.
pub struct Decide {
    pub call: Box<JudgedCall>,
    pub description: CallDescription,
}

/// The delegation's exposure is not the one that the call was judged with. Judge it again with
/// this.
pub struct ExposureChanged(pub Labels);

impl Rule for Decide {
    type Reply = Result<DecidedCall, ExposureChanged>;

    fn locks(&self) -> Vec<Lock> {
        let call = &self.call;
        let mut locks = vec![Lock::User(Owner::Id(call.claims.user.id.clone()))];
        locks.extend(call.chosen_attempt().map(Lock::Attempt));
        locks.extend(call.histories.locks());
        if call.could_ask() {
            locks.extend(revocation::subjects(&call.claims).into_iter().map(Lock::NotRevoked));
        }
        locks
    }

    fn reads(&self) -> Vec<Read> {
        let mut reads = self.call.reads();
        reads.push(Read::Delegation(self.call.claims.delegation_id.clone()));
        reads
    }

    fn further_reads(&mut self, rows: &Rows, now: Time) -> Vec<Read> {
        let Some(pending) = self.call.pending.take() else { return Vec::new() };
        self.call.answer(*pending, rows, now);
        self.call.approval_reads()
    }

    fn decide(self, mut rows: Rows, now: Time, changes: &mut Vec<Change>) -> Self::Reply {
        let Self { call, description } = self;
        let decided = match rows.delegation.take() {
            None => DecidedCall::denied(delegation_missing(), call.grounds, call.exposure, now),
            Some(stored) if call.depends_on_exposure && stored.exposure != call.exposure => {
                return Err(ExposureChanged(stored.exposure));
            }
            Some(stored) => {
                let delegation = DelegationState {
                    exposure: stored.exposure,
                    exposed_by: &stored.exposed_by,
                    ends: stored.ends,
                };
                let effects = Steps::run(&call, delegation, &mut rows, now, changes);
                if effects.is_news(&call, changes) {
                    changes.push(Change::AddTaskCall(TaskCall {
                        delegation_id: stored.id,
                        decision_id: call.decision_id.clone(),
                        fingerprint: description.arguments.fingerprint.clone(),
                        time: now,
                    }));
                }
                call.conclude(effects, delegation.exposure, now)
            }
        };
        changes.push(Change::Log(Box::new(description.into_entry(&decided))));
        Ok(decided)
    }
}

/// What a decision needs to know of its delegation.
#[derive(Clone, Copy)]
struct DelegationState<'a> {
    exposure: Labels,
    exposed_by: &'a [ExposingCall],
    ends: Time,
}

/// What the steps come to.
struct Effects {
    decision: Decision,
    references: References,
    /// The delegation's exposure after the call.
    exposure: Labels,
    /// What a budget would have said, had the backend not only observed.
    over_budget: Option<ProblemType>,
}

impl Effects {
    /// Whether the task's user would count it as something that the agent did or tried: a call that
    /// changes state or needs approval, and is no mere repeat of one.
    fn is_news(&self, call: &JudgedCall, changes: &[Change]) -> bool {
        let has_approval = self.references.approval_id.is_some();
        let has_begun = |change: &Change| {
            matches!(
                change,
                Change::AddRecord(_) | Change::UpdateRecord { .. } | Change::AddApproval(_)
            )
        };
        match self.decision {
            Decision::Deny(_) => call.idempotency.is_some() && !has_approval,
            Decision::Allow(None) => has_approval,
            _ => changes.iter().any(has_begun),
        }
    }
}

/// The checks of one call, in the order in which their problems are reported.
struct Steps<'a> {
    call: &'a JudgedCall,
    delegation: DelegationState<'a>,
    rows: &'a mut Rows,
    now: Time,
    references: References,
    over_budget: Option<ProblemType>,
    changes: &'a mut Vec<Change>,
}

impl<'a> Steps<'a> {
    fn run(
        call: &'a JudgedCall,
        delegation: DelegationState<'a>,
        rows: &'a mut Rows,
        now: Time,
        changes: &'a mut Vec<Change>,
    ) -> Effects {
        let record = rows.awaited_record.take().map(|record| *record).or(rows.record.take());
        let permitted_tool = call.verdict.as_ref().ok().map(|it| it.tool.id.as_str());
        let recorded_tool = record.as_ref().map(|record| record.tool.clone());
        let mut labels = call.labels;
        let references = References::default();
        let mut steps =
            Self { call, delegation, rows, now, references, over_budget: None, changes };

        let checked = match record.zip(call.idempotency.as_ref()) {
            None => steps.begin(),
            Some((record, idempotency)) => {
                if record.fingerprint == idempotency.fingerprint {
                    labels = labels | record.labels;
                    steps.references.earlier_decision_id = Some(record.decision_id.clone());
                    steps.references.attempt_id = Some(record.attempt_id.clone());
                }
                steps.repeat(record, idempotency)
            }
        };
        let decision = checked.unwrap_or_else(|problem| match problem.kind {
            ProblemType::ApprovalRequired => Decision::ApprovalRequired(problem),
            _ => Decision::Deny(problem),
        });
        let exposure = steps.expose(&decision, labels, permitted_tool.or(recorded_tool.as_deref()));
        Effects { decision, references: steps.references, exposure, over_budget: steps.over_budget }
    }

    /// Decides a call that has no record.
    fn begin(&mut self) -> Result<Decision, Problem> {
        let call = self.call;
        if let Some(pause) = &call.pause {
            return Err(Problem::clone(pause));
        }
        let permitted = call.verdict.as_ref().map_err(Problem::clone)?;
        if self.rows.attempt.is_some() {
            return Err(attempt_id_taken());
        }
        let charges = permitted.charges.as_ref().map_err(Problem::clone)?;
        let spending = charges.check(&self.rows.meters, self.now);
        if call.observation.is_some() {
            charges.check_limits(&self.rows.meters, self.now)?;
            self.over_budget = spending.err().map(|problem| problem.kind);
        } else {
            spending?;
        }
        call.histories.check_room(&self.rows.histories, &call.claims, self.now)?;
        if let Some(idempotency) = &call.idempotency
            && self.rows.unknown_outcomes >= idempotency.max_unknown_outcomes
        {
            return Err(too_many_unsettled(idempotency.max_unknown_outcomes));
        }
        let approval = match &permitted.approval {
            Some(request) => self.use_approval(request)?,
            None => {
                self.check_not_rejected()?;
                None
            }
        };

        let meters = std::mem::take(&mut self.rows.meters);
        let spent = charges.spend(meters, self.now, self.delegation.ends, self.changes);
        let rows = std::mem::take(&mut self.rows.histories);
        let will_report = call.idempotency.is_some();
        let marks = call.histories.record(rows, &call.claims, will_report, self.now, self.changes);
        let Some(idempotency) = &call.idempotency else {
            return Ok(Decision::Allow(None));
        };
        let tool = &permitted.tool;
        let record = IdempotencyRecord {
            key: idempotency.key.clone(),
            agent: call.claims.agent().to_owned(),
            actors: call.claims.logged_actors(),
            delegation_id: call.claims.delegation_id.clone(),
            tool: tool.id.clone(),
            fingerprint: idempotency.fingerprint.clone(),
            scope: tool.scope.clone(),
            labels: tool.labels,
            repeatable: tool.repeatable,
            lease: tool.lease,
            attempt_id: idempotency.attempt_id().to_owned(),
            decision_id: call.decision_id.clone(),
            started: self.now,
            lease_end: self.now + tool.lease,
            taken_over: false,
            spent,
            marks,
            approval,
            settlement: None,
        };
        let decision = self.allow(&record);
        self.changes.push(Change::AddRecord(record));
        Ok(decision)
    }

    /// Decides a call whose key has a record.
    fn repeat(
        &mut self,
        record: IdempotencyRecord,
        idempotency: &Idempotency,
    ) -> Result<Decision, Problem> {
        let call = self.call;
        if record.agent != call.claims.agent() {
            // Another agent is told of the call only if it could have made it.
            let permitted = call.verdict.as_ref().map_err(Problem::clone)?;
            if let Some(denial) = call.observation.as_ref().and_then(|it| it.denial.as_ref()) {
                return Err(denial.clone());
            }
            permitted.charges.as_ref().map_err(Problem::clone)?;
        } else if record.scope != NO_SCOPE && !call.claims.scopes.contains(&record.scope) {
            return Err(lacks_scope_of(&record));
        } else if record.fingerprint == idempotency.fingerprint {
            limits::check_listed(&call.claims.limits, &record.tool)?;
        }
        let is_own_attempt = idempotency.chosen_attempt_id.as_ref() == Some(&record.attempt_id);
        match record.status(&idempotency.fingerprint, self.now) {
            RecordStatus::OtherCall if record.key.as_given().is_none() => Err(attempt_id_taken()),
            RecordStatus::OtherCall => Err(idempotency::key_reused()),
            RecordStatus::Settled(settled) => Ok(Decision::Replay {
                outcome: settled.outcome,
                result: settled.result.clone(),
                output_schema: settled.output_schema.clone(),
            }),
            RecordStatus::Running if is_own_attempt => Ok(self.allow(&record)),
            RecordStatus::Running => {
                Ok(Decision::InProgress(idempotency::in_progress(&record, self.now)))
            }
            RecordStatus::Unknown => match &call.verdict {
                Ok(permitted @ Permitted { charges: Ok(_), .. })
                    if record.repeatable && permitted.tool.repeatable && call.pause.is_none() =>
                {
                    self.take_over(record, idempotency, permitted)
                }
                // Not a denial, which would suggest that nothing has happened.
                _ => Ok(Decision::OutcomeUnknown { attempt_id: record.attempt_id }),
            },
        }
    }

    /// Starts a new attempt at a repeatable call. It spends nothing more, and asks nobody the same
    /// question again.
    fn take_over(
        &mut self,
        old: IdempotencyRecord,
        idempotency: &Idempotency,
        permitted: &Permitted,
    ) -> Result<Decision, Problem> {
        let attempt_id = match &self.rows.attempt {
            None => idempotency.attempt_id(),
            // An id names one attempt for good, so a call that brings the lapsed one's gets
            // another.
            Some(Attempt::Current(_)) if idempotency.attempt_id() == old.attempt_id => {
                &idempotency.fresh_attempt_id
            }
            Some(_) => return Err(attempt_id_taken()),
        };
        let approval = match (&permitted.approval, old.approval) {
            (Some(request), Some(held)) if request.is_covered_by(&held) => Some(held),
            (Some(request), _) => self.use_approval(request)?,
            (None, held) => {
                self.check_not_rejected()?;
                held
            }
        };
        let record = IdempotencyRecord {
            labels: old.labels | permitted.tool.labels,
            lease: permitted.tool.lease,
            attempt_id: attempt_id.to_owned(),
            decision_id: self.call.decision_id.clone(),
            started: self.now,
            lease_end: self.now + permitted.tool.lease,
            taken_over: true,
            approval,
            ..old
        };
        let decision = self.allow(&record);
        self.changes.push(Change::EndAttempt {
            key: record.key.attempt(&old.attempt_id),
            end: AttemptEnd::Replaced,
            at: self.now,
        });
        self.changes.push(Change::UpdateRecord { record, from_attempt: old.attempt_id });
        Ok(decision)
    }

    /// Returns the approval that the attempt is to hold, unless it is a standing one.
    fn use_approval(&mut self, request: &ApprovalRequest) -> Result<Option<UsedApproval>, Problem> {
        let claims = &self.call.claims;
        // A revocation ends the approvals that it finds, so none may open just after it.
        if self.rows.revocations.iter().any(|revocation| revocation.ends(claims.issued)) {
            return Err(revocation::token_revoked());
        }
        self.check_not_rejected()?;
        let context = ApprovalContext {
            claims,
            decision_id: &self.call.decision_id,
            now: self.now,
            delegation_end: self.delegation.ends,
        };
        match request.resolve(&context, self.rows, self.changes) {
            Ok(Consent::Once(used)) => {
                self.references.approval_id = Some(used.id.clone());
                Ok(Some(used))
            }
            Ok(Consent::Standing(id)) => {
                self.references.approval_id = Some(id);
                self.references.is_standing = true;
                Ok(None)
            }
            Err(problem) => {
                self.references.approval_id = problem.approval_id.clone();
                Err(problem)
            }
        }
    }

    fn check_not_rejected(&mut self) -> Result<(), Problem> {
        let JudgedCall { claims, idempotency, .. } = self.call;
        let Some(Idempotency { fingerprint, .. }) = idempotency else { return Ok(()) };
        let key = Idempotency::given_key(idempotency.as_ref());
        approval_request::check_not_rejected(claims, fingerprint, key, self.rows, self.now)
            .inspect_err(|problem| self.references.approval_id = problem.approval_id.clone())
    }

    fn allow(&mut self, record: &IdempotencyRecord) -> Decision {
        let attempt_id = record.attempt_id.clone();
        self.references.attempt_id = Some(attempt_id.clone());
        Decision::Allow(Some(Lease { attempt_id, end: record.lease_end }))
    }

    /// Adds the tool's labels to the delegation's exposure if the agent will see a result.
    fn expose(&mut self, decision: &Decision, labels: Labels, tool: Option<&str>) -> Labels {
        let before = self.delegation.exposure;
        let sees_result = matches!(decision, Decision::Allow(_) | Decision::Replay { .. });
        if !sees_result || before.covers(labels) {
            return before;
        }
        let after = before | labels;
        let delegation_id = self.call.claims.delegation_id.clone();
        let mut exposed_by = self.delegation.exposed_by.to_vec();
        exposed_by.push(ExposingCall {
            labels,
            tool: tool.unwrap_or_default().to_owned(),
            decision_id: self.call.decision_id.clone(),
            time: self.now,
        });
        self.changes.push(Change::SetExposure {
            delegation_id,
            from: before,
            to: after,
            exposed_by,
        });
        after
    }
}

fn delegation_missing() -> Problem {
    ProblemType::TokenRevoked.because("The token's delegation no longer exists.")
}

fn lacks_scope_of(record: &IdempotencyRecord) -> Problem {
    let scope = quote(&record.scope);
    ProblemType::InsufficientScope.because(format!(
        "This key's call was made with the scope {scope}, which this token lacks."
    ))
}

fn attempt_id_taken() -> Problem {
    ProblemType::AttemptConflict.because(
        "This attempt_id has been used or given up. Choose a new one for each handler run.",
    )
}

fn too_many_unsettled(limit: usize) -> Problem {
    let detail = format!(
        "{limit} of this user's calls to this backend have an unknown outcome \
         (limits.unsettled). Try again once an operator has settled them."
    );
    ProblemType::TooManyUnsettled.because(detail).retry_after(Duration::minutes(1))
}
