//! What clients saw of the stream. It has no limit, so nothing ever leaves it.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::ConnectionId;
use leveret_sim_kit::{Verdict, require};

use super::{BrokerId, MessageId, Session};
use crate::scenario::step::Start;

const CHECKER: &str = "stream";

struct Reader {
    start: Start,
    /// The next offset that it must get. Before the first, this may be only the least.
    next: u64,
    has_read: bool,
    /// A requeue keeps the stored offset back, whatever it acks later.
    has_requeued: bool,
}

/// What the consumers with offset tracking have done.
#[derive(Default)]
struct Tracking {
    acked: BTreeSet<u64>,
    /// For each broker, the offset that acks which it is known to have taken have led to.
    taken: BTreeMap<BrokerId, u64>,
    /// The highest of those, among the brokers that have stopped cleanly.
    stored: u64,
}

#[derive(Default)]
pub(crate) struct Stream {
    messages: BTreeMap<u64, MessageId>,
    offsets: BTreeMap<MessageId, u64>,
    readers: BTreeMap<ConnectionId, Reader>,
    tracking: Tracking,
    pub has_inherited_offset: bool,
}

impl Stream {
    /// Behind the highest offset that any reader has got.
    fn end(&self) -> u64 {
        self.messages.last_key_value().map_or(0, |it| it.0 + 1)
    }

    /// `own_offset` is the one that follows the last that this client got.
    pub fn consume(&mut self, session: Session, start: Start, own_offset: u64) {
        let Tracking { taken, stored, .. } = &self.tracking;
        let next = match start {
            Start::First => 0,
            Start::Last => self.end().saturating_sub(1),
            Start::Next => self.end(),
            Start::Own => own_offset,
            Start::Tracked => taken.get(&session.broker).map_or(*stored, |it| *it.max(stored)),
        };
        let reader = Reader { start, next, has_read: false, has_requeued: false };
        self.readers.insert(session.connection, reader);
    }

    pub fn deliver(&mut self, session: Session, id: MessageId, offset: Option<u64>) -> Verdict {
        let promise = "An offset means the same message for ever, and for every reader";
        require!(offset.is_some(), promise, "m{id} comes without one");
        let offset = offset.unwrap_or_default();
        let known = *self.messages.entry(offset).or_insert(id);
        require!(known == id, promise, "{offset} was m{known}, and is m{id}");
        let known = *self.offsets.entry(id).or_insert(offset);
        require!(known == offset, promise, "m{id} was at {known}, and is at {offset}");

        let reader = self.readers.get_mut(&session.connection).expect("it has consumed");
        let (due, has_read) = (reader.next, reader.has_read);
        (reader.next, reader.has_read) = (offset + 1, true);
        let promise = "A reader begins where it has asked to";
        match reader.start {
            _ if has_read => require!(
                offset == due,
                "A reader gets offsets in order, with no gap",
                "{offset} follows {}",
                due - 1
            ),
            Start::First | Start::Own => {
                require!(offset == due, promise, "it gets {offset} for {due}")
            }
            Start::Last | Start::Next => {
                require!(offset >= due, promise, "it gets {offset} for at least {due}")
            }
            Start::Tracked => {
                let Tracking { acked, taken, .. } = &self.tracking;
                let unacked = (0..offset).find(|it| !acked.contains(it)).unwrap_or(offset);
                require!(
                    offset == unacked,
                    "A tracked consumer resumes no later than its first unacked message",
                    "it gets {offset}, and has never acked {unacked}"
                );
                require!(
                    offset >= due,
                    "A stored offset holds through a clean handover",
                    "a consumer resumes at {offset}, after acks up to {due}"
                );
                self.has_inherited_offset |= offset > 0 && !taken.contains_key(&session.broker);
            }
        }
        Ok(())
    }

    /// The reader, if that is one with tracking.
    fn tracked(&mut self, session: Session) -> Option<&mut Reader> {
        self.readers.get_mut(&session.connection).filter(|it| it.start == Start::Tracked)
    }

    pub fn send_ack(&mut self, session: Session, id: MessageId) {
        if self.tracked(session).is_some() {
            self.tracking.acked.insert(self.offsets[&id]);
        }
    }

    pub fn requeue(&mut self, session: Session) {
        self.tracked(session).into_iter().for_each(|it| it.has_requeued = true);
    }

    /// A consumer settles its deliveries in order, so this ack covers all that it got before.
    pub fn ack_taken(&mut self, session: Session, id: MessageId) {
        if self.tracked(session).is_some_and(|it| !it.has_requeued) {
            let taken = self.tracking.taken.entry(session.broker).or_default();
            *taken = (self.offsets[&id] + 1).max(*taken);
        }
    }

    pub fn stopped_cleanly(&mut self, broker: BrokerId) {
        let Tracking { taken, stored, .. } = &mut self.tracking;
        *stored = taken.get(&broker).map_or(*stored, |it| *it.max(stored));
    }

    /// Holds once the latest reader from the first offset has got all that there is.
    pub fn check_all_read(&self) -> Verdict {
        let latest = self.readers.values().rfind(|it| it.start == Start::First);
        let (read, end) = (latest.map_or(0, |it| it.next), self.end());
        require!(
            read == end,
            "What a reader has got stays in the stream",
            "the stream ends at {read}, where it had reached {end}"
        );
        Ok(())
    }
}
