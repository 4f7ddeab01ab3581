//! Takes `Authorize` to its handler past tonic's router and codec. Whatever is not one plain, valid
//! message is left to tonic.
//!
//! Reads that are not logged gain 15% by it, and logged ones 6% (see docs/performance.md).

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, HeaderValue, Method, header::CONTENT_TYPE, request::Parts},
    response::Response,
};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;

use super::{Grpc, authorization::tool_call};
use crate::{
    api::{
        Api, admission::FRAME_HEADER_BYTES, compression::GRPC_ENCODING,
        request_context::find_header,
    },
    proto::AuthorizeRequest,
    service::ToolCall,
};

const PATH: &str = "/perpro.v1.AuthorizationService/Authorize";
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// The short way to the handler of `Authorize`.
pub struct Direct(Grpc);

impl Direct {
    pub fn new(api: &Arc<Api>) -> Self {
        Self(Grpc(Arc::clone(api)))
    }

    /// The call in a gRPC request that can go this way.
    pub fn decode(head: &Parts, body: &[u8]) -> Option<ToolCall> {
        let ([compression, length @ ..], message) =
            body.split_first_chunk::<FRAME_HEADER_BYTES>()?;
        let is_plain = head.uri.path() == PATH
            && head.method == Method::POST
            && find_header(&head.headers, GRPC_ENCODING).is_none_or(|it| it == "identity")
            && *compression == 0
            && u32::from_be_bytes(*length) as usize == message.len();
        if is_plain { AuthorizeRequest::decode(message).ok().map(tool_call) } else { None }
    }

    pub async fn answer(&self, headers: &HeaderMap, call: &ToolCall) -> Response {
        match self.0.decide(headers, call).await {
            Ok(reply) => encode(reply),
            Err(status) => status.into_http(),
        }
    }
}

fn encode(reply: tonic::Response<impl Message>) -> Response {
    let (_, message, extensions) = reply.into_parts();
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(FRAME_HEADER_BYTES + length);
    frame.push(0);
    frame.extend((length as u32).to_be_bytes());
    // Only a buffer that cannot grow makes this fail.
    let _ = message.encode(&mut frame);
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(GRPC_STATUS, HeaderValue::from_static("0"));

    let frames = [Frame::data(Bytes::from(frame)), Frame::trailers(trailers)];
    let body = StreamBody::new(futures_util::stream::iter(frames.map(Ok::<_, Infallible>)));
    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    *response.extensions_mut() = extensions;
    response
}
