//! Clients for perpro, the service that a tool backend asks before it runs an AI agent's tool call.
//!
//! A backend wraps each tool in a [`client::Guard`]; an agent's runtime calls tools through a
//! [`client::Delegation`]. The server is the `perpro` binary. With `default-features = false`, this
//! crate builds without it.

pub mod client;

/// The messages, clients and servers of the `perpro.v1` package.
///
/// Messages gain fields over time: build them with `..Default::default()`.
#[expect(clippy::allow_attributes_without_reason, reason = "the code is generated")]
pub mod proto {
    tonic::include_proto!("perpro.v1");
}

// The server. Its modules are private, and each uses only those in the groups below it.

#[cfg(feature = "server")]
mod cli;

#[cfg(feature = "server")]
mod app;

#[cfg(feature = "server")]
mod api;

#[cfg(feature = "server")]
mod service;

#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod identity;
#[cfg(feature = "server")]
mod ledger;
#[cfg(feature = "server")]
mod prove;
#[cfg(feature = "server")]
mod telemetry;
#[cfg(feature = "server")]
mod upstream;

#[cfg(feature = "server")]
mod bundle;

#[cfg(feature = "server")]
mod clock;
#[cfg(feature = "server")]
mod files;
#[cfg(feature = "server")]
mod tls;

// Pure: no I/O, runtime, transport, SQL or clock.
#[cfg(feature = "server")]
mod derived;
#[cfg(feature = "server")]
mod history;
#[cfg(feature = "server")]
mod json;
#[cfg(feature = "server")]
mod mcp;
#[cfg(feature = "server")]
mod model;
#[cfg(feature = "server")]
mod policy;
#[cfg(feature = "server")]
mod rules;
#[cfg(feature = "server")]
mod seal;

#[cfg(test)]
#[cfg(feature = "server")]
mod testing;

/// The entry point of the `perpro` binary. It is no part of the API, and may change.
#[cfg(feature = "server")]
#[doc(hidden)]
pub fn run_command_line() -> std::process::ExitCode {
    cli::run()
}
