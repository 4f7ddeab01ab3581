//! Sealing the log, with replicas and retention, by a clock that the tests move.

use base64::{Engine as _, prelude::BASE64_STANDARD};

use super::*;
use crate::{
    seal::{SealKey, Summary, Verifier},
    service::log_export::ExportCursor,
};

on_each_engine!(
    racing_replicas_make_one_chain_of_bounded_ranges,
    retention_removes_whole_ranges_and_then_comes_to_rest,
    the_ranges_of_an_old_key_go_once_the_new_keys_first_has_expired,
);

/// A key, in PKCS #8.
pub(super) struct Key(pub Vec<u8>);

impl Key {
    pub fn new() -> Self {
        Self(SealKey::generate().unwrap())
    }

    pub fn read(&self) -> SealKey {
        SealKey::from_pkcs8(&self.0).unwrap()
    }
}

impl World {
    pub(super) async fn restart_sealing(&mut self, key: &Key) {
        let base64 = BASE64_STANDARD.encode(&key.0);
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{base64}\n-----END PRIVATE KEY-----\n");
        std::fs::write(self.dir.path().join("seal.pem"), pem).unwrap();
        self.environment.insert("PERPRO_LOG_SEAL_KEY_FILE".into(), "seal.pem".into());
        self.restart().await;
    }

    /// Does now what the background task would do within a second.
    pub(super) async fn seal(&self, key: &Key) {
        assert!(self.shared().audit_queue.flush().await);
        LogSealer::new(self.shared(), key.read(), self.clock.now()).catch_up().await.unwrap();
    }

    pub(super) async fn verify(&self, keys: &[&Key]) -> Summary {
        let mut verifier = Verifier::new(keys.iter().map(|key| key.read().public).collect());
        let mut cursor = ExportCursor::Start;
        loop {
            let query = ExportQuery { cursor, includes_unsealed: true, wait: Duration(0) };
            let page = self.use_cases().log_exporter.export(&self.auditor(), query).await.unwrap();
            page.lines.iter().for_each(|line| verifier.add(line));
            cursor = page.cursor.to_string().parse().unwrap();
            if !page.more {
                let summary = verifier.finish();
                assert_eq!(summary.faults, [""; 0]);
                return summary;
            }
        }
    }

    async fn write_now(&self, count: usize) {
        let entry = AuditEntry { time: self.clock.now(), ..AuditEntry::default() };
        self.write_entries(std::iter::repeat_n(entry, count)).await;
    }
}

async fn racing_replicas_make_one_chain_of_bounded_ranges(engine: Engine) {
    let key = Key::new();
    let mut w = World::new(engine).await;
    w.write_now(2500).await;
    w.clock.advance("1s");
    w.restart_sealing(&key).await;
    tokio::join!(w.seal(&key), w.seal(&key), w.seal(&key));

    let summary = w.verify(&[&key]).await;
    // The signing key's entry, and a bundle's for each start.
    assert_eq!((summary.sealed, summary.predating, summary.not_yet_sealed), (2503, 2502, 0));
    assert!((3..=4).contains(&summary.checkpoints), "{summary:?}");
}

async fn retention_removes_whole_ranges_and_then_comes_to_rest(engine: Engine) {
    let key = Key::new();
    let mut w = World::new(engine).await;
    w.restart_sealing(&key).await;
    w.write_now(1500).await;
    w.seal(&key).await;
    w.clock.advance("20d");
    w.write_now(7).await;
    w.seal(&key).await;

    w.clock.advance("11d");
    w.sweep().await;
    w.seal(&key).await;
    let summary = w.verify(&[&key]).await;
    assert_eq!((summary.sealed, summary.not_yet_sealed), (7, 0));
    assert!(summary.first_checkpoint > 2);

    w.clock.advance("20d");
    w.seal(&key).await;
    let emptied = w.verify(&[&key]).await;
    assert_eq!((emptied.sealed, emptied.checkpoints), (0, 1));
    w.clock.advance("100d");
    w.seal(&key).await;
    assert_eq!(w.verify(&[&key]).await.last_checkpoint, emptied.last_checkpoint);

    w.write_now(1).await;
    w.seal(&key).await;
    assert_eq!(w.verify(&[&key]).await.sealed, 1);
}

async fn the_ranges_of_an_old_key_go_once_the_new_keys_first_has_expired(engine: Engine) {
    let [old, new] = [Key::new(), Key::new()];
    let mut w = World::new(engine).await;
    w.restart_sealing(&old).await;
    w.seal(&old).await;
    w.clock.advance("10d");
    w.restart_sealing(&new).await;
    w.seal(&new).await;

    w.clock.advance("29d");
    w.write_now(5).await;
    w.seal(&new).await;
    assert_eq!(w.verify(&[&old, &new]).await.first_checkpoint, 1);
    w.clock.advance("2d");
    w.seal(&new).await;
    assert_eq!(w.verify(&[&new]).await.sealed, 5);
}
