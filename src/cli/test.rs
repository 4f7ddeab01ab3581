//! `perpro test`.

use std::{collections::BTreeSet, path::PathBuf};

use serde_json::json;

use super::{
    Context, Failure, Result, junit,
    output::{Output, Tone, count},
    project::Project,
    test_file::{self, Tests},
    test_result::TestResult,
};
use crate::{
    clock::{Clock, SystemClock},
    files::Diagnostics,
    model::text::visible,
};

// The arguments of `perpro test`.
#[derive(clap::Args)]
pub struct Args {
    /// The bundle [default: the settings' policies, or ./policies]
    dir: Option<PathBuf>,
    /// Run only the tests whose name holds this text
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub fn run(args: &Args, context: &Context) -> Result {
    let out = &context.out;
    let project = Project::find(args.dir.as_deref(), context)?;
    let (bundle, _) = project.build()?;
    let mut diagnostics = Diagnostics::default();
    let Tests { mut cases, claims } =
        test_file::read_all(&project.folder, Some(&bundle), &mut diagnostics);
    if diagnostics.error_count() > 0 {
        return Err(diagnostics.into());
    }
    if let Some(text) = &args.filter {
        cases.retain(|case| case.name.contains(text));
    }
    let not_run = format!("Not run: {}. Use `perpro prove`.", count(claims.len(), "claim"));
    if cases.is_empty() {
        let advice = if claims.is_empty() { String::new() } else { format!(". {not_run}") };
        return Err(
            format!("no test to run in {}/tests/*.toml{advice}", project.folder.path).into()
        );
    }

    let now = SystemClock.now();
    let limits = project.limits();
    let results: Vec<TestResult> =
        cases.into_iter().map(|case| TestResult::of(case, &bundle, &limits, now)).collect();
    let exercised: BTreeSet<&str> =
        results.iter().flat_map(|result| result.explanation.matched_ids()).collect();
    let policies = bundle.policies.all().iter();
    let unexercised: Vec<_> =
        policies.filter(|policy| !exercised.contains(policy.id.as_str())).collect();
    let failed = results.iter().filter(|result| result.failure.is_some()).count();
    let passed = results.len() - failed;

    if let Some(path) = &args.junit {
        std::fs::write(path, junit::report(&results))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    if out.json {
        let unexercised: Vec<&String> = unexercised.iter().map(|policy| &policy.id).collect();
        out.value(&json!({
            "ok": failed == 0,
            "passed": passed,
            "failed": failed,
            "tests": results,
            "unexercised": unexercised,
            "claims_not_run": claims.len(),
        }));
    } else {
        for result in &results {
            print_result(out, result);
        }
        if !unexercised.is_empty() {
            out.line(format!("\nNo test exercised {}:", count(unexercised.len(), "policy")));
            for policy in &unexercised {
                out.line(visible(&format!("  {} ({}:{})", policy.id, policy.file, policy.line)));
            }
        }
        if !claims.is_empty() {
            out.line(format!("\n{not_run}"));
        }
        let total = count(results.len(), "test");
        out.line(format!("\n{total}: {passed} passed and {failed} failed."));
    }
    if failed == 0 { Ok(()) } else { Err(Failure::Reported) }
}

fn print_result(out: &Output, result: &TestResult) {
    let name = visible(&result.name);
    let Some(failure) = &result.failure else {
        return out.line(format!("{}    {name}", out.paint(Tone::Good, "ok")));
    };
    let location = format!("{}:{}", visible(&result.file), result.line);
    out.line(format!("{}  {name} ({location})", out.paint(Tone::Bad, "FAIL")));
    out.line(format!("      {}", out.paint(Tone::Strong, &visible(failure))));
    for line in result.explanation.lines(out) {
        out.line(format!("      {line}"));
    }
}
