//! A connection that publishes in batches and keeps track of its confirms.

use anyhow::{Result, bail, ensure};
use leveret_core::wire::{
    BasicPublish, ConfirmSelect, FRAME_OVERHEAD_BYTES, Method, Properties, write_content,
};

use super::args::Args;
use super::body::Stamp;
use super::sequence_set::SequenceSet;
use crate::client::{CHANNEL, Incoming, Link};

/// The bytes of one write: enough to hide the system call, and few enough to stay in cache.
const BATCH_BYTES: usize = 256 << 10;

pub(super) struct Producer {
    pub link: Link,
    routes: Vec<Route>,
    next_route: usize,
    content: Content,
    /// The most messages in one write.
    batch: u64,
    quota: u64,
    window: Option<u64>,
    confirmed: SequenceSet,
    pub published: u64,
}

/// One of a producer's queues.
struct Route {
    /// The encoded `basic.publish`.
    method: Vec<u8>,
    next: Stamp,
}

/// The frames that follow a `basic.publish`. They are encoded once, and only the body is rewritten.
struct Content {
    frames: Vec<u8>,
    body: Vec<u8>,
    properties: Vec<u8>,
    frame_max: usize,
}

impl Content {
    fn new(args: &Args, frame_max: usize) -> Self {
        let delivery_mode = args.persistent.then_some(Properties::PERSISTENT);
        let properties = Properties { delivery_mode, ..Default::default() }.encode();
        let (mut frames, body) = (Vec::new(), vec![0; args.size as usize]);
        write_content(&mut frames, CHANNEL, &properties, &body, frame_max);
        Self { frames, body, properties, frame_max }
    }

    #[inline]
    fn write(&mut self, stamp: Stamp, out: &mut Vec<u8>) {
        if self.body.len() + FRAME_OVERHEAD_BYTES <= self.frame_max {
            out.extend_from_slice(&self.frames);
            let frame_end = out.len() - 1;
            stamp.write(&mut out[frame_end - self.body.len()..frame_end]);
        } else {
            stamp.write(&mut self.body);
            write_content(out, CHANNEL, &self.properties, &self.body, self.frame_max);
        }
    }
}

impl Producer {
    pub fn new(mut link: Link, args: &Args, index: u32, queues: &[String]) -> Result<Self> {
        let window = args.confirm_window();
        if window.is_some() {
            link.send(ConfirmSelect::default());
            link.expect("confirm.select-ok")?;
        }
        let route = |(queue, producer): (u32, u32)| {
            let (mut method, routing_key) = (Vec::new(), queues[queue as usize].as_bytes());
            BasicPublish { routing_key, ..Default::default() }.write(&mut method, CHANNEL);
            Route { method, next: Stamp { queue, producer, sequence: 0 } }
        };
        let routes: Vec<_> = args.share(index, args.producers).map(route).collect();
        let content = Content::new(args, link.frame_max);
        let producers = u64::from(args.producers);
        let by_size = BATCH_BYTES / (routes[0].method.len() + content.frames.len());
        // Every producer can have one batch with the broker and another on its way.
        let batch = (by_size as u64).min(args.backlog() / (2 * producers)).max(1);
        let part = |all: u64| all / producers + u64::from(u64::from(index) < all % producers);
        Ok(Self {
            link,
            routes,
            next_route: 0,
            content,
            batch,
            quota: args.messages.map_or(u64::MAX, part),
            window,
            confirmed: SequenceSet::default(),
            published: 0,
        })
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed.len()
    }

    /// Publishes one batch, if the broker, the confirm window and `room` allow. Returns its size.
    pub fn publish(&mut self, room: u64) -> u64 {
        let open = self.window.map_or(u64::MAX, |all| all - (self.published - self.confirmed()));
        let count = self.batch.min(open).min(self.quota - self.published);
        if count > room || !self.link.output.is_empty() || self.link.blocked.is_some() {
            return 0;
        }
        for _ in 0..count {
            if self.next_route == self.routes.len() {
                self.next_route = 0;
            }
            let route = &mut self.routes[self.next_route];
            self.link.output.extend_from_slice(&route.method);
            self.content.write(route.next, &mut self.link.output);
            route.next.sequence += 1;
            self.next_route += 1;
        }
        self.published += count;
        count
    }

    pub fn receive(&mut self) -> Result<()> {
        self.link.receive(|incoming, _, _| match incoming {
            Incoming::Method(Method::BasicAck(ack)) if self.window.is_some() => {
                let tag = ack.delivery_tag;
                ensure!(
                    (1..=self.published).contains(&tag),
                    "the broker confirmed publish {tag}, which was never sent"
                );
                if ack.multiple {
                    self.confirmed.insert_through(tag - 1);
                } else {
                    let is_new = self.confirmed.insert(tag - 1);
                    ensure!(is_new, "the broker confirmed publish {tag} twice");
                }
                Ok(())
            }
            Incoming::Method(Method::BasicNack(nack)) => {
                bail!("the broker refused publish {} with basic.nack", nack.delivery_tag)
            }
            other => Err(other.unexpected()),
        })
    }
}
