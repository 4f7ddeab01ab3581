//! Compressed gRPC requests. They are inflated here and not by tonic, so that what they grow to
//! counts against the same limits as any other body.

use std::io::Read;

use axum::http::HeaderMap;
use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::request_context::find_header;

pub const GRPC_ENCODING: &str = "grpc-encoding";

/// A `grpc-encoding` that the server takes.
#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Deflate,
}

impl Compression {
    /// Removes the header if it names one of these. tonic refuses any other.
    pub fn take(headers: &mut HeaderMap) -> Option<Self> {
        let compression = match find_header(headers, GRPC_ENCODING)?.as_bytes() {
            b"gzip" => Self::Gzip,
            b"deflate" => Self::Deflate,
            _ => return None,
        };
        headers.remove(GRPC_ENCODING);
        Some(compression)
    }

    pub fn inflater(self, compressed: &[u8]) -> Box<dyn Read + Send + '_> {
        match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(compressed)),
            Self::Deflate => Box::new(ZlibDecoder::new(compressed)),
        }
    }
}
