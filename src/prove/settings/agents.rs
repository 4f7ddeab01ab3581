//! Compares `agents.toml`.

use std::collections::BTreeSet;

use super::{Change, Effect, MORE_IS_WIDER, Notes, THROUGH_POLICIES, Topic, or_none};
use crate::{
    bundle::Bundle,
    model::{
        Agent, Budget,
        text::{quote, quote_all},
    },
};

pub fn compare(new: &Bundle, old: &Bundle, changes: &mut Vec<Change>) {
    for name in new.agents.keys().chain(old.agents.keys()).collect::<BTreeSet<_>>() {
        let mut notes = Notes { topic: Topic::Agent(name.clone()), changes };
        // An issuer may have users too, whose tokens are told from an agent's only by this.
        let identities = old.agents.get(name).into_iter().flat_map(|agent| &agent.identities);
        for freed in identities.filter(|identity| new.agent_with(identity).is_none()) {
            let subject = quote(&freed.subject);
            notes.add(
                Effect::Wider,
                format!("{subject} is no agent's identity, and so may pass as a user"),
            );
        }
        if let Some((new, old)) =
            notes.both(new.agents.get(name), old.agents.get(name), MORE_IS_WIDER)
        {
            compare_agent(new, old, &mut notes);
        }
    }
}

fn compare_agent(new: &Agent, old: &Agent, notes: &mut Notes<'_>) {
    let Agent {
        name: _,
        secrets,
        identities: _,
        mcp_clients,
        groups,
        backends,
        scopes,
        token_ttl,
        delegation_ttl,
        offline_ttl,
        budgets,
    } = new;
    notes.secrets(secrets, &old.secrets);
    notes.list("identities", &identities(new), &identities(old), [Effect::Wider, Effect::Same]);
    notes.list("mcp_clients", mcp_clients, &old.mcp_clients, MORE_IS_WIDER);
    notes.list("groups", groups, &old.groups, THROUGH_POLICIES);
    notes.list("backends", backends, &old.backends, MORE_IS_WIDER);
    notes.list("scopes", scopes, &old.scopes, MORE_IS_WIDER);
    for (key, new, old) in [
        ("token_ttl", *token_ttl, old.token_ttl),
        ("delegation_ttl", *delegation_ttl, old.delegation_ttl),
    ] {
        notes.value(Effect::wider_if(new > old), key, new, old);
    }
    // Without it, a login lasts as long as a delegation.
    let is_longer = *offline_ttl > old.offline_ttl || new.login_ttl() > old.login_ttl();
    notes.value(
        Effect::wider_if(is_longer),
        "offline_ttl",
        or_none(*offline_ttl),
        or_none(old.offline_ttl),
    );

    let mut is_wider = false;
    for budget in old.budgets.iter().filter(|budget| !is_kept(budget, budgets)) {
        notes.add(Effect::Wider, format!("{} is raised, gone or counted anew", describe(budget)));
        is_wider = true;
    }
    for budget in budgets.iter().filter(|budget| !is_wider && !is_kept(budget, &old.budgets)) {
        notes.add(Effect::Narrower, format!("{} is new or lower", describe(budget)));
    }
}

fn identities(agent: &Agent) -> BTreeSet<String> {
    agent.identities.iter().map(|it| format!("{:?} at {}", it.subject, it.issuer)).collect()
}

/// Whether `others` hold each of the budget's maxima, or a lower one. Totals are kept by window and
/// by entry of `tools`, so with other ones they start from nothing.
fn is_kept(budget: &Budget, others: &[Budget]) -> bool {
    let Budget { tools, window, max_total, max_calls } = budget;
    let alike = || others.iter().filter(|it| it.window == *window && it.tools.is_superset(tools));
    let keeps_calls = |max| alike().any(|it| it.max_calls.is_some_and(|other| other <= max));
    let keeps_total = |(amount, max)| {
        alike().any(|it| it.max_total.get::<String>(amount).is_some_and(|other| other <= max))
    };
    max_calls.is_none_or(keeps_calls) && max_total.iter().all(keeps_total)
}

fn describe(budget: &Budget) -> String {
    format!("the budget for {} per {}", quote_all(&budget.tools), budget.window)
}
