//! The deliveries of QoS 1 and 2 that a client has not completed.
//!
//! A packet id follows from the message's position in its queue, so it is the same when the message is
//! sent again, even after a crash. A persistent session stores each step of QoS 2 before the client hears
//! of it, and its deliveries of QoS 1 when it leaves.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::mem;

use super::peer::Peer;
use super::record::{self, ClientKey};
use crate::engine::{Engine, ValueKind};
use crate::mqtt::{Kind, Reason, Result, write};
use crate::queue::{Outcome, Position};
use crate::session::consumers::Unacked;

/// A client of version 5 may ask for fewer.
pub(super) const MAX_IN_FLIGHT: u16 = 256;
/// So many are sent even when sessions have filled their share of the memory.
const FEW_IN_FLIGHT: usize = 4;

pub(super) fn id_at(position: Position) -> u16 {
    (position.0 % u64::from(u16::MAX)) as u16 + 1
}

/// Values hold these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Puback = 1,
    Pubrec = 2,
    Pubcomp = 3,
}

#[derive(Debug)]
struct Sent {
    position: Position,
    awaited: Awaited,
    /// Set while the queue has it as unacked.
    delivery: Option<Unacked>,
    is_stored: bool,
}

#[derive(Debug)]
pub(super) struct Window {
    is_persistent: bool,
    pub max_in_flight: u16,
    /// Lower while memory is short, since stored ids cannot be paged out.
    limit: usize,
    sent: BTreeMap<u16, Sent>,
    /// Those of `sent` that an earlier connection left, and that are yet to be sent again. The next is last.
    earlier: Vec<(Position, u16)>,
    /// A delivery that is not sent, since its id is still in use.
    blocked: Option<Unacked>,
    /// The ids whose values are out of date.
    changed: BTreeSet<u16>,
}

/// How a queue is to end a delivery.
pub(super) type Settlement = (Unacked, Outcome);

impl Window {
    pub fn new(is_persistent: bool, max_in_flight: u16) -> Self {
        let (sent, earlier, blocked, changed) = Default::default();
        Self {
            is_persistent,
            max_in_flight,
            limit: max_in_flight.into(),
            sent,
            earlier,
            blocked,
            changed,
        }
    }

    /// Takes up what the session has stored, and releases again what was being released.
    pub fn resume(&mut self, key: &ClientKey, peer: &mut Peer, engine: &Engine) {
        let decode = |value: &[u8]| {
            let (&awaited, position) = value.split_first()?;
            let awaited = [Awaited::Puback, Awaited::Pubrec, Awaited::Pubcomp]
                .into_iter()
                .find(|&it| it as u8 == awaited)?;
            Some((Position(u64::from_be_bytes(position.try_into().ok()?)), awaited))
        };
        let stored = key.packets(ValueKind::Sent, engine).into_iter();
        let mut stored =
            Vec::from_iter(stored.filter_map(|(id, value)| Some((id, decode(&value)?))));
        stored.sort_unstable_by_key(|&(_, (position, _))| position);
        for (id, (position, awaited)) in stored {
            self.sent.insert(id, Sent { position, awaited, delivery: None, is_stored: true });
            match awaited {
                Awaited::Pubcomp => {
                    write::ack(Kind::Pubrel, id, Reason::Success, peer.version, peer.outbox.next())
                }
                _ => self.earlier.push((position, id)),
            }
        }
        self.earlier.sort_unstable_by_key(|&it| Reverse(it));
        self.fit_limit(key, engine);
    }

    #[inline]
    fn fit_limit(&mut self, key: &ClientKey, engine: &Engine) {
        if self.is_persistent {
            let fitting = self.sent.len() + record::free_packet_ids(key, engine);
            self.limit = fitting.max(FEW_IN_FLIGHT).min(self.max_in_flight.into());
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.blocked.is_some() || self.sent.len() - self.earlier.len() >= self.limit
    }

    /// Their tags are their packet ids.
    pub fn deliveries(&self) -> impl Iterator<Item = (u16, &Unacked)> {
        let sent = self.sent.iter().filter_map(|(&id, it)| Some((id, it.delivery.as_ref()?)));
        sent.chain(self.blocked.iter().map(|it| (id_at(it.position), it)))
    }

    /// The QoS at which an earlier connection was sent the message at this position, if one was. Those before
    /// it that have not come again are no longer in the queue, so their ids are freed.
    #[inline]
    pub fn earlier_qos(&mut self, position: Position, peer: &mut Peer) -> Option<u8> {
        while let Some((earlier, id)) = self.earlier.pop_if(|&mut (it, _)| it <= position) {
            match self.sent[&id].awaited {
                awaited if earlier == position => return Some(awaited as u8),
                Awaited::Pubrec => self.begin_release(id, peer),
                _ => self.forget(id),
            }
        }
        None
    }

    /// For a message that `earlier_qos` has named, and that cannot be sent again.
    pub fn give_up(&mut self, position: Position, peer: &mut Peer) {
        match self.sent[&id_at(position)].awaited {
            Awaited::Pubrec => self.begin_release(id_at(position), peer),
            _ => self.forget(id_at(position)),
        }
    }

    /// Notes a delivery, and says whether it may be sent. If not, it goes back once its id is free.
    pub fn add(&mut self, delivery: Unacked, qos: u8) -> bool {
        let (position, id) = (delivery.position, id_at(delivery.position));
        let awaited = if qos == 2 { Awaited::Pubrec } else { Awaited::Puback };
        let sent = self.sent.entry(id).or_insert(Sent {
            position,
            awaited,
            delivery: None,
            is_stored: false,
        });
        if sent.position != position || sent.awaited == Awaited::Pubcomp {
            self.blocked = Some(delivery);
            return false;
        }
        sent.delivery = Some(delivery);
        if self.is_persistent && qos == 2 && !sent.is_stored {
            self.changed.insert(id);
        }
        true
    }

    fn begin_release(&mut self, id: u16, peer: &mut Peer) {
        self.sent.get_mut(&id).expect("it was sent").awaited = Awaited::Pubcomp;
        self.changed.extend(self.is_persistent.then_some(id));
        write::ack(
            Kind::Pubrel,
            id,
            Reason::Success,
            peer.version,
            peer.outbox.after_commit(self.is_persistent),
        );
    }

    fn forget(&mut self, id: u16) {
        if self.sent.remove(&id).is_some_and(|it| it.is_stored) {
            self.changed.insert(id);
        }
        if self.sent.is_empty() {
            self.sent = BTreeMap::new();
        }
    }

    /// Handles a PUBACK, a PUBREC or a PUBCOMP. One for an earlier connection's delivery is ignored, since
    /// that is about to be sent again.
    pub fn handle_ack(
        &mut self,
        kind: Kind,
        id: u16,
        is_refusal: bool,
        peer: &mut Peer,
    ) -> Result<[Option<Settlement>; 2]> {
        let Some(sent) = self.sent.get_mut(&id) else {
            if kind == Kind::Pubrec && !is_refusal {
                write::ack(
                    Kind::Pubrel,
                    id,
                    Reason::PacketIdNotFound,
                    peer.version,
                    peer.outbox.next(),
                );
            }
            return Ok([None, None]);
        };
        let delivery = sent.delivery;
        match (kind, sent.awaited) {
            (_, Awaited::Puback | Awaited::Pubrec) if delivery.is_none() => {}
            (Kind::Puback, Awaited::Puback) | (Kind::Pubcomp, Awaited::Pubcomp) => self.forget(id),
            (Kind::Pubrec, Awaited::Pubrec | Awaited::Pubcomp) if is_refusal => self.forget(id),
            (Kind::Pubrec, Awaited::Pubrec | Awaited::Pubcomp) => {
                sent.delivery = None;
                self.begin_release(id, peer);
            }
            (_, awaited) => {
                return Err(Reason::ProtocolError
                    .because(format_args!("packet {id} awaits {awaited:?}, and not {kind:?}")));
            }
        }
        let unblocked = self.blocked.take_if(|it| !self.sent.contains_key(&id_at(it.position)));
        let outcome = if is_refusal { Outcome::Reject } else { Outcome::Ack };
        Ok([delivery.map(|it| (it, outcome)), unblocked.map(|it| (it, Outcome::Release))])
    }

    /// Call it before the end of each input that has changed something.
    #[inline]
    pub fn store(&mut self, key: &ClientKey, engine: &mut Engine) {
        while let Some(id) = self.changed.pop_first() {
            let value = self.sent.get_mut(&id).map(|it| {
                it.is_stored = true;
                [&[it.awaited as u8][..], &it.position.0.to_be_bytes()].concat()
            });
            key.set_packet(ValueKind::Sent, id, value.as_deref(), engine);
        }
        self.fit_limit(key, engine);
    }

    /// Returns the deliveries that go back to the queue.
    pub fn close(&mut self, key: &ClientKey, engine: &mut Engine) -> Vec<Unacked> {
        let unstored = self.sent.iter().filter(|(_, it)| self.is_persistent && !it.is_stored);
        self.changed.extend(unstored.map(|(&id, _)| id));
        self.store(key, engine);
        self.earlier.clear();
        mem::take(&mut self.sent)
            .into_values()
            .filter_map(|it| it.delivery)
            .chain(self.blocked.take())
            .collect()
    }
}
