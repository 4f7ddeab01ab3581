//! `perpro check`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{
    Context, Failure, Result,
    output::{Output, cell, count},
    project::Project,
    test_file,
};
use crate::{
    bundle::Bundle,
    derived::Derivation,
    files::{Diagnostic, Diagnostics, Source, TomlFile},
    history::History,
    json::Schema,
    model::{
        Agent, Label, Risk, Tool,
        text::{quote, visible},
    },
};

// The arguments of `perpro check`.
#[derive(clap::Args)]
pub struct Args {
    /// The bundle [default: the settings' policies, or ./policies]
    dir: Option<PathBuf>,
    /// Exit with 1 on warnings too
    #[arg(long)]
    deny_warnings: bool,
}

pub fn run(args: &Args, context: &Context) -> Result {
    let out = &context.out;
    let project = Project::find(args.dir.as_deref(), context)?;
    let (bundle, mut diagnostics) = match project.build() {
        Ok((bundle, warnings)) => (Some(bundle), warnings),
        Err(diagnostics) => (None, diagnostics),
    };
    let tests = test_file::read_all(&project.folder, bundle.as_ref(), &mut diagnostics);
    if let Some(bundle) = &bundle {
        review_backends(bundle, &project, &mut diagnostics);
        review_agents(bundle, &project, &mut diagnostics);
    }
    diagnostics.sort();
    let bundle = match bundle {
        Some(bundle) if diagnostics.error_count() == 0 => bundle,
        _ => return Err(diagnostics.into()),
    };

    let is_ok = diagnostics.0.is_empty() || !args.deny_warnings;
    let reach: Vec<Value> = bundle.agents.values().map(|agent| reach(&bundle, agent)).collect();
    let tools = bundle.tools().count();
    let policies = bundle.policies.all().len();
    if out.json {
        out.value(&json!({
            "ok": is_ok,
            "diagnostics": diagnostics.0,
            "bundle": bundle.hash,
            "tools": tools,
            "policies": policies,
            "tests": tests.cases.len(),
            "claims": tests.claims.len(),
            "agents": reach,
            "observing": bundle.observing_backends(),
            "derived": Value::from_iter(bundle.derivations.iter().map(|it| (&it.name, feeds(it)))),
        }));
    } else {
        for warning in &diagnostics.0 {
            out.diagnostic(warning);
        }
        for agent in &reach {
            print_reach(out, agent);
        }
        for derivation in &bundle.derivations {
            print_feeds(out, derivation);
        }
        for history in &bundle.histories {
            print_history(out, &bundle, history);
        }
        for backend in bundle.observing_backends() {
            out.line(format!(
                "The backend {backend} only observes: no schema, policy, budget or approval stops \
                 its calls.\n"
            ));
        }
        let claims = tests.claims.len();
        if claims > 0 {
            out.line(format!("It has {}, for `perpro prove`.\n", count(claims, "claim")));
        }
        let counts = [
            count(bundle.agents.len(), "agent"),
            count(tools, "tool"),
            count(policies, "policy"),
            count(tests.cases.len(), "test"),
            count(diagnostics.0.len(), "warning"),
        ];
        out.line(format!("Bundle {} is valid: {}.", bundle.hash, counts.join(", ")));
    }
    if is_ok { Ok(()) } else { Err(Failure::Reported) }
}

/// Warns of backends that cannot authenticate, and of tools that nobody can call.
fn review_backends(bundle: &Bundle, project: &Project, diagnostics: &mut Diagnostics) {
    for (name, source) in project.folder.backends() {
        let Some(file) = parse(source) else { continue };
        let has_upstream =
            project.config.as_ref().is_some_and(|it| it.upstreams.contains_key(name));
        if !has_upstream
            && bundle.backends().get(name).is_some_and(|backend| backend.secrets.is_empty())
        {
            let message =
                format!("the backend {} has no secret, so it cannot call Authorize", quote(name));
            let help = "add the secret_sha256 that `perpro secret` prints";
            diagnostics.push(warning(&file, &["secret_sha256"], message, help));
        }
        for tool in bundle.tools().filter(|tool| tool.backend == name) {
            let path = ["tools", tool.name.as_str()];
            let id = quote(&tool.id);
            for (key, schema) in
                [("input_schema", Some(&tool.input)), ("output_schema", tool.output.as_ref())]
            {
                for slip in schema.map(Schema::slips).unwrap_or_default() {
                    diagnostics.push(warning(
                        &file,
                        &["tools", &tool.name, key],
                        slip.message,
                        &slip.help,
                    ));
                }
            }
            if !bundle.policies.has_permit_for_users(&tool.id) {
                let help = "no `permit` for a User or a Group covers it";
                diagnostics.push(warning(&file, &path, format!("no user can call {id}"), help));
            }
            if let Some(help) = why_no_agent_can_call(bundle, tool) {
                diagnostics.push(warning(&file, &path, format!("no agent can call {id}"), &help));
            }
        }
    }
}

/// Says why no agent can call `tool`. Returns `None` if one can.
fn why_no_agent_can_call(bundle: &Bundle, tool: &Tool) -> Option<String> {
    if !bundle.agents.values().any(|agent| agent.reaches(tool)) {
        let backend = quote(&tool.backend);
        let scope = quote(&tool.scope);
        return Some(format!("no agent has both the backend {backend} and the scope {scope}"));
    }
    if !bundle.agents.values().any(|agent| bundle.could_allow(None, agent, tool)) {
        return Some("policies permit it to none of the agents that have its scope".into());
    }
    None
}

/// Warns of agents that cannot authenticate, and of scopes that give them no tool.
fn review_agents(bundle: &Bundle, project: &Project, diagnostics: &mut Diagnostics) {
    let Some(file) = project.folder.agents().and_then(parse) else { return };
    let dynamic_agent = project.config.as_ref().and_then(|it| it.mcp.dynamic_agent.as_ref());
    for agent in bundle.agents.values() {
        let name = quote(&agent.name);
        let has_logins = !agent.mcp_clients.is_empty() || dynamic_agent == Some(&agent.name);
        if agent.secrets.is_empty() && agent.identities.is_empty() && !has_logins {
            let message = format!("the agent {name} has no way to authenticate");
            let help = "give it a secret_sha256 or identities";
            diagnostics.push(warning(&file, &["agents", &agent.name], message, help));
        }
        for scope in &agent.scopes {
            if bundle.tools().any(|tool| tool.scope == *scope && agent.reaches(tool)) {
                continue;
            }
            let path = ["agents", agent.name.as_str(), "scopes", scope];
            let message = format!("no tool of {name}'s backends uses the scope {}", quote(scope));
            let help = "check its spelling, and the agent's backends";
            diagnostics.push(warning(&file, &path, message, help));
        }
    }
}

fn warning(file: &TomlFile<'_>, path: &[&str], message: String, help: &str) -> Diagnostic {
    file.error(path, message).help(help).into_warning()
}

/// Returns an object with the ids of the tools that `agent` can call, by risk and by label, and its
/// name.
fn reach(bundle: &Bundle, agent: &Agent) -> Value {
    let tools: Vec<&Tool> =
        bundle.tools().filter(|tool| bundle.could_allow(None, agent, tool)).collect();
    let mut reach = json!({});
    for risk in Risk::ALL {
        let with_risk = tools.iter().filter(|tool| tool.risk == risk);
        reach[risk.name()] = with_risk.map(|tool| tool.id.as_str()).collect();
    }
    for label in Label::ALL {
        let with_label = tools.iter().filter(|tool| tool.labels.has(label));
        reach[label.name()] = with_label.map(|tool| tool.id.as_str()).collect();
    }
    reach["name"] = agent.name.as_str().into();
    reach
}

fn print_reach(out: &Output, reach: &Value) {
    const MAX_TOOLS_SHOWN: usize = 6;
    out.line(format!("{} can reach:", cell(&reach["name"])));
    let kinds = Risk::ALL.map(Risk::name).into_iter().chain(Label::ALL.map(Label::name));
    for kind in kinds {
        let Some(ids) = reach[kind].as_array() else { continue };
        let shown: Value = ids.iter().take(MAX_TOOLS_SHOWN).cloned().collect();
        let more = if ids.len() > MAX_TOOLS_SHOWN { ", …" } else { "" };
        out.line(format!("  {kind:18}{:4}  {}{more}", ids.len(), cell(&shown)));
    }
    out.line("");
}

/// A derived value's type, and the selectors that feed it in each tool.
fn feeds(derivation: &Derivation) -> Value {
    let from = derivation.feeds.iter().map(|(tool, feed)| {
        (tool, Value::from_iter(feed.selectors.iter().map(ToString::to_string)))
    });
    json!({ "type": derivation.kind.name(), "from": Value::from_iter(from) })
}

fn print_feeds(out: &Output, derivation: &Derivation) {
    out.line(visible(&format!(
        "derived.{} ({}) is made from:",
        derivation.name,
        derivation.kind.name()
    )));
    let width = derivation.feeds.keys().map(|tool| tool.chars().count()).max().unwrap_or(0);
    for (tool, feed) in &derivation.feeds {
        let selectors: Vec<String> = feed.selectors.iter().map(ToString::to_string).collect();
        out.line(visible(&format!("  {tool:width$}  {}", selectors.join(", "))));
    }
    out.line("");
}

fn print_history(out: &Output, bundle: &Bundle, history: &History) {
    let History { name, per, window, .. } = history;
    let recorded: Value = history.tools.iter().map(String::as_str).collect();
    let readers =
        bundle.tools().filter(|tool| bundle.policies.reads_history(&tool.id, name).is_some());
    out.line(visible(&format!("history.{name} (per {}, over {window}):", per.name())));
    out.line(format!("  records  {}", cell(&recorded)));
    out.line(format!("  is read by the policies of {}\n", count(readers.count(), "tool")));
}

/// Parses a file of the bundle again, to find the lines for warnings. It has loaded, so it has no
/// errors.
fn parse(source: &Source) -> Option<TomlFile<'_>> {
    TomlFile::parse(source, &mut Diagnostics::default())
}
