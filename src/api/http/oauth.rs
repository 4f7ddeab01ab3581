//! The routes for stock OAuth clients: token exchange (RFC 8693), refresh (RFC 6749), introspection
//! (RFC 7662), revocation (RFC 7009), registration (RFC 7591) and metadata (RFC 8414).

use axum::{
    Json,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    ApiState,
    oauth_form::{AUTHORIZATION_CODE, Form, REFRESH_TOKEN, TOKEN_EXCHANGE},
};
use crate::{
    api::{error, request_context::RequestContext},
    config::Config,
    model::{Problem, limits},
};

#[derive(Serialize)]
struct TokenResponse {
    access_token: String,
    issued_token_type: &'static str,
    token_type: &'static str,
    expires_in: i64,
    scope: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    authorization_details: Vec<limits::Detail>,
    delegation_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    refresh_token: Option<String>,
}

#[derive(Serialize)]
struct IntrospectionResponse<T> {
    active: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_type: Option<&'static str>,
    #[serde(flatten)]
    claims: Option<T>,
}

pub async fn token(State(api): ApiState, headers: HeaderMap, body: Bytes) -> Response {
    let service = &api.service;
    let context = RequestContext::new(&api.metrics, "POST /oauth/token", &headers);
    let result = context.run(|mut peer| async move {
        let form = Form::read(&headers, &body, &mut peer.credentials)?;
        let issued = match form.login_grant(&peer.credentials)? {
            Some(grant) => service.logins.redeem(grant).await?,
            None => {
                let parameters = form.exchange()?;
                let agent = service.authenticator.actor(&peer, &parameters.actor_token).await?;
                service.exchanger.exchange(&agent, parameters).await?
            }
        };
        Ok(TokenResponse {
            issued_token_type: issued.token_type,
            token_type: "Bearer",
            expires_in: issued.expires_in(),
            scope: issued.scope(),
            authorization_details: limits::effective(&issued.claims.limits),
            delegation_id: issued.claims.delegation_id,
            access_token: issued.token,
            refresh_token: issued.refresh_token,
        })
    });
    respond(&api.config, result.await)
}

pub async fn introspect(State(api): ApiState, headers: HeaderMap, body: Bytes) -> Response {
    let service = &api.service;
    let context = RequestContext::new(&api.metrics, "POST /oauth/introspect", &headers);
    let result = context.run(|mut peer| async move {
        let token = Form::read(&headers, &body, &mut peer.credentials)?.required("token")?;
        let holder = service.authenticator.token_holder(&peer).await?;
        let claims = service.introspection.introspect(&holder, &token).await?;
        Ok(IntrospectionResponse {
            active: claims.is_some(),
            token_type: claims.is_some().then_some("Bearer"),
            claims: claims.map(|claims| service.introspection.public_claims(&claims)),
        })
    });
    respond(&api.config, result.await)
}

pub async fn revoke(State(api): ApiState, headers: HeaderMap, body: Bytes) -> Response {
    let service = &api.service;
    let context = RequestContext::new(&api.metrics, "POST /oauth/revoke", &headers);
    let result = context.run(|mut peer| async move {
        let form = Form::read(&headers, &body, &mut peer.credentials)?;
        let token = form.required("token")?;
        if !service.logins.revoke(&token, &form.public_client_id(&peer.credentials)?).await? {
            let agent = service.authenticator.agent(&peer).await?;
            service.revocations.revoke_token(&agent, &token).await?;
        }
        Ok(json!({}))
    });
    respond(&api.config, result.await)
}

pub async fn register(State(api): ApiState, headers: HeaderMap, body: Bytes) -> Response {
    let context = RequestContext::new(&api.metrics, "POST /oauth/register", &headers);
    let registered = context.run(|_| async { api.service.consents.clients.register(&body) }).await;
    let mut response = respond(
        &api.config,
        registered.map(|(id, metadata)| {
            // RFC 7591 section 3.2.1: the server may put its own values in place of these.
            let mut client = json!(metadata);
            client["client_id"] = id.into();
            client["client_id_issued_at"] = api.clock.now().seconds().into();
            client["token_endpoint_auth_method"] = "none".into();
            client["grant_types"] = json!([AUTHORIZATION_CODE, REFRESH_TOKEN]);
            client["response_types"] = json!(["code"]);
            client
        }),
    );
    if response.status().is_success() {
        *response.status_mut() = StatusCode::CREATED;
    }
    response
}

pub async fn metadata(State(api): ApiState) -> Json<Value> {
    let config = &api.config;
    let methods = ["client_secret_basic", "client_secret_post"];
    let mut metadata = json!({
        "issuer": config.url,
        "token_endpoint": config.link("/oauth/token"),
        "introspection_endpoint": config.link("/oauth/introspect"),
        "revocation_endpoint": config.link("/oauth/revoke"),
        "jwks_uri": config.link("/.well-known/jwks.json"),
        "grant_types_supported": [TOKEN_EXCHANGE, REFRESH_TOKEN],
        "response_types_supported": [],
        "scopes_supported": api.service.status.scopes(|_| true),
        "authorization_details_types_supported": ["tool_call"],
        "token_endpoint_auth_methods_supported": methods,
        "introspection_endpoint_auth_methods_supported": methods,
        "revocation_endpoint_auth_methods_supported": methods,
    });
    if config.upstreams.is_empty() {
        return Json(metadata);
    }
    let with_public = json!([&methods[..], &["none"]].concat());
    metadata["authorization_endpoint"] = config.link("/oauth/authorize").into();
    metadata["grant_types_supported"] = json!([TOKEN_EXCHANGE, REFRESH_TOKEN, AUTHORIZATION_CODE]);
    metadata["response_types_supported"] = json!(["code"]);
    metadata["code_challenge_methods_supported"] = json!(["S256"]);
    metadata["authorization_response_iss_parameter_supported"] = true.into();
    metadata["token_endpoint_auth_methods_supported"] = with_public.clone();
    metadata["revocation_endpoint_auth_methods_supported"] = with_public;
    let clients = &api.service.consents.clients;
    if clients.takes_registrations() {
        metadata["registration_endpoint"] = config.link("/oauth/register").into();
    }
    if clients.takes_documents() {
        metadata["client_id_metadata_document_supported"] = true.into();
    }
    Json(metadata)
}

/// RFC 6749 section 5.1: no cache may keep any of these.
fn respond(config: &Config, result: Result<impl Serialize, Problem>) -> Response {
    let response = result
        .map_or_else(|problem| error::to_oauth(problem, config), |body| Json(body).into_response());
    ([(header::CACHE_CONTROL, "no-store"), (header::PRAGMA, "no-cache")], response).into_response()
}
