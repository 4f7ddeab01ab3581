//! Proofs with the real solver. Each counterexample is pasted into its bundle, and run as
//! `perpro test` would.

mod claims;
mod differential;
mod edits;
mod small_bundles;

use std::time::Duration;

use super::{test_case::TestCase, test_file, test_result::TestResult};
use crate::{
    config::Limits,
    files::Diagnostics,
    model::Time,
    prove::{ClaimResult, Comparison, Prover, SOLVER_VARIABLE, Side, Solver, Tables},
    testing::Files,
};

async fn prover() -> Prover<'static> {
    let solver = Solver::start(std::env::var_os(SOLVER_VARIABLE), Duration::from_secs(120));
    Prover { solver: solver.await.unwrap(), tested: Default::default(), progress: &|_| {} }
}

async fn compare(prover: &Prover<'_>, new: &Files, old: &Files) -> Comparison {
    let comparison = prover.compare(&new.bundle(), &old.bundle()).await;
    for finding in comparison.actions.iter().flat_map(|action| &action.findings) {
        if let Ok(test) = &finding.test {
            paste(new, test);
        }
    }
    comparison
}

/// The result of each claim among the files.
async fn prove(prover: &Prover<'_>, files: &Files) -> Vec<ClaimResult> {
    let bundle = files.bundle();
    let mut diagnostics = Diagnostics::default();
    let claims = test_file::read_all(&files.folder(), Some(&bundle), &mut diagnostics).claims;
    assert_eq!(diagnostics.error_count(), 0, "{diagnostics}");
    let side = Side { bundle: &bundle, tables: &Tables::of_one(&bundle) };
    let mut results = Vec::new();
    for written in &claims {
        let result = prover.prove(side, &written.claim).await;
        if let ClaimResult::Disproved { test, .. } = &result {
            assert!(test.contains("expect = \"allow\""), "{test}");
            paste(files, test);
        }
        results.push(result);
    }
    results
}

fn with_claim(files: &Files, tool: &str, never: &str) -> Files {
    let claim = format!("[[claim]]\nname = 'c'\ntools = ['{tool}']\nnever = '{never}'");
    files.clone().add("policies/tests/claim.toml", &claim)
}

/// Checks that the tests load and pass in the bundle.
fn paste(files: &Files, tests: &str) {
    let bundle = files.bundle();
    for case in read_tests(files, tests) {
        let result = TestResult::of(case, &bundle, &Limits::default(), Time(0));
        assert_eq!(result.failure, None, "{tests}");
    }
}

fn read_tests(files: &Files, tests: &str) -> Vec<TestCase> {
    let mut files = files.clone();
    files.0.retain(|path, _| !path.contains("/tests/"));
    let files = files.add("policies/tests/pasted.toml", tests);
    let mut diagnostics = Diagnostics::default();
    let cases = test_file::read_all(&files.folder(), Some(&files.bundle()), &mut diagnostics).cases;
    assert_eq!(diagnostics.error_count(), 0, "{diagnostics}\n{tests}");
    assert!(!cases.is_empty(), "{tests}");
    cases
}

/// A bundle of the repository, by its path.
fn bundle_at(path: &str) -> Files {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let mut files = Files(Default::default());
    for folder in ["", "backends/", "tests/"] {
        for entry in std::fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
            if let Ok(text) = std::fs::read_to_string(entry.path()) {
                let name = entry.file_name().into_string().unwrap();
                files.0.insert(format!("policies/{folder}{name}"), text);
            }
        }
    }
    files
}
