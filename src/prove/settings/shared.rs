//! Compares what any tool's policies may read: derived values, histories and entities.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Change, Effect, Notes, THROUGH_POLICIES, Topic, or_none};
use crate::{
    bundle::Bundle,
    derived::Derivation,
    history::{History, Source},
    model::text::{quote, quote_all},
    policy::is_built_in,
    prove::{
        derived::{feed_of, pattern_texts, pointers},
        side::Side,
    },
};

/// How many changed entities are named.
const ENTITIES_SHOWN: usize = 5;

pub fn compare(new: Side<'_>, old: Side<'_>, changes: &mut Vec<Change>) {
    let [new_derived, old_derived] = [new, old].map(|side| {
        BTreeMap::from_iter(side.bundle.derivations.iter().map(|it| (it.name.clone(), &**it)))
    });
    for name in names(&new_derived, &old_derived) {
        let mut notes = Notes { topic: Topic::Derived(name.clone()), changes };
        if let Some((new, old)) =
            notes.both(new_derived.get(name), old_derived.get(name), THROUGH_POLICIES)
        {
            compare_derivation(new, old, &mut notes);
        }
    }

    let [new_histories, old_histories] = [new, old].map(|side| {
        BTreeMap::from_iter(side.bundle.histories.iter().map(|it| (it.name.clone(), &**it)))
    });
    for name in names(&new_histories, &old_histories) {
        let mut notes = Notes { topic: Topic::History(name.clone()), changes };
        if let Some(histories) =
            notes.both(new_histories.get(name), old_histories.get(name), THROUGH_POLICIES)
        {
            compare_history((new.bundle, histories.0), (old.bundle, histories.1), &mut notes);
        }
    }

    let [new_types, old_types] = [new, old].map(|side| declared_types(side.bundle));
    for name in names(&new_types, &old_types) {
        let mut notes = Notes { topic: Topic::EntityType(name.clone()), changes };
        let both = notes.both(new_types.get(name), old_types.get(name), THROUGH_POLICIES);
        if both.is_some_and(|(new, old)| new != old) {
            notes.add(Effect::Wider, "has changed, so other facts may be accepted");
        }
    }
    compare_entities(new, old, &mut Notes { topic: Topic::Entities, changes });
}

fn names<'a, T>(
    new: &'a BTreeMap<String, T>,
    old: &'a BTreeMap<String, T>,
) -> BTreeSet<&'a String> {
    new.keys().chain(old.keys()).collect()
}

fn compare_derivation(new: &Derivation, old: &Derivation, notes: &mut Notes<'_>) {
    let Derivation { name: _, definition: _, kind, allow_negative, patterns, feeds } = new;
    notes.value(Effect::Same, "type", kind.name(), old.kind.name());
    notes.value(Effect::Same, "allow_negative", allow_negative, old.allow_negative);
    for name in names(patterns, &old.patterns) {
        let [new, old] = [new, old].map(|it| it.patterns.get(name).map(|it| pattern_texts(it)));
        let key = format!("patterns.{name}");
        notes.list(&key, &new.unwrap_or_default(), &old.unwrap_or_default(), THROUGH_POLICIES);
    }
    for tool in names(feeds, &old.feeds) {
        let [new, old] = [new, old].map(|it| it.feeds.get(tool).map(|it| pointers(it)));
        let key = format!("from.{}", quote(tool));
        notes.list(&key, &new.unwrap_or_default(), &old.unwrap_or_default(), THROUGH_POLICIES);
    }
}

/// The solver gives a history the same totals in both bundles, which holds only while it counts the
/// same. Any change may lower them.
fn compare_history(
    (new_bundle, new): (&Bundle, &History),
    (old_bundle, old): (&Bundle, &History),
    notes: &mut Notes<'_>,
) {
    let History { name, tools, per, key, sum, is_whole, window } = new;
    let is_read = |bundle: &Bundle| {
        bundle.tools().any(|tool| bundle.policies.reads_history(&tool.id, name).is_some())
    };
    let effect =
        if is_read(new_bundle) && is_read(old_bundle) { Effect::Wider } else { Effect::Same };
    notes.list("tools", tools, &old.tools, [effect; 2]);
    notes.value(effect, "per", per.name(), old.per.name());
    notes.value(effect, "key", format!("{key:?}"), format!("{:?}", old.key));
    notes.value(effect, "sum", or_none(sum.as_ref()), or_none(old.sum.as_ref()));
    notes.value(effect, "window", window, old.window);

    let mut changed = BTreeSet::new();
    for tool in new_bundle.tools() {
        let [new, old] = [new_bundle, old_bundle].map(|bundle| sources(bundle, &tool.id, name));
        // A tool that only reads it has a key, and no sum.
        if new.iter().zip(&old).any(|(new, old)| new != old) {
            changed.insert(&tool.id);
        }
    }
    if !changed.is_empty() && *key == old.key && *sum == old.sum {
        notes.add(
            effect,
            format!("its key or sum is worked out differently for {}", quote_all(changed)),
        );
    } else if *is_whole != old.is_whole {
        notes.add(effect, "its sum has another type");
    }
}

/// What a tool makes each part of a history's key from, and then its sum.
fn sources(bundle: &Bundle, tool: &str, history: &str) -> Vec<String> {
    let plans = bundle.history_plans(tool).iter().filter(|plan| plan.history.name == history);
    let sources = plans.flat_map(|plan| plan.key.iter().chain(&plan.sum));
    let described = sources.map(|source| match source {
        Source::Argument(selector) => selector.pointer(),
        Source::Derived(plan) => {
            format!("{:?}", bundle.tool(tool).map(|it| feed_of(&plan.derivation, it)))
        }
        Source::WholeCall(tool) => tool.clone(),
    });
    described.collect()
}

/// The definition of each type in the bundle's `*.cedarschema` files.
fn declared_types(bundle: &Bundle) -> BTreeMap<String, Vec<Value>> {
    let mut types: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for (namespace, content) in bundle.policies.schema().to_json().as_object().into_iter().flatten()
    {
        let declared = ["entityTypes", "commonTypes"].map(|kind| content[kind].as_object());
        for (name, definition) in declared.into_iter().flatten().flatten() {
            let name = format!("{namespace}::{name}").trim_start_matches(':').to_owned();
            let mut definition = definition.clone();
            for list in ["memberOfTypes", "enum"] {
                if let Some(Value::Array(items)) = definition.get_mut(list) {
                    items.sort_by_key(Value::to_string);
                }
            }
            if !is_built_in(&name) {
                // A common type and an entity type may have one name.
                types.entry(name).or_default().push(definition);
            }
        }
    }
    types
}

fn compare_entities(new: Side<'_>, old: Side<'_>, notes: &mut Notes<'_>) {
    let mut changed = Vec::new();
    for (entity_type, id) in new.tables.differences(old.tables) {
        let uid = format!("{entity_type}::{}", quote(id));
        let mut backends = new.bundle.backends().values();
        let may_be_sent = backends.any(|it| it.entity_types.contains(&entity_type.to_string()));
        if may_be_sent && !new.tables.of_type(entity_type).contains_key(id) {
            notes.add(Effect::Wider, format!("{uid} is gone, so a backend may now describe it"));
        } else {
            changed.push(uid);
        }
    }
    if !changed.is_empty() {
        let more = changed.len().saturating_sub(ENTITIES_SHOWN);
        changed.truncate(ENTITIES_SHOWN);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        notes.add(Effect::Same, format!("these differ: {}{more}", changed.join(", ")));
    }
}
