//! What every page shares: its frame, its style and its headers.

use std::sync::LazyLock;

use aws_lc_rs::digest;
use axum::{
    http::{HeaderName, StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::model::{Problem, ProblemType};

const STYLE: &str = concat!(include_str!("style.css"), include_str!("console/style.css"));

static CONTENT_SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let style = BASE64_STANDARD.encode(digest::digest(&digest::SHA256, STYLE.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; img-src data:; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'"
    )
});

/// What a page has inside its frame.
pub struct Screen {
    pub status: StatusCode,
    /// Never someone else's text, since it stays in the browser's history.
    pub title: &'static str,
    pub content: Markup,
}

/// What a signed-in reader has above and below each screen.
pub struct Navigation {
    pub menu: Markup,
    pub footer: Markup,
}

impl Screen {
    pub fn new(title: &'static str, content: Markup) -> Self {
        Self { status: StatusCode::OK, title, content }
    }

    /// A heading and a few words.
    pub fn plain(status: StatusCode, title: &'static str, words: Markup) -> Self {
        Self { status, title, content: html! { h1 { (title) } (words) } }
    }

    pub fn of_problem(problem: &Problem) -> Self {
        let (title, detail) = match problem.kind {
            ProblemType::NotFound => ("Not found", problem.detail.as_str()),
            ProblemType::Unavailable => (
                "Not available right now",
                "Reload this page in a moment to see where things stand.",
            ),
            _ => ("That did not work", problem.detail.as_str()),
        };
        Self::plain(status_of(problem), title, html! { p { (detail) } })
    }

    pub fn followed_by(self, more: Markup) -> Self {
        Self { content: html! { (self.content) (more) }, ..self }
    }

    pub fn render(self, navigation: Option<Navigation>) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    // Phones would otherwise make links of what looks like a number or an address.
                    meta name="format-detection"
                        content="telephone=no, email=no, address=no, date=no";
                    title { (self.title) " · perpro" }
                    link rel="icon" href="data:,";
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header {
                        span.brand { "perpro" }
                        @if let Some(navigation) = &navigation { nav { (navigation.menu) } }
                    }
                    main { (self.content) }
                    @if let Some(navigation) = &navigation { footer { (navigation.footer) } }
                }
            }
        };
        (self.status, security_headers(), Html(page.into_string())).into_response()
    }
}

/// For a later page of a list, which says nothing of the earlier ones.
pub fn no_more(first_page: &str) -> Markup {
    html! { p { "There are no more here. " a href=(first_page) { "Back to the first page" } } }
}

pub fn status_of(problem: &Problem) -> StatusCode {
    // 401 would need a challenge, which a browser answers with a password box.
    let status =
        if problem.kind == ProblemType::Unauthenticated { 403 } else { problem.kind.status() };
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// Lets the page's forms lead on to an app. A browser holds each redirect after a form to
/// `form-action`, and the app's own page may redirect again.
pub fn leading_out(mut page: Response, scheme: &str) -> Response {
    let targets = format!("form-action 'self' http: https: {scheme}:");
    if let Ok(policy) = CONTENT_SECURITY_POLICY.replace("form-action 'self'", &targets).try_into() {
        page.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
    }
    page
}

pub fn redirect(url: &str) -> Response {
    (StatusCode::SEE_OTHER, security_headers(), [(header::LOCATION, url)]).into_response()
}

fn security_headers() -> [(HeaderName, &'static str); 6] {
    [
        (header::CONTENT_SECURITY_POLICY, &CONTENT_SECURITY_POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, browsers would blank the `Origin` of our own forms.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ]
}
