//! A vhost that the comparison has to itself, and the connection that watches its queues.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use leveret_core::wire::*;
use serde_json::json;

use super::Broker;
use super::api::table_to_json;
use super::connection::Connection;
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
        self.broker.demand("PUT", &["vhosts", &self.name], "{}")?;
        let everything = json!({ "configure": ".*", "write": ".*", "read": ".*" }).to_string();
        self.broker.demand("PUT", &["permissions", &self.name, &self.broker.user], &everything)?;
        Ok(())
    }

    pub fn recreate(&mut self) -> Result<()> {
        self.delete()?;
        self.create()
    }

    fn delete(&mut self) -> Result<()> {
        // The vhost must go even if its broker has closed the connection.
        drop(self.watcher.take().map(|mut it| it.close()));
        self.broker.demand("DELETE", &["vhosts", &self.name], "").map(drop)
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

    /// The numbers of ready messages and of consumers, if the queue exists and is not exclusive.
    pub fn inspect(&mut self, queue: &str) -> Result<Option<(u32, u32)>> {
        self.call(
            QueueDeclare { queue, passive: true, ..Default::default() },
            |reply| match reply {
                Method::QueueDeclareOk(ok) => Some((ok.message_count, ok.consumer_count)),
                _ => None,
            },
        )
    }

    /// Deletes all that a scenario may have made, which costs RabbitMQ far less than a new vhost.
    pub fn clean_up_after(&mut self, scenario: &Scenario) -> Result<()> {
        let mut done = BTreeSet::new();
        for op in scenario.steps.iter().rev().map(|it| &it.op) {
            match op {
                Op::DeclareQueue(it) if done.insert(("queue", &it.queue)) && is_own(&it.queue) => {
                    self.call(QueueDelete { queue: &it.queue, ..Default::default() }, |_| ())?;
                }
                Op::DeclareExchange(it)
                    if done.insert(("exchange", &it.exchange)) && is_own(&it.exchange) =>
                {
                    let delete = ExchangeDelete { exchange: &it.exchange, ..Default::default() };
                    self.call(delete, |_| ())?;
                }
                _ => {}
            }
        }
        for op in scenario.steps.iter().map(|it| &it.op) {
            match op {
                Op::PutPolicy(it)
                    if done.insert((if it.operator { "operator" } else { "policy" }, &it.name)) =>
                {
                    self.put_policy(&PutPolicy { remove: true, ..it.clone() })?;
                }
                Op::PutVhost(_) => drop(self.set_queue_type(None)?),
                _ => {}
            }
        }
        Ok(())
    }

    /// Shows `read` the reply, which may be an exception.
    fn call<'a, T>(
        &mut self,
        method: impl Into<Method<'a>>,
        read: impl FnOnce(Method<'_>) -> T,
    ) -> Result<T> {
        let mut watcher = match self.watcher.take() {
            Some(watcher) => watcher,
            None => {
                let mut watcher = self.connect(true)?;
                open_channel(&mut watcher)?;
                watcher
            }
        };
        watcher.send(CHANNEL, method);
        let reply = watcher.receive()?;
        match reply.method() {
            Method::ChannelClose(_) => {
                watcher.send(CHANNEL, ChannelCloseOk {});
                open_channel(&mut watcher)?;
            }
            close @ Method::ConnectionClose(_) => bail!("{} sent {close}", self.broker.address),
            _ => {}
        }
        self.watcher = Some(watcher);
        Ok(read(reply.method()))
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
pub(super) fn is_own(name: &str) -> bool {
    !name.is_empty() && !name.starts_with("amq.") && !name.starts_with('@')
}
