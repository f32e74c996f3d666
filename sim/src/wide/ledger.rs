//! Follows each copy of each message, at a few bytes and a binary search for each.
//!
//! Every confirmed message comes out of each of its queues once, intact and in order. Queues and
//! messages are numbers, and one client publishes at a time, so numbers rise along a queue.

use super::body;
use super::plan::Stop;
use crate::violation::{Verdict, broken};

/// The order in which a queue must deliver, until something is requeued or the broker restarts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Order {
    /// By priority, and then as published.
    #[default]
    Priority,
    DueTime,
    Any,
}

struct Message {
    body_bytes: u32,
    delay_ms: u32,
    /// Times count from the start of the run.
    sent_ms: u32,
    confirmed_ms: Option<u32>,
    priority: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    /// A restart may have lost it, or undone its ack.
    InDoubt,
    Unacked,
    Acked,
    /// Purged, transient in a restart, or acked before a clean stop.
    Gone,
}

struct Entry {
    message: u32,
    state: State,
    requeues: u32,
    not_before_ms: u32,
}

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    /// The copies that are waiting or unacked.
    owed: u64,
    /// The highest rank in the order so far, and the message that had it.
    last: Option<(u64, u32)>,
}

/// A delivery that has not been settled.
#[derive(Debug, Clone, Copy)]
pub(super) struct Delivery {
    queue: u32,
    index: u32,
    pub message: u32,
    pub requeues: u32,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub order: Order,
    /// The copies that are waiting or unacked, in all queues.
    pub owed: u64,
    pub deliveries: u64,
    pub acks: u64,
    pub requeues: u64,
    pub now_ms: u32,
    messages: Vec<Message>,
    queues: Vec<Queue>,
    /// The message at each offset of the stream, as far as it has been read.
    stream: Vec<Option<u32>>,
    expected_body: Vec<u8>,
}

impl Ledger {
    pub fn messages(&self) -> u64 {
        self.messages.len() as u64
    }

    pub fn owed_by(&self, queue: u32) -> u64 {
        self.queues.get(queue as usize).map_or(0, |it| it.owed)
    }

    /// Returns the message's number.
    pub fn publish(&mut self, queues: &[u32], body_bytes: u32, priority: u8, delay_ms: u32) -> u32 {
        let (message, sent_ms) = (self.messages.len() as u32, self.now_ms);
        self.messages.push(Message { body_bytes, delay_ms, sent_ms, confirmed_ms: None, priority });
        for &queue in queues {
            if self.queues.len() <= queue as usize {
                self.queues.resize_with(queue as usize + 1, Queue::default);
            }
            let queue = &mut self.queues[queue as usize];
            let not_before_ms = sent_ms + delay_ms;
            queue.entries.push(Entry {
                message,
                state: State::Waiting,
                requeues: 0,
                not_before_ms,
            });
            queue.owed += 1;
        }
        self.owed += queues.len() as u64;
        message
    }

    pub fn confirm(&mut self, message: u32) {
        self.messages[message as usize].confirmed_ms = Some(self.now_ms);
    }

    pub fn confirmed_count(&self) -> u64 {
        self.messages.iter().filter(|it| it.confirmed_ms.is_some()).count() as u64
    }

    pub fn last_confirmed_before(&self, message: u32) -> Option<u32> {
        (0..message).rfind(|&it| self.messages[it as usize].confirmed_ms.is_some())
    }

    /// The earliest and the latest time at which a message may have entered its queues.
    pub fn arrival_ms(&self, message: u32) -> (u32, u32) {
        let it = &self.messages[message as usize];
        (it.sent_ms, it.confirmed_ms.unwrap_or(u32::MAX))
    }

    fn expect_intact(&mut self, number: u32, body: &[u8]) -> Verdict {
        let size_bytes = self.messages[number as usize].body_bytes as usize;
        body::write(number, size_bytes, &mut self.expected_body);
        if body != self.expected_body {
            broken!("ledger", "A message arrives intact", "m{number} has changed");
        }
        Ok(())
    }

    /// Returns the number of the message.
    pub fn read_from_stream(&mut self, offset: u64, body: &[u8]) -> Verdict<u32> {
        self.stream.resize(self.messages.len(), None);
        let number = body::number(body).filter(|&it| u64::from(it) < self.messages());
        let known = self.stream.get_mut(offset as usize).zip(number);
        let Some(number) = known
            .and_then(|(known, number)| (*known.get_or_insert(number) == number).then_some(number))
        else {
            broken!(
                "ledger",
                "An offset means the same message for ever",
                "{offset} brought {number:?}"
            );
        };
        self.deliveries += 1;
        self.expect_intact(number, body).map(|()| number)
    }

    pub fn deliver(&mut self, queue: u32, body: &[u8], is_redelivered: bool) -> Verdict<Delivery> {
        let found =
            body::number(body).zip(self.queues.get(queue as usize)).and_then(|(number, it)| {
                Some((number, it.entries.binary_search_by_key(&number, |it| it.message).ok()?))
            });
        let Some((number, index)) = found else {
            let promise = "A queue delivers only what was sent to it";
            broken!("ledger", promise, "q{queue} delivered message {:?}", body::number(body));
        };
        self.expect_intact(number, body)?;
        let Queue { entries, owed, .. } = &mut self.queues[queue as usize];
        let entry = &mut entries[index];
        match entry.state {
            State::Waiting => {}
            State::InDoubt => (*owed, self.owed) = (*owed + 1, self.owed + 1),
            state => {
                let promise = "A message comes out of a queue once";
                broken!("ledger", promise, "q{queue} delivered m{number}, which was {state:?}");
            }
        }
        if self.now_ms < entry.not_before_ms {
            let early_ms = entry.not_before_ms - self.now_ms;
            let promise = "A delay or a back-off lasts its time";
            broken!("ledger", promise, "q{queue} delivered m{number} {early_ms} ms early");
        } else if entry.requeues > 0 && !is_redelivered {
            broken!("ledger", "A redelivery is marked", "that of m{number} from q{queue} is not");
        }
        entry.state = State::Unacked;
        let requeues = entry.requeues;
        self.deliveries += 1;
        self.follow_order(queue, number)?;
        Ok(Delivery { queue, index: index as u32, message: number, requeues })
    }

    fn follow_order(&mut self, queue: u32, number: u32) -> Verdict {
        let Message { delay_ms, sent_ms, confirmed_ms, priority, .. } =
            self.messages[number as usize];
        let (lowest, highest) = match self.order {
            Order::Any => return Ok(()),
            Order::Priority => {
                let rank = u64::from(!priority) << 32 | u64::from(number);
                (rank, rank)
            }
            // The delay began at some time between the publish and its confirm.
            Order::DueTime => (
                (sent_ms + delay_ms).into(),
                confirmed_ms.map_or(u64::MAX, |it| (it + delay_ms).into()),
            ),
        };
        let last = &mut self.queues[queue as usize].last;
        if let Some((_, other)) = last.filter(|&(rank, _)| rank > highest) {
            broken!(
                "ledger",
                "A queue delivers in order",
                "q{queue} gave m{other} before m{number}"
            );
        }
        *last = Some((lowest, number)).max(*last);
        Ok(())
    }

    pub fn ack(&mut self, delivery: Delivery) {
        let queue = &mut self.queues[delivery.queue as usize];
        queue.entries[delivery.index as usize].state = State::Acked;
        queue.owed -= 1;
        self.owed -= 1;
        self.acks += 1;
    }

    pub fn requeue(&mut self, delivery: Delivery, back_off_ms: u32) {
        let queue = &mut self.queues[delivery.queue as usize];
        let entry = &mut queue.entries[delivery.index as usize];
        (entry.state, entry.not_before_ms) = (State::Waiting, self.now_ms + back_off_ms);
        entry.requeues += 1;
        queue.last = None;
        self.requeues += 1;
    }

    pub fn restart(&mut self, stop: Stop, is_persistent: bool) {
        for queue in &mut self.queues {
            for entry in &mut queue.entries {
                let message = &self.messages[entry.message as usize];
                entry.state = match entry.state {
                    _ if !is_persistent => State::Gone,
                    State::Gone => State::Gone,
                    State::Acked if stop == Stop::Clean => State::Gone,
                    State::Waiting | State::Unacked if message.confirmed_ms.is_some() => {
                        State::Waiting
                    }
                    _ => State::InDoubt,
                };
                // A crash may lose the start of a back-off, as it may an ack.
                if stop != Stop::Clean {
                    entry.not_before_ms = message.sent_ms + message.delay_ms;
                }
            }
            queue.owed =
                queue.entries.iter().filter(|it| it.state == State::Waiting).count() as u64;
            queue.last = None;
        }
        self.owed = self.queues.iter().map(|it| it.owed).sum();
    }

    /// All queues were purged or deleted. `count` is how many messages the broker says they had.
    pub fn remove_all(&mut self, count: Option<u64>) -> Verdict {
        let least = std::mem::take(&mut self.owed);
        let mut most = least;
        for queue in &mut self.queues {
            most += queue.entries.iter().filter(|it| it.state == State::InDoubt).count() as u64;
            queue.entries.iter_mut().for_each(|it| it.state = State::Gone);
            queue.owed = 0;
        }
        if let Some(count) = count.filter(|count| !(least..=most).contains(count)) {
            let promise = "A purge or a delete counts what the queue held";
            broken!("ledger", promise, "they counted {count} messages, not {least} to {most}");
        }
        Ok(())
    }

    /// Judges a broker whose queues are empty.
    pub fn expect_nothing_owed(&self) -> Verdict {
        for (number, queue) in self.queues.iter().enumerate().filter(|(_, it)| it.owed > 0) {
            if let Some(entry) = queue.entries.iter().find(|it| it.state == State::Waiting) {
                let promise = "Every confirmed message comes out of each of its queues";
                let (owed, message) = (self.owed, entry.message);
                broken!(
                    "ledger",
                    promise,
                    "{owed} copies are lost, such as m{message} in q{number}"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two confirmed messages in queue 0.
    fn ledger() -> Ledger {
        let mut ledger = Ledger::default();
        for _ in 0..2 {
            let message = ledger.publish(&[0], 8, 0, 0);
            ledger.confirm(message);
        }
        ledger
    }

    fn take(ledger: &mut Ledger, message: u32) -> Result<(), String> {
        let mut bytes = Vec::new();
        body::write(message, 8, &mut bytes);
        ledger.deliver(0, &bytes, false).map(|it| ledger.ack(it)).map_err(|it| it.promise)
    }

    #[test]
    fn a_changed_swapped_or_lost_message_is_found() {
        assert!(ledger().deliver(0, &[0; 8], false).unwrap_err().promise.contains("intact"));
        let mut ledger = ledger();
        take(&mut ledger, 1).unwrap();
        assert!(ledger.expect_nothing_owed().unwrap_err().detail.contains("m0 in q0"));
        assert!(take(&mut ledger, 0).unwrap_err().contains("in order"));
    }

    #[test]
    fn an_acked_message_may_return_only_after_a_crash() {
        for (stop, may_return) in [(Stop::Clean, false), (Stop::Kill, true)] {
            let mut ledger = ledger();
            take(&mut ledger, 0).unwrap();
            ledger.restart(stop, true);
            assert_eq!(take(&mut ledger, 0).is_ok(), may_return);
        }
    }
}
