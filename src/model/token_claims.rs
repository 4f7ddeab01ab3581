//! What a perpro token says.

use std::{collections::BTreeSet, sync::Arc};

use super::{Time, User, limits::Layer};

/// In the audience of a login's tokens. No backend has this name, so only the gateway takes them.
pub const GATEWAY_AUDIENCE: &str = "urn:perpro:gateway";

/// The claims of a token that perpro issued.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenClaims {
    pub token_id: String,
    /// The tokens that this one was exchanged from, so that revoking one ends it with no lookup.
    pub parent_ids: Vec<String>,
    pub delegation_id: String,
    pub user: Arc<User>,
    /// The chain of agents, from the first to the one that acts now. Never empty.
    pub actors: Vec<String>,
    /// The only agents that the user's token allowed to act (`may_act`), if it said.
    pub allowed_actors: Option<BTreeSet<String>>,
    /// Backend names and resource URIs, as they were asked for.
    pub audience: Vec<String>,
    pub scopes: BTreeSet<String>,
    /// The limits that each exchange added. A call must pass every layer.
    pub limits: Vec<Layer>,
    pub issued: Time,
    pub expires: Time,
}

impl TokenClaims {
    pub fn agent(&self) -> &str {
        self.actors.last().map_or("", String::as_str)
    }

    /// The chain of agents as the log shows it, which is only for a sub-agent.
    pub fn logged_actors(&self) -> Vec<String> {
        if self.actors.len() > 1 { self.actors.clone() } else { Vec::new() }
    }

    /// Whether an MCP client got it by a login, and not by an exchange.
    pub fn is_login(&self) -> bool {
        self.audience.iter().any(|audience| audience == GATEWAY_AUDIENCE)
    }

    pub fn scope(&self) -> String {
        self.scopes.iter().map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}
