//! Whom a client trusts, and how it proves who it is.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::url::TlsOptions;
use crate::tls;

pub(super) struct Tls {
    config: Arc<ClientConfig>,
    server_name: ServerName<'static>,
}

impl Tls {
    pub fn new(options: &TlsOptions) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(tls::authorities(
            options.authorities.as_ref().map(Path::new),
        )?);
        ensure!(!roots.is_empty(), "no certificate authority is known; add ?cacertfile=FILE");
        let builder = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match &options.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let secret = tls::private_key(key.as_ref())?;
                builder
                    .with_client_auth_cert(tls::certificates(chain.as_ref())?, secret)
                    .with_context(|| format!("cannot use {chain:?} with the key {key:?}"))?
            }
        };
        let name = &options.server_name;
        let server_name =
            name.clone().try_into().with_context(|| format!("{name:?} is not a host name"))?;
        Ok(Self { config: Arc::new(config), server_name })
    }

    pub fn session(&self) -> Result<ClientConnection, rustls::Error> {
        ClientConnection::new(Arc::clone(&self.config), self.server_name.clone())
    }
}
