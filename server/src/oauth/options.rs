//! Which issuer is trusted, and how its tokens are read.

use std::path::PathBuf;

use super::claims::ClaimRules;
use crate::login::SignIn;

pub(crate) struct Options {
    pub issuer: Option<String>,
    pub jwks_uri: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub rules: ClaimRules,
    /// Without its endpoints, which the issuer tells.
    pub sign_in: Option<SignIn>,
}
