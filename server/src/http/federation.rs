//! Federation links, by RabbitMQ's routes.

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{LinkControl, LinkKind, LinkReport, LinkState};
use serde_json::{Value, json};

use super::caller::Caller;
use super::error::{Error, Result};
use super::links;
use super::list::View;
use super::scope::MaybeVhost;

async fn all(caller: &Caller, vhost: MaybeVhost) -> Result<Vec<LinkReport>> {
    let mut all = links::all(caller, vhost).await?;
    all.retain(|it| it.name.kind != LinkKind::Shovel);
    Ok(all)
}

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    view.list(all(&caller, vhost).await?, move |it, _| status(it, &caller.api.node.name))
}

pub(super) async fn list_down(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    let mut all = all(&caller, vhost).await?;
    all.retain(|it| !matches!(it.state, LinkState::Running | LinkState::Starting));
    view.list(all, move |it, _| status(it, &caller.api.node.name))
}

/// It stays the same across restarts and failovers.
fn id(link: &LinkReport) -> String {
    let names = json!([link.name.vhost, links::names(&link.name)]);
    format!("{:08x}", crc32fast::hash(names.to_string().as_bytes()))
}

fn status(link: &LinkReport, node: &str) -> Value {
    let ((kind, upstream, resource), source) = (links::names(&link.name), &link.source);
    let mut answer = json!({
        "node": node, "vhost": link.name.vhost, "upstream": upstream, "type": kind, "id": id(link),
        "status": if link.state == LinkState::Down { "error" } else { link.state.name() },
        "uri": source.uri, "timestamp": links::timestamp(link),
    });
    answer[kind] = resource.into();
    answer[format!("upstream_{kind}")] = json!(source.exchange.as_ref().or(source.queue.as_ref()));
    link.reason.iter().for_each(|reason| answer["error"] = json!(reason));
    answer
}

/// The path also names a node, which is of no account: all links run on the one that has the broker.
pub(super) async fn restart(
    caller: Caller,
    Path((vhost, wanted, _)): Path<(String, String, String)>,
) -> Result<StatusCode> {
    let found =
        all(&caller, Some(Path(vhost.clone()))).await?.into_iter().find(|it| id(it) == wanted);
    let link = found.ok_or_else(|| Error::no_such("federation link", &wanted, &vhost))?;
    let control = LinkControl::Restart { resource: Some(link.name.subject) };
    links::control(&caller, (link.component.into(), vhost, link.parameter), control).await
}
