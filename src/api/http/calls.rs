//! `AuthorizationService` in plain JSON, for backends without gRPC. Fields have the messages'
//! names.

use axum::{
    Extension,
    body::Bytes,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{ApiState, answer, fields::Fields};
use crate::{
    api::{Api, convert::invalid, error},
    config::Config,
    model::{Backend, Problem},
    rules::{decision::Decision, idempotency::Outcome},
    service::{Authorized, Caller, Report, ToolCall},
};

const AUTHORIZE_FIELDS: [&str; 9] = [
    "token",
    "tool",
    "arguments",
    "arguments_json",
    "idempotency_key",
    "entities",
    "entities_json",
    "attempt_id",
    "tool_call_id",
];
const COMPLETE_FIELDS: [&str; 4] = ["attempt_id", "outcome", "result", "result_json"];

pub async fn authorize(State(api): ApiState, headers: HeaderMap, body: Bytes) -> Response {
    let api = &*api;
    let mut room = None;
    let reserved = &mut room;
    let response = handle(api, "POST /v1/authorize", &headers, |backend| async move {
        let fields = Fields::read(&body, &AUTHORIZE_FIELDS)?;
        let call = ToolCall {
            token: fields.text("token")?,
            tool: fields.text("tool")?,
            arguments_json: fields.json("arguments")?,
            idempotency_key: fields.text("idempotency_key")?,
            entities_json: fields.json("entities")?,
            attempt_id: fields.text("attempt_id")?,
            tool_call_id: fields.text("tool_call_id")?,
            return_arguments: true,
            relayed: None,
        };
        let mut authorized = api.service.authorizer.authorize(&backend, &call).await?;
        *reserved = authorized.reply_room.take();
        Ok(to_reply(authorized, &api.config))
    })
    .await;
    (room.map(Extension), response).into_response()
}

pub async fn complete(State(api): ApiState, headers: HeaderMap, body: Bytes) -> Response {
    let api = &*api;
    handle(api, "POST /v1/complete", &headers, |backend| async move {
        let fields = Fields::read(&body, &COMPLETE_FIELDS)?;
        let report = Report {
            outcome: outcome(&fields.text("outcome")?)?,
            attempt_id: fields.text("attempt_id")?,
            result_json: fields.json("result")?,
        };
        let receipt = api.service.attempts.complete(&backend, report).await?;
        let mut reply = json!({});
        if let Some(problem) = receipt.problem {
            reply["problem"] = error::to_json(problem, &api.config);
        }
        if receipt.is_unknown {
            reply["outcome_unknown"] = true.into();
        }
        Ok(reply)
    })
    .await
}

pub async fn extend(State(api): ApiState, headers: HeaderMap, body: Bytes) -> Response {
    let api = &*api;
    handle(api, "POST /v1/extend", &headers, |backend| async move {
        let attempt_id = Fields::read(&body, &["attempt_id"])?.text("attempt_id")?;
        let lease_end = api.service.attempts.extend(&backend, attempt_id).await?;
        Ok(json!({ "lease_expire_time": lease_end.to_string() }))
    })
    .await
}

/// Authenticates the backend, so that no stranger's body is parsed, and runs the route's work.
async fn handle<Work: Future<Output = Result<Value, Problem>>>(
    api: &Api,
    method: &'static str,
    headers: &HeaderMap,
    work: impl FnOnce(Caller<Backend>) -> Work,
) -> Response {
    answer(api, method, headers, |peer| async move {
        let backend = api.service.authenticator.backend(&peer)?;
        work(backend).await
    })
    .await
}

fn outcome(given: &str) -> Result<Outcome, Problem> {
    let all = [Outcome::Succeeded, Outcome::Failed, Outcome::NotExecuted, Outcome::Unknown];
    let found = all.into_iter().find(|outcome| enum_name("OUTCOME", outcome.name()) == given);
    let detail = "outcome must be OUTCOME_SUCCEEDED, OUTCOME_FAILED, OUTCOME_NOT_EXECUTED or \
                  OUTCOME_UNKNOWN.";
    found.ok_or_else(|| invalid(detail))
}

fn to_reply(authorized: Authorized, config: &Config) -> Value {
    let Authorized { decision, decision_id, claims, arguments_json, result_problem, .. } =
        authorized;
    let mut reply = json!({
        "decision": enum_name("DECISION", decision.name()),
        "decision_id": decision_id,
    });
    if let Some(claims) = claims {
        reply["user"] = json!(claims.user.id);
        reply["agent"] = json!(claims.agent());
        reply["delegation_id"] = json!(claims.delegation_id);
    }
    if let Some(problem) = decision.problem() {
        reply["problem"] = error::to_json(problem.logged_as(&decision_id), config);
    }
    if let Some(problem) = result_problem {
        reply["result_problem"] = error::to_json(problem, config);
    }
    if let Some(arguments_json) = arguments_json {
        reply["arguments_json"] = arguments_json.into();
    }
    match decision {
        Decision::Allow(Some(lease)) => {
            reply["attempt_id"] = json!(lease.attempt_id);
            reply["lease_expire_time"] = json!(lease.end.to_string());
        }
        Decision::Replay { outcome, result, .. } => {
            reply["outcome"] = json!(enum_name("OUTCOME", outcome.name()));
            reply["result_json"] = result.unwrap_or_default().into();
        }
        Decision::OutcomeUnknown { attempt_id } => reply["attempt_id"] = json!(attempt_id),
        _ => {}
    }
    reply
}

fn enum_name(kind: &str, name: &str) -> String {
    format!("{kind}_{}", name.to_uppercase().replace('-', "_"))
}
