//! The links between nodes.
//!
//! The fault model is TCP's: bytes arrive in order and intact, cut anywhere, or the link ends. A
//! partition holds them up until it is over, and a new link needs both directions. A close loses any
//! of the last bytes. A machine without power says nothing, and refuses what reaches it once it is back.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use leveret_cluster::LinkId;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::scheduler::{Scheduler, Wake};
use crate::scenario::nodes::MAX_MACHINES;
use crate::set::{machine_named, name};

/// How long TCP may take to find out that a partition is over.
const RETRANSMIT_MS: u64 = 200;

pub(super) enum Packet {
    Open,
    Bytes(Bytes),
    Close,
}

/// Ends come in pairs, so the other of `end` is `end ^ 1`.
struct End {
    machine: usize,
    id: LinkId,
    is_open: bool,
    /// What is on its way here, with when it is due.
    incoming: VecDeque<(u64, Packet)>,
    incoming_bytes: usize,
    is_scheduled: bool,
}

pub(super) struct Network {
    /// By sender and receiver.
    pub cut_until_ms: [[u64; MAX_MACHINES]; MAX_MACHINES],
    /// Until when a machine's links are slow, and by up to how much.
    pub slow: [(u64, u64); MAX_MACHINES],
    pub dark_until_ms: [u64; MAX_MACHINES],
    pub ports: [u16; MAX_MACHINES],
    link_ms: u64,
    ends: Vec<End>,
    open: BTreeMap<(usize, LinkId), usize>,
    rng: ChaCha8Rng,
}

impl Network {
    pub fn new(link_ms: u32, seed: u64) -> Self {
        Self {
            cut_until_ms: Default::default(),
            slow: Default::default(),
            dark_until_ms: Default::default(),
            ports: [1; MAX_MACHINES],
            link_ms: link_ms.into(),
            ends: Vec::new(),
            open: BTreeMap::new(),
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    /// When the last fault between two machines will have passed.
    pub fn faulty_until_ms(&self, a: usize, b: usize) -> u64 {
        let slow = [a, b].map(|it| self.slow[it].0 + self.slow[it].1);
        self.parted_until_ms(a, b).max(slow[0]).max(slow[1])
    }

    pub fn parted_until_ms(&self, a: usize, b: usize) -> u64 {
        self.cut_until_ms[a][b].max(self.cut_until_ms[b][a])
    }

    pub fn mend(&mut self, now_ms: u64) {
        self.cut_until_ms.as_flattened_mut().iter_mut().for_each(|it| *it = now_ms.min(*it));
        self.dark_until_ms.iter_mut().for_each(|it| *it = now_ms.min(*it));
        self.slow.iter_mut().for_each(|it| it.0 = now_ms.min(it.0));
    }

    pub fn address(&self, machine: usize) -> String {
        format!("{}:{}", name(machine), self.ports[machine])
    }

    pub fn connect(&mut self, from: usize, id: LinkId, address: &str, scheduler: &mut Scheduler) {
        let to = address.split(':').next().and_then(machine_named).expect("a node dials its peers");
        let near = self.ends.len();
        for (machine, id) in [(from, id), (to, LinkId::Accepted(near as u64))] {
            let reused = self.open.insert((machine, id), self.ends.len());
            assert!(reused.is_none(), "a node dials {id:?} while that is open");
            let incoming = VecDeque::new();
            let (is_open, is_scheduled) = (true, false);
            self.ends.push(End { machine, id, is_open, incoming, incoming_bytes: 0, is_scheduled });
        }
        match address == self.address(to) {
            true => self.push(near ^ 1, Packet::Open, scheduler),
            false => self.close(to, LinkId::Accepted(near as u64), scheduler),
        }
    }

    /// Returns how many bytes are now under way on the link.
    pub fn send(&mut self, from: usize, id: LinkId, parts: &[Bytes], s: &mut Scheduler) -> usize {
        let Some(&near) = self.open.get(&(from, id)) else { return 0 };
        let mut bytes = match parts {
            [only] => only.clone(),
            _ => parts.concat().into(),
        };
        while bytes.len() > 1 && self.rng.random_ratio(1, 8) {
            let head = bytes.split_to(self.rng.random_range(1..bytes.len()));
            self.push(near ^ 1, Packet::Bytes(head), s);
        }
        self.push(near ^ 1, Packet::Bytes(bytes), s);
        self.ends[near ^ 1].incoming_bytes
    }

    pub fn close(&mut self, machine: usize, id: LinkId, scheduler: &mut Scheduler) {
        let Some(near) = self.open.remove(&(machine, id)) else { return };
        self.ends[near].is_open = false;
        self.ends[near].incoming = VecDeque::new();
        let far = &mut self.ends[near ^ 1].incoming;
        let is_unopened = matches!(far.front(), Some((_, Packet::Open)));
        far.truncate(self.rng.random_range(usize::from(is_unopened)..=far.len()));
        self.push(near ^ 1, Packet::Close, scheduler);
    }

    /// The links that a machine's process knows of.
    pub fn links_of(&self, machine: usize) -> Vec<LinkId> {
        let is_known = |end: &End| !matches!(end.incoming.front(), Some((_, Packet::Open)));
        let ends = self.open.values().map(|&it| &self.ends[it]);
        ends.filter(|it| it.machine == machine && is_known(it)).map(|it| it.id).collect()
    }

    fn push(&mut self, end: usize, packet: Packet, scheduler: &mut Scheduler) {
        let (from, to) = (self.ends[end ^ 1].machine, self.ends[end].machine);
        let slow = [from, to].map(|it| self.slow[it]).into_iter();
        let slow_ms = slow.filter(|it| scheduler.now_ms < it.0).map(|it| it.1).max().unwrap_or(0);
        let due_ms = scheduler.now_ms + self.rng.random_range(0..=self.link_ms + slow_ms);
        let target = &mut self.ends[end];
        if target.is_open {
            if let Packet::Bytes(bytes) = &packet {
                target.incoming_bytes += bytes.len();
            }
            target.incoming.push_back((due_ms, packet));
            if !std::mem::replace(&mut target.is_scheduled, true) {
                scheduler.at(due_ms, Wake::Link(end));
            }
        }
    }

    /// The next packet that has arrived at `end`. Call it until there is none.
    pub fn receive(&mut self, end: usize, s: &mut Scheduler) -> Option<(usize, LinkId, Packet)> {
        let (from, to) = (self.ends[end ^ 1].machine, self.ends[end].machine);
        let Some(&(due_ms, ref packet)) = self.ends[end].incoming.front() else {
            self.ends[end].is_scheduled = false;
            return None;
        };
        let held_until_ms = match packet {
            Packet::Open => self.parted_until_ms(from, to).max(self.dark_until_ms[to]),
            Packet::Bytes(_) => self.cut_until_ms[from][to],
            Packet::Close => self.cut_until_ms[from][to].max(self.dark_until_ms[from]),
        };
        if s.now_ms < held_until_ms {
            s.after(self.rng.random_range(1..=RETRANSMIT_MS), Wake::Link(end));
            return None;
        } else if s.now_ms < due_ms {
            s.at(due_ms, Wake::Link(end));
            return None;
        }
        let target = &mut self.ends[end];
        let (_, packet) = target.incoming.pop_front()?;
        match &packet {
            Packet::Open => {}
            Packet::Bytes(bytes) => target.incoming_bytes -= bytes.len(),
            Packet::Close => {
                target.is_open = false;
                self.open.remove(&(to, target.id));
            }
        }
        Some((to, target.id, packet))
    }
}
