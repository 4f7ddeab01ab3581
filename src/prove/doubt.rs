//! Why a question has no answer.

/// The reason why something is neither proved nor disproved.
#[derive(Debug, thiserror::Error)]
pub enum Doubt {
    #[error("the solver had no answer within {0} s; allow it more with --timeout")]
    TimedOut(u64),
    #[error("the solver failed: {0}")]
    Solver(String),
    #[error("the solver cannot be told of {0}")]
    Unsupported(String),
    #[error("the solver could not rule it out, but what it found was no real call")]
    NoRealCall,
    #[error("the backend {0} only observes, so no policy stops its calls")]
    Observed(String),
    #[error(
        "its condition can fail to evaluate, as by an overflow, a missing fact or a number that \
         Cedar cannot hold"
    )]
    ConditionFails,
}

impl Doubt {
    pub fn unsupported(what: impl ToString) -> Self {
        Self::Unsupported(what.to_string())
    }
}
