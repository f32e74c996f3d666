//! The queues of a run, from declare to delete.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, ensure};
use leveret_core::wire::{Method, OwnedTable, QueueDeclare, QueueDelete, Value};

use super::args::{Args, Mode};
use crate::client::Link;

pub(super) struct Queues {
    prefix: String,
    /// Only those that are this run's to delete.
    names: Vec<String>,
}

impl Queues {
    pub fn new(args: &Args) -> Self {
        let unique = || format!("{:08x}", RandomState::new().hash_one(()) as u32);
        let name = args.fill.clone().or(args.drain.clone()).unwrap_or_else(unique);
        Self { prefix: format!("bench-{name}-"), names: Vec::new() }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Makes the queues, or for a drain finds them. Returns how many messages they hold.
    pub fn declare(&mut self, mut link: Link, args: &Args) -> Result<u64> {
        let passive = args.mode() == Mode::Drain;
        let mut arguments = OwnedTable::new();
        if let Some(kind) = &args.queue_type {
            arguments.push("x-queue-type", Value::text(kind));
        }
        let declare = QueueDeclare {
            passive,
            durable: true,
            arguments: arguments.view(),
            ..Default::default()
        };
        let mut waiting = 0;
        for index in 0..args.queues {
            let name = format!("{}{index}", self.prefix);
            link.send(QueueDeclare { queue: &name, ..declare });
            let count = link.reply(|method| match method {
                Method::QueueDeclareOk(ok) => Some(u64::from(ok.message_count)),
                _ => None,
            });
            let verb = if passive { "drain" } else { "declare" };
            let count = count.with_context(|| format!("cannot {verb} queue {name}"))?;
            ensure!(
                passive || count == 0,
                "queue {name} already holds {count} messages; --drain it, or choose another name"
            );
            self.names.push(name);
            waiting += count;
        }
        link.close()?;
        if let Some(expected) = args.messages.filter(|_| passive) {
            ensure!(waiting == expected, "the queues hold {waiting} messages, not {expected}");
        }
        Ok(waiting)
    }

    /// Returns how many messages went with the queues.
    pub fn delete(self, connect: impl Fn() -> Result<Link>) -> Result<u64> {
        if self.names.is_empty() {
            return Ok(0);
        }
        let delete_all = |mut link: Link| {
            let mut messages = 0;
            for queue in &self.names {
                link.send(QueueDelete { queue, ..Default::default() });
                messages += link.reply(|method| match method {
                    Method::QueueDeleteOk(ok) => Some(u64::from(ok.message_count)),
                    _ => None,
                })?;
            }
            link.close().map(|()| messages)
        };
        let deleted = connect().and_then(delete_all);
        deleted.with_context(|| format!("cannot delete the queues {}*", self.prefix))
    }
}
