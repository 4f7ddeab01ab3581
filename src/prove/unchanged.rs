//! Which actions an edit can have changed. The others need no solver, so that a proof costs as much
//! as the edit is large, and not the bundle.

use std::collections::HashMap;

use super::{
    settings::{Change, Effect, Topic},
    side::Side,
};
use crate::{
    model::Labels,
    policy::{APPROVE, ActionRules, Policy},
};

/// Two bundles, and what differs between them outside the policies.
pub struct Edit<'a> {
    pub new: Side<'a>,
    pub old: Side<'a>,
    /// The labels that some tool has only in the new bundle.
    pub gained_labels: Labels,
    /// Whether something has changed that any action may depend on.
    touches_all: bool,
    /// The greatest effect among the changed settings of each tool.
    by_tool: HashMap<String, Effect>,
}

impl<'a> Edit<'a> {
    pub fn new(new: Side<'a>, old: Side<'a>, settings: &[Change]) -> Self {
        let mut edit = Self {
            new,
            old,
            gained_labels: Labels::default(),
            touches_all: false,
            by_tool: HashMap::new(),
        };
        for change in settings {
            if let Topic::Tool(id) = &change.topic {
                let effect = edit.by_tool.entry(id.clone()).or_insert(Effect::Same);
                *effect = change.effect.max(*effect);
            } else {
                edit.touches_all = true;
            }
        }
        for tool in new.bundle.tools() {
            let before = old.bundle.tool(&tool.id).map(|it| it.labels).unwrap_or_default();
            let gained: Vec<_> = tool.labels.iter().filter(|label| !before.has(*label)).collect();
            edit.gained_labels = edit.gained_labels | gained.into();
        }
        edit
    }

    pub fn effect_of_settings(&self, action: &str) -> Effect {
        self.by_tool.get(action).copied().unwrap_or(Effect::Same)
    }

    pub fn touches(&self, action: &str) -> bool {
        let [Some(new), Some(old)] =
            [self.new, self.old].map(|it| it.bundle.policies.rules(action))
        else {
            return true;
        };
        // A policy can ask which groups any tool's action is in, and the approvers' policies read
        // values that depend on its schema.
        let is_about_tools = new.policies().any(names_an_action)
            || old.policies().any(names_an_action)
            || action == APPROVE;
        let bundle = self.new.bundle;
        let depends_on_exposure =
            bundle.tool(action).is_some_and(|it| bundle.depends_on_exposure(it));
        self.touches_all
            || self.by_tool.contains_key(action)
            || (is_about_tools && !self.by_tool.is_empty())
            || (depends_on_exposure && !self.gained_labels.is_empty())
            || written(&new) != written(&old)
    }
}

fn names_an_action(policy: &Policy) -> bool {
    !policy.actions_in_condition().is_empty()
}

/// The id and text of the policies for users, and of those for agents.
fn written<'a>(rules: &ActionRules<'a>) -> [Vec<(&'a str, &'a str)>; 2] {
    [&rules.for_users, &rules.for_agents].map(|policies| {
        let mut written: Vec<_> =
            policies.iter().map(|it| (it.id.as_str(), it.text.as_str())).collect();
        written.sort_unstable();
        written
    })
}
