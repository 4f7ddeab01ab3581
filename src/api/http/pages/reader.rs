//! Who is looking at a page, and whether a form is really theirs. A handler that takes neither of
//! these sees nobody.

use std::{sync::Arc, time::Instant};

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use url::Url;

use super::{
    Fields,
    cookies::Jar,
    layout::{Navigation, Screen, redirect},
    links::{self, AGENTS_PATH, CONSOLE_PATH, DECISIONS_PATH, QUEUE_PATH, SIGN_OUT_PATH},
    not_set_up,
    text::{self, name},
};
use crate::{
    api::Api,
    config::Config,
    model::{Duration, Problem, ProblemType, Session, Time},
    service::{Caller, Credentials, Peer, form_token, is_form_token},
};

const MENU: [(&str, &str); 3] =
    [(QUEUE_PATH, "My queue"), (DECISIONS_PATH, "My decisions"), (AGENTS_PATH, "My agents")];
/// Long enough to sign in again.
const DRAFT_LIFE: Duration = Duration::minutes(15);

/// Someone with a live session.
pub struct Reader {
    pub api: Arc<Api>,
    pub session: Caller<Session>,
    /// What their cookie holds.
    pub secret: String,
    /// Of the page that they asked for.
    path: String,
    /// The comment that they sent from this page after their last session had ended.
    pub draft: Option<String>,
    started: Instant,
}

impl FromRequestParts<Arc<Api>> for Reader {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        let found = Self::find(request, api).await?;
        found.ok_or_else(|| {
            let sign_in_url = links::sign_in(&api.config, links::page_of(&request.uri), &[]);
            if Jar::SignedOut.read_text(&request.headers, &api.config).is_some() {
                signed_out(&sign_in_url)
            } else {
                redirect(&sign_in_url)
            }
        })
    }
}

/// Asks before signing in someone who has signed out. Their provider may still know them.
pub fn signed_out(sign_in_url: &str) -> Response {
    let words = html! {
        p { "Nobody is signed in to these pages in this browser." }
        p { a.button href=(sign_in_url) { "Sign in again" } }
    };
    Screen::plain(StatusCode::OK, "Signed out", words).render(None)
}

/// Tells a browser that posted a form without a session that it had no effect.
fn session_ended(config: &Config, path: &str, comment: &str) -> Response {
    let words = html! {
        p { "You are not signed in, or no longer." }
        (text::unsaved(comment))
        p { a.button href=(links::sign_in(config, path, &[])) { "Sign in and try again" } }
    };
    let response = Screen::plain(StatusCode::FORBIDDEN, "Nothing was changed", words).render(None);
    if comment.is_empty() {
        return response;
    }
    Jar::Draft.set_text(response, &format!("{path}\n{comment}"), DRAFT_LIFE, config)
}

impl Reader {
    /// `None` if the browser has no live session. The error is the page to show instead.
    pub async fn find(request: &Parts, api: &Arc<Api>) -> Result<Option<Self>, Response> {
        let started = Instant::now();
        let sessions = &api.service.sessions;
        if sessions.issuers().is_empty() && !sessions.takes_links() {
            let is_post = request.method == Method::POST;
            let status = if is_post { StatusCode::FORBIDDEN } else { StatusCode::OK };
            return Err(Screen { status, ..not_set_up::screen(&api.config) }.render(None));
        }
        let Some(secret) = Jar::Session.read(&request.headers, &api.config) else {
            return Ok(None);
        };
        let peer = Peer { credentials: Credentials::Session(secret.clone()), ..Peer::default() };
        let session = match api.service.authenticator.session(&peer).await {
            Ok(session) => session,
            Err(problem) if problem.kind == ProblemType::Unauthenticated => return Ok(None),
            Err(problem) => return Err(Screen::of_problem(&problem).render(None)),
        };
        let path = links::page_of(&request.uri).to_owned();
        let draft = Jar::Draft.read_text(&request.headers, &api.config);
        let draft =
            draft.and_then(|it| Some(it.strip_prefix(&path)?.strip_prefix('\n')?.to_owned()));
        Ok(Some(Self { api: Arc::clone(api), session, secret, path, draft, started }))
    }

    pub fn now(&self) -> Time {
        self.api.clock.now()
    }

    pub fn link(&self, path: &str) -> String {
        self.api.config.link(path)
    }

    /// A form that [`Posted`] will accept from this reader.
    pub fn form(&self, path: &str, fields: Markup) -> Markup {
        html! {
            form method="post" action=(self.link(path)) {
                input type="hidden" name="csrf" value=(form_token(&self.secret));
                (fields)
            }
        }
    }

    /// Renders a screen with this reader's menu and footer.
    pub fn show(&self, screen: Screen) -> Response {
        let menu = html! {
            @for (path, title) in MENU {
                @let current = (title == screen.title).then_some("page");
                a href=(self.link(path)) aria-current=[current] { (title) }
            }
            @if self.api.service.authenticator.console_auditor(&self.session).is_ok() {
                @let current = self.path.starts_with(CONSOLE_PATH).then_some("true");
                a href=(self.link(CONSOLE_PATH)) aria-current=[current] { "Console" }
            }
        };
        let footer = html! {
            span { "Signed in as " (name(&self.session.name)) }
            (self.form(SIGN_OUT_PATH, html! {
                input type="hidden" name="next" value=(self.path);
                button.quiet { "Sign out" }
            }))
        };
        screen.render(Some(Navigation { menu, footer }))
    }

    /// Counts the request, and turns a problem into a page.
    pub fn answer(&self, route: &'static str, result: Result<Response, Problem>) -> Response {
        let outcome = result.as_ref().map_or_else(|problem| problem.kind.name(), |_| "ok");
        self.api.metrics.request(route, outcome, self.started.elapsed());
        result.unwrap_or_else(|problem| self.show(Screen::of_problem(&problem)))
    }
}

/// A form that a reader sent from one of their own pages.
pub struct Posted(pub Reader, pub Fields);

impl FromRequest<Arc<Api>> for Posted {
    type Rejection = Response;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Response> {
        let (head, body) = request.into_parts();
        let body = Bytes::from_request(Request::from_parts(head.clone(), body), api).await;
        let fields = Fields::parse(&body.map_err(IntoResponse::into_response)?);
        let is_own = is_own_origin(&head.headers, &api.config.url);
        // Another site must not put words into these pages.
        let comment = if is_own { fields.comment() } else { String::new() };
        let reader = match Reader::find(&head, api).await {
            Ok(Some(reader)) => reader,
            Ok(None) => {
                return Err(session_ended(&api.config, links::page_of(&head.uri), &comment));
            }
            Err(page) if comment.is_empty() || !page.status().is_server_error() => {
                return Err(page);
            }
            Err(_) => {
                return Err(Screen::of_problem(&Problem::unavailable())
                    .followed_by(text::unsaved(&comment))
                    .render(None));
            }
        };
        if is_own && fields.get("csrf").is_some_and(|token| is_form_token(token, &reader.secret)) {
            return Ok(Self(reader, fields));
        }
        api.metrics.turned_away("forged-form");
        let page = reader.link(links::own_page(&reader.path));
        let words = html! {
            p { "That form came from another site, or from before you last signed in." }
            (text::unsaved(&comment))
            p { a.button href=(page) { "Open the page again" } }
        };
        Err(reader.show(Screen::plain(StatusCode::FORBIDDEN, "Nothing was changed", words)))
    }
}

/// A check beside the form's token. A browser that sends no `Origin` rests on the token alone.
pub fn is_own_origin(headers: &HeaderMap, own_url: &str) -> bool {
    let own = Url::parse(own_url).map(|url| url.origin().ascii_serialization());
    headers.get(header::ORIGIN).is_none_or(|origin| own.is_ok_and(|own| origin == own.as_str()))
}
