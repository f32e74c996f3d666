//! A connection's login, by password, token or certificate, and its tuning.

use leveret_core::wire::{ConnectionStartOk, ConnectionTuneOk, Table};

use super::connection::{Connection, Phase};
use super::token::TokenLogin;
use crate::model::answer::{AmqpResult, Refusal, require};
use crate::model::code::*;
use crate::model::engine::{Access, User};
use crate::model::env::Env;
use crate::scenario::secret::PASSWORD;

/// The smallest `frame_max` that the protocol allows.
const MIN_FRAME_MAX_BYTES: u32 = 4096;

pub(super) enum Login {
    /// The host has yet to check the password.
    Pending,
    Accepted,
    Refused(Refusal),
    /// The login is wrong, and the client has not asked to be told, so the socket just closes.
    Dropped,
}

/// The user and the password.
fn credentials<'a>(start: ConnectionStartOk<'a>) -> Option<(&'a [u8], &'a [u8])> {
    if start.mechanism == "PLAIN" {
        let mut parts = start.response.0.split(|&byte| byte == 0).skip(1);
        return parts.next().zip(parts.next());
    }
    let table = Table::parse(start.response.0).ok()?;
    let text = |name| table.get(name)?.as_str().map(str::as_bytes);
    text("LOGIN").zip(text("PASSWORD"))
}

impl<'a> Connection<'a> {
    pub(super) fn log_in(
        &mut self,
        start: ConnectionStartOk<'a>,
        access: &Access<'a>,
        env: &Env<'a>,
    ) -> Login {
        self.properties = start.client_properties;
        self.wants_cancels = self.has_capability("consumer_cancel_notify");
        self.wants_blocked = self.has_capability("connection.blocked");
        let known = ["PLAIN", "AMQPLAIN", "EXTERNAL"].into_iter().find(|it| *it == start.mechanism);
        let Some(mechanism) = known else {
            return Login::Refused(Refusal(COMMAND_INVALID, "the mechanism is unknown"));
        };
        self.mechanism = mechanism;
        if mechanism == "EXTERNAL" {
            self.user = self.streams.certified.as_deref().unwrap_or_default().as_bytes();
            self.has_valid_credentials = access.user(self.user).is_some();
            return self.finish_login(env);
        }
        let Some((user, password)) = credentials(start) else {
            return Login::Refused(Refusal(SYNTAX_ERROR, "the login is garbled"));
        };
        self.has_valid_credentials =
            password == PASSWORD && access.user(user).is_some_and(|it| it.password.is_some());
        (self.user, self.phase) = (user, Phase::Password);
        Login::Pending
    }

    pub(super) fn log_in_with(&mut self, token: TokenLogin<'a>) {
        (self.user, self.token, self.has_valid_credentials) =
            (token.token.user.as_bytes(), Some(token), true);
    }

    /// Returns whether the host must check the secret. Only a token's is.
    pub(super) fn update_secret(&mut self) -> bool {
        self.token.as_mut().map(|token| token.is_renewing = true).is_some()
    }

    pub(super) fn renew(
        &mut self,
        new: Option<TokenLogin<'a>>,
        access: &Access<'a>,
    ) -> AmqpResult<()> {
        let fits = new.is_some_and(|it| {
            it.token.user.as_bytes() == self.user
                && access.admits(User::Bearer(it.token), self.vhost)
        });
        require(fits, NOT_ALLOWED, "the new token does not let the same user in")?;
        self.token = new;
        Ok(())
    }

    pub(super) fn finish_login(&mut self, env: &Env<'a>) -> Login {
        let is_barred = !self.streams.peer.ip().to_canonical().is_loopback()
            && env.config().loopback_users.iter().any(|name| name.as_bytes() == self.user);
        if self.has_valid_credentials && !is_barred {
            self.phase = Phase::TuneOk;
            Login::Accepted
        } else if self.has_capability("authentication_failure_close") {
            Login::Refused(Refusal(ACCESS_REFUSED, "the login is wrong"))
        } else {
            Login::Dropped
        }
    }

    pub(super) fn tune(&mut self, tune: ConnectionTuneOk, env: &Env<'a>) -> AmqpResult<()> {
        let config = env.config();
        let frame_max = if tune.frame_max == 0 { config.frame_max_bytes } else { tune.frame_max };
        let agreed = (MIN_FRAME_MAX_BYTES..=config.frame_max_bytes).contains(&frame_max)
            && tune.channel_max <= config.channel_max;
        require(agreed, NOT_ALLOWED, "the tuning is outside the offer")?;
        self.channel_max =
            if tune.channel_max == 0 { config.channel_max } else { tune.channel_max };
        self.frame_max_bytes = frame_max as usize;
        self.heartbeat_ms = u64::from(tune.heartbeat) * 1000;
        (self.phase, self.received_ms) = (Phase::Vhost, env.now_ms());
        Ok(())
    }
}
