//! The use cases. They know no transport, so any entrance can call them.
//!
//! An entrance first has the [`Authenticator`] turn a [`Peer`] into a [`Caller`], and each use case
//! demands a caller of the right kind.

mod approvals;
mod attempts;
mod authorize;
mod callers;
mod consent;
pub mod console;
mod decision_log;
mod delegations;
mod exchange;
mod exchange_parameters;
mod explained_call;
mod gateway;
mod introspection;
mod keys;
mod log_export;
mod log_indexer;
mod log_sealer;
mod login_secret;
mod logins;
mod mcp_clients;
mod notice_bodies;
mod obstacles;
mod offline;
mod own_tasks;
mod past_calls;
mod pauses;
mod queue;
mod refusal;
mod result_check;
mod review;
mod revocations;
mod sessions;
mod shadow;
pub mod shared;
mod standing;
mod status;
mod tool_call;
mod webhook;

pub use approvals::{Approvals, Choice, MAX_COMMENT_CHARS};
#[cfg(test)]
pub use attempts::Receipt;
pub use attempts::{Attempts, Report};
pub use authorize::{Authorized, Authorizer};
pub use callers::{
    ApprovalReader, Auditor, Authenticator, Caller, Credentials, McpClient, Operator, Peer, Person,
};
pub use consent::{Consents, LoginRequest, LoginTerms, Proposal};
pub use decision_log::{DecisionLogReader, LogQuery};
pub use delegations::{DelegationQuery, DelegationStatus, Delegations, ListedDelegation};
pub use exchange::{Exchanger, IssuedToken};
pub use exchange_parameters::ExchangeParameters;
pub use explained_call::{ExplainedCall, Outsider};
pub use gateway::{Answer, Delivery, Gateway, GatewayCall, PendingAnswer};
pub use introspection::Introspection;
pub use keys::Keys;
pub use log_export::{ExportQuery, LogExporter};
pub use log_indexer::LogIndexer;
pub use log_sealer::LogSealer;
pub use login_secret::LoginSecret;
pub use logins::{CodeProof, LoginGrant, Logins, unknown_secret};
pub use obstacles::Obstacle;
pub use own_tasks::{Chain, OwnTasks, Spending, Task, Tasks};
pub use past_calls::{CallEnd, PastCall};
pub use pauses::Pauses;
pub use queue::{Facet, Queue, QueueFilter, Queues};
pub use review::{EQUAL_CALLS_WINDOW, HeldCall, Reason, Review, Reviews};
pub use revocations::Revocations;
pub use sessions::{
    CALLBACK_PATH, Callback, LoginState, NewSession, Sessions, form_token, is_form_token,
};
pub use shadow::Shadow;
pub use standing::StandingApprovals;
pub use status::{Status, UpstreamStatus};
pub use tool_call::ToolCall;
pub use webhook::{MAX_POSTS, Webhook, WebhookSender};

use std::sync::Arc;

use crate::ledger::{Listed, Page};
use shared::Shared;

/// Every use case. Each holds only what it needs, in private fields.
pub struct Service {
    pub authenticator: Authenticator,
    pub authorizer: Arc<Authorizer>,
    pub attempts: Arc<Attempts>,
    pub gateway: Arc<Gateway>,
    pub consents: Consents,
    pub logins: Logins,
    pub exchanger: Exchanger,
    pub introspection: Introspection,
    pub revocations: Revocations,
    pub pauses: Pauses,
    pub approvals: Approvals,
    pub reviews: Reviews,
    pub queues: Queues,
    pub standing_approvals: StandingApprovals,
    pub sessions: Sessions,
    pub own_tasks: OwnTasks,
    pub delegations: Delegations,
    pub keys: Keys,
    pub decision_log: DecisionLogReader,
    pub log_exporter: LogExporter,
    pub console: console::Console,
    pub status: Status,
}

impl Service {
    pub fn new(shared: &Shared, shadow: Option<Shadow>) -> Self {
        let status = Status::new(shared, shadow.as_ref().map(Shadow::bundle));
        let authorizer = Arc::new(Authorizer::new(shared, shadow));
        let attempts = Arc::new(Attempts::new(shared));
        Self {
            authenticator: Authenticator::new(shared),
            status,
            gateway: Arc::new(Gateway::new(shared, Arc::clone(&authorizer), Arc::clone(&attempts))),
            authorizer,
            attempts,
            consents: Consents::new(shared),
            logins: Logins::new(shared),
            exchanger: Exchanger::new(shared),
            introspection: Introspection::new(shared),
            revocations: Revocations::new(shared),
            pauses: Pauses::new(shared),
            approvals: Approvals::new(shared),
            reviews: Reviews::new(shared),
            queues: Queues::new(shared),
            standing_approvals: StandingApprovals::new(shared),
            sessions: Sessions::new(shared),
            own_tasks: OwnTasks::new(shared),
            delegations: Delegations::new(shared),
            keys: Keys::new(shared),
            decision_log: DecisionLogReader::new(shared),
            log_exporter: LogExporter::new(shared),
            console: console::Console::new(shared),
        }
    }
}

/// One page of a listing.
pub struct Paged<T> {
    pub items: Vec<T>,
    /// The position that the next page starts after. `None` on the last.
    pub next: Option<i64>,
}

impl<T> Paged<T> {
    /// A page that the ledger listed. A full one may have another after it.
    fn of(listed: Vec<Listed<T>>, page: Page) -> Self {
        let next = listed.last().filter(|_| listed.len() == page.size).map(|last| last.position);
        Self { items: listed.into_iter().map(|it| it.item).collect(), next }
    }
}

#[cfg(test)]
mod tests;
