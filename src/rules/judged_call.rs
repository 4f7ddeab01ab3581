//! A tool call on its way to the ledger, and the rows that its decision needs.

use std::sync::Arc;

use super::{
    Read, Rows,
    approval_request::ApprovalRequest,
    decision::Grounds,
    histories::CallHistories,
    idempotency::{AttemptKey, IdempotencyRecord, RecordKey},
    observation::Observation,
    spending::Charges,
};
use crate::{
    history::Seen,
    model::{Labels, Problem, Time, TokenClaims, Tool},
};

/// A call with all that can be said of it without stored state.
pub struct JudgedCall {
    pub decision_id: String,
    pub claims: Arc<TokenClaims>,
    /// `None` for a read, and for a call too malformed to have a record.
    pub idempotency: Option<Idempotency>,
    /// A denial comes in as data, because a record's answer survives it.
    pub verdict: Result<Permitted, Problem>,
    pub grounds: Grounds,
    /// The tool's, which a replay adds to the exposure even if the call is now denied.
    pub labels: Labels,
    /// Whether it changes state, and could have needed approval when it came before.
    pub may_have_been_held: bool,
    /// The delegation's exposure that the call was judged with.
    pub exposure: Labels,
    /// Whether another exposure could give another verdict.
    pub depends_on_exposure: bool,
    /// What a new attempt is told instead, if an operator has paused it or its tool has changed.
    pub pause: Option<Box<Problem>>,
    pub histories: CallHistories,
    /// If the bundle's answer waits for the histories. Until then, `verdict` is what it would be
    /// if that allowed the call.
    pub pending: Option<Box<PendingAnswer>>,
    /// Set if its backend only observes. `verdict` then has only what is enforced all the same.
    pub observation: Option<Box<Observation>>,
}

/// The bundle's answer to a call, once its histories are known. It is asked within the transaction,
/// since a call that was judged outside and tried again could lose every race for a busy row.
pub struct PendingAnswer {
    pub ask: Box<dyn FnOnce(&Seen) -> Answer + Send>,
    /// The approval that the call may need, but for its reasons. `None` if it can need none.
    pub approval: Option<Box<ApprovalRequest>>,
}

/// What the bundle says of a call.
pub struct Answer {
    /// The reasons why a person must approve it, if there are any. The error is its denial.
    pub reasons: Result<Vec<String>, Problem>,
    pub grounds: Grounds,
}

/// What finds a state-changing call's record, or starts one.
pub struct Idempotency {
    pub key: RecordKey,
    pub fingerprint: String,
    /// The attempt id that the backend sent.
    pub chosen_attempt_id: Option<String>,
    /// The id to use where the backend sent none.
    pub fresh_attempt_id: String,
    /// The equal call that was running when this one came, whose end is this one's too.
    pub awaited_attempt_id: Option<String>,
    pub max_unknown_outcomes: usize,
}

/// A call that the bundle permits, perhaps only with approval.
pub struct Permitted {
    pub tool: Arc<Tool>,
    /// What it would spend, or the limit that it breaks whatever has been spent.
    pub charges: Result<Charges, Problem>,
    pub approval: Option<Box<ApprovalRequest>>,
}

impl JudgedCall {
    /// The rows that [`Steps`] looks at.
    pub(super) fn reads(&self) -> Vec<Read> {
        let mut reads = Vec::new();
        if let Some(idempotency) = &self.idempotency {
            let max_unknown_outcomes = idempotency.max_unknown_outcomes;
            reads.push(Read::Record { key: idempotency.key.clone(), max_unknown_outcomes });
            let awaited = idempotency.awaited_attempt_id.as_ref();
            reads.extend(awaited.map(|id| Read::AwaitedRecord(idempotency.key.attempt(id))));
            reads.extend(self.may_have_been_held.then(|| Read::Rejections {
                delegation_id: self.claims.delegation_id.clone(),
                fingerprint: idempotency.fingerprint.clone(),
            }));
        }
        reads.extend(self.chosen_attempt().map(Read::Attempt));
        if let Ok(Permitted { charges: Ok(charges), .. }) = &self.verdict
            && !charges.is_empty()
        {
            reads.push(Read::Meters(charges.meters()));
        }
        reads.extend(self.histories.read());
        reads.extend(self.approval_reads());
        reads
    }

    pub(super) fn approval_reads(&self) -> Vec<Read> {
        self.approval_request().map(|request| request.reads(&self.claims)).unwrap_or_default()
    }

    /// Whether it needs an approval, or may turn out to.
    pub(super) fn could_ask(&self) -> bool {
        self.approval_request().is_some()
            || self.pending.as_ref().is_some_and(|it| it.approval.is_some())
    }

    /// Puts the pending answer in the verdict's place.
    pub(super) fn answer(
        &mut self,
        PendingAnswer { ask, approval }: PendingAnswer,
        rows: &Rows,
        now: Time,
    ) {
        let is_own = |record: &&IdempotencyRecord| {
            self.idempotency.as_ref().is_some_and(|it| it.fingerprint == record.fingerprint)
        };
        let own = rows.record.as_ref().filter(is_own);
        let (seen, earlier_calls) = match self.histories.look(&rows.histories, own, now) {
            Ok(found) => found,
            Err(problem) => return self.verdict = Err(problem),
        };
        let Answer { reasons, grounds } = ask(&seen);
        self.grounds = grounds;
        let reasons = match &mut self.observation {
            Some(observation) => observation.note(reasons).map(|()| Vec::new()),
            None => reasons,
        };
        match (reasons, &mut self.verdict, approval) {
            (Err(denial), verdict, _) => *verdict = Err(denial),
            (Ok(reasons), Ok(permitted), Some(mut request)) if !reasons.is_empty() => {
                let key = Idempotency::given_key(self.idempotency.as_ref());
                request.set_reasons(&self.claims, key, reasons);
                request.earlier_calls = earlier_calls;
                permitted.approval = Some(request);
            }
            // It was said to need none, so it must not pass without.
            (Ok(reasons), verdict @ Ok(_), None) if !reasons.is_empty() => {
                *verdict = Err(Problem::unavailable());
            }
            _ => {}
        }
    }

    /// The attempt that the backend named, if the call could start it.
    pub(super) fn chosen_attempt(&self) -> Option<AttemptKey> {
        self.verdict.as_ref().ok()?;
        let idempotency = self.idempotency.as_ref()?;
        Some(idempotency.key.attempt(idempotency.chosen_attempt_id.as_ref()?))
    }

    /// The approval that the call needs, unless it is refused before anyone would be asked.
    pub(super) fn approval_request(&self) -> Option<&ApprovalRequest> {
        match &self.verdict {
            Ok(Permitted { charges: Ok(_), approval, .. }) => approval.as_deref(),
            _ => None,
        }
    }
}

impl Idempotency {
    /// The key that an approval is bound to. It is empty if the call has none.
    pub fn given_key(this: Option<&Self>) -> &str {
        this.and_then(|it| it.key.as_given()).unwrap_or_default()
    }

    pub(super) fn attempt_id(&self) -> &str {
        self.chosen_attempt_id.as_ref().unwrap_or(&self.fresh_attempt_id)
    }
}
