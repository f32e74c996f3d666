//! Shovels and federation links, by Leveret's own routes.

use std::time::{Duration, UNIX_EPOCH};

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{LinkControl, LinkEnd, LinkKind, LinkName, LinkReport, Request};
use serde_json::{Value, json};

use super::caller::Caller;
use super::error::{Error, Result};
use super::list::{View, object};
use super::rates::{self, Subject};
use super::scope::MaybeVhost;

/// A component, a vhost and a name.
type Parameter = Path<(String, String, String)>;

pub(super) async fn all(caller: &Caller, vhost: MaybeVhost) -> Result<Vec<LinkReport>> {
    caller.ask(Request::Links { vhost: vhost.map(|Path(it)| it) }).await
}

/// Its type; the name of the shovel or the upstream; and that of the federated exchange or queue.
pub(super) fn names(link: &LinkName) -> (&'static str, &str, Option<&str>) {
    match link.kind {
        LinkKind::Shovel => ("shovel", &link.subject, None),
        LinkKind::Exchange => ("exchange", &link.upstream, Some(&link.subject)),
        LinkKind::Queue => ("queue", &link.upstream, Some(&link.subject)),
    }
}

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    let samples = caller.api.samples.objects();
    view.list(all(&caller, vhost).await?, move |link, columns| {
        let (kind, name, resource) = names(&link.name);
        let mut answer = object!(columns, {
            "vhost": link.name.vhost,
            "type": kind,
            "name": name,
            "resource": resource,
            "component": link.component,
            "parameter": link.parameter,
            "state": link.state.name(),
            "reason": link.reason,
            "retry_in_ms": link.retry_in_ms,
            "last_error": link.last_error.as_ref().map(|(at, text)| json!({"at": at, "text": text})),
            "author": link.author,
            "source": end(&link.source),
            "destination": end(&link.target),
            "in_flight": link.in_flight,
            "looped": link.looped,
            "backlog": link.backlog,
            "remaining": link.remaining,
        });
        samples.add(&mut answer, columns, Subject::of_link(link), &rates::link(link));
        answer
    })
}

fn end(LinkEnd { uri, is_local, vhost, queue, exchange, routing_key }: &LinkEnd) -> Value {
    json!({
        "uri": uri, "local": is_local, "vhost": vhost,
        "queue": queue, "exchange": exchange, "routing_key": routing_key,
    })
}

/// When it last failed, as RabbitMQ writes the `timestamp` of a link.
pub(super) fn timestamp(link: &LinkReport) -> Option<String> {
    let since_epoch = Duration::from_millis(link.last_error.as_ref()?.0);
    let text = humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).to_string();
    Some(text.trim_end_matches('Z').replace('T', " "))
}

pub(super) async fn pause(caller: Caller, Path(parameter): Parameter) -> Result<StatusCode> {
    control(&caller, parameter, LinkControl::Pause).await
}

pub(super) async fn resume(caller: Caller, Path(parameter): Parameter) -> Result<StatusCode> {
    control(&caller, parameter, LinkControl::Resume).await
}

pub(super) async fn restart(caller: Caller, Path(parameter): Parameter) -> Result<StatusCode> {
    control(&caller, parameter, LinkControl::Restart { resource: None }).await
}

pub(super) async fn control(
    caller: &Caller,
    (component, vhost, name): (String, String, String),
    control: LinkControl,
) -> Result<StatusCode> {
    let missing = Error::no_such(&component, &name, &vhost);
    let outcome = caller.change(Request::ControlLink { vhost, component, name, control }).await;
    outcome.map_err(|error| if error.status == missing.status { missing } else { error })
}
