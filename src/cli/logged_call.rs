//! Judging a logged call again, for `backtest` and `explain`.

use std::collections::BTreeSet;

use crate::{
    bundle::{Arguments, Bundle, Judgement, PolicyInput},
    history::LoggedHistory,
    json::{Json, Object},
    model::{AuditEntry, ProblemType, Tool, User},
    policy::Facts,
    rules::exposure::is_armed,
};

/// What the log lacks for a call to be judged again.
pub enum Lacking {
    Arguments,
    Facts,
    History,
    /// The entry was cut to fit `limits.log_entry_bytes`.
    WholeEntry,
}

impl Lacking {
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Arguments => "the log lacks arguments that the bundle needs (see log_arguments)",
            Self::Facts => "the backend sent facts, which are never logged",
            Self::History => "the log lacks a history as the bundle defines it",
            Self::WholeEntry => "its entry was cut (see limits.log_entry_bytes)",
        }
    }
}

/// Judges a logged call with a bundle. It never guesses at what was not logged.
pub fn judge<'a>(bundle: &'a Bundle, entry: &AuditEntry) -> Result<Judgement<'a>, Lacking> {
    if !entry.cut.is_empty() {
        return Err(Lacking::WholeEntry);
    }
    if entry.actors.iter().chain([&entry.agent]).any(|name| !bundle.agents.contains_key(name)) {
        return Ok(ProblemType::TokenRevoked.because("An agent is not in the bundle.").into());
    }
    let scopes: BTreeSet<String> = entry.scope.split_whitespace().map(str::to_owned).collect();
    let arguments = logged_arguments(bundle, entry, &scopes)?;
    let user =
        User { id: entry.user.clone(), groups: entry.groups.clone(), tags: entry.tags.clone() };
    let facts = Facts::default();
    let input = PolicyInput {
        user: &user,
        agent: &entry.agent,
        scopes: &scopes,
        tool: &entry.tool,
        arguments: &arguments,
        facts: &facts,
        exposure: entry.exposure,
        now: entry.time,
    };
    let history = LoggedHistory {
        values: entry.history.clone(),
        hashes: entry.history_hashes.clone(),
        withheld: Vec::new(),
        is_repeat: entry.repeat,
    };
    bundle.judge_again(&input, &history).ok_or(Lacking::History)
}

/// Returns the call's arguments, if the entry holds all that the bundle needs to judge it.
fn logged_arguments(
    bundle: &Bundle,
    entry: &AuditEntry,
    scopes: &BTreeSet<String>,
) -> Result<Arguments, Lacking> {
    let json = entry.arguments.clone().unwrap_or(Json::Object(Object::new()));
    let tool = match (bundle.tool(&entry.tool), bundle.agents.get(&entry.agent)) {
        (Some(tool), Some(agent)) if scopes.contains(&tool.scope) && agent.reaches(tool) => tool,
        // The call is refused before its arguments are looked at.
        _ => return Ok(Arguments::Excerpt(json)),
    };
    if entry.fingerprint.is_empty() {
        return Err(Lacking::Arguments);
    }
    let is_complete = entry.withheld.is_empty();
    if !is_complete && !can_do_without_withheld(bundle, tool, entry) {
        return Err(Lacking::Arguments);
    }
    if entry.had_facts && bundle.policies.could_use_facts(&tool.id) {
        return Err(Lacking::Facts);
    }
    if !is_complete {
        return Ok(Arguments::Excerpt(json));
    }
    // The server's own limit on their size is not the bundle's to judge.
    Ok(Arguments::Parsed { bytes: json.to_string().len(), json, max_bytes: usize::MAX })
}

/// Whether the arguments that the log withheld are known to pass the bundle's schema, and
/// nothing else in the bundle reads them.
fn can_do_without_withheld(bundle: &Bundle, tool: &Tool, entry: &AuditEntry) -> bool {
    let unvalidated =
        [ProblemType::InvalidArguments, ProblemType::InsufficientScope, ProblemType::UnknownTool];
    let was_validated = !unvalidated.iter().any(|problem| problem.name() == entry.verdict);
    let is_used = |text: &String| {
        let withheld = tool.selector(text);
        let is_resource_id = tool.resource.iter().any(|it| it.id_from.overlaps(&withheld));
        let mut destinations = tool.destinations.iter().flat_map(|it| &it.arguments.selectors);
        let is_destination = destinations.any(|it| it.overlaps(&withheld));
        bundle.policies.reads_argument(&tool.id, &withheld)
            || bundle.history_plans(&tool.id).iter().any(|plan| plan.reads_argument(&withheld))
            || is_resource_id
            || (is_destination && is_armed(tool, entry.exposure))
    };
    entry.schema == tool.input.hash() && was_validated && !entry.withheld.iter().any(is_used)
}
