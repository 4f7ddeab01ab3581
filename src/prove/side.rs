//! A bundle that takes part in a proof, with its entities in tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cedar_policy_core::ast::{Entity, EntityType};

use crate::{
    bundle::Bundle,
    policy::{BuiltIn, id_of},
};

/// Of more users than this, the solver is told only those whose listing has changed. It takes the
/// others to have any groups and tags.
const MAX_LISTED_USERS: usize = 1000;

/// The entities of one type, by id.
pub type Table = BTreeMap<String, Arc<Entity>>;

/// The entities of one bundle.
#[derive(Default)]
pub struct Tables {
    by_type: BTreeMap<EntityType, Table>,
    /// If there are too many users for a table: the only ones of whom it says all.
    pub only_users: Option<BTreeSet<String>>,
    /// The same for two bundles only if the same facts have the same ancestors in both.
    pub view: usize,
}

impl Tables {
    pub fn of_one(bundle: &Bundle) -> Self {
        let [tables, _] = Self::of_two(bundle, bundle);
        tables
    }

    pub fn of_two(new: &Bundle, old: &Bundle) -> [Self; 2] {
        let mut users: BTreeSet<&str> =
            new.policies.listed_users().chain(old.policies.listed_users()).collect();
        let is_crowd = users.len() > MAX_LISTED_USERS;
        if is_crowd {
            users.retain(|id| !new.policies.lists_alike(&old.policies, id));
        }
        let [new, mut old] = [new, old].map(|bundle| {
            let only_users = is_crowd.then(|| users.iter().map(|id| (*id).to_owned()).collect());
            let mut tables = Self { only_users, ..Self::default() };
            let listed = bundle.policies.listed_users().filter(|id| users.contains(id));
            let listed = listed.map(|id| bundle.policies.listed_user(id));
            for entity in bundle.policies.entities().cloned().map(Arc::new).chain(listed) {
                let table = tables.by_type.entry(entity.uid().entity_type().clone()).or_default();
                table.insert(id_of(entity.uid()).to_owned(), entity);
            }
            tables
        });
        let is_principal = |name: &EntityType| {
            [BuiltIn::User, BuiltIn::Agent].iter().any(|it| it.entity_type() == name)
        };
        let has_other_hierarchy = new.differences(&old).any(|(name, _)| !is_principal(name));
        old.view = usize::from(has_other_hierarchy);
        [new, old]
    }

    pub fn of_type(&self, name: &EntityType) -> &Table {
        const NONE: &Table = &BTreeMap::new();
        self.by_type.get(name).unwrap_or(NONE)
    }

    /// The type and id of each entity that is in only one of the two, or differs between them.
    pub fn differences<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a EntityType, &'a String)> {
        let types: BTreeSet<&EntityType> =
            self.by_type.keys().chain(other.by_type.keys()).collect();
        types.into_iter().flat_map(move |name| {
            let own = self.of_type(name);
            let other = other.of_type(name);
            let ids: BTreeSet<&String> = own.keys().chain(other.keys()).collect();
            let differs = move |id: &&String| {
                !own.get(*id).zip(other.get(*id)).is_some_and(|(own, other)| own.deep_eq(other))
            };
            ids.into_iter().filter(differs).map(move |id| (name, id))
        })
    }
}

/// A bundle and its entities.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub bundle: &'a Bundle,
    pub tables: &'a Tables,
}
