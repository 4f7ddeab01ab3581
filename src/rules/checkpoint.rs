//! Adding a checkpoint to the log's one chain.

use super::{Change, Lock, Read, Rows, Rule};
use crate::{model::Time, seal::Checkpoint};

/// A checkpoint as a ledger holds it. Only its line is signed.
#[derive(Clone, Debug)]
pub struct StoredCheckpoint {
    pub number: i64,
    /// The position in the log at which its range ends.
    pub log_end: i64,
    pub line: String,
}

/// A checkpoint to store.
#[derive(Debug)]
pub struct NewCheckpoint {
    pub line: String,
    /// What the line says.
    pub content: Checkpoint,
    /// `None` in a copy, where positions differ, and the range's last id finds its end.
    pub log_end: Option<i64>,
}

/// Stores a checkpoint, unless another replica has taken its number.
pub struct AddCheckpoint {
    pub checkpoint: NewCheckpoint,
    /// The positions of entries in its range that repeat an earlier one, and were not sealed.
    pub repeats: Vec<i64>,
    /// The last of the oldest ranges, which retention removes along with it.
    pub expired: Option<StoredCheckpoint>,
}

impl Rule for AddCheckpoint {
    /// Whether it was stored.
    type Reply = bool;

    fn locks(&self) -> Vec<Lock> {
        vec![Lock::Shared { kind: "checkpoints", name: String::new() }]
    }

    fn reads(&self) -> Vec<Read> {
        vec![Read::LastCheckpoint]
    }

    fn decide(self, rows: Rows, _now: Time, changes: &mut Vec<Change>) -> bool {
        let last = rows.last_checkpoint.map_or(0, |it| it.number);
        if self.checkpoint.content.number != last + 1 {
            return false;
        }
        if !self.repeats.is_empty() {
            changes.push(Change::DeleteEntries(self.repeats));
        }
        changes.push(Change::AddCheckpoint(Box::new(self.checkpoint)));
        changes.extend(self.expired.map(Change::RemoveRanges));
        true
    }
}

/// Asks the ledger for its own time, which on PostgreSQL is the database's.
pub struct TellTime;

impl Rule for TellTime {
    type Reply = Time;

    fn locks(&self) -> Vec<Lock> {
        Vec::new()
    }

    fn reads(&self) -> Vec<Read> {
        Vec::new()
    }

    fn decide(self, _rows: Rows, now: Time, _changes: &mut Vec<Change>) -> Time {
        now
    }
}
