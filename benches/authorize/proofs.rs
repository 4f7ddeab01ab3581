//! Times `perpro prove --against` for an edit of one tool's policy, in a small and a large bundle.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Options, Result, job::Job, process, product::PERPRO, report::median};

const MOST_LARGE_TO_SMALL: f64 = 3.0;
const LIMIT: &str = "amount <= 5000";

/// One edit, with what it must be reported as.
struct Edit {
    title: &'static str,
    limit: &'static str,
    result: &'static str,
}

const EDITS: [Edit; 2] = [
    Edit { title: "A lower limit, proved", limit: "amount <= 4000", result: "narrower" },
    Edit {
        title: "A higher one, with its call",
        limit: "amount <= 6000",
        result: "newly-possible",
    },
];

/// The time of one run.
struct Timing {
    whole: Duration,
    /// As the command reports it.
    beyond_loading: Duration,
}

/// Returns whether the target is met.
pub fn run(options: &Options) -> Result<bool> {
    let mut is_met = true;
    println!(
        "| Edit | 3 tools, ms | 200 tools, ms | Ratio | With loading: 3 tools | 200 tools |\n\
         |---|--:|--:|--:|--:|--:|"
    );
    for edit in &EDITS {
        let small = bundles(Job::SMALL, edit)?;
        let large = bundles(Job::LARGE, edit)?;
        let mut rounds = Vec::new();
        for _ in 0..options.rounds {
            rounds.push([prove(&small, edit)?, prove(&large, edit)?]);
        }
        let of_rounds = |figure: &dyn Fn(&[Timing; 2]) -> f64| {
            median(rounds.iter().map(figure)).ok_or("no round was run")
        };
        let millis = |size: usize, time: fn(&Timing) -> Duration| {
            of_rounds(&|round| time(&round[size]).as_secs_f64() * 1e3)
        };
        let ratio = of_rounds(&|[small, large]| {
            large.beyond_loading.div_duration_f64(small.beyond_loading)
        })?;
        is_met &= ratio <= MOST_LARGE_TO_SMALL;
        println!(
            "| {} | {:.0} | {:.0} | {ratio:.2} | {:.0} | {:.0} |",
            edit.title,
            millis(0, |it| it.beyond_loading)?,
            millis(1, |it| it.beyond_loading)?,
            millis(0, |it| it.whole)?,
            millis(1, |it| it.whole)?,
        );
    }
    Ok(is_met)
}

/// A folder with the job's bundle in `old`, and in `new` with the first tool's limit edited.
fn bundles(job: Job, edit: &Edit) -> Result<TempDir> {
    let folder = process::folder()?;
    for (version, limit) in [("old", LIMIT), ("new", edit.limit)] {
        let root = folder.path().join(version);
        fs::create_dir_all(root.join("backends"))?;
        for (name, text) in job.bundle("", "")? {
            fs::write(root.join(name), text.replacen(LIMIT, limit, 1))?;
        }
    }
    Ok(folder)
}

fn prove(folder: &TempDir, edit: &Edit) -> Result<Timing> {
    let started = Instant::now();
    let mut command = Command::new(PERPRO);
    let output = command
        .args(["prove", "new", "--against", "old", "--json"])
        .current_dir(folder)
        .output()?;
    let whole = started.elapsed();
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let actions = report["actions"].as_array().ok_or_else(|| report.to_string())?;
    let changed: Vec<&Value> = actions.iter().filter(|it| it["result"] != "same").collect();
    if !matches!(changed[..], [only] if only["result"] == edit.result) {
        return Err(format!("{} got the wrong answer: {report}", edit.title).into());
    }
    let seconds = report["seconds"].as_f64().ok_or("the report has no time")?;
    Ok(Timing { whole, beyond_loading: Duration::from_secs_f64(seconds) })
}
