//! A list of tools: from an MCP server's saved reply, from the server itself, or from OpenAPI.

use std::{io::Read, path::Path};

use super::{
    Result,
    openapi::{self, Operations},
    progress::Progress,
};
use crate::{
    files::{Diagnostic, Source},
    json::Json,
    model::text::{quote, visible},
    upstream::{START_TIMEOUT, Upstream, parse_definition},
};

/// Tools' definitions, as the server wrote them.
#[derive(Default)]
pub struct ToolList {
    pub tools: Vec<Json>,
    /// Whether the server has more than these.
    pub is_partial: bool,
    /// Whether they are an API's operations.
    pub is_openapi: bool,
    /// What of an API was left out, or needs a look.
    pub warnings: Vec<String>,
}

impl ToolList {
    /// Reads a `tools/list` result, bare or in its envelope, or an OpenAPI document. `-` is
    /// standard input.
    pub fn read(file: &Path) -> Result<Self> {
        let source = read_source(file)?;
        let document = parse(&source)?;
        if openapi::is_openapi(&document) {
            let Operations { tools, warnings, .. } =
                Operations::of(&document).map_err(|why| format!("{}: {why}", source.path))?;
            return Ok(Self { tools, warnings, is_openapi: true, is_partial: false });
        }
        if let Some(error) = document.get("error") {
            let error = quote(&error.to_string());
            return Err(
                format!("{} holds a JSON-RPC error, not a result: {error}", source.path).into()
            );
        }
        let result = document.get("result").unwrap_or(&document);
        let tools = result.get("tools").unwrap_or(result).as_array();
        let tools = tools.ok_or_else(|| {
            format!(
                "{} has no \"tools\" list, so it is no tools/list result, and no \"openapi\" \
                 version",
                source.path
            )
        })?;

        let is_partial = result.get("nextCursor").is_some_and(|cursor| *cursor != Json::Null);
        Ok(Self { tools: tools.to_vec(), is_partial, ..Self::default() })
    }

    /// Starts the upstream, lists its tools, and stops it.
    pub async fn ask(upstream: &Upstream) -> Result<Self> {
        let _progress = Progress::start("Asking the server for its tools");
        let failed = |cause: &str, last_words: &str| {
            let last_lines: Vec<&str> = last_words.lines().rev().take(5).collect();
            let words = last_lines.into_iter().rev().collect::<Vec<_>>().join(" | ");
            let words = if words.trim().is_empty() {
                words
            } else {
                format!("; it last wrote: {}", visible(&words))
            };
            format!("the server gave no list of tools: {cause}{words}")
        };
        let session = upstream.session("").await.map_err(|it| failed(&it.cause, &it.last_words))?;
        let listed = tokio::time::timeout(START_TIMEOUT, session.list_tools()).await;
        upstream.stop().await;
        let listed = listed.unwrap_or_else(|_| Err("it did not answer within 60 s".into()));
        let texts = listed.map_err(|cause| failed(&cause, &session.last_words()))?;
        // One that cannot be read has no name, and so is left out with a warning.
        let tools = texts.iter().map(|text| parse_definition(text).unwrap_or(Json::Null)).collect();
        Ok(Self { tools, ..Self::default() })
    }
}

/// Reads the file, or standard input if it is `-`.
fn read_source(file: &Path) -> Result<Source> {
    if file.as_os_str() == "-" {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes)?;
        return Ok(Source::decode("standard input", &bytes)?);
    }
    Ok(Source::read(file)?)
}

/// JSON, unless the file is named as YAML or has the line that OpenAPI in YAML begins with.
fn parse(source: &Source) -> std::result::Result<Json, Box<Diagnostic>> {
    let is_version = |line: &str| {
        let key = line.split(':').next().unwrap_or_default().trim_matches(['"', '\'']);
        matches!(key, "openapi" | "swagger")
    };
    let name = source.path.to_lowercase();
    let is_yaml = name.ends_with(".yaml") || name.ends_with(".yml");
    Json::parse(&source.text, Json::DEFAULT_DEPTH).or_else(|error| {
        let is_object = source.text.trim_start().starts_with('{');
        if is_yaml || (!is_object && source.text.lines().any(is_version)) {
            return openapi::read_yaml(source);
        }
        let span = error.offset()..error.offset() + 1;
        let plain = || source.error(span, error.to_string());
        Err(Box::new(wrapping_error(source).unwrap_or_else(plain)))
    })
}

/// The error of a file that holds a reply as it came over the wire, and not only its JSON.
fn wrapping_error(source: &Source) -> Option<Diagnostic> {
    let has_line = |start| source.text.lines().any(|line| line.starts_with(start));
    let is_message = |line: &&str| Json::split_object(line).is_ok();
    let (message, help) = if has_line("data:") {
        (
            "this is a stream of server-sent events (SSE), not JSON",
            "save only what follows `data:` in the event that holds the tools",
        )
    } else if has_line("HTTP/") {
        ("this is an HTTP reply with its headers, not JSON", "save only its body")
    } else if source.text.lines().filter(is_message).count() > 1 && !has_line(" ") {
        ("this holds several JSON messages", "save only the line that holds the tools")
    } else {
        return None;
    };
    Some(Diagnostic::about_file(&source.path, message).help(help))
}
