//! Proofs about every call that a bundle could be asked.
//!
//! `cedar-policy-symcc` turns each policy into a formula. The rest of perpro's verdict is written
//! here as formulas too, and `cvc5` looks for a call that makes them true. Every real call is among
//! those that the solver may choose, so if it finds none, there is none. What it does find may be
//! no real call, so it is shown only once the real bundles have confirmed it.

// The formulas.
mod arguments;
mod call;
mod cedar;
mod context;
mod derived;
mod entities;
mod history;
mod lowering;
mod permissions;
mod side;
mod terms;
mod unknowns;

// From a formula to a real call.
mod doubt;
mod example;
mod from_model;
mod model;
mod prover;
mod samples;
mod search;
mod shrink;
mod solver;
mod test_text;

// The questions.
mod claims;
mod compare;
mod settings;
mod unchanged;
mod widening;

pub use claims::{Claim, ClaimResult};
pub use compare::{ActionResult, Comparison};
pub use doubt::Doubt;
pub use prover::Prover;
pub use settings::Effect;
pub use side::{Side, Tables};
pub use solver::{SOLVER_VARIABLE, Solver};
