//! Results and tool definitions, in the form that each era wants.

use std::collections::BTreeMap;

use serde_json::{Value, json, value::RawValue};

use super::{Era, LEGACY_VERSIONS, implementation, object, one_line, supported_versions};
use crate::{
    json::Json,
    model::{SecretHashes, Tool},
};

type RawMembers<'a> = BTreeMap<String, &'a RawValue>;

/// What a tool gave: a JSON object in one line, with `content` and without `resultType`.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub json: String,
    pub is_error: bool,
}

impl ToolResult {
    /// Reads an upstream's result. The error says why it is not the call's final one.
    pub fn read(text: &str) -> Result<Self, &'static str> {
        let mut members: RawMembers<'_> =
            serde_json::from_str(text).map_err(|_| "its result is no object")?;
        // 2026-07-28: a result of an earlier revision, which has no type, is complete.
        if members.remove("resultType").is_some_and(|kind| kind.get() != r#""complete""#) {
            return Err("it asked for input, which the gateway does not pass on");
        }
        let value = |name: &str| members.get(name).map(|value| value.get());
        let is_error = match value("isError") {
            None | Some("false" | "null") => false,
            Some("true") => true,
            Some(_) => return Err("its isError is neither true nor false"),
        };
        let content = match (value("content"), value("structuredContent")) {
            (Some(content), _) if content.starts_with('[') => None,
            (None, Some(_)) => Some(("content", "[]")),
            _ => return Err("its result has no content"),
        };
        let members = members.iter().map(|(name, value)| (name.as_str(), value.get()));
        let members: Vec<_> = members.chain(content).collect();
        Ok(Self { json: one_line(object(&members)), is_error })
    }

    /// One text block. It has no `structuredContent`, which clients would show in its place.
    pub fn of_text(text: &str, is_error: bool) -> Self {
        let result = json!({ "content": [{ "type": "text", "text": text }], "isError": is_error });
        Self { json: result.to_string(), is_error }
    }

    /// A stored result, which an operator or a backend may have written in any form.
    pub fn of_stored(text: &str, is_error: bool) -> Self {
        let read = Self::read(text).ok().filter(|result| result.is_error == is_error);
        read.unwrap_or_else(|| match (text, is_error) {
            ("", false) => Self::of_text("The call succeeded. Its result is not known.", false),
            ("", true) => Self::of_text("The call failed.", true),
            _ => Self::of_text(text, is_error),
        })
    }
}

/// The response to the request `id`. `result` is an object with at least one member, or is `{}`.
pub fn response(era: Era, id: &str, result: &str) -> String {
    let members = result.strip_prefix('{').unwrap_or("}");
    let kind = match (era, members) {
        (Era::Legacy, _) => "",
        (Era::Modern, "}") => r#""resultType":"complete""#,
        (Era::Modern, _) => r#""resultType":"complete","#,
    };
    [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":{"#, kind, members, "}"].concat()
}

/// Lifecycle, Version Negotiation: the client's version if it is supported, or else the newest.
pub fn initialized(asked: Option<&str>) -> Value {
    let version = asked.filter(|it| LEGACY_VERSIONS.contains(it)).unwrap_or(LEGACY_VERSIONS[0]);
    json!({
        "protocolVersion": version,
        "capabilities": { "tools": {} },
        "serverInfo": implementation(),
    })
}

pub fn discovered() -> Value {
    cacheable(json!({ "supportedVersions": supported_versions(), "capabilities": { "tools": {} } }))
}

/// The result of `tools/list`, with each tool under the name that clients call it by.
pub fn listed<'a>(era: Era, tools: impl Iterator<Item = (&'a str, &'a Tool)>) -> Value {
    let result =
        json!({ "tools": Value::from_iter(tools.map(|(name, tool)| definition(era, name, tool))) });
    if era == Era::Modern { cacheable(result) } else { result }
}

/// Caching: what a token reaches is its own, and can change with any reload.
fn cacheable(mut result: Value) -> Value {
    const TTL_MS: u32 = 10_000;
    result["ttlMs"] = TTL_MS.into();
    result["cacheScope"] = "private".into();
    result["_meta"] = json!({ "io.modelcontextprotocol/serverInfo": implementation() });
    result
}

fn definition(era: Era, name: &str, tool: &Tool) -> Value {
    let mut input = tool.input.source().as_object().cloned().unwrap_or_default();
    input.insert("type".into(), "object".into());
    let mut definition =
        json!({ "name": name, "description": tool.description, "inputSchema": input });
    if let Some(title) = &tool.title {
        definition["title"] = title.as_str().into();
    }
    if let Some(annotations) = &tool.annotations {
        definition["annotations"] = annotations.clone().into();
    }
    // Before 2026-07-28, a result's schema had to be an object's.
    let output = tool.output.as_ref().map(|schema| schema.source());
    if let Some(output) = output.filter(|it| era == Era::Modern || it["type"] == "object") {
        definition["outputSchema"] = output.clone();
    }
    definition
}

/// A tool's `upstream_sha256`: the hash of its whole definition, in canonical form.
pub fn definition_hash(definition: &Json) -> String {
    SecretHashes::hash(&definition.to_string())
}
