//! Activity: what are the agents doing?

use axum::{http::Uri, response::Response};
use maud::{Markup, html};

use super::{Viewer, call_list, catching_up, chart, filters};
use crate::{
    api::http::pages::{
        Fields,
        layout::Screen,
        links::{ALL_AGENTS_PATH, CALLS_PATH, CONSOLE_PATH, IN_DOUBT_PATH, with_query},
        reader::Reader,
        text::{given, grouped, name},
    },
    config::DecisionLog,
    ledger::{Order, Page},
    model::{Problem, Time},
    rules::activity::{CallResult, FacetKind},
    service::console::{Overview, Period, Search},
};

const BUSIEST: usize = 5;
const LATEST_CALLS: usize = 10;

pub async fn show(uri: Uri, viewer: Viewer) -> Response {
    viewer.show("GET /console", screen(&viewer, &Fields::of_query(&uri)).await)
}

async fn screen(viewer: &Viewer, query: &Fields) -> Result<Screen, Problem> {
    let Viewer { reader, auditor } = viewer;
    let period = Period::ALL.into_iter().find(|period| query.get("period") == Some(period.name));
    let period = period.unwrap_or(Period::DAY);
    let overview = viewer.console().overview(auditor, period).await?;
    let latest = Search {
        facets: Vec::new(),
        times: Time(0)..Time::NEVER,
        order: Order::NewestFirst,
        after: 0,
        size: LATEST_CALLS,
    };
    let latest = viewer.console().calls(auditor, latest).await?.page;
    let service = &reader.api.service;
    let first = Page { after: 0, size: 1 };
    let in_doubt =
        !service.attempts.unknown_outcomes(auditor, "", "", first).await?.items.is_empty();
    let pauses = service.pauses.list(auditor).await?;
    let content = html! {
        div.heading {
            h1 { "Activity" }
            nav aria-label="Period" {
                @for it in Period::ALL {
                    a href=(with_query(&reader.link(CONSOLE_PATH), [("period", it.name)]))
                        aria-current=[(it == period).then_some("true")] { "Last " (it.name) }
                }
            }
        }
        (needing_attention(reader, in_doubt, !pauses.is_empty()))
        (catching_up(overview.coverage))
        (totals(reader, &overview))
        (chart::draw(reader, &overview))
        p.aside {
            "Times are in UTC. A retried call was answered from its earlier attempt. An observed \
             one ran only because its backend does not enforce."
            @if reader.api.config.decision_log == DecisionLog::Changes {
                " Allowed calls that only read are not all recorded."
            }
        }
        div.columns {
            (busiest(reader, &overview, FacetKind::Tool, "Busiest tools"))
            (busiest(reader, &overview, FacetKind::Agent, "Busiest agents"))
            (busiest(reader, &overview, FacetKind::Policy, "Denying policies"))
        }
        h2 { "Latest calls" }
        details { summary { "Filter…" } (filters::form(reader, &Fields::parse(b""))) }
        @if latest.items.is_empty() { p { "No call has been made yet." } }
        (call_list::table(reader, &latest.items))
        a.button href=(reader.link(CALLS_PATH)) { "All calls" }
    };
    Ok(Screen::new("Activity", content))
}

fn needing_attention(reader: &Reader, has_doubt: bool, has_pause: bool) -> Markup {
    html! {
        @if has_doubt || has_pause {
            p.warning {
                @if has_doubt {
                    a href=(reader.link(IN_DOUBT_PATH)) { "An outcome is in doubt." } " "
                }
                @if has_pause { a href=(reader.link(ALL_AGENTS_PATH)) { "Something is paused." } }
            }
        }
    }
}

/// Each result's calls. They are the chart's legend too.
fn totals(reader: &Reader, overview: &Overview) -> Markup {
    html! {
        ul.totals {
            @for result in CallResult::ALL {
                @let filter = [(FacetKind::Result, result.name())];
                li class=(result.name()) {
                    a href=(filters::link(reader, &filter, Some(&overview.times))) {
                        strong { (grouped(overview.total(result))) } " " (filters::label(result))
                    }
                }
            }
        }
    }
}

fn busiest(reader: &Reader, overview: &Overview, kind: FacetKind, title: &str) -> Markup {
    let busiest = overview.busiest(kind, BUSIEST);
    let link =
        |filters: &[(FacetKind, &str)]| filters::link(reader, filters, Some(&overview.times));
    let denied = (FacetKind::Result, CallResult::Denied.name());
    html! {
        section {
            h2 { (title) }
            @if busiest.is_empty() { p.aside { "None in this period." } } @else {
                table.numbers {
                    thead { tr { th { "Name" } th { "Calls" } th { "Denied" } } }
                    tbody {
                        @for (it, count) in busiest {
                            tr {
                                // A model can make up a tool's name.
                                th scope="row" {
                                    @if kind == FacetKind::Tool { (given(it)) } @else { (name(it)) }
                                }
                                td { (chart::number(count.calls, &link(&[(kind, it)]))) }
                                td { (chart::number(count.denied, &link(&[(kind, it), denied]))) }
                            }
                        }
                    }
                }
            }
        }
    }
}
