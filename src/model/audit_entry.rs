//! One line of the decision log. It never holds a token, a secret or a result.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Labels, Problem, Time, TokenClaims, is_default, time::rfc3339};
use crate::json::{Json, Object};

/// What kind of thing an entry records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Exchange,
    #[default]
    Decision,
    Completion,
    Approval,
    Revocation,
    Key,
    Shadow,
    Pause,
    Bundle,
    /// Of a kind that a later version wrote. Readers skip it.
    #[serde(other)]
    Unknown,
}

impl Event {
    pub const NAMES: [&str; 9] = [
        "exchange",
        "decision",
        "completion",
        "approval",
        "revocation",
        "key",
        "shadow",
        "pause",
        "bundle",
    ];
    /// How many of those the first release has. Its readers stop at any other, so those are sent
    /// only to a reader who asks.
    pub const FIRST_RELEASED: usize = 7;

    pub fn name(self) -> &'static str {
        Self::NAMES.get(self as usize).unwrap_or(&"unknown")
    }
}

fn write_member(text: &mut Vec<u8>, start: &str, value: &impl Serialize) -> serde_json::Result<()> {
    text.extend(start.as_bytes());
    serde_json::to_writer(text, value)
}

macro_rules! entry {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// One line of the decision log. Empty fields are left out. Stored in this form.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        pub struct AuditEntry {
            pub id: String,
            #[serde(with = "rfc3339")]
            pub time: Time,
            pub event: Event,
            $($(#[$doc])* #[serde(default, skip_serializing_if = "is_default")] pub $field: $type,)*
        }

        impl AuditEntry {
            pub const FIELDS: &[&str] = &["id", "time", "event", $(stringify!($field)),*];

            /// Writes what `serde_json` would, but does not search each name for characters to
            /// escape, which is half of the work.
            pub fn write_json(&self, text: &mut Vec<u8>) -> serde_json::Result<()> {
                write_member(text, r#"{"id":"#, &self.id)?;
                text.extend(br#","time":"#);
                rfc3339::serialize(&self.time, &mut serde_json::Serializer::new(&mut *text))?;
                write_member(text, r#","event":"#, &self.event)?;
                $(if !is_default(&self.$field) {
                    write_member(text, concat!(",\"", stringify!($field), "\":"), &self.$field)?;
                })*
                text.push(b'}');
                Ok(())
            }
        }
    };
}

entry! {
    /// What came of it, in one word: a decision, an outcome, a verdict.
    result: String,
    problem: String,
    /// The problem that would have stopped the call, had its backend not only observed.
    observed: String,
    /// Why an exchange was refused.
    reason: String,
    /// The exact reason, for operators.
    cause: String,
    user: String,
    groups: BTreeSet<String>,
    tags: BTreeMap<String, String>,
    agent: String,
    /// The whole chain, where the agent is not the first.
    actors: Vec<String>,
    delegation_id: String,
    /// What the runtime called the task.
    task: String,
    token_id: String,
    /// The MCP client that logged in, as it names itself.
    client: String,
    scope: String,
    audience: Vec<String>,
    authorization_details: Option<Json>,
    tool: String,
    fingerprint: String,
    /// What an approver was shown.
    summary: String,
    arguments: Option<Json>,
    /// The arguments that were given but may not be logged; `*` stands for any that the schema does
    /// not name.
    withheld: Vec<String>,
    /// With `withheld`: the hash of the schema that the arguments were checked against.
    schema: String,
    /// The derived values that policies read, as far as they give no withheld argument away.
    derived: Object,
    /// The histories that policies read, and the hash of each one's definition.
    history: Object,
    history_hashes: BTreeMap<String, String>,
    /// Whether the repeat guard knew an equal call.
    repeat: bool,
    /// Whether the backend sent facts, which are never logged.
    had_facts: bool,
    exposure: Labels,
    /// What the bundle alone said, before records, spending and approvals: `allow` or a problem's
    /// name.
    verdict: String,
    policies: Vec<String>,
    bundle: String,
    /// Whether the bundle that was loaded or refused is the shadow.
    shadow: bool,
    attempt_id: String,
    approval_id: String,
    /// The decision that this entry follows from.
    decision_id: String,
    /// The operator or approver who acted.
    by: String,
    /// What an approver wrote.
    comment: String,
    /// Whether `approval_id` is a standing approval, which another call was held for.
    standing: bool,
    /// When a pause or a standing approval ends by itself.
    until: String,
    key_id: String,
    tool_call_id: String,
    trace_id: String,
    /// The members that were shortened or dropped to keep the entry within its bound.
    cut: BTreeSet<String>,
}

impl AuditEntry {
    /// Reads a logged entry. `serde_json` alone cannot read arguments that hold one of its magic
    /// keys.
    pub fn parse(text: &str) -> Result<Self, String> {
        let json = Json::parse(text, 2 * Json::DEFAULT_DEPTH).map_err(|error| error.to_string())?;
        let Json::Object(mut members) = json else {
            return Err("not a JSON object".into());
        };
        // Its members may mean something else than they do here.
        if members.get("event").and_then(Json::as_str).is_some_and(|it| !Event::NAMES.contains(&it))
        {
            members.retain(|name, _| ["id", "time", "event"].contains(&name.as_str()));
        }
        let arguments = members.remove("arguments");
        let authorization_details = members.remove("authorization_details");
        let rest = serde_json::from_str(&Json::Object(members).to_string())
            .map_err(|error| error.to_string())?;
        Ok(Self { arguments, authorization_details, ..rest })
    }

    /// Fills in the user, the agents and the token.
    pub fn name_parties(&mut self, claims: &TokenClaims) {
        self.user = claims.user.id.clone();
        self.groups = claims.user.groups.clone();
        self.tags = claims.user.tags.clone();
        self.agent = claims.agent().to_owned();
        self.actors = claims.logged_actors();
        self.delegation_id = claims.delegation_id.clone();
        self.token_id = claims.token_id.clone();
        self.scope = claims.scope();
    }

    /// Notes the problem's name, and not its detail, which may quote arguments.
    pub fn note_problem(&mut self, problem: &Problem) {
        self.problem =
            problem.oauth_error.map_or(problem.kind.name(), |error| error.code()).to_owned();
        self.reason = problem.reason.map_or("", |reason| reason.name()).to_owned();
    }
}
