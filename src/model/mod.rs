//! The product's nouns, with no behaviour that needs the outside world.

mod address;
mod agent;
mod audit_entry;
mod audit_line;
mod label;
pub mod limits;
mod problem;
mod session;
pub mod text;
mod time;
mod token_claims;
mod tool;

pub use address::{is_loopback, normal_uri, secure_url};
pub use agent::{Agent, Backend, Budget, Identity, Mode, OFFLINE_ACCESS, SecretHashes, User};
pub use audit_entry::{AuditEntry, Event};
pub use audit_line::AuditLine;
pub use label::{Label, Labels};
pub use problem::{OAuthError, Problem, ProblemType, RefusalReason};
pub use session::Session;
pub use time::{Duration, Time, rfc3339};
pub use token_claims::{GATEWAY_AUDIENCE, TokenClaims};
pub use tool::{
    DEFAULT_LEASE, Destinations, MAX_APPROVERS, NO_SCOPE, Piece, ResourceBinding, Risk, Summary,
    Tool, ToolId,
};

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
