//! The gRPC services.

mod admin;
mod approval;
mod authorization;
mod direct;
mod log;
mod pauses;
mod token;

use std::sync::Arc;

use tonic::{
    Request, Response, Status,
    codec::CompressionEncoding::{Deflate, Gzip},
    service::Routes,
};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tonic_reflection::server::Builder as Reflection;

pub use direct::Direct;

use super::{Api, convert, error, long_reply::ReplySize, request_context::RequestContext};
use crate::{
    model::Problem,
    proto::{
        admin_service_server::AdminServiceServer, approval_service_server::ApprovalServiceServer,
        authorization_service_server::AuthorizationServiceServer,
        token_service_server::TokenServiceServer,
    },
    service::{
        Peer, Service,
        shared::{FREE_BYTES, ReplyRoom},
    },
};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The size limit for health and reflection, which anyone may call.
const SMALL_BYTES: usize = 4096;

/// Every name that `grpc.health.v1` answers for. The empty one is the whole server.
const HEALTH_NAMES: [&str; 5] = [
    "",
    "perpro.v1.TokenService",
    "perpro.v1.AuthorizationService",
    "perpro.v1.ApprovalService",
    "perpro.v1.AdminService",
];

/// Implements each of perpro's services.
#[derive(Clone)]
struct Grpc(Arc<Api>);

type Reply<T> = Result<Response<T>, Status>;

impl Grpc {
    /// Runs a method's work, and makes its result the reply.
    async fn handle<'a, Message, T: prost::Message, Work>(
        &'a self,
        method: &'static str,
        request: Request<Message>,
        work: impl FnOnce(&'a Service, Peer, Message) -> Work,
    ) -> Reply<T>
    where
        Work: Future<Output = Result<T, Problem>>,
    {
        let Api { service, config, metrics, .. } = &*self.0;
        let (metadata, _, message) = request.into_parts();
        let context = RequestContext::new(metrics, method, &metadata.into_headers());
        let result = context.run(|peer| work(service, peer, message)).await;
        result.map(sized).map_err(|problem| error::to_status(problem, config))
    }
}

/// A reply that tells the frame its size, if it is long.
fn sized<T: prost::Message>(message: T) -> Response<T> {
    let size = message.encoded_len();
    let mut response = Response::new(message);
    if size > FREE_BYTES {
        response.extensions_mut().insert(ReplySize(size));
    }
    response
}

/// Gives a reply the room that its handler reserved, if it needed any.
fn with_room<T>(reply: Reply<T>, room: Option<ReplyRoom>) -> Reply<T> {
    let mut response = reply?;
    if let Some(room) = room {
        response.extensions_mut().insert(room);
    }
    Ok(response)
}

pub fn routes(api: &Arc<Api>, health: HealthReporter) -> Result<axum::Router, String> {
    let grpc = || Grpc(Arc::clone(api));
    let limit = api.config.limits.request_bytes;
    let health = HealthServer::new(HealthService::from_health_reporter(health));
    let reflection_v1 = reflection().build_v1().map_err(|error| error.to_string())?;
    let reflection_v1alpha = reflection().build_v1alpha().map_err(|error| error.to_string())?;
    // These stream, so the frame does not read their messages for them.
    macro_rules! for_anyone {
        ($service:expr) => {
            $service
                .max_decoding_message_size(SMALL_BYTES)
                .accept_compressed(Gzip)
                .accept_compressed(Deflate)
        };
    }
    let routes =
        Routes::new(AuthorizationServiceServer::new(grpc()).max_decoding_message_size(limit))
            .add_service(TokenServiceServer::new(grpc()).max_decoding_message_size(limit))
            .add_service(ApprovalServiceServer::new(grpc()).max_decoding_message_size(limit))
            .add_service(AdminServiceServer::new(grpc()).max_decoding_message_size(limit))
            .add_service(for_anyone!(health))
            .add_service(for_anyone!(reflection_v1))
            .add_service(for_anyone!(reflection_v1alpha));
    Ok(routes.prepare().into_axum_router())
}

fn reflection() -> Reflection<'static> {
    Reflection::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
}

/// Sets what the health service says of every name.
pub async fn report_health(health: &HealthReporter, is_ready: bool) {
    let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}
