//! How each route is let in, how long it may take, and whether it streams.

use std::time::Duration;

use super::admission::Pool;
use crate::service::shared::MAX_WAIT;

/// The limits that the frame puts on one route.
#[derive(Clone, Copy)]
pub struct Route {
    pub intake: Intake,
    pub deadline: Deadline,
    /// Whether the reply's body goes on after its handler returns. The request then keeps its
    /// permit, and its connection stays open, until the body ends.
    pub streams_reply: bool,
    /// Whether such a reply ends by itself once the server is stopping, and so is not cut.
    pub ends_own_stream: bool,
}

/// What a request must pass before its handler runs.
#[derive(Clone, Copy)]
pub enum Intake {
    /// Nothing, so that it is answered even under overload.
    Free,
    /// Its body is read whole within the usual deadline, and then it takes a permit from this pool.
    Buffered(Pool),
    /// It takes a stream's permit. The handler reads the body, and must bound it.
    Streamed,
}

/// When a handler that has not returned is given up, and its caller told `unavailable`.
#[derive(Clone, Copy)]
pub enum Deadline {
    /// After `request_timeout`, or just before the caller's own deadline if that is sooner.
    Usual,
    /// This long after `request_timeout`.
    Extended(Duration),
}

impl Route {
    pub const UNARY: Self = Self {
        intake: Intake::Buffered(Pool::Requests),
        deadline: Deadline::Usual,
        streams_reply: false,
        ends_own_stream: false,
    };
    const PROBE: Self = Self { intake: Intake::Free, ..Self::UNARY };
    const LONG_POLL: Self = Self {
        intake: Intake::Buffered(Pool::LongPolls),
        deadline: Deadline::Extended(MAX_WAIT),
        ..Self::UNARY
    };
    const STREAM: Self = Self { intake: Intake::Streamed, streams_reply: true, ..Self::UNARY };
    const GATEWAY: Self = Self {
        intake: Intake::Buffered(Pool::Gateway),
        streams_reply: true,
        ends_own_stream: true,
        ..Self::UNARY
    };

    /// The limits of the route at `path`.
    pub fn of(path: &str) -> Self {
        match path {
            "/healthz" | "/readyz" => Self::PROBE,
            "/perpro.v1.ApprovalService/GetApproval" => Self::LONG_POLL,
            "/perpro.v1.AdminService/ExportLog" => Self::LONG_POLL,
            "/perpro.v1.AdminService/ReadLog" => Self::LONG_POLL,
            _ if is_one_approval(path) => Self::LONG_POLL,
            _ if is_gateway(path) => Self::GATEWAY,
            _ if path.starts_with("/grpc.health.") => Self::STREAM,
            _ if path.starts_with("/grpc.reflection.") => Self::STREAM,
            _ => Self::UNARY,
        }
    }
}

pub fn is_gateway(path: &str) -> bool {
    path.strip_prefix("/mcp").is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_one_approval(path: &str) -> bool {
    path.strip_prefix("/v1/approvals/").is_some_and(|id| !id.contains('/'))
}
