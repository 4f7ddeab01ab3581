//! The format of a sealed log: its lines, its signed checkpoints, and the check of both.
//! docs/audit.md gives the format to those who write their own verifier, so it never changes.

mod checkpoint;
mod key;
mod verify;

use std::fmt::Write;

use aws_lc_rs::digest;

pub use checkpoint::{Checkpoint, Heading, RangeHash};
pub use key::{PublicKey, SealKey};
pub use verify::{Summary, Verifier};

/// JSON text as it is exported and sealed: in printable ASCII, with any other character escaped.
/// No terminal acts on such a line, and no change of encoding alters it.
pub fn export_line(json: &str) -> String {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte);
    // Not `all`, which could stop early and so takes one byte at a time.
    if json.bytes().fold(true, |so_far, byte| so_far & is_plain(byte)) {
        return json.to_owned();
    }
    let mut line = String::with_capacity(json.len());
    for c in json.chars() {
        if u8::try_from(c).is_ok_and(is_plain) {
            line.push(c);
            continue;
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = write!(line, "\\u{unit:04x}");
        }
    }
    line
}

/// The SHA-256 of a line, by which the next checkpoint names this one.
pub fn hash_of(line: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, line.as_bytes()))
}

#[cfg(test)]
mod tests;
