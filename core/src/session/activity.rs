//! The events of connections, channels and consumers, under RabbitMQ's names.

use alloc::string::ToString;

use super::consumer::Consumer;
use super::login::Login;
use crate::engine::{ChangeKind, Engine};
use crate::host::manage::Change;
use crate::wire::Value;

fn of_connection(action: &'static str, login: &Login) -> Change {
    Change::new(action)
        .text("user", &login.user)
        .text("peer_host", &login.peer.ip().to_string())
        .count("peer_port", login.peer.port().into())
}

/// `failure` is the cause, if it was refused.
pub(super) fn note_login(login: &Login, failure: Option<&str>, engine: &mut Engine) {
    engine.note(ChangeKind::Activity, |_| {
        let change = match failure {
            None => of_connection("user.authentication.success", login),
            Some(cause) => of_connection("user.authentication.failure", login).text("error", cause),
        };
        change.text("name", &login.user).text("auth_mechanism", login.mechanism)
    });
}

pub(super) fn note_connection(action: &'static str, login: &Login, engine: &mut Engine) {
    engine.note(ChangeKind::Activity, |_| {
        of_connection(action, login)
            .text("name", &login.peer.to_string())
            .text("vhost", &login.vhost)
            .text("auth_mechanism", login.mechanism)
            .with("client_properties", Value::Table(login.client_properties.view()))
    });
}

pub(super) fn note_channel(action: &'static str, login: &Login, number: u16, engine: &mut Engine) {
    engine.note(ChangeKind::Activity, |_| {
        of_connection(action, login)
            .text("name", &alloc::format!("{} ({number})", login.peer))
            .text("vhost", &login.vhost)
            .count("number", number.into())
    });
}

/// It names no queue that is gone already.
pub(super) fn note_consumer(action: &'static str, consumer: &Consumer, engine: &mut Engine) {
    engine.note(ChangeKind::Activity, |topology| {
        let change = Change::new(action)
            .text("consumer_tag", &consumer.tag)
            .with("ack_required", Value::Bool(!consumer.no_ack))
            .count("prefetch_count", consumer.prefetch.limit.into())
            .with("arguments", Value::Table(consumer.arguments.view()));
        let Some(queue) = topology.shown_queue_name(consumer.queue) else { return change };
        let vhost = topology.vhost(topology.queue(consumer.queue).vhost);
        change.text("vhost", &vhost.name).text("queue", queue)
    });
}
