//! The queues and the exchange of a run, from declare to delete.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, ensure};
use leveret_core::wire::{
    ExchangeDeclare, ExchangeDelete, OwnedTable, QueueBind, QueueDeclare, QueueDelete, Value,
};

use super::args::{Args, Mode};
use crate::client::Connection;

/// So many requests go out before the broker must answer one, each within `--timeout`.
const UNANSWERED: usize = 100;

pub(super) struct Topology {
    prefix: String,
    /// Empty for the default exchange.
    pub exchange: String,
    pub queues: Vec<String>,
    /// How many of `queues` are this run's to delete.
    owned: usize,
}

impl Topology {
    pub fn new(args: &Args) -> Self {
        let unique = || format!("{:08x}", RandomState::new().hash_one(()) as u32);
        let name = [&args.fill, &args.drain, &args.replay]
            .into_iter()
            .find_map(Clone::clone)
            .unwrap_or_else(unique);
        let prefix = format!("bench-{name}");
        Self {
            exchange: args.exchange.map(|_| prefix.clone()).unwrap_or_default(),
            queues: (0..args.queues).map(|index| format!("{prefix}-{index}")).collect(),
            prefix,
            owned: 0,
        }
    }

    /// Makes the queues, or for a drain finds them. Returns how many messages they hold.
    pub fn declare(&mut self, mut connection: Connection, args: &Args) -> Result<u64> {
        let waiting = if args.mode() == Mode::Drain {
            let depths =
                connection.depths(&self.queues).context("cannot find the queues to drain")?;
            self.owned = self.queues.len();
            depths.iter().sum()
        } else if let Some(messages) = args.messages.filter(|_| args.mode() == Mode::Replay) {
            // RabbitMQ's count of a stream's messages is seconds behind.
            connection.depths(&self.queues).context("cannot find the stream to replay")?;
            messages - args.from
        } else {
            self.declare_queues(&mut connection, args).context("cannot declare the queues")?;
            self.bind(&mut connection, args).context("cannot bind the queues")?;
            0
        };
        connection.close()?;
        if let Some(expected) = args.messages.filter(|_| args.mode() == Mode::Drain) {
            ensure!(waiting == expected, "the queues hold {waiting} messages, not {expected}");
        }
        Ok(waiting)
    }

    fn declare_queues(&mut self, connection: &mut Connection, args: &Args) -> Result<()> {
        let mut arguments = OwnedTable::new();
        if let Some(kind) = &args.queue_type {
            arguments.push("x-queue-type", Value::text(kind));
        }
        let (arguments, durable, no_wait) = (arguments.view(), true, true);
        // A queue with a random name is ours even if its declare is never answered.
        let is_unique = args.mode() == Mode::Flow;
        for some in self.queues.chunks(UNANSWERED) {
            self.owned += if is_unique { some.len() } else { 0 };
            for queue in some {
                connection.send(QueueDeclare {
                    queue,
                    durable,
                    no_wait,
                    arguments,
                    ..Default::default()
                });
            }
            for (name, count) in some.iter().zip(connection.depths(some)?) {
                ensure!(
                    count == 0,
                    "{name} already holds {count} messages; --drain it, or choose another name"
                );
                self.owned += usize::from(!is_unique);
            }
        }
        Ok(())
    }

    fn bind(&self, connection: &mut Connection, args: &Args) -> Result<()> {
        let Some(routing) = args.exchange else { return Ok(()) };
        let (exchange, kind) = (&*self.exchange, routing.kind());
        connection.send(ExchangeDeclare { exchange, kind, ..Default::default() });
        connection.expect("exchange.declare-ok")?;
        for number in 0..args.bindings() {
            let binding = routing.binding(number);
            let no_wait = is_unanswered(number as usize, args.bindings() as usize);
            connection.send(QueueBind {
                queue: &self.queues[(number % args.queues) as usize],
                exchange,
                routing_key: binding.key.as_bytes(),
                arguments: binding.table.as_ref().map(|it| it.view()).unwrap_or_default(),
                no_wait,
                ..Default::default()
            });
            if !no_wait {
                connection.expect("queue.bind-ok")?;
            }
        }
        Ok(())
    }

    /// Fails if a queue still holds a message.
    pub fn check_empty(&self, mut connection: Connection) -> Result<()> {
        let surplus: u64 = connection.depths(&self.queues)?.iter().sum();
        ensure!(surplus == 0, "every message had arrived, yet the queues held {surplus} more");
        connection.close()
    }

    pub fn delete(&self, connect: impl Fn() -> Result<Connection>) -> Result<()> {
        if self.owned == 0 {
            return Ok(());
        }
        let delete_all = |mut connection: Connection| {
            if !self.exchange.is_empty() {
                connection.send(ExchangeDelete { exchange: &self.exchange, ..Default::default() });
                connection.expect("exchange.delete-ok")?;
            }
            for (index, queue) in self.queues[..self.owned].iter().enumerate() {
                let no_wait = is_unanswered(index, self.owned);
                connection.send(QueueDelete { queue, no_wait, ..Default::default() });
                if !no_wait {
                    connection.expect("queue.delete-ok")?;
                }
            }
            connection.close()
        };
        let deleted = connect().and_then(delete_all);
        deleted.with_context(|| format!("cannot delete the queues {}-*", self.prefix))
    }
}

/// Whether request `index` of `count` needs no answer, because the answer to a later one shows that
/// it worked.
fn is_unanswered(index: usize, count: usize) -> bool {
    index + 1 < count && !(index + 1).is_multiple_of(UNANSWERED)
}
