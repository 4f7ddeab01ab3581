//! Who is calling. A peer is told only that its credentials failed; the server's log says why.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use super::{
    refusal::TokenUse,
    shared::{ActiveBundle, Shared, TokenVerifier},
};
use crate::{
    bundle::Bundle,
    clock::{Clock, new_id},
    config::{Config, Role},
    identity::{ExternalToken, Issuers, Presenter, SignIn, TokenError, TokenErrorKind},
    ledger::Ledger,
    model::{
        Agent, AuditEntry, Backend, Event, OAuthError, Problem, ProblemType, SecretHashes, Session,
        Time, TokenClaims, User,
        text::{composed, quote, quote_all},
    },
    rules::{Read, revocation::Target},
    telemetry::Trace,
};

/// Whoever sent a request, before anything is checked.
#[derive(Default)]
pub struct Peer {
    pub credentials: Credentials,
    pub trace: Trace,
}

/// What a peer presents to say who it is.
#[derive(Default)]
pub enum Credentials {
    #[default]
    None,
    Secret {
        name: String,
        secret: String,
    },
    /// A secret that may or may not have been encoded, in each way that it can be read.
    Readings {
        name: String,
        secrets: Vec<String>,
    },
    Bearer(String),
    /// The secret in a browser's session cookie.
    Session(String),
}

/// Proof that a peer is this [`Backend`], [`Agent`], [`Operator`], [`Auditor`], [`Monitor`],
/// [`Person`], [`Session`] or [`McpClient`]. Only the [`Authenticator`] can make one.
pub struct Caller<Identity> {
    identity: Arc<Identity>,
    /// The bundle that was active then. The whole request uses it, so it never mixes two.
    bundle: Arc<Bundle>,
    trace: Trace,
}

/// Someone who runs the service, and may change what it holds.
pub struct Operator {
    pub name: String,
}

/// Someone who may read the log, the listings and the status.
pub struct Auditor;

/// Someone who may read the metrics.
pub struct Monitor;

/// Someone who can decide approvals, by a token or a session.
pub struct Person {
    pub user: User,
    /// The name to show, since an id may be a number.
    pub name: String,
    /// When their issuer vouched for them, which orders them against a revocation.
    pub signed_in: Time,
}

/// A client of the gateway, by a token from an exchange or a login.
pub struct McpClient {
    pub token: String,
    pub claims: Arc<TokenClaims>,
    /// Those with an upstream that it reaches at the address that it called.
    pub backends: BTreeSet<String>,
    /// Whether that address serves several, so that tools' names begin with their backend's.
    pub has_prefixes: bool,
}

/// A caller that can hold one of perpro's tokens.
pub enum TokenHolder {
    Backend(Caller<Backend>),
    Agent(Caller<Agent>),
}

/// A caller that can look at an approval: the agent that asked, or someone who may decide.
pub enum ApprovalReader {
    Agent(Caller<Agent>),
    Person(Caller<Person>),
}

impl<Identity> Clone for Caller<Identity> {
    fn clone(&self) -> Self {
        Self {
            identity: Arc::clone(&self.identity),
            bundle: Arc::clone(&self.bundle),
            trace: self.trace.clone(),
        }
    }
}

impl<Identity> Deref for Caller<Identity> {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}

impl<Identity> Caller<Identity> {
    fn new(identity: impl Into<Arc<Identity>>, bundle: Arc<Bundle>, peer: &Peer) -> Self {
        Self { identity: identity.into(), bundle, trace: peer.trace.clone() }
    }

    pub fn bundle(&self) -> &Arc<Bundle> {
        &self.bundle
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Starts the audit entry of something that this caller does.
    pub(super) fn audit_entry(&self, event: Event, time: Time) -> AuditEntry {
        AuditEntry { trace_id: self.trace.id(), ..server_entry(event, time) }
    }
}

/// Starts the audit entry of something that the server does by itself.
pub(super) fn server_entry(event: Event, time: Time) -> AuditEntry {
    AuditEntry { id: new_id(time), time, event, ..AuditEntry::default() }
}

impl Caller<McpClient> {
    /// The gateway asks in the backend's name, for a backend that the client reaches.
    pub(super) fn as_backend(&self, name: &str) -> Option<Caller<Backend>> {
        let backend = self.bundle.backends().get(name).filter(|_| self.backends.contains(name))?;
        Some(Caller {
            identity: Arc::clone(backend),
            bundle: Arc::clone(&self.bundle),
            trace: self.trace.clone(),
        })
    }
}

impl Caller<Operator> {
    /// Starts an audit entry that names the operator.
    pub(super) fn signed_entry(&self, event: Event, time: Time) -> AuditEntry {
        AuditEntry { by: self.name.clone(), ..self.audit_entry(event, time) }
    }
}

impl Caller<Session> {
    /// Whoever has signed in can do all that a person with a token can.
    pub fn as_person(&self) -> Caller<Person> {
        let person =
            Person { user: self.user.clone(), name: self.name.clone(), signed_in: self.signed_in };
        self.in_role(person)
    }

    fn in_role<Identity>(&self, identity: Identity) -> Caller<Identity> {
        Caller {
            identity: Arc::new(identity),
            bundle: Arc::clone(&self.bundle),
            trace: self.trace.clone(),
        }
    }
}

impl ApprovalReader {
    pub fn bundle(&self) -> &Arc<Bundle> {
        match self {
            Self::Agent(agent) => agent.bundle(),
            Self::Person(person) => person.bundle(),
        }
    }
}

impl TokenHolder {
    pub(super) fn bundle(&self) -> &Bundle {
        match self {
            Self::Backend(backend) => backend.bundle(),
            Self::Agent(agent) => agent.bundle(),
        }
    }
}

/// Checks credentials. Each entrance calls it once for a request.
pub struct Authenticator {
    config: Arc<Config>,
    clock: Arc<dyn Clock>,
    bundle: Arc<ActiveBundle>,
    verifier: Arc<TokenVerifier>,
    issuers: Arc<Issuers>,
    ledger: Ledger,
}

impl Authenticator {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            config: Arc::clone(&shared.config),
            clock: Arc::clone(&shared.clock),
            bundle: Arc::clone(&shared.bundle),
            verifier: Arc::clone(&shared.verifier),
            issuers: Arc::clone(&shared.issuers),
            ledger: shared.ledger.clone(),
        }
    }

    /// A backend, by its secret.
    pub fn backend(&self, peer: &Peer) -> Result<Caller<Backend>, Problem> {
        self.find_backend(peer).map_err(|cause| unauthenticated("a backend", &cause))
    }

    /// An operator whose role is `admin`, by their secret.
    pub fn operator(&self, peer: &Peer) -> Result<Caller<Operator>, Problem> {
        let name = self.operator_with(Role::Admin, peer)?;
        Ok(Caller::new(Operator { name }, self.bundle.get(), peer))
    }

    pub fn auditor(&self, peer: &Peer) -> Result<Caller<Auditor>, Problem> {
        self.operator_with(Role::Auditor, peer)?;
        Ok(Caller::new(Auditor, self.bundle.get(), peer))
    }

    pub fn monitor(&self, peer: &Peer) -> Result<Caller<Monitor>, Problem> {
        self.operator_with(Role::Metrics, peer)?;
        Ok(Caller::new(Monitor, self.bundle.get(), peer))
    }

    /// Someone who has signed in, and whose groups let them read the console.
    pub fn console_auditor(&self, session: &Caller<Session>) -> Result<Caller<Auditor>, Problem> {
        let console = self.config.console.iter();
        require_group(session, console.flat_map(|it| it.auditors.iter().chain(&it.operators)))?;
        Ok(session.in_role(Auditor))
    }

    /// Someone who has signed in, and whose groups let them act in the console.
    pub fn console_operator(&self, session: &Caller<Session>) -> Result<Caller<Operator>, Problem> {
        require_group(session, self.config.console.iter().flat_map(|it| &it.operators))?;
        Ok(session.in_role(Operator { name: session.user.id.clone() }))
    }

    /// The name of an operator whose role may do all that `needed` may.
    fn operator_with(&self, needed: Role, peer: &Peer) -> Result<String, Problem> {
        let found = by_secret(&peer.credentials, &self.config.operators, |it| &it.secret_sha256);
        let (name, operator) = found.map_err(|cause| unauthenticated("an operator", &cause))?;
        if operator.role < needed {
            let detail = format!(
                "This needs the role {}, and this operator has the role {}.",
                quote(needed.name()),
                quote(operator.role.name())
            );
            return Err(ProblemType::Forbidden.because(detail));
        }
        Ok(name.clone())
    }

    /// An agent, by its secret or its workload identity.
    pub async fn agent(&self, peer: &Peer) -> Result<Caller<Agent>, Problem> {
        let bundle = self.bundle.get();
        let agent = self.agent_by_credentials(&bundle, peer, TokenUse::Credential).await?;
        Ok(Caller::new(agent, bundle, peer))
    }

    /// The agent in an exchange: by credentials, by actor token, or by both if they agree.
    pub async fn actor(&self, peer: &Peer, actor_token: &str) -> Result<Caller<Agent>, Problem> {
        let bundle = self.bundle.get();
        let agent = if actor_token.is_empty() {
            self.agent_by_credentials(&bundle, peer, TokenUse::Actor).await?
        } else if let Credentials::None = peer.credentials {
            self.agent_by_token(&bundle, actor_token, TokenUse::Actor).await?
        } else {
            let agent = self.agent_by_credentials(&bundle, peer, TokenUse::Actor).await?;
            let actor = self.agent_by_token(&bundle, actor_token, TokenUse::Actor).await?;
            if actor.name != agent.name {
                let cause = format!(
                    "it names {}; the credentials name {}",
                    quote(&actor.name),
                    quote(&agent.name)
                );
                let error =
                    TokenError::invalid("names another agent than the credentials do", cause);
                return Err(TokenUse::Actor.problem(error));
            }
            agent
        };
        Ok(Caller::new(agent, bundle, peer))
    }

    /// A backend, or else an agent.
    pub async fn token_holder(&self, peer: &Peer) -> Result<TokenHolder, Problem> {
        match self.find_backend(peer) {
            Ok(backend) => Ok(TokenHolder::Backend(backend)),
            Err(_) => Ok(TokenHolder::Agent(self.agent(peer).await?)),
        }
    }

    /// A person, by a token for the approver audience.
    pub async fn person(&self, peer: &Peer) -> Result<Caller<Person>, Problem> {
        let Credentials::Bearer(token) = &peer.credentials else {
            let detail = "This needs a person's token for the approver audience: \
                          `authorization: Bearer TOKEN`.";
            return Err(ProblemType::Unauthenticated.because(detail));
        };
        let token = self.verifier.verify_external(token, Presenter::WouldBePerson).await;
        let person = token.and_then(|token| self.person_with(&token, peer));
        person.map_err(|error| TokenUse::Credential.problem(error))
    }

    /// An agent, or else a person.
    pub async fn approval_reader(&self, peer: &Peer) -> Result<ApprovalReader, Problem> {
        let Credentials::Bearer(token) = &peer.credentials else {
            return Ok(ApprovalReader::Agent(self.agent(peer).await?));
        };
        let refuse = |error| TokenUse::Credential.problem(error);
        let token =
            self.verifier.verify_external(token, Presenter::WouldBeEither).await.map_err(refuse)?;
        let bundle = self.bundle.get();
        match self.verifier.as_agent(&bundle, &token) {
            Ok(agent) => Ok(ApprovalReader::Agent(Caller::new(agent, bundle, peer))),
            Err(_) => Ok(ApprovalReader::Person(self.person_with(&token, peer).map_err(refuse)?)),
        }
    }

    /// A browser's session. It is `unauthenticated` if it is unknown or over, if its user was
    /// revoked, or if its issuer no longer signs people in.
    pub async fn session(&self, peer: &Peer) -> Result<Caller<Session>, Problem> {
        let signed_out =
            || ProblemType::Unauthenticated.because("This needs a person who has signed in.");
        let Credentials::Session(secret) = &peer.credentials else {
            return Err(signed_out());
        };
        let rows = self.ledger.read([Read::Session(SecretHashes::hash(secret))]).await?;
        let session = rows.session.ok_or_else(signed_out)?;
        let providers = self.issuers.sign_ins().map(SignIn::issuer);
        if !providers.chain(self.issuers.with_login_links()).any(|name| name == session.issuer) {
            return Err(signed_out());
        }
        match self.verifier.check_not_revoked(Target::User, &session.user.id, session.signed_in) {
            Ok(()) => Ok(Caller::new(session, self.bundle.get(), peer)),
            Err(error) if error.kind == TokenErrorKind::Unavailable => Err(Problem::unavailable()),
            Err(_) => Err(signed_out()),
        }
    }

    /// A client at the gateway's address for `backend`, or for all.
    pub async fn mcp_client(
        &self,
        peer: &Peer,
        backend: Option<&str>,
    ) -> Result<Caller<McpClient>, Problem> {
        let Credentials::Bearer(token) = &peer.credentials else {
            let detail = "This needs a token: log in, or send `authorization: Bearer TOKEN`.";
            return Err(ProblemType::Unauthenticated.because(detail));
        };
        let refuse = |error| TokenUse::Call.problem(error);
        let bundle = self.bundle.get();
        let claims =
            self.verifier.active_claims(&bundle, token, self.clock.now()).await.map_err(refuse)?;
        let is_for = |name: &&String| {
            claims.audience.iter().any(|audience| match claims.is_login() {
                true => self.config.is_gateway_url(audience, name),
                false => bundle.audience(audience).is_some_and(|it| it.name == **name),
            })
        };
        let backends: BTreeSet<String> =
            self.config.served_at(backend).filter(is_for).cloned().collect();
        // MCP, Authorization, Token Handling: a token must have been issued for this server.
        if backends.is_empty() {
            let cause = format!("its aud is {}", quote_all(&claims.audience));
            return Err(refuse(TokenError::invalid("is not for this address", cause)));
        }
        let client =
            McpClient { token: token.clone(), claims, backends, has_prefixes: backend.is_none() };
        Ok(Caller::new(client, bundle, peer))
    }

    /// The error is the cause, for the server's log.
    fn find_backend(&self, peer: &Peer) -> Result<Caller<Backend>, String> {
        let bundle = self.bundle.get();
        let (_, backend) = by_secret(&peer.credentials, bundle.backends(), |it| &it.secrets)?;
        Ok(Caller::new(Arc::clone(backend), bundle, peer))
    }

    fn person_with(
        &self,
        token: &ExternalToken<'_>,
        peer: &Peer,
    ) -> Result<Caller<Person>, TokenError> {
        let bundle = self.bundle.get();
        let user = self.verifier.as_approver(&bundle, token)?;
        let name = token.display_name().unwrap_or(&user.id).to_owned();
        Ok(Caller::new(Person { user, name, signed_in: token.issued }, bundle, peer))
    }

    async fn agent_by_credentials(
        &self,
        bundle: &Bundle,
        peer: &Peer,
        token_use: TokenUse,
    ) -> Result<Arc<Agent>, Problem> {
        match &peer.credentials {
            Credentials::Bearer(token) => self.agent_by_token(bundle, token, token_use).await,
            credentials => by_secret(credentials, &bundle.agents, |agent| &agent.secrets)
                .map(|(_, agent)| Arc::clone(agent))
                .map_err(|cause| unauthenticated("an agent", &cause)),
        }
    }

    async fn agent_by_token(
        &self,
        bundle: &Bundle,
        token: &str,
        token_use: TokenUse,
    ) -> Result<Arc<Agent>, Problem> {
        let token = self.verifier.verify_external(token, Presenter::WouldBeAgent).await;
        let agent = token.and_then(|token| self.verifier.as_agent(bundle, &token));
        agent.map_err(|error| token_use.problem(error))
    }
}

/// The one of the `registered` whose name and secret these are. The error is for the server's log.
fn by_secret<'a, T>(
    credentials: &Credentials,
    registered: &'a BTreeMap<String, T>,
    secrets_of: fn(&T) -> &SecretHashes,
) -> Result<(&'a String, &'a T), String> {
    let (name, readings) = match credentials {
        Credentials::Secret { name, secret } => (name, std::slice::from_ref(secret)),
        Credentials::Readings { name, secrets } => (name, secrets.as_slice()),
        _ => return Err("it sent no `authorization: Basic`".into()),
    };
    let Some((name, found)) = registered.get_key_value(name) else {
        // A name and a secret are easily swapped.
        let may_be_secret = name.starts_with("pps_") || name.len() > 32;
        let name = if may_be_secret { "its name".to_owned() } else { quote(name) };
        return Err(format!("{name} is not registered"));
    };
    match secrets_of(found) {
        hashes if readings.iter().any(|secret| hashes.accept(secret)) => Ok((name, found)),
        hashes if hashes.is_empty() => Err(format!("{} has no secret_sha256", quote(name))),
        _ => Err(format!("the secret matches no secret_sha256 of {}", quote(name))),
    }
}

fn require_group<'a>(
    session: &Session,
    mut groups: impl Iterator<Item = &'a String>,
) -> Result<(), Problem> {
    if groups.any(|group| session.user.group_spellings().any(|it| it == composed(group))) {
        return Ok(());
    }
    let detail =
        "You are in none of the groups that the server's [console] settings name for this.";
    Err(ProblemType::Forbidden.because(detail))
}

fn unauthenticated(role: &str, cause: &str) -> Problem {
    tracing::warn!(role, %cause, "credentials were refused");
    OAuthError::InvalidClient.because(format!(
        "This needs the credentials of {role}: `authorization: Basic base64(name:secret)`."
    ))
}
