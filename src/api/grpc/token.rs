//! `TokenService`.

use tonic::Request;

use super::{
    Grpc, Reply,
    convert::{duration, tool},
};
use crate::{
    model::limits::effective_json,
    proto::{self, token_service_server::TokenService},
    service::{ExchangeParameters, IssuedToken},
};

#[tonic::async_trait]
impl TokenService for Grpc {
    async fn exchange_token(
        &self,
        request: Request<proto::ExchangeTokenRequest>,
    ) -> Reply<proto::ExchangeTokenResponse> {
        const METHOD: &str = "perpro.v1.TokenService/ExchangeToken";
        self.handle(METHOD, request, |service, peer, message| async move {
            let agent = service.authenticator.actor(&peer, &message.actor_token).await?;
            Ok(to_response(service.exchanger.exchange(&agent, parameters(message)).await?))
        })
        .await
    }

    async fn revoke_token(
        &self,
        request: Request<proto::RevokeTokenRequest>,
    ) -> Reply<proto::RevokeTokenResponse> {
        const METHOD: &str = "perpro.v1.TokenService/RevokeToken";
        self.handle(METHOD, request, |service, peer, message| async move {
            let agent = service.authenticator.agent(&peer).await?;
            service.revocations.revoke_token(&agent, &message.token).await?;
            Ok(proto::RevokeTokenResponse {})
        })
        .await
    }

    async fn list_tools(
        &self,
        request: Request<proto::ListToolsRequest>,
    ) -> Reply<proto::ListToolsResponse> {
        const METHOD: &str = "perpro.v1.TokenService/ListTools";
        self.handle(METHOD, request, |service, peer, message| async move {
            let holder = service.authenticator.token_holder(&peer).await?;
            let tools =
                service.introspection.list_tools(&holder, &message.token, message.declared).await?;
            Ok(proto::ListToolsResponse { tools: tools.iter().map(|it| tool(it)).collect() })
        })
        .await
    }
}

fn parameters(message: proto::ExchangeTokenRequest) -> ExchangeParameters {
    ExchangeParameters {
        subject_token: message.subject_token,
        subject_token_type: message.subject_token_type,
        actor_token: message.actor_token,
        actor_token_type: message.actor_token_type,
        client_id: String::new(),
        audience: message.audience,
        resource: message.resource,
        scope: message.scope,
        requested_token_type: message.requested_token_type,
        authorization_details_json: message.authorization_details_json,
        ttl: duration(message.ttl),
        delegation_id: message.delegation_id,
        refresh_token: message.refresh_token,
        task: message.task,
    }
}

fn to_response(issued: IssuedToken) -> proto::ExchangeTokenResponse {
    proto::ExchangeTokenResponse {
        issued_token_type: issued.token_type.into(),
        token_type: "Bearer".into(),
        expires_in: issued.expires_in().try_into().unwrap_or(i32::MAX),
        scope: issued.scope(),
        authorization_details_json: effective_json(&issued.claims.limits),
        delegation_id: issued.claims.delegation_id,
        access_token: issued.token,
        refresh_token: issued.refresh_token.unwrap_or_default(),
    }
}
