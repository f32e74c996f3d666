//! The broker counts at least the bytes that it is known to hold.

use super::{Checker, Seen};
use crate::model::{Model, Phase, Queue};
use crate::recording::What;
use crate::violation::{Verdict, broken};

/// A message under this size is copied to each socket, and to each queue if all its copies stay under a
/// quarter of a page.
const COPIED_BYTES: usize = 512;
/// What a record adds to a message's name, key, properties and body, at most.
const RECORD_OVERHEAD_BYTES: usize = 32;
/// The least memory that can identify the message of an unacked delivery.
const DELIVERY_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct MemoryAccounting {
    unwritten_bytes: usize,
    /// How many messages have been looked at, and the size of the largest.
    messages: usize,
    largest_bytes: usize,
    most_queues: usize,
}

impl Checker<'_> for MemoryAccounting {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(What::Gauges(gauges)) => self.unwritten_bytes = gauges.unwritten_bytes,
            Seen::Idle(usage) => {
                let (used, least) =
                    (usage.memory_bytes, self.copy_bytes(model) + client_bytes(model));
                if used < least {
                    broken!(
                        "memory-accounting",
                        "All memory is counted",
                        "{used} bytes are, and there are {least} or more"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl MemoryAccounting {
    /// What queues and output hold. Where they may share bodies, the fullest queue counts alone.
    fn copy_bytes(&mut self, model: &Model<'_>) -> usize {
        let config = model.config();
        let fresh = &model.engine.messages()
            [std::mem::replace(&mut self.messages, model.engine.messages().len())..];
        self.largest_bytes =
            fresh.iter().map(|it| it.size_bytes()).fold(self.largest_bytes, usize::max);
        let resident =
            model.engine.all_queues().filter(|_| config.storage.is_none()).map(Queue::ready_bytes);
        let record_bytes = self.largest_bytes + RECORD_OVERHEAD_BYTES;
        self.most_queues = self.most_queues.max(model.engine.all_queues().count());
        if record_bytes < COPIED_BYTES.min(config.page_bytes / 4 / self.most_queues.max(1)) {
            resident.sum::<usize>() + self.unwritten_bytes
        } else {
            resident.max().unwrap_or(0)
        }
    }
}

/// Input that waits, unfinished messages, transactions and unacked deliveries.
fn client_bytes(model: &Model<'_>) -> usize {
    let open = model.sessions.connected().filter(|(_, connection)| connection.phase == Phase::Open);
    open.map(|(conn, connection)| {
        let unacked: usize =
            connection.channels.values().map(|&id| model.receiver(id).unacked.len()).sum();
        connection.waiting_bytes()
            + model.sessions.unfinished(conn, &model.engine).sum::<usize>()
            + unacked * DELIVERY_BYTES
    })
    .sum()
}
