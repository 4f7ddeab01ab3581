//! What surrounds every API request: its credentials, its spans, and its count in the metrics.

use std::{pin::pin, time::Instant};

use axum::http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use base64::{Engine, prelude::BASE64_STANDARD};
use tracing::Instrument;

use crate::{
    model::Problem,
    service::{Credentials, Peer},
    telemetry::{Metrics, Trace},
};

/// Every method that is counted, so that its series can be there before its first failure.
pub const METHODS: &[&str] = &[
    "perpro.v1.AdminService/ExportLog",
    "perpro.v1.AdminService/GetStatus",
    "perpro.v1.AdminService/ListAttempts",
    "perpro.v1.AdminService/ListDelegations",
    "perpro.v1.AdminService/ListKeys",
    "perpro.v1.AdminService/ListPauses",
    "perpro.v1.AdminService/Pause",
    "perpro.v1.AdminService/ReadLog",
    "perpro.v1.AdminService/Resume",
    "perpro.v1.AdminService/RetireKey",
    "perpro.v1.AdminService/Revoke",
    "perpro.v1.AdminService/RotateKey",
    "perpro.v1.AdminService/SettleAttempt",
    "perpro.v1.ApprovalService/DecideApproval",
    "perpro.v1.ApprovalService/EndStandingApproval",
    "perpro.v1.ApprovalService/GetApproval",
    "perpro.v1.ApprovalService/ListApprovals",
    "perpro.v1.AuthorizationService/Authorize",
    "perpro.v1.AuthorizationService/CompleteAttempt",
    "perpro.v1.AuthorizationService/ExtendAttempt",
    "perpro.v1.TokenService/ExchangeToken",
    "perpro.v1.TokenService/ListTools",
    "perpro.v1.TokenService/RevokeToken",
    "GET /metrics",
    "GET /v1/approvals",
    "GET /v1/approvals/{id}",
    "POST /mcp",
    "POST /oauth/introspect",
    "POST /oauth/register",
    "POST /oauth/revoke",
    "POST /oauth/token",
    "POST /v1/approvals/{id}/decide",
    "POST /v1/approvals/{id}/end-standing",
    "POST /v1/authorize",
    "POST /v1/complete",
    "POST /v1/extend",
    "POST /v1/tools",
];

/// One request, from its headers to its result.
pub struct RequestContext<'a> {
    /// Its name in spans and metrics.
    method: &'static str,
    peer: Peer,
    metrics: &'a Metrics,
}

impl<'a> RequestContext<'a> {
    pub fn new(metrics: &'a Metrics, method: &'static str, headers: &HeaderMap) -> Self {
        debug_assert!(METHODS.contains(&method), "{method} is not in METHODS");
        let trace = Trace::begin(method, |name| find_header(headers, name)?.to_str().ok());
        let credentials = credentials(headers).unwrap_or_default();
        Self { method, peer: Peer { credentials, trace }, metrics }
    }

    /// Runs the handler's work within the request's span, and records how it ended.
    pub async fn run<T, Work>(self, work: impl FnOnce(Peer) -> Work) -> Result<T, Problem>
    where
        Work: Future<Output = Result<T, Problem>>,
    {
        let started = Instant::now();
        let trace = self.peer.trace.clone();
        // Pinned here, or else the whole future would be copied into its span's wrapper.
        let working = pin!(work(self.peer));
        let result = working.instrument(trace.log_span(self.method)).await;
        let failure = result.as_ref().err().map(|problem| problem.kind.name());
        if let Some(problem_name) = failure {
            trace.fail(problem_name);
        }
        self.metrics.request(self.method, failure.unwrap_or("ok"), started.elapsed());
        result
    }
}

/// The first header with this name, in lower case. For one that most requests lack, a look through
/// the few that they have is cheaper than parsing and hashing its name.
pub fn find_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    headers.iter().find(|(own, _)| own.as_str() == name).map(|(_, value)| value)
}

fn credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Credentials::Bearer(value.trim().to_owned()));
    }
    // Credentials that cannot be read are wrong ones, and must not pass for none.
    let pair = basic_pair(scheme, value).unwrap_or_default();
    let (name, secret) = pair.split_once(':').unwrap_or_default();
    // `echo name:secret | base64` adds a line end.
    let secret = secret.trim_end_matches(['\r', '\n']);
    Some(Credentials::Secret { name: name.to_owned(), secret: secret.to_owned() })
}

/// The `name:secret` of RFC 7617.
fn basic_pair(scheme: &str, value: &str) -> Option<String> {
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()
}
