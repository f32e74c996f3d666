//! Connections, as TCP gives them.
//!
//! The fault model: bytes arrive in order, cut anywhere, and late. A partition holds them up in one direction.
//! A writer waits once a window of them is unread. A reset discards what is unread, and so does writing to
//! a socket that is closed. Nobody hears of a power cut before the machine is back. Clients have none of these
//! faults.

use std::collections::VecDeque;

use leveret_sim_kit::Dice;

use super::wake::{Scheduler, Wake};
use crate::flow::Port;
use crate::scenario::settings::Settings;
use crate::scenario::site::{MACHINES, Node};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Broker(Node),
    Client(usize),
}

pub(super) enum Packet {
    Open,
    Bytes(Vec<u8>),
    Close,
}

/// Its index is its broker's id for the connection. The end that has connected has an even one, and the
/// other end the next.
pub(super) struct End {
    pub owner: Owner,
    /// Both ends of a link's connection have it.
    pub port: Option<Port>,
    pub is_open: bool,
    /// When it was closed, or else when it last got bytes or could not have.
    pub active_ms: u64,
    pub is_paused: bool,
    /// The window has kept it from writing all that it has.
    is_waiting: bool,
    is_reset: bool,
    inbox: VecDeque<(u64, Packet)>,
    inbox_bytes: usize,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Host {
    pub is_off: bool,
    pub is_listening: bool,
    /// Until when nothing from it gets to each other host.
    pub cut_until_ms: [u64; MACHINES],
    /// Until when its bytes take longer, and by how much.
    pub delay: (u64, u64),
}

pub(super) struct Network {
    pub ends: Vec<End>,
    pub hosts: [Host; MACHINES],
    latency_ms: u32,
    window_bytes: usize,
    dice: Dice,
}

impl Network {
    pub fn new(settings: &Settings) -> Self {
        Self {
            ends: Vec::new(),
            hosts: Default::default(),
            latency_ms: settings.network_ms,
            window_bytes: settings.window_bytes as usize,
            dice: Dice::new(settings.luck.into()),
        }
    }

    pub fn is_cut(&self, from: Node, to: Node, now_ms: u64) -> bool {
        now_ms < self.hosts[from.index()].cut_until_ms[to.index()]
    }

    /// The sender and the receiver of what comes to an end, if both are brokers.
    pub fn path_to(&self, end: usize) -> Option<(Node, Node)> {
        match (self.ends[end ^ 1].owner, self.ends[end].owner) {
            (Owner::Broker(from), Owner::Broker(to)) => Some((from, to)),
            _ => None,
        }
    }

    /// The open ends that a broker has.
    pub fn ends_of(&self, node: Node) -> Vec<usize> {
        let is_its = |it: &End| it.is_open && it.owner == Owner::Broker(node);
        (0..self.ends.len()).filter(|&it| is_its(&self.ends[it])).collect()
    }

    /// Whether a link's connection is open at one end only or is about to be, or has ended since `since_ms`.
    pub fn has_half_open(&self, flow: usize, since_ms: u64) -> bool {
        let mut own = self.ends.chunks(2).filter(|it| it[0].port.is_some_and(|it| it.flow == flow));
        let is_ending = |it: &End| if it.is_open { it.is_reset } else { since_ms <= it.active_ms };
        own.any(|it| it[0].is_open != it[1].is_open || it.iter().any(is_ending))
    }

    /// Returns the end of `owner`.
    pub fn connect(
        &mut self,
        owner: Owner,
        to: Node,
        port: Option<Port>,
        s: &mut Scheduler,
    ) -> usize {
        let end = self.ends.len();
        self.ends.extend([owner, Owner::Broker(to)].map(|owner| End {
            owner,
            port,
            is_open: true,
            active_ms: s.now_ms,
            is_paused: false,
            is_waiting: false,
            is_reset: false,
            inbox: VecDeque::new(),
            inbox_bytes: 0,
        }));
        self.push(end ^ 1, Packet::Open, s);
        end
    }

    /// How many of `wanted` bytes an end may write now. If that is not all, it is woken when there is room.
    pub fn room(&mut self, end: usize, wanted: usize) -> usize {
        let room = match self.path_to(end) {
            Some(_) => self.window_bytes.saturating_sub(self.ends[end ^ 1].inbox_bytes),
            None => wanted,
        };
        self.ends[end].is_waiting = room < wanted;
        room.min(wanted)
    }

    pub fn send(&mut self, end: usize, mut bytes: Vec<u8>, s: &mut Scheduler) {
        if !self.ends[end ^ 1].is_open {
            let is_on = |(from, _): (Node, Node)| !self.hosts[from.index()].is_off;
            if self.path_to(end).is_some_and(is_on) {
                self.reset(end, s);
            }
            return;
        }
        self.ends[end ^ 1].inbox_bytes += bytes.len();
        while self.path_to(end).is_some() && bytes.len() > 1 && self.dice.one_in(5) {
            let rest = bytes.split_off(1 + self.dice.below(bytes.len() as u32 - 1) as usize);
            self.push(end ^ 1, Packet::Bytes(std::mem::replace(&mut bytes, rest)), s);
        }
        self.push(end ^ 1, Packet::Bytes(bytes), s);
    }

    pub fn close(&mut self, end: usize, s: &mut Scheduler) {
        let has_unread = self.ends[end].inbox_bytes > 0 && self.ends[end ^ 1].is_waiting;
        self.drop_end(end, s);
        match has_unread {
            true => self.reset(end ^ 1, s),
            false => self.push(end ^ 1, Packet::Close, s),
        }
    }

    /// Closes an end without a word to the other.
    pub fn drop_end(&mut self, end: usize, s: &mut Scheduler) {
        let it = &mut self.ends[end];
        (it.is_open, it.active_ms, it.inbox, it.inbox_bytes) =
            (false, s.now_ms, VecDeque::new(), 0);
        s.after(0, Wake::Writable(end ^ 1));
    }

    /// The end loses what it has not read, and hears that the connection is gone even if it is not reading.
    pub fn reset(&mut self, end: usize, s: &mut Scheduler) {
        if !std::mem::replace(&mut self.ends[end].is_reset, true) {
            self.ends[end].inbox.clear();
            self.push(end, Packet::Close, s);
        }
    }

    pub fn set_paused(&mut self, end: usize, is_paused: bool, s: &mut Scheduler) {
        (self.ends[end].is_paused, self.ends[end].active_ms) = (is_paused, s.now_ms);
        s.after(0, Wake::Readable(end));
    }

    pub fn wake_all(&self, s: &mut Scheduler) {
        let waiting = self.ends.iter().enumerate().filter(|(_, it)| !it.inbox.is_empty());
        waiting.for_each(|(end, _)| s.after(0, Wake::Readable(end)));
    }

    fn push(&mut self, end: usize, packet: Packet, s: &mut Scheduler) {
        let mut due_ms = s.now_ms;
        if let Some((from, to)) = self.path_to(end) {
            let delays = [from, to].map(|it| self.hosts[it.index()].delay);
            let delay_ms = delays.iter().filter(|it| s.now_ms < it.0).map(|it| it.1).max();
            due_ms += delay_ms.unwrap_or(0) + u64::from(self.dice.below(self.latency_ms + 1));
        }
        let it = &mut self.ends[end];
        if it.is_open {
            let due_ms = due_ms.max(it.inbox.back().map_or(0, |it| it.0));
            it.inbox.push_back((due_ms, packet));
            s.at(due_ms, Wake::Readable(end));
        }
    }

    pub fn receive(&mut self, end: usize, s: &mut Scheduler) -> Option<Packet> {
        let is_cut = self.path_to(end).is_some_and(|(from, to)| self.is_cut(from, to, s.now_ms));
        let it = &mut self.ends[end];
        if is_cut || (it.is_paused && !it.is_reset) {
            return None;
        }
        let (_, packet) = it.inbox.pop_front_if(|it| it.0 <= s.now_ms)?;
        match &packet {
            Packet::Open => {}
            Packet::Close => self.drop_end(end, s),
            Packet::Bytes(bytes) => {
                (it.inbox_bytes, it.active_ms) = (it.inbox_bytes - bytes.len(), s.now_ms);
                if std::mem::take(&mut self.ends[end ^ 1].is_waiting) {
                    s.after(0, Wake::Writable(end ^ 1));
                }
            }
        }
        Some(packet)
    }
}
