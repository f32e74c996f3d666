//! Publishing in batches, and keeping track of confirms.

use std::time::Instant;

use anyhow::{Result, ensure};
use leveret_core::client::PreparedPublish;
use leveret_core::wire::{BasicAck, BasicPublish, ConfirmSelect, Properties};

use super::args::Args;
use super::body::Stamp;
use super::routing::{Address, Exchange};
use super::schedule::Schedule;
use super::sequence_set::SequenceSet;
use super::topology::Topology;
use crate::client::{CHANNEL, Connection};

/// The bytes of one write: enough to hide the system call, and few enough to stay in cache.
const BATCH_BYTES: usize = 256 << 10;

pub(super) struct Producer {
    index: u32,
    routes: Vec<Route>,
    next_route: usize,
    size_bytes: usize,
    /// The most messages in one write.
    batch: u64,
    quota: u64,
    window: Option<u64>,
    confirmed: SequenceSet,
    pub published: u64,
}

/// One of a producer's queues.
struct Route {
    /// One for each address that leads there.
    publishes: Vec<PreparedPublish>,
    next_publish: usize,
    next: Stamp,
}

/// The index at `cursor`, which then moves on in a circle of `len`.
#[inline]
fn advance(cursor: &mut usize, len: usize) -> usize {
    std::mem::replace(cursor, if *cursor + 1 == len { 0 } else { *cursor + 1 })
}

impl Producer {
    pub fn new(
        connection: &mut Connection,
        args: &Args,
        index: u32,
        topology: &Topology,
    ) -> Result<Self> {
        let window = args.confirm_window();
        if window.is_some() {
            connection.send(ConfirmSelect::default());
            connection.expect("confirm.select-ok")?;
        }
        let prepare = |Address { key, table }: &Address| {
            let (exchange, routing_key) = (topology.exchange.as_bytes(), key.as_bytes());
            let properties = Properties {
                delivery_mode: args.persistent.then_some(Properties::PERSISTENT),
                headers: table.as_ref().map(|it| it.view()),
                ..Default::default()
            };
            let method = BasicPublish { exchange, routing_key, ..Default::default() };
            PreparedPublish::new(CHANNEL, method, &properties.encode(), args.size as usize)
        };
        let route = |(queue, producer): (u32, u32)| {
            let addresses = addresses(args, queue, &topology.queues[queue as usize]);
            let publishes = addresses.iter().map(prepare).collect();
            Route { publishes, next_publish: 0, next: Stamp { queue, producer, sequence: 0 } }
        };
        let routes: Vec<_> = args.producer_assignment().of(index).map(route).collect();
        let (producers, size_bytes) = (u64::from(args.producers), args.size as usize);
        let by_size = BATCH_BYTES / routes[0].publishes[0].size_bytes();
        // Every producer can have one batch with the broker and another on its way.
        let batch = (by_size as u64).min(args.backlog() / (2 * producers)).max(1);
        let part = |all: u64| all / producers + u64::from(u64::from(index) < all % producers);
        Ok(Self {
            index,
            routes,
            next_route: 0,
            size_bytes,
            batch,
            quota: args.total().map_or(u64::MAX, part),
            window,
            confirmed: SequenceSet::default(),
            published: 0,
        })
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed.len()
    }

    /// Publishes one batch, if the broker, the confirm window, the schedule and `room` allow.
    /// Returns its size.
    pub fn publish(
        &mut self,
        connection: &mut Connection,
        room: u64,
        schedule: Option<&Schedule>,
    ) -> u64 {
        let open = self.window.map_or(u64::MAX, |all| all - (self.published - self.confirmed()));
        let due = schedule.map_or(u64::MAX, |it| it.count_due(self.index, Instant::now()));
        let count = self.batch.min(open).min(self.quota.min(due) - self.published);
        if count > room || !connection.is_flushed() || connection.blocked().is_some() {
            return 0;
        }
        for _ in 0..count {
            let index = advance(&mut self.next_route, self.routes.len());
            let Route { publishes, next_publish, next } = &mut self.routes[index];
            let publish = &publishes[advance(next_publish, publishes.len())];
            connection
                .client()
                .publish_prepared(publish, |part, out| next.write(self.size_bytes, part, out));
            next.sequence += 1;
        }
        self.published += count;
        count
    }

    pub fn confirm(&mut self, ack: BasicAck, mut schedule: Option<&mut Schedule>) -> Result<()> {
        let tag = ack.delivery_tag;
        ensure!(
            self.window.is_some() && (1..=self.published).contains(&tag),
            "the broker confirmed publish {tag}, which was never sent or asked for no confirm"
        );
        let mut note = |number| {
            if let Some(schedule) = &mut schedule {
                schedule.note_confirm(self.index, number, Instant::now());
            }
        };
        if ack.multiple {
            self.confirmed.insert_through(tag - 1, note);
        } else {
            ensure!(self.confirmed.insert(tag - 1), "the broker confirmed publish {tag} twice");
            note(tag - 1);
        }
        Ok(())
    }
}

/// The addresses that lead to `queue`, which is called `name`.
fn addresses(args: &Args, queue: u32, name: &str) -> Vec<Address> {
    let exchange = match args.exchange {
        None => return vec![Address::key(name.to_owned())],
        Some(Exchange::Fanout) => return vec![Address::default()],
        Some(exchange) => exchange,
    };
    let (bindings, keys) = (args.bindings(), args.keys());
    let of_queue = || (queue..bindings).step_by(args.queues as usize);
    (0..keys)
        .step_by(bindings as usize)
        .flat_map(|first| of_queue().map(move |binding| (binding, first + binding)))
        .filter(|&(_, key)| key < keys)
        .map(|(binding, key)| exchange.address(binding, key))
        .collect()
}
