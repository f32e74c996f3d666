//! MQTT sessions for management, whether or not they have a connection.

use alloc::rc::Rc;
use alloc::vec::Vec;

use super::Session;
use super::mqtt::{ClientKey, session_report};
use super::sessions::Sessions;
use crate::context::Context;
use crate::engine::{Engine, ValueKind};
use crate::host::manage::{MqttCounts, MqttSessionReport};
use crate::ids::VhostId;

/// In order. Some may turn out to have no session.
pub(crate) fn client_ids(sessions: &Sessions, vhost: VhostId, engine: &Engine) -> Vec<Rc<str>> {
    sessions.shared.mqtt.clients(vhost, engine).into_iter().map(|it| it.id).collect()
}

pub(crate) fn report(
    sessions: &Sessions,
    vhost: VhostId,
    id: Rc<str>,
    engine: &Engine,
) -> Option<MqttSessionReport> {
    let key = ClientKey { vhost, id };
    let connection = sessions.shared.mqtt.online.get(&key).and_then(|it| {
        match sessions.table.session(it.session) {
            Session::Mqtt(it) => Some(&**it),
            Session::Amqp(_) => None,
        }
    });
    session_report(&key, connection, engine)
}

/// A will that is pending after its session's end counts as a session.
pub(crate) fn counts(sessions: &Sessions, vhost: VhostId, engine: &Engine) -> MqttCounts {
    let (values, online) = (engine.values(), || sessions.shared.mqtt.online_in(vhost));
    let stored_online =
        online().filter(|it| values.get(vhost, ValueKind::Client, it.id.as_bytes()).is_some());
    MqttCounts {
        vhost: (*engine.topology().vhost(vhost).name).into(),
        connections: online().count(),
        offline_sessions: values.count(vhost, ValueKind::Client) - stored_online.count(),
        retained_messages: values.count(vhost, ValueKind::Retained),
    }
}

pub(crate) fn delete(sessions: &mut Sessions, vhost: VhostId, id: Rc<str>, cx: &mut Context) {
    let key = ClientKey { vhost, id };
    if let Some(id) = sessions.shared.mqtt.online.get(&key).map(|it| it.session) {
        sessions.close(id, "an operator has deleted the session", cx);
    }
    sessions.shared.mqtt.end_session(&key, cx);
}
