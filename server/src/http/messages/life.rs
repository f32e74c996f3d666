//! What has become of a message, where tracing is on.

use axum::Json;
use axum::extract::{Path, Query};
use leveret_core::manage::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::names::names;
use crate::definitions::lenient::ShortString;
use crate::http::caller::Caller;
use crate::http::error::JsonResult;

#[derive(Deserialize)]
pub(crate) struct Lookup {
    id: ShortString,
}

pub(crate) async fn life(
    caller: Caller,
    Path(vhost): Path<String>,
    Query(Lookup { id }): Query<Lookup>,
) -> JsonResult {
    let LifeReport { steps, is_cut, since_ms, is_tracing } =
        caller.ask(Request::Life { vhost, id: id.0.into_bytes() }).await?;
    let steps: Value = steps.iter().map(render).collect();
    Ok(Json(json!({"tracing": is_tracing, "since": since_ms, "cut": is_cut, "steps": steps})))
}

fn render(step: &LifeStep) -> Value {
    let (key, place) = match &step.place {
        Place::Exchange(name) | Place::DelayedExchange(name) => ("exchange", name),
        Place::Queue(name) => ("queue", name),
    };
    let mut answer = fields(&step.event);
    answer[key] = place.as_str().into();
    if matches!(step.place, Place::DelayedExchange(_)) {
        answer["delayed"] = true.into();
    }
    answer["at"] = step.at_ms.into();
    answer["message_id"] = step.message_id.as_deref().map(String::from_utf8_lossy).into();
    answer["correlation_id"] = step.correlation_id.as_deref().map(String::from_utf8_lossy).into();
    // A position may be beyond 2^53.
    answer["position"] = step.position.map(|it| it.to_string()).into();
    answer["sentence"] = sentence(&step.event, &step.place).into();
    answer
}

fn fields(event: &LifeEvent) -> Value {
    match event {
        LifeEvent::Published { by, route, in_transaction } => json!({
            "event": "published", "by": party(by), "route": routing(route),
            "in_transaction": in_transaction,
        }),
        LifeEvent::Enqueued => json!({"event": "enqueued"}),
        LifeEvent::Delivered { to, consumer_tag, redelivered, no_ack } => json!({
            "event": "delivered", "to": party(to), "consumer_tag": consumer_tag,
            "redelivered": redelivered, "no_ack": no_ack,
        }),
        LifeEvent::Acked => json!({"event": "acked"}),
        LifeEvent::Rejected => json!({"event": "rejected"}),
        LifeEvent::Requeued { is_abandoned } => {
            json!({"event": "requeued", "abandoned": is_abandoned})
        }
        LifeEvent::DeadLettered { reason, route } => {
            json!({"event": "dead_lettered", "reason": reason.name(), "route": routing(route)})
        }
        LifeEvent::Held { cause } => json!({"event": "held", "cause": cause.name()}),
        LifeEvent::Released { route } => json!({"event": "released", "route": routing(route)}),
        LifeEvent::Moved { by, to } => json!({"event": "moved", "by": party(by), "to": to}),
        LifeEvent::Deleted { by } => json!({"event": "deleted", "by": party(by)}),
        LifeEvent::Trimmed => json!({"event": "trimmed"}),
        LifeEvent::Dropped { reason } => json!({"event": "dropped", "reason": reason.name()}),
    }
}

fn party(party: &Party) -> Value {
    match party {
        Party::Client(Client { peer, user, name, channel }) => json!({
            "protocol": "amqp", "user": user, "peer": peer, "name": name, "channel": channel,
        }),
        Party::Operator(user) => json!({"protocol": "http", "user": user}),
        Party::Hidden => Value::Null,
    }
}

fn routing(Routing { exchange, routing_key, queues, queue_count }: &Routing) -> Value {
    json!({
        "exchange": String::from_utf8_lossy(exchange),
        "routing_key": String::from_utf8_lossy(routing_key),
        "queues": queues, "queue_count": queue_count,
    })
}

fn sentence(event: &LifeEvent, place: &Place) -> String {
    let here = match place {
        Place::Exchange(name) => exchange(name),
        Place::Queue(name) => format!("'{name}'"),
        Place::DelayedExchange(name) => format!("the delayed exchange '{name}'"),
    };
    match event {
        LifeEvent::Published { by, route, in_transaction } => {
            let when = if *in_transaction { " It enters a queue only at the commit." } else { "" };
            format!("Published by {} {}.{when}", who(by), way(route))
        }
        LifeEvent::Enqueued => format!("Entered {here}."),
        LifeEvent::Delivered { to, consumer_tag, redelivered, no_ack } => {
            let again = if *redelivered { " again" } else { "" };
            let how = match consumer_tag {
                Some(tag) => format!("Delivered{again} from {here} to the consumer '{tag}' of"),
                None => format!("Fetched{again} from {here} by"),
            };
            format!("{how} {}{}.", who(to), if *no_ack { ", with no ack to come" } else { "" })
        }
        LifeEvent::Acked => format!("Acked, so it has left {here}."),
        LifeEvent::Rejected => format!("Rejected in {here}, without requeue."),
        LifeEvent::Requeued { is_abandoned: false } => {
            format!("Requeued in {here} by a nack or a reject.")
        }
        LifeEvent::Requeued { is_abandoned: true } => {
            format!("Requeued in {here}, because it was given up without an ack.")
        }
        LifeEvent::DeadLettered { reason, route } => {
            format!("Dead-lettered from {here}, because {}. Sent {}.", why(*reason), way(route))
        }
        LifeEvent::Held { cause } => {
            format!("Held in {here} as a dead letter, because {}.", why(*cause))
        }
        LifeEvent::Released { route } => format!("Its delay is over. Sent {}.", way(route)),
        LifeEvent::Moved { by, to } => format!("Moved from {here} to '{to}' by {}.", who(by)),
        LifeEvent::Deleted { by } => format!("Deleted from {here} by {}.", who(by)),
        LifeEvent::Trimmed => format!("Removed from {here} by the stream's retention."),
        LifeEvent::Dropped { reason } => format!("Dropped at {here}, because {}.", why(*reason)),
    }
}

fn exchange(name: &str) -> String {
    if name.is_empty() { "the default exchange".into() } else { format!("the exchange '{name}'") }
}

fn who(party: &Party) -> String {
    match party {
        Party::Client(Client { peer, user, name, channel }) => {
            let name = if name.is_empty() { String::new() } else { format!("'{name}', ") };
            format!("{user} ({name}{peer}, channel {channel})")
        }
        Party::Operator(Some(user)) => format!("{user} over HTTP"),
        Party::Operator(None) => "the broker".into(),
        Party::Hidden => "another user".into(),
    }
}

/// Such as "to the exchange 'shop' with the key 'eu', and routed to 'a'".
fn way(route: &Routing) -> String {
    let [name, key] = [&route.exchange, &route.routing_key].map(|it| String::from_utf8_lossy(it));
    let outcome = match (route.queue_count, &*route.queues) {
        (0, _) => "it matched no queue".into(),
        (1, []) => "routed to one queue".into(),
        (count, []) => format!("routed to {count} queues"),
        (count, queues) => format!("routed to {}", names(queues, count)),
    };
    format!("to {} with the key '{key}', and {outcome}", exchange(&name))
}

fn why(reason: Discard) -> &'static str {
    match reason {
        Discard::Rejected => "it was rejected",
        Discard::Expired => "it expired",
        Discard::MaxLength => "the queue was over its length limit",
        Discard::DeliveryLimit => "it reached the delivery limit",
        Discard::Refused => "the queue was full and refused it",
        Discard::Cycle => "it would have gone round a cycle of dead-letter exchanges",
        Discard::NoRoute => "it matched no queue",
        Discard::TargetFull => "every queue that it matched was full",
        Discard::QueueExpired => "the queue was unused and expired",
        Discard::QueueDeleted => "the queue was deleted",
        Discard::Purged => "the queue was purged",
        Discard::Damaged => "it could not be read from the disk",
        Discard::Duplicate => "it was a duplicate",
    }
}
