//! Observe mode: a backend whose calls are judged and logged as ever, but are not stopped by its
//! schemas, its policies, a budget or an approval.

use crate::model::{Problem, ProblemType};

/// What would have stopped a call, in the order of the checks.
#[derive(Default)]
pub struct Observation {
    /// The bundle's own. It still holds against a call that would be told another agent's result.
    pub denial: Option<Problem>,
    pub lacks_key: bool,
    /// A budget that the call breaks whatever has been spent.
    pub breaks_budget: bool,
    pub needs_approval: bool,
}

impl Observation {
    /// Notes what the bundle said of a call. The error is a denial that is enforced all the same.
    pub fn note(&mut self, reasons: Result<Vec<String>, Problem>) -> Result<(), Problem> {
        use ProblemType::{
            AgentNotPermitted, InvalidArguments, PolicyError, UnknownTool, UserNotPermitted,
        };
        match reasons {
            Ok(reasons) => self.needs_approval = !reasons.is_empty(),
            Err(denial) => match denial.kind {
                UnknownTool | InvalidArguments | PolicyError | UserNotPermitted
                | AgentNotPermitted => self.denial = Some(denial),
                _ => return Err(denial),
            },
        }
        Ok(())
    }

    /// The problem that the call would have been given. `spending` is that of its budgets' totals.
    pub fn problem(&self, spending: Option<ProblemType>) -> Option<ProblemType> {
        let in_order = [
            self.denial.as_ref().map(|denial| denial.kind),
            self.lacks_key.then_some(ProblemType::IdempotencyKeyRequired),
            self.breaks_budget.then_some(ProblemType::LimitExceeded),
            spending,
            self.needs_approval.then_some(ProblemType::ApprovalRequired),
        ];
        in_order.into_iter().flatten().next()
    }
}
