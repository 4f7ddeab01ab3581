//! Proves that no call which meets a condition can be allowed.

use std::collections::BTreeSet;

use super::{
    call::{Evaluation, Exposure, input_of},
    cedar::Answer,
    doubt::Doubt,
    example::{Example, Outcome},
    prover::{Prover, Subject},
    side::Side,
    terms::*,
    test_text,
    unknowns::{Name, Unknowns},
};
use crate::{
    bundle::Condition,
    model::{Labels, Mode, Tool},
};

/// One `[[claim]]`.
pub struct Claim {
    pub name: String,
    /// Each is `backend/tool` or `backend/*`.
    pub tools: BTreeSet<String>,
    pub never: Condition,
}

/// What became of a claim.
pub enum ClaimResult {
    Proved {
        /// Whether no call could meet its condition, even with no policy in its way.
        is_vacuous: bool,
    },
    Disproved {
        tool: String,
        test: String,
    },
    NotProved {
        tool: String,
        doubt: Doubt,
    },
}

impl Prover<'_> {
    pub async fn prove(&self, side: Side<'_>, claim: &Claim) -> ClaimResult {
        let mut first_doubt = None;
        let mut is_vacuous = true;
        let is_covered = |tool: &&Tool| claim.tools.iter().any(|it| tool.is_named_by(it));
        for tool in side.bundle.tools().filter(is_covered) {
            (self.progress)(format!("Proving a claim for {}", tool.id));
            match self.disprove(side, claim, tool, &mut is_vacuous).await {
                Ok(None) => {}
                Ok(Some(test)) => return ClaimResult::Disproved { tool: tool.id.clone(), test },
                Err(doubt) => {
                    first_doubt
                        .get_or_insert(ClaimResult::NotProved { tool: tool.id.clone(), doubt });
                }
            }
        }
        first_doubt.unwrap_or(ClaimResult::Proved { is_vacuous })
    }

    /// The test of a call of this tool that breaks the claim, if there is one.
    async fn disprove(
        &self,
        side: Side<'_>,
        claim: &Claim,
        tool: &Tool,
        is_vacuous: &mut bool,
    ) -> Result<Option<String>, Doubt> {
        let bundle = side.bundle;
        if bundle.backends().get(&tool.backend).is_none_or(|it| it.mode == Mode::Observe) {
            return Err(Doubt::Observed(tool.backend.clone()));
        }
        let input = input_of(bundle, &tool.id).ok_or_else(|| Doubt::unsupported(&tool.id))?;
        let unknowns = &mut Unknowns::default();
        let exposure = &Exposure::new(unknowns, Labels::default());
        let condition_side = Side { bundle: claim.never.as_bundle(), ..side };
        let condition = Evaluation::new(unknowns, condition_side, input, exposure)?;
        let verdict = Evaluation::new(unknowns, side, input, exposure)?.verdict(unknowns, exposure);
        let is_valid = input.could_be_valid(unknowns);
        let verdict = verdict.if_valid(&is_valid);
        let is_read = and(is_valid, condition.is_admitted);
        let [is_met, is_met_once_approved] = [&condition.unapproved, &condition.approved]
            .map(|answers| and(is_read.clone(), any(answers.iter().map(Answer::is_forbidden))));

        let breaks = or(
            and(is_met.clone(), verdict.allows.clone()),
            and(is_met_once_approved.clone(), verdict.is_possible()),
        );
        let breaks_unapproved = |example: &Example| {
            example.judge(bundle) == Outcome::Allow
                && example.meets(&claim.never, false) == Some(true)
        };
        let breaks_approved = |example: &Example| {
            example.judge(bundle).is_possible() && example.meets(&claim.never, true) == Some(true)
        };
        let subject = Subject { side, other: claim.never.as_bundle(), tool: &tool.id };
        let shows = |example: &Example| breaks_unapproved(example) || breaks_approved(example);
        if let Some(example) = self.find(unknowns, breaks, &subject, &shows).await? {
            let name = format!("breaks the claim: {}", claim.name);
            let is_approved = !breaks_unapproved(&example);
            return Ok(Some(test_text::of_call(&name, &example, bundle, is_approved, None)));
        }

        // A missing fact matters only to a call that could be allowed without it.
        let supplied = unknowns.list().iter().filter(|it| matches!(it.name, Name::Supplied(_)));
        let matters = or(verdict.is_possible(), all(supplied.map(|it| it.term.clone())));
        let fails = any(condition.unapproved.iter().chain(&condition.approved).map(Answer::fails));
        let is_unknown =
            or(all([is_read.clone(), fails, matters]), and(verdict.is_possible(), not(is_read)));
        if self.solver.solve(unknowns, is_unknown).await?.is_some() {
            return Err(Doubt::ConditionFails);
        }
        if *is_vacuous {
            let could_be_met = self.solver.solve(unknowns, or(is_met, is_met_once_approved)).await;
            *is_vacuous = matches!(could_be_met, Ok(None));
        }
        Ok(None)
    }
}
