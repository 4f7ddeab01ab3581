//! In doubt: which outcomes are unknown, and for how long? An operator settles them here.

use axum::{http::Uri, response::Response};
use maud::{Markup, html};

use super::{
    Viewer,
    call_list::{self, call_link, task_link},
    operator,
};
use crate::{
    api::http::pages::{
        Fields,
        layout::{Screen, no_more, redirect},
        links::IN_DOUBT_PATH,
        reader::{Posted, Reader},
        text::{self, given, name},
    },
    model::{AuditEntry, Problem, ProblemType},
    rules::idempotency::{IdempotencyRecord, Outcome},
    service::Report,
};

const CALLS_PER_PAGE: usize = 25;
const CHOICES: [(Outcome, &str); 3] = [
    (Outcome::Succeeded, "It happened. A retry gets the result below."),
    (Outcome::Failed, "It ran and failed for good. A retry gets the failure."),
    (Outcome::NotExecuted, "It did not happen, and no longer can. A retry runs it."),
];

pub async fn show(uri: Uri, viewer: Viewer) -> Response {
    viewer.show("GET /console/in-doubt", screen(&viewer, &Fields::of_query(&uri)).await)
}

pub async fn settle(Posted(reader, form): Posted) -> Response {
    let result = form.get("result").unwrap_or_default().trim().replace("\r\n", "\n");
    let response = match record(&reader, &form, result.clone()).await {
        Ok(()) => redirect(&back(&reader, &form)),
        Err(problem) => reader.show(Screen::of_problem(&problem).followed_by(html! {
            @if !result.is_empty() { p { "The result that you gave:" } (text::block(&result)) }
            p { a.button href=(reader.link(IN_DOUBT_PATH)) { "Back to the calls in doubt" } }
        })),
    };
    reader.answer("POST /console/in-doubt", Ok(response))
}

/// The call's own page shows what was recorded.
fn back(reader: &Reader, form: &Fields) -> String {
    form.get("call").map_or_else(|| reader.link(IN_DOUBT_PATH), |id| call_link(reader, id))
}

async fn record(reader: &Reader, form: &Fields, result_json: String) -> Result<(), Problem> {
    let operator = operator(reader)?;
    let chosen = CHOICES.iter().find(|(outcome, _)| form.get("outcome") == Some(outcome.name()));
    let (outcome, _) = *chosen
        .ok_or_else(|| ProblemType::InvalidRequest.because("Choose what became of the call."))?;
    // A browser would change the line ends of an id that it was given as text.
    let attempt_id = hex::decode(form.get("attempt").unwrap_or_default()).unwrap_or_default();
    let report = Report {
        attempt_id: String::from_utf8(attempt_id).unwrap_or_default(),
        outcome,
        result_json,
    };
    let backend = form.get("backend").unwrap_or_default();
    reader.api.service.attempts.settle(&operator, backend, report).await
}

async fn screen(viewer: &Viewer, query: &Fields) -> Result<Screen, Problem> {
    let Viewer { reader, auditor } = viewer;
    let page = query.page("after", CALLS_PER_PAGE);
    let found = reader.api.service.attempts.unknown_outcomes(auditor, "", "", page).await?;
    let ids: Vec<String> = found.items.iter().map(|record| record.decision_id.clone()).collect();
    let entries = viewer.console().entries(auditor, &ids).await?;
    let own_link = reader.link(IN_DOUBT_PATH);
    let content = html! {
        h1 { "In doubt" }
        p.lead {
            "Each of these calls may or may not have happened, oldest first. Its retries are \
             refused until someone has looked at the backend and settled it."
        }
        @if found.items.is_empty() {
            @if page.after == 0 { p { "No outcome is unknown." } } @else { (no_more(&own_link)) }
        }
        ul.cards {
            @for (index, record) in found.items.iter().enumerate() {
                li.card {
                    (about(reader, record, entries.get(&record.decision_id)))
                    @if viewer.may_act() {
                        (form(reader, record, index, entries.contains_key(&record.decision_id)))
                    }
                }
            }
        }
        @if let Some(after) = found.next {
            a.button href={ (own_link) "?after=" (after) } { "Later calls" }
        }
    };
    Ok(Screen::new("In doubt", content))
}

fn about(reader: &Reader, record: &IdempotencyRecord, entry: Option<&AuditEntry>) -> Markup {
    html! {
        div.summary { (entry.map_or_else(|| given(&record.tool), call_list::what)) }
        p {
            strong.caution { "Unsettled for " (text::roughly(reader.now() - record.started)) }
            " · " (name(&record.agent)) " for " (name(&record.key.user))
            @if entry.is_some() {
                " · " a href=(call_link(reader, &record.decision_id)) { "the call" }
            }
            " · " a href=(task_link(reader, &record.delegation_id)) { "its task" }
        }
        p.aside {
            "Attempt " (given(&record.attempt_id))
            @if let Some(key) = record.key.as_given() { ", key " (given(key)) }
        }
    }
}

fn form(reader: &Reader, record: &IdempotencyRecord, index: usize, is_logged: bool) -> Markup {
    let fields = html! {
        input type="hidden" name="backend" value=(record.key.backend);
        input type="hidden" name="attempt" value=(hex::encode(&record.attempt_id));
        @if is_logged { input type="hidden" name="call" value=(record.decision_id); }
        fieldset {
            legend { "What became of it?" }
            @for (outcome, words) in CHOICES {
                label.choice {
                    input type="radio" name="outcome" value=(outcome.name()) required; " " (words)
                }
            }
            @if record.taken_over {
                p.warning {
                    "It took over from an earlier attempt. Your answer stands for that one too."
                }
            }
        }
        label for={ "result-" (index) } { "Result, as JSON (optional)" }
        textarea id={ "result-" (index) } name="result" rows="2" spellcheck="false" {}
        button.wide { "Settle" }
    };
    html! { details { summary { "Settle…" } (reader.form(IN_DOUBT_PATH, fields)) } }
}
