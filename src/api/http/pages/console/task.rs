//! One task: what did this agent do, in order, and when did it become exposed?

use axum::{extract::Path, http::Uri, response::Response};
use maud::{Markup, html};

use super::{
    Viewer,
    call_list::{self, call_link, task_link},
    catching_up, filters, operator,
};
use crate::{
    api::http::pages::{
        Fields,
        layout::{Screen, redirect},
        links::TASKS_PATH,
        reader::{Posted, Reader},
        task::title,
        text::{self, codes, given, labels, name},
    },
    ledger::Order,
    model::{Label, Labels, Problem, ProblemType, Time},
    rules::{activity::FacetKind, delegation::Delegation, revocation::Target},
    service::{DelegationStatus, ListedDelegation, PastCall, console::Search},
};

const CALLS_PER_PAGE: usize = 100;

pub async fn show(Path(id): Path<String>, uri: Uri, viewer: Viewer) -> Response {
    viewer.show("GET /console/tasks/ID", screen(&viewer, &id, &Fields::of_query(&uri)).await)
}

pub async fn revoke(Path(id): Path<String>, Posted(reader, _): Posted) -> Response {
    let revoked = async {
        let revocations = &reader.api.service.revocations;
        revocations.revoke(&operator(&reader)?, Target::Delegation.named(&id)).await?;
        Ok(redirect(&task_link(&reader, &id)))
    };
    reader.answer("POST /console/tasks/ID/revoke", revoked.await)
}

async fn screen(viewer: &Viewer, id: &str, query: &Fields) -> Result<Screen, Problem> {
    let Viewer { reader, auditor } = viewer;
    let task = viewer.console().task(auditor, id).await?;
    let search = Search {
        facets: vec![FacetKind::Task.named(id)],
        times: Time(0)..Time::NEVER,
        order: Order::OldestFirst,
        after: query.page("after", CALLS_PER_PAGE).after,
        size: CALLS_PER_PAGE,
    };
    let found = viewer.console().calls(auditor, search).await?;
    let calls = &found.page.items;
    if task.is_none()
        && calls.is_empty()
        && found.page.next.is_none()
        && found.coverage.unseen() == 0
    {
        return Err(ProblemType::NotFound.because("There is no such task, or no longer."));
    }
    let delegation = task.as_ref().map(|task| &task.delegation);
    let content = html! {
        p.lead { "One task" }
        @match &task {
            Some(task) => (about(viewer, task)),
            None => {
                h1 { "Task " code { (name(id)) } }
                p {
                    "It ended longer ago than " code { "retention" } ", so only its calls are left."
                }
            }
        }
        h2 { "Its calls, in order" }
        (catching_up(found.coverage))
        @if calls.is_empty() { p { "None." } }
        ol.steps.continued[query.get("after").is_some()] {
            @for (index, call) in calls.iter().enumerate() {
                (step(reader, call, gained(call, calls.get(index + 1), delegation)))
            }
        }
        @if let Some(after) = found.page.next {
            a.button href={ (task_link(reader, id)) "?after=" (after) } { "Later calls" } " "
            a.button href=(filters::link(reader, &[(FacetKind::Task, id)], None)) { "Newest first" }
        }
    };
    Ok(Screen::new("One task", content))
}

fn about(viewer: &Viewer, ListedDelegation { delegation, status }: &ListedDelegation) -> Markup {
    let reader = &viewer.reader;
    let link = |kind, it: &str| {
        html! {
            a href=(filters::link(reader, &[(kind, it)], None)) { (name(it)) }
        }
    };
    html! {
        h1 {
            @if delegation.is_of_logins {
                "The logins of MCP clients"
            } @else { (title(delegation)) }
        }
        dl.facts {
            dt { "By" }
            dd {
                (link(FacetKind::Agent, &delegation.agent)) " for "
                (link(FacetKind::User, &delegation.user))
            }
            dt { "Began" } dd { (text::when(delegation.created, reader.now())) }
            dt { "State" }
            dd {
                @match status {
                    DelegationStatus::Live => {
                        "Live, " (text::left(delegation.ends, reader.now()))
                    },
                    DelegationStatus::Revoked => strong.bad { "Revoked" },
                    DelegationStatus::Ended => {
                        "Ended " (text::ago(delegation.ends, reader.now()))
                    },
                }
            }
            dt { "Scope" } dd { (codes(&delegation.scopes)) " on " (codes(&delegation.backends)) }
            dt { "Exposed to" } dd { (labels(delegation.exposure)) }
            dt { "Id" } dd { code { (name(&delegation.id)) } }
        }
        ul {
            @for call in &delegation.exposed_by {
                li {
                    a href=(call_link(reader, &call.decision_id)) { (given(&call.tool)) }
                    " exposed it to " (labels(call.labels)) " "
                    (text::when(call.time, reader.now()))
                }
            }
        }
        @if *status == DelegationStatus::Live && viewer.may_act() {
            details {
                summary { "Revoke this task…" }
                p {
                    "It ends at once, also for any agent that it was handed on to, "
                    "and cannot be resumed."
                }
                @let action = format!("{TASKS_PATH}/{}/revoke", delegation.id);
                (reader.form(&action, html! { button.danger { "Revoke" } }))
            }
        }
    }
}

/// The labels that a call added to its task's exposure. Once the task's own record is gone, the
/// next call shows them.
fn gained(call: &PastCall, next: Option<&PastCall>, delegation: Option<&Delegation>) -> Labels {
    let exposed_by = delegation.map(|it| it.exposed_by.as_slice()).unwrap_or_default();
    let after = match exposed_by {
        [] => next.map(|next| next.entry.exposure),
        known => known.iter().find(|it| it.decision_id == call.entry.id).map(|it| it.labels),
    };
    let new = after.unwrap_or_default().iter().filter(|label| !call.entry.exposure.has(*label));
    new.collect::<Vec<Label>>().into()
}

fn step(reader: &Reader, call: &PastCall, gained: Labels) -> Markup {
    let entry = &call.entry;
    html! {
        li {
            a href=(call_link(reader, &entry.id)) { (text::to_the_second(entry.time)) }
            @if entry.actors.len() > 1 { " · by " (name(&entry.agent)) }
            div { (call_list::what(entry)) }
            div { (call_list::result(call)) }
            @if gained == Labels::from(vec![Label::SendsOut]) {
                p.warning { "Here it first sent something out." }
            } @else if !gained.is_empty() {
                p.warning { "Here it became exposed to " (labels(gained)) "." }
            }
        }
    }
}
