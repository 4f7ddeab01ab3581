//! Running a job in a transaction: wait for its turn, lock, load, decide, write. Most can share the
//! transaction with others of their user.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use moka::sync::Cache;
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::{sleep, timeout, timeout_at},
};

use super::{
    execute::{self, stored_name},
    group::{Fate, Group},
    locks::{self, AdvisoryLock, Rank, has_locked_wrong_user, owner_of},
    log,
    pool::{Borrowed, Pool, with_connection},
    queue::{Queue, Waiting},
};
use crate::{
    clock::Clock,
    ledger::{
        Error, Result,
        company::{Company, PAUSE},
        engine::{Job, Settings},
        sql::Dialect,
        tables,
    },
    rules::{Change, Lock, Owner, Rows, histories, idempotency::AttemptKey},
};

const CACHED_QUEUES: u64 = 4096;
/// How many transactions may wait in the database for one shared lock. With more than one, the next
/// is there when it comes free.
const WAITERS_PER_SHARED_LOCK: usize = 3;
const CACHED_ATTEMPTS: u64 = 4096;

/// Runs transactions on a pool of its own.
pub struct Transactions {
    pub pool: Pool,
    /// The transactions of one user, or on one shared lock, queue here and not on connections that
    /// others need. The locks in the database are what keeps them apart, so forgetting a queue does
    /// no harm.
    queues: Cache<i64, Arc<Queue>>,
    /// The attempts that began here, which spares each report a query and a false start.
    attempts: Cache<AttemptKey, Foreseen>,
    company: Mutex<Company>,
    clock: Arc<dyn Clock>,
    settings: Settings,
}

/// What a transaction will turn out to lock.
#[derive(Clone, Default)]
struct Foreseen {
    /// The stored name of its user.
    user: Option<Vec<u8>>,
    /// The locks that it takes once it has read its first rows.
    further_locks: Vec<Lock>,
}

/// What a transaction waits for before it begins.
struct Turn<'a> {
    foreseen: Foreseen,
    borrowed: Borrowed<'a>,
    locks: Vec<AdvisoryLock>,
    _queues: Vec<OwnedSemaphorePermit>,
}

/// How a transaction ended, if nothing failed.
enum Ending {
    Committed,
    WrongUser,
    /// It has changed nothing, and must queue for these locks first.
    MustQueue(Vec<Lock>),
}

impl Transactions {
    pub fn new(pool: Pool, clock: Arc<dyn Clock>, settings: Settings) -> Self {
        let lru = moka::policy::EvictionPolicy::lru;
        let queues = Cache::builder().max_capacity(CACHED_QUEUES).eviction_policy(lru()).build();
        let attempts =
            Cache::builder().max_capacity(CACHED_ATTEMPTS).eviction_policy(lru()).build();
        Self { pool, queues, attempts, company: Mutex::default(), clock, settings }
    }

    pub async fn run(&self, mut job: Box<dyn Job>) {
        let queued = Instant::now();
        let locks = job.locks();
        let foreseen = timeout(self.longest_wait(), self.foresee(owner_of(&locks))).await;
        let mut foreseen = match foreseen.unwrap_or(Err(Error::QueueTimeout)) {
            Ok(foreseen) => Some(foreseen),
            Err(error) => return job.finish(Err(error)),
        };
        if let Some(Foreseen { user: Some(user), further_locks }) = &foreseen
            && let [of_user, others @ ..] = &locks::in_order(&locks, Some(user))[..]
            && further_locks.is_empty()
            && others.iter().all(|lock| lock.rank != Rank::SharedState)
            && let Some(queue) = self.queue_of(of_user)
        {
            let Some(given_back) = self.run_with_others(job, queued, &queue, user).await else {
                return;
            };
            job = given_back;
            foreseen = None;
        }
        let committed = self.run_alone(job.as_mut(), queued, foreseen).await;
        job.finish(committed);
    }

    /// A job that has waited this long never begins, and one that has begun gets its whole time.
    /// Otherwise, under overload, each would be cut off midway and cost a connection.
    fn longest_wait(&self) -> Duration {
        self.settings.timeout * 3 / 4
    }

    /// Leaves the job to whichever of its user's tasks has the next turn, which may be this one.
    /// Gives it back if it has to run alone.
    async fn run_with_others(
        &self,
        job: Box<dyn Job>,
        since: Instant,
        queue: &Queue,
        user: &[u8],
    ) -> Option<Box<dyn Job>> {
        let (owner, mut ended) = oneshot::channel();
        queue.add(Waiting { job, since, owner });
        self.company().note_job(user, since);
        let failure = loop {
            let waiting = async {
                let turn = match queue.spare_turn().filter(|_| self.pool.has_plenty()) {
                    None => queue.turn().await,
                    spare => spare,
                };
                let has_work = !queue.is_empty();
                Ok(if has_work { Some((turn, self.pool.borrow().await?)) } else { None })
            };
            let deadline = since + self.longest_wait();
            let waited = tokio::select! {
                biased;
                ended = &mut ended => return ended.ok(),
                waited = timeout_at(deadline.into(), waiting) => waited,
            };
            match waited.unwrap_or(Err(Error::QueueTimeout)) {
                Ok(Some((_turn, borrowed))) => {
                    self.run_groups(queue, borrowed, user).await;
                    if queue.is_flooded() && self.company().is_about(Instant::now()) {
                        sleep(PAUSE).await;
                    }
                }
                Ok(None) => return ended.await.ok(),
                Err(error) => break error,
            }
        };
        for waiting in queue.take_waiting_since(since) {
            waiting.job.finish(Err(failure.clone()));
        }
        ended.await.ok()
    }

    fn company(&self) -> MutexGuard<'_, Company> {
        self.company.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the oldest jobs, in as few transactions as they allow.
    async fn run_groups(&self, queue: &Queue, borrowed: Borrowed<'_>, user: &[u8]) {
        let mut waiting = queue.take_group();
        loop {
            for late in waiting.extract_if(.., |it| it.since.elapsed() > self.longest_wait()) {
                late.job.finish(Err(Error::QueueTimeout));
            }
            if waiting.is_empty() {
                return borrowed.give_back();
            }
            let later = waiting.split_off(queue.group_size().min(waiting.len()));
            let mut fates = Vec::new();
            let committed = self.run_group(&mut waiting, &borrowed, user, &mut fates).await;
            if committed.is_err() {
                queue.note_group(0);
                let all = waiting.into_iter().chain(later);
                return all.for_each(|it| it.job.finish(committed.clone()));
            }
            queue.note_group(fates.iter().filter(|it| !matches!(it, Fate::Outdated)).count());
            let mut outdated = Vec::new();
            for (member, fate) in waiting.into_iter().zip(fates) {
                match fate {
                    Fate::Decided(result) => member.job.finish(result),
                    Fate::Outdated => outdated.push(member),
                    Fate::Alone => drop(member.owner.send(member.job)),
                }
            }
            waiting = outdated.into_iter().chain(later).collect();
        }
    }

    async fn run_group(
        &self,
        members: &mut [Waiting],
        borrowed: &Borrowed<'_>,
        user: &[u8],
        fates: &mut Vec<Fate>,
    ) -> Result<()> {
        let group = Group {
            db: borrowed.get()?,
            clock: &*self.clock,
            user,
            max_entry_bytes: self.settings.max_entry_bytes,
            observer: &|changes| self.remember_attempts(changes),
        };
        let mut jobs: Vec<&mut dyn Job> = Vec::new();
        for member in members {
            jobs.push(member.job.as_mut());
        }
        let ran = timeout(self.settings.timeout, group.run(&mut jobs, fates)).await;
        ran.map_err(|_| Error::TransactionTimeout)?
    }

    async fn run_alone(
        &self,
        job: &mut dyn Job,
        queued: Instant,
        mut foreseen: Option<Foreseen>,
    ) -> Result<()> {
        let locks = job.locks();
        loop {
            let waiting = self.wait_for_turn(&locks, foreseen.take());
            let turn = timeout(self.longest_wait().saturating_sub(queued.elapsed()), waiting).await;
            let turn = turn.map_err(|_| Error::QueueTimeout)??;
            let running = self.transact(&turn, &locks, job);
            let ending = timeout(self.settings.timeout, running).await;
            match ending.map_err(|_| Error::TransactionTimeout)?? {
                Ending::Committed => {
                    turn.borrowed.give_back();
                    return Ok(());
                }
                Ending::MustQueue(further_locks) => {
                    turn.borrowed.give_back();
                    foreseen = Some(Foreseen { further_locks, ..turn.foreseen });
                }
                Ending::WrongUser => {}
            }
        }
    }

    async fn wait_for_turn(&self, locks: &[Lock], foreseen: Option<Foreseen>) -> Result<Turn<'_>> {
        let foreseen = match foreseen {
            Some(foreseen) => foreseen,
            None => self.foresee(owner_of(locks)).await?,
        };
        let locks = locks::in_order(locks, foreseen.user.as_deref());
        let further_locks = locks::in_order(&foreseen.further_locks, None);
        let mut queues = Vec::new();
        for queue in locks.iter().chain(&further_locks).filter_map(|lock| self.queue_of(lock)) {
            queues.extend(queue.turn().await);
        }
        Ok(Turn { foreseen, borrowed: self.pool.borrow().await?, locks, _queues: queues })
    }

    fn queue_of(&self, lock: &AdvisoryLock) -> Option<Arc<Queue>> {
        let waiters = match lock.rank {
            Rank::User => 1,
            Rank::SharedState => WAITERS_PER_SHARED_LOCK,
            Rank::Attempt | Rank::Subject => return None,
        };
        Some(self.queues.get_with(lock.key, || Arc::new(Queue::new(waiters))))
    }

    /// A place in each queue that the turn has not waited in. `None` if one of them is full.
    fn join_queues(
        &self,
        turn: &Turn<'_>,
        locks: &[AdvisoryLock],
    ) -> Option<Vec<OwnedSemaphorePermit>> {
        let waited_for = locks::in_order(&turn.foreseen.further_locks, None);
        let unforeseen = locks.iter().filter(|lock| !waited_for.contains(lock));
        let queues = unforeseen.filter_map(|lock| self.queue_of(lock));
        queues.map(|queue| queue.turn_if_free()).collect()
    }

    async fn transact(&self, turn: &Turn<'_>, locks: &[Lock], job: &mut dyn Job) -> Result<Ending> {
        let db = turn.borrowed.get()?;
        let user = turn.foreseen.user.as_deref();
        let now = locks::begin(db, &turn.locks, &*self.clock).await?;
        let mut rows = Rows::default();
        let selects = tables::selects(Dialect::Postgres, job.reads());
        let now = execute::load(db, selects, now, &mut rows).await?;
        if has_locked_wrong_user(locks, user, &rows) {
            return Ok(Ending::WrongUser);
        }
        let wanted = job.further_locks(&rows);
        let further_locks = locks::in_order(&wanted, None);
        let Some(_queues) = self.join_queues(turn, &further_locks) else {
            db.batch_execute("ROLLBACK").await?;
            return Ok(Ending::MustQueue(wanted));
        };
        let selects = tables::selects(Dialect::Postgres, job.further_reads(&rows, now)?);
        let now = match further_locks.as_slice() {
            [] => execute::load(db, selects, async { Ok(now) }, &mut rows).await?,
            locks => {
                execute::load(db, selects, locks::take(db, locks, &*self.clock).await?, &mut rows)
                    .await?
            }
        };

        let changes = job.decide(rows, now)?;
        self.remember_attempts(&changes);
        let mut writes = tables::writes(Dialect::Postgres, changes, self.settings.max_entry_bytes)?;
        writes.statements.extend(log::append(&writes.log));
        execute::commit(db, &writes.statements, now).await?;
        Ok(Ending::Committed)
    }

    async fn foresee(&self, owner: Option<&Owner>) -> Result<Foreseen> {
        // Removes the cached attempt, so that a wrong user is not tried twice.
        if let Some(Owner::OfAttempt(key)) = owner
            && let Some(foreseen) = self.attempts.remove(key)
        {
            return Ok(foreseen);
        }
        let user = match owner {
            None => None,
            Some(Owner::Id(user)) => Some(stored_name(user)),
            Some(owner) => with_connection!(self.pool, |db| locks::find_user(db, owner)),
        };
        Ok(Foreseen { user, further_locks: Vec::new() })
    }

    fn remember_attempts(&self, changes: &[Change]) {
        for change in changes {
            if let Change::AddRecord(record) = change {
                let attempt = record.key.attempt(&record.attempt_id);
                let user = Some(stored_name(&record.key.user));
                self.attempts
                    .insert(attempt, Foreseen { user, further_locks: histories::locks_of(record) });
            }
        }
    }
}
