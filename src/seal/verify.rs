//! Checking an export against its checkpoints, a line at a time.

use std::collections::HashSet;

use aws_lc_rs::digest;
use serde::Serialize;

use super::{Checkpoint, Heading, PublicKey, RangeHash, hash_of};
use crate::model::{
    Time,
    text::{quote, quote_all},
};

/// A file that is no export at all has a fault in every line.
const MAX_FAULTS_KEPT: usize = 100;

/// Takes an export's lines in order.
pub struct Verifier {
    keys: Vec<PublicKey>,
    /// Checkpoints that were kept elsewhere, and have not come yet.
    kept: Vec<Kept>,
    /// The start of each line's hash, which is enough to know a repeat by.
    seen: HashSet<[u8; 16]>,
    line_number: usize,
    range: Range,
    first: Option<Checkpoint>,
    last: Option<Link>,
    /// The last checkpoint that retention is known to have removed.
    removed: i64,
    /// Nothing that retention removed was later than this.
    expired: Time,
    summary: Summary,
}

/// A checkpoint, as the next one names it.
struct Link {
    number: i64,
    hash: String,
}

/// A checkpoint that was kept elsewhere.
struct Kept {
    number: i64,
    hash: String,
    latest: Time,
}

/// The entries since the last checkpoint.
#[derive(Default)]
struct Range {
    first_line: Option<usize>,
    hash: RangeHash,
    times: Vec<Time>,
}

/// What an export was found to be.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// The first of the ways in which it is not as it was sealed.
    pub faults: Vec<String>,
    pub fault_count: usize,
    pub checkpoints: usize,
    /// The entries that are as they were sealed.
    pub sealed: usize,
    pub not_yet_sealed: usize,
    pub repeated_lines: usize,
    /// How many of the sealed entries were written before sealing began.
    pub predating: usize,
    /// The lines that those stand between.
    pub predating_lines: Option<[usize; 2]>,
    pub sealing_began: Option<String>,
    /// The time up to which retention has removed entries.
    pub removed_until: Option<String>,
    pub first_checkpoint: i64,
    /// The id and the time of the first entry that is sealed.
    pub first_entry: Option<[String; 2]>,
    pub last_checkpoint: i64,
    pub last_sealed_at: Option<String>,
    /// What a kept checkpoint could not show.
    pub notes: Vec<String>,
}

impl Verifier {
    pub fn new(keys: Vec<PublicKey>) -> Self {
        Self {
            keys,
            kept: Vec::new(),
            seen: HashSet::new(),
            line_number: 0,
            range: Range::default(),
            first: None,
            last: None,
            removed: 0,
            expired: Time::default(),
            summary: Summary::default(),
        }
    }

    /// Takes a checkpoint that was kept elsewhere, and that the export must therefore hold.
    pub fn expect(&mut self, line: &str) -> Result<(), String> {
        let Checkpoint { number, latest, .. } = self.read_signed(line)?;
        self.kept.push(Kept { number, hash: hash_of(line), latest });
        Ok(())
    }

    pub fn add(&mut self, line: &str) {
        self.line_number += 1;
        let line = line.trim_ascii();
        if line.is_empty() {
            return;
        }
        let hash = digest::digest(&digest::SHA256, line.as_bytes());
        if !self.seen.insert(std::array::from_fn(|index| hash.as_ref()[index])) {
            self.summary.repeated_lines += 1;
        } else if Checkpoint::is_line(line) {
            self.add_checkpoint(line);
        } else {
            self.add_entry(line);
        }
    }

    fn add_entry(&mut self, line: &str) {
        let heading = Heading::of(line).unwrap_or_else(|| {
            self.fault(format!("line {}: it is no entry and no checkpoint", self.line_number));
            Heading::default()
        });
        self.summary.first_entry.get_or_insert([heading.id, heading.time.to_string()]);
        self.range.first_line.get_or_insert(self.line_number);
        self.range.hash.add(line);
        self.range.times.push(heading.time);
    }

    fn add_checkpoint(&mut self, line: &str) {
        let range = std::mem::take(&mut self.range);
        let place = match range.first_line {
            Some(first) => format!("lines {first} to {}", self.line_number),
            None => format!("line {}", self.line_number),
        };
        let hash = hash_of(line);
        let checkpoint = match self.read_signed(line) {
            Ok(checkpoint) => checkpoint,
            Err(why) => {
                let number = Checkpoint::read_unchecked(line).map(|it| it.number);
                self.last = number.map(|number| Link { number, hash });
                return self.fault(format!("{place}: {why}"));
            }
        };
        let faults = [self.check_link(&checkpoint, &hash), self.check_range(&checkpoint, range)];
        for why in faults.into_iter().filter_map(Result::err) {
            self.fault(format!("{place}: {why}"));
        }
        self.removed = self.removed.max(checkpoint.removed);
        self.expired = self.expired.max(checkpoint.expired);
        self.summary.checkpoints += 1;
        self.summary.last_checkpoint = self.summary.last_checkpoint.max(checkpoint.number);
        self.summary.last_sealed_at = Some(checkpoint.time.to_string());
        self.summary.sealing_began = Some(checkpoint.began.to_string());
        self.last = Some(Link { number: checkpoint.number, hash });
        self.first.get_or_insert(checkpoint);
    }

    fn read_signed(&self, line: &str) -> Result<Checkpoint, String> {
        let Checkpoint { number, key_id, .. } =
            Checkpoint::read_unchecked(line).ok_or("a checkpoint cannot be read")?;
        let Some(key) = self.keys.iter().find(|key| key.id == key_id) else {
            return Err(format!(
                "checkpoint {number} names the key {}, and --key gave {}",
                quote(&key_id),
                quote_all(self.keys.iter().map(|key| &key.id))
            ));
        };
        Checkpoint::read(line, key)
            .ok_or_else(|| format!("checkpoint {number} was changed: its signature is wrong"))
    }

    fn check_link(&mut self, checkpoint: &Checkpoint, hash: &str) -> Result<(), String> {
        let number = checkpoint.number;
        let kept: Vec<Kept> = self.kept.extract_if(.., |it| it.number == number).collect();
        if kept.iter().any(|it| it.hash != hash) {
            return Err(format!("checkpoint {number} is not the one that was kept"));
        }
        match &self.last {
            Some(last) if last.number != number - 1 => Err(format!(
                "checkpoint {number} follows checkpoint {}, so a part is missing or was moved",
                last.number
            )),
            Some(last) if last.hash != checkpoint.previous => Err(format!(
                "checkpoint {number} was chained to another checkpoint {}",
                last.number
            )),
            _ => Ok(()),
        }
    }

    fn check_range(&mut self, checkpoint: &Checkpoint, range: Range) -> Result<(), String> {
        let Checkpoint { number, entries, first_id, last_id, time, began, .. } = checkpoint;
        let found = range.times.len();
        if range.hash.finish() != checkpoint.sha256 || found != *entries {
            let what = match found.cmp(entries) {
                std::cmp::Ordering::Equal => "one of them was changed, replaced or moved".into(),
                _ => format!("there are now {found}"),
            };
            return Err(format!(
                "at {time}, checkpoint {number} sealed {entries} entries, from {} to {}; {what}",
                quote(first_id),
                quote(last_id)
            ));
        }
        self.summary.sealed += found;
        let predating = range.times.iter().filter(|time| *time < began).count();
        if let Some(first_line) = range.first_line.filter(|_| predating > 0) {
            self.summary.predating += predating;
            self.summary.predating_lines.get_or_insert([first_line; 2])[1] = self.line_number - 1;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Summary {
        self.summary.not_yet_sealed = self.range.times.len();
        match self.first.take() {
            Some(first) => self.check_ends(&first),
            None if self.summary.fault_count > 0 => {}
            None => self.fault("there is no checkpoint, so nothing can be verified".into()),
        }
        self.summary
    }

    /// The chain must begin where retention or a kept checkpoint says, and reach each kept one.
    fn check_ends(&mut self, first: &Checkpoint) {
        let before = first.number - 1;
        let mut is_start_known = before <= self.removed;
        self.summary.first_checkpoint = first.number;
        self.summary.removed_until = (self.removed > 0).then(|| self.expired.to_string());
        for Kept { number, hash, latest } in std::mem::take(&mut self.kept) {
            if number > before {
                let last = self.summary.last_checkpoint;
                self.fault(format!(
                    "checkpoint {number}, which was kept, is missing; the last one here is {last}"
                ));
            } else if number <= self.removed && latest > self.expired {
                self.fault(format!(
                    "checkpoint {number}, which was kept, is missing; it reaches {latest}, and \
                     retention has removed only entries up to {}",
                    self.expired
                ));
            } else if number < before {
                self.summary.notes.push(format!(
                    "The kept checkpoint {number} is from before the chain begins, so it shows \
                     nothing."
                ));
            } else if hash == first.previous {
                is_start_known = true;
            } else {
                self.fault(format!("the chain does not follow the kept checkpoint {number}"));
            }
        }
        if !is_start_known {
            self.fault(format!(
                "line 1: checkpoints {} to {before} are missing, with their entries, and none here \
                 says that retention removed them",
                self.removed + 1
            ));
        }
    }

    fn fault(&mut self, fault: String) {
        self.summary.fault_count += 1;
        if self.summary.faults.len() < MAX_FAULTS_KEPT {
            self.summary.faults.push(fault);
        }
    }
}
