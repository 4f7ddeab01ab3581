//! An entrance for tests. Like the gRPC and HTTP ones, it authenticates a peer and calls a use
//! case.

use std::sync::Arc;

use crate::{
    ledger::{LogPage, Page},
    model::{Duration, Problem, Time, TokenClaims, Tool},
    rules::{
        approval::Approval, idempotency::IdempotencyRecord, keys::StoredKey, pause::PauseTarget,
        revocation::Subject,
    },
    service::{
        Authorized, Choice, DelegationQuery, ExchangeParameters, IssuedToken, ListedDelegation,
        LogQuery, Paged, Peer, Receipt, Report, Service, Task, Tasks, ToolCall,
    },
};

type Result<T = ()> = std::result::Result<T, Problem>;

/// The use cases, as any peer can reach them.
#[derive(Clone)]
pub struct Entrance(pub Arc<Service>);

impl Entrance {
    pub async fn authorize(&self, peer: &Peer, call: ToolCall) -> Result<Authorized> {
        self.0.authorizer.authorize(&self.0.authenticator.backend(peer)?, &call).await
    }

    pub async fn complete(&self, peer: &Peer, report: Report) -> Result<Receipt> {
        self.0.attempts.complete(&self.0.authenticator.backend(peer)?, report).await
    }

    pub async fn extend(&self, peer: &Peer, attempt_id: String) -> Result<Time> {
        self.0.attempts.extend(&self.0.authenticator.backend(peer)?, attempt_id).await
    }

    pub async fn settle(&self, peer: &Peer, backend: &str, report: Report) -> Result {
        self.0.attempts.settle(&self.0.authenticator.operator(peer)?, backend, report).await
    }

    pub async fn unknown_outcomes(
        &self,
        peer: &Peer,
        page: Page,
    ) -> Result<Vec<IdempotencyRecord>> {
        let auditor = self.0.authenticator.auditor(peer)?;
        Ok(self.0.attempts.unknown_outcomes(&auditor, "", "", page).await?.items)
    }

    pub async fn exchange(
        &self,
        peer: &Peer,
        parameters: ExchangeParameters,
    ) -> Result<IssuedToken> {
        let agent = self.0.authenticator.actor(peer, &parameters.actor_token).await?;
        self.0.exchanger.exchange(&agent, parameters).await
    }

    pub async fn introspect(&self, peer: &Peer, token: &str) -> Result<Option<Arc<TokenClaims>>> {
        let holder = self.0.authenticator.token_holder(peer).await?;
        self.0.introspection.introspect(&holder, token).await
    }

    pub async fn list_tools(&self, peer: &Peer, token: &str) -> Result<Vec<Arc<Tool>>> {
        let holder = self.0.authenticator.token_holder(peer).await?;
        self.0.introspection.list_tools(&holder, token, false).await
    }

    pub async fn revoke_token(&self, peer: &Peer, token: &str) -> Result {
        self.0.revocations.revoke_token(&self.0.authenticator.agent(peer).await?, token).await
    }

    pub async fn revoke(&self, peer: &Peer, subject: Subject) -> Result<Option<String>> {
        self.0.revocations.revoke(&self.0.authenticator.operator(peer)?, subject).await
    }

    pub async fn pause(
        &self,
        peer: &Peer,
        target: PauseTarget,
        length: Option<Duration>,
    ) -> Result {
        let operator = self.0.authenticator.operator(peer)?;
        self.0.pauses.pause(&operator, target, String::new(), length).await.map(drop)
    }

    pub async fn resume(&self, peer: &Peer, target: PauseTarget) -> Result {
        self.0.pauses.resume(&self.0.authenticator.operator(peer)?, target).await.map(drop)
    }

    /// Those of `user`, or with none, everyone's. Ended ones are among them.
    pub async fn delegations(
        &self,
        peer: &Peer,
        user: &str,
        page: Page,
    ) -> Result<Vec<ListedDelegation>> {
        let auditor = self.0.authenticator.auditor(peer)?;
        let query =
            DelegationQuery { user: user.into(), agent: String::new(), include_ended: true, page };
        Ok(self.0.delegations.list(&auditor, query).await?.items)
    }

    pub async fn get_approval(&self, peer: &Peer, id: &str, wait: Duration) -> Result<Approval> {
        self.0.approvals.get(&self.0.authenticator.approval_reader(peer).await?, id, wait).await
    }

    pub async fn list_approvals(&self, peer: &Peer, page: Page) -> Result<Paged<Approval>> {
        self.0.approvals.list(&self.0.authenticator.person(peer).await?, page).await
    }

    pub async fn decide_approval(
        &self,
        peer: &Peer,
        id: &str,
        choice: Choice,
        comment: String,
    ) -> Result<Approval> {
        let person = self.0.authenticator.person(peer).await?;
        self.0.approvals.decide(&person, id, choice, comment).await
    }

    pub async fn own_tasks(&self, peer: &Peer, page: Page) -> Result<Paged<Task>> {
        self.0
            .own_tasks
            .list(&self.0.authenticator.session(peer).await?, Tasks::Live, page, 5)
            .await
    }

    pub async fn revoke_own(&self, peer: &Peer, id: &str) -> Result {
        self.0.own_tasks.revoke(&self.0.authenticator.session(peer).await?, id).await
    }

    pub async fn keys(&self, peer: &Peer) -> Result<Vec<StoredKey>> {
        self.0.keys.list(&self.0.authenticator.auditor(peer)?).await
    }

    pub async fn rotate_key(&self, peer: &Peer) -> Result<StoredKey> {
        self.0.keys.rotate(&self.0.authenticator.operator(peer)?).await
    }

    pub async fn retire_key(&self, peer: &Peer, key_id: String) -> Result {
        self.0.keys.retire(&self.0.authenticator.operator(peer)?, key_id).await
    }

    pub async fn read_log(&self, peer: &Peer, query: LogQuery) -> Result<LogPage> {
        self.0.decision_log.read(&self.0.authenticator.auditor(peer)?, query).await
    }
}
