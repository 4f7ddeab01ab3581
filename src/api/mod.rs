//! gRPC and HTTP, on one port. A handler authenticates its peer, calls one use case, and turns the
//! answer into a message.

mod admission;
mod approvals;
mod coalesce_writes;
mod compression;
mod connection;
mod convert;
mod error;
mod frame;
mod grpc;
mod http;
mod listener;
mod long_reply;
mod poll_in_place;
mod request_context;
mod route;

use std::sync::Arc;

use tonic_health::server::HealthReporter;

pub use frame::Frame;
pub use grpc::report_health;
pub use listener::{Listener, tls_acceptor};

use crate::{
    clock::Clock,
    config::Config,
    service::{
        Service,
        shared::{ReplyBudget, Shutdown},
    },
    telemetry::Metrics,
};
use frame::Routers;
use route::Route;

/// What handlers work with.
pub struct Api {
    pub service: Arc<Service>,
    pub config: Arc<Config>,
    pub clock: Arc<dyn Clock>,
    pub metrics: Arc<Metrics>,
    pub shutdown: Shutdown,
    pub reply_budget: ReplyBudget,
}

impl Api {
    /// Puts every route into its frame.
    pub fn into_frame(self, health: HealthReporter, shutdown: Shutdown) -> Result<Frame, String> {
        self.metrics.expect_methods(request_context::METHODS);
        let api = Arc::new(self);
        let routers = Routers {
            grpc: grpc::routes(&api, health)?,
            direct: Some(grpc::Direct::new(&api)),
            http: http::routes(Arc::clone(&api)),
            route_of: Route::of,
        };
        Ok(Frame::new(
            routers,
            api.reply_budget.clone(),
            shutdown,
            Arc::clone(&api.config),
            Arc::clone(&api.metrics),
        ))
    }
}
