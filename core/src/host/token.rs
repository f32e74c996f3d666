//! What an OAuth 2 token says, once the host has verified it.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// It holds nothing with which one could log in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Token {
    pub user: String,
    /// Without their prefix: `tag:TAG`, or `RIGHT:VHOST/NAME[/KEY]`. Any other grants nothing.
    pub scopes: Vec<String>,
    /// By the wall clock.
    pub expires_at_ms: u64,
}
