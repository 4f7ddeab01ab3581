//! The pages on which people decide approvals and look after their agents. They are rendered here,
//! and have no script.

mod agents;
mod answer;
mod approval;
mod arguments;
mod calls;
mod consent;
mod console;
mod cookies;
mod decisions;
mod held;
mod layout;
mod links;
mod login_link;
mod logins;
mod not_set_up;
mod outcome;
mod queue;
mod reader;
mod session;
mod sign_in;
mod spending;
mod stop;
mod task;
mod text;

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, Uri, header},
    response::Response,
    routing::{get, post},
};

use super::ApiState;
use crate::{
    api::Api, config::Config, identity::LINK_PATH, ledger::Page, model::ProblemType,
    service::CALLBACK_PATH,
};
use links::{AGENTS_PATH, CONSENT_PATH, DECISIONS_PATH, QUEUE_PATH, SIGN_IN_PATH, SIGN_OUT_PATH};

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route(
            "/",
            get(async |State(api): ApiState| layout::redirect(&api.config.link(QUEUE_PATH))),
        )
        .route(QUEUE_PATH, get(queue::show))
        .route("/approvals/{id}", get(approval::show).post(answer::decide))
        .route("/approvals/{id}/end", post(answer::end_standing))
        .route(DECISIONS_PATH, get(decisions::show))
        .route(AGENTS_PATH, get(agents::show))
        .route("/agents/{id}", get(task::show))
        .route("/agents/{id}/revoke", get(stop::confirm_revoke).post(stop::revoke))
        .route("/agents/{id}/stop", get(stop::confirm_stop).post(stop::stop))
        .route("/agents/{id}/fresh", post(logins::start_fresh))
        .route("/agents/run-again", post(logins::run_again))
        .route(CONSENT_PATH, get(consent::show).post(consent::decide))
        .route(LINK_PATH, get(login_link::show).post(login_link::sign_in))
        .route(SIGN_IN_PATH, get(sign_in::begin))
        .route(&format!("{CALLBACK_PATH}/{{issuer}}"), get(sign_in::finish))
        .route(SIGN_OUT_PATH, post(sign_in::end))
        .merge(console::routes())
}

/// What a person gets for an address that is no route: the page, if a slash was added to it.
pub fn instead_of_not_found(config: &Config, uri: &Uri, headers: &HeaderMap) -> Option<Response> {
    let path = uri.path().trim_end_matches('/');
    if links::is_page(path) || [SIGN_IN_PATH, LINK_PATH].contains(&path) {
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        return Some(layout::redirect(&(config.link(path) + &query)));
    }
    let is_browser = headers.get(header::ACCEPT)?.to_str().ok()?.contains("text/html");
    let problem = ProblemType::NotFound.because("There is no page at this address.");
    let way_on = maud::html! { p { a.button href=(config.link(QUEUE_PATH)) { "Open my queue" } } };
    is_browser.then(|| layout::Screen::of_problem(&problem).followed_by(way_on).render(None))
}

/// A query's parameters, or a form's fields.
struct Fields(HashMap<String, String>);

impl Fields {
    /// More than any page or issuer sends.
    const MAX: usize = 32;

    fn parse(encoded: &[u8]) -> Self {
        let pairs = url::form_urlencoded::parse(encoded).into_owned();
        Self(pairs.take(Self::MAX).collect())
    }

    fn of_query(uri: &Uri) -> Self {
        Self::parse(uri.query().unwrap_or_default().as_bytes())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The page that starts after the position in the field `name`.
    fn page(&self, name: &str, size: usize) -> Page {
        Page { after: self.get(name).and_then(|after| after.parse().ok()).unwrap_or(0), size }
    }

    /// What was typed as a comment. A browser counts a line end as one character, and sends two.
    fn comment(&self) -> String {
        self.get("comment").unwrap_or_default().trim().replace("\r\n", "\n")
    }
}
