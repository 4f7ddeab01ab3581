//! What each command does to stored state, as pure functions.
//!
//! A [`Rule`] names its [`Lock`]s and [`Read`]s. The ledger takes the locks, loads the [`Rows`],
//! calls the rule and applies its [`Change`]s, all in one transaction.

pub mod activity;
pub mod approval;
pub mod approval_request;
pub mod attempt;
pub mod call;
pub mod checkpoint;
pub mod decision;
pub mod delegation;
pub mod exposure;
pub mod histories;
pub mod idempotency;
pub mod issue;
pub mod judged_call;
pub mod keyless;
pub mod keys;
pub mod limits;
pub mod login;
pub mod observation;
pub mod one_time;
pub mod outbox;
pub mod pause;
pub mod revocation;
pub mod spending;
pub mod standing;
pub mod task;
pub mod verdict;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    history::HistoryRow,
    model::{AuditEntry, AuditLine, Labels, Session, Time},
};
use activity::Segment;
use approval::{Approval, ApprovalState, Binding};
use attempt::{Attempt, AttemptEnd};
use checkpoint::{NewCheckpoint, StoredCheckpoint};
use delegation::{Delegation, KeptGroups, OfflineGrant};
use exposure::ExposingCall;
use idempotency::{AttemptKey, IdempotencyRecord, RecordKey};
use keys::StoredKey;
use login::{Login, LoginTask};
use one_time::SpentCode;
use outbox::Notice;
use pause::{Pause, PauseTarget};
use revocation::{Revocation, Subject};
use spending::Meter;
use standing::{StandingApproval, StandingQuery};
use task::{HandOver, TaskCall};
use verdict::VerdictKey;

/// One command's effect on stored state.
pub trait Rule: Send + 'static {
    type Reply: Send + 'static;

    /// What must not change while the rule runs. The order does not matter.
    fn locks(&self) -> Vec<Lock>;

    /// The rows to load once the locks are held.
    fn reads(&self) -> Vec<Read>;

    /// More locks, which only the first rows can name. Each must be a [`Lock::Shared`], of a rule
    /// that takes none at first, or else two transactions could take them in opposite orders.
    fn further_locks(&self, _rows: &Rows) -> Vec<Lock> {
        Vec::new()
    }

    /// More rows to load, whose keys follow from the first ones. The locks must cover them.
    fn further_reads(&mut self, _rows: &Rows, _now: Time) -> Vec<Read> {
        Vec::new()
    }

    fn decide(self, rows: Rows, now: Time, changes: &mut Vec<Change>) -> Self::Reply;
}

/// State that a transaction keeps others away from until it commits.
///
/// SQLite has one writer and ignores locks, so only a test on PostgreSQL shows a missing one.
#[derive(Clone, Debug)]
pub enum Lock {
    /// One user's records, delegations, meters, approvals and histories. A rule takes at most one.
    User(Owner),
    /// An attempt's id, which belongs to no user until a record holds it.
    Attempt(AttemptKey),
    /// Keeps a subject from being revoked. Any number of transactions can hold it at once.
    NotRevoked(Subject),
    /// Revokes a subject, so it waits for all that hold [`Self::NotRevoked`].
    Revoking(Subject),
    /// State that users share. `name` tells apart the rows of one `kind`, if it has several.
    Shared { kind: &'static str, name: String },
}

/// The user whom a [`Lock::User`] is for. Some commands know only one of the user's rows.
#[derive(Clone, Debug)]
pub enum Owner {
    Id(String),
    OfAttempt(AttemptKey),
    OfApproval(String),
    OfDelegation(String),
}

/// A request for stored rows. Each fills the fields of [`Rows`] that its comment names.
#[derive(Clone, Debug)]
pub enum Read {
    /// `record`, and `unknown_outcomes`: those of the key's backend and user, counted up to a
    /// bound.
    Record { key: RecordKey, max_unknown_outcomes: usize },
    /// `attempt`.
    Attempt(AttemptKey),
    /// `awaited_record`: the one that holds this attempt, under whichever key.
    AwaitedRecord(AttemptKey),
    /// `delegation`, by its id.
    Delegation(String),
    /// `last_delegation_end`.
    LastDelegationEnd,
    /// `meters`, by their keys.
    Meters(Vec<String>),
    /// `approval` and `approver_revocations`, by its id.
    Approval(String),
    /// The same, of one for this call that is unexpired and unused, an approved one first.
    ApprovalFor(Binding),
    /// `pending_in_delegation` and `pending_for_user`.
    PendingApprovals(Binding),
    /// `revocations`.
    Revocations(Vec<Subject>),
    /// `latest_entry_time`.
    LatestEntryTime,
    /// `keys`.
    Keys,
    /// `notices`: at most this many of those that are due.
    DueNotices(usize),
    /// `session`, by the hash of its cookie.
    Session(String),
    /// `groups`, by the hash that a token holds.
    Groups(String),
    /// `histories`, by their keys.
    Histories(Vec<String>),
    /// `pauses`: all that are stored, some of which may have ended.
    Pauses,
    /// `standing_approvals`, some of which may have ended, and `approver_revocations`.
    StandingApprovals(StandingQuery),
    /// `rejections`: all of one call in a delegation, expired or not, and perhaps some others.
    Rejections { delegation_id: String, fingerprint: String },
    /// `offline_grant`, by the hash of its refresh token.
    OfflineGrant(String),
    /// `is_code_spent`, by its hash.
    SpentCode(String),
    /// `login`, by its key.
    Login(String),
    /// `login_task`, by its key.
    LoginTask(String),
    /// `last_checkpoint`.
    LastCheckpoint,
    /// `last_segment`.
    LastSegment,
}

/// What some [`Read`]s found. A field that none of them asked for is empty.
#[derive(Debug, Default)]
pub struct Rows {
    pub record: Option<IdempotencyRecord>,
    pub awaited_record: Option<Box<IdempotencyRecord>>,
    pub unknown_outcomes: usize,
    pub attempt: Option<Attempt>,
    pub delegation: Option<Delegation>,
    pub last_delegation_end: Time,
    pub meters: HashMap<String, Meter>,
    pub approval: Option<Approval>,
    pub pending_in_delegation: usize,
    pub pending_for_user: usize,
    pub revocations: Vec<Revocation>,
    pub latest_entry_time: Time,
    /// Oldest first.
    pub keys: Vec<StoredKey>,
    pub notices: Vec<Notice>,
    pub session: Option<Session>,
    pub groups: Option<BTreeSet<String>>,
    pub histories: HashMap<String, HistoryRow>,
    pub pauses: Vec<Pause>,
    pub standing_approvals: Vec<StandingApproval>,
    /// Those of the people who gave the approvals that were read.
    pub approver_revocations: Vec<Revocation>,
    /// Without their payloads.
    pub rejections: Vec<Approval>,
    pub offline_grant: Option<OfflineGrant>,
    pub is_code_spent: bool,
    pub login: Option<Box<Login>>,
    pub login_task: Option<LoginTask>,
    pub last_checkpoint: Option<StoredCheckpoint>,
    /// The number of the last part of the log that the console's index has.
    pub last_segment: i64,
}

impl Rows {
    /// The size of the two things in them that can be large.
    pub fn long_text_bytes(&self) -> usize {
        let record = self.awaited_record.as_deref().or(self.record.as_ref());
        let payload = self.approval.as_ref().and_then(|approval| approval.payload.as_ref());
        record.map_or(0, IdempotencyRecord::result_bytes)
            + payload.map_or(0, |it| it.arguments_json.len())
    }
}

/// One write. An update names the state that it expects, and the transaction fails on any other.
#[derive(Debug)]
pub enum Change {
    Log(Box<AuditEntry>),
    /// A batch of entries. It is shared, so that it can be sent again after a failure.
    LogLines(Arc<[AuditLine]>),
    AddDelegation(Delegation),
    SetExposure {
        delegation_id: String,
        from: Labels,
        to: Labels,
        exposed_by: Vec<ExposingCall>,
    },
    AddRecord(IdempotencyRecord),
    UpdateRecord {
        record: IdempotencyRecord,
        from_attempt: String,
    },
    DeleteRecord {
        key: RecordKey,
        from_attempt: String,
    },
    EndAttempt {
        key: AttemptKey,
        end: AttemptEnd,
        at: Time,
    },
    /// Expects the meter's [`Meter::version`].
    PutMeter {
        key: String,
        meter: Meter,
    },
    AddApproval(Approval),
    UpdateApproval {
        approval: Approval,
        from: ApprovalState,
    },
    /// Ends the approvals of a delegation, user or agent, standing ones too, and erases their
    /// arguments. A user's include those that they alone gave, so that none is used, or given back
    /// for use, afterwards.
    EndApprovals {
        subject: Subject,
        at: Time,
    },
    Revoke(Revocation),
    PutKey(StoredKey),
    DeleteKey(String),
    PutNotice(Notice),
    DeleteNotice(String),
    AddSession {
        hash: String,
        session: Session,
    },
    DeleteSession(String),
    KeepGroups(KeptGroups),
    /// Expects the row's [`HistoryRow::version`].
    PutHistory {
        key: String,
        row: HistoryRow,
    },
    PutPause(Pause),
    DeletePause(PauseTarget),
    PutVerdict(VerdictKey),
    AddStandingApproval(StandingApproval),
    DeleteStandingApproval(String),
    /// Tells replicas of earlier releases which tools and policies need several approvers.
    SetSeveralApprovers(BTreeSet<String>),
    AddTaskCall(TaskCall),
    PutHandOver(HandOver),
    AddOfflineGrant(OfflineGrant),
    SpendCode(SpentCode),
    /// Gives the record of an attempt another key.
    MoveRecord(IdempotencyRecord),
    /// Stores a delegation's later end, and its wider scopes and backends.
    ExtendDelegation(Delegation),
    PutLogin(Box<Login>),
    PutLoginTask(LoginTask),
    AddCheckpoint(Box<NewCheckpoint>),
    /// Removes this checkpoint and all before it, with their entries.
    RemoveRanges(StoredCheckpoint),
    /// By their positions in the log.
    DeleteEntries(Vec<i64>),
    AddSegment(Box<Segment>),
}

impl Change {
    /// Logs `entry` with its result, at the transaction's time.
    pub fn log(entry: AuditEntry, result: &str, now: Time) -> Self {
        Self::Log(Box::new(AuditEntry { result: result.to_owned(), time: now, ..entry }))
    }
}

/// Changes that depend on nothing stored.
impl Rule for Vec<Change> {
    type Reply = ();

    fn locks(&self) -> Vec<Lock> {
        Vec::new()
    }

    fn reads(&self) -> Vec<Read> {
        Vec::new()
    }

    fn decide(self, _rows: Rows, _now: Time, changes: &mut Vec<Change>) {
        changes.extend(self);
    }
}
