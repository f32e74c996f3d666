//! A vhost that the comparison has to itself, and the connection that watches its queues.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use leveret_core::wire::*;
use serde_json::json;

use super::Broker;
use super::api::table_to_json;
use super::connection::{Connection, Received};
use crate::scenario::op::PutPolicy;
use crate::scenario::{Op, Scenario};

const CHANNEL: u16 = 1;

pub(super) struct Vhost {
    pub broker: Broker,
    pub name: String,
    watcher: Option<Connection>,
}

impl Vhost {
    pub fn new(broker: &Broker) -> Result<Self> {
        let name = format!("leveret-compare-{:016x}", rand::random::<u64>());
        let vhost = Self { broker: broker.clone(), name, watcher: None };
        vhost.create()?;
        Ok(vhost)
    }

    fn create(&self) -> Result<()> {
        self.broker.require("PUT", &["vhosts", &self.name], "{}")?;
        let everything = json!({ "configure": ".*", "write": ".*", "read": ".*" }).to_string();
        self.broker.require("PUT", &["permissions", &self.name, &self.broker.user], &everything)?;
        Ok(())
    }

    pub fn recreate(&mut self) -> Result<()> {
        self.delete()?;
        self.create()
    }

    fn delete(&mut self) -> Result<()> {
        // The vhost must go even if its broker has closed the connection.
        drop(self.watcher.take().map(|mut it| it.close()));
        self.broker.require("DELETE", &["vhosts", &self.name], "").map(drop)
    }

    pub fn connect(&self, has_capabilities: bool) -> Result<Connection> {
        Connection::open(&self.broker, &self.name, has_capabilities)
    }

    /// Gives the status and the body of the answer.
    pub fn put_policy(&self, it: &PutPolicy) -> Result<(u16, String)> {
        let path =
            [if it.operator { "operator-policies" } else { "policies" }, &self.name, &it.name];
        if it.remove {
            return self.broker.request("DELETE", &path, "");
        }
        let policy = json!({
            "pattern": it.pattern,
            "apply-to": it.apply_to.as_deref().unwrap_or(if it.operator { "queues" } else { "all" }),
            "priority": it.priority,
            "definition": table_to_json(&it.args),
        });
        self.broker.request("PUT", &path, &policy.to_string())
    }

    pub fn set_queue_type(&self, kind: Option<&str>) -> Result<(u16, String)> {
        let settings = json!({ "default_queue_type": kind.unwrap_or("classic") });
        self.broker.request("PUT", &["vhosts", &self.name], &settings.to_string())
    }

    /// Each queue's numbers of ready messages and of consumers, if it exists and is not exclusive.
    pub fn inspect(&mut self, queues: &[String]) -> Result<Vec<Option<(u32, u32)>>> {
        let declares =
            queues.iter().map(|queue| QueueDeclare { queue, passive: true, ..Default::default() });
        let replies = self.call(&Vec::from_iter(declares.map(Method::from)))?;
        let counts = replies.iter().map(|reply| match reply.method() {
            Method::QueueDeclareOk(ok) => Some((ok.message_count, ok.consumer_count)),
            _ => None,
        });
        Ok(counts.collect())
    }

    /// Deletes all that a scenario may have made, which costs RabbitMQ far less than a new vhost.
    pub fn clean_up_after(&mut self, scenario: &Scenario) -> Result<()> {
        let (mut queues, mut exchanges, mut policies) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for step in &scenario.steps {
            match &step.op {
                Op::DeclareQueue(it) if is_client_named(&it.queue) => _ = queues.insert(&it.queue),
                Op::DeclareExchange(it) if is_client_named(&it.exchange) => {
                    _ = exchanges.insert(&it.exchange)
                }
                Op::PutPolicy(it) => _ = policies.insert((it.operator, it.name.clone())),
                Op::PutVhost(_) => drop(self.set_queue_type(None)?),
                _ => {}
            }
        }
        let queues =
            queues.into_iter().map(|queue| QueueDelete { queue, ..Default::default() }.into());
        let exchanges = exchanges
            .into_iter()
            .map(|exchange| ExchangeDelete { exchange, ..Default::default() }.into());
        self.call(&Vec::from_iter(queues.chain(exchanges)))?;
        for (operator, name) in policies {
            self.put_policy(&PutPolicy { operator, name, remove: true, ..PutPolicy::default() })?;
        }
        Ok(())
    }

    /// Sends the requests together. Gives a reply to each, which may be an exception.
    fn call(&mut self, requests: &[Method<'_>]) -> Result<Vec<Received>> {
        if self.watcher.is_none() {
            let mut watcher = self.connect(true)?;
            open_channel(&mut watcher)?;
            self.watcher = Some(watcher);
        }
        self.send_and_receive(requests).inspect_err(|_| self.watcher = None)
    }

    fn send_and_receive(&mut self, requests: &[Method<'_>]) -> Result<Vec<Received>> {
        let watcher = self.watcher.as_mut().expect("it is connected");
        let mut replies = Vec::new();
        requests.iter().for_each(|&it| watcher.send(CHANNEL, it));
        while replies.len() < requests.len() {
            let reply = watcher.receive()?;
            match reply.method() {
                Method::ChannelClose(_) => {
                    watcher.send(CHANNEL, ChannelCloseOk {});
                    open_channel(watcher)?;
                    requests[replies.len() + 1..].iter().for_each(|&it| watcher.send(CHANNEL, it));
                }
                close @ Method::ConnectionClose(_) => bail!("{} sent {close}", self.broker.address),
                _ => {}
            }
            replies.push(reply);
        }
        Ok(replies)
    }
}

impl Drop for Vhost {
    fn drop(&mut self) {
        // Whatever keeps this from working has been reported already.
        drop(self.delete());
    }
}

fn open_channel(connection: &mut Connection) -> Result<()> {
    connection.send(CHANNEL, ChannelOpen::default());
    connection.expect("channel.open-ok").map(drop)
}

/// Whether a client has chosen the name.
pub(super) fn is_client_named(name: &str) -> bool {
    !name.is_empty() && !name.starts_with("amq.") && !name.starts_with('@')
}
