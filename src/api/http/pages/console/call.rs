//! One call: why was it decided so, and what came of it?

use axum::{extract::Path, response::Response};
use maud::{Markup, html};

use super::{
    Viewer,
    call_list::{self, call_link, task_link},
    catching_up, filters,
};
use crate::{
    api::http::pages::{
        layout::Screen,
        reader::Reader,
        task::title,
        text::{self, Readable, codes, given, labels, name},
    },
    bundle::Bundle,
    json::{Json, Object},
    model::{AuditEntry, Problem},
    rules::activity::FacetKind,
    service::console::CallStory,
};

pub async fn show(Path(id): Path<String>, viewer: Viewer) -> Response {
    viewer.show("GET /console/calls/ID", screen(&viewer, &id).await)
}

async fn screen(viewer: &Viewer, id: &str) -> Result<Screen, Problem> {
    let Viewer { reader, auditor } = viewer;
    let CallStory { call, verdicts, reports, task, coverage } =
        viewer.console().call(auditor, id).await?;
    let entry = &call.entry;
    let content = html! {
        p.lead {
            "One call, " (text::ago(entry.time, reader.now())) ", at "
            (text::to_the_second(entry.time))
        }
        h1 { (given(&entry.tool)) }
        div.summary { (call_list::result(&call)) }
        (catching_up(coverage))
        dl.facts {
            dt { "By" } dd { (call_list::who(reader, entry)) }
            @if !entry.groups.is_empty() {
                dt { "The user's groups" } dd { (codes(&entry.groups)) }
            }
            @if !entry.delegation_id.is_empty() {
                dt { "Task" }
                dd {
                    a href=(task_link(reader, &entry.delegation_id)) {
                        @match &task {
                            Some(task) => (title(&task.delegation)),
                            None => code { (name(&entry.delegation_id)) },
                        }
                    }
                }
                dt { "Exposed before to" } dd { (labels(entry.exposure)) }
            }
            @if !entry.decision_id.is_empty() {
                dt { "Repeats" }
                dd { a href=(call_link(reader, &entry.decision_id)) { "An earlier call" } }
            }
            @if !entry.trace_id.is_empty() {
                dt { "Trace" } dd { code { (name(&entry.trace_id)) } }
            }
            dt { "Id" } dd { code { (name(&entry.id)) } }
        }
        h2 { "Arguments" }
        (arguments(entry))
        h2 { "Why" }
        (why(reader, entry, auditor.bundle()))
        @if !entry.approval_id.is_empty() { h2 { "Approval" } (approval(reader, entry, &verdicts)) }
        @if !entry.attempt_id.is_empty() { h2 { "Outcome" } (outcome(reader, &reports)) }
    };
    Ok(Screen::new("One call", content))
}

fn why(reader: &Reader, entry: &AuditEntry, bundle: &Bundle) -> Markup {
    let is_loaded = entry.bundle == bundle.hash;
    let policy = |id: &String| bundle.policies.all().iter().find(|it| is_loaded && it.id == *id);
    html! {
        dl.facts {
            @if !entry.problem.is_empty() {
                dt { "Problem" }
                dd {
                    a href=(filters::link(reader, &[(FacetKind::Problem, &entry.problem)], None)) {
                        code { (name(&entry.problem)) }
                    }
                }
            }
            @if !entry.cause.is_empty() { dt { "Cause" } dd { (given(&entry.cause)) } }
            dt { "The bundle said" }
            dd {
                @if entry.verdict.is_empty() {
                    "Nothing: the call was refused before it was asked."
                }
                @else { code { (name(&entry.verdict)) } }
                @let is_unexplained = entry.policies.is_empty() && entry.cause.is_empty();
                @if is_unexplained && entry.verdict.ends_with("-not-permitted") {
                    ", as no permit matched"
                }
            }
            dt { "Bundle" }
            dd {
                code { (name(&entry.bundle)) }
                @if !is_loaded {
                    ", which is no longer loaded, so the text of its policies is not shown"
                }
            }
            (values("Derived", &entry.derived))
            (values("History", &entry.history))
            @if entry.had_facts {
                dt { "Facts" } dd { "The backend sent some. They are never logged." }
            }
        }
        @for id in &entry.policies {
            h3 {
                "Policy " code { (name(id)) }
                @if let Some(policy) = policy(id) {
                    span.aside { " " (name(&policy.file)) ":" (policy.line) }
                }
            }
            @if let Some(policy) = policy(id) { (text::source(&policy.text)) }
        }
    }
}

fn values(title: &str, values: &Object) -> Markup {
    html! {
        @for (key, value) in values {
            dt { (title) " " code { (name(key)) } } dd { (given(&value.to_string())) }
        }
    }
}

fn approval(reader: &Reader, call: &AuditEntry, verdicts: &[AuditEntry]) -> Markup {
    html! {
        @if call.standing {
            p { "It ran under a standing approval, which was given for another call." }
        }
        @if verdicts.is_empty() { p { "Nobody has answered." } }
        ul {
            @for verdict in verdicts {
                li {
                    strong { (name(&verdict.by)) }
                    @match verdict.result.as_str() {
                        "approved" => { " " span.good { "approved" } },
                        "rejected" => { " " span.bad { "rejected" } },
                        _ => " ended the standing approval",
                    }
                    " " (text::when(verdict.time, reader.now()))
                    @if !verdict.summary.is_empty() {
                        div { "They were shown " (given(&verdict.summary)) }
                    }
                    @if !verdict.comment.is_empty() { (text::comment(&verdict.comment)) }
                }
            }
        }
    }
}

fn outcome(reader: &Reader, reports: &[AuditEntry]) -> Markup {
    html! {
        @if reports.is_empty() { p { "Nothing has been reported." } }
        ul {
            @for report in reports {
                li {
                    @if report.by.is_empty() {
                        "The backend reported "
                    } @else { strong { (name(&report.by)) } " settled it as " }
                    code { (name(&report.result)) } " " (text::when(report.time, reader.now()))
                    @if !report.problem.is_empty() {
                        ", which was refused with " code { (name(&report.problem)) }
                    }
                    @if !report.cause.is_empty() { ": " (given(&report.cause)) }
                }
            }
        }
    }
}

fn arguments(entry: &AuditEntry) -> Markup {
    let logged = entry.arguments.as_ref().and_then(Json::as_object).filter(|it| !it.is_empty());
    html! {
        @if logged.is_none() && entry.withheld.is_empty() { p { "The log has none." } }
        dl {
            @for (argument, value) in logged.into_iter().flatten() {
                @let readable = Readable::new(&value.to_string());
                div.argument {
                    dt {
                        (given(argument)) @if let Some(note) = readable.note {
                            span.aside { " (" (note) ")" }
                        }
                    }
                    dd { (readable.block()) }
                }
            }
        }
        @if !entry.withheld.is_empty() {
            p.aside {
                "Given, but left out by " code { "log_arguments" } ": " (codes(&entry.withheld))
            }
        }
        @if !entry.cut.is_empty() { p.aside { "Shortened to fit the log: " (codes(&entry.cut)) } }
    }
}
