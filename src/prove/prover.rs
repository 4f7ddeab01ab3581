//! Finds a real request for which a formula is true, or shows that there is none.

use std::collections::HashMap;

use super::{
    call::input_of,
    doubt::Doubt,
    example::Example,
    from_model::example_of,
    model::Model,
    search::Search,
    shrink::shrink,
    side::Side,
    solver::Solver,
    terms::*,
    unknowns::{Name, Unknowns},
};
use crate::{bundle::Bundle, json::Json};

/// How many models are tried with each set of preferences.
const MODELS: usize = 6;

/// The solver, and what helps to turn its models into calls.
pub struct Prover<'a> {
    pub solver: Solver,
    /// The arguments of the bundle's tests, by tool.
    pub tested: HashMap<String, Vec<Json>>,
    /// Is told what is being proved.
    pub progress: &'a dyn Fn(String),
}

/// What formulas are about.
pub struct Subject<'a> {
    /// The bundle that is to allow the request.
    pub side: Side<'a>,
    /// The other bundle that the formulas come from.
    pub other: &'a Bundle,
    /// Empty for a delegation.
    pub tool: &'a str,
}

impl Prover<'_> {
    /// `None` only if the solver has shown that `formula` is never true. `shows` asks the real
    /// bundles the same question of one request.
    pub async fn find(
        &self,
        unknowns: &Unknowns,
        formula: Term,
        subject: &Subject<'_>,
        shows: &dyn Fn(&Example) -> bool,
    ) -> Result<Option<Example>, Doubt> {
        let Some(first) = self.solver.solve(unknowns, formula.clone()).await? else {
            return Ok(None);
        };
        // From here on the answer is no proof, whatever is assumed.
        let ids = unknowns.list().iter().filter(|it| matches!(it.name, Name::Id(_)));
        let named = all(ids.map(|id| not(eq(id.term.clone(), text("")))));
        let likely = and(named.clone(), all(unknowns.likely.iter().cloned()));
        let tidy = and(likely.clone(), all(unknowns.tidy.iter().cloned()));
        for preferred in [tidy, likely, named] {
            let mut untried = and(formula.clone(), preferred);
            for _ in 0..MODELS {
                let found = self.solver.solve(unknowns, untried.clone());
                let Ok(Some(model)) = found.await else { break };
                if let Some(example) = self.make_real(&model, subject, shows) {
                    return Ok(Some(example));
                }
                untried = and(untried, not(same_guesses(&model)));
            }
        }
        self.make_real(&first, subject, shows).map(Some).ok_or(Doubt::NoRealCall)
    }

    fn make_real(
        &self,
        model: &Model,
        subject: &Subject<'_>,
        shows: &dyn Fn(&Example) -> bool,
    ) -> Option<Example> {
        let shows = &|example: &Example| !example.user.id.is_empty() && shows(example);
        let example = example_of(model, subject.side, subject.tool);
        let found = match input_of(subject.side.bundle, &example.tool) {
            Some(input) => {
                let bundles = &[subject.side.bundle, subject.other];
                let tested = self.tested.get(&example.tool).map_or(&[][..], Vec::as_slice);
                Search { model, input, bundles, tested }.run(example, shows)
            }
            None => Some(example).filter(shows),
        };
        Some(shrink(found?, shows))
    }
}

/// Holds of each model that guesses as this one does at what the solver cannot work out.
fn same_guesses(model: &Model) -> Term {
    let guesses = model.0.iter().filter(|choice| {
        matches!(
            choice.name,
            Name::Matches(..) | Name::Derived(..) | Name::Unfit(..) | Name::Trusted(..)
        )
    });
    all(guesses.filter_map(|choice| match choice.value {
        Json::Bool(flag) => Some(eq(choice.term.clone(), flag.into())),
        _ => None,
    }))
}
