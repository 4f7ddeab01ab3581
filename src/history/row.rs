//! One row of a history: all that is kept of the calls with one owner and key. Its size does not
//! grow with them.

use std::slice;

use serde::{Deserialize, Serialize};

use super::{HistoryUse, Member, Totals, Window, parties::Parties, recent::Recent};
use crate::{
    derived::Amount,
    model::{Duration, Problem, ProblemType, Time, TokenClaims, text::quote},
};

/// Stored in this form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HistoryRow {
    /// Apart from the tallies, so that it never ages and outlives a change of `sum` or `window`.
    running: u64,
    /// More than one only after such a change. Replicas reload at different moments, and must not
    /// wipe each other's.
    tallies: Vec<Tally>,
    /// How often it has been written. It is written only if the ledger still says the same, so a
    /// missing lock fails a transaction and loses no call.
    #[serde(skip)]
    pub version: i64,
    /// What the ledger has as its expiry.
    #[serde(skip)]
    pub stored_expiry: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Tally {
    window: Window,
    /// Oldest first.
    parts: Vec<Part>,
    recent: Recent,
    users: Parties,
    agents: Parties,
}

/// The calls between two times. They leave the window together, with the last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "StoredPart", into = "StoredPart")]
struct Part {
    first: Time,
    last: Time,
    count: u64,
    succeeded: u64,
    sum: Amount,
}

/// A part without its members' names, which would double a row that every call reads and writes.
type StoredPart = (Time, Time, u64, u64, Amount);

/// What an attempt put into a row, kept so that its report can find it. Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub row: String,
    pub is_shared: bool,
    window: Window,
    at: Time,
    amount: Amount,
    agents: Vec<String>,
}

/// How far a recorded call has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// Under way, or in doubt.
    Running,
    Succeeded,
    Failed,
}

impl HistoryRow {
    pub fn running(&self) -> u64 {
        self.running
    }

    /// When its last call leaves its window. From then on, only running calls keep it.
    pub fn expires(&self) -> Time {
        self.tallies.iter().map(Tally::expires).max().unwrap_or_default()
    }

    /// What a repeat guard knows, under this length of its window and any earlier one. Whoever
    /// widens it in an incident must not let the last calls be repeated.
    pub fn repeats(&self, length: Duration, now: Time) -> Totals {
        let mut totals = Totals { running: self.running, ..Totals::default() };
        for tally in &self.tallies {
            tally.add_to(&mut totals, length.min(tally.window.length), now);
        }
        totals
    }

    /// The totals, with the names that the call's policies read.
    pub fn totals_for(&self, call: &HistoryUse, now: Time) -> Result<Totals, Problem> {
        let window = &call.plan.window;
        if call.plan.is_repeat_guard() {
            return Ok(self.repeats(window.length, now));
        }
        let mut totals = Totals { running: self.running, ..Totals::default() };
        let Some(tally) = self.tally(window) else { return Ok(totals) };
        tally.add_to(&mut totals, window.length, now);
        let names = |member: Member, parties: &Parties| match call.plan.reads(member) {
            true => parties.names(tally.reach(now), now).ok_or_else(|| beyond_bound(call)),
            false => Ok(Default::default()),
        };
        totals.users = names(Member::Users, &tally.users)?;
        totals.agents = names(Member::Agents, &tally.agents)?;
        Ok(totals)
    }

    /// Refuses a call whose names would not fit, since none may be dropped to make room.
    pub fn check_room(
        &self,
        call: &HistoryUse,
        claims: &TokenClaims,
        now: Time,
    ) -> Result<(), Problem> {
        let Some(tally) = self.tally(&call.plan.window) else { return Ok(()) };
        for (member, parties, names) in [
            (Member::Users, &tally.users, slice::from_ref(&claims.user.id)),
            (Member::Agents, &tally.agents, &claims.actors),
        ] {
            if call.plan.read_anywhere.contains(&member)
                && !parties.has_room_for(names, tally.reach(now), now)
            {
                return Err(beyond_bound(call));
            }
        }
        Ok(())
    }

    /// Records a call that is allowed, as running.
    pub fn record(
        &mut self,
        row: String,
        call: &HistoryUse,
        claims: &TokenClaims,
        now: Time,
    ) -> Mark {
        let window = &call.plan.window;
        let is_read = |member| call.plan.read_anywhere.contains(&member);
        self.running += 1;
        self.tallies.retain(|tally| now < tally.expires());
        let index = self.tallies.iter().position(|tally| tally.window == *window);
        let index = index.unwrap_or_else(|| {
            self.tallies.push(Tally::new(window));
            self.tallies.len() - 1
        });
        let tally = &mut self.tallies[index];
        let at = tally.count(call.amount, now);
        tally.recent.add(at, window.length, now);
        let user = slice::from_ref(&claims.user.id);
        let reach = tally.reach(now);
        tally.users.add(user, is_read(Member::Users), at, reach, now);
        tally.agents.add(&claims.actors, is_read(Member::Agents), at, reach, now);
        Mark {
            row,
            is_shared: call.is_shared(),
            window: window.clone(),
            at,
            amount: call.amount,
            agents: claims.actors.clone(),
        }
    }

    /// Notes that a running call has ended with its effect, or with a failure.
    pub fn finish(&mut self, mark: &Mark, has_succeeded: bool) {
        self.running = self.running.saturating_sub(1);
        if let Some(part) = self.tally_of(mark).and_then(|tally| tally.part_of(mark)) {
            part.succeeded += u64::from(has_succeeded);
        }
    }

    /// Makes the row as if the call, which was `user`'s, had never been allowed.
    pub fn take_back(&mut self, mark: &Mark, user: &String, progress: Progress, now: Time) {
        self.running = self.running.saturating_sub((progress == Progress::Running).into());
        let Some(tally) = self.tally_of(mark) else { return };
        // What has left the window is not taken back a second time.
        let Some(part) = tally.part_of(mark) else { return };
        part.count = part.count.saturating_sub(1);
        part.succeeded = part.succeeded.saturating_sub((progress == Progress::Succeeded).into());
        part.sum = part.sum - mark.amount;
        tally.recent.take_back(mark.at, mark.window.length, now);
        let reach = tally.reach(now);
        tally.users.take_back(slice::from_ref(user), mark.at, reach, now);
        tally.agents.take_back(&mark.agents, mark.at, reach, now);
    }

    fn tally(&self, window: &Window) -> Option<&Tally> {
        self.tallies.iter().find(|tally| tally.window == *window)
    }

    fn tally_of(&mut self, mark: &Mark) -> Option<&mut Tally> {
        self.tallies.iter_mut().find(|tally| tally.window == mark.window)
    }
}

impl Tally {
    fn new(window: &Window) -> Self {
        Self {
            window: window.clone(),
            parts: Vec::new(),
            recent: Recent::default(),
            users: Parties::default(),
            agents: Parties::default(),
        }
    }

    fn expires(&self) -> Time {
        self.parts.last().map_or(Time::default(), |part| part.last + self.window.length)
    }

    /// The window, stretched back to the first call that still counts. Names are kept for as long,
    /// or a policy could see that a call succeeded and not who made it.
    fn reach(&self, now: Time) -> Duration {
        let length = self.window.length;
        let oldest = self.parts.iter().find(|part| now < part.last + length);
        oldest.map_or(length, |part| length.max(Duration(now.0 - part.first.0 + 1)))
    }

    /// Adds all but the users and agents, of the calls within `length`.
    fn add_to(&self, totals: &mut Totals, length: Duration, now: Time) {
        for part in self.parts.iter().filter(|part| now < part.last + length) {
            totals.count += part.count;
            totals.succeeded += part.succeeded;
            totals.sum = totals.sum + part.sum;
        }
        totals.last = totals.last.max(self.recent.last(length, now));
    }

    /// Counts a call. Returns its time, which is never before an earlier call's.
    fn count(&mut self, amount: Amount, now: Time) -> Time {
        let length = self.window.length;
        self.parts.retain(|part| now < part.last + length);
        match self.parts.last_mut().filter(|part| now <= part.first + length.one_part()) {
            Some(part) => {
                part.count += 1;
                part.sum = part.sum + amount;
                part.last = part.last.max(now);
                part.last
            }
            None => {
                self.parts.push(Part {
                    first: now,
                    last: now,
                    count: 1,
                    succeeded: 0,
                    sum: amount,
                });
                now
            }
        }
    }

    fn part_of(&mut self, mark: &Mark) -> Option<&mut Part> {
        self.parts.iter_mut().find(|part| (part.first..=part.last).contains(&mark.at))
    }
}

impl From<StoredPart> for Part {
    fn from((first, last, count, succeeded, sum): StoredPart) -> Self {
        Self { first, last, count, succeeded, sum }
    }
}

impl From<Part> for StoredPart {
    fn from(Part { first, last, count, succeeded, sum }: Part) -> Self {
        (first, last, count, succeeded, sum)
    }
}

/// It does not say which bound, since that would tell of other users' calls.
fn beyond_bound(call: &HistoryUse) -> Problem {
    let name = quote(&call.plan.history.name);
    ProblemType::LimitExceeded.because(format!(
        "The history {name} is at a bound, which clears with its window. Tell the user."
    ))
}
