//! Signing keys: preparing, listing, rotating, retiring and publishing them.

use std::{sync::Arc, time::Duration};

use super::{
    callers::{Auditor, Caller, Operator, server_entry},
    shared::{ActiveBundle, RevocationCache, Shared, SyncError},
};
use crate::{
    clock::Clock,
    identity::{Sealer, SigningAlgorithm},
    ledger::{self, Ledger},
    model::{AuditEntry, Event, Problem},
    rules::{
        Read,
        keys::{Reseal, Retire, Rotate, StoredKey},
    },
};

/// How long a verifier waits for the newest keys before it gets the ones that are known.
const SYNC_TIMEOUT: Duration = Duration::from_secs(1);

/// Why the signing keys could not be changed.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
    #[error(transparent)]
    Sync(#[from] SyncError),
    /// A key could not be made, encrypted or decrypted.
    #[error("{0}")]
    Cryptography(String),
}

impl From<KeyError> for Problem {
    fn from(error: KeyError) -> Self {
        tracing::error!(cause = %error, "the signing keys could not be changed");
        Self::unavailable()
    }
}

/// Looks after the keys that sign perpro's tokens.
pub struct Keys {
    algorithm: SigningAlgorithm,
    clock: Arc<dyn Clock>,
    bundle: Arc<ActiveBundle>,
    sealer: Arc<Sealer>,
    cache: Arc<RevocationCache>,
    ledger: Ledger,
}

impl Keys {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            algorithm: shared.config.signing_algorithm,
            clock: Arc::clone(&shared.clock),
            bundle: Arc::clone(&shared.bundle),
            sealer: Arc::clone(&shared.sealer),
            cache: Arc::clone(&shared.revocation_cache),
            ledger: shared.ledger.clone(),
        }
    }

    /// At start-up: encrypts the stored keys as the environment asks, and makes sure that one of
    /// the set algorithm signs.
    pub async fn prepare(&self) -> Result<(), KeyError> {
        let mut resealed = Vec::new();
        for key in self.ledger.read([Read::Keys]).await?.keys {
            resealed.extend(self.sealer.reseal(&key).map_err(KeyError::Cryptography)?);
        }
        self.ledger.run(Reseal(resealed)).await?;
        let entry = server_entry(Event::Key, self.clock.now());
        self.add(Rotate { only_if_needed: true, ..self.rotation(entry)? }).await
    }

    /// The public keys, as a JWKS. Anyone may ask.
    pub async fn jwks(&self) -> serde_json::Value {
        // A new key signs at once, on any replica, so a verifier that refetches must get it.
        let _ = tokio::time::timeout(SYNC_TIMEOUT, self.cache.sync()).await;
        self.cache.keys().jwks()
    }

    pub async fn list(&self, _auditor: &Caller<Auditor>) -> Result<Vec<StoredKey>, Problem> {
        Ok(self.ledger.read([Read::Keys]).await?.keys)
    }

    /// Returns the key that now signs.
    pub async fn rotate(&self, operator: &Caller<Operator>) -> Result<StoredKey, Problem> {
        let rotation = self.rotation(operator.signed_entry(Event::Key, self.clock.now()))?;
        let key = rotation.new.clone();
        self.add(rotation).await?;
        Ok(key)
    }

    pub async fn retire(&self, operator: &Caller<Operator>, key_id: String) -> Result<(), Problem> {
        let entry = operator.signed_entry(Event::Key, self.clock.now());
        self.ledger.run(Retire { key_id, entry }).await??;
        Ok(self.cache.sync().await.map_err(KeyError::from)?)
    }

    fn rotation(&self, entry: AuditEntry) -> Result<Rotate, KeyError> {
        Ok(Rotate {
            new: self
                .sealer
                .new_key(self.algorithm, self.clock.now())
                .map_err(KeyError::Cryptography)?,
            only_if_needed: false,
            longest_token_ttl: self.bundle.get().longest_token_ttl(),
            entry,
        })
    }

    async fn add(&self, rotation: Rotate) -> Result<(), KeyError> {
        self.ledger.run(rotation).await?;
        Ok(self.cache.sync().await?)
    }
}
