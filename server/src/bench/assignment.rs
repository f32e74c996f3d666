//! Sharing queues out among clients, so that every client has a queue and every queue a client.

use super::body::Stamp;

/// Slot `n` joins client `n % clients` to queue `n % queues`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Assignment {
    pub clients: u32,
    pub queues: u32,
}

impl Assignment {
    /// The queues of one client, each with this client's rank among those that share it.
    pub fn of(self, client: u32) -> impl ExactSizeIterator<Item = (u32, u32)> {
        let slots = (client..self.clients.max(self.queues)).step_by(self.clients as usize);
        slots.map(move |slot| (slot % self.queues, slot / self.queues))
    }

    /// The producer of a message and its number there, since a producer serves its queues in turn.
    pub fn origin(self, stamp: Stamp) -> (u32, u64) {
        let slot = stamp.producer * self.queues + stamp.queue;
        let (client, place) = (slot % self.clients, slot / self.clients);
        (client, stamp.sequence * self.of(client).len() as u64 + u64::from(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_tells_who_published_it_and_when() {
        for (clients, queues) in [(1, 1), (3, 7), (7, 3), (4, 4)] {
            let assignment = Assignment { clients, queues };
            for client in 0..clients {
                let stamps = (0..3).flat_map(|sequence| {
                    assignment.of(client).map(move |(queue, producer)| Stamp {
                        queue,
                        producer,
                        sequence,
                    })
                });
                for (number, stamp) in (0..).zip(stamps) {
                    assert_eq!(assignment.origin(stamp), (client, number), "{assignment:?}");
                }
            }
        }
    }
}
