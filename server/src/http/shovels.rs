//! Shovels, by the routes of RabbitMQ and LavinMQ.

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::*;
use serde_json::{Value, json};

use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::View;
use super::scope::MaybeVhost;
use super::{links, parameters, placeholders};

/// A vhost and a name.
type Shovel = Path<(String, String)>;

async fn all(caller: &Caller, vhost: MaybeVhost) -> Result<Vec<LinkReport>> {
    let mut all = links::all(caller, vhost).await?;
    all.retain(|it| it.name.kind == LinkKind::Shovel);
    Ok(all)
}

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    view.list(all(&caller, vhost).await?, move |it, _| status(it, &caller.api.node.name))
}

/// Some versions of RabbitMQ answer with the status, and others with the parameter.
pub(super) async fn get(caller: Caller, Path((vhost, name)): Shovel, view: View) -> JsonResult {
    let key = SettingKey::parameter(&vhost, SHOVEL, &name);
    let parameter = match stored(&caller, key).await {
        Err(error) if error.status == StatusCode::UNAUTHORIZED && caller.is_monitor() => None,
        outcome => outcome?,
    };
    let all = all(&caller, Some(Path(vhost.clone()))).await?;
    let found = all.iter().find(|it| it.name.subject == name);
    let mut answer =
        status(found.ok_or_else(|| Error::no_such(SHOVEL, &name, &vhost))?, &caller.api.node.name);
    parameter.into_iter().for_each(|it| placeholders::extend(&mut answer, parameters::of_link(it)));
    view.one(answer)
}

async fn stored(caller: &Caller, key: SettingKey) -> Result<Option<ParameterSpec>> {
    let mut found: Vec<Setting> = caller.ask(Request::Setting(key)).await?;
    Ok(if let Some(Setting::Parameter(it)) = found.pop() { Some(it) } else { None })
}

fn status(link: &LinkReport, node: &str) -> Value {
    let LinkReport { name, source, target, .. } = link;
    let (state, blocked_status) = match link.state {
        LinkState::Blocked => ("flow", Some("blocked")),
        LinkState::Running => ("running", Some("running")),
        LinkState::Down => ("terminated", None),
        other => (other.name(), None),
    };
    let mut answer = json!({
        "node": node, "vhost": name.vhost, "name": name.subject, "type": "dynamic", "state": state,
        "timestamp": links::timestamp(link), "forwarded": link.moved, "pending": link.in_flight,
        "remaining": link.remaining.map_or(json!("unlimited"), Value::from),
        "src_protocol": "amqp091", "src_uri": source.uri,
        "dest_protocol": "amqp091", "dest_uri": target.uri,
    });
    for (key, text) in [
        ("blocked_status", blocked_status),
        ("reason", link.reason.as_deref()),
        ("src_queue", source.queue.as_deref().filter(|_| source.exchange.is_none())),
        ("src_exchange", source.exchange.as_deref()),
        ("src_exchange_key", source.routing_key.as_deref()),
        ("dest_queue", target.queue.as_deref()),
        ("dest_exchange", target.exchange.as_deref()),
        ("dest_exchange_key", target.routing_key.as_deref()),
    ] {
        text.into_iter().for_each(|it| answer[key] = it.into());
    }
    answer
}

pub(super) async fn delete(caller: Caller, Path((vhost, name)): Shovel) -> Result<StatusCode> {
    caller.delete(SettingKey::parameter(&vhost, SHOVEL, &name)).await
}

pub(super) async fn restart(caller: Caller, Path((vhost, name)): Shovel) -> Result<StatusCode> {
    let control = LinkControl::Restart { resource: None };
    links::control(&caller, (SHOVEL.into(), vhost, name), control).await
}

pub(super) async fn pause(caller: Caller, Path(shovel): Shovel) -> Result<StatusCode> {
    switch(&caller, shovel, LinkControl::Pause).await
}

pub(super) async fn resume(caller: Caller, Path(shovel): Shovel) -> Result<StatusCode> {
    switch(&caller, shovel, LinkControl::Resume).await
}

/// LavinMQ refuses to repeat either.
async fn switch(
    caller: &Caller,
    (vhost, name): (String, String),
    control: LinkControl,
) -> Result<StatusCode> {
    let link =
        stored(caller, SettingKey::parameter(&vhost, SHOVEL, &name)).await?.and_then(|it| it.link);
    if let Some(link) = link.filter(|it| it.is_paused == (control == LinkControl::Pause)) {
        let state = if link.is_paused { "paused already" } else { "not paused" };
        return Err(Error::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("shovel '{name}' is {state}"),
        ));
    }
    links::control(caller, (SHOVEL.into(), vhost, name), control).await
}
