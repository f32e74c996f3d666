//! The token that a connection has logged in with.

use leveret_core::manage::Token;

use crate::model::env::Env;

#[derive(Debug, Clone, Copy)]
pub(crate) struct TokenLogin<'a> {
    pub token: &'a Token,
    /// On the monotonic clock.
    pub deadline_ms: u64,
    /// The host has yet to check a new one.
    pub is_renewing: bool,
}

impl<'a> TokenLogin<'a> {
    /// `None` for a token that has expired, or that names nobody.
    pub(super) fn new(token: &'a Token, env: &Env<'a>) -> Option<Self> {
        let left_ms = token.expires_at_ms.saturating_sub(env.clocks.wall_ms());
        let deadline_ms = env.now_ms().saturating_add(left_ms);
        (left_ms > 0 && !token.user.is_empty()).then_some(Self {
            token,
            deadline_ms,
            is_renewing: false,
        })
    }
}
