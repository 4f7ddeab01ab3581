//! `ListTools` in plain JSON.

use axum::{body::Bytes, extract::State, http::HeaderMap, response::Response};
use serde_json::{Value, json};

use super::{ApiState, answer, fields::Fields};
use crate::{api::convert, proto};

pub async fn list(State(api): ApiState, headers: HeaderMap, body: Bytes) -> Response {
    let service = &api.service;
    answer(&api, "POST /v1/tools", &headers, |peer| async move {
        let holder = service.authenticator.token_holder(&peer).await?;
        let fields = Fields::read(&body, &["token", "declared"])?;
        let token = fields.text("token")?;
        let is_declared = fields.flag("declared")?;
        let tools = service.introspection.list_tools(&holder, &token, is_declared).await?;
        let tools: Vec<Value> = tools.iter().map(|it| to_json(convert::tool(it))).collect();
        Ok(json!({ "tools": tools }))
    })
    .await
}

/// The pattern names every field, so that one that the message gains cannot be forgotten here.
fn to_json(tool: proto::Tool) -> Value {
    let proto::Tool { backend, name, description, input_schema_json, output_schema_json, risk } =
        tool;
    json!({
        "backend": backend,
        "name": name,
        "description": description,
        "input_schema_json": input_schema_json,
        "output_schema_json": output_schema_json,
        "risk": risk,
    })
}
