//! The users, or the agents, who made a row's calls.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::recent::Recent;
use crate::model::{Duration, Time, is_default};

/// The most names that are kept where a policy reads them.
const MAX_NAMES: usize = 1000;
/// Where none does, a few are kept for one that may come. A row that a whole company shares would
/// otherwise write all of their names with each call.
const MAX_UNREAD_NAMES: usize = 32;

/// A set of names within a window. Stored in this form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parties {
    names: BTreeMap<String, Recent>,
    /// Until then, the window holds calls whose names were not kept.
    #[serde(default, skip_serializing_if = "is_default")]
    incomplete_until: Time,
    /// Until then, the window holds a call from when a policy read the names. A reload that drops
    /// the policy for a moment, or a replica that lags, must not lose them.
    #[serde(default, skip_serializing_if = "is_default")]
    read_until: Time,
}

impl Parties {
    /// `None` if some are missing.
    pub fn names(&self, window: Duration, now: Time) -> Option<BTreeSet<String>> {
        (self.incomplete_until <= now).then(|| self.present(window, now).cloned().collect())
    }

    pub fn has_room_for(&self, names: &[String], window: Duration, now: Time) -> bool {
        let is_new =
            |name: &&String| self.names.get(*name).and_then(|it| it.last(window, now)).is_none();
        let new = names.iter().filter(is_new).count();
        new == 0 || self.present(window, now).count() + new <= MAX_NAMES
    }

    pub fn add(&mut self, names: &[String], is_read: bool, at: Time, window: Duration, now: Time) {
        self.names.retain(|_, recent| recent.last(window, now).is_some());
        for name in names {
            self.names.entry(name.clone()).or_default().add(at, window, now);
        }
        if is_read {
            self.read_until = at + window;
            return;
        }
        let most = if now < self.read_until { MAX_NAMES } else { MAX_UNREAD_NAMES };
        if self.names.len() > most || now < self.incomplete_until {
            self.names.clear();
            // The call may count for up to one part longer than its window.
            self.incomplete_until = self.incomplete_until.max(at + window + window.one_part());
        }
    }

    pub fn take_back(&mut self, names: &[String], at: Time, window: Duration, now: Time) {
        for name in names {
            if let Some(recent) = self.names.get_mut(name) {
                recent.take_back(at, window, now);
            }
        }
    }

    fn present(&self, window: Duration, now: Time) -> impl Iterator<Item = &String> {
        let present = self.names.iter().filter(move |(_, it)| it.last(window, now).is_some());
        present.map(|(name, _)| name)
    }
}
