//! MQTT sessions, whether or not they have a connection.

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{MqttSessionReport, Request};
use serde_json::{Value, json};

use super::caller::Caller;
use super::connections::Directory;
use super::error::{Error, JsonResult, Result};
use super::list::{Columns, View, object};
use super::scope::{MaybeVhost, in_vhost, only};

/// A vhost and a client id.
type Session = Path<(String, String)>;

fn missing(vhost: &str, client_id: &str) -> Error {
    Error::no_such("MQTT session", client_id, vhost)
}

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    let scope = in_vhost(vhost);
    let sessions = caller.ask(Request::MqttSessions(scope.clone())).await?;
    view.list(sessions, renderer(&caller, scope.vhost).await?)
}

pub(super) async fn get(caller: Caller, Path((vhost, id)): Session, view: View) -> JsonResult {
    let mut found: Vec<MqttSessionReport> =
        caller.ask(Request::MqttSessions(only(&vhost, &id))).await?;
    let session = found.pop().ok_or_else(|| missing(&vhost, &id))?;
    let render = renderer(&caller, Some(vhost)).await?;
    view.one(render(&session, &view.columns))
}

pub(super) async fn delete(
    caller: Caller,
    Path((vhost, client_id)): Session,
) -> Result<StatusCode> {
    let missing = missing(&vhost, &client_id);
    let outcome = caller.change(Request::DeleteMqttSession { vhost, client_id }).await;
    outcome.map_err(|error| if error.status == missing.status { missing } else { error })
}

async fn renderer(
    caller: &Caller,
    vhost: Option<String>,
) -> Result<impl Fn(&MqttSessionReport, &Columns) -> Value + use<>> {
    let (api, directory) = (caller.api.clone(), Directory::read(caller, vhost).await?);
    Ok(move |session: &MqttSessionReport, columns: &Columns| {
        let subscriptions = session.subscriptions.iter();
        let subscriptions =
            subscriptions.map(|(filter, qos)| json!({"filter": filter, "qos": qos}));
        object!(columns, {
            // Every list is filtered by this field.
            "name": session.client_id,
            "client_id": session.client_id,
            "vhost": session.vhost,
            "user": session.user,
            "connected": session.connection.is_some(),
            "connection": session.connection.and_then(|id| directory.name(&api.node, id)),
            "expiry_s": session.expiry_s,
            "expires_in_ms": session.expires_in_ms,
            "queue": session.queue,
            "subscriptions": Value::from_iter(subscriptions),
            "ready_messages": session.ready_messages,
            "unacked_messages": session.unacked_messages,
            "will": session.will,
        })
    })
}
