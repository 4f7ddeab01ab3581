//! Whether more than one user is calling. A flood would take all of the processor, so while others
//! are about, the engines make it pause.

use std::time::{Duration, Instant};

/// How long a user who floods waits between their commits.
pub const PAUSE: Duration = Duration::from_millis(10);
/// Others are about for this long after the jobs of two users have followed each other.
const LASTS: Duration = Duration::from_secs(1);

/// Watches whose jobs arrive.
#[derive(Default)]
pub struct Company {
    last_user: Option<Vec<u8>>,
    until: Option<Instant>,
}

impl Company {
    pub fn note_job(&mut self, user: &[u8], now: Instant) {
        if self.last_user.as_deref() != Some(user) {
            self.until = self.last_user.replace(user.to_vec()).map(|_| now + LASTS);
        }
    }

    pub fn is_about(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| now < until)
    }
}
