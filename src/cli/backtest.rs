//! `perpro backtest`.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Context, Failure, Result,
    log::{self, Matcher, MoreFilters},
    logged_call::{Lacking, judge},
    output::{Output, count},
    progress::Progress,
    project::Project,
    remote::Operator,
};
use crate::{
    bundle::Bundle,
    model::{AuditEntry, Event, text::visible},
};

const EXAMPLES_PER_CHANGE: usize = 3;

// The arguments of `perpro backtest`.
#[derive(clap::Args)]
pub struct Args {
    /// The candidate bundle
    dir: PathBuf,
    /// Read the calls from this output of `perpro log --json` or `perpro log export`, and not
    /// from the server
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    filter: log::Filter,
    /// Exit with 1 if any decision would change
    #[arg(long)]
    fail_on_change: bool,
    /// Exit with 1 if any call could not be judged, or there was none
    #[arg(long)]
    fail_on_unjudged: bool,
    #[command(flatten)]
    operator: Operator,
}

/// What the candidate bundle would do with the logged calls.
#[derive(Default, Serialize)]
struct Report {
    calls: usize,
    judged: usize,
    unchanged: usize,
    changed: usize,
    lacking_arguments: usize,
    lacking_facts: usize,
    lacking_history: usize,
    cut: usize,
    tools: BTreeMap<String, ToolCalls>,
    #[serde(skip)]
    changes: BTreeMap<Change, ChangedCalls>,
}

/// One tool's logged calls.
#[derive(Default, Serialize)]
struct ToolCalls {
    calls: usize,
    judged: usize,
}

/// One way in which decisions would change.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    tool: String,
    agent: String,
    from: String,
    to: &'static str,
    policies: Vec<String>,
}

/// The calls that would change in one way.
#[derive(Default)]
struct ChangedCalls {
    count: usize,
    /// The ids of the first few log entries.
    examples: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result {
    let mut matcher = Matcher::new(args.filter, MoreFilters::decisions())?;
    let (bundle, _) = Project::find(Some(&args.dir), context)?.build()?;
    let out = &context.out;
    let mut report = Report::default();
    let progress = Progress::start("Reading the log");
    let mut add = |entry: AuditEntry| {
        report.add(&bundle, entry);
        progress.set(format!("Judged {}", count(report.calls, "call")));
    };
    if let Some(path) = &args.log {
        // An export may repeat a line.
        let mut ids = HashSet::new();
        log::read_file(path, |entry| {
            if matcher.matches(&entry) && ids.insert(entry.id.clone()) {
                add(entry);
            }
        })?;
    } else {
        let mut admin = args.operator.connect(context).await?;
        matcher.find_tasks(&mut admin, out, false).await?;
        log::read_to_end(&mut admin, &mut matcher.request(), out, |text| {
            let entry = AuditEntry::parse(&text)?;
            if matcher.matches(&entry) {
                add(entry);
            }
            Ok(())
        })
        .await?;
    }
    drop(progress);

    report.print(out);
    let has_unjudged = report.judged < report.calls || report.calls == 0;
    let fails =
        (args.fail_on_change && report.changed > 0) || (args.fail_on_unjudged && has_unjudged);
    if fails { Err(Failure::Reported) } else { Ok(()) }
}

impl Report {
    /// Judges a logged call again. Only calls that a bundle decided count: not refused tokens, nor
    /// retries that a record answered.
    fn add(&mut self, bundle: &Bundle, entry: AuditEntry) {
        let is_retry = !entry.decision_id.is_empty() && entry.result != "deny";
        if entry.event != Event::Decision || entry.verdict.is_empty() || is_retry {
            return;
        }
        self.calls += 1;
        let judgement = judge(bundle, &entry);
        let tool = self.tools.entry(entry.tool.clone()).or_default();
        tool.calls += 1;
        tool.judged += usize::from(judgement.is_ok());
        self.judged += usize::from(judgement.is_ok());
        match judgement {
            Err(Lacking::Arguments) => self.lacking_arguments += 1,
            Err(Lacking::Facts) => self.lacking_facts += 1,
            Err(Lacking::History) => self.lacking_history += 1,
            Err(Lacking::WholeEntry) => self.cut += 1,
            Ok(judgement) if judgement.verdict.name() == entry.verdict => self.unchanged += 1,
            Ok(judgement) => {
                self.changed += 1;
                let change = Change {
                    tool: entry.tool,
                    agent: entry.agent,
                    from: entry.verdict,
                    to: judgement.verdict.name(),
                    policies: judgement.policies,
                };
                let calls = self.changes.entry(change).or_default();
                calls.count += 1;
                if calls.examples.len() < EXAMPLES_PER_CHANGE {
                    calls.examples.push(entry.id);
                }
            }
        }
    }

    /// As in "Judged 5 of 10; orders/refund_order: 0 of 4".
    fn headline(&self) -> String {
        let mut parts = vec![format!("Judged {} of {}", self.judged, self.calls)];
        for (tool, ToolCalls { calls, judged }) in &self.tools {
            if judged < calls {
                parts.push(format!("{}: {judged} of {calls}", visible(tool)));
            }
        }
        parts.join("; ")
    }

    fn print(&self, out: &Output) {
        let rows: Vec<Value> =
            self.changes.iter().map(|(change, calls)| to_value(change, calls)).collect();
        if out.json {
            let mut value = json!(self);
            value["changes"] = rows.into();
            return out.value(&value);
        }
        let columns = ["calls", "tool", "agent", "was", "would_be", "policies", "example"];
        out.line(format!("{}\n", self.headline()));
        let if_empty = match self.judged {
            0 => "Nothing was judged, so nothing is known.",
            judged if judged == self.calls => "No decision would change.",
            _ => "None of those that were judged would change. Nothing is known of the others.",
        };
        out.table(&rows, &columns, if_empty);
        let Self { changed, unchanged, lacking_arguments, lacking_facts, cut, .. } = self;
        let calls = count(self.calls, "logged call");
        out.line(format!("\nOf {calls}, {changed} would change and {unchanged} would not."));
        if lacking_arguments + lacking_facts > 0 {
            out.line(format!(
                "Could not judge {lacking_arguments} for lack of recorded arguments \
                 (see log_arguments), and {lacking_facts} for lack of facts."
            ));
        }
        if self.lacking_history > 0 {
            out.line(format!(
                "Could not judge {} whose entries lack a history as the candidate defines it.",
                self.lacking_history
            ));
        }
        if *cut > 0 {
            out.line(format!(
                "Could not judge {cut} whose entries were cut (see limits.log_entry_bytes)."
            ));
        }
    }
}

fn to_value(change: &Change, calls: &ChangedCalls) -> Value {
    json!({
        "calls": calls.count,
        "tool": change.tool,
        "agent": change.agent,
        "was": change.from,
        "would_be": change.to,
        "policies": change.policies,
        "examples": calls.examples,
        "example": calls.examples.first(),
    })
}
