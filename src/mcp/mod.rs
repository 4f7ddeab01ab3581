//! The Model Context Protocol's messages, as far as tools need them.
//!
//! They are handled as JSON text, since an SDK's values would round numbers and merge keys.

pub mod arguments;
pub mod headers;
pub mod request;
pub mod results;

use serde_json::{Value, json};

/// The stateless revision, in which each request names its version.
pub const MODERN_VERSION: &str = "2026-07-28";
/// The revisions that open with `initialize`, newest first.
pub const LEGACY_VERSIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];

pub const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// The two generations of the protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

pub fn supported_versions() -> Vec<&'static str> {
    [MODERN_VERSION].into_iter().chain(LEGACY_VERSIONS).collect()
}

/// What perpro calls itself, as a server and as a client.
pub fn implementation() -> Value {
    json!({ "name": "perpro", "version": env!("CARGO_PKG_VERSION") })
}

/// JSON text in one line. A line end can only be white space in it.
pub fn one_line(json: String) -> String {
    let has_line_ends = json.contains('\n') || json.contains('\r');
    if has_line_ends { json.replace(['\n', '\r'], " ") } else { json }
}

/// An object from the JSON texts of its members.
pub fn object<N: AsRef<str>, V: AsRef<str>>(members: &[(N, V)]) -> String {
    // With two quotes, a colon and a comma.
    let lengths =
        members.iter().map(|(name, value)| name.as_ref().len() + value.as_ref().len() + 4);
    let mut text = String::with_capacity(lengths.sum::<usize>() + 1);
    text.push('{');
    for (name, value) in members {
        if text.len() > 1 {
            text.push(',');
        }
        text.push_str(&quoted(name.as_ref()));
        text.push(':');
        text.push_str(value.as_ref());
    }
    text + "}"
}

/// A text as a JSON string.
pub fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// A JSON-RPC error, with the HTTP status that it is sent with.
#[derive(Debug)]
pub struct RpcError {
    pub status: u16,
    pub code: i64,
    pub message: String,
    pub data: Option<Box<Value>>,
}

impl RpcError {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const UNSUPPORTED_VERSION: i64 = -32022;

    /// One for a request that is at fault.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { status: 400, code, message: message.into(), data: None }
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    /// The response. `id` is the request's, as JSON text, if it could be read.
    pub fn to_message(&self, id: Option<&str>) -> String {
        let mut error = json!({ "code": self.code, "message": self.message });
        if let Some(data) = &self.data {
            error["data"] = Value::clone(data);
        }
        format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, id.unwrap_or("null"))
    }
}

#[cfg(test)]
mod tests;
