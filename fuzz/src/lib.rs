//! The modules that read untrusted bytes. They are private to `perpro`, so they are included by
//! path.

#![allow(dead_code, unused_imports, reason = "the server uses more of them than these checks do")]

#[path = "../../src/bundle/mod.rs"]
mod bundle;
#[path = "../../src/clock/mod.rs"]
mod clock;
#[path = "../../src/derived/mod.rs"]
mod derived;
#[path = "../../src/files/mod.rs"]
mod files;
#[path = "../../src/history/mod.rs"]
mod history;
#[path = "../../src/identity/mod.rs"]
mod identity;
#[path = "../../src/json/mod.rs"]
mod json;
#[path = "../../src/model/mod.rs"]
mod model;
#[path = "../../src/policy/mod.rs"]
mod policy;
#[path = "../../src/rules/mod.rs"]
mod rules;
#[path = "../../src/seal/mod.rs"]
mod seal;
#[path = "../../src/tls/mod.rs"]
mod tls;
#[path = "../../src/testing/untrusted.rs"]
mod untrusted;

use std::sync::LazyLock;

use untrusted::Checks;

pub static CHECKS: LazyLock<Checks> =
    LazyLock::new(|| Checks::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../policies").as_ref()));
