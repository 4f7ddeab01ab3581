//! What an agent asks to be delegated.

use std::time::Duration;

use crate::proto::ExchangeTokenRequest;

/// The terms of a delegation or a hand-over. Whatever is left out, or is an empty text, is as wide
/// as the subject token and the agent's registration allow.
#[derive(Clone, Debug)]
pub struct Terms(pub(super) ExchangeTokenRequest);

impl Terms {
    /// Terms for these backends, by name.
    pub fn new(backends: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(ExchangeTokenRequest {
            audience: backends.into_iter().map(Into::into).collect(),
            ..Default::default()
        })
    }

    /// Scopes, separated by spaces. With `offline_access` among them, the delegation outlasts the
    /// user's token, and has a [`Delegation::refresh_token`](super::Delegation::refresh_token).
    pub fn with_scope(self, scope: impl Into<String>) -> Self {
        Self(ExchangeTokenRequest { scope: scope.into(), ..self.0 })
    }

    /// Limits, as the JSON text of RFC 9396 details.
    pub fn with_limits(self, json: impl Into<String>) -> Self {
        Self(ExchangeTokenRequest { authorization_details_json: json.into(), ..self.0 })
    }

    /// The longest that each token should live.
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self(ExchangeTokenRequest { ttl: ttl.try_into().ok(), ..self.0 })
    }

    /// Names the task on the user's pages and in the log, in at most 200 characters.
    pub fn with_task(self, name: impl Into<String>) -> Self {
        Self(ExchangeTokenRequest { task: name.into(), ..self.0 })
    }

    /// Resumes the delegation with this stored [`Delegation::id`](super::Delegation::id), with its
    /// spending and exposure.
    pub fn with_delegation_id(self, id: impl Into<String>) -> Self {
        Self(ExchangeTokenRequest { delegation_id: id.into(), ..self.0 })
    }
}
