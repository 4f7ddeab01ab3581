//! A call's need of approval: using one, opening one, or saying where it stands.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Change, Read, Rows,
    approval::{
        Approval, ApprovalMetadata, ApprovalPayload, ApprovalState, Binding, EndCause, UsedApproval,
    },
    outbox::{Notice, NoticeSettings},
    revocation,
    standing::{StandingQuery, StandingTerms},
    verdict,
};
use crate::{
    derived::StoredValue,
    history::EarlierCalls,
    model::{Duration, Problem, ProblemType, Time, TokenClaims, Tool, User, text},
};

/// The server's settings for approvals.
#[derive(Clone, Copy)]
pub struct ApprovalSettings {
    pub ttl: Duration,
    pub max_per_delegation: usize,
    pub max_per_user: usize,
    pub notices: NoticeSettings,
}

/// What the bundle says of one call's approvers. It is asked within the transaction, since the
/// reasons may depend on a history, and a standing approval's approver is stored.
pub trait Approvers: Send {
    fn needed(&self, reasons: &[String]) -> usize;
    fn permit(&self, approver: &User, reasons: &[String], now: Time) -> bool;
}

/// A call's need of approval, with all that it would take to open one.
pub struct ApprovalRequest {
    pub binding: Binding,
    pub fresh_id: String,
    pub tool: Arc<Tool>,
    pub fingerprint: String,
    pub reasons: Vec<String>,
    pub earlier_calls: Option<EarlierCalls>,
    pub payload: ApprovalPayload,
    pub defaults_hash: String,
    pub derived: BTreeMap<String, StoredValue>,
    pub approvers: Box<dyn Approvers>,
    /// `None` if the tool allows no standing approval.
    pub standing: Option<StandingTerms>,
    pub settings: ApprovalSettings,
}

/// The decision that an approval is asked for in.
pub(super) struct ApprovalContext<'a> {
    pub claims: &'a TokenClaims,
    pub decision_id: &'a str,
    pub now: Time,
    pub delegation_end: Time,
}

/// What lets a held call run.
pub(super) enum Consent {
    Once(UsedApproval),
    /// By the id of the approval that it was given with. It is not used up, so no attempt holds it.
    Standing(String),
}

impl ApprovalRequest {
    /// Gives it other reasons. `key` is the call's idempotency key.
    pub fn set_reasons(&mut self, claims: &TokenClaims, key: &str, reasons: Vec<String>) {
        self.binding = Binding::new(claims, &self.fingerprint, key, &reasons);
        self.reasons = reasons;
    }

    pub(super) fn is_covered_by(&self, used: &UsedApproval) -> bool {
        used.binding == self.binding.hash
    }

    pub(super) fn reads(&self, claims: &TokenClaims) -> Vec<Read> {
        let mut reads = vec![
            Read::ApprovalFor(self.binding.clone()),
            Read::PendingApprovals(self.binding.clone()),
            Read::Revocations(revocation::subjects(claims)),
        ];
        let needed = self.approvers.needed(&self.reasons);
        let key = self.standing.as_ref().and_then(|terms| terms.key(&self.reasons, needed).ok());
        if let Some(key) = key {
            reads.push(Read::StandingApprovals(StandingQuery::Key(key)));
            reads.push(Read::Rejections {
                delegation_id: claims.delegation_id.clone(),
                fingerprint: self.fingerprint.clone(),
            });
        }
        reads
    }

    /// Uses the approval if there is one. Otherwise opens it, or says where it stands.
    pub(super) fn resolve(
        &self,
        context: &ApprovalContext<'_>,
        rows: &mut Rows,
        changes: &mut Vec<Change>,
    ) -> Result<Consent, Problem> {
        let now = context.now;
        let Some(stored) = self.take_current(rows, now, changes) else {
            if let Some(id) = self.find_standing(rows, now) {
                return Ok(Consent::Standing(id));
            }
            self.check_capacity(rows)?;
            let approval = self.open(context);
            changes.extend(self.notice(&approval, &approval.id, now));
            changes.push(Change::AddApproval(approval));
            return Err(required(&self.fresh_id));
        };
        let from = stored.state;
        let needed_before = stored.metadata.approvers_needed;
        let needed = self.approvers.needed(&self.reasons);
        let mut approval = verdict::recount(stored, needed, rows);
        match approval.state {
            ApprovalState::Approved => {
                let used =
                    UsedApproval { id: approval.id.clone(), binding: approval.binding.clone() };
                let approval = approval.moved_to(ApprovalState::Used);
                changes.push(Change::UpdateApproval { approval, from });
                return Ok(Consent::Once(used));
            }
            ApprovalState::Rejected => return Err(rejected(&approval)),
            _ => {}
        }
        if approval.metadata.approvers_needed == 1
            && let Some(id) = self.find_standing(rows, now)
        {
            let approval = approval.ended(EndCause::Covered, now);
            changes.push(Change::UpdateApproval { approval, from });
            return Ok(Consent::Standing(id));
        }
        let problem = required(&approval.id);
        if from != approval.state || needed_before != approval.metadata.approvers_needed {
            // One that was used and given back has lost its arguments.
            approval.payload.get_or_insert_with(|| self.payload.clone());
            if from != approval.state {
                changes.extend(self.notice(&approval, &self.fresh_id, now));
            }
            verdict::store(approval, from, changes);
        }
        Err(problem)
    }

    /// This call's approval. One that showed other defaults than the call would run with is ended.
    fn take_current(
        &self,
        rows: &mut Rows,
        now: Time,
        changes: &mut Vec<Change>,
    ) -> Option<Approval> {
        let approval = rows.approval.take()?;
        let shown = approval.metadata.defaults_hash.as_ref();
        if !approval.is_open() || shown.is_none_or(|hash| *hash == self.defaults_hash) {
            return Some(approval);
        }
        let from = approval.state;
        let approval = approval.ended(EndCause::DefaultsChanged, now);
        changes.push(Change::UpdateApproval { approval, from });
        None
    }

    /// The id of a standing approval whose approver could have approved this very call.
    fn find_standing(&self, rows: &Rows, now: Time) -> Option<String> {
        // A new key must not get a call past a person's no.
        if rows.rejections.iter().any(|it| it.metadata.fingerprint == self.fingerprint) {
            return None;
        }
        let mut in_force =
            rows.standing_approvals.iter().filter(|it| it.end(&self.tool, rows, now).is_some());
        let found = in_force.find(|it| self.approvers.permit(&it.approver, &self.reasons, now))?;
        Some(found.approval_id.clone())
    }

    fn notice(&self, approval: &Approval, id: &str, now: Time) -> Option<Change> {
        Notice::of_opening(approval, id, self.settings.notices, now).map(Change::PutNotice)
    }

    fn check_capacity(&self, rows: &Rows) -> Result<(), Problem> {
        let ApprovalSettings { max_per_delegation, max_per_user, .. } = self.settings;
        if rows.pending_in_delegation >= max_per_delegation {
            return Err(too_many("task", max_per_delegation, "approvals_per_delegation"));
        }
        if rows.pending_for_user >= max_per_user {
            return Err(too_many("user", max_per_user, "approvals_per_user"));
        }
        Ok(())
    }

    fn open(&self, context: &ApprovalContext<'_>) -> Approval {
        Approval {
            id: self.fresh_id.clone(),
            binding: self.binding.hash.clone(),
            state: ApprovalState::Pending,
            expires: context.delegation_end.min(context.now + self.settings.ttl),
            ended_by: None,
            payload: Some(self.payload.clone()),
            metadata: ApprovalMetadata {
                delegation_id: context.claims.delegation_id.clone(),
                decision_id: context.decision_id.to_owned(),
                user: User::clone(&context.claims.user),
                actors: context.claims.actors.clone(),
                tool: self.tool.id.clone(),
                risk: self.tool.risk,
                fingerprint: self.fingerprint.clone(),
                reasons: self.reasons.clone(),
                earlier_calls: self.earlier_calls.clone(),
                decider: String::new(),
                comment: String::new(),
                approvers_needed: self.approvers.needed(&self.reasons),
                verdicts: Vec::new(),
                defaults_hash: Some(self.defaults_hash.clone()),
                derived: self.derived.clone(),
                limits: context.claims.limits.clone(),
            },
        }
    }
}

/// Refuses a call that a person has rejected, whatever its reasons are now. They may change while
/// it waits, as a repeat's do, and the agent repeats it after any verdict.
pub(super) fn check_not_rejected(
    claims: &TokenClaims,
    fingerprint: &str,
    key: &str,
    rows: &Rows,
    now: Time,
) -> Result<(), Problem> {
    let is_of_this_call = |approval: &&Approval| {
        approval.binding == Binding::new(claims, fingerprint, key, &approval.metadata.reasons).hash
    };
    let mut in_force = rows.rejections.iter().filter(|approval| now < approval.expires);
    in_force.find(is_of_this_call).map_or(Ok(()), |approval| Err(rejected(approval)))
}

/// Makes an approval usable again, after an attempt that had no effect.
pub(super) fn give_back(approval: Approval, changes: &mut Vec<Change>) {
    if approval.state == ApprovalState::Used {
        changes.push(Change::UpdateApproval {
            approval: approval.moved_to(ApprovalState::Approved),
            from: ApprovalState::Used,
        });
    }
}

fn required(id: &str) -> Problem {
    let detail = "A person has been asked to approve this call. \
                  Tell the user, then repeat exactly the same call once it is approved.";
    Problem { approval_id: Some(id.to_owned()), ..ProblemType::ApprovalRequired.because(detail) }
}

fn rejected(approval: &Approval) -> Problem {
    let comment = match approval.metadata.comment.as_str() {
        "" => String::new(),
        comment => format!(" They wrote: \"{}\".", text::visible_lines(comment)),
    };
    let detail =
        format!("A person rejected this call.{comment} Do not try it again; tell the user.");
    Problem {
        approval_id: Some(approval.id.clone()),
        ..ProblemType::ApprovalRejected.because(detail)
    }
}

fn too_many(owner: &str, max: usize, setting: &str) -> Problem {
    let detail = format!(
        "This {owner} has {max} approvals pending (limits.{setting}). \
         Wait for some to be decided, then repeat the call."
    );
    ProblemType::TooManyApprovals.because(detail).retry_after(Duration::seconds(30))
}
