//! `perpro prove`.

use std::{collections::HashMap, path::PathBuf, time::Instant};

use super::{
    Context, Failure, Result,
    progress::Progress,
    project::Project,
    proof_report::Report,
    test_case::TestCase,
    test_file::{self, Tests},
};
use crate::{
    config::process_environment,
    files::Diagnostics,
    json::Json,
    model::{Duration, text::visible},
    prove::{ClaimResult, Prover, SOLVER_VARIABLE, Side, Solver, Tables},
};

// The arguments of `perpro prove`.
#[derive(clap::Args)]
pub struct Args {
    /// The bundle [default: the settings' policies, or ./policies]
    dir: Option<PathBuf>,
    /// Also show that the bundle grants nothing that this one does not
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// How long the solver may take over one question
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    timeout: Duration,
}

pub async fn run(args: &Args, context: &Context) -> Result {
    let project = Project::find(args.dir.as_deref(), context)?;
    let (bundle, _) = project.build()?;
    let mut warnings = Diagnostics::default();
    let Tests { cases, claims } =
        test_file::read_all(&project.folder, Some(&bundle), &mut warnings);
    if warnings.error_count() > 0 {
        return Err(warnings.into());
    }
    let old = match &args.against {
        // Today's settings may name what the old bundle does not have yet.
        Some(dir) => {
            Some(Project { config: None, ..Project::find(Some(dir), context)? }.build()?.0)
        }
        None if claims.is_empty() => {
            let tests = format!("{}/tests/*.toml", project.folder.path);
            return Err(
                format!("nothing to prove: add a [[claim]] to {tests}, or use --against").into()
            );
        }
        None => None,
    };

    let loaded = Instant::now();
    let program = process_environment(SOLVER_VARIABLE).filter(|it| !it.is_empty());
    let solver = match Solver::start(program.map(Into::into), args.timeout.into()).await {
        Ok(solver) => solver,
        Err(message) if context.out.json => {
            context.out.value(&serde_json::json!({ "ok": false, "solver_error": message }));
            return Err(Failure::Reported);
        }
        Err(message) => return Err(message.into()),
    };
    let progress = Progress::start("Proving");
    let show_progress = |message: String| progress.set(visible(&message));
    let prover = Prover { solver, tested: arguments_by_tool(&cases), progress: &show_progress };
    let mut results = Vec::new();
    if !claims.is_empty() {
        let side = Side { bundle: &bundle, tables: &Tables::of_one(&bundle) };
        for written in &claims {
            let result = prover.prove(side, &written.claim).await;
            let is_warned =
                warnings.0.iter().any(|it| it.one_line() == written.if_vacuous.one_line());
            if matches!(result, ClaimResult::Proved { is_vacuous: true }) && !is_warned {
                warnings.push(written.if_vacuous.clone());
            }
            results.push((written, result));
        }
    }
    let comparison = match &old {
        Some(old) => Some(prover.compare(&bundle, old).await),
        None => None,
    };
    drop(progress);

    let report =
        Report { claims: results, comparison, warnings, seconds: loaded.elapsed().as_secs_f64() };
    report.print(&context.out);
    if report.is_ok() { Ok(()) } else { Err(Failure::Reported) }
}

fn arguments_by_tool(cases: &[TestCase]) -> HashMap<String, Vec<Json>> {
    let mut by_tool: HashMap<String, Vec<Json>> = HashMap::new();
    for case in cases {
        if let Some((tool, arguments)) = case.tool.clone().zip(case.parsed_arguments()) {
            by_tool.entry(tool).or_default().push(arguments);
        }
    }
    by_tool
}
