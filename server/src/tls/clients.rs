//! Checking clients' certificates, and saying why one with a P-521 key cannot be checked.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, OtherError, RootCertStore,
    SignatureScheme,
};
use tracing::warn;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::asn1::ObjectIdentifier;

use super::files::certificates;
use super::provider::provider;

const P521: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.35");

#[derive(Debug, thiserror::Error)]
#[error("P-521 keys are not supported; use P-256, P-384, Ed25519 or RSA")]
pub(super) struct UnsupportedKey;

pub(super) fn has_p521_key(certificate: &CertificateDer<'_>) -> bool {
    Certificate::from_der(certificate).is_ok_and(|it| {
        let algorithm = &it.tbs_certificate().subject_public_key_info().algorithm;
        algorithm.parameters.as_ref().is_some_and(|curve| curve.value() == P521.as_bytes())
    })
}

/// Trusts the authorities in a file.
pub(super) fn verifier(
    path: &Path,
    is_required: bool,
) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    let authorities = certificates(path)?;
    let unusable = authorities.iter().filter(|it| has_p521_key(it)).count();
    ensure!(unusable < authorities.len(), "cannot use {path:?}: {UnsupportedKey}");
    if unusable > 0 {
        warn!("{unusable} of the authorities in {path:?} will let no client in: {UnsupportedKey}");
    }
    let mut roots = RootCertStore::empty();
    for certificate in authorities {
        roots.add(certificate).with_context(|| format!("cannot use an authority in {path:?}"))?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    let builder = if is_required { builder } else { builder.allow_unauthenticated() };
    Ok(Arc::new(Verifier(builder.build()?)))
}

/// Advertises P-521 only to refuse such certificates with a clear error. Otherwise their clients
/// would show no certificate at all, and neither side could tell why.
#[derive(Debug)]
struct Verifier(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.0.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verdict = self.0.verify_client_cert(certificate, intermediates, now);
        if has_p521_key(certificate) || (verdict.is_err() && intermediates.iter().any(has_p521_key))
        {
            return Err(CertificateError::Other(OtherError(Arc::new(UnsupportedKey))).into());
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.0.supported_verify_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}
