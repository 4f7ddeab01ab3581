//! A cap on how much of something each holder has at once.

use std::{
    collections::hash_map::Entry,
    hash::{BuildHasher, Hash},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use foldhash::{HashMap, quality::RandomState};

use crate::model::Problem;

/// What each user, agent or backend holds of one resource.
pub struct Quota {
    /// The key in `[limits]` that a refusal names.
    setting: &'static str,
    limit: usize,
    /// By the hash of a holder's name, which spares each request a copy of it.
    held: Mutex<HashMap<u64, usize>>,
    hasher: RandomState,
}

/// An amount that counts against a [`Quota`] until it is dropped.
pub struct Portion {
    quota: Arc<Quota>,
    holder: u64,
    amount: usize,
}

impl Quota {
    pub fn new(setting: &'static str, limit: usize) -> Arc<Self> {
        Arc::new(Self { setting, limit, held: Mutex::default(), hasher: RandomState::default() })
    }

    /// Someone who holds nothing can take any amount, so that no request is refused for ever.
    pub fn take(self: &Arc<Self>, holder: impl Hash, amount: usize) -> Result<Portion, Problem> {
        let holder = self.hasher.hash_one(holder);
        let mut all = self.lock();
        let held = all.entry(holder).or_default();
        if *held > 0 && *held + amount > self.limit {
            return Err(Problem::overloaded(self.setting));
        }
        *held += amount;
        Ok(Portion { quota: Arc::clone(self), holder, amount })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, usize>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Portion {
    fn drop(&mut self) {
        if let Entry::Occupied(mut held) = self.quota.lock().entry(self.holder) {
            *held.get_mut() -= self.amount;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_holders_own_excess_is_refused_and_nothing_is_remembered_afterwards() {
        let quota = Quota::new("requests_per_user", 10);
        let first = quota.take("alice", 6).unwrap();
        let refusal = quota.take("alice", 5).err().unwrap();
        assert!(refusal.detail.contains("limits.requests_per_user"));
        let others = [quota.take("alice", 4).unwrap(), quota.take("bob", 99).unwrap()];

        drop(first);
        assert!(quota.take("alice", 6).is_ok());
        drop(others);
        assert!(quota.lock().is_empty());
    }
}
