//! The calls behind a number, or that match some filters.

use axum::{
    http::{StatusCode, Uri},
    response::Response,
};
use maud::{Markup, html};

use super::{Viewer, catching_up, filters};
use crate::{
    api::http::pages::{
        Fields, calls,
        layout::Screen,
        links::{CALLS_PATH, TASKS_PATH},
        reader::Reader,
        text::{self, codes, given, name},
    },
    model::{AuditEntry, Problem},
    rules::activity::{FacetKind, is_denied_by_policy},
    service::{CallEnd, PastCall},
};

const CALLS_PER_PAGE: usize = 50;

pub async fn show(uri: Uri, viewer: Viewer) -> Response {
    viewer.show("GET /console/calls", screen(&viewer, &Fields::of_query(&uri)).await)
}

async fn screen(viewer: &Viewer, query: &Fields) -> Result<Screen, Problem> {
    let reader = &viewer.reader;
    let top = html! { h1 { "Calls" } (filters::form(reader, query)) };
    let search = match filters::search(query, reader.now(), CALLS_PER_PAGE) {
        Ok(search) => search,
        Err(why) => {
            let content =
                html! { (top) p.warning role="alert" { "Nothing can match: " (name(&why)) } };
            return Ok(Screen { status: StatusCode::BAD_REQUEST, ..Screen::new("Calls", content) });
        }
    };
    let found = viewer.console().calls(&viewer.auditor, search).await?;
    let content = html! {
        (top)
        (catching_up(found.coverage))
        @if found.page.items.is_empty() {
            p {
                @if found.page.next.is_some() {
                    "None in this part of the log."
                } @else { "No call matches." }
            }
        }
        (table(reader, &found.page.items))
        @if let Some(after) = found.page.next {
            a.button href=(filters::next_link(reader, query, after)) { "Earlier calls" }
        }
    };
    Ok(Screen::new("Calls", content))
}

pub fn table(reader: &Reader, calls: &[PastCall]) -> Markup {
    html! {
        @if !calls.is_empty() {
            table.rows {
                thead { tr { th { "When" } th { "Call" } th { "By" } th { "Result" } } }
                tbody {
                    @for call in calls {
                        tr {
                            td {
                                a href=(call_link(reader, &call.entry.id)) {
                                    (text::ago(call.entry.time, reader.now()))
                                }
                                div.aside { (text::to_the_second(call.entry.time)) }
                            }
                            td { (what(&call.entry)) }
                            td { (who(reader, &call.entry)) }
                            td { (result(call)) }
                        }
                    }
                }
            }
        }
    }
}

pub fn call_link(reader: &Reader, id: &str) -> String {
    format!("{}/{}", reader.link(CALLS_PATH), segment(id))
}

pub fn task_link(reader: &Reader, id: &str) -> String {
    format!("{}/{}", reader.link(TASKS_PATH), segment(id))
}

fn segment(id: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC)
}

pub fn what(entry: &AuditEntry) -> Markup {
    html! {
        (given(&entry.tool))
        @if let Some(arguments) = &entry.arguments { div.aside { (calls::inline(arguments)) } }
    }
}

/// The chain of agents and the user, each a link to their calls.
pub fn who(reader: &Reader, entry: &AuditEntry) -> Markup {
    let chain =
        if entry.actors.is_empty() { std::slice::from_ref(&entry.agent) } else { &entry.actors };
    let link = |kind, it: &str| {
        html! {
            a href=(filters::link(reader, &[(kind, it)], None)) { (name(it)) }
        }
    };
    html! {
        @if entry.user.is_empty() {
            span.aside { "Nobody known: its token was not perpro's" }
        } @else {
            @for (index, agent) in chain.iter().enumerate() {
                @if index > 0 { " → " }
                (link(FacetKind::Agent, agent))
            }
            " for " (link(FacetKind::User, &entry.user))
        }
    }
}

pub fn result(PastCall { entry, end, .. }: &PastCall) -> Markup {
    html! {
        @match (entry.result.as_str(), end) {
            ("in-progress" | "outcome-unknown", CallEnd::Refused(title)) => {
                strong.caution { "Not run again" } ": " (title)
            },
            ("deny", CallEnd::Refused(title)) => { strong.bad { "Denied" } ": " (title) },
            ("allow", CallEnd::NotKept) => strong { "Allowed" },
            (_, CallEnd::NotKept) => strong { "Held" },
            _ => (calls::outcome(*end)),
        }
        @if !entry.observed.is_empty() {
            div.observed { "Only observed: it would have been " code { (name(&entry.observed)) } }
        }
        @let is_by_policy = is_denied_by_policy(&entry.problem, &entry.observed, &entry.verdict);
        @if is_by_policy && !entry.policies.is_empty() {
            div.aside { "by " (codes(&entry.policies)) }
        }
    }
}
