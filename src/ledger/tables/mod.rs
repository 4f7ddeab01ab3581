//! The SQL for each kind of state, for every engine side by side. This file lists them all.

mod activity;
mod approvals;
mod checkpoints;
pub mod contents;
mod delegations;
pub mod expiry;
mod group_sets;
mod hand_overs;
mod histories;
mod keys;
mod logins;
mod meters;
mod notices;
mod offline_grants;
mod pauses;
pub mod record_keys;
mod records;
mod revocations;
mod sessions;
mod spent_codes;
mod standing_approvals;
pub mod task_calls;
mod verdicts;

use std::sync::Arc;

pub use activity::Order;
pub use delegations::DelegationFilter;

use super::{
    Error, Result,
    sql::{self, Dialect, Select, Write},
};
use crate::{
    model::AuditLine,
    rules::{Change, Read},
};

/// A ledger's format is the number of these that have run. A released one is never edited.
pub fn migrations(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::Sqlite => &[
            include_str!("../sqlite/migrations/0001_initial.sql"),
            include_str!("../sqlite/migrations/0002_sessions.sql"),
            include_str!("../sqlite/migrations/0003_record_keys.sql"),
            include_str!("../sqlite/migrations/0004_histories.sql"),
            include_str!("../sqlite/migrations/0005_approvers.sql"),
            include_str!("../sqlite/migrations/0006_seals.sql"),
            include_str!("../sqlite/migrations/0007_filed_task_calls.sql"),
        ],
        Dialect::Postgres => &[
            include_str!("../postgres/migrations/0001_initial.sql"),
            include_str!("../postgres/migrations/0002_sessions.sql"),
            include_str!("../postgres/migrations/0003_histories.sql"),
            include_str!("../postgres/migrations/0004_approvers.sql"),
            include_str!("../postgres/migrations/0005_seals.sql"),
        ],
    }
}

/// The migrations that a ledger of this format still needs, unless a newer perpro wrote it.
pub fn missing_migrations(dialect: Dialect, format: i64) -> Result<&'static [&'static str]> {
    let all = migrations(dialect);
    let missing = usize::try_from(format).ok().and_then(|done| all.get(done..));
    missing.ok_or(Error::NewerFormat { found: format, known: all.len() })
}

/// The queries that answer some reads.
pub fn selects(dialect: Dialect, reads: Vec<Read>) -> Vec<Select> {
    let mut selects = Vec::new();
    for read in reads {
        match read {
            Read::Record { key, max_unknown_outcomes } => {
                selects.extend(records::by_key(dialect, &key, max_unknown_outcomes));
            }
            Read::Attempt(key) => selects.push(records::attempt(dialect, key)),
            Read::AwaitedRecord(key) => selects.push(records::awaited(dialect, key)),
            Read::Login(key) => selects.push(logins::by_key(dialect, key)),
            Read::LoginTask(key) => selects.push(logins::task_by_key(dialect, key)),
            Read::Delegation(id) => selects.push(delegations::by_id(dialect, id)),
            Read::LastDelegationEnd => selects.push(delegations::last_end(dialect)),
            Read::Meters(keys) => selects.extend(meters::by_keys(dialect, keys)),
            Read::Approval(id) => {
                selects.push(verdicts::revocations(dialect, "id", sql::name(&id)));
                selects.push(approvals::by_id(dialect, id));
            }
            Read::ApprovalFor(binding) => {
                selects.push(verdicts::revocations(
                    dialect,
                    "binding",
                    binding.hash.as_str().into(),
                ));
                selects.push(approvals::by_binding(dialect, binding));
            }
            Read::PendingApprovals(binding) => {
                selects.push(approvals::count_pending(dialect, binding))
            }
            Read::Revocations(subjects) => selects.extend(revocations::of(dialect, subjects)),
            Read::LatestEntryTime => selects.push(revocations::latest_entry_time(dialect)),
            Read::Keys => selects.push(keys::active(dialect)),
            Read::DueNotices(most) => selects.push(notices::due(dialect, most)),
            Read::Session(hash) => selects.push(sessions::by_hash(dialect, hash)),
            Read::Groups(hash) => selects.push(group_sets::by_hash(dialect, hash)),
            Read::Histories(keys) => selects.extend(histories::by_keys(dialect, keys)),
            Read::Pauses => selects.push(pauses::all(dialect)),
            Read::StandingApprovals(query) => {
                selects.extend(standing_approvals::find(dialect, query))
            }
            Read::Rejections { delegation_id, fingerprint } => {
                selects.push(approvals::rejections(dialect, delegation_id, &fingerprint));
            }
            Read::OfflineGrant(hash) => selects.push(offline_grants::by_hash(dialect, hash)),
            Read::LastCheckpoint => selects.push(checkpoints::last(dialect)),
            Read::LastSegment => selects.push(activity::last_segment(dialect)),
            Read::SpentCode(hash) => selects.push(spent_codes::by_hash(dialect, hash)),
        }
    }
    selects
}

/// What an engine writes for some changes.
#[derive(Default)]
pub struct Writes {
    pub statements: Vec<Write>,
    /// Entries for the log. Each engine appends them in its own way, in bulk.
    pub log: Vec<Arc<[AuditLine]>>,
}

impl Writes {
    pub fn append(&mut self, later: Self) {
        self.statements.extend(later.statements);
        self.log.extend(later.log);
    }
}

pub fn writes(dialect: Dialect, changes: Vec<Change>, max_entry_bytes: usize) -> Result<Writes> {
    let mut writes = Writes::default();
    for change in changes {
        let write = match change {
            Change::Log(entry) => {
                writes.log.push(Arc::new([AuditLine::of(&entry, max_entry_bytes)?]));
                continue;
            }
            Change::LogLines(lines) => {
                writes.log.push(lines);
                continue;
            }
            Change::AddDelegation(delegation) => delegations::add(dialect, delegation)?,
            Change::SetExposure { delegation_id, from, to, exposed_by } => {
                delegations::set_exposure(dialect, delegation_id, from, to, &exposed_by)?
            }
            Change::AddRecord(record) => records::add(dialect, record)?,
            Change::UpdateRecord { record, from_attempt } => {
                records::update(dialect, record, from_attempt)?
            }
            Change::DeleteRecord { key, from_attempt } => {
                records::delete(dialect, key, from_attempt)
            }
            Change::EndAttempt { key, end, at } => records::end_attempt(dialect, key, end, at),
            Change::PutMeter { key, meter } => meters::put(dialect, key, meter)?,
            Change::AddApproval(approval) => approvals::add(dialect, approval)?,
            Change::UpdateApproval { approval, from } => {
                approvals::update(dialect, approval, from)?
            }
            Change::EndApprovals { subject, at } => {
                writes.statements.extend(approvals::end(dialect, subject, at));
                continue;
            }
            Change::Revoke(revocation) => revocations::put(dialect, revocation),
            Change::PutKey(key) => keys::put(dialect, key),
            Change::DeleteKey(id) => keys::delete(dialect, id),
            Change::PutNotice(notice) => notices::put(dialect, notice)?,
            Change::DeleteNotice(id) => notices::delete(dialect, id),
            Change::AddSession { hash, session } => sessions::add(dialect, hash, &session)?,
            Change::DeleteSession(hash) => sessions::delete(dialect, hash),
            Change::KeepGroups(kept) => group_sets::keep(dialect, kept)?,
            Change::PutHistory { key, row } => histories::put(dialect, key, &row)?,
            Change::PutPause(pause) => pauses::put(dialect, &pause)?,
            Change::DeletePause(target) => pauses::delete(dialect, &target),
            Change::PutVerdict(key) => verdicts::put(dialect, key)?,
            Change::AddStandingApproval(standing) => standing_approvals::add(dialect, &standing)?,
            Change::DeleteStandingApproval(id) => standing_approvals::delete(dialect, id),
            Change::SetSeveralApprovers(ids) => match approvals::set_several(dialect, &ids)? {
                Some(write) => write,
                None => continue,
            },
            Change::AddTaskCall(call) => task_calls::add(dialect, call),
            Change::PutHandOver(hand_over) => hand_overs::put(dialect, &hand_over)?,
            Change::AddOfflineGrant(grant) => offline_grants::add(dialect, &grant)?,
            Change::SpendCode(code) => spent_codes::add(dialect, code),
            Change::MoveRecord(record) => {
                writes
                    .statements
                    .push(records::remove(dialect, record.key.attempt(&record.attempt_id)));
                records::add(dialect, record)?
            }
            Change::ExtendDelegation(delegation) => delegations::extend(dialect, &delegation)?,
            Change::PutLogin(login) => logins::put(dialect, &login)?,
            Change::PutLoginTask(task) => logins::put_task(dialect, task),
            Change::AddCheckpoint(checkpoint) => checkpoints::add(dialect, *checkpoint),
            Change::RemoveRanges(last) => {
                writes.statements.extend(checkpoints::remove_ranges(dialect, &last));
                continue;
            }
            Change::DeleteEntries(positions) => checkpoints::delete_entries(dialect, positions),
            Change::AddSegment(segment) => {
                writes.statements.extend(activity::add(dialect, *segment)?);
                continue;
            }
        };
        writes.statements.push(write);
    }
    Ok(writes)
}
