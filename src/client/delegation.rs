//! The runtime's side: tokens for each backend, kept fresh, and calls that are safe to repeat.

use std::{collections::HashMap, time::Duration};

use opentelemetry::Context;
use tokio::{sync::Mutex, time::Instant};

use super::{
    Call, Next, Problem, Retry, Step, Terms, TokenSource,
    connection::Connection,
    retry::{Breakers, backoff},
    trace,
};
use crate::proto::{
    ApprovalState, ExchangeTokenRequest, ExchangeTokenResponse, GetApprovalRequest,
    ListToolsRequest, RevokeTokenRequest, Tool, approval_service_client::ApprovalServiceClient,
    token_service_client::TokenServiceClient,
};

/// One user's consent for one task. Keep one for each model context, and share it between tasks
/// with an `Arc`.
pub struct Delegation {
    connection: Connection,
    retry: Retry,
    breakers: Breakers,
    subject: TokenSource,
    /// The request for a root token. It holds the delegation's id, so that each renewal stays
    /// within the delegation.
    terms: ExchangeTokenRequest,
    tokens: Mutex<Tokens>,
}

#[derive(Default)]
struct Tokens {
    /// The unexpired tokens for all backends, oldest first. Every other token was exchanged from
    /// one of these.
    roots: Vec<Token>,
    by_backend: HashMap<String, Token>,
    is_revoked: bool,
}

impl Tokens {
    /// Makes the next call get new tokens. The roots are kept, so that they can be revoked.
    fn forget(&mut self) {
        self.by_backend.clear();
        for root in &mut self.roots {
            root.renew_at = Instant::now();
        }
    }
}

#[derive(Clone)]
struct Token {
    text: String,
    renew_at: Instant,
    expires: Instant,
    delegation_id: String,
    refresh_token: String,
}

impl Token {
    fn new(reply: ExchangeTokenResponse, requested_at: Instant) -> Self {
        let lifetime = Duration::from_secs(reply.expires_in.try_into().unwrap_or(0));
        // A token ends on a whole second, so up to one second before `expires_in` says.
        let shortest_lifetime = lifetime.saturating_sub(Duration::from_secs(1));
        Self {
            text: reply.access_token,
            renew_at: requested_at + shortest_lifetime * 4 / 5,
            expires: Instant::now() + lifetime,
            delegation_id: reply.delegation_id,
            refresh_token: reply.refresh_token,
        }
    }

    fn is_fresh(&self) -> bool {
        Instant::now() < self.renew_at
    }
}

impl Delegation {
    pub(super) async fn start(
        connection: Connection,
        retry: Retry,
        breakers: Breakers,
        subject: TokenSource,
        terms: ExchangeTokenRequest,
    ) -> Result<Self, Problem> {
        let mut delegation =
            Self { connection, retry, breakers, subject, terms, tokens: Mutex::default() };
        let root = delegation.new_root().await?;
        delegation.terms.delegation_id = root.delegation_id.clone();
        delegation.terms.refresh_token = root.refresh_token.clone();
        delegation.tokens.get_mut().roots.push(root);
        Ok(delegation)
    }

    /// The delegation's id. Store it before the first call, to resume with
    /// [`Terms::with_delegation_id`].
    pub fn id(&self) -> &str {
        &self.terms.delegation_id
    }

    /// The secret that [`Agent::resume`](super::Agent::resume) takes, if the delegation has the
    /// scope `offline_access`. Store it before the first call.
    pub fn refresh_token(&self) -> Option<&str> {
        Some(self.terms.refresh_token.as_str()).filter(|token| !token.is_empty())
    }

    /// Calls a tool through `send`, and repeats the call, under the same key, for as long as that
    /// is safe and asked for.
    ///
    /// `send` delivers the [`Call`] to its backend. It returns the result, or
    /// [`Problem::from_json`] of the backend's error body, or [`Problem::lost`]. If a reply is lost
    /// and nothing later explains it, this gives `outcome-unknown`.
    pub async fn call<T, F>(&self, step: &Step, send: impl Fn(Call) -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, Problem>>,
    {
        let backend = &step.call.backend;
        if backend.is_empty() || step.call.tool.is_empty() {
            return Err(Problem::invalid_request("A tool must be written backend/tool."));
        }
        let retry = &self.retry;
        let mut approval_left = step.approval_timeout;
        let mut started = Instant::now();
        let mut tries = 0;
        let mut is_in_doubt = false;
        let problem = loop {
            let sent = match self.token(backend).await {
                Ok(_) if !self.breakers.admits(backend, retry) => {
                    break Problem::paused(retry.breaker_pause);
                }
                Ok(token) => self.send_once(&step.call, token, &send).await,
                Err(problem) => Err(problem),
            };
            let problem = match sent {
                Ok(result) => return Ok(result),
                Err(problem) => problem,
            };
            // perpro checks the key's record early, so a problem from any later check shows that
            // the key has no attempt.
            let is_before_record = matches!(problem.status(), 400 | 401 | 413 | 500 | 503)
                || problem.name() == "insufficient-scope";
            is_in_doubt = problem.is_lost
                || problem.name() == "in-progress"
                || (is_in_doubt && is_before_record);
            tries += 1;
            let wait = match problem.next() {
                Next::RetryLater => {
                    problem.retry_after() + backoff(retry.first_delay, retry.max_delay, tries - 1)
                }
                Next::RenewToken => {
                    self.tokens.lock().await.forget();
                    Duration::ZERO
                }
                Next::AwaitApproval if !approval_left.is_zero() => {
                    let wait_started = Instant::now();
                    let approval_id = &problem.document().approval_id;
                    let state = self.wait_for_approval(approval_id, approval_left).await?;
                    if state == ApprovalState::Pending {
                        break problem;
                    }
                    // The wait for a person counts against neither `retry.timeout` nor its tries.
                    let waited = wait_started.elapsed();
                    approval_left = approval_left.saturating_sub(waited);
                    started += waited;
                    tries = 0;
                    continue;
                }
                _ => break problem,
            };
            if tries >= retry.attempts || started.elapsed() + wait > retry.timeout {
                break problem;
            }
            tokio::time::sleep(wait).await;
        };
        let is_explained = !is_in_doubt || problem.name() == "in-progress";
        Err(if is_explained { problem } else { Problem::outcome_unknown() })
    }

    async fn send_once<T, F: Future<Output = Result<T, Problem>>>(
        &self,
        call: &Call,
        token: String,
        send: &impl Fn(Call) -> F,
    ) -> Result<T, Problem> {
        let trace_context = trace::headers(&Context::current());
        let result = send(Call { token, trace_context, ..call.clone() }).await;
        let has_failed = result.as_ref().is_err_and(|problem| problem.name() == "unavailable");
        self.breakers.record(&call.backend, has_failed, &self.retry);
        result
    }

    /// A token for one backend alone, renewed before it expires.
    pub async fn token(&self, backend: &str) -> Result<String, Problem> {
        let mut tokens = self.tokens.lock().await;
        if let Some(token) = tokens.by_backend.get(backend)
            && token.is_fresh()
        {
            return Ok(token.text.clone());
        }
        let token = self.narrow(&mut tokens, Terms::new([backend])).await?;
        tokens.by_backend.insert(backend.to_owned(), token.clone());
        Ok(token.text)
    }

    /// A narrower token, which a sub-agent passes to its own
    /// [`Agent::delegate`](super::Agent::delegate).
    pub async fn hand_over(&self, terms: Terms) -> Result<String, Problem> {
        let mut tokens = self.tokens.lock().await;
        Ok(self.narrow(&mut tokens, terms).await?.text)
    }

    /// The tools to show the model.
    pub async fn tools(&self) -> Result<Vec<Tool>, Problem> {
        let token = self.root(&mut *self.tokens.lock().await).await?;
        let request = ListToolsRequest { token, declared: false };
        let rpc = |channel, request| async {
            TokenServiceClient::new(channel)
                .max_decoding_message_size(usize::MAX)
                .list_tools(request)
                .await
        };
        Ok(self.connection.request(request, rpc).await?.tools)
    }

    /// Returns the approval's state once it is no longer pending, or when `timeout` has passed.
    pub async fn wait_for_approval(
        &self,
        approval_id: &str,
        timeout: Duration,
    ) -> Result<ApprovalState, Problem> {
        let started = Instant::now();
        loop {
            let wait = timeout.saturating_sub(started.elapsed()).min(self.connection.timeout / 4);
            let request =
                GetApprovalRequest { approval_id: approval_id.into(), wait: wait.try_into().ok() };
            let rpc = |channel, request| async {
                ApprovalServiceClient::new(channel).get_approval(request).await
            };
            let reply = self.connection.request(request, rpc).await;
            let state = reply.map(|reply| reply.approval.unwrap_or_default().state());
            let is_open = match &state {
                Ok(state) => *state == ApprovalState::Pending,
                Err(problem) => problem.next() == Next::RetryLater,
            };
            if !is_open || started.elapsed() >= timeout {
                return state;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Ends every token that this value got or handed over. An offline delegation ends with them;
    /// only its user or an operator can end any other.
    pub async fn revoke(&self) -> Result<(), Problem> {
        let mut tokens = self.tokens.lock().await;
        tokens.is_revoked = true;
        tokens.by_backend.clear();
        // A token that cannot be revoked must not keep the others alive, so every root is tried and
        // the first error is returned.
        let mut result = Ok(());
        let roots = tokens.roots.iter().rev().map(|root| root.text.as_str());
        for token in self.refresh_token().into_iter().chain(roots) {
            let rpc = |channel, request| async {
                TokenServiceClient::new(channel).revoke_token(request).await
            };
            let request = RevokeTokenRequest { token: token.to_owned() };
            if let Err(problem) = self.connection.request(request, rpc).await
                && result.is_ok()
            {
                result = Err(problem);
            }
        }
        result
    }

    /// Returns a fresh token for all of the delegation's backends.
    async fn root(&self, tokens: &mut Tokens) -> Result<String, Problem> {
        if tokens.is_revoked {
            return Err(Problem::revoked());
        }
        if let Some(root) = tokens.roots.last()
            && root.is_fresh()
        {
            return Ok(root.text.clone());
        }
        let root = self.new_root().await?;
        tokens.roots.retain(|old| Instant::now() < old.expires);
        tokens.roots.push(root.clone());
        Ok(root.text)
    }

    /// Exchanges the root for a narrower token. A root can expire early by this clock, as when the
    /// machine has slept.
    async fn narrow(&self, tokens: &mut Tokens, terms: Terms) -> Result<Token, Problem> {
        let root = self.root(tokens).await?;
        match self.exchange(&root, terms.0.clone()).await {
            Err(problem) if has_expired_subject(&problem) => {
                tokens.forget();
                let root = self.root(tokens).await?;
                self.exchange(&root, terms.0).await
            }
            result => result,
        }
    }

    async fn new_root(&self) -> Result<Token, Problem> {
        if self.refresh_token().is_some() {
            return self.exchange("", self.terms.clone()).await;
        }
        let subject_token = self.subject.get().await?;
        let problem = match self.exchange(&subject_token, self.terms.clone()).await {
            Err(problem) if has_expired_subject(&problem) => problem,
            result => return result,
        };
        // The source may have held it for a moment too long.
        let newer = self.subject.get().await?;
        if newer == subject_token {
            return Err(problem);
        }
        self.exchange(&newer, self.terms.clone()).await
    }

    async fn exchange(
        &self,
        subject_token: &str,
        terms: ExchangeTokenRequest,
    ) -> Result<Token, Problem> {
        let request = ExchangeTokenRequest { subject_token: subject_token.into(), ..terms };
        let requested_at = Instant::now();
        let rpc = |channel, request| async {
            TokenServiceClient::new(channel).exchange_token(request).await
        };
        let reply = self.connection.request(request, rpc).await?;
        Ok(Token::new(reply, requested_at))
    }
}

/// The one `reason` for which an exchange is worth repeating.
fn has_expired_subject(problem: &Problem) -> bool {
    problem.document().reason == "subject-token-expired"
}
