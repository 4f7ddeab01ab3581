//! A checkpoint: the signed statement of what one range of the log holds.

use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::{PublicKey, SealKey, export_line};
use crate::model::{Time, is_default, rfc3339};

const START: &str = r#"{"event":"checkpoint","#;
const SIGNATURE: &str = r#","signature":""#;

/// What a checkpoint says. Stored and exported in this form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(tag = "event", rename = "checkpoint")]
pub struct Checkpoint {
    /// From 1, with none left out.
    pub number: i64,
    #[serde(with = "rfc3339")]
    pub time: Time,
    /// When sealing began. Entries from before then were sealed as they stood.
    #[serde(with = "rfc3339")]
    pub began: Time,
    /// No entry of this range or of an earlier one is later. Retention goes by it.
    #[serde(with = "rfc3339")]
    pub latest: Time,
    /// The hash of the line of the checkpoint before. Empty in the first.
    pub previous: String,
    pub entries: usize,
    pub first_id: String,
    pub last_id: String,
    /// Of the range's lines, each with a line feed.
    pub sha256: String,
    /// The last checkpoint that retention removed, with its range, as this one was stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removed: i64,
    /// With `removed`: the time up to which entries had expired. It shows when ranges that were
    /// made to look old were removed in place of new ones.
    #[serde(default, skip_serializing_if = "is_default", with = "rfc3339")]
    pub expired: Time,
    pub key_id: String,
}

/// What sealing needs of an entry.
#[derive(Default, Deserialize)]
pub struct Heading {
    pub id: String,
    #[serde(with = "rfc3339")]
    pub time: Time,
}

/// The hash of a range, while its lines come.
pub struct RangeHash(digest::Context);

impl Checkpoint {
    /// Its line, with the signature as the last member.
    pub fn sign(&self, key: &SealKey) -> String {
        let signed = export_line(&serde_json::to_string(self).unwrap_or_default());
        let signature = BASE64_STANDARD.encode(key.sign(signed.as_bytes()));
        let members = signed.strip_suffix('}').unwrap_or_default();
        format!("{members}{SIGNATURE}{signature}\"}}")
    }

    /// Whether a line of an export claims to be a checkpoint.
    pub fn is_line(line: &str) -> bool {
        line.starts_with(START)
    }

    /// What a line says, whether or not that is signed.
    pub fn read_unchecked(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok().filter(|_| Self::is_line(line))
    }

    /// What a line says, if `key` signed that.
    pub fn read(line: &str, key: &PublicKey) -> Option<Self> {
        let (members, signature) = line.strip_suffix("\"}")?.rsplit_once(SIGNATURE)?;
        let signature = BASE64_STANDARD.decode(signature).ok()?;
        let signed = format!("{members}}}");
        Self::read_unchecked(&signed).filter(|_| key.verifies(signed.as_bytes(), &signature))
    }
}

impl Heading {
    pub fn of(entry: &str) -> Option<Self> {
        serde_json::from_str(entry).ok()
    }

    /// An entry's time, without reading the rest. It is the second member of each that perpro
    /// writes.
    pub fn time_of(entry: &str) -> Option<Time> {
        entry.split_once(r#","time":""#)?.1.split_once('"')?.0.parse().ok()
    }
}

impl Default for RangeHash {
    fn default() -> Self {
        Self(digest::Context::new(&digest::SHA256))
    }
}

impl RangeHash {
    pub fn add(&mut self, line: &str) {
        self.0.update(line.as_bytes());
        self.0.update(b"\n");
    }

    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }
}
