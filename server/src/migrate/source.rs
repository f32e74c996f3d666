//! What the old broker has: definitions, queues with their depths, and links.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leveret_core::wire::{Method, QueueDeclare};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::broker::{Broker, Product};
use super::queue::{self, Queue};
use super::{account, record};
use crate::client::{Connection, Refusal};
use crate::ctl::text::items;
use crate::ctl::{Exit, route};
use crate::shovel::{Clock, delayed};

/// So few requests and replies fit in any socket's buffers.
const PIPELINED_COUNTS: usize = 128;
const MAX_KEPT_CONNECTIONS: usize = 32;
/// RabbitMQ takes a quorum queue's counts every five seconds.
const MAX_AGE_OF_COUNTS: Duration = Duration::from_secs(7);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const BUILT_IN_EXCHANGES: [&str; 6] =
    ["", "amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"];

pub(super) struct Source {
    pub broker: Broker,
    /// Tells this broker's migration from that of another into the same Leveret.
    pub id: String,
    pub clock: Clock,
    /// By vhost, for counting messages.
    connections: BTreeMap<String, Connection>,
}

impl Source {
    pub fn new(broker: Broker) -> Result<Self> {
        let cluster_id = broker.api.get(route(&["global-parameters", "internal_cluster_id"]));
        let cluster_id = match cluster_id {
            Err(error) if Exit::is_outcome_unknown(&error) => return Err(error),
            answer => answer.unwrap_or_default(),
        };
        let names =
            [&cluster_id["value"], &broker.overview["cluster_name"], &broker.overview["node"]];
        let name = names.into_iter().find_map(Value::as_str).unwrap_or(&broker.address.url);
        let id = Sha256::digest(name)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { id, clock: Clock::of(&broker.api)?, broker, connections: BTreeMap::new() })
    }

    /// The export, with the internal exchanges that it may lack, and without what every broker has.
    pub fn definitions(&self) -> Result<Value> {
        let mut export = self.broker.api.get(route(&["definitions"]))?;
        ensure!(export["vhosts"].is_array(), "its definitions have no list of vhosts");
        let name = |it: &Value| it["name"].as_str().unwrap_or_default().to_owned();
        let key = |it: &Value| (it["vhost"].to_string(), name(it));
        let exported: BTreeSet<_> = items(&export["exchanges"]).iter().map(key).collect();
        let fields = ["vhost", "name", "type", "durable", "auto_delete", "internal", "arguments"];
        let listed = self.exchanges(&fields.join(","))?;
        let lacking = items(&listed).iter().filter(|it| {
            let is_brokers_own = name(it).starts_with("amq.")
                || ["mqtt", "x-federation-upstream"].iter().any(|kind| it["type"] == *kind);
            it["internal"] == true && !is_brokers_own && !exported.contains(&key(it))
        });
        if let Some(exchanges) = export["exchanges"].as_array_mut() {
            exchanges.extend(lacking.cloned());
        }
        let mut remove = |list: &str, is_unwanted: &dyn Fn(&Value) -> bool| {
            if let Some(Value::Array(entries)) = export.get_mut(list) {
                entries.retain(|it| !is_unwanted(it));
            }
        };
        remove("exchanges", &|it| BUILT_IN_EXCHANGES.contains(&&*name(it)));
        remove("bindings", &|it| it["source"] == "");
        remove("queues", &|it| delayed::exchange_of(&name(it)).is_some());
        // A Leveret may hold those of a migration into it.
        remove("users", &|it| name(it).starts_with(account::PREFIX));
        remove("permissions", &|it| {
            it["user"].as_str().is_some_and(|it| it.starts_with(account::PREFIX))
        });
        remove("global_parameters", &|it| {
            name(it) == "internal_cluster_id" || name(it).starts_with(record::PREFIX)
        });
        Ok(export)
    }

    fn exchanges(&self, columns: &str) -> Result<Value> {
        self.broker.api.get(route(&["exchanges"]).with("columns", columns))
    }

    /// The queues in the order of their keys, to be completed by [`count`](Self::count).
    pub fn queues(&self) -> Result<Vec<Queue>> {
        let mut queues = queue::list(&self.broker)?;
        // RabbitMQ refuses this if it keeps no statistics. Such a queue then fails when its turn comes.
        let consumers = route(&["consumers"]).with("columns", "exclusive,queue");
        let consumers = self.broker.api.get(consumers).unwrap_or_default();
        for consumer in items(&consumers).iter().filter(|it| it["exclusive"] == true) {
            let listed = &consumer["queue"];
            if let Some(queue) = queue::find(&mut queues, &listed["vhost"], &listed["name"]) {
                queue.has_exclusive_consumer = true;
            }
        }
        Ok(queues)
    }

    /// The queues with all their counts. It leaves the clock of `x-expires` alone.
    pub fn survey(&mut self) -> Result<Vec<Queue>> {
        let mut queues = self.queues()?;
        queue::add_counts(&self.broker, &mut queues)?;
        for some in queues.chunk_by_mut(|a, b| a.vhost == b.vhost) {
            let mut lasting: Vec<_> =
                some.iter_mut().filter(|it| it.expires_ms.is_none()).collect();
            if let Err(error) = self.count(&mut lasting) {
                lasting.into_iter().for_each(|it| it.refusal = Some(format!("{error:#}")));
            }
        }
        Ok(queues)
    }

    /// The same, once RabbitMQ's counts of unacked messages are newer than this program's last move.
    pub fn survey_after_moving(&mut self) -> Result<Vec<Queue>> {
        let start = Instant::now();
        loop {
            let queues = self.survey()?;
            let is_doubtful = |it: &Queue| {
                it.is_quorum()
                    && (it.held + it.consumers > 0 || (it.ready > 0 && it.expires_ms.is_some()))
            };
            let may_be_old =
                self.broker.product == Product::RabbitMq && start.elapsed() < MAX_AGE_OF_COUNTS;
            if !may_be_old || !queues.iter().any(is_doubtful) {
                return Ok(queues);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Asks over AMQP, whose answers are never old, for the depths of some queues of one vhost.
    pub fn count(&mut self, queues: &mut [&mut Queue]) -> Result<()> {
        let mut queues: Vec<_> =
            queues.iter_mut().map(|it| &mut **it).filter(|it| it.can_be_counted()).collect();
        let Some(vhost) = queues.first().map(|it| it.vhost.clone()) else { return Ok(()) };
        // One that was kept may have been cut meanwhile.
        let kept = self.connections.remove(&vhost);
        let connection = match kept.and_then(|mut it| count(&mut it, &mut queues).ok().map(|()| it))
        {
            Some(connection) => connection,
            None => {
                let connection = self.broker.connect(&vhost);
                let mut connection = connection.with_context(|| format!("vhost {vhost:?}"))?;
                count(&mut connection, &mut queues)?;
                connection
            }
        };
        if self.connections.len() == MAX_KEPT_CONNECTIONS {
            return connection.close();
        }
        self.connections.insert(vhost, connection);
        Ok(())
    }

    /// The delayed exchanges whose messages no client can take, each with their number.
    pub fn hidden_delays(&self) -> Result<Vec<(queue::Key, u64)>> {
        let exchanges = self.exchanges("vhost,name,messages_delayed")?;
        let counted = items(&exchanges).iter().filter_map(|it| {
            let key = (it["vhost"].as_str()?.into(), it["name"].as_str()?.into());
            Some((key, it["messages_delayed"].as_u64().filter(|&count| count > 0)?))
        });
        Ok(counted.filter(|_| self.broker.product != Product::LavinMq).collect())
    }

    /// A phrase for each shovel and federation link that may be moving messages.
    pub fn running_links(&self, definitions: &Value) -> Vec<String> {
        let mut links = BTreeSet::new();
        let kinds = [
            ("shovels", "shovel", "name"),
            ("federation-links", "federation-upstream", "upstream"),
        ];
        for (path, component, name) in kinds {
            let describe = |it: &Value, name: &str| {
                format!("{component} {} in vhost {}", it[name], it["vhost"])
            };
            // The route belongs to a plugin of its own, without which the links still run.
            match self.broker.api.get(route(&[path])) {
                Ok(listed) => links.extend(
                    items(&listed).iter().filter(|it| !is_halted(it)).map(|it| describe(it, name)),
                ),
                Err(_) => {
                    let all = items(&definitions["parameters"]).iter();
                    links.extend(
                        all.filter(|it| it["component"] == component)
                            .map(|it| describe(it, "name")),
                    );
                }
            }
        }
        links.into_iter().collect()
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        while let Some((_, connection)) = self.connections.pop_first() {
            _ = connection.close();
        }
    }
}

fn is_halted(link: &Value) -> bool {
    let state = link["state"].as_str().or(link["status"].as_str()).unwrap_or_default();
    ["paused", "stopped", "terminated"].iter().any(|it| state.eq_ignore_ascii_case(it))
}

fn count(connection: &mut Connection, mut queues: &mut [&mut Queue]) -> Result<()> {
    while !queues.is_empty() {
        let asked = queues.len().min(PIPELINED_COUNTS);
        for queue in &queues[..asked] {
            connection.send(QueueDeclare {
                queue: &queue.name,
                passive: true,
                ..Default::default()
            });
        }
        let mut answered = 0;
        for queue in &mut queues[..asked] {
            answered += 1;
            let reply = connection.reply(|method| match method {
                Method::QueueDeclareOk(it) => {
                    Some((it.message_count.into(), it.consumer_count.into()))
                }
                _ => None,
            });
            match reply.map_err(|it| it.downcast::<Refusal>()) {
                Ok(counts) => ((queue.ready, queue.consumers), queue.refusal) = (counts, None),
                // The broker ignores the requests behind this one.
                Err(Ok(refusal @ Refusal { is_channel_only: true, .. })) => {
                    if refusal.code == 404 && refusal.text.contains("no queue") {
                        (queue.ready, queue.held) = (0, 0);
                    }
                    queue.refusal = Some(refusal.to_string());
                    connection.open_channel()?;
                    break;
                }
                Err(Ok(refusal)) => return Err(refusal.into()),
                Err(Err(error)) => return Err(error),
            }
        }
        queues = &mut queues[answered..];
    }
    Ok(())
}
