//! Calls without a key, which are known by their arguments until their result has been delivered.

use super::{
    Change, Lock, Owner, Read, Rows, Rule,
    attempt::Attempt,
    idempotency::{AttemptKey, IdempotencyRecord, RecordKey},
};
use crate::model::{AuditEntry, Time};

/// Makes the next equal call a new one. The record stays, with its spending and its history.
pub struct Retire {
    /// Whose call it is. It waits behind their earlier calls, since one may be an equal call that
    /// is still owed the result.
    pub user: String,
    pub attempt: AttemptKey,
    pub why: Retirement,
}

/// Why a call no longer stands for its retries.
pub enum Retirement {
    /// Its result has reached a client, or is too old to give.
    Settled,
    /// It is in doubt, and its user lets it run again.
    LetRunAgain(Box<AuditEntry>),
}

impl Rule for Retire {
    /// Whether there was such a call.
    type Reply = bool;

    fn locks(&self) -> Vec<Lock> {
        vec![Lock::User(Owner::Id(self.user.clone()))]
    }

    fn reads(&self) -> Vec<Read> {
        vec![Read::Attempt(self.attempt.clone())]
    }

    fn decide(self, rows: Rows, now: Time, changes: &mut Vec<Change>) -> bool {
        let Some(Attempt::Current(record)) = rows.attempt else { return false };
        let is_due = match &self.why {
            Retirement::Settled => record.settlement.is_some(),
            Retirement::LetRunAgain(_) => record.settlement.is_none() && !record.is_running(now),
        };
        if !is_due || record.key.user != self.user || !record.key.is_latest() {
            return false;
        }
        if let Retirement::LetRunAgain(entry) = self.why {
            changes.push(Change::log(record.described_in(*entry), "let-run-again", now));
        }
        let key = RecordKey::of_attempt(&record.key.backend, &record.key.user, &record.attempt_id);
        changes.push(Change::MoveRecord(IdempotencyRecord { key, ..*record }));
        true
    }
}
