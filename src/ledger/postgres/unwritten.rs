//! What the jobs of a group have decided so far, for the next job to see.
//!
//! All of a group's rows are loaded before any job is decided. Meters and histories, which most of
//! one user's calls share, are kept here and written once. A job that has loaded any other row that
//! an earlier one changed must wait for the next transaction.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::{
    history::HistoryRow,
    model::Time,
    rules::{
        Change, Read, Rows,
        idempotency::{AttemptKey, RecordKey},
        spending::Meter,
    },
};

/// The rows of one table that the group has loaded or changed, by key.
struct Kept<T> {
    /// `None` if there is no such row.
    rows: BTreeMap<String, Option<T>>,
    changed: BTreeSet<String>,
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl<T: Clone> Kept<T> {
    fn lacking<'a>(&self, keys: &'a [String]) -> impl Iterator<Item = &'a String> {
        keys.iter().filter(|key| !self.rows.contains_key(*key))
    }

    fn note_loaded(&mut self, keys: Vec<String>, found: &mut HashMap<String, T>) {
        for key in keys {
            let row = found.remove(&key);
            self.rows.insert(key, row);
        }
    }

    fn copies(&self, keys: &[String]) -> impl Iterator<Item = (String, T)> {
        keys.iter().filter_map(|key| Some((key.clone(), self.rows.get(key)?.clone()?)))
    }

    fn put(&mut self, key: String, row: T) {
        self.changed.insert(key.clone());
        self.rows.insert(key, Some(row));
    }

    fn into_changed(self) -> impl Iterator<Item = (String, T)> {
        let changed = self.rows.into_iter().filter(move |(key, _)| self.changed.contains(key));
        changed.filter_map(|(key, row)| Some((key, row?)))
    }
}

/// The group's view of the ledger, beyond what each job has loaded for itself.
#[derive(Default)]
pub struct Unwritten {
    /// Each keeps the version that it was read with, which its one write then expects.
    meters: Kept<Meter>,
    histories: Kept<HistoryRow>,
    records: HashSet<RecordKey>,
    attempts: HashSet<AttemptKey>,
    /// Whether an attempt's outcome has become unknown.
    has_lapsed: bool,
    /// Whether anything else has changed, but for the log and its index of tasks' calls.
    has_other_changes: bool,
    has_logged: bool,
}

impl Unwritten {
    /// Whether it is answered from here.
    pub fn keeps(read: &Read) -> bool {
        matches!(read, Read::Meters(_) | Read::Histories(_))
    }

    /// What must be loaded, and given to [`Self::found`], before these reads can be answered.
    pub fn missing<'a>(&self, reads: impl Iterator<Item = &'a Read>) -> Vec<Read> {
        let mut meters = BTreeSet::new();
        let mut histories = BTreeSet::new();
        for read in reads {
            match read {
                Read::Meters(keys) => meters.extend(self.meters.lacking(keys).cloned()),
                Read::Histories(keys) => histories.extend(self.histories.lacking(keys).cloned()),
                _ => {}
            }
        }
        let meters = (!meters.is_empty()).then(|| Read::Meters(Vec::from_iter(meters)));
        let histories = (!histories.is_empty()).then(|| Read::Histories(Vec::from_iter(histories)));
        meters.into_iter().chain(histories).collect()
    }

    /// Keeps the answer to what was missing.
    pub fn found(&mut self, missing: Vec<Read>, mut rows: Rows) {
        for read in missing {
            match read {
                Read::Meters(keys) => self.meters.note_loaded(keys, &mut rows.meters),
                Read::Histories(keys) => self.histories.note_loaded(keys, &mut rows.histories),
                _ => {}
            }
        }
    }

    /// Answers those of the reads that it keeps.
    pub fn fill(&self, reads: &[Read], rows: &mut Rows) {
        for read in reads {
            match read {
                Read::Meters(keys) => rows.meters.extend(self.meters.copies(keys)),
                Read::Histories(keys) => rows.histories.extend(self.histories.copies(keys)),
                _ => {}
            }
        }
    }

    /// Whether `rows`, which were loaded before any of these changes, may now answer the read
    /// wrongly.
    pub fn outdates(&self, read: &Read, rows: &Rows) -> bool {
        let by_records = match read {
            Read::Meters(_) | Read::Histories(_) => return false,
            Read::Record { key, .. } => {
                let may_have_fewer = rows.unknown_outcomes > 0 && !self.records.is_empty();
                self.records.contains(key) || self.has_lapsed || may_have_fewer
            }
            Read::Attempt(key) | Read::AwaitedRecord(key) => self.attempts.contains(key),
            Read::LatestEntryTime => self.has_logged,
            Read::Delegation(_)
            | Read::LastDelegationEnd
            | Read::Approval(_)
            | Read::ApprovalFor(_)
            | Read::PendingApprovals(_)
            | Read::Revocations(_)
            | Read::Keys
            | Read::DueNotices(_)
            | Read::Session(_)
            | Read::Groups(_)
            | Read::Pauses
            | Read::StandingApprovals(_)
            | Read::Rejections { .. }
            | Read::OfflineGrant(_)
            | Read::SpentCode(_)
            | Read::Login(_)
            | Read::LoginTask(_)
            | Read::LastCheckpoint
            | Read::LastSegment => false,
        };
        by_records || self.has_other_changes
    }

    /// Takes note of a change. Gives it back, unless it is kept until [`Self::into_changes`].
    pub fn note(&mut self, change: Change, now: Time) -> Option<Change> {
        match &change {
            Change::AddRecord(record) | Change::UpdateRecord { record, .. } => {
                self.records.insert(record.key.clone());
                self.attempts.insert(record.key.attempt(&record.attempt_id));
                self.has_lapsed |= record.settlement.is_none() && record.lease_end <= now;
                if let Change::UpdateRecord { from_attempt, .. } = &change {
                    self.attempts.insert(record.key.attempt(from_attempt));
                }
            }
            Change::DeleteRecord { key, from_attempt } => {
                self.records.insert(key.clone());
                self.attempts.insert(key.attempt(from_attempt));
            }
            Change::EndAttempt { key, .. } => _ = self.attempts.insert(key.clone()),
            Change::Log(_) | Change::LogLines(_) => self.has_logged = true,
            Change::AddTaskCall(_) | Change::PutMeter { .. } | Change::PutHistory { .. } => {}
            _ => self.has_other_changes = true,
        }
        match change {
            Change::PutMeter { key, meter } => self.meters.put(key, meter),
            Change::PutHistory { key, row } => self.histories.put(key, row),
            change => return Some(change),
        }
        None
    }

    /// One write for each meter and history that has changed.
    pub fn into_changes(self) -> Vec<Change> {
        let meters = self.meters.into_changed().map(|(key, meter)| Change::PutMeter { key, meter });
        let histories = self.histories.into_changed();
        meters.chain(histories.map(|(key, row)| Change::PutHistory { key, row })).collect()
    }
}
