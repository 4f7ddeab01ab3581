//! The only place where a [`Problem`] takes a form for the wire.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use prost::Message;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::{
    config::Config,
    mcp::RpcError,
    model::{Problem, ProblemType},
    proto,
};

pub fn to_proto(problem: Problem, config: &Config) -> proto::Problem {
    let Problem { kind, detail, errors, retry_after, approval_id, decision_id, reason, .. } =
        problem;
    proto::Problem {
        r#type: format!("urn:perpro:problem:{}", kind.name()),
        title: kind.title().to_owned(),
        status: kind.status().into(),
        detail,
        instance: decision_id.map(|id| format!("urn:perpro:decision:{id}")).unwrap_or_default(),
        retryable: kind.is_retryable(),
        retry_after_ms: retry_after.0.try_into().unwrap_or(i32::MAX),
        next: kind.next().to_owned(),
        errors: errors
            .into_iter()
            .map(|fault| proto::FieldError { pointer: fault.pointer, detail: fault.detail })
            .collect(),
        approval_url: approval_id.as_deref().map(|id| config.approval_url(id)).unwrap_or_default(),
        approval_id: approval_id.unwrap_or_default(),
        reason: reason.map_or("", |reason| reason.name()).to_owned(),
    }
}

pub fn to_status(problem: Problem, config: &Config) -> Status {
    let code = match problem.kind.status() {
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::NotFound,
        409 => Code::FailedPrecondition,
        413 => Code::ResourceExhausted,
        503 => Code::Unavailable,
        _ => Code::InvalidArgument,
    };
    status_with(code, problem, config)
}

fn status_with(code: Code, mut problem: Problem, config: &Config) -> Status {
    // The detail travels twice in the trailers, and clients drop a reply whose trailers pass 8 KiB.
    const MAX_DETAIL_BYTES: usize = 1000;
    if problem.detail.len() > MAX_DETAIL_BYTES {
        let end = problem.detail.floor_char_boundary(MAX_DETAIL_BYTES);
        problem.detail = format!("{}…", &problem.detail[..end]);
    }
    let name = problem.oauth_error.map_or(problem.kind.name(), |error| error.code());
    let reason = name.to_uppercase().replace('-', "_");
    let info = tonic_types::pb::ErrorInfo { reason, domain: "perpro".into(), ..Default::default() };
    let message = problem.detail.clone();
    let any = |name: &str, value| prost_types::Any {
        type_url: format!("type.googleapis.com/{name}"),
        value,
    };
    let details = vec![
        any("google.rpc.ErrorInfo", info.encode_to_vec()),
        any("perpro.v1.Problem", to_proto(problem, config).encode_to_vec()),
    ];
    let status = tonic_types::Status { code: code.into(), message: message.clone(), details };
    Status::with_details(code, message, status.encode_to_vec().into())
}

/// Gives the errors that tonic answers by itself the same details as ours.
pub fn with_details(response: Response, config: &Config) -> Response {
    let bare = Status::from_header_map(response.headers())
        .filter(|status| status.code() != Code::Ok && status.details().is_empty());
    let Some(bare) = bare else { return response };
    let status = match bare.code() {
        Code::OutOfRange | Code::ResourceExhausted => {
            to_status(request_too_large(config.limits.request_bytes), config)
        }
        Code::Unimplemented => {
            let problem = ProblemType::NotFound.because("There is no such method or encoding.");
            status_with(Code::Unimplemented, problem, config)
        }
        Code::NotFound => {
            to_status(ProblemType::NotFound.because("There is no such service."), config)
        }
        _ => {
            let detail = "The request is not a valid message for this method.";
            to_status(ProblemType::InvalidRequest.because(detail), config)
        }
    };
    status.into_http()
}

pub fn request_too_large(limit: usize) -> Problem {
    ProblemType::TooLarge
        .because(format!("The request is above the limit of {limit} bytes (limits.request_bytes)."))
}

/// The problem as an RFC 9457 response.
pub fn to_http(problem: Problem, config: &Config) -> Response {
    let status =
        StatusCode::from_u16(problem.kind.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    to_http_as(status, problem, config)
}

/// Like [`to_http`], with `status` in place of the problem's own.
pub fn to_http_as(status: StatusCode, problem: Problem, config: &Config) -> Response {
    let millis = problem.retry_after.0;
    let retry_after = (millis > 0).then(|| {
        let seconds = (millis + 999) / 1000;
        [(header::RETRY_AFTER, seconds.to_string())]
    });
    let mut body = to_json(problem, config);
    body["status"] = status.as_u16().into();
    let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
    challenge((status, retry_after, content_type, body.to_string()).into_response())
}

/// The problem as an RFC 9457 document, in the same form that the clients write.
pub fn to_json(problem: Problem, config: &Config) -> Value {
    let problem = crate::client::Problem::from(to_proto(problem, config));
    serde_json::from_str(&problem.to_json()).unwrap_or_default()
}

/// The problem of a request to the gateway as a whole, as a JSON-RPC error that holds it.
pub fn to_json_rpc(problem: Problem, config: &Config) -> Response {
    let status = problem.kind.status();
    let code = if status >= 500 { RpcError::INTERNAL } else { RpcError::INVALID_REQUEST };
    let message = problem.detail.clone();
    let data = Some(Box::new(to_json(problem, config)));
    rpc_response(&RpcError { status, code, message, data }, None)
}

/// `id` is the request's, as JSON text.
pub fn rpc_response(error: &RpcError, id: Option<&str>) -> Response {
    let status = StatusCode::from_u16(error.status).unwrap_or(StatusCode::BAD_REQUEST);
    (status, [(header::CONTENT_TYPE, "application/json")], error.to_message(id)).into_response()
}

/// The problem as an error response of RFC 6749 section 5.2, which holds the problem too.
pub fn to_oauth(problem: Problem, config: &Config) -> Response {
    let (status, code) = match (problem.kind, problem.oauth_error) {
        (ProblemType::Unauthenticated, _) => (StatusCode::UNAUTHORIZED, "invalid_client"),
        (ProblemType::Unavailable, _) => {
            (StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable")
        }
        (ProblemType::Forbidden, _) => (StatusCode::BAD_REQUEST, "unauthorized_client"),
        (ProblemType::TooLarge, _) => (StatusCode::PAYLOAD_TOO_LARGE, "invalid_request"),
        (_, error) => {
            (StatusCode::BAD_REQUEST, error.map_or("invalid_request", |error| error.code()))
        }
    };
    let mut body = json!({ "error": code, "error_description": oauth_description(&problem) });
    if let Some(reason) = problem.reason {
        body["reason"] = reason.name().into();
    }
    body["problem"] = to_json(problem, config);
    challenge((status, Json(body)).into_response())
}

/// The detail, in the characters that OAuth allows.
pub fn oauth_description(problem: &Problem) -> String {
    let allowed = |c: char| match c {
        '"' => '\'',
        ' '..='~' if c != '\\' => c,
        _ => '?',
    };
    problem.detail.chars().map(allowed).collect()
}

/// Adds the `WWW-Authenticate` header to a 401 response.
fn challenge(mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"perpro\""));
    }
    response
}
