//! TLS for the HTTP requests that the program makes.

use std::path::Path;

use anyhow::ensure;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// Trusts the authorities in `ca_file`, which users give as `flag`, or else those of the system.
pub(crate) fn for_requests(ca_file: Option<&Path>, flag: &str) -> anyhow::Result<TlsConfig> {
    let roots = super::authorities(ca_file)?;
    ensure!(!roots.is_empty(), "there is no certificate to trust; give a PEM file as {flag}");
    let roots: Vec<_> = roots.iter().map(|it| Certificate::from_der(it).to_owned()).collect();
    Ok(TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(super::provider())
        .build())
}
