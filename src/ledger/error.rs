//! Why the ledger could not do something.

use std::time::Duration;

use crate::model::Problem;

/// A failure of the ledger. No message quotes what a row holds.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The database, its driver or the system said this.
    #[error("{0}")]
    Database(String),
    /// The storage is not one that this server can use.
    #[error("{0}")]
    Unusable(String),
    #[error(
        "its format is {found}, and this version of perpro knows formats up to {known}; \
         upgrade perpro"
    )]
    NewerFormat { found: i64, known: usize },
    #[error("it is in use: another perpro server is using it, or a copy")]
    InUse,
    #[error("a row does not fit its format ({0})")]
    MalformedRow(String),
    /// The state was not the one that the rule saw.
    #[error("a write did not change exactly one row: {sql}")]
    Conflict { sql: String },
    #[error("the ledger did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the transaction ran out of time")]
    TransactionTimeout,
    #[error("the transaction waited too long for its turn")]
    QueueTimeout,
    #[error("a rule panicked")]
    RulePanicked,
    #[error("the ledger dropped a transaction")]
    Dropped,
    #[error("the ledger is closed")]
    Closed,
}

/// The result of anything that the ledger does.
pub type Result<T> = std::result::Result<T, Error>;

/// The caller learns only that it should retry. The cause is for the operator.
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        tracing::error!(cause = %error, "the ledger failed");
        Self::unavailable()
    }
}

/// Without serde's own message, which may quote what the row holds.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::MalformedRow(format!("at column {}", error.column()))
    }
}
