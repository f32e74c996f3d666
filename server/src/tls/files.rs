//! Reading certificates and keys from PEM files.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub(crate) fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&pem_text(path)?).collect();
    let certificates = certificates.map_err(|_| anyhow!("the PEM in {path:?} is malformed"))?;
    ensure!(!certificates.is_empty(), "{path:?} holds no certificate in PEM");
    Ok(certificates)
}

pub(crate) fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&pem_text(path)?).map_err(|error| match error {
        pem::Error::NoItemsFound => {
            anyhow!("{path:?} holds no private key in PEM, or only an encrypted one")
        }
        // The error would quote the key.
        _ => anyhow!("the PEM in {path:?} is malformed"),
    })
}

/// Whom a client trusts: the authorities in a file, or else those of the system.
#[cfg(feature = "cli")]
pub(crate) fn authorities(file: Option<&Path>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

/// Behind a byte-order mark the parser would miss the first section.
fn pem_text(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
