//! Checks that each message is delivered once, in order and intact.

use std::time::Instant;

use anyhow::{Result, bail, ensure};

use super::body::Stamp;
use super::schedule::Schedule;
use super::sequence_set::SequenceSet;

/// All that has arrived, through any consumer.
pub(super) struct Checker {
    /// By queue or reader of a stream, then by producer.
    seen: Vec<Vec<SequenceSet>>,
    /// The first sequence number that is to arrive. Those in `seen` count from there.
    first: u64,
    pub messages: u64,
    pub body_bytes: u64,
    /// When each message was due, at a fixed rate.
    pub schedule: Option<Schedule>,
}

/// One consumer's view of one queue. Order holds only here: consumers of one queue race.
pub(super) struct Subscription {
    queue: u32,
    /// The queue that its bodies are stamped for. A fanout sends those of queue 0 to all.
    stamped_for: u32,
    /// By producer: one more than the last sequence number.
    next: Vec<u64>,
}

impl Subscription {
    pub fn new(queue: u32, stamped_for: u32) -> Self {
        Self { queue, stamped_for, next: Vec::new() }
    }
}

impl Checker {
    pub fn new(queues: u32, first: u64) -> Self {
        Self {
            seen: vec![Vec::new(); queues as usize],
            first,
            messages: 0,
            body_bytes: 0,
            schedule: None,
        }
    }

    #[inline]
    pub fn record(&mut self, subscription: &mut Subscription, body: &[u8]) -> Result<()> {
        let queue = subscription.queue;
        let Some(stamp) = Stamp::read(subscription.stamped_for, body) else {
            let size = body.len();
            bail!("a body of {size} bytes from queue {queue} is damaged, or was not sent there");
        };
        if let Some(schedule) = &mut self.schedule {
            schedule.note_delivery(stamp, Instant::now());
        }
        let stamp = Stamp { queue, ..stamp };
        let seen = slot(&mut self.seen[queue as usize], stamp.producer);
        ensure!(stamp.sequence >= self.first, "{} is from before the offset", describe(stamp));
        ensure!(seen.insert(stamp.sequence - self.first), "{} arrived twice", describe(stamp));
        let next = slot(&mut subscription.next, stamp.producer);
        ensure!(stamp.sequence >= *next, "{} arrived after number {}", describe(stamp), *next - 1);
        *next = stamp.sequence + 1;
        self.messages += 1;
        self.body_bytes += body.len() as u64;
        Ok(())
    }

    /// Fails if a message is missing while a later one has arrived.
    pub fn check_for_gaps(&self) -> Result<()> {
        for (queue, producers) in (0..).zip(&self.seen) {
            for (producer, seen) in (0..).zip(producers) {
                if let Some(sequence) = seen.gap().map(|it| it + self.first) {
                    bail!("{} never arrived", describe(Stamp { queue, producer, sequence }));
                }
            }
        }
        Ok(())
    }
}

/// Grows `slots` on demand, since a drain is not told how many producers there were.
#[inline]
fn slot<T: Default>(slots: &mut Vec<T>, producer: u32) -> &mut T {
    let index = producer as usize;
    if index >= slots.len() {
        slots.resize_with(index + 1, T::default);
    }
    &mut slots[index]
}

fn describe(Stamp { queue, producer, sequence }: Stamp) -> String {
    format!("message {sequence} from producer {producer} of queue {queue}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks deliveries from one queue, given as (consumer, producer, sequence).
    fn check(deliveries: &[(usize, u32, u64)]) -> Result<u64, String> {
        let mut checker = Checker::new(1, 0);
        let mut consumers = [Subscription::new(0, 0), Subscription::new(0, 0)];
        let recorded = deliveries.iter().try_for_each(|&(consumer, producer, sequence)| {
            let mut body = Vec::new();
            Stamp { queue: 0, producer, sequence }.write(20, 0..20, &mut body);
            checker.record(&mut consumers[consumer], &body)
        });
        recorded.and_then(|()| checker.check_for_gaps()).map_err(|error| error.to_string())?;
        Ok(checker.messages)
    }

    #[test]
    fn consumers_and_producers_may_overtake_each_other() {
        assert_eq!(check(&[(0, 1, 0), (0, 0, 1), (1, 0, 0), (1, 0, 2), (1, 1, 1)]), Ok(5));
    }

    #[test]
    fn a_duplicate_is_noticed_across_consumers() {
        let error = check(&[(0, 0, 0), (1, 0, 0)]).unwrap_err();
        assert_eq!(error, "message 0 from producer 0 of queue 0 arrived twice");
    }

    #[test]
    fn a_swap_is_noticed() {
        let error = check(&[(0, 0, 1), (0, 0, 0)]).unwrap_err();
        assert_eq!(error, "message 0 from producer 0 of queue 0 arrived after number 1");
    }

    #[test]
    fn a_loss_is_noticed() {
        let error = check(&[(0, 1, 0), (0, 1, 2)]).unwrap_err();
        assert_eq!(error, "message 1 from producer 1 of queue 0 never arrived");
    }

    #[test]
    fn a_foreign_body_is_noticed() {
        let error = Checker::new(1, 0).record(&mut Subscription::new(0, 0), &[0; 16]).unwrap_err();
        assert!(error.to_string().contains("damaged"), "{error}");
    }
}
