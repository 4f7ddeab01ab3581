//! `ApprovalService` in plain JSON.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header::WWW_AUTHENTICATE},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};

use super::{
    ApiState, answer,
    fields::{Fields, query},
};
use crate::{
    api::{
        Api, approvals,
        convert::{self, invalid},
    },
    model::Problem,
    proto,
    service::shared::MAX_WAIT,
};

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/v1/approvals", get(list))
        .route("/v1/approvals/{id}/decide", post(decide))
        .route("/v1/approvals/{id}/end-standing", post(end_standing))
        .route_layer(map_response(ask_for_token))
        // An agent may read its own, with its secret.
        .route("/v1/approvals/{id}", get(show))
}

/// A person has no secret to send, so a 401 must not ask for one.
async fn ask_for_token(mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Bearer realm=\"perpro\"");
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

async fn show(
    State(api): ApiState,
    Path(id): Path<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let api = &*api;
    let mut room = None;
    let reserved = &mut room;
    let response = answer(api, "GET /v1/approvals/{id}", &headers, |peer| async move {
        let reader = api.service.authenticator.approval_reader(&peer).await?;
        let wait = query(&uri, &["wait"])?.get("wait").map(|it| wait(it)).transpose()?;
        let wait = wait.and_then(|wait| wait.try_into().ok());
        let request = proto::GetApprovalRequest { approval_id: id, wait };
        let approval = approvals::get(api, &reader, request, reserved).await?;
        Ok(json!({ "approval": to_json(approval) }))
    })
    .await;
    (room.map(Extension), response).into_response()
}

async fn list(State(api): ApiState, uri: Uri, headers: HeaderMap) -> Response {
    let api = &*api;
    answer(api, "GET /v1/approvals", &headers, |peer| async move {
        let person = api.service.authenticator.person(&peer).await?;
        let mut query = query(&uri, &["page_size", "page_token"])?;
        let page_size = query.get("page_size").map_or(Ok(0), |size| size.parse());
        let request = proto::ListApprovalsRequest {
            page_size: page_size.map_err(|_| invalid("page_size must be a whole number."))?,
            page_token: query.remove("page_token").unwrap_or_default(),
        };
        let page = approvals::list(api, &person, request).await?;
        let approvals: Vec<Value> = page.approvals.into_iter().map(to_json).collect();
        Ok(json!({ "approvals": approvals, "next_page_token": page.next_page_token }))
    })
    .await
}

async fn decide(
    State(api): ApiState,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let api = &*api;
    answer(api, "POST /v1/approvals/{id}/decide", &headers, |peer| async move {
        let person = api.service.authenticator.person(&peer).await?;
        let fields = Fields::read(&body, &["verdict", "comment", "standing"])?;
        let request = proto::DecideApprovalRequest {
            approval_id: id,
            verdict: verdict(&fields.text("verdict")?)?.into(),
            comment: fields.text("comment")?,
            standing: fields.flag("standing")?,
        };
        let approval = approvals::decide(api, &person, request).await?;
        Ok(json!({ "approval": to_json(approval) }))
    })
    .await
}

async fn end_standing(
    State(api): ApiState,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Response {
    let service = &api.service;
    answer(&api, "POST /v1/approvals/{id}/end-standing", &headers, |peer| async move {
        let person = service.authenticator.person(&peer).await?;
        service.standing_approvals.end(&person, &id).await?;
        Ok(json!({}))
    })
    .await
}

/// As over gRPC, a longer wait than can be granted is no error.
fn wait(seconds: &str) -> Result<Duration, Problem> {
    match seconds.parse::<f64>() {
        Ok(seconds @ 0.0..) => Ok(Duration::from_secs_f64(seconds.min(MAX_WAIT.as_secs_f64()))),
        _ => Err(invalid("wait must be a number of seconds, such as 30 or 0.5.")),
    }
}

fn verdict(given: &str) -> Result<proto::Verdict, Problem> {
    let verdict = proto::Verdict::from_str_name(given);
    verdict
        .filter(|verdict| *verdict != proto::Verdict::Unspecified)
        .ok_or_else(|| invalid("verdict must be VERDICT_APPROVE or VERDICT_REJECT."))
}

/// The patterns name every field, so that one that a message gains cannot be forgotten here.
fn to_json(approval: proto::Approval) -> Value {
    let state = approval.state().as_str_name();
    let proto::Approval {
        id,
        state: _,
        user,
        agent,
        tool,
        summary,
        arguments_json,
        reasons,
        decider,
        comment,
        expire_time,
        actors,
        risk,
        earlier_calls,
        approvers_needed,
        approved_by,
        standing_end_time,
    } = approval;
    let time = |timestamp| convert::time(timestamp).map(|time| time.to_string());
    let mut approval = json!({
        "id": id,
        "state": state,
        "user": user,
        "agent": agent,
        "tool": tool,
        "summary": summary,
        "arguments_json": arguments_json,
        "reasons": reasons,
        "decider": decider,
        "comment": comment,
        "expire_time": time(expire_time),
        "actors": actors,
        "risk": risk,
        "approvers_needed": approvers_needed,
        "approved_by": approved_by,
    });
    if let Some(end) = time(standing_end_time) {
        approval["standing_end_time"] = end.into();
    }
    if let Some(earlier) = earlier_calls {
        let proto::EarlierCalls { last_time, count, succeeded, running, description } = earlier;
        approval["earlier_calls"] = json!({
            "last_time": time(last_time),
            "count": count,
            "succeeded": succeeded,
            "running": running,
            "description": description,
        });
    }
    approval
}
