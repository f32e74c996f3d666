//! A queue as an HTTP API lists it, and what keeps its messages from being moved.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use super::broker::{Broker, Product};
use crate::ctl::text::items;
use crate::ctl::{Exit, route};
use crate::shovel::delayed;

const COLUMNS: &str = "vhost,name,type,state,durable,auto_delete,exclusive,arguments,\
    effective_policy_definition,consumers,messages,messages_ready,next_offset,full";
/// LavinMQ cuts a list short unless it is asked for pages.
const PAGE_SIZE: usize = 500;

/// A vhost and a name.
pub(super) type Key = (String, String);

/// Where a queue sends its dead letters.
#[derive(Clone)]
pub(super) struct DeadLetters {
    pub exchange: String,
    pub routing_key: Option<String>,
}

#[derive(Clone, Default)]
pub(super) struct Queue {
    pub vhost: String,
    pub name: String,
    kind: String,
    state: String,
    is_durable: bool,
    pub is_auto_delete: bool,
    pub is_exclusive: bool,
    has_single_active_consumer: bool,
    pub has_exclusive_consumer: bool,
    pub ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    max_length: Option<u64>,
    max_bytes: Option<u64>,
    pub dead_letters: Option<DeadLetters>,
    pub ready: u64,
    /// Unacked, in back-off, or dead letters that wait for room.
    pub held: u64,
    pub consumers: u64,
    /// Only Leveret tells these two.
    pub next_offset: u64,
    pub is_full: bool,
    /// What the broker said when it would not count the messages.
    pub refusal: Option<String>,
}

impl Queue {
    fn read(listed: &Value) -> Self {
        let (arguments, policy) = (&listed["arguments"], &listed["effective_policy_definition"]);
        let both = |key: &str| [&arguments[format!("x-{key}")], &policy[key]];
        let lowest = |key: &str| both(key).into_iter().filter_map(Value::as_u64).min();
        let first = |key: &str| both(key).into_iter().find_map(Value::as_str).map(String::from);
        let text = |key: &str| listed[key].as_str().unwrap_or_default().to_owned();
        let kind = listed["type"].as_str().or(arguments["x-queue-type"].as_str());
        let mut queue = Self {
            vhost: text("vhost"),
            name: text("name"),
            kind: kind.unwrap_or("classic").into(),
            state: text("state"),
            is_durable: listed["durable"] == true,
            is_auto_delete: listed["auto_delete"] == true,
            is_exclusive: listed["exclusive"] == true,
            has_single_active_consumer: arguments["x-single-active-consumer"] == true,
            ttl_ms: lowest("message-ttl"),
            expires_ms: lowest("expires"),
            max_length: lowest("max-length"),
            max_bytes: lowest("max-length-bytes"),
            dead_letters: first("dead-letter-exchange").map(|exchange| DeadLetters {
                exchange,
                routing_key: first("dead-letter-routing-key"),
            }),
            next_offset: listed["next_offset"].as_u64().unwrap_or(0),
            is_full: listed["full"] == true,
            consumers: listed["consumers"].as_u64().unwrap_or(0),
            ..Self::default()
        };
        queue.read_counts(listed);
        queue
    }

    fn read_counts(&mut self, listed: &Value) {
        self.ready = listed["messages_ready"].as_u64().unwrap_or(0);
        let all = listed["messages"].as_u64().unwrap_or(0);
        // What LavinMQ counts as unacked there are the copies of messages that were taken.
        self.held =
            if self.delayed_exchange().is_some() { 0 } else { all.saturating_sub(self.ready) };
    }

    pub fn key(&self) -> Key {
        (self.vhost.clone(), self.name.clone())
    }

    pub fn messages(&self) -> u64 {
        self.ready + self.held
    }

    pub fn is_classic(&self) -> bool {
        self.kind == "classic"
    }

    pub fn is_quorum(&self) -> bool {
        self.kind == "quorum"
    }

    pub fn is_stream(&self) -> bool {
        self.kind == "stream"
    }

    /// If this is where LavinMQ keeps the messages of a delayed exchange, that exchange.
    pub fn delayed_exchange(&self) -> Option<&str> {
        delayed::exchange_of(&self.name)
    }

    /// Its messages only wait there for their TTL, as in a step of a retry ladder.
    pub fn is_for_waiting(&self) -> bool {
        self.ttl_ms.is_some() && self.dead_letters.is_some() && self.consumers == 0
    }

    /// No consumer or TTL changes its depth.
    pub fn is_at_rest(&self) -> bool {
        self.consumers == 0 && self.ttl_ms.is_none()
    }

    /// A broker may delete it without being asked to.
    pub fn may_vanish(&self) -> bool {
        self.is_auto_delete || self.expires_ms.is_some() || !self.is_durable
    }

    pub fn may_refuse(&self, count: u64) -> bool {
        self.max_length.is_some_and(|max| self.ready + count > max)
            || (self.max_bytes.is_some() && self.ready > 0 && !self.is_stream())
    }

    fn is_down(&self) -> bool {
        matches!(&*self.state, "down" | "crashed" | "stopped" | "minority" | "closed" | "error")
    }

    /// Its counts then say 0, whatever it holds.
    pub fn is_depth_unknown(&self) -> bool {
        self.is_down() || self.refusal.as_ref().is_some_and(|it| !it.contains("no queue"))
    }

    pub fn can_be_counted(&self) -> bool {
        !self.is_exclusive && !self.is_down() && self.kind != "mqtt"
    }

    /// Why no message can be taken from this queue of the source.
    pub fn obstacle(&self) -> Option<String> {
        Some(match () {
            () if self.is_exclusive => "it is exclusive to a connection".into(),
            () if self.kind == "mqtt" => "it is an MQTT session".into(),
            () if self.is_down() || self.state == "paused" => {
                format!("its state is {}", self.state)
            }
            () if self.name.starts_with("amq.") && self.delayed_exchange().is_none() => {
                "its name starts with amq., so it cannot be declared".into()
            }
            () if self.consumers > 0 && self.has_single_active_consumer => {
                "its single active consumer gets every message".into()
            }
            () if self.consumers > 0 && self.has_exclusive_consumer => {
                "it has an exclusive consumer".into()
            }
            () => return self.refusal.clone(),
        })
    }
}

/// All queues in the order of their keys. RabbitMQ's have no counts; see [`add_counts`].
pub(super) fn list(broker: &Broker) -> Result<Vec<Queue>> {
    let all = route(&["queues"]).with("columns", COLUMNS);
    let mut queues = Vec::new();
    if broker.product == Product::LavinMq {
        for number in 1.. {
            let page =
                broker.api.get(all.clone().with("page", number).with("page_size", PAGE_SIZE))?;
            queues.extend(items(&page["items"]).iter().map(Queue::read));
            if page["page_count"].as_u64().is_none_or(|count| number >= count) {
                break;
            }
        }
    } else {
        // RabbitMQ's statistics, and the policy in them, are some seconds old.
        queues.extend(
            items(&broker.api.get(all.with("disable_stats", true))?).iter().map(Queue::read),
        );
    }
    queues.sort_by_cached_key(Queue::key);
    queues.dedup_by_key(|it| it.key());
    Ok(queues)
}

/// Has RabbitMQ ask each queue for its counts. Those of a quorum queue are some seconds old even so.
pub(super) fn add_counts(broker: &Broker, queues: &mut [Queue]) -> Result<()> {
    if broker.product != Product::RabbitMq {
        return Ok(());
    }
    let totals = route(&["queues"]).with("disable_stats", true).with("enable_queue_totals", true);
    for listed in items(&broker.api.get(totals.with("columns", COLUMNS))?) {
        if let Some(queue) = find(queues, &listed["vhost"], &listed["name"]) {
            queue.read_counts(listed);
        }
    }
    Ok(())
}

/// `queues` are in the order of their keys.
pub(super) fn find<'a>(
    queues: &'a mut [Queue],
    vhost: &Value,
    name: &Value,
) -> Option<&'a mut Queue> {
    let key = (vhost.as_str()?, name.as_str()?);
    let index = queues.binary_search_by(|it| (&*it.vhost, &*it.name).cmp(&key)).ok()?;
    queues.get_mut(index)
}

/// The queues of one vhost of Leveret, by name. There are none if it lacks the vhost.
pub(super) fn of_vhost(leveret: &Broker, vhost: &str) -> Result<BTreeMap<String, Queue>> {
    // `/api/queues/detailed` is a route of its own.
    let path = if vhost == "detailed" { route(&["queues"]) } else { route(&["queues", vhost]) };
    let listed = match leveret.api.get(path.with("columns", COLUMNS)) {
        Err(error) if Exit::of(&error) == Some(Exit::NotFound) => Value::Null,
        listed => listed?,
    };
    let queues = items(&listed).iter().map(Queue::read).filter(|it| it.vhost == vhost);
    Ok(queues.map(|it| (it.name.clone(), it)).collect())
}
