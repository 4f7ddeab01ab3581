//! The jobs that wait for the writer, and which of them share the next commit.

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use crate::{
    ledger::{
        company::{Company, PAUSE},
        engine::Job,
    },
    rules::{Lock, Owner},
};

const JOBS_PER_COMMIT: usize = 256;
/// Everyone in a commit waits for all of it, so one user gets only this much of each. More is a
/// flood.
const JOBS_PER_USER: usize = 8;

/// Jobs in the order of their arrival.
#[derive(Default)]
pub struct Backlog {
    waiting: VecDeque<Waiting>,
    /// When each pause ends, by user.
    paused: HashMap<String, Instant>,
    company: Company,
}

struct Waiting {
    /// `None` where only the ledger knows the user, or there is none.
    user: Option<String>,
    job: Box<dyn Job>,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn add(&mut self, job: Box<dyn Job>, now: Instant) {
        let user = job.locks().into_iter().find_map(|lock| match lock {
            Lock::User(Owner::Id(user)) => Some(user),
            _ => None,
        });
        if let Some(user) = &user {
            self.company.note_job(user.as_bytes(), now);
        }
        self.waiting.push_back(Waiting { user, job });
    }

    /// Takes the oldest jobs, passing over those of a user who has had their part. It is empty if
    /// all that wait are paused.
    pub fn next_group(&mut self, now: Instant) -> VecDeque<Box<dyn Job>> {
        self.paused.retain(|_, until| now < *until);
        let has_company = self.company.is_about(now);
        let mut group = VecDeque::new();
        let mut taken: HashMap<String, usize> = HashMap::new();
        for waiting in std::mem::take(&mut self.waiting) {
            let user = waiting.user.as_ref();
            let is_paused = user.is_some_and(|user| self.paused.contains_key(user));
            let has_had_part = user.and_then(|user| taken.get(user)) == Some(&JOBS_PER_USER);
            if has_had_part && has_company && !is_paused {
                self.paused.extend(user.map(|user| (user.clone(), now + PAUSE)));
            }
            if is_paused || has_had_part || group.len() == JOBS_PER_COMMIT {
                self.waiting.push_back(waiting);
                continue;
            }
            if let Some(user) = waiting.user {
                *taken.entry(user).or_default() += 1;
            }
            group.push_back(waiting.job);
        }
        group
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ledger::engine::job_of,
        model::Time,
        rules::{
            Change, Read, Rows, Rule,
            idempotency::AttemptKey,
            keyless::{Retire, Retirement},
        },
    };

    struct Of(&'static str);

    impl Rule for Of {
        type Reply = ();

        fn locks(&self) -> Vec<Lock> {
            vec![Lock::User(Owner::Id(self.0.into()))]
        }

        fn reads(&self) -> Vec<Read> {
            Vec::new()
        }

        fn decide(self, _rows: Rows, _now: Time, _changes: &mut Vec<Change>) {}
    }

    fn backlog_of(users: impl Iterator<Item = &'static str>, now: Instant) -> Backlog {
        let mut backlog = Backlog::default();
        for user in users {
            backlog.add(job_of(Of(user), ()).0, now);
        }
        backlog
    }

    #[test]
    fn a_job_behind_another_users_flood_is_in_the_next_commit_and_the_flood_pauses() {
        let now = Instant::now();
        let mut backlog = backlog_of(["loud"; 100].into_iter().chain(["quiet"]), now);
        let group = backlog.next_group(now);
        assert_eq!(group.len(), JOBS_PER_USER + 1);
        assert!(format!("{:?}", group[JOBS_PER_USER].locks()).contains("quiet"));
        assert_eq!(backlog.len(), 100 - JOBS_PER_USER);

        assert!(backlog.next_group(now).is_empty());
        assert_eq!(backlog.next_group(now + PAUSE).len(), JOBS_PER_USER);
    }

    #[test]
    fn a_keyless_call_is_not_retired_ahead_of_its_users_waiting_calls() {
        let now = Instant::now();
        let mut backlog = backlog_of(["loud"; JOBS_PER_USER + 1].into_iter(), now);
        let attempt = AttemptKey { backend: "orders".into(), id: "delivered".into() };
        let retire = Retire { user: "loud".into(), attempt, why: Retirement::Settled };
        backlog.add(job_of(retire, ()).0, now);

        assert_eq!(backlog.next_group(now).len(), JOBS_PER_USER);
        let reads = Vec::from_iter(backlog.next_group(now).iter().map(|job| job.reads().len()));
        assert_eq!(reads, [0, 1]);
    }

    #[test]
    fn a_user_who_is_alone_never_pauses() {
        let now = Instant::now();
        let mut backlog = backlog_of(["loud"; 100].into_iter(), now);
        for _ in 0..3 {
            assert_eq!(backlog.next_group(now).len(), JOBS_PER_USER);
        }
    }
}
