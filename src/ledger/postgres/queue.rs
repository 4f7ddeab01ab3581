//! Where transactions wait for one lock, instead of on connections that others need.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::ledger::engine::Job;

const MIN_GROUP: usize = 2;
const MAX_GROUP: usize = 32;
/// Fewer jobs than this are not worth a second connection.
const MIN_SPARE_GROUP: usize = 8;

/// The turns at one lock, and the jobs that can share a turn.
pub struct Queue {
    turns: Arc<Semaphore>,
    spare_turn: Arc<Semaphore>,
    waiting: Mutex<VecDeque<Waiting>>,
    group_size: AtomicUsize,
}

/// A job that whoever has the next turn may run.
pub struct Waiting {
    pub job: Box<dyn Job>,
    pub since: Instant,
    /// Gives the job back to its own task. Dropping it says that the job is finished.
    pub owner: oneshot::Sender<Box<dyn Job>>,
}

impl Queue {
    /// `turns` transactions may wait for the lock in the database.
    pub fn new(turns: usize) -> Self {
        Self {
            turns: Arc::new(Semaphore::new(turns)),
            spare_turn: Arc::new(Semaphore::new(1)),
            waiting: Mutex::default(),
            group_size: MIN_GROUP.into(),
        }
    }

    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.turns).acquire_owned().await.ok()
    }

    pub fn turn_if_free(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.turns).try_acquire_owned().ok()
    }

    /// One more turn, for when enough jobs wait behind the group that runs. They wait for the lock
    /// in the database, which saves them a round trip.
    pub fn spare_turn(&self) -> Option<OwnedSemaphorePermit> {
        let is_busy = (MIN_SPARE_GROUP..=MAX_GROUP).contains(&self.lock().len());
        if !is_busy || self.turns.available_permits() > 0 {
            return None;
        }
        Arc::clone(&self.spare_turn).try_acquire_owned().ok()
    }

    /// Whether more jobs wait than one group can take.
    pub fn is_flooded(&self) -> bool {
        self.lock().len() > MAX_GROUP
    }

    pub fn add(&self, waiting: Waiting) {
        self.lock().push_back(waiting);
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// How many jobs to load together next.
    pub fn group_size(&self) -> usize {
        self.group_size.load(Relaxed)
    }

    /// The next group is twice as large as the part of this one that could run. So jobs that
    /// outdate each other, or whose rows are long, are not loaded in vain many at a time.
    pub fn note_group(&self, ran: usize) {
        self.group_size.store((2 * ran).clamp(MIN_GROUP, MAX_GROUP), Relaxed);
    }

    /// Takes the oldest jobs.
    pub fn take_group(&self) -> Vec<Waiting> {
        let mut waiting = self.lock();
        let count = self.group_size().min(waiting.len());
        waiting.drain(..count).collect()
    }

    /// Takes the jobs that have waited since `time` or longer.
    pub fn take_waiting_since(&self, time: Instant) -> VecDeque<Waiting> {
        let mut waiting = self.lock();
        let (old, recent) = waiting.drain(..).partition(|it| it.since <= time);
        *waiting = recent;
        old
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Waiting>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::engine::job_of;

    #[test]
    fn there_is_one_spare_turn_for_enough_jobs_behind_a_running_group() {
        let queue = Queue::new(1);
        for waiting in 1..=40 {
            let job = job_of(Vec::new(), ()).0;
            queue.add(Waiting { job, since: Instant::now(), owner: oneshot::channel().0 });
            assert!(queue.spare_turn().is_none());

            let _running = queue.turn_if_free().unwrap();
            let spare = queue.spare_turn();
            assert_eq!(spare.is_some(), (8..=32).contains(&waiting));
            assert!(queue.spare_turn().is_none());
            assert_eq!(queue.is_flooded(), waiting > 32);
        }
    }
}
