//! The messages that an MQTT client gets in one session.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use leveret_sim_kit::{Verdict, require};

use super::line::Line;
use crate::codec::{self, FAILURE, PUBACK, PUBCOMP, PUBREC, Publish};
use crate::context::Context;
use crate::history::Receipt;
use crate::marks::Mark;

const CHECKER: &str = "deliveries";

struct Reply {
    due_ms: u64,
    kind: u8,
    id: u16,
    code: u8,
    receipt: Option<usize>,
}

#[derive(Default)]
pub(super) struct Incoming {
    /// The messages of QoS 2 that are not released, by packet id. An empty one has no number.
    unreleased: BTreeMap<u16, Option<usize>>,
    /// These two are of the present connection.
    in_flight: BTreeSet<u16>,
    replies: VecDeque<Reply>,
}

impl Incoming {
    pub fn resume(&mut self) {
        (self.in_flight, self.replies) = Default::default();
    }

    pub fn handle_publish(
        &mut self,
        mut packet: Publish,
        (session, connection): (usize, usize),
        cx: &mut Context,
    ) -> Verdict {
        let (payload, id) = (std::mem::take(&mut packet.payload), packet.id);
        let (number, messages) = (cx.history.identify(&payload), &cx.history.messages);
        require!(
            match number {
                Some(number) => messages[number].topic == packet.topic,
                None =>
                    payload.is_empty()
                        && messages.iter().any(|it| it.bytes == 0 && it.topic == packet.topic),
            },
            "A message arrives with the topic and the payload that it was sent with",
            "connection {connection} gets message {number:?} as {packet:?}"
        );
        let spec = cx.history.connections[connection].spec().clone();
        let is_free = packet.qos == 0 || self.in_flight.insert(id);
        let earlier = self.unreleased.get(&id).copied();
        require!(
            is_free
                && earlier.is_none_or(|it| it == number && packet.qos == 2 && packet.is_duplicate),
            "A packet id is not used again before its exchange is complete",
            "connection {connection} gets message {number:?} as {packet:?}, after {earlier:?}"
        );
        let most = if spec.receive_max == 0 { usize::MAX } else { spec.receive_max as usize };
        require!(
            self.in_flight.len() <= most,
            "No more are in flight than the client's receive maximum",
            "connection {connection} has {:?}",
            self.in_flight
        );
        cx.mark(if earlier.is_some() { Mark::RepeatedQos2 } else { Mark::Delivered });
        if self.in_flight.len() == most {
            cx.mark(Mark::WindowFull);
        }
        let is_refused = spec.refuses && earlier.is_none() && number.is_some_and(|it| it % 5 == 0);
        if packet.qos == 2 && !is_refused {
            self.unreleased.insert(id, number);
        }
        let (at_ms, receipts) = (cx.now_ms(), &mut cx.history.sessions[session].receipts);
        let new = number.filter(|_| earlier.is_none());
        if packet.qos > 0 {
            self.replies.push_back(Reply {
                due_ms: at_ms + u64::from(spec.hold_ms),
                kind: if packet.qos == 1 { PUBACK } else { PUBREC },
                id,
                code: if is_refused { FAILURE } else { 0 },
                receipt: new.map(|_| receipts.len()),
            });
        }
        let is_acked = false;
        receipts.extend(new.map(|message| Receipt {
            message,
            connection,
            at_ms,
            packet,
            is_refused,
            is_acked,
        }));
        Ok(())
    }

    pub fn handle_release(&mut self, id: u16, due_ms: u64) {
        self.unreleased.remove(&id);
        self.replies.push_back(Reply { due_ms, kind: PUBCOMP, id, code: 0, receipt: None });
    }

    /// Returns when more are due.
    pub fn reply(&mut self, session: usize, line: &mut Line, cx: &mut Context) -> Option<u64> {
        while let Some(it) = self.replies.pop_front_if(|it| it.due_ms <= cx.now_ms()) {
            line.send(&codec::ack(it.kind, it.id, it.code), cx);
            if it.kind != PUBREC || it.code == FAILURE {
                self.in_flight.remove(&it.id);
            }
            if let Some(receipt) = it.receipt {
                cx.history.sessions[session].receipts[receipt].is_acked = true;
            }
        }
        self.replies.front().map(|it| it.due_ms)
    }
}
