//! The settings of OAuth 2.

use std::path::PathBuf;

use anyhow::ensure;

use super::values;
use crate::login::SignIn;
use crate::oauth::{ClaimRules, Issuer, Options};

const OAUTH: &str = "OAuth 2";
const DEFAULT_SCOPES: &str = "openid profile";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct OauthSettings {
    /// Take this OpenID provider's access tokens as passwords and bearer tokens
    #[arg(long, help_heading = OAUTH, value_name = "URL", value_parser = values::text)]
    oauth_issuer: Option<String>,

    /// Where its keys are [default: where its discovery document says]
    #[arg(long, help_heading = OAUTH, value_name = "URL", value_parser = values::text)]
    oauth_jwks_uri: Option<String>,

    /// Trust the certificates in this PEM file for those URLs, instead of the system's
    #[arg(long, help_heading = OAUTH, value_name = "FILE")]
    oauth_ca_file: Option<PathBuf>,

    /// What a token's iss may be, besides --oauth-issuer
    #[arg(long, help_heading = OAUTH, value_name = "URL", value_delimiter = ',', value_parser = values::text)]
    oauth_token_issuers: Vec<String>,

    /// What a token's aud must hold
    #[arg(long, help_heading = OAUTH, value_name = "NAME", value_parser = values::name)]
    #[arg(default_value = "rabbitmq")]
    oauth_resource_server_id: String,

    /// Take tokens whatever their aud, also those that were meant for another service
    #[arg(long, help_heading = OAUTH)]
    oauth_any_audience: bool,

    /// What the broker's scopes start with; it may be empty [default: the resource server's id and a
    /// dot]
    #[arg(long, help_heading = OAUTH, value_name = "TEXT")]
    oauth_scope_prefix: Option<String>,

    /// More claims that hold scopes, such as realm_access.roles
    #[arg(long, help_heading = OAUTH, value_name = "CLAIM", value_delimiter = ',', value_parser = values::text)]
    oauth_additional_scopes_keys: Vec<String>,

    /// A role and the scopes that it stands for, as in "ops=rabbitmq.tag:monitoring rabbitmq.read:*/*"
    #[arg(long, help_heading = OAUTH, value_name = "ALIAS=SCOPES", value_delimiter = ',', value_parser = values::pair)]
    oauth_scope_aliases: Vec<(String, String)>,

    /// The claims that name the user, before sub and client_id
    #[arg(long, help_heading = OAUTH, value_name = "CLAIM", value_delimiter = ',', value_parser = values::text)]
    oauth_preferred_username_claims: Vec<String>,

    /// Let the console sign in at the issuer, as this public client
    #[arg(long, help_heading = OAUTH, value_name = "ID", value_parser = values::text)]
    oauth_client_id: Option<String>,

    /// The scopes that the console asks for, with spaces between them [default: openid profile]
    #[arg(long, help_heading = OAUTH, value_name = "SCOPES", value_parser = values::text)]
    oauth_scopes: Option<String>,

    /// More parameters for the console's requests to the issuer, as in audience=rabbitmq
    #[arg(long, help_heading = OAUTH, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = values::pair)]
    oauth_parameters: Vec<(String, String)>,
}

impl OauthSettings {
    pub fn is_on(&self) -> bool {
        self.oauth_issuer.is_some() || self.oauth_jwks_uri.is_some()
    }

    /// Asks the issuer nothing.
    pub fn options(&self) -> anyhow::Result<Option<Options>> {
        ensure!(
            self.oauth_client_id.is_none() || self.oauth_issuer.is_some(),
            "--oauth-client-id needs --oauth-issuer, where the console signs in"
        );
        if !self.is_on() {
            return Ok(None);
        }
        let options = Options {
            issuer: self.oauth_issuer.clone(),
            jwks_uri: self.oauth_jwks_uri.clone(),
            ca_file: self.oauth_ca_file.clone(),
            rules: self.rules(),
            sign_in: self.oauth_client_id.clone().map(|client_id| SignIn {
                client_id,
                scopes: self.oauth_scopes.clone().unwrap_or(DEFAULT_SCOPES.into()),
                parameters: self.oauth_parameters.clone(),
                ..SignIn::default()
            }),
        };
        Issuer::new(&options)?;
        Ok(Some(options))
    }

    fn rules(&self) -> ClaimRules {
        // Issuers differ in whether their names end with a slash, and users cannot tell.
        let bare = self.oauth_issuer.iter().map(|it| it.trim_end_matches('/'));
        let own = bare.flat_map(|it| [it.into(), format!("{it}/")]);
        let id = self.oauth_resource_server_id.clone();
        let mut rules = ClaimRules {
            issuers: own.chain(self.oauth_token_issuers.clone()).collect(),
            scope_prefix: self.oauth_scope_prefix.clone().unwrap_or(format!("{id}.")),
            resource_server_id: id,
            any_audience: self.oauth_any_audience,
            scope_claims: self.oauth_additional_scopes_keys.clone(),
            username_claims: self.oauth_preferred_username_claims.clone(),
            ..ClaimRules::default()
        };
        for (alias, scopes) in &self.oauth_scope_aliases {
            let scopes = scopes.split_whitespace().map(String::from);
            rules.scope_aliases.entry(alias.clone()).or_default().extend(scopes);
        }
        rules
    }
}
