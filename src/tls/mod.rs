//! Certificates and keys from files, and whom a client believes.

mod legacy_chain;
mod pem;
mod verifier;

use std::{path::Path, sync::Arc};

use tokio_rustls::rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    crypto::aws_lc_rs,
    sign::{CertifiedKey, SingleCertAndKey},
};

pub use pem::{read_certificates, read_key, read_public_key};
pub use tokio_rustls::rustls::{DEFAULT_VERSIONS as ALL_VERSIONS, version::TLS13};
pub use verifier::{NameCheck, PrivateAuthorities};

/// Who may vouch for a server.
pub enum Trust {
    System,
    /// For a connection that uses no TLS, and so needs no certificate store.
    Nobody,
    Private(PrivateAuthorities),
}

/// A client's own certificate and key.
pub struct ClientIdentity(CertifiedKey);

impl ClientIdentity {
    pub fn read(certificate_file: &Path, key_file: &Path) -> Result<Self, String> {
        let chain = read_certificates(certificate_file)?;
        let provider = aws_lc_rs::default_provider();
        let key = provider.key_provider.load_private_key(read_key(key_file)?);
        let key = key.map_err(|error| format!("{}: {error}", key_file.display()))?;
        // rustls would compare the two itself, but cannot read a certificate of version 1.
        let certified = chain.first().and_then(|own| legacy_chain::public_key(own).ok());
        if certified != key.public_key() {
            let certificate = certificate_file.display();
            return Err(format!("{} is not the key of {certificate}", key_file.display()));
        }
        Ok(Self(CertifiedKey::new(chain, key)))
    }
}

pub fn client_config(
    trust: Trust,
    identity: Option<ClientIdentity>,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder = builder.with_protocol_versions(versions).map_err(|error| error.to_string())?;
    let builder = match trust {
        Trust::System => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder.with_root_certificates(roots)
        }
        Trust::Nobody => builder.with_root_certificates(RootCertStore::empty()),
        Trust::Private(authorities) => {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(authorities))
        }
    };
    Ok(match identity {
        Some(ClientIdentity(key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    })
}
