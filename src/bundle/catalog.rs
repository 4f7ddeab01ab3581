//! The backends and their tools, which the bundle's other files refer to.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use crate::{
    model::{Backend, Tool, text::suggest},
    policy::RecordShape,
};

/// What the files under `backends/` declare.
#[derive(Default)]
pub struct Catalog {
    pub backends: BTreeMap<String, Arc<Backend>>,
    pub tools: BTreeMap<String, Arc<Tool>>,
    pub arguments: HashMap<String, RecordShape>,
    /// Backends with errors. What refers to their tools is not checked, as it would only echo
    /// those.
    pub broken: Vec<String>,
}

impl Catalog {
    /// The ids and shapes of the tools that `backend/tool` or `backend/*` names.
    pub fn shapes_named_by(&self, pattern: &str) -> impl Iterator<Item = (&String, &RecordShape)> {
        let named = self.tools.iter().filter(move |(_, tool)| tool.is_named_by(pattern));
        named.filter_map(|(id, _)| Some((id, self.arguments.get(id)?)))
    }

    /// Whether `backend/tool` or `backend/*` is of a backend with errors.
    pub fn is_broken(&self, pattern: &str) -> bool {
        self.broken.iter().any(|broken| Some(broken.as_str()) == pattern.split('/').next())
    }

    /// Advice, if `pattern` is neither a tool's id nor `backend/*`.
    pub fn why_no_tool(&self, pattern: &str) -> Option<String> {
        let is_backend =
            pattern.strip_suffix("/*").is_some_and(|it| self.backends.contains_key(it));
        if is_backend || self.tools.contains_key(pattern) || self.is_broken(pattern) {
            return None;
        }
        if !pattern.contains('*') {
            return Some(suggest(pattern, self.tools.keys().map(String::as_str)));
        }
        let wildcards: Vec<String> = self.backends.keys().map(|name| format!("{name}/*")).collect();
        let nearest = suggest(pattern, wildcards.iter().map(String::as_str));
        Some(format!("* stands only for all of one backend's tools; {nearest}"))
    }

    /// Removes each tool whose resource has a type that is not known, and marks its backend broken.
    pub fn remove_tools_with_unknown_types(&mut self, known_types: &[String]) {
        self.tools.retain(|_, tool| {
            let Some(resource) = &tool.resource else { return true };
            let is_known = known_types.contains(&resource.entity_type);
            if !is_known {
                self.broken.push(tool.backend.clone());
            }
            is_known
        });
    }
}
