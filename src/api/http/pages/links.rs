//! The pages' addresses.

use axum::http::Uri;

use crate::config::Config;

pub const QUEUE_PATH: &str = "/approvals";
pub const DECISIONS_PATH: &str = "/decisions";
pub const AGENTS_PATH: &str = "/agents";
pub const CONSOLE_PATH: &str = "/console";
pub const CALLS_PATH: &str = "/console/calls";
pub const TASKS_PATH: &str = "/console/tasks";
pub const IN_DOUBT_PATH: &str = "/console/in-doubt";
pub const ALL_AGENTS_PATH: &str = "/console/agents";
pub const SIGN_IN_PATH: &str = "/sign-in";
pub const SIGN_OUT_PATH: &str = "/sign-out";
pub const CONSENT_PATH: &str = "/oauth/authorize";
/// A consent page's address must fit a cookie, to be returned to after a sign-in.
pub const MAX_CONSENT_BYTES: usize = 2900;

/// The pages that a sign-in returns to with their query.
const WITH_QUERY: [&str; 3] = [CONSENT_PATH, CONSOLE_PATH, CALLS_PATH];

/// Where to begin a sign-in that ends on the page `next`.
pub fn sign_in(config: &Config, next: &str, more: &[(&str, &str)]) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.append_pair("next", own_page(next)).extend_pairs(more);
    format!("{}?{}", config.link(SIGN_IN_PATH), query.finish())
}

/// The page to return to for `path`. Only listed ones are, so no spelling of another site is.
pub fn own_page(path: &str) -> &str {
    let query =
        path.split_once('?').filter(|(page, _)| WITH_QUERY.contains(page)).map(|(_, query)| query);
    let is_plain = |query: &str| query.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
    if is_page(path) || (path.len() <= MAX_CONSENT_BYTES && query.is_some_and(is_plain)) {
        path
    } else if path.starts_with(AGENTS_PATH) {
        AGENTS_PATH
    } else if path.starts_with(CONSOLE_PATH) {
        CONSOLE_PATH
    } else {
        QUEUE_PATH
    }
}

/// What [`own_page`] needs of a request's address.
pub fn page_of(uri: &Uri) -> &str {
    match uri.path_and_query() {
        Some(whole) if WITH_QUERY.contains(&uri.path()) => whole.as_str(),
        _ => uri.path(),
    }
}

pub fn is_page(path: &str) -> bool {
    let is_id = |id: &str| {
        (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let lists = [
        QUEUE_PATH,
        DECISIONS_PATH,
        AGENTS_PATH,
        CONSOLE_PATH,
        CALLS_PATH,
        IN_DOUBT_PATH,
        ALL_AGENTS_PATH,
    ];
    let has_items =
        |parent: &str| [QUEUE_PATH, AGENTS_PATH, CALLS_PATH, TASKS_PATH].contains(&parent);
    lists.contains(&path)
        || path.rsplit_once('/').is_some_and(|(parent, id)| has_items(parent) && is_id(id))
}

/// An address with a query, if there are any `parameters`.
pub fn with_query<'a>(
    address: &str,
    parameters: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let query =
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    if query.is_empty() { address.to_owned() } else { format!("{address}?{query}") }
}
