//! `AuthorizationService`.

use axum::http::HeaderMap;
use tonic::Request;

use super::{
    Grpc, Reply,
    convert::{outcome, timestamp},
    sized, with_room,
};
use crate::{
    api::{Api, error, request_context::RequestContext},
    config::Config,
    proto::{self, authorization_service_server::AuthorizationService},
    rules::{decision::Decision, idempotency::Outcome},
    service::{Authorized, Report, ToolCall},
};

impl Grpc {
    /// `Authorize`, apart from its trait, which would box and copy this large future.
    pub(super) async fn decide(
        &self,
        headers: &HeaderMap,
        call: &ToolCall,
    ) -> Reply<proto::AuthorizeResponse> {
        const METHOD: &str = "perpro.v1.AuthorizationService/Authorize";
        let Api { service, config, metrics, .. } = &*self.0;
        let authorized = RequestContext::new(metrics, METHOD, headers)
            .run(|peer| async move {
                let backend = service.authenticator.backend(&peer)?;
                service.authorizer.authorize(&backend, call).await
            })
            .await;
        let mut authorized = authorized.map_err(|problem| error::to_status(problem, config))?;
        let room = authorized.reply_room.take();
        with_room(Ok(sized(to_response(authorized, config))), room)
    }
}

#[tonic::async_trait]
impl AuthorizationService for Grpc {
    async fn authorize(
        &self,
        request: Request<proto::AuthorizeRequest>,
    ) -> Reply<proto::AuthorizeResponse> {
        let (metadata, _, message) = request.into_parts();
        self.decide(&metadata.into_headers(), &tool_call(message)).await
    }

    async fn complete_attempt(
        &self,
        request: Request<proto::CompleteAttemptRequest>,
    ) -> Reply<proto::CompleteAttemptResponse> {
        const METHOD: &str = "perpro.v1.AuthorizationService/CompleteAttempt";
        self.handle(METHOD, request, |service, peer, message| async move {
            let backend = service.authenticator.backend(&peer)?;
            let report = Report {
                outcome: outcome(message.outcome)?,
                attempt_id: message.attempt_id,
                result_json: message.result_json,
            };
            let receipt = service.attempts.complete(&backend, report).await?;
            Ok(proto::CompleteAttemptResponse {
                outcome_unknown: receipt.is_unknown,
                problem: receipt.problem.map(|problem| error::to_proto(problem, &self.0.config)),
            })
        })
        .await
    }

    async fn extend_attempt(
        &self,
        request: Request<proto::ExtendAttemptRequest>,
    ) -> Reply<proto::ExtendAttemptResponse> {
        const METHOD: &str = "perpro.v1.AuthorizationService/ExtendAttempt";
        self.handle(METHOD, request, |service, peer, message| async move {
            let backend = service.authenticator.backend(&peer)?;
            let lease_end = service.attempts.extend(&backend, message.attempt_id).await?;
            Ok(proto::ExtendAttemptResponse { lease_expire_time: timestamp(lease_end) })
        })
        .await
    }
}

pub(super) fn tool_call(message: proto::AuthorizeRequest) -> ToolCall {
    ToolCall {
        token: message.token,
        tool: message.tool,
        arguments_json: message.arguments_json,
        idempotency_key: message.idempotency_key,
        entities_json: message.entities_json,
        attempt_id: message.attempt_id,
        tool_call_id: message.tool_call_id,
        return_arguments: message.return_arguments,
        relayed: None,
    }
}

fn to_response(
    Authorized { decision, decision_id, claims, arguments_json, result_problem, .. }: Authorized,
    config: &Config,
) -> proto::AuthorizeResponse {
    let problem =
        decision.problem().map(|problem| error::to_proto(problem.logged_as(&decision_id), config));
    let arguments_json = arguments_json.unwrap_or_default();
    let mut response =
        proto::AuthorizeResponse { decision_id, problem, arguments_json, ..Default::default() };
    if let Some(claims) = claims {
        response.user = claims.user.id.clone();
        response.agent = claims.agent().to_owned();
        response.delegation_id = claims.delegation_id.clone();
    }
    let decision = match decision {
        Decision::Allow(lease) => {
            if let Some(lease) = lease {
                response.attempt_id = lease.attempt_id;
                response.lease_expire_time = timestamp(lease.end);
            }
            proto::Decision::Allow
        }
        Decision::Replay { outcome, result, .. } => {
            response.set_outcome(if outcome == Outcome::Succeeded {
                proto::Outcome::Succeeded
            } else {
                proto::Outcome::Failed
            });
            response.result_json = result.unwrap_or_default();
            response.result_problem = result_problem.map(|it| error::to_proto(it, config));
            proto::Decision::Replay
        }
        Decision::OutcomeUnknown { attempt_id } => {
            response.attempt_id = attempt_id;
            proto::Decision::OutcomeUnknown
        }
        Decision::Deny(_) => proto::Decision::Deny,
        Decision::InProgress(_) => proto::Decision::InProgress,
        Decision::ApprovalRequired(_) => proto::Decision::ApprovalRequired,
    };
    response.set_decision(decision);
    response
}
