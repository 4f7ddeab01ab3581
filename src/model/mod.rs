//! The product's nouns, with no behaviour that needs the outside world.

mod agent;
mod entry;
mod grant;
mod label;
pub mod limits;
mod problem;
mod session;
pub mod text;
mod time;
mod tool;

pub use agent::{Agent, Backend, Budget, Identity, SecretHashes, User};
pub use entry::{Entry, Event, Line};
pub use grant::Grant;
pub use label::{Label, Labels};
pub use problem::{Kind, OAuthError, Problem};
pub use session::Session;
pub use time::{Duration, Time, rfc3339};
pub use tool::{Destinations, Piece, Risk, Summary, Tool};
