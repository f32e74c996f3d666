//! Batches of messages between the event loop and one I/O thread.
//!
//! Waking a thread costs more than the core's work on a message. So each side collects messages for a
//! whole turn, hands them over under one lock, and wakes the other at most once until that has taken
//! them. The buffers go back and forth, so a turn allocates nothing.

use std::mem;
use std::sync::Arc;
#[cfg(not(test))]
use std::sync::Mutex;

#[cfg(test)]
use shuttle::sync::Mutex;

/// What a buffer keeps after a burst.
const KEPT_BYTES: usize = 1 << 20;
const UNPOISONED: &str = "moving a batch does not panic";

/// Messages, and the bytes that they carry, one after another.
pub(in crate::host) struct Batch<T> {
    /// Each with the number of its bytes.
    messages: Vec<(T, usize)>,
    bytes: Vec<u8>,
    /// The receiver must be woken for it.
    is_urgent: bool,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { messages: Vec::new(), bytes: Vec::new(), is_urgent: false }
    }
}

impl<T> Batch<T> {
    /// The next [`Channel::receive`] discards the bytes.
    pub fn drain(&mut self) -> impl Iterator<Item = (T, &[u8])> {
        let mut rest = &self.bytes[..];
        self.messages.drain(..).map(move |(message, len)| {
            (message, rest.split_off(..len).expect("each message has its bytes"))
        })
    }

    /// Leaves `other` empty.
    fn append(&mut self, other: &mut Self) {
        if self.messages.is_empty() {
            return mem::swap(self, other);
        }
        self.messages.append(&mut other.messages);
        self.bytes.extend_from_slice(&other.bytes);
        self.is_urgent |= other.is_urgent;
        other.clear();
    }

    fn clear(&mut self) {
        self.messages.clear();
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.is_urgent = false;
    }
}

pub(super) type Wake = Box<dyn Fn() + Send>;

/// One thread's end.
pub(super) struct Channel<Out, In> {
    unsent: Batch<Out>,
    outbox: Arc<Mutex<Batch<Out>>>,
    inbox: Arc<Mutex<Batch<In>>>,
    wake_peer: Wake,
}

impl<Out, In> Channel<Out, In> {
    /// A thread that is woken must call [`receive`](Self::receive) before it sleeps again.
    pub fn pair(wake_first: Wake, wake_second: Wake) -> (Self, Channel<In, Out>) {
        let (there, back) = (Arc::<Mutex<_>>::default(), Arc::<Mutex<_>>::default());
        let (outbox, inbox) = (there.clone(), back.clone());
        (
            Self { unsent: Batch::default(), outbox, inbox, wake_peer: wake_second },
            Channel { unsent: Batch::default(), outbox: back, inbox: there, wake_peer: wake_first },
        )
    }

    pub fn send(&mut self, message: Out) {
        self.send_with(|_| message);
    }

    /// `fill` appends the message's bytes.
    pub fn send_with(&mut self, fill: impl FnOnce(&mut Vec<u8>) -> Out) {
        let Batch { messages, bytes, is_urgent } = &mut self.unsent;
        let start = bytes.len();
        messages.push((fill(bytes), bytes.len() - start));
        *is_urgent = true;
    }

    /// For a message that can wait until the peer wakes for another reason.
    pub fn send_quietly(&mut self, message: Out) {
        self.unsent.messages.push((message, 0));
    }

    /// Hands over what has been sent.
    pub fn flush(&mut self) {
        if self.unsent.messages.is_empty() {
            return;
        }
        let mut outbox = self.outbox.lock().expect(UNPOISONED);
        let must_wake = self.unsent.is_urgent && !outbox.is_urgent;
        outbox.append(&mut self.unsent);
        drop(outbox);
        if must_wake {
            (self.wake_peer)();
        }
    }

    /// Replaces `batch` by all that the peer has flushed.
    pub fn receive(&self, batch: &mut Batch<In>) {
        batch.clear();
        mem::swap(batch, &mut self.inbox.lock().expect(UNPOISONED));
    }
}
