//! What the holder of a token can ask about it: whether it is active, and which tools it reaches.

use std::sync::Arc;

use serde::Serialize;

use super::{
    callers::TokenHolder,
    refusal::TokenUse,
    shared::{Shared, TokenVerifier},
};
use crate::{
    bundle::Bundle,
    clock::Clock,
    identity::{TokenErrorKind, Tokens},
    model::{Agent, Mode, Problem, ProblemType, TokenClaims, Tool, limits::Layer},
};

/// Answers questions about perpro's own tokens.
pub struct Introspection {
    clock: Arc<dyn Clock>,
    tokens: Arc<Tokens>,
    verifier: Arc<TokenVerifier>,
}

impl Introspection {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            clock: Arc::clone(&shared.clock),
            tokens: Arc::clone(&shared.tokens),
            verifier: Arc::clone(&shared.verifier),
        }
    }

    /// The token's claims if it is active. RFC 7662 section 4: only its audience or agent sees
    /// that.
    pub async fn introspect(
        &self,
        holder: &TokenHolder,
        token: &str,
    ) -> Result<Option<Arc<TokenClaims>>, Problem> {
        match self.verifier.active_claims(holder.bundle(), token, self.clock.now()).await {
            Ok(claims) if may_see(holder, &claims) => Ok(Some(claims)),
            Err(error) if error.kind == TokenErrorKind::Unavailable => Err(Problem::unavailable()),
            Ok(_) | Err(_) => Ok(None),
        }
    }

    /// Claims as a token holds them, without perpro's private ones.
    pub fn public_claims(&self, claims: &TokenClaims) -> impl Serialize + use<> {
        self.tokens.public_claims(claims)
    }

    /// The tools of which some call could be allowed. A backend sees only its own, and with
    /// `is_declared` in place of a token it sees all of those.
    pub async fn list_tools(
        &self,
        holder: &TokenHolder,
        token: &str,
        is_declared: bool,
    ) -> Result<Vec<Arc<Tool>>, Problem> {
        if is_declared {
            return declared_tools(holder, token);
        }
        let bundle = holder.bundle();
        let claims = self.verifier.active_claims(bundle, token, self.clock.now()).await;
        let claims = claims.map_err(|error| TokenUse::Call.problem(error))?;
        let agent = match bundle.agents.get(claims.agent()) {
            Some(agent) if may_see(holder, &claims) => agent,
            _ => {
                let detail = "Only a token's agent or audience can list its tools.";
                return Err(ProblemType::Forbidden.because(detail));
            }
        };
        let is_asked_for = |backend: &str| match holder {
            TokenHolder::Backend(it) => it.name == backend,
            TokenHolder::Agent(_) => is_in_audience(bundle, &claims, backend),
        };
        Ok(usable_tools(bundle, &claims, agent, is_asked_for))
    }
}

fn declared_tools(holder: &TokenHolder, token: &str) -> Result<Vec<Arc<Tool>>, Problem> {
    let TokenHolder::Backend(backend) = holder else {
        let detail = "Only a backend can list its declared tools.";
        return Err(ProblemType::Forbidden.because(detail));
    };
    // A backend may take a listing as proof that the token is good.
    if !token.is_empty() {
        return Err(ProblemType::InvalidRequest.because("Send token or declared, not both."));
    }
    let bundle = backend.bundle();
    let own = bundle.tools().filter(|tool| tool.backend == backend.name);
    Ok(own.filter_map(|tool| bundle.tool(&tool.id)).cloned().collect())
}

/// The tools of these backends of which some call could be allowed, by backend and name.
pub(super) fn usable_tools(
    bundle: &Bundle,
    claims: &TokenClaims,
    agent: &Agent,
    has_backend: impl Fn(&str) -> bool,
) -> Vec<Arc<Tool>> {
    let usable = bundle
        .tools()
        .filter(|tool| has_backend(&tool.backend) && is_usable(bundle, claims, agent, tool));
    usable.filter_map(|tool| bundle.tool(&tool.id)).cloned().collect()
}

pub(super) fn is_usable(bundle: &Bundle, claims: &TokenClaims, agent: &Agent, tool: &Tool) -> bool {
    let is_observed =
        bundle.backends().get(&tool.backend).is_some_and(|it| it.mode == Mode::Observe);
    claims.scopes.contains(&tool.scope)
        && claims.limits.iter().all(|layer| allows_some_call(layer, tool))
        && agent.reaches(tool)
        && (is_observed || bundle.could_allow(Some(&claims.user), agent, tool))
}

fn may_see(holder: &TokenHolder, claims: &TokenClaims) -> bool {
    match holder {
        TokenHolder::Backend(backend) => is_in_audience(backend.bundle(), claims, &backend.name),
        TokenHolder::Agent(agent) => claims.agent() == agent.name,
    }
}

fn is_in_audience(bundle: &Bundle, claims: &TokenClaims, backend: &str) -> bool {
    let mut backends = claims.audience.iter().filter_map(|audience| bundle.audience(audience));
    backends.any(|found| found.name == backend)
}

fn allows_some_call(layer: &Layer, tool: &Tool) -> bool {
    layer.lists(&tool.id) && layer.details_for(&tool.id).all(|detail| detail.max_calls != Some(0))
}
