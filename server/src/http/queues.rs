//! Queues.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use leveret_core::manage::{
    ConsumerReport, Definition, QueueReport, QueueTerms, Request, Scope, UnackedReport,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::connections::Directory;
use super::delete_options::DeleteOptions;
use super::error::{Error, JsonResult, Result};
use super::list::{Columns, View, object};
use super::past::Past;
use super::ranges::Ranges;
use super::rates::{self, Subject};
use super::scope::{MaybeVhost, in_vhost, only};
use super::{Api, connections, discards, placeholders};
use crate::definitions::lenient::ShortString;
use crate::definitions::read;
use crate::definitions::table::to_json;

async fn sorted(caller: &Caller, scope: Scope) -> Result<Vec<QueueReport>> {
    let mut queues: Vec<QueueReport> = caller.ask(Request::Queues(scope)).await?;
    queues
        .sort_unstable_by(|a, b| (&a.spec.vhost, &a.spec.name).cmp(&(&b.spec.vhost, &b.spec.name)));
    Ok(queues)
}

pub(super) async fn find(caller: &Caller, vhost: &str, name: &str) -> Result<QueueReport> {
    let found = sorted(caller, only(vhost, name)).await?.pop();
    found.ok_or_else(|| Error::no_such("queue", name, vhost))
}

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, ranges: Ranges, view: View) -> Result {
    let queues = sorted(&caller, in_vhost(vhost)).await?;
    let render = renderer(&caller.api, owners(&caller, &queues).await?);
    view.with(ranges).list(queues, render)
}

pub(super) async fn list_detailed(caller: Caller, ranges: Ranges, view: View) -> Result {
    let queues = sorted(&caller, Scope::default()).await?;
    // Only those that the details name, so that a page does not hold every consumer.
    let mut consumers = HashMap::<_, Vec<_>>::new();
    let singles = queues.iter().filter(|it| has_single_active_consumer(it));
    let singles: HashSet<_> = singles.map(|it| (&it.spec.vhost, &it.spec.name)).collect();
    for it in caller.ask::<Vec<ConsumerReport>>(Request::Consumers(Scope::default())).await? {
        if it.exclusive || it.is_active && singles.contains(&(&it.vhost, &it.queue)) {
            consumers.entry((it.vhost.clone(), it.queue.clone())).or_default().push(it);
        }
    }
    let render = renderer(&caller.api, owners(&caller, &queues).await?);
    view.with(ranges).list(queues, move |queue, columns| {
        let key = (queue.spec.vhost.clone(), queue.spec.name.clone());
        let mut answer = render(queue, columns);
        add_details(&mut answer, queue, consumers.get(&key).map_or(&[], |it| it));
        answer
    })
}

fn has_single_active_consumer(queue: &QueueReport) -> bool {
    queue.spec.arguments.view().get("x-single-active-consumer")
        == Some(leveret_core::wire::Value::Bool(true))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Extras {
    /// More about the consumers' connections. It takes a look at all of the vhost's.
    connections: bool,
}

pub(super) async fn get(
    caller: Caller,
    Path((vhost, name)): Path<(String, String)>,
    Query(extras): Query<Extras>,
    ranges: Ranges,
    view: View,
) -> JsonResult {
    let (queue, view) = (find(&caller, &vhost, &name).await?, view.with(ranges));
    let consumers: Vec<ConsumerReport> =
        caller.ask(Request::Consumers(only(&vhost, &name))).await?;

    let directory = match (extras.connections && !consumers.is_empty()) || queue.owner.is_some() {
        true => Directory::read(&caller, Some(vhost)).await?,
        false => Directory::default(),
    };
    let details =
        consumers.iter().map(|it| connections::consumer(&caller.api.node, &directory, it));
    let details = details.collect();
    let mut answer = renderer(&caller.api, directory)(&queue, &view.columns);
    add_details(&mut answer, &queue, &consumers);
    answer["consumer_details"] = details;
    placeholders::extend(&mut answer, json!({"incoming": [], "deliveries": []}));
    view.one(answer)
}

fn add_details(answer: &mut Value, queue: &QueueReport, consumers: &[ConsumerReport]) {
    let tag_of =
        |is_it: fn(&&ConsumerReport) -> bool| consumers.iter().find(is_it).map(|it| &*it.tag);
    answer["exclusive_consumer_tag"] = tag_of(|it| it.exclusive).into();
    let is_single = has_single_active_consumer(queue);
    answer["single_active_consumer_tag"] = tag_of(|it| it.is_active).filter(|_| is_single).into();
    answer["garbage_collection"] = placeholders::garbage_collection();
}

/// The connections that the caller may see, if any of the queues is exclusive to one.
async fn owners(caller: &Caller, queues: &[QueueReport]) -> Result<Directory> {
    if queues.iter().all(|queue| queue.owner.is_none()) {
        return Ok(Directory::default());
    }
    Directory::read(caller, None).await
}

fn renderer(api: &Arc<Api>, owners: Directory) -> impl Fn(&QueueReport, &Columns) -> Value + use<> {
    let (api, rates, members) = (api.clone(), api.samples.objects(), api.node.members());
    move |queue, columns| {
        let node = &api.node.name;
        let QueueReport { spec, policies, .. } = queue;
        let is_quorum = queue.kind == "quorum";
        let subject = Subject::of_queue(queue);
        let mut answer = object!(columns, {
            "vhost": spec.vhost,
            "name": spec.name,
            "type": queue.kind,
            "durable": spec.durable,
            "auto_delete": spec.auto_delete,
            "exclusive": queue.owner.is_some(),
            "arguments": to_json(spec.arguments.view()),
            "node": node,
            "state": if queue.is_paused { "paused" } else { "running" },
            "policy": policies.policy,
            "operator_policy": policies.operator_policy,
            "effective_policy_definition": to_json(policies.effective_definition.view()),
            "delivery_limit": match queue.delivery_limit {
                None if is_quorum => json!("unlimited"),
                limit => json!(limit),
            },
            "terms": terms(&queue.terms),
            "full": queue.is_full,
            "consumers": queue.consumers,
            "message_bytes_ready": queue.ready_bytes,
            "messages_awaiting_ack": queue.unacked_messages.saturating_sub(queue.back_off_messages + queue.held_messages),
            "messages_in_back_off": queue.back_off_messages,
            "messages_dlx": queue.held_messages,
            "message_stats": rates.stats(subject, &rates::traffic(&queue.traffic)),
        });
        let depth = rates::depth(queue.ready_messages, queue.unacked_messages);
        rates.add(&mut answer, columns, subject, &depth);
        if let Some(ranges) = &columns.ranges {
            Past::new(&rates, ranges, [(subject, rates::queue(queue))])
                .add_to(&mut answer, columns);
        }
        if let Some(owner) = queue.owner.and_then(|id| owners.owner(&api.node, id)) {
            answer["owner_pid_details"] = owner;
        }
        if let Some(stream) = &queue.stream {
            let fields = object!(columns, {
                "first_offset": stream.first_offset,
                "next_offset": stream.next_offset,
                "stored_offsets": stream.stored_offsets,
                "readers": json!({node: queue.consumers}),
            });
            placeholders::extend(&mut answer, fields);
        }
        discards::add(&mut answer, columns, &queue.discards);
        discards::add_keys(&mut answer, columns, queue.deduplication_keys);
        placeholders::queue(&mut answer, columns, queue.kind, node, &members);
        answer
    }
}

fn terms(terms: &QueueTerms) -> Value {
    json!({
        "message_ttl": terms.message_ttl_ms, "expires": terms.expires_ms,
        "max_length": terms.max_length, "max_length_bytes": terms.max_length_bytes,
        "max_age": terms.max_age_ms, "overflow": terms.overflow.name(),
        "dead_letter_exchange": terms.dead_letter_exchange.as_deref().map(String::from_utf8_lossy),
        "dead_letter_routing_key": terms.dead_letter_routing_key.as_deref().map(String::from_utf8_lossy),
        "at_least_once": terms.at_least_once,
    })
}

/// LavinMQ's list of the deliveries that wait for an ack.
pub(super) async fn unacked(
    caller: Caller,
    Path((vhost, queue)): Path<(String, String)>,
    view: View,
) -> Result {
    let deliveries: Vec<UnackedReport> = caller.ask(Request::Unacked { vhost, queue }).await?;
    view.list(deliveries, move |it, _| {
        let connection = caller.api.node.connection_name(it.connection, it.peer);
        json!({
            "delivery_tag": it.delivery_tag,
            "consumer_tag": it.consumer_tag.as_deref().unwrap_or("Basic get"),
            "unacked_for_seconds": it.age_ms / 1000,
            "channel_name": format!("{connection} ({})", it.channel),
        })
    })
}

pub(super) async fn put(
    caller: Caller,
    Path((vhost, name)): Path<(String, ShortString)>,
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

pub(super) async fn pause(
    caller: Caller,
    Path((vhost, queue)): Path<(String, String)>,
) -> Result<StatusCode> {
    caller.change(Request::Pause { vhost, queue, is_paused: true }).await
}

pub(super) async fn resume(
    caller: Caller,
    Path((vhost, queue)): Path<(String, String)>,
) -> Result<StatusCode> {
    caller.change(Request::Pause { vhost, queue, is_paused: false }).await
}
