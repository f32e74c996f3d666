//! A connection's token: its expiry, and its renewal by `connection.update-secret`.

use super::state::ConnectionState;
use crate::context::Context;
use crate::exception::{Result, raise};
use crate::host::manage::Token;
use crate::host::{Action, Secret};
use crate::marks::Mark;
use crate::session::login::TokenLogin;
use crate::time::Now;
use crate::wire::ConnectionUpdateSecretOk;

pub(super) fn update_secret(
    secret: &[u8],
    state: &mut ConnectionState,
    cx: &mut Context,
) -> Result {
    match &mut state.token {
        // As in RabbitMQ, a password is checked once, at login, and does not expire.
        None => state.send(0, ConnectionUpdateSecretOk {}),
        // The answer to a check would not reach it, so its last frames keep the token that it has.
        Some(_) if state.has_hung_up => {}
        Some(token) => {
            token.is_renewing = true;
            cx.actions.push(Action::CheckPassword {
                connection: state.id,
                peer: state.login.peer,
                user: (*state.login.user).into(),
                password: Secret(secret.into()),
                hash: None,
            });
        }
    }
    Ok(())
}

/// Puts a new token in place of the old. The caller must then renew the grant.
pub(super) fn renew(outcome: Result<Token, &str>, state: &mut ConnectionState, now: Now) -> Result {
    let cause = match outcome.and_then(|token| TokenLogin::new(token, now)) {
        Ok(new) if *new.bearer.token.user != *state.login.user => "it is another user's",
        Ok(new) if !new.bearer.is_admitted(&state.login.vhost) => "it gives no access to the vhost",
        Ok(new) => {
            Mark::TokenRenewed.hit();
            state.token = Some(new.into());
            state.send(0, ConnectionUpdateSecretOk {});
            return Ok(());
        }
        Err(cause) => cause,
    };
    raise!(NotAllowed, "the new token is refused: {cause}")
}
