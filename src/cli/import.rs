//! `perpro import`.

use std::path::PathBuf;

use serde_json::json;

use super::{
    Context, Result,
    flags::backend_name,
    import_update,
    output::count,
    tool_list::ToolList,
    tool_tables::{ToolTables, UNCHECKED_FORMATS, scope_of},
};

// The arguments of `perpro import`.
#[derive(clap::Args)]
pub struct Args {
    /// An MCP tools/list result, bare or in its JSON-RPC envelope, or an OpenAPI 3 document in
    /// JSON or YAML; - for standard input
    #[arg(required_unless_present = "update")]
    file: Option<PathBuf>,
    /// The backend's name. Save the output as backends/NAME.toml
    #[arg(long, value_parser = backend_name, value_name = "NAME")]
    #[arg(required_unless_present = "update", conflicts_with = "update")]
    backend: Option<String>,
    /// Take each new tool's risk and repeatability from its annotations, or its HTTP method
    #[arg(long)]
    trust_annotations: bool,
    /// Show how the tools differ from this backend file, and take the difference into it. Without
    /// FILE, its upstream is asked
    #[arg(long, value_name = "BACKEND_FILE")]
    update: Option<PathBuf>,
    /// Change nothing, and exit with 1 if there is a difference
    #[arg(long, requires = "update")]
    check: bool,
}

pub async fn run(args: &Args, context: &Context) -> Result {
    let list = args.file.as_deref().map(ToolList::read).transpose()?;
    if let Some(path) = &args.update {
        let request = import_update::Request {
            path,
            list,
            trusts_annotations: args.trust_annotations,
            only_checks: args.check,
        };
        return import_update::run(request, context).await;
    }
    let backend = args.backend.as_deref().unwrap_or_default();
    let list = list.unwrap_or_default();
    let tables = ToolTables::new(&list, &scope_of(backend), args.trust_annotations);
    if list.is_openapi && tables.names.is_empty() {
        let why = tables.warnings.last().map_or("", String::as_str);
        return Err(format!("no operation in it can be a tool: {why}").into());
    }
    let ToolTables { text, names, warnings } = tables;
    let text = header(args, &list) + &text;
    let value = json!({ "backend": backend, "tools": names, "warnings": warnings, "toml": text });
    context.out.either(&value, text.trim_end());
    for warning in &warnings {
        context.out.note(&format!("warning: {warning}"));
    }
    let tools = count(names.len(), "tool");
    context.out.note(&format!(
        "Imported {tools}. Review the file, and save it as backends/{backend}.toml."
    ));
    Ok(())
}

fn header(args: &Args, list: &ToolList) -> String {
    let grades = match (args.trust_annotations, list.is_openapi) {
        (true, true) => "Each tool's risk comes from its HTTP method.",
        (true, false) => "Each tool's risk comes from its author's own annotations.",
        (false, _) => "Every tool is irreversible, and so needs approval, until you grade it.",
    };
    let advice = if list.is_openapi {
        format!(
            "# Imported from an OpenAPI document. {grades}\n\
             # Lines marked \"proposed\" follow the method: check each against what the operation \
             does.\n\
             # Labels are yours to set. Responses were left out, since a tool's result is what \
             your backend makes of one."
        )
    } else {
        format!(
            "# Imported from an MCP tools/list result. {grades}\n\
             # Lines marked \"proposed\" follow the author's hints: check each against what the \
             tool does.\n\
             # Add \"private_data\" to the labels of each tool that returns any; no annotation \
             tells."
        )
    };
    format!(
        "{advice}\n\n\
         # `perpro secret` makes the backend's secret.\n\
         secret_sha256 = []\n\
         {UNCHECKED_FORMATS}"
    )
}
