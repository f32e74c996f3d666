//! Who a client is, by its password or its certificate.

use leveret_core::wire::{ConnectionStartOk, Table, Value};

use super::code::*;
use super::{Model, Owed, Phase, Refusal, Request, Ruling, reply};
use crate::recording::Conn;
use crate::world::PASSWORD;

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

impl<'a> Model<'a> {
    pub(super) fn log_in(&mut self, conn: Conn, start: ConnectionStartOk<'a>) -> Ruling<Owed<'a>> {
        let connection = &mut self.connections[conn];
        let has = |name| match start.client_properties.get("capabilities") {
            Some(Value::Table(table)) => table.get(name) == Some(Value::Bool(true)),
            _ => false,
        };
        connection.wants_cancels = has("consumer_cancel_notify");
        connection.wants_blocked = has("connection.blocked");
        connection.wants_login_refusal = has("authentication_failure_close");
        connection.properties = start.client_properties;
        let known = ["PLAIN", "AMQPLAIN", "EXTERNAL"].into_iter().find(|it| *it == start.mechanism);
        connection.mechanism = known.ok_or(Refusal(COMMAND_INVALID, "the mechanism is unknown"))?;
        if start.mechanism == "EXTERNAL" {
            let certified = self.recording.streams[conn].certified.as_deref();
            connection.user = certified.unwrap_or_default().as_bytes();
            connection.is_genuine = self.access.user(connection.user).is_some();
            return self.welcome(conn);
        }
        let (user, password) =
            credentials(start).ok_or(Refusal(SYNTAX_ERROR, "the login is garbled"))?;
        connection.is_genuine = password == PASSWORD && self.access.user(user).is_some();
        (connection.user, connection.phase) = (user, Phase::Password);
        Ok(Owed::Nothing)
    }

    /// The host has judged the password that the core gave it.
    pub fn check_password(&mut self, conn: Conn) -> Option<Request<'a>> {
        (self.connections[conn].phase == Phase::Password).then(|| {
            let ruling = self.welcome(conn);
            self.rule(conn, 0, "the login", ruling)
        })
    }

    fn welcome(&mut self, conn: Conn) -> Ruling<Owed<'a>> {
        let connection = &mut self.connections[conn];
        let mut local_only = self.recording.config.loopback_users.iter();
        let is_barred = !self.recording.streams[conn].peer.ip().is_loopback()
            && local_only.any(|name| name.as_bytes() == connection.user);
        if connection.is_genuine && !is_barred {
            connection.phase = Phase::TuneOk;
            reply("connection.tune")
        } else if connection.wants_login_refusal {
            Err(Refusal(ACCESS_REFUSED, "the login is wrong"))
        } else {
            self.end(conn, Phase::Finished);
            Ok(Owed::Nothing)
        }
    }
}
