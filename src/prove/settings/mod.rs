//! Compares what two bundles say outside their policies. A change that is not known to be harmless
//! counts as wider.
//!
//! Each struct is taken apart in full, so that a new setting does not compile until it is compared.

mod agents;
mod shared;
mod tools;

use std::{collections::BTreeSet, fmt};

use super::side::Side;
use crate::model::{SecretHashes, text::quote_all};

/// What a change does to what is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Nothing, or only through the policies, which the solver answers for.
    Same,
    Narrower,
    Wider,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Narrower => "narrower",
            Self::Wider => "wider",
        }
    }

    fn wider_if(is_wider: bool) -> Self {
        if is_wider { Self::Wider } else { Self::Narrower }
    }
}

/// What a setting belongs to.
#[derive(Clone, Debug, PartialEq)]
pub enum Topic {
    Agent(String),
    Backend(String),
    Tool(String),
    Derived(String),
    History(String),
    EntityType(String),
    Entities,
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(name) => write!(f, "agent {name}"),
            Self::Backend(name) => write!(f, "backend {name}"),
            Self::Tool(id) => write!(f, "tool {id}"),
            Self::Derived(name) => write!(f, "derived value {name}"),
            Self::History(name) => write!(f, "history {name}"),
            Self::EntityType(name) => write!(f, "type {name}"),
            Self::Entities => f.write_str("entities"),
        }
    }
}

/// One difference between the bundles.
#[derive(Debug)]
pub struct Change {
    pub topic: Topic,
    pub what: String,
    pub effect: Effect,
}

pub fn compare(new: Side<'_>, old: Side<'_>) -> Vec<Change> {
    let mut changes = Vec::new();
    agents::compare(new.bundle, old.bundle, &mut changes);
    tools::compare(new.bundle, old.bundle, &mut changes);
    shared::compare(new, old, &mut changes);
    changes
}

/// Collects the changes of one topic.
struct Notes<'a> {
    topic: Topic,
    changes: &'a mut Vec<Change>,
}

impl Notes<'_> {
    fn add(&mut self, effect: Effect, what: impl Into<String>) {
        self.changes.push(Change { topic: self.topic.clone(), what: what.into(), effect });
    }

    /// The two, if both bundles have the topic. Otherwise it notes which one does.
    fn both<T>(
        &mut self,
        new: Option<T>,
        old: Option<T>,
        [if_added, if_removed]: [Effect; 2],
    ) -> Option<(T, T)> {
        match (&new, &old) {
            (Some(_), None) => self.add(if_added, "is new"),
            (None, Some(_)) => self.add(if_removed, "is gone"),
            _ => {}
        }
        new.zip(old)
    }

    /// Notes a setting that differs, with both of its values.
    fn value(&mut self, effect: Effect, key: &str, new: impl fmt::Display, old: impl fmt::Display) {
        let new = new.to_string();
        let old = old.to_string();
        if new != old {
            self.add(effect, format!("{key} was {old}, and is {new}"));
        }
    }

    /// Notes what a list has gained, and what it has lost.
    fn list(
        &mut self,
        key: &str,
        new: &BTreeSet<String>,
        old: &BTreeSet<String>,
        effects: [Effect; 2],
    ) {
        let differences = [("gains", new - old), ("loses", old - new)];
        for ((verb, items), effect) in differences.into_iter().zip(effects) {
            if !items.is_empty() {
                self.add(effect, format!("{key} {verb} {}", quote_all(&items)));
            }
        }
    }

    fn secrets(&mut self, new: &SecretHashes, old: &SecretHashes) {
        if !new.is_within(old) {
            self.add(Effect::Wider, "secret_sha256 gains a secret");
        } else if !old.is_within(new) {
            self.add(Effect::Narrower, "secret_sha256 loses a secret");
        }
    }
}

/// For what grants more the more there is of it.
const MORE_IS_WIDER: [Effect; 2] = [Effect::Wider, Effect::Narrower];
/// For what counts only through the policies that read it.
const THROUGH_POLICIES: [Effect; 2] = [Effect::Same, Effect::Same];

fn or_none(value: Option<impl fmt::Display>) -> String {
    value.map_or_else(|| "none".into(), |value| value.to_string())
}
