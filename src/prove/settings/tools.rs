//! Compares the files under `backends/`.

use std::collections::BTreeSet;

use super::{Change, Effect, MORE_IS_WIDER, Notes, THROUGH_POLICIES, Topic, or_none};
use crate::{
    bundle::Bundle,
    json::{OtherNames, Schema, Selection},
    model::{Backend, Mode, Tool, text::quote},
    prove::derived::pointers,
};

pub fn compare(new: &Bundle, old: &Bundle, changes: &mut Vec<Change>) {
    let is_observed =
        |backend: &str| new.backends().get(backend).is_some_and(|it| it.mode == Mode::Observe);
    for name in new.backends().keys().chain(old.backends().keys()).collect::<BTreeSet<_>>() {
        let mut notes = Notes { topic: Topic::Backend(name.clone()), changes };
        let effects = if is_observed(name) { MORE_IS_WIDER } else { THROUGH_POLICIES };
        if let Some((new, old)) =
            notes.both(new.backends().get(name), old.backends().get(name), effects)
        {
            compare_backend(new, old, &mut notes);
        }
    }
    let gone = old.tools().filter(|tool| new.tool(&tool.id).is_none());
    for Tool { id, backend, .. } in new.tools().chain(gone) {
        let mut notes = Notes { topic: Topic::Tool(id.clone()), changes };
        // A backend that only observes runs a tool that it lacks, for the scope of any that
        // changes state.
        let is_observed = is_observed(backend);
        let effects = if is_observed { [Effect::Wider; 2] } else { THROUGH_POLICIES };
        if let Some((new, old)) = notes.both(new.tool(id), old.tool(id), effects) {
            compare_tool(new, old, is_observed, &mut notes);
        }
    }
}

fn compare_backend(new: &Backend, old: &Backend, notes: &mut Notes<'_>) {
    // Its scopes are those of its tools.
    let Backend { name: _, secrets, resource_uri, entity_types, scopes: _, mode } = new;
    notes.secrets(secrets, &old.secrets);
    let [uri, old_uri] = [resource_uri, &old.resource_uri].map(|uri| or_none(uri.as_ref()));
    notes.value(Effect::wider_if(resource_uri.is_some()), "resource_uri", uri, old_uri);
    notes.list("entity_types", entity_types, &old.entity_types, MORE_IS_WIDER);
    let name = |mode| if mode == Mode::Observe { "observe" } else { "enforce" };
    notes.value(Effect::wider_if(*mode == Mode::Observe), "mode", name(*mode), name(old.mode));
}

fn compare_tool(new: &Tool, old: &Tool, is_observed: bool, notes: &mut Notes<'_>) {
    let Tool {
        id: _,
        backend: _,
        name: _,
        description,
        title,
        annotations,
        upstream_sha256,
        scope,
        risk,
        always_needs_approval,
        approvers,
        standing_approval,
        repeatable,
        repeat_window,
        lease,
        labels,
        destinations: _,
        resource: _,
        summary,
        logged_arguments,
        input,
        output,
    } = new;
    notes.value(Effect::Wider, "scope", scope, &old.scope);
    notes.value(
        Effect::wider_if(*risk < old.risk || is_observed),
        "risk",
        risk.name(),
        old.risk.name(),
    );
    let approval = |is_always| if is_always { "always" } else { "policy" };
    let effect = Effect::wider_if(!always_needs_approval);
    notes.value(
        effect,
        "approval",
        approval(*always_needs_approval),
        approval(old.always_needs_approval),
    );
    notes.value(
        Effect::wider_if(*approvers < old.approvers),
        "approvers",
        approvers,
        old.approvers,
    );
    let effect = Effect::wider_if(*standing_approval > old.standing_approval);
    notes.value(
        effect,
        "standing_approval",
        or_none(*standing_approval),
        or_none(old.standing_approval),
    );
    notes.value(Effect::wider_if(*repeatable), "repeatable", repeatable, old.repeatable);
    let effect = Effect::wider_if(*repeat_window < old.repeat_window);
    notes.value(effect, "repeat_window", or_none(*repeat_window), or_none(old.repeat_window));
    let [names, old_names] =
        [labels, &old.labels].map(|labels| labels.iter().map(|it| it.name().to_owned()).collect());
    notes.list("labels", &names, &old_names, [Effect::Narrower, Effect::Wider]);
    compare_destinations(new, old, notes);
    notes.value(Effect::Same, "resource", resource_of(new), resource_of(old));
    compare_schemas("input_schema", [input, &old.input], OtherNames::Refused, notes);
    match (output, &old.output) {
        (Some(new), Some(old)) => {
            compare_schemas("output_schema", [new, old], OtherNames::Accepted, notes)
        }
        (Some(_), None) => notes.add(Effect::Narrower, "output_schema is new"),
        (None, Some(_)) => notes.add(Effect::Wider, "output_schema is gone"),
        (None, None) => {}
    }
    if *upstream_sha256 != old.upstream_sha256 {
        notes.add(Effect::wider_if(old.upstream_sha256.is_some()), "upstream_sha256 has changed");
    }

    // These decide no call.
    let logged = |logged: &Option<Selection>| logged.as_ref().map(pointers);
    notes.value(Effect::Same, "lease", lease, old.lease);
    for (key, is_same) in [
        ("description", *description == old.description),
        ("title", *title == old.title),
        ("annotations", *annotations == old.annotations),
        ("summary", *summary == old.summary),
        ("log_arguments", logged(logged_arguments) == logged(&old.logged_arguments)),
    ] {
        if !is_same {
            notes.add(Effect::Same, format!("{key} has changed"));
        }
    }
}

fn compare_destinations(new: &Tool, old: &Tool, notes: &mut Notes<'_>) {
    match (&new.destinations, &old.destinations) {
        (Some(new), Some(old)) => {
            // They also tell apart the calls that a standing approval covers.
            let [arguments, old_arguments] = [new, old].map(|it| pointers(&it.arguments));
            notes.list("destinations.arguments", &arguments, &old_arguments, [Effect::Wider; 2]);
            notes.list("destinations.domains", &new.domains, &old.domains, MORE_IS_WIDER);
        }
        (Some(_), None) => notes.add(Effect::Wider, "destinations is new"),
        (None, Some(_)) => {
            notes.add(Effect::wider_if(new.standing_approval.is_some()), "destinations is gone");
        }
        (None, None) => {}
    }
}

fn resource_of(tool: &Tool) -> String {
    or_none(
        tool.resource.as_ref().map(|it| format!("{} by {}", it.entity_type, it.id_from.pointer())),
    )
}

fn compare_schemas(
    key: &str,
    [new, old]: [&Schema; 2],
    other_names: OtherNames,
    notes: &mut Notes<'_>,
) {
    if new.is_same(old) {
        return;
    }
    match (new.looser_than(old, other_names), old.looser_than(new, other_names)) {
        (Some(at), _) => {
            notes.add(Effect::Wider, format!("{key} may accept more, by {}", quote(&at)))
        }
        (None, Some(at)) => {
            notes.add(Effect::Narrower, format!("{key} is tighter, by {}", quote(&at)))
        }
        (None, None) => notes.add(Effect::Same, format!("{key} is written differently")),
    }
}
