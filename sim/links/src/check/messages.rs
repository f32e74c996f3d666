//! What has been published in one flow, and where it has arrived.

use crate::flow::Place;
use crate::message::MessageId;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sent {
    pub place: Place,
    pub session: usize,
    pub sent_ms: u64,
    pub bytes: usize,
    pub is_transient: bool,
}

#[derive(Debug)]
pub(super) struct Message {
    pub sent: Sent,
    pub is_confirmed: bool,
    /// Whether a consumer has had it, for each place.
    pub is_seen: [bool; 3],
}

#[derive(Default)]
pub(crate) struct Messages {
    pub(super) all: Vec<Message>,
    pub(super) largest_bytes: usize,
}

impl Messages {
    pub fn add(&mut self, sent: Sent) -> MessageId {
        self.largest_bytes = self.largest_bytes.max(sent.bytes);
        self.all.push(Message { sent, is_confirmed: false, is_seen: [false; 3] });
        self.all.len() - 1
    }

    pub fn confirm(&mut self, id: MessageId) {
        self.all[id].is_confirmed = true;
    }

    pub fn confirmed_count(&self) -> u64 {
        self.all.iter().filter(|it| it.is_confirmed).count() as u64
    }
}
