//! RFC 8693 token exchange, in which everything only narrows.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    exposure::ExposingCall,
    limits,
    revocation::{self, Revocation, Subject, Target, agent_for_user},
    spending::Usage,
};
use crate::model::{
    Agent, Backend, Duration, Labels, OAuthError, OFFLINE_ACCESS, Problem, RefusalReason, Time,
    TokenClaims, User, is_default,
    limits::{Detail, Layer},
    text::{quote, quote_all},
};

const MAX_ACTORS: usize = 5;
/// A token lists those it came from, so a chain of exchanges needs an end.
const MAX_PARENTS: usize = 32;

/// One user's consent for one task. Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delegation {
    pub id: String,
    pub user: String,
    pub agent: String,
    pub scopes: BTreeSet<String>,
    pub backends: BTreeSet<String>,
    pub limits: Vec<Layer>,
    pub created: Time,
    pub ends: Time,
    /// What the runtime called it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: String,
    /// Whether it has a refresh token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_offline: bool,
    /// Whether it is the one that logins of MCP clients share.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_of_logins: bool,
    /// Engines keep these apart, as the only parts that change.
    #[serde(skip)]
    pub exposure: Labels,
    #[serde(skip)]
    pub exposed_by: Vec<ExposingCall>,
}

impl Delegation {
    /// The totals that the user set. What sub-agents spend is in them.
    pub fn usages(&self) -> Vec<Usage> {
        limits::usages(&self.id, &self.agent, &self.limits)
    }

    /// Everything whose revocation ends it.
    pub fn subjects(&self) -> [Subject; 4] {
        [
            Target::Delegation.named(&self.id),
            Target::User.named(&self.user),
            Target::Agent.named(&self.agent),
            agent_for_user(&self.agent, &self.user),
        ]
    }
}

/// What a refresh token stands for: the user's token, as it was when the delegation began.
/// Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OfflineGrant {
    /// Of the refresh token, which is not stored.
    pub hash: String,
    pub delegation_id: String,
    pub agent: String,
    pub user: Arc<User>,
    /// The name of the `[issuers.NAME]` that vouched for the user.
    pub issuer: String,
    pub allowed_actors: Option<BTreeSet<String>>,
    /// As it was first asked for.
    pub audience: Vec<String>,
    /// When the delegation does.
    pub ends: Time,
}

impl OfflineGrant {
    /// A subject token that renews the delegation, for as long as the agent may work offline.
    pub fn into_subject(self, delegation: Delegation, offline_ttl: Duration) -> SubjectToken {
        let ends = delegation.ends.min(delegation.created + offline_ttl);
        let token = UserToken {
            user: self.user,
            issuer: self.issuer,
            scopes: delegation.scopes.clone(),
            issued: delegation.created,
            expires: ends,
            allowed_actors: self.allowed_actors,
        };
        SubjectToken::User { token, renews: Some(Box::new(Delegation { ends, ..delegation })) }
    }
}

/// A user's groups, for tokens that hold only their hash.
#[derive(Debug)]
pub struct KeptGroups {
    pub hash: String,
    pub groups: BTreeSet<String>,
    /// When the last of those tokens does.
    pub expires: Time,
}

impl KeptGroups {
    /// `None` if the user has none.
    pub fn of(claims: &TokenClaims) -> Option<Self> {
        let user = &claims.user;
        (!user.groups.is_empty()).then(|| Self {
            hash: user.groups_hash(),
            groups: user.groups.clone(),
            expires: claims.expires,
        })
    }
}

/// What a verified token from an issuer says of its user.
pub struct UserToken {
    pub user: Arc<User>,
    /// The name of its `[issuers.NAME]`.
    pub issuer: String,
    pub scopes: BTreeSet<String>,
    /// The start of time where the token has no `iat`.
    pub issued: Time,
    pub expires: Time,
    /// The agents that `may_act` names.
    pub allowed_actors: Option<BTreeSet<String>>,
}

/// The token that an exchange starts from.
pub enum SubjectToken {
    /// A user's token. It starts a delegation, or renews this one.
    User { token: UserToken, renews: Option<Box<Delegation>> },
    /// One of perpro's own, with the backends that its audience stands for.
    Own { parent: Arc<TokenClaims>, backends: BTreeSet<String> },
}

impl SubjectToken {
    pub fn user(&self) -> &User {
        match self {
            Self::User { token, .. } => &token.user,
            Self::Own { parent, .. } => &parent.user,
        }
    }

    /// The agent that the token was issued to, if it is one of perpro's.
    pub fn holder(&self) -> Option<&str> {
        match self {
            Self::User { .. } => None,
            Self::Own { parent, .. } => Some(parent.agent()),
        }
    }
}

/// One entry of a token's audience.
pub struct Audience<'a> {
    /// The backend's name, or its URI as the bundle spells it.
    pub given: String,
    pub backend: &'a Backend,
}

/// What an agent asks for in an exchange. `None` asks for all that can be granted.
pub struct ExchangeRequest<'a> {
    pub agent: &'a Agent,
    pub audience: Vec<Audience<'a>>,
    pub scopes: Option<BTreeSet<String>>,
    pub details: Option<Vec<Detail>>,
    pub ttl: Option<Duration>,
    pub token_id: String,
    pub fresh_delegation_id: String,
    /// For a delegation that it starts: its name, and how long it lasts if it is an offline one.
    pub task: String,
    pub offline_ttl: Option<Duration>,
}

impl ExchangeRequest<'_> {
    fn delegation_ttl(&self) -> Duration {
        self.offline_ttl.unwrap_or(self.agent.delegation_ttl)
    }
}

/// Something that a new token rests on, and that must not have been revoked.
pub struct Dependency {
    pub subject: Subject,
    /// When the token or delegation that names it was issued.
    pub since: Time,
}

impl Dependency {
    /// The first of the revocations that ends one of these.
    pub fn first_ended<'a>(all: &[Self], revocations: &'a [Revocation]) -> Option<&'a Revocation> {
        revocations.iter().find(|revocation| {
            all.iter().any(|it| it.subject == revocation.subject && revocation.ends(it.since))
        })
    }
}

/// What an exchange grants.
pub struct Narrowed {
    pub claims: TokenClaims,
    /// The delegation that it starts, if it starts one.
    pub starts: Option<Delegation>,
    pub dependencies: Vec<Dependency>,
}

/// Grants what is asked for, if the subject token holds all of it.
pub fn narrow(
    subject_token: &SubjectToken,
    request: ExchangeRequest<'_>,
    now: Time,
) -> Result<Narrowed, Problem> {
    let agent = request.agent;
    let ends = now + request.delegation_ttl();
    let Widest { mut claims, backends, dependencies } = match subject_token {
        SubjectToken::User { token, renews } => {
            widest_of_user(token, renews.as_deref(), &request, now)?
        }
        SubjectToken::Own { parent, backends } => widest_of_own(parent, backends, &request, now),
    };
    add_actor(&mut claims, agent)?;

    let is_held = |name: &String| backends.is_none_or(|held| held.contains(name));
    if let Some(beyond) = request.audience.iter().find(|it| !is_held(&it.backend.name)) {
        let detail =
            format!("{} is not within the audience that was granted.", quote(&beyond.given));
        return Err(OAuthError::InvalidTarget.because(detail));
    }
    claims.audience = request.audience.iter().map(|it| it.given.clone()).collect();
    claims.scopes = narrow_scopes(&claims.scopes, &request)?;
    claims.limits = limits::narrow(&claims.limits, request.details, claims.actors.len())
        .map_err(|why| invalid_details(why).with_reason(RefusalReason::NotPermitted))?;

    let lifetime = request.ttl.map_or(agent.token_ttl, |ttl| ttl.min(agent.token_ttl));
    claims.expires = Time::from_seconds(claims.expires.min(now + lifetime).seconds());
    if claims.expires <= now {
        let reason = match subject_token {
            SubjectToken::User { token, renews: Some(delegation) }
                if delegation.ends <= token.expires =>
            {
                RefusalReason::DelegationEnded
            }
            _ => RefusalReason::SubjectTokenExpired,
        };
        return Err(reason.because("The subject token or its delegation is at its end."));
    }

    let starts = match subject_token {
        SubjectToken::User { renews: None, .. } => Some(Delegation {
            id: claims.delegation_id.clone(),
            user: claims.user.id.clone(),
            agent: agent.name.clone(),
            scopes: claims.scopes.clone(),
            backends: request.audience.iter().map(|it| it.backend.name.clone()).collect(),
            limits: claims.limits.clone(),
            created: now,
            ends,
            task: request.task,
            is_offline: request.offline_ttl.is_some(),
            is_of_logins: false,
            exposed_by: Vec::new(),
            exposure: Labels::default(),
        }),
        _ => None,
    };
    Ok(Narrowed { claims, starts, dependencies })
}

/// The most that a subject token can give.
struct Widest<'a> {
    claims: TokenClaims,
    /// The backends that it is confined to, if it is.
    backends: Option<&'a BTreeSet<String>>,
    dependencies: Vec<Dependency>,
}

fn widest_of_own<'a>(
    parent: &TokenClaims,
    backends: &'a BTreeSet<String>,
    request: &ExchangeRequest<'_>,
    now: Time,
) -> Widest<'a> {
    let mut claims =
        TokenClaims { token_id: request.token_id.clone(), issued: now, ..parent.clone() };
    claims.parent_ids.push(parent.token_id.clone());
    let subjects = revocation::subjects(parent).into_iter();
    let dependencies = subjects.map(|subject| Dependency { subject, since: parent.issued });
    Widest { claims, backends: Some(backends), dependencies: dependencies.collect() }
}

fn widest_of_user<'a>(
    token: &UserToken,
    renews: Option<&'a Delegation>,
    request: &ExchangeRequest<'_>,
    now: Time,
) -> Result<Widest<'a>, Problem> {
    let user = Target::User.named(&token.user.id);
    let agent = agent_for_user(&request.agent.name, &token.user.id);
    let mut dependencies =
        Vec::from([user, agent].map(|subject| Dependency { subject, since: token.issued }));
    let mut claims = TokenClaims {
        token_id: request.token_id.clone(),
        parent_ids: Vec::new(),
        delegation_id: request.fresh_delegation_id.clone(),
        user: Arc::clone(&token.user),
        actors: vec![request.agent.name.clone()],
        allowed_actors: token.allowed_actors.clone(),
        audience: Vec::new(),
        scopes: token.scopes.clone(),
        limits: Vec::new(),
        issued: now,
        expires: token.expires.min(now + request.delegation_ttl()),
    };
    let Some(delegation) = renews else {
        return Ok(Widest { claims, backends: None, dependencies });
    };
    let is_own = delegation.user == token.user.id && delegation.agent == request.agent.name;
    // Each login extends the shared one, but a limit's meter and a user's stop of a sub-agent
    // expire by the end that it had when they were written.
    if !is_own || delegation.is_of_logins {
        return Err(unknown_delegation());
    }
    if delegation.ends <= now {
        let detail = "The delegation has ended. Start a new one, without delegation_id.";
        return Err(RefusalReason::DelegationEnded.because(detail));
    }
    claims.delegation_id = delegation.id.clone();
    claims.scopes.retain(|scope| delegation.scopes.contains(scope));
    claims.limits = delegation.limits.clone();
    claims.expires = token.expires.min(delegation.ends);
    for subject in delegation.subjects() {
        dependencies.push(Dependency { subject, since: delegation.created });
    }
    Ok(Widest { claims, backends: Some(&delegation.backends), dependencies })
}

/// Makes `agent` the one that acts now.
fn add_actor(claims: &mut TokenClaims, agent: &Agent) -> Result<(), Problem> {
    if claims.allowed_actors.as_ref().is_some_and(|allowed| !allowed.contains(&agent.name)) {
        let detail = "The user's token names another actor in may_act.";
        return Err(RefusalReason::NotPermitted.because(detail));
    }
    if claims.agent() != agent.name {
        claims.actors.push(agent.name.clone());
    }
    if claims.actors.len() > MAX_ACTORS || claims.parent_ids.len() > MAX_PARENTS {
        let detail =
            format!("A chain holds at most {MAX_ACTORS} agents and {MAX_PARENTS} exchanges.");
        return Err(RefusalReason::NotPermitted.because(detail));
    }
    Ok(())
}

fn narrow_scopes(
    held: &BTreeSet<String>,
    request: &ExchangeRequest<'_>,
) -> Result<BTreeSet<String>, Problem> {
    let is_used =
        |scope: &&String| request.audience.iter().any(|it| it.backend.scopes.contains(*scope));
    let usable: BTreeSet<&String> = request.agent.scopes.iter().filter(is_used).collect();
    let common: BTreeSet<String> =
        held.iter().filter(|scope| usable.contains(scope)).cloned().collect();
    let asked = request.scopes.as_ref().unwrap_or(&common);
    let beyond = match asked.difference(&common).next() {
        None if !asked.is_empty() => return Ok(asked.clone()),
        None => "No scope".to_owned(),
        Some(scope) if scope == OFFLINE_ACCESS => {
            let detail =
                "The scope \"offline_access\" is only for an agent that has an offline_ttl.";
            return Err(OAuthError::InvalidScope.because(detail));
        }
        Some(scope) => format!("The scope {} is more than what", quote(scope)),
    };
    Err(OAuthError::InvalidScope.because(format!(
        "{beyond} can be granted: the subject holds {}, and this agent can use {} with this \
         audience.",
        quote_all(held),
        quote_all(usable),
    )))
}

pub fn invalid_details(why: String) -> Problem {
    OAuthError::InvalidAuthorizationDetails.because(format!("authorization_details: {why}."))
}

/// One answer for a delegation that is missing or someone else's.
pub fn unknown_delegation() -> Problem {
    RefusalReason::DelegationEnded
        .because("This user and agent have no delegation with that delegation_id.")
}
