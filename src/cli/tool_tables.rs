//! Turning MCP tool definitions into a backend file's tables. All that a server says of its tools
//! is untrusted: it is written as text, and sets a tool's risk only if its annotations are trusted.

use std::collections::BTreeSet;

use serde_json::json;

use super::tool_list::ToolList;
use crate::{
    json::{Formats, Json, Schema},
    mcp::results::definition_hash,
    model::{
        Risk,
        text::{quote, visible},
    },
    policy::RecordShape,
};

/// The line that every imported backend needs.
pub const UNCHECKED_FORMATS: &str = "\
    # The tools take more as a `format` than JSON Schema does, so they check it themselves.\n\
    check_formats = false\n";

/// The `[tools.NAME]` tables of a server's tools.
#[derive(Default)]
pub struct ToolTables {
    pub text: String,
    pub names: BTreeSet<String>,
    pub warnings: Vec<String>,
}

impl ToolTables {
    pub fn new(list: &ToolList, scope: &str, trusts_annotations: bool) -> Self {
        let mut tables = Self::default();
        list.warnings.iter().for_each(|warning| tables.warn(warning.clone()));
        for (index, tool) in list.tools.iter().enumerate() {
            let name = tool.get("name").and_then(Json::as_str).unwrap_or_default();
            let table = if name.is_empty() || name == "*" {
                Err("it has no usable name".to_owned())
            } else if tables.names.contains(name) {
                Err("an earlier tool has the same name".to_owned())
            } else {
                let notes = match list.is_openapi {
                    true => operation_notes(tool, trusts_annotations),
                    false => grades(tool, trusts_annotations),
                };
                tool_table(scope, notes, name, tool, &mut tables.warnings)
            };
            match table {
                Ok(table) => {
                    tables.names.insert(name.to_owned());
                    tables.text.push_str(&table);
                }
                Err(why) => {
                    let what = match tool.get("title").filter(|_| list.is_openapi) {
                        Some(route) => route.to_plain(),
                        None => format!("tool {} ({})", index + 1, quote(name)),
                    };
                    let warning = visible(&format!("{what} was left out: {why}"));
                    tables.warn(warning);
                }
            }
        }
        if list.is_partial {
            let warning = "the result has a nextCursor, so the server has more tools than these";
            tables.warnings.push(warning.into());
        }
        tables
    }

    /// The warning stands in the file too.
    fn warn(&mut self, warning: String) {
        self.text.push_str(&format!("\n# {warning}\n"));
        self.warnings.push(warning);
    }

    pub fn require_some(&self) -> Result<(), String> {
        if !self.names.is_empty() {
            return Ok(());
        }
        let why = self.warnings.first().map_or("it lists none", String::as_str);
        Err(format!("the server has no tool that can be used: {why}"))
    }
}

/// The scope that a backend's imported tools share.
pub fn scope_of(backend: &str) -> String {
    format!("{backend}:tools")
}

/// Formats a tool's `[tools.NAME]` table, or says why the tool must be left out.
fn tool_table(
    scope: &str,
    notes: Vec<String>,
    name: &str,
    tool: &Json,
    warnings: &mut Vec<String>,
) -> Result<String, String> {
    let input =
        tool.get("inputSchema").or(tool.get("input_schema")).ok_or("it has no inputSchema")?;
    let input = Schema::compile_exact(input, Formats::Unchecked)
        .map_err(|why| format!("its inputSchema cannot be used: {why}"))?;
    RecordShape::of_arguments(input.source())
        .ok_or("its inputSchema does not describe an object")?;

    let mut lines = vec![format!("\n[tools.{}]", toml_key(name))];
    if let Some(description) = tool.get("description").and_then(Json::as_str) {
        lines.push(format!("description = {}", toml_string(description)));
    }
    if let Some(title) = tool.get("title").and_then(Json::as_str) {
        lines.push(format!("title = {}", toml_string(title)));
    }
    lines.push(format!("scope = {}", toml_string(scope)));
    lines.extend(notes);
    lines.extend(annotations(tool));
    lines.push(format!("upstream_sha256 = \"{}\"", definition_hash(tool)));
    lines.push(format!("input_schema = {}", toml_json(&input)));
    if let Some(schema) = tool.get("outputSchema")
        && *schema != Json::Null
    {
        match Schema::compile_exact(schema, Formats::Unchecked) {
            Ok(output) => lines.push(format!("output_schema = {}", toml_json(&output))),
            Err(why) => {
                let warning = format!("the outputSchema of {} was left out: {why}", quote(name));
                warnings.push(visible(&warning));
            }
        }
    }
    Ok(lines.join("\n") + "\n")
}

/// The line that keeps a tool's annotations, for clients to be shown. The specification's are all
/// texts and booleans.
fn annotations(tool: &Json) -> Option<String> {
    let member = |(name, value): (&String, &Json)| match value {
        Json::Bool(flag) => Some(format!("{} = {flag}", toml_key(name))),
        Json::String(text) => Some(format!("{} = {}", toml_key(name), toml_string(text))),
        _ => None,
    };
    let members: Vec<String> =
        tool.get("annotations")?.as_object()?.iter().filter_map(member).collect();
    (!members.is_empty()).then(|| format!("annotations = {{ {} }}", members.join(", ")))
}

fn toml_key(name: &str) -> String {
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare && !name.is_empty() { name.to_owned() } else { toml_string(name) }
}

/// Returns the lines of settings that follow from a tool's annotations. By the MCP specification, a
/// tool without hints is destructive, not idempotent, and open to the world.
fn grades(tool: &Json, is_trusted: bool) -> Vec<String> {
    let annotations = tool.get("annotations");
    let hint = |name: &str, value: bool| {
        annotations.and_then(|hints| hints.get(name)) == Some(&Json::Bool(value))
    };
    let propose = |setting: &str, because: &str| proposal(setting, because, is_trusted);

    let mut lines = Vec::new();
    let is_read = hint("readOnlyHint", true) && !hint("destructiveHint", true);
    if is_read {
        lines.push(propose(&risk_setting(Risk::Read), "readOnlyHint is true"));
    } else if hint("destructiveHint", false) {
        lines.push(propose(&risk_setting(Risk::Write), "destructiveHint is false"));
    }
    if !is_read && hint("idempotentHint", true) {
        lines.push(propose("repeatable = true", "idempotentHint is true"));
    }
    if !hint("openWorldHint", false) {
        let labels =
            if is_read { "\"untrusted_content\"" } else { "\"untrusted_content\", \"sends_out\"" };
        lines.push(format!("# labels = [{labels}]  # proposed: openWorldHint is not false"));
    }
    lines
}

/// Returns the line that says which request an operation's tool stands for, and those that follow
/// from its method by RFC 9110 section 9.2.
fn operation_notes(tool: &Json, is_trusted: bool) -> Vec<String> {
    let text = |key| tool.get(key).and_then(Json::as_str).unwrap_or_default();
    let method = text("method").to_uppercase();
    let setting = match method.as_str() {
        "GET" | "HEAD" | "OPTIONS" | "QUERY" => Some(risk_setting(Risk::Read)),
        "PUT" | "DELETE" => Some("repeatable = true".to_owned()),
        _ => None,
    };
    let grade = setting.map(|it| proposal(&it, &format!("the method is {method}"), is_trusted));
    [format!("# {}", visible(text("request")))].into_iter().chain(grade).collect()
}

/// A setting, or a comment that proposes it.
fn proposal(setting: &str, because: &str, is_trusted: bool) -> String {
    if is_trusted {
        format!("{setting}  # {because}")
    } else {
        format!("# {setting}  # proposed: {because}")
    }
}

fn risk_setting(risk: Risk) -> String {
    format!("risk = \"{}\"", risk.name())
}

/// Quotes `text` as a TOML string, with invisible characters escaped. JSON's escapes are TOML's
/// too, except for those of characters beyond 16 bits.
fn toml_string(text: &str) -> String {
    let mut quoted = String::new();
    for c in json!(text).to_string().chars() {
        let shown = visible(&c.to_string());
        if shown.len() > c.len_utf8() {
            quoted.push_str(&format!("\\U{:08X}", u32::from(c)));
        } else {
            quoted.push_str(&shown);
        }
    }
    quoted
}

/// Formats a schema as JSON text in a TOML multi-line literal string.
fn toml_json(schema: &Schema) -> String {
    let lines: Vec<String> = format!("{:#}", schema.source()).lines().map(visible).collect();
    format!("'''\n{}\n'''", lines.join("\n").replace("''", "'\\u0027"))
}
