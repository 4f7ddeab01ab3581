//! The Ed25519 key that signs checkpoints, and its public half.

use aws_lc_rs::{
    digest,
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};

/// RFC 8410 section 4: all of a SubjectPublicKeyInfo but the key itself.
const SPKI_START: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// Signs checkpoints.
pub struct SealKey {
    pair: Ed25519KeyPair,
    pub public: PublicKey,
}

/// Checks checkpoints.
#[derive(Clone)]
pub struct PublicKey {
    bytes: Vec<u8>,
    /// The first 16 digits of the SHA-256 of its 32 bytes.
    pub id: String,
}

impl SealKey {
    /// A new key, in PKCS #8.
    pub fn generate() -> Result<Vec<u8>, String> {
        let document = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
        Ok(document.map_err(|_| "no key could be made")?.as_ref().to_vec())
    }

    /// `None` if it is no Ed25519 key.
    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_pkcs8(der).ok()?;
        Some(Self { public: PublicKey::new(pair.public_key().as_ref()), pair })
    }

    pub(super) fn sign(&self, message: &[u8]) -> impl AsRef<[u8]> + use<> {
        self.pair.sign(message)
    }
}

impl PublicKey {
    fn new(bytes: &[u8]) -> Self {
        let hash = digest::digest(&digest::SHA256, bytes);
        Self { bytes: bytes.to_vec(), id: hex::encode(&hash.as_ref()[..8]) }
    }

    /// `None` if it is no Ed25519 key.
    pub fn from_spki(der: &[u8]) -> Option<Self> {
        der.strip_prefix(SPKI_START).filter(|bytes| bytes.len() == 32).map(Self::new)
    }

    pub fn to_spki(&self) -> Vec<u8> {
        [SPKI_START, &self.bytes].concat()
    }

    pub(super) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.bytes).verify(message, signature).is_ok()
    }
}
