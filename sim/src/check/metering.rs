//! The broker counts at least the bytes that it is known to hold.

use super::{Checker, Seen};
use crate::model::{Model, Phase, Queue};
use crate::recording::What;
use crate::violation::{Verdict, broken};

/// A message under this size, and under half a page, is copied to each queue and socket.
const COPIED_BYTES: usize = 512;
/// What a record adds to a message's name, key, properties and body, at most.
const RECORD_OVERHEAD_BYTES: usize = 32;
/// Less than this cannot say which message a delivery is.
const DELIVERY_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Metering {
    unwritten_bytes: usize,
    /// The largest of the first so many messages.
    messages: usize,
    largest_bytes: usize,
}

impl Checker<'_> for Metering {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(What::Gauged(gauges)) => self.unwritten_bytes = gauges.unwritten_bytes,
            Seen::Rest(usage) => {
                let (used, least) =
                    (usage.memory_bytes, self.copy_bytes(model) + client_bytes(model));
                if used < least {
                    broken!(
                        "metering",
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

impl Metering {
    /// What queues and output hold. Where they may share bodies, the fullest queue counts alone.
    fn copy_bytes(&mut self, model: &Model<'_>) -> usize {
        let config = &model.recording.config;
        let fresh = &model.messages[std::mem::replace(&mut self.messages, model.messages.len())..];
        self.largest_bytes =
            fresh.iter().map(|it| it.size_bytes()).fold(self.largest_bytes, usize::max);
        let resident =
            model.all_queues().filter(|_| config.storage.is_none()).map(Queue::ready_bytes);
        if self.largest_bytes + RECORD_OVERHEAD_BYTES < COPIED_BYTES.min(config.page_bytes / 2) {
            resident.sum::<usize>() + self.unwritten_bytes
        } else {
            resident.max().unwrap_or(0)
        }
    }
}

/// Input that waits, unfinished messages, transactions and unacked deliveries.
fn client_bytes(model: &Model<'_>) -> usize {
    let open = model.present().filter(|(_, connection)| connection.phase == Phase::Open);
    open.map(|(conn, connection)| {
        let unacked: usize =
            connection.channels.values().map(|&id| model.channels[id].unacked.len()).sum();
        connection.waiting_bytes()
            + model.unfinished(conn).sum::<usize>()
            + unacked * DELIVERY_BYTES
    })
    .sum()
}
