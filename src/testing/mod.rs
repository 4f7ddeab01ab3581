//! What the tests share.

mod engine;
mod entrance;
mod files;
pub mod fuzzing;
mod idp;
mod parsers_tests;
mod requests;
mod untrusted;
mod world;

use std::sync::atomic::{AtomicI64, Ordering};

use proptest::test_runner::{Config, RngSeed};

pub use engine::{Engine, connect_to_postgres, empty_postgres, on_postgres};
pub use entrance::Entrance;
pub use files::Files;
pub use idp::Signer;
pub use requests::*;
pub use world::{ALL_SCOPES, World};

use crate::{
    clock::Clock,
    model::{Duration, Time},
};

/// Settings for proptest that give the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(8693), failure_persistence: None, ..Config::default() }
}

/// A seeded source of random choices (SplitMix64), for tests whose every step depends on the one
/// before.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn subset<T: Clone>(&mut self, items: &[T]) -> Vec<T> {
        items.iter().filter(|_| self.below(2) == 0).cloned().collect()
    }
}

/// A clock that moves only when a test advances it.
pub struct ManualClock(AtomicI64);

impl Default for ManualClock {
    fn default() -> Self {
        Self(AtomicI64::new(1_800_000_000_000))
    }
}

impl ManualClock {
    pub fn advance(&self, length: &str) {
        self.0.fetch_add(length.parse::<Duration>().unwrap().0, Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Time {
        Time(self.0.load(Ordering::SeqCst))
    }

    fn given_database_time(&self, _shown: Time, _asked: std::time::Instant) -> Time {
        self.now()
    }
}

/// Makes each `async fn NAME(engine: Engine)` a test on every ledger engine.
macro_rules! on_each_engine {
    ($($name:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $name() {
                super::$name($crate::testing::Engine::Sqlite).await;
            })*
        }

        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs a PostgreSQL server in PERPRO_TEST_POSTGRES"]
            async fn $name() {
                super::$name($crate::testing::Engine::Postgres).await;
            })*
        }
    };
}
pub(crate) use on_each_engine;
