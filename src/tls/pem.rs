//! PEM files, however an editor saved them. An error names the file, and shows none of it.

use std::path::Path;

use tokio_rustls::rustls::pki_types::{
    CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer, pem::PemObject,
};

use crate::files::Source;

/// Reads at least one certificate.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = read(path)?;
    match CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => {
            Err(format!("{}: it holds no PEM certificate", path.display()))
        }
        Ok(all) => Ok(all),
        Err(_) => Err(format!("{}: a PEM block in it is cut short or damaged", path.display())),
    }
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|_| format!("{}: it holds no unencrypted PEM private key", path.display()))
}

pub fn read_public_key(path: &Path) -> Result<SubjectPublicKeyInfoDer<'static>, String> {
    SubjectPublicKeyInfoDer::from_pem_slice(&read(path)?)
        .map_err(|_| format!("{}: it holds no PEM public key", path.display()))
}

/// The comments around the blocks may be in any encoding.
fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    Ok(Source::new("", &text).text.into_bytes())
}
