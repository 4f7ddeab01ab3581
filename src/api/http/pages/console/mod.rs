//! The console: what all agents do, for the groups that `[console]` names.

mod activity;
mod agents;
mod call;
mod call_list;
mod chart;
mod filters;
mod in_doubt;
mod task;

use std::sync::Arc;

use axum::{
    Router,
    extract::FromRequestParts,
    http::request::Parts,
    response::Response,
    routing::{get, post},
};
use maud::{Markup, html};

use super::{
    layout::Screen,
    links::{ALL_AGENTS_PATH, CALLS_PATH, CONSOLE_PATH, IN_DOUBT_PATH},
    reader::Reader,
    text::grouped,
};
use crate::{
    api::Api,
    model::{Problem, ProblemType},
    service::{
        Auditor, Caller, Operator,
        console::{Console, Coverage},
    },
};

const TABS: [(&str, &str); 4] = [
    (CONSOLE_PATH, "Activity"),
    (CALLS_PATH, "Calls"),
    (IN_DOUBT_PATH, "In doubt"),
    (ALL_AGENTS_PATH, "Agents"),
];

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route(CONSOLE_PATH, get(activity::show))
        .route(CALLS_PATH, get(call_list::show))
        .route("/console/calls/{id}", get(call::show))
        .route("/console/tasks/{id}", get(task::show))
        .route("/console/tasks/{id}/revoke", post(task::revoke))
        .route(IN_DOUBT_PATH, get(in_doubt::show).post(in_doubt::settle))
        .route(ALL_AGENTS_PATH, get(agents::show))
        .route("/console/pause", post(agents::pause))
        .route("/console/resume", post(agents::resume))
}

/// Someone who may read the console.
pub struct Viewer {
    reader: Reader,
    auditor: Caller<Auditor>,
}

impl FromRequestParts<Arc<Api>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        let reader = Reader::from_request_parts(request, api).await?;
        let auditor = match &api.config.console {
            Some(_) => api.service.authenticator.console_auditor(&reader.session),
            None => Err(ProblemType::NotFound.because(
                "The console is not set up. Add a [console] table to the server's settings, with \
                 the groups of its auditors and operators.",
            )),
        };
        match auditor {
            Ok(auditor) => Ok(Self { reader, auditor }),
            Err(problem) => Err(reader.answer("GET /console", Err(problem))),
        }
    }
}

impl Viewer {
    fn console(&self) -> &Console {
        &self.reader.api.service.console
    }

    /// Whether to offer buttons. Each form's handler checks again.
    fn may_act(&self) -> bool {
        operator(&self.reader).is_ok()
    }

    /// Renders a page of the console under its tabs.
    fn show(&self, route: &'static str, screen: Result<Screen, Problem>) -> Response {
        let framed = screen.map(|screen| {
            let content = html! {
                div.console {
                    nav.tabs aria-label="Console" {
                        @for (path, title) in TABS {
                            @let current = (title == screen.title).then_some("page");
                            a href=(self.reader.link(path)) aria-current=[current] { (title) }
                        }
                    }
                    (screen.content)
                }
            };
            self.reader.show(Screen { content, ..screen })
        });
        self.reader.answer(route, framed)
    }
}

fn operator(reader: &Reader) -> Result<Caller<Operator>, Problem> {
    reader.api.service.authenticator.console_operator(&reader.session)
}

/// Says that a page lacks entries, while the index takes in a log that was there before it.
fn catching_up(coverage: Coverage) -> Markup {
    html! {
        @if coverage.unseen() > 0 {
            p.warning role="status" {
                "The log is still being indexed. About " (grouped(coverage.unseen()))
                " of its entries are not shown or counted yet."
            }
        }
    }
}
