//! `perpro explain`.

use std::path::PathBuf;

use serde_json::json;

use super::{
    Context, Result,
    explanation::{ALLOW, Explanation},
    flags::name_and_value,
    log, logged_call,
    output::{Output, Tone},
    project::Project,
    remote::Operator,
    test_case::TestCase,
};
use crate::{
    bundle::Bundle,
    clock::{Clock, SystemClock},
    files::Source,
    model::{
        AuditEntry, Label,
        text::{suggest, visible},
    },
};

/// The flags that describe a call.
const CALL_FLAGS: [&str; 13] = [
    "user",
    "groups",
    "tags",
    "agent",
    "tool",
    "arguments",
    "entities",
    "scopes",
    "exposure",
    "now",
    "approved",
    "history",
    "repeat",
];

// The arguments of `perpro explain`.
#[derive(clap::Args)]
pub struct Args {
    /// The bundle [default: the settings' policies, or ./policies]
    dir: Option<PathBuf>,
    /// The person the call is for
    #[arg(long, required_unless_present = "decision")]
    user: Option<String>,
    /// The user's groups
    #[arg(long = "group", alias = "groups", value_delimiter = ',', value_name = "NAME")]
    groups: Vec<String>,
    /// One of the user's tags
    #[arg(long = "tag", value_parser = name_and_value, value_name = "NAME=VALUE")]
    tags: Vec<(String, String)>,
    /// The agent that makes the call
    #[arg(long, required_unless_present = "decision")]
    agent: Option<String>,
    /// The tool, as backend/tool
    #[arg(long, required_unless_present = "decision")]
    tool: Option<String>,
    /// The arguments, or @FILE
    #[arg(long, alias = "args", default_value = "{}", value_name = "JSON")]
    arguments: String,
    /// The backend's facts in Cedar's entity format, or @FILE
    #[arg(long, alias = "facts", default_value = "[]", value_name = "JSON")]
    entities: String,
    /// The token's scopes [default: all of the agent's]
    #[arg(long = "scope", value_delimiter = ',', value_name = "SCOPE")]
    scopes: Option<Vec<String>>,
    /// The labels that the delegation has been exposed to
    #[arg(long, value_delimiter = ',', value_parser = label, value_name = "LABEL")]
    exposure: Vec<Label>,
    /// The time of the call, in RFC 3339 [default: now]
    #[arg(long, value_name = "TIME")]
    now: Option<String>,
    /// As if a person had approved it
    #[arg(long)]
    approved: bool,
    /// What histories hold, as in {"refunds": {"sum": 9000}}, or @FILE [default: nothing]
    #[arg(long, value_name = "JSON")]
    history: Option<String>,
    /// As if an equal call were within the tool's repeat_window
    #[arg(long)]
    repeat: bool,
    /// Explain a logged call instead: its id, or its problem's `instance`
    #[arg(long, value_name = "ID", conflicts_with_all = CALL_FLAGS)]
    decision: Option<String>,
    /// Find that call in this output of `perpro log --json` or `perpro log export`
    #[arg(long, value_name = "FILE", requires = "decision")]
    log: Option<PathBuf>,
    #[command(flatten)]
    operator: Operator,
}

pub async fn run(args: Args, context: &Context) -> Result {
    let project = Project::find(args.dir.as_deref(), context)?;
    let (bundle, _) = project.build()?;
    if let Some(id) = &args.decision {
        let entry = log::find_decision(id, args.log.as_deref(), &args.operator, context).await?;
        explain_logged(&entry, &bundle, &context.out);
        return Ok(());
    }
    let case = TestCase {
        user: args.user.unwrap_or_default(),
        groups: args.groups.into_iter().collect(),
        tags: args.tags.into_iter().collect(),
        agent: args.agent.unwrap_or_default(),
        scopes: args.scopes.map(|scopes| scopes.into_iter().collect()),
        now: args.now.map(Into::into),
        tool: args.tool,
        arguments: Some(text_or_file(args.arguments)?.into()),
        entities: Some(text_or_file(args.entities)?.into()),
        exposure: Some(args.exposure.into()),
        approved: Some(args.approved),
        history: args.history.map(text_or_file).transpose()?.map(Into::into),
        repeat: Some(args.repeat),
        expect: ALLOW.into(),
        ..TestCase::default()
    };
    if let Some(error) = case.validate(Some(&bundle)).first() {
        return Err(format!("{}; {}", error.message, error.help).into());
    }
    let explanation = case.evaluate(&bundle, &project.limits(), SystemClock.now())?;
    let out = &context.out;
    let verdict = out.paint(Tone::of(explanation.verdict), explanation.verdict);
    out.either(&explanation, format!("{verdict}\n\n{}", explanation.lines(out).join("\n")));
    Ok(())
}

/// Says what the server decided, and then what the bundle here says of the same call.
fn explain_logged(entry: &AuditEntry, bundle: &Bundle, out: &Output) {
    let AuditEntry { time, tool, user, agent, result, problem, .. } = entry;
    let decision = if problem.is_empty() { result } else { problem };
    let mut lines = vec![out.paint(Tone::of(decision), &visible(decision)), String::new()];
    let chain = if entry.actors.is_empty() { agent.clone() } else { entry.actors.join(" > ") };
    lines.push(visible(&format!("At {time}, {chain} called {tool} for {user}.")));
    let policies = entry.policies.join(", ");
    let logged = [
        ("observe mode let it through despite", &entry.observed),
        ("the bundle's own verdict", &entry.verdict),
        ("decided by", &policies),
        ("cause", &entry.cause),
        ("approval", &entry.approval_id),
        ("it repeats the call", &entry.decision_id),
    ];
    let logged = logged.into_iter().filter(|(_, value)| !value.is_empty());
    lines.extend(logged.map(|(name, value)| visible(&format!("{name}: {value}"))));

    let judged = match entry.verdict.is_empty() {
        true => Err("it was refused before the bundle was asked"),
        false => logged_call::judge(bundle, entry).map_err(|lacking| lacking.describe()),
    };
    let judged = judged.map(|judgement| Explanation::of_call(judgement, user, agent, false));
    let is_same_bundle = bundle.hash == entry.bundle;
    lines.push(String::new());
    match &judged {
        Ok(explanation) => {
            let which = match is_same_bundle {
                true => "the same bundle".to_owned(),
                false => format!("the bundle {}, and not {}", bundle.hash, visible(&entry.bundle)),
            };
            lines.push(format!("Judged again by {which}: {}", explanation.verdict));
            lines.extend(explanation.lines(out));
        }
        Err(why) => lines.push(format!("It cannot be judged again: {why}.")),
    }
    let value = json!({
        "id": entry.id,
        "result": result,
        "problem": problem,
        "observed": entry.observed,
        "verdict": entry.verdict,
        "decided_by": entry.policies,
        "bundle": entry.bundle,
        "same_bundle": is_same_bundle,
        "judged_again": judged.as_ref().ok(),
        "not_judged_because": judged.as_ref().err(),
    });
    out.either(&value, lines.join("\n"));
}

/// Returns `text`, or the contents of the file if it is `@FILE`.
fn text_or_file(text: String) -> Result<String> {
    match text.strip_prefix('@') {
        Some(path) => Ok(Source::read(path.as_ref())?.text),
        None => Ok(text),
    }
}

fn label(name: &str) -> std::result::Result<Label, String> {
    let found = Label::ALL.into_iter().find(|label| label.name() == name);
    found.ok_or_else(|| suggest(name, Label::ALL.map(Label::name)))
}
