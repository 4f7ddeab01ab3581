//! The gateway's endpoint: MCP's Streamable HTTP, in both eras and without sessions.

mod reply;

use std::{borrow::Cow, sync::Arc};

use axum::{
    Json, Router,
    body::to_bytes,
    extract::{self, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

use super::ApiState;
use crate::{
    api::{Api, error, request_context::RequestContext},
    config::Config,
    mcp::{
        Era, RpcError, headers,
        request::{Request, string},
        results,
    },
    model::{Problem, ProblemType, is_loopback, text::quote},
    service::{Caller, GatewayCall, McpClient},
};
use reply::PendingReply;

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const IDEMPOTENCY_KEY: &str = "perpro/idempotency-key";
const QUEUED_PROGRESS: usize = 64;

/// The backend that a path names, if any. A name that is no text is no upstream's.
fn backend_in(path: &str) -> Option<Cow<'_, str>> {
    let name = path.split_once("/mcp/")?.1.trim_end_matches('/');
    (!name.is_empty()).then(|| percent_decode_str(name).decode_utf8_lossy())
}

pub fn routes() -> Router<Arc<Api>> {
    let mut router = Router::new();
    for path in ["/mcp", "/mcp/", "/mcp/{backend}", "/mcp/{backend}/"] {
        router =
            router.route(path, any(serve)).route(&format!("{METADATA_PATH}{path}"), get(metadata));
    }
    router
}

/// RFC 9728.
async fn metadata(State(api): ApiState, uri: Uri) -> Response {
    let config = &api.config;
    let backend = backend_in(uri.path());
    let backend = backend.as_deref();
    if let Err(problem) = check_served(config, backend) {
        return error::to_http(problem, config);
    }
    let is_served = |name: &str| config.served_at(backend).any(|it| it == name);
    let metadata = json!({
        "resource": config.gateway_url(backend),
        "resource_name": "perpro",
        "authorization_servers": [config.url],
        "scopes_supported": api.service.status.scopes(is_served),
        "bearer_methods_supported": ["header"],
    });
    Json(metadata).into_response()
}

/// It takes the request whole, since axum's extractors would copy its parts.
async fn serve(State(api): ApiState, request: extract::Request) -> Response {
    let api = &api;
    let (head, body) = request.into_parts();
    // Admission has read it already, and held it to its limit.
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let headers = &head.headers;
    let is_post = head.method == Method::POST;
    let backend = backend_in(head.uri.path());
    let backend = backend.as_deref();
    let context = RequestContext::new(&api.metrics, "POST /mcp", headers);
    let result = context.run(|peer| async move {
        check_origin(&api.config, headers)?;
        check_served(&api.config, backend)?;
        // First, since some clients look for the challenge with a GET.
        let client = api.service.authenticator.mcp_client(&peer, backend).await?;
        // 2026-07-28 has no GET stream, and earlier revisions let a server offer none.
        if !is_post {
            let refusal = RpcError::new(RpcError::INVALID_REQUEST, "Send each message by POST.");
            let refusal = error::rpc_response(&refusal.with_status(405), None);
            return Ok(([(header::ALLOW, "POST")], refusal).into_response());
        }
        let request = match check_content_type(headers)
            .map_err(|it| (None, it))
            .and_then(|()| Request::parse(&body))
        {
            Ok(request) => request,
            Err((id, refusal)) => return Ok(error::rpc_response(&refusal, id)),
        };
        let answer = answer(api, client, headers, &request).await;
        Ok(answer.unwrap_or_else(|refusal| error::rpc_response(&refusal, request.id)))
    });
    result.await.unwrap_or_else(|problem| turn_away(&api.config, backend, problem))
}

async fn answer(
    api: &Arc<Api>,
    client: Caller<McpClient>,
    headers: &HeaderMap,
    request: &Request<'_>,
) -> Result<Response, RpcError> {
    let era = request.era(&|name| header_text(headers, name))?;
    let gateway = &api.service.gateway;
    let Some(id) = request.id else {
        if !request.method.starts_with("notifications/") {
            return Err(RpcError::new(RpcError::INVALID_REQUEST, "A request needs an id."));
        }
        if let Some(id) =
            request.params.get("requestId").filter(|_| request.method == "notifications/cancelled")
        {
            gateway.keyless.cancel(&client.claims, id);
        }
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let result: Value = match (request.method.as_str(), era) {
        ("tools/call", _) => {
            return Ok(start_call(api, client, headers, request, era)?.into_response().await);
        }
        ("tools/list", _) => {
            let tools = gateway.tools(&client);
            results::listed(era, tools.iter().map(|(name, tool)| (name.as_str(), &**tool)))
        }
        ("server/discover", Era::Modern) => results::discovered(),
        ("initialize", Era::Legacy) => {
            results::initialized(string(&request.params, "protocolVersion").as_deref())
        }
        ("ping", Era::Legacy) => json!({}),
        (method, _) => {
            let message = format!("This server has only tools, and no method {}.", quote(method));
            // To a legacy client, 404 would say that its session has ended.
            let status = if era == Era::Modern { 404 } else { 200 };
            return Err(RpcError::new(RpcError::METHOD_NOT_FOUND, message).with_status(status));
        }
    };
    let body = results::response(era, id, &result.to_string());
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

fn start_call(
    api: &Arc<Api>,
    client: Caller<McpClient>,
    headers: &HeaderMap,
    request: &Request<'_>,
    era: Era,
) -> Result<PendingReply, RpcError> {
    let invalid = |message: &str| RpcError::new(RpcError::INVALID_PARAMS, message);
    let gateway = &api.service.gateway;
    let name =
        string(&request.params, "name").ok_or_else(|| invalid("params.name must be a string."))?;
    let arguments =
        request.params.get("arguments").copied().filter(|it| *it != "null").unwrap_or("{}");
    let idempotency_key = match request.meta.get(IDEMPOTENCY_KEY) {
        None => String::new(),
        Some(_) => {
            string(&request.meta, IDEMPOTENCY_KEY).filter(|key| !key.is_empty()).ok_or_else(
                || invalid("The idempotency key in _meta must be a string that is not empty."),
            )?
        }
    };
    let tool = gateway.find(&client, &name).cloned();
    // Earlier revisions need not mirror any argument, but what they do send must agree.
    let has_parameters = || headers.keys().any(|it| it.as_str().starts_with("mcp-param-"));
    if let Some(tool) = tool.as_ref().filter(|_| era == Era::Modern || has_parameters()) {
        for it in headers::mirrored(tool.input.source(), arguments) {
            headers::check(
                &|name| header_text(headers, name),
                &it.name,
                it.value.as_deref(),
                era == Era::Modern,
            )?;
        }
    }
    let mut accept = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let takes_events = accept.any(|it| it.contains("text/event-stream"));
    let progress_token = request.progress_token().filter(|_| takes_events).map(str::to_owned);
    let (sender, receiver) =
        progress_token.as_ref().map(|_| mpsc::channel(QUEUED_PROGRESS)).unzip();
    let id = request.id.unwrap_or_default().to_owned();
    let call = GatewayCall {
        name,
        tool,
        arguments_json: arguments.to_owned(),
        idempotency_key,
        request_id: id.clone(),
        progress: sender,
    };
    Ok(PendingReply {
        api: Arc::clone(api),
        era,
        id,
        takes_events,
        progress: progress_token.zip(receiver),
        answer: gateway.call(client, call),
    })
}

fn header_text(headers: &HeaderMap, name: &str) -> Result<Option<String>, RpcError> {
    let mut named = headers.iter().filter(|(own, _)| own.as_str().eq_ignore_ascii_case(name));
    match (named.next().map(|(_, value)| value.to_str()), named.next()) {
        (None, _) => Ok(None),
        (Some(Ok(text)), None) => Ok(Some(text.trim().to_owned())),
        _ => Err(headers::mismatch(name)),
    }
}

fn check_served(config: &Config, backend: Option<&str>) -> Result<(), Problem> {
    let detail = match backend {
        None if config.upstreams.is_empty() => {
            "No MCP server has been added. `perpro add` adds one."
        }
        Some(name) if !config.upstreams.contains_key(name) => "No MCP server has that name.",
        _ => return Ok(()),
    };
    Err(ProblemType::NotFound.because(detail))
}

/// Streamable HTTP, Security: an `Origin` that is present must be valid, against DNS rebinding.
fn check_origin(config: &Config, headers: &HeaderMap) -> Result<(), Problem> {
    let is_valid = |origin: &HeaderValue| {
        let urls = origin
            .to_str()
            .ok()
            .and_then(|it| Url::parse(it).ok())
            .zip(Url::parse(&config.url).ok());
        urls.is_some_and(|(theirs, own)| {
            theirs.origin() == own.origin() || (is_loopback(&theirs) && is_loopback(&own))
        })
    };
    if headers.get_all(header::ORIGIN).iter().all(is_valid) {
        return Ok(());
    }
    Err(ProblemType::Forbidden.because("Pages of other sites cannot call this server."))
}

fn check_content_type(headers: &HeaderMap) -> Result<(), RpcError> {
    let given = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let essence = given.and_then(|text| text.split(';').next()).unwrap_or_default();
    if essence.trim().eq_ignore_ascii_case("application/json") {
        return Ok(());
    }
    Err(RpcError::new(RpcError::INVALID_REQUEST, "The body must be application/json.")
        .with_status(415))
}

/// A 401 says where to log in (RFC 9728 section 5.1).
fn turn_away(config: &Config, backend: Option<&str>, problem: Problem) -> Response {
    // RFC 6750 section 3.1: a request without a token gets no error code.
    let code = if problem.kind == ProblemType::Unauthenticated {
        ""
    } else {
        r#"error="invalid_token", "#
    };
    let mut response = error::to_json_rpc(problem, config);
    let path = backend.map(|name| format!("/{name}")).unwrap_or_default();
    let address = config.link(&format!("{METADATA_PATH}/mcp{path}"));
    if response.status() == StatusCode::UNAUTHORIZED
        && let Ok(challenge) =
            HeaderValue::try_from(format!(r#"Bearer {code}resource_metadata="{address}""#))
    {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}
