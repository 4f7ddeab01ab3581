//! The parties to a call.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use aws_lc_rs::{constant_time, digest};
use bigdecimal::BigDecimal;
use serde::{Deserialize, Serialize};

use super::{Duration, Tool, text::composed};
use crate::json::sha256_of;

/// The scope that asks for a refresh token (OpenID Connect Core 1.0 section 11).
pub const OFFLINE_ACCESS: &str = "offline_access";

/// A person, as their issuer described them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub id: String,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
}

impl User {
    /// The groups as the issuer spelt them, and also with their accents composed, as a bundle has
    /// them.
    pub fn group_spellings(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.groups.iter().flat_map(|group| {
            let other = Some(composed(group)).filter(|other| other != group);
            [Cow::from(group)].into_iter().chain(other)
        })
    }

    /// What a token holds in place of the groups. With the id in it, no two users share a row.
    pub fn groups_hash(&self) -> String {
        let parts = [&self.id].into_iter().chain(&self.groups).map(String::as_str);
        sha256_of(&parts.collect::<Vec<_>>())
    }
}

/// An agent, as `agents.toml` registers it.
pub struct Agent {
    pub name: String,
    pub secrets: SecretHashes,
    pub identities: Vec<Identity>,
    /// The client ID metadata documents of the MCP clients that act as it.
    pub mcp_clients: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    pub backends: BTreeSet<String>,
    pub scopes: BTreeSet<String>,
    pub token_ttl: Duration,
    pub delegation_ttl: Duration,
    /// How long a delegation with a refresh token lasts. `None` if it can have none.
    pub offline_ttl: Option<Duration>,
    pub budgets: Vec<Budget>,
}

impl Agent {
    /// How long an MCP client stays logged in as it.
    pub fn login_ttl(&self) -> Duration {
        self.offline_ttl.unwrap_or(self.delegation_ttl)
    }

    /// Whether its registration extends to the tool, whatever policies say.
    pub fn reaches(&self, tool: &Tool) -> bool {
        self.backends.contains(&tool.backend) && self.scopes.contains(&tool.scope)
    }
}

/// A workload identity: a subject at one of the server's issuers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub issuer: String,
    pub subject: String,
}

/// A limit on what one agent may spend for one user within a sliding window.
pub struct Budget {
    /// `backend/tool`, `backend/*`, or [`Self::EVERY_TOOL`]. No tool matches two.
    pub tools: BTreeSet<String>,
    pub window: Duration,
    pub max_total: BTreeMap<String, BigDecimal>,
    pub max_calls: Option<u64>,
}

impl Budget {
    pub const EVERY_TOOL: &str = "*";

    /// The entry of `tools` that covers the tool, if any.
    pub fn pattern_for(&self, tool: &Tool) -> Option<&String> {
        self.tools.iter().find(|pattern| *pattern == Self::EVERY_TOOL || tool.is_named_by(pattern))
    }
}

/// A service that runs tools, as its file under `backends/` declares it.
pub struct Backend {
    pub name: String,
    pub secrets: SecretHashes,
    pub resource_uri: Option<String>,
    /// The types of the facts that it may send.
    pub entity_types: BTreeSet<String>,
    /// The scopes that its tools use.
    pub scopes: BTreeSet<String>,
    pub mode: Mode,
}

/// Whether a backend's schemas and policies, and budgets and approvals, stop its calls.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
}

/// The SHA-256 of each secret that is accepted. Secrets are random, so a slow hash would add
/// nothing.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct SecretHashes(Vec<[u8; 32]>);

impl SecretHashes {
    pub fn hash(secret: &str) -> String {
        hex::encode(digest::digest(&digest::SHA256, secret.as_bytes()))
    }

    pub fn accept(&self, secret: &str) -> bool {
        if secret.is_empty() {
            return false;
        }
        let hash = digest::digest(&digest::SHA256, secret.as_bytes());
        self.0
            .iter()
            .any(|known| constant_time::verify_slices_are_equal(known, hash.as_ref()).is_ok())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `other` accepts every secret that this does.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|hash| other.0.contains(hash))
    }
}

impl TryFrom<Vec<String>> for SecretHashes {
    type Error = &'static str;

    fn try_from(texts: Vec<String>) -> Result<Self, Self::Error> {
        const MALFORMED: &str =
            "each secret_sha256 is 64 hexadecimal digits, as `perpro secret` prints them";
        let mut hashes = Vec::new();
        for text in texts {
            let bytes = hex::decode(text).map_err(|_| MALFORMED)?;
            hashes.push(bytes.try_into().map_err(|_| MALFORMED)?);
        }
        Ok(Self(hashes))
    }
}
