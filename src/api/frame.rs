//! What every request goes through on its way to a handler: admission, a deadline, and routing.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, Request, header::CONTENT_TYPE, request::Parts},
    response::Response,
};
use futures_util::{future::poll_immediate, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame as BodyFrame};
use tokio::time::{Instant, timeout_at};
use tower::ServiceExt;

use super::{
    admission::{Admission, AdmissionPermit, StreamQuota},
    compression::Compression,
    error,
    grpc::Direct,
    long_reply,
    request_context::find_header,
    route::{Deadline, Intake, Route, is_gateway},
};
use crate::{
    config::Config,
    model::Problem,
    service::shared::{ReplyBudget, Shutdown},
    telemetry::Metrics,
};

/// The handlers of both protocols, and the limits of each path.
pub struct Routers {
    pub grpc: Router,
    pub direct: Option<Direct>,
    pub http: Router,
    pub route_of: fn(&str) -> Route,
}

/// Answers requests within their routes' limits.
pub struct Frame {
    routers: Routers,
    admission: Admission,
    replies: ReplyBudget,
    pub(super) shutdown: Shutdown,
    pub(super) config: Arc<Config>,
    pub(super) metrics: Arc<Metrics>,
}

/// A request's body, once it has been admitted.
enum Content {
    Unread(Body),
    Whole(Vec<u8>),
}

impl Frame {
    pub(super) fn new(
        routers: Routers,
        replies: ReplyBudget,
        shutdown: Shutdown,
        config: Arc<Config>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let admission = Admission::new(&config.limits);

        Self { routers, admission, replies, shutdown, config, metrics }
    }

    /// `guard` is dropped when the request is over: for a stream, at the end of its reply.
    pub(super) async fn answer(
        &self,
        request: Request<Body>,
        quota: &StreamQuota,
        guard: impl Send + 'static,
    ) -> Response {
        let content_type = request.headers().get(CONTENT_TYPE);
        let is_grpc = content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
        let is_oauth = request.uri().path().starts_with("/oauth/");
        let is_mcp = is_gateway(request.uri().path());
        let problem = match self.admit_and_route(request, is_grpc, quota, guard).await {
            Ok(response) => return response,
            Err(problem) => problem,
        };
        self.metrics.turned_away(problem.kind.name());
        if is_grpc {
            error::to_status(problem, &self.config).into_http()
        } else if is_mcp {
            error::to_json_rpc(problem, &self.config)
        } else if is_oauth {
            error::to_oauth(problem, &self.config)
        } else {
            error::to_http(problem, &self.config)
        }
    }

    async fn admit_and_route(
        &self,
        request: Request<Body>,
        is_grpc: bool,
        quota: &StreamQuota,
        guard: impl Send + 'static,
    ) -> Result<Response, Problem> {
        let (mut head, body) = request.into_parts();
        let route = (self.routers.route_of)(head.uri.path());
        let started = Instant::now();
        let timeout: Duration = self.config.request_timeout.into();
        let usual_deadline =
            started + timeout.min(callers_timeout(&head.headers).unwrap_or(timeout));

        let (content, permit) = match route.intake {
            Intake::Free => (Content::Unread(body), None),
            Intake::Streamed => (Content::Unread(body), Some(self.admission.admit_stream(quota)?)),
            Intake::Buffered(pool) => {
                let admitted = pin!(self.admission.admit(body, is_grpc, pool, quota));
                let (mut bytes, mut permit) = within(usual_deadline, admitted).await??;
                if is_grpc && let Some(compression) = Compression::take(&mut head.headers) {
                    let mut inflated =
                        Box::pin(self.admission.inflate(bytes, compression, &mut permit));
                    bytes = within(usual_deadline, inflated.as_mut()).await??;
                }
                (Content::Whole(bytes), Some(permit))
            }
        };
        let deadline = match route.deadline {
            Deadline::Usual => usual_deadline,
            Deadline::Extended(extra) => started + timeout + extra,
        };
        let routed = pin!(self.route(head, content, is_grpc));
        let response = within(deadline, routed).await?;
        if route.streams_reply
            && response.body().size_hint().exact().is_none()
            && !response.body().is_end_stream()
        {
            let shutdown =
                if route.ends_own_stream { Shutdown::default() } else { self.shutdown.clone() };
            let held = (permit.map(AdmissionPermit::without_buffer), guard);
            return Ok(response
                .map(|body| OpenStream { body, shutdown, is_grpc, _held: held }.into_body()));
        }
        long_reply::admit(response, &self.replies)
    }

    async fn route(&self, head: Parts, content: Content, is_grpc: bool) -> Response {
        let body = match content {
            Content::Unread(body) => body,
            Content::Whole(bytes) => {
                if let Some(direct) = self.routers.direct.as_ref().filter(|_| is_grpc)
                    && let Some(call) = Direct::decode(&head, &bytes)
                {
                    drop(bytes);
                    return direct.answer(&head.headers, &call).await;
                }
                bytes.into()
            }
        };
        let request = Request::from_parts(head, body);
        let router = if is_grpc { &self.routers.grpc } else { &self.routers.http };
        let Ok(response) = Box::pin(router.clone().oneshot(request)).await;
        if is_grpc { error::with_details(response, &self.config) } else { response }
    }
}

/// A reply that goes on after its handler has returned.
struct OpenStream<Held> {
    body: Body,
    shutdown: Shutdown,
    is_grpc: bool,
    /// Lives as long as the reply.
    _held: Held,
}

impl<Held: Send + 'static> OpenStream<Held> {
    /// Once the server is stopping, the body ends after what it has ready.
    fn into_body(self) -> Body {
        let frames = stream::unfold(Some(self), async |open| {
            let mut open = open?;
            tokio::select! {
                biased;
                frame = open.body.frame() => return Some((frame?, Some(open))),
                () = open.shutdown.begun() => {}
            }
            let mut trailers = HeaderMap::new();
            let _ = tonic::Status::unavailable("The server is stopping.").add_header(&mut trailers);
            open.is_grpc.then_some((Ok(BodyFrame::trailers(trailers)), None))
        });
        Body::new(StreamBody::new(frames))
    }
}

/// Most work is done at its first poll, and is spared a timer.
async fn within<T>(
    deadline: Instant,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> Result<T, Problem> {
    match poll_immediate(work.as_mut()).await {
        Some(done) => Ok(done),
        None => timeout_at(deadline, work).await.map_err(|_| out_of_time()),
    }
}

/// Just short of the caller's `grpc-timeout`, so that it hears `unavailable` and not nothing.
fn callers_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = find_header(headers, "grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanos: u64 = match unit {
        "H" => 3_600_000_000_000,
        "M" => 60_000_000_000,
        "S" => 1_000_000_000,
        "m" => 1_000_000,
        "u" => 1000,
        "n" => 1,
        _ => return None,
    };
    let timeout = Duration::from_nanos(count.parse::<u64>().ok()?.saturating_mul(nanos));
    Some(timeout - (timeout / 10).min(Duration::from_millis(250)))
}

fn out_of_time() -> Problem {
    let detail = "The request ran out of time. Repeat it shortly.".into();
    Problem { detail, ..Problem::unavailable() }
}
