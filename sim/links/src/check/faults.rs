//! Counts the faults that have touched each link of a flow. Each allows the link one prefetch of duplicates.
//!
//! A crash, a partition, a reset, a closed connection, a revoked right, a deleted queue and the shutdown of a
//! peer are faults. Slowness is none, and nor is it to pause, restart, change or delete a link, or to shut down
//! the broker that runs it, unless the link or a peer is in trouble then.

use crate::flow::Flow;
use crate::scenario::site::Node;
use crate::scenario::step::{AckMode, Kind};

/// How long a link may need to notice that a fault is over: heartbeats, or the broker's next look at its disk.
const AFTERMATH_MS: u64 = 2_000;

#[derive(Default, Clone)]
pub(super) struct LinkFaults {
    pub count: u64,
    /// When the last trouble at one of its brokers ends, or has ended.
    trouble_ms: Option<u64>,
    /// When it was last stopped without trouble. Trouble that begins soon after may still meet that stop.
    stop_ms: Option<u64>,
    /// No prefetch holds for a consumer without acks, so a source that crashes may repeat all that it has sent.
    is_unbounded: bool,
}

pub(super) struct Faults<'a> {
    flow: &'a Flow,
    pub links: Vec<LinkFaults>,
    /// A link has been stopped, in whatever way.
    pub has_stops: bool,
    /// When one of its brokers last ended.
    pub exit_ms: Option<u64>,
}

impl<'a> Faults<'a> {
    pub fn new(flow: &'a Flow) -> Self {
        let links = vec![LinkFaults::default(); flow.links.len()];
        Self { flow, links, has_stops: false, exit_ms: None }
    }

    pub fn are_none(&self) -> bool {
        self.links.iter().all(|it| it.count == 0)
    }

    /// Whether all trouble has been over for so long.
    pub fn are_over_by(&self, ms: u64, now_ms: u64) -> bool {
        self.links.iter().all(|it| it.trouble_ms.is_none_or(|it| it + ms <= now_ms))
    }

    fn runner(&self, link: usize) -> Node {
        self.flow.node(self.flow.links[link].on)
    }

    fn links_at(&self, node: Node) -> Vec<usize> {
        let is_at =
            |&it: &usize| self.runner(it) == node || self.flow.peers(it).any(|it| it == node);
        (0..self.links.len()).filter(is_at).collect()
    }

    fn note_trouble(&mut self, link: usize, until_ms: u64) {
        self.links[link].trouble_ms = self.links[link].trouble_ms.max(Some(until_ms));
    }

    pub fn add(&mut self, link: usize, until_ms: u64) {
        self.links[link].count += 1;
        self.note_trouble(link, until_ms);
    }

    pub fn note_fault_at(&mut self, node: Node, until_ms: u64) {
        self.links_at(node).into_iter().for_each(|it| self.add(it, until_ms));
    }

    pub fn note_crash(&mut self, node: Node) {
        let flow = self.flow;
        let has_no_prefetch = flow.spec.ack == AckMode::NoAck && flow.spec.kind != Kind::Queue;
        for (faults, link) in self.links.iter_mut().zip(&flow.links) {
            faults.is_unbounded |= has_no_prefetch && flow.node(link.from) == node;
        }
    }

    pub fn note_slowness(&mut self, node: Node, (now_ms, until_ms): (u64, u64)) {
        for link in self.links_at(node) {
            let it = &mut self.links[link];
            it.count += u64::from(it.stop_ms.take().is_some_and(|ms| now_ms < ms + AFTERMATH_MS));
            self.note_trouble(link, until_ms);
        }
    }

    /// `is_hit` is given the two ends of a connection.
    pub fn note_network_fault(&mut self, is_hit: impl Fn(Node, Node) -> bool, until_ms: u64) {
        for link in 0..self.links.len() {
            if self.flow.peers(link).any(|peer| is_hit(self.runner(link), peer)) {
                self.add(link, until_ms);
            }
        }
    }

    pub fn note_stop(&mut self, link: usize, now_ms: u64) {
        let it = &mut self.links[link];
        match it.trouble_ms.is_some_and(|ms| now_ms < ms + AFTERMATH_MS) {
            true => it.count += 1,
            false => it.stop_ms = Some(now_ms),
        }
        self.has_stops = true;
    }

    pub fn note_shutdown(&mut self, node: Node, now_ms: u64, until_ms: u64) {
        for link in self.links_at(node) {
            match self.flow.peers(link).any(|it| it == node) {
                true => self.add(link, until_ms),
                false => self.note_stop(link, now_ms),
            }
        }
    }

    pub fn note_healing(&mut self, now_ms: u64) {
        self.links.iter_mut().for_each(|it| it.trouble_ms = it.trouble_ms.map(|ms| ms.min(now_ms)));
    }

    /// How many duplicates these links may have made between them.
    pub fn allowance(&self, links: impl IntoIterator<Item = usize>) -> u64 {
        let remote = links.into_iter().filter(|&it| !self.flow.is_local(it));
        let each =
            |it: &LinkFaults| if it.is_unbounded { u32::MAX } else { self.flow.spec.prefetch };
        remote.map(|it| self.links[it].count * u64::from(each(&self.links[it]))).sum()
    }
}
