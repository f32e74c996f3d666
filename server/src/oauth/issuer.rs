//! Fetching an issuer's keys and endpoints.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::Uri;

use super::Options;
use super::keys::Keys;
use crate::tls;

/// For each of the two requests, so that a login which waits for them ends within its own timeout.
const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_DOCUMENT_BYTES: u64 = 1 << 20;

/// What OpenID discovery tells.
#[derive(Default, Deserialize)]
pub(super) struct Discovery {
    jwks_uri: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

pub(super) struct Fetched {
    pub keys: Keys,
    pub discovery: Discovery,
}

pub(crate) struct Issuer {
    agent: Agent,
    /// Unless nothing is needed of it.
    discovery_url: Option<String>,
    jwks_uri: Option<String>,
    /// It is on this machine, and may do without TLS.
    is_local: bool,
}

impl Issuer {
    /// Checks the options, and asks the issuer nothing.
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let needs_discovery = options.jwks_uri.is_none() || options.sign_in.is_some();
        let discovery_url = (options.issuer.as_ref())
            .filter(|_| needs_discovery)
            .map(|it| format!("{}/.well-known/openid-configuration", it.trim_end_matches('/')));
        let urls = Vec::from_iter(discovery_url.iter().chain(&options.jwks_uri));
        let is_local = urls.iter().all(|it| is_loopback(it));
        urls.iter().try_for_each(|it| check_url(it, is_local))?;
        let mut config =
            Agent::config_builder().timeout_global(Some(TIMEOUT)).https_only(!is_local);
        if is_local {
            config = config.proxy(None).max_redirects(0);
        }
        if urls.iter().any(|it| it.starts_with("https:")) {
            config = config
                .tls_config(tls::for_requests(options.ca_file.as_deref(), "--oauth-ca-file")?);
        }
        let (agent, jwks_uri) = (config.build().new_agent(), options.jwks_uri.clone());
        Ok(Self { agent, discovery_url, jwks_uri, is_local })
    }

    pub(super) fn fetch(&self) -> anyhow::Result<Fetched> {
        let discovery: Discovery =
            self.discovery_url.as_ref().map(|it| self.get(it)).transpose()?.unwrap_or_default();
        let endpoints = discovery.authorization_endpoint.iter().chain(&discovery.token_endpoint);
        endpoints.into_iter().try_for_each(|it| check_url(it, self.is_local))?;
        let url = self.jwks_uri.as_ref().or(discovery.jwks_uri.as_ref());
        let url = url.context("the issuer names no jwks_uri")?;
        let keys = Keys::of(&self.get(url)?)
            .with_context(|| format!("{url} has no signing key that can be used"))?;
        Ok(Fetched { keys, discovery })
    }

    fn get<T: DeserializeOwned>(&self, url: &str) -> anyhow::Result<T> {
        check_url(url, self.is_local)?;
        let mut response = self.agent.get(url).call().context(url.to_owned())?;
        let body = response.body_mut().with_config().limit(MAX_DOCUMENT_BYTES).read_to_vec();
        serde_json::from_slice(&body.context(url.to_owned())?).context(url.to_owned())
    }
}

/// Whoever could change the keys on their way could log in as anyone.
fn check_url(url: &str, may_be_local: bool) -> anyhow::Result<()> {
    let uri = url.parse::<Uri>().ok();
    let scheme = uri.as_ref().and_then(Uri::scheme_str);
    ensure!(
        scheme == Some("https") || (scheme == Some("http") && may_be_local && is_loopback(url)),
        "{url:?} is not an https URL; only an OAuth 2 issuer on this machine may use http"
    );
    Ok(())
}

fn is_loopback(url: &str) -> bool {
    let Ok(uri) = url.parse::<Uri>() else { return false };
    let host = uri.host().unwrap_or_default();
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
}
