//! Holds proofs against `Bundle::judge`, over every request of a small domain.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    small_bundles::{Small, TOOL},
    *,
};
use crate::{
    bundle::Bundle,
    prove::{Doubt, Effect},
};

/// From the least that a bundle can give a request to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Given {
    Nothing,
    /// The more people, the less.
    WithApprovers(std::cmp::Reverse<usize>),
    All,
}

fn given(bundle: &Bundle, case: &TestCase) -> Given {
    let Ok(explanation) = case.evaluate(bundle, &Limits::default(), Time(0)) else {
        return Given::Nothing;
    };
    match explanation.verdict {
        "allow" => Given::All,
        "approval-required" => Given::WithApprovers(std::cmp::Reverse(
            bundle.approvers_needed(TOOL, &explanation.reasons),
        )),
        _ => Given::Nothing,
    }
}

fn widening(now: Given, before: Given) -> Option<&'static str> {
    match (now, before) {
        _ if now <= before => None,
        (_, Given::Nothing) => Some("newly-possible"),
        (Given::All, _) => Some("no-approval"),
        _ => Some("fewer-approvers"),
    }
}

/// `PERPRO_PROOF_SEEDS=5000` makes a longer run.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("PERPRO_PROOF_SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// A prover that doubted everything would never be wrong, so most cases must have an answer.
fn check_tally(tally: &BTreeMap<&str, usize>) {
    println!("{tally:?}");
    let total: usize = tally.values().sum();
    let share = |word| tally.get(word).copied().unwrap_or(0) * 100 / total;
    assert!(
        share("proved") >= 15 && share("shown") >= 15 && share("not proved") <= 15,
        "{tally:?}"
    );
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn no_edit_that_widens_is_proved_harmless() {
    let prover = prover().await;
    let mut tally = BTreeMap::new();
    for seed in seeds(60) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let old = Small::new(rng, [TOOL, TOOL, TOOL, "delegate", "approve"][seed as usize % 5]);
        let new = old.edited(rng);
        let [new_files, old_files] = [&new, &old].map(Small::files);
        let [new_bundle, old_bundle] = [&new_files, &old_files].map(Files::bundle);
        let comparison = compare(&prover, &new_files, &old_files).await;
        let result = comparison.actions.iter().find(|it| it.action == old.action).unwrap();

        for case in old.domain() {
            let now = given(&new_bundle, &case);
            let before = given(&old_bundle, &case);
            let is_found = |name| result.findings.iter().any(|it| it.widening.name() == name);
            assert!(widening(now, before).is_none_or(is_found), "seed {seed}: a false proof");
            assert!(now == before || result.effect != Effect::Same, "seed {seed}: not the same");
        }
        for finding in &result.findings {
            let Ok(test) = &finding.test else {
                println!("seed {seed}: {:?}", finding.test);
                continue;
            };
            let case = &read_tests(&new_files, test)[0];
            let found = widening(given(&new_bundle, case), given(&old_bundle, case));
            assert_eq!(found, Some(finding.widening.name()), "seed {seed}: {test}");
        }
        let word = match result.findings.as_slice() {
            [] => "proved",
            findings if findings.iter().all(|it| it.test.is_ok()) => "shown",
            _ => "not proved",
        };
        *tally.entry(word).or_default() += 1;
    }
    check_tally(&tally);
}

#[tokio::test]
#[ignore = "needs cvc5"]
async fn no_false_claim_is_proved() {
    let prover = prover().await;
    let mut tally = BTreeMap::new();
    for seed in seeds(40) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut small = Small::new(rng, TOOL);
        let condition = small.condition(rng, 2);
        // A claim that no policy is meant for is seldom true.
        if rng.random_bool(0.6) {
            small.forbid(rng, &condition);
        }
        let needs_person = rng.random_bool(0.5);
        let never = if needs_person {
            format!("{condition} && !context.approved")
        } else {
            condition.clone()
        };
        let files = with_claim(&small.files(), TOOL, &never);
        let bundle = files.bundle();
        let meeting = small.allowing(&condition).files().bundle();
        let breaks = |case: &TestCase| {
            let given_here = given(&bundle, case);
            let is_allowed =
                given_here == Given::All || (!needs_person && given_here != Given::Nothing);
            is_allowed && given(&meeting, case) != Given::Nothing
        };

        let word = match &prove(&prover, &files).await[0] {
            ClaimResult::Proved { .. } => {
                assert!(!small.domain().iter().any(breaks), "seed {seed}: a false proof");
                "proved"
            }
            ClaimResult::Disproved { test, .. } => {
                let case = TestCase { approved: None, ..read_tests(&files, test).remove(0) };
                assert!(breaks(&case), "seed {seed}: {test}");
                "shown"
            }
            ClaimResult::NotProved { doubt: Doubt::ConditionFails, .. } => "can fail",
            ClaimResult::NotProved { doubt, .. } => {
                println!("seed {seed}: {doubt}");
                "not proved"
            }
        };
        *tally.entry(word).or_default() += 1;
    }
    check_tally(&tally);
}
