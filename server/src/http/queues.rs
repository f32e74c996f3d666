//! Queues.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{ConsumerReport, Definition, QueueReport, Request, Scope};
use serde_json::Value;

use super::body::JsonBody;
use super::caller::Caller;
use super::delete_options::DeleteOptions;
use super::error::{Error, JsonResult, Result};
use super::list::{Columns, View, object};
use super::rates::{self, Subject};
use super::{Api, connections};
use crate::definitions::loose::Short;
use crate::definitions::read;
use crate::definitions::table::to_json;

/// The vhost that a route may have in its path.
pub(super) type MaybeVhost = Option<Path<String>>;

pub(super) fn in_vhost(vhost: MaybeVhost) -> Scope {
    Scope { vhost: vhost.map(|Path(vhost)| vhost), name: None }
}

pub(super) fn only(vhost: &str, name: &str) -> Scope {
    Scope { vhost: Some(vhost.into()), name: Some(name.into()) }
}

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    let mut queues: Vec<QueueReport> = caller.ask(Request::Queues(in_vhost(vhost))).await?;
    queues
        .sort_unstable_by(|a, b| (&a.spec.vhost, &a.spec.name).cmp(&(&b.spec.vhost, &b.spec.name)));
    view.list(queues, renderer(&caller.api))
}

pub(super) async fn get(
    caller: Caller,
    Path((vhost, name)): Path<(String, String)>,
    view: View,
) -> JsonResult {
    let queues: Vec<QueueReport> = caller.ask(Request::Queues(only(&vhost, &name))).await?;
    let queue = queues.first().ok_or_else(|| Error::no_such("queue", &name, &vhost))?;
    let consumers: Vec<ConsumerReport> =
        caller.ask(Request::Consumers(only(&vhost, &name))).await?;

    let mut answer = renderer(&caller.api)(queue, &view.columns);
    let tag_of =
        |is_it: fn(&&ConsumerReport) -> bool| consumers.iter().find(is_it).map(|it| &*it.tag);
    answer["exclusive_consumer_tag"] = tag_of(|it| it.exclusive).into();
    let is_single = queue.spec.arguments.view().get("x-single-active-consumer")
        == Some(leveret_core::wire::Value::Bool(true));
    answer["single_active_consumer_tag"] = tag_of(|it| it.is_active).filter(|_| is_single).into();
    answer["consumer_details"] =
        consumers.iter().map(|it| connections::consumer(&caller.api.node, it)).collect();
    view.one(answer)
}

fn renderer(api: &Arc<Api>) -> impl Fn(&QueueReport, &Columns) -> Value + use<> {
    let (node, rates) = (api.node.name.clone(), api.samples.objects());
    move |queue, columns| {
        let QueueReport { spec, policies, .. } = queue;
        let subject = Subject::Queue(&spec.vhost, &spec.name);
        let mut answer = object!(columns, {
            "vhost": spec.vhost,
            "name": spec.name,
            "type": queue.kind,
            "durable": spec.durable,
            "auto_delete": spec.auto_delete,
            "exclusive": queue.owner.is_some(),
            "arguments": to_json(spec.arguments.view()),
            "node": node,
            "state": "running",
            "policy": policies.policy,
            "operator_policy": policies.operator_policy,
            "effective_policy_definition": to_json(policies.effective_definition.view()),
            "delivery_limit": queue.delivery_limit,
            "consumers": queue.consumers,
            "message_bytes_ready": queue.ready_bytes,
            "messages_in_back_off": queue.back_off_messages,
            "message_stats": rates.stats(subject, &rates::traffic(&queue.traffic)),
        });
        let depth = rates::depth(queue.ready_messages, queue.unacked_messages);
        rates.add(&mut answer, columns, subject, &depth);
        answer
    }
}

pub(super) async fn put(
    caller: Caller,
    Path((vhost, name)): Path<(String, Short)>,
    JsonBody(queue): JsonBody<read::Queue>,
) -> Result<StatusCode> {
    caller.change(Request::Put(Definition::Queue(queue.spec(vhost, name)))).await
}

pub(super) async fn delete(
    caller: Caller,
    Path((vhost, name)): Path<(String, String)>,
    DeleteOptions { if_unused, if_empty, .. }: DeleteOptions,
) -> Result<StatusCode> {
    caller.change(Request::DeleteQueue { vhost, name, if_unused, if_empty }).await
}

pub(super) async fn purge(
    caller: Caller,
    Path((vhost, queue)): Path<(String, String)>,
    DeleteOptions { count, .. }: DeleteOptions,
) -> Result<StatusCode> {
    caller.change(Request::Purge { vhost, queue, count }).await
}
