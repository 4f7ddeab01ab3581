//! The HTTP routes.

mod approvals;
mod calls;
mod fields;
mod mcp;
mod oauth;
mod oauth_form;
mod pages;
mod tools;

use std::sync::{Arc, LazyLock};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderMap, StatusCode, Uri, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{Api, error, request_context::RequestContext};
use crate::{
    model::{Problem, ProblemType},
    service::Peer,
};

type ApiState = State<Arc<Api>>;

pub fn routes(api: Arc<Api>) -> Router {
    let text_paths = middleware::from_fn_with_state(Arc::clone(&api), require_text_path);
    Router::new()
        .route("/v1/authorize", post(calls::authorize))
        .route("/v1/complete", post(calls::complete))
        .route("/v1/extend", post(calls::extend))
        .route("/v1/tools", post(tools::list))
        .route("/oauth/token", post(oauth::token))
        .route("/oauth/register", post(oauth::register))
        .route("/oauth/introspect", post(oauth::introspect))
        .route("/oauth/revoke", post(oauth::revoke))
        .route("/.well-known/oauth-authorization-server", get(oauth::metadata))
        .route("/.well-known/jwks.json", get(jwks))
        .route("/openapi.json", get(openapi))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .merge(mcp::routes())
        .merge(pages::routes().merge(approvals::routes()).route_layer(text_paths))
        .method_not_allowed_fallback(wrong_method)
        .fallback(not_found)
        // Admission has already held the body to `limits.request_bytes`.
        .layer(DefaultBodyLimit::disable())
        .with_state(api)
}

/// Runs a JSON route's work, and makes its result the reply.
async fn answer<Work: Future<Output = Result<Value, Problem>>>(
    api: &Api,
    method: &'static str,
    headers: &HeaderMap,
    work: impl FnOnce(Peer) -> Work,
) -> Response {
    match RequestContext::new(&api.metrics, method, headers).run(work).await {
        Ok(body) => ([(header::CACHE_CONTROL, "no-store")], Json(body)).into_response(),
        Err(problem) => error::to_http(problem, &api.config),
    }
}

/// A path that decodes to no text names nothing.
async fn require_text_path(api: ApiState, request: Request, next: Next) -> Response {
    if percent_decode_str(request.uri().path()).decode_utf8().is_ok() {
        return next.run(request).await;
    }
    let (parts, _) = request.into_parts();
    not_found(api, parts.uri, parts.headers).await
}

async fn openapi(State(api): ApiState) -> Json<Value> {
    static DOCUMENT: LazyLock<Value> =
        LazyLock::new(|| serde_json::from_str(include_str!("openapi.json")).unwrap_or_default());
    let mut document = DOCUMENT.clone();
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    document["servers"] = json!([{ "url": api.config.link("") }]);
    Json(document)
}

async fn jwks(State(api): ApiState) -> impl IntoResponse {
    ([(header::CACHE_CONTROL, "no-cache")], Json(api.service.keys.jwks().await))
}

async fn ready(State(api): ApiState) -> Response {
    if api.service.status.is_ready() {
        "ready\n".into_response()
    } else {
        error::to_http(Problem::unavailable(), &api.config)
    }
}

async fn metrics(State(api): ApiState, headers: HeaderMap) -> Response {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let service = &api.service;
    let context = RequestContext::new(&api.metrics, "GET /metrics", &headers);
    match context.run(|peer| async move { service.authenticator.monitor(&peer) }).await {
        Ok(monitor) => ([(header::CONTENT_TYPE, OPEN_METRICS)], service.status.metrics(&monitor))
            .into_response(),
        Err(problem) => error::to_http(problem, &api.config),
    }
}

async fn not_found(State(api): ApiState, uri: Uri, headers: HeaderMap) -> Response {
    if let Some(page) = pages::instead_of_not_found(&api.config, &uri, &headers) {
        return page;
    }
    error::to_http(ProblemType::NotFound.because("There is no such route."), &api.config)
}

async fn wrong_method(State(api): ApiState) -> Response {
    let problem = ProblemType::InvalidRequest.because("This route does not take that method.");
    error::to_http_as(StatusCode::METHOD_NOT_ALLOWED, problem, &api.config)
}
