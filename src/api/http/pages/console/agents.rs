//! Agents: what can each reach, and what is paused or only observed? An operator pauses and resumes
//! here.

use axum::response::Response;
use maud::{Markup, html};

use super::{Viewer, filters, operator};
use crate::{
    api::http::pages::{
        Fields,
        layout::{Screen, redirect},
        links::ALL_AGENTS_PATH,
        reader::{Posted, Reader},
        text::{self, count, name},
    },
    model::{Duration, Label, Mode, Problem, ProblemType, Risk, Tool},
    rules::{
        activity::{CallResult, FacetKind},
        pause::{Pause, PauseTarget, Scope},
    },
    service::console::Reach,
};

const TOOLS_LISTED: usize = 100;
const SCOPES: [Scope; 5] = [Scope::Agent, Scope::Backend, Scope::Tool, Scope::User, Scope::All];
const LENGTHS: [(&str, &str); 4] =
    [("", "Until it is resumed"), ("15m", "15 minutes"), ("1h", "1 hour"), ("1d", "1 day")];

pub async fn show(viewer: Viewer) -> Response {
    viewer.show("GET /console/agents", screen(&viewer).await)
}

pub async fn pause(Posted(reader, form): Posted) -> Response {
    let paused = async {
        let operator = operator(&reader)?;
        let length = form.get("length").filter(|text| !text.is_empty()).map(str::parse::<Duration>);
        let length = length.transpose().map_err(|why| ProblemType::InvalidRequest.because(why))?;
        reader.api.service.pauses.pause(&operator, target(&form)?, form.comment(), length).await
    };
    let response = match paused.await {
        Ok(_) => redirect(&reader.link(ALL_AGENTS_PATH)),
        Err(problem) => reader.show(Screen::of_problem(&problem).followed_by(html! {
            (text::unsaved(&form.comment()))
            p { a.button href=(reader.link(ALL_AGENTS_PATH)) { "Back to the agents" } }
        })),
    };
    reader.answer("POST /console/pause", Ok(response))
}

pub async fn resume(Posted(reader, form): Posted) -> Response {
    let resumed = async {
        reader.api.service.pauses.resume(&operator(&reader)?, target(&form)?).await?;
        Ok(redirect(&reader.link(ALL_AGENTS_PATH)))
    };
    reader.answer("POST /console/resume", resumed.await)
}

fn target(form: &Fields) -> Result<PauseTarget, Problem> {
    let name = form.get("name").unwrap_or_default().trim();
    let detail = match SCOPES.into_iter().find(|scope| form.get("scope") == Some(scope.name())) {
        Some(Scope::All) if !name.is_empty() => "To pause everything, leave the name empty.",
        Some(scope) if scope == Scope::All || !name.is_empty() => return Ok(scope.named(name)),
        _ => "Name the agent, backend, tool or user.",
    };
    Err(ProblemType::InvalidRequest.because(detail))
}

async fn screen(viewer: &Viewer) -> Result<Screen, Problem> {
    let Viewer { reader, auditor } = viewer;
    let pauses = reader.api.service.pauses.list(auditor).await?;
    let is_paused = |target: PauseTarget| {
        pauses.iter().any(|it| it.target == target || it.target.scope == Scope::All)
    };
    let content = html! {
        h1 { "Agents" }
        h2 { "Paused" }
        @if pauses.is_empty() { p { "Nothing is paused." } }
        @for pause in &pauses { (standing_pause(viewer, pause)) }
        @if viewer.may_act() {
            details {
                summary {
                    "Pause a backend, a tool, a user or everything…"
                } (pause_form(reader, None))
            }
        }
        h2 { "Backends" }
        ul {
            @for backend in auditor.bundle().backends().values() {
                @let tools = (FacetKind::Backend, backend.name.as_str());
                li {
                    a href=(filters::link(reader, &[tools], None)) { (name(&backend.name)) } " "
                    @if is_paused(Scope::Backend.named(&backend.name)) {
                        span.badge.bad { "Paused" } " "
                    }
                    @if backend.mode == Mode::Observe {
                        span.badge.caution { "Only observed" } " "
                        @let observed = [tools, (FacetKind::Result, CallResult::Observed.name())];
                        a href=(filters::link(reader, &observed, None)) {
                            "See what would have been stopped"
                        }
                    } @else { span.badge { "Enforced" } }
                }
            }
        }
        h2 { "What each agent can reach" }
        p.aside {
            "A tool counts if some call of it could be allowed for some user, "
            "with approval or without."
        }
        ul.cards {
            @for reach in viewer.console().reach(auditor).await {
                (card(viewer, &reach, is_paused(Scope::Agent.named(&reach.agent.name))))
            }
        }
    };
    Ok(Screen::new("Agents", content))
}

fn standing_pause(viewer: &Viewer, pause: &Pause) -> Markup {
    let reader = &viewer.reader;
    let PauseTarget { scope, name: target } = &pause.target;
    html! {
        div.standing {
            p {
                strong {
                    @if *scope == Scope::All {
                        "Everything"
                    } @else { "The " (scope.name()) " " (name(target)) }
                }
                ", by " (name(&pause.by)) " " (text::ago(pause.since, reader.now()))
                @if let Some(until) = pause.until { ", " (text::left(until, reader.now())) }
            }
            @if !pause.reason.is_empty() { (text::comment(&pause.reason)) }
            @if viewer.may_act() {
                (reader.form("/console/resume", html! {
                    input type="hidden" name="scope" value=(scope.name());
                    input type="hidden" name="name" value=(target);
                    button { "Resume" }
                }))
            }
        }
    }
}

fn card(viewer: &Viewer, Reach { agent, tools }: &Reach<'_>, is_paused: bool) -> Markup {
    let reader = &viewer.reader;
    let has_trifecta =
        Label::ALL.into_iter().all(|label| tools.iter().any(|it| it.labels.has(label)));
    let observing = viewer.auditor.bundle().observing_backends();
    let mut senders = tools.iter().filter(|tool| tool.labels.has(Label::SendsOut));
    let is_guarded = senders.all(|tool| !observing.contains(&tool.backend));
    let row = |title: &str, is_wanted: &dyn Fn(&Tool) -> bool| {
        let those: Vec<&Tool> = tools.iter().copied().filter(|it| is_wanted(it)).collect();
        html! {
            @if !those.is_empty() {
                dt { code { (title) } } dd { (listed(reader, &agent.name, &those)) }
            }
        }
    };
    html! {
        li.card {
            h3 {
                a href=(filters::link(reader, &[(FacetKind::Agent, &agent.name)], None)) {
                    (name(&agent.name))
                }
                @if is_paused { " " span.badge.bad { "Paused" } }
            }
            @if has_trifecta {
                p.warning {
                    "It can read private data, read untrusted content and send out, all three. "
                    @if is_guarded { "The trifecta guard asks a person before it sends." }
                    @else { "Nobody is asked where the sending backend only observes." }
                }
            }
            @if tools.is_empty() { p { "It can reach no tool." } }
            dl.facts {
                @for risk in Risk::ALL { (row(risk.name(), &|it| it.risk == risk)) }
                @for label in Label::ALL { (row(label.name(), &|it| it.labels.has(label))) }
            }
            @if viewer.may_act() && !is_paused {
                details {
                    summary {
                        "Pause " (name(&agent.name)) "…"
                    } (pause_form(reader, Some(&agent.name)))
                }
            }
        }
    }
}

/// Each tool is a link to the agent's calls of it.
fn listed(reader: &Reader, agent: &str, tools: &[&Tool]) -> Markup {
    html! {
        @for (index, tool) in tools.iter().take(TOOLS_LISTED).enumerate() {
            @if index > 0 { ", " }
            @let filter = [(FacetKind::Agent, agent), (FacetKind::Tool, &tool.id)];
            a href=(filters::link(reader, &filter, None)) { (name(&tool.id)) }
        }
        @if tools.len() > TOOLS_LISTED {
            ", and " (count((tools.len() - TOOLS_LISTED) as i64, "other tool")) ", which " code {
                "perpro check"
            } " lists"
        }
    }
}

/// For one agent, or else for whatever the operator names.
fn pause_form(reader: &Reader, agent: Option<&str>) -> Markup {
    let fields = html! {
        div.filter {
            @if let Some(agent) = agent {
                input type="hidden" name="scope" value=(Scope::Agent.name());
                input type="hidden" name="name" value=(agent);
            } @else {
                label {
                    "Kind" select name="scope" {
                        @for scope in SCOPES { option { (scope.name()) } }
                    }
                }
                label { "Name" input name="name" autocapitalize="none" spellcheck="false"; }
            }
            label { "Reason, shown to agents" input name="comment" maxlength="500"; }
            label {
                "For" select name="length" {
                    @for (value, words) in LENGTHS { option value=(value) { (words) } }
                }
            }
            button.danger { "Pause" }
        }
    };
    reader.form("/console/pause", fields)
}
