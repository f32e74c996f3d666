//! A queue, and what has become of every copy that ever entered it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use leveret_core::wire::Table;

use super::{ChannelId, ConsumerId, MessageId};
use crate::recording::Conn;

/// How the model's name for a queue starts if the broker's name never reached a client.
pub(super) const UNHEARD_NAME: &str = "amq.gen-(a new name";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Ready,
    Unacked(ChannelId),
    /// It has left the queue for good. The words finish the sentence "it was".
    Gone(&'static str),
}

impl State {
    pub const PURGED: Self = Self::Gone("purged");
}

/// One message in one queue.
#[derive(Debug)]
pub(crate) struct Copy {
    pub message: MessageId,
    pub state: State,
    pub deliveries: u32,
    /// It has been through a crash, so the broker cannot know whether it was delivered.
    pub is_suspect: bool,
    /// Once it is gone, how many copies had left the queue before it.
    pub(super) exit: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Queue<'a> {
    pub vhost: &'a str,
    pub name: Cow<'a, str>,
    /// The connection that has it exclusively.
    pub owner: Option<Conn>,
    pub consumers: Vec<ConsumerId>,
    pub(super) durable: bool,
    pub(super) auto_delete: bool,
    pub(super) arguments: Table<'a>,
    pub(super) deleted: bool,
    /// In order of arrival. An index into this is a position.
    copies: Vec<Copy>,
    ready: BTreeSet<usize>,
    unacked: usize,
    exits: usize,
}

impl<'a> Queue<'a> {
    pub(super) fn new(vhost: &'a str, name: Cow<'a, str>) -> Self {
        Self { vhost, name, ..Self::default() }
    }

    pub fn copy(&self, position: usize) -> &Copy {
        &self.copies[position]
    }

    /// The position of the copy that must be delivered next.
    pub fn head(&self) -> Option<usize> {
        self.ready.first().copied()
    }

    pub fn position_of(&self, message: MessageId) -> Option<usize> {
        self.copies.iter().rposition(|copy| copy.message == message)
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn unacked_count(&self) -> usize {
        self.unacked
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Copy> {
        self.ready.iter().map(|&position| &self.copies[position])
    }

    /// Whether any client can have heard the queue's name.
    pub fn has_known_name(&self) -> bool {
        !self.name.starts_with(UNHEARD_NAME)
    }

    /// How many copies have entered, and how many have left for good.
    pub(super) fn progress(&self) -> (usize, usize) {
        (self.copies.len(), self.exits)
    }

    pub(super) fn suspect_all(&mut self) {
        self.copies.iter_mut().for_each(|copy| copy.is_suspect = true);
    }

    /// Makes a copy wait again after a restart, even if it had left.
    pub(super) fn revive(&mut self, position: usize) {
        (self.copies[position].state, self.copies[position].exit) = (State::Ready, None);
        self.ready.insert(position);
    }

    pub(super) fn push(&mut self, message: MessageId) {
        self.ready.insert(self.copies.len());
        self.copies.push(Copy {
            message,
            state: State::Ready,
            deliveries: 0,
            is_suspect: false,
            exit: None,
        });
    }

    pub(super) fn deliver(&mut self, position: usize, state: State) {
        self.copies[position].deliveries += 1;
        self.set_state(position, state);
    }

    /// Every change of a copy's state comes through here.
    pub(super) fn set_state(&mut self, position: usize, state: State) {
        match std::mem::replace(&mut self.copies[position].state, state) {
            State::Ready => drop(self.ready.remove(&position)),
            State::Unacked(_) => self.unacked -= 1,
            State::Gone(_) => unreachable!("a copy that is gone stays gone"),
        }
        match state {
            State::Ready => drop(self.ready.insert(position)),
            State::Unacked(_) => self.unacked += 1,
            State::Gone(_) => {
                self.copies[position].exit = Some(self.exits);
                self.exits += 1;
            }
        }
    }

    pub(super) fn purge(&mut self) {
        while let Some(position) = self.head() {
            self.set_state(position, State::PURGED);
        }
    }
}
