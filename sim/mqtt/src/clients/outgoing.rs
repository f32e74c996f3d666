//! The messages that an MQTT client publishes in one session.

use std::collections::{BTreeMap, VecDeque};

use leveret_sim_kit::{Verdict, require};

use super::line::Line;
use crate::codec::{self, FAILURE, PUBACK, PUBCOMP, PUBREC, PUBREL, V5, Value};
use crate::context::Context;
use crate::history::{Message, NEVER, Source};
use crate::marks::Mark;
use crate::scenario::Publish;
use crate::topics;

const CHECKER: &str = "publishes";
const MAX_IN_FLIGHT: usize = 40;
pub(super) const NOT_AUTHORIZED: u8 = 0x87;
const QUOTA_EXCEEDED: u8 = 0x97;
/// Retained messages of all topics then stay within their share of the memory limit.
const RETAINED_DIVISOR: u32 = 1_000;

struct Exchange {
    id: u16,
    message: usize,
    awaited: u8,
}

#[derive(Default)]
pub(super) struct Outgoing {
    /// In the order in which their last packets were sent.
    exchanges: Vec<Exchange>,
    /// The rest is of the present connection.
    max_in_flight: usize,
    aliases: BTreeMap<u32, u32>,
    /// The messages of QoS 0 since the last ping, and those before each ping that has no answer yet.
    unproved: Vec<usize>,
    pings: VecDeque<Vec<usize>>,
}

impl Outgoing {
    /// Sends again what has no answer.
    pub fn resume(&mut self, receive_max: Option<u32>, line: &mut Line, cx: &mut Context) {
        let max_in_flight = receive_max.map_or(MAX_IN_FLIGHT, |it| MAX_IN_FLIGHT.min(it as usize));
        let exchanges = std::mem::take(&mut self.exchanges);
        *self = Self { exchanges, max_in_flight, ..Self::default() };
        for &Exchange { id, message, awaited } in &self.exchanges {
            if awaited == PUBCOMP {
                line.send(&codec::ack(PUBREL, id, 0), cx);
                continue;
            }
            let it = &mut cx.history.messages[message];
            (it.connection, it.is_resent) = (line.socket, true);
            // Either copy may be the one that counts, so they must say the same.
            let packet = codec::Publish { id, is_duplicate: true, ..it.to_packet(message) };
            line.send(&packet.encode(line.version), cx);
            cx.mark(Mark::Resent);
        }
    }

    /// Whether all that waits to be sent again can be said in this version.
    pub fn suits(&self, version: u8, cx: &Context) -> bool {
        let mut messages = self.exchanges.iter().map(|it| &cx.history.messages[it.message]);
        version == V5 || messages.all(|it| !it.has_properties && it.expiry_s == 0)
    }

    pub fn is_idle(&self) -> bool {
        self.exchanges.is_empty() && self.pings.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.exchanges.len() < self.max_in_flight
    }

    pub fn publish(&mut self, step: &Publish, line: &mut Line, cx: &mut Context) {
        let (is_v5, number) = (line.version == V5, cx.history.messages.len());
        let most_bytes =
            if step.retain { cx.settings.memory_bytes / RETAINED_DIVISOR } else { u32::MAX };
        let message = Message {
            source: Source::Client(step.client),
            topic: if step.forbidden {
                topics::FORBIDDEN_TOPIC.into()
            } else {
                topics::topic(step.topic)
            },
            qos: step.qos as u8,
            retain: step.retain,
            bytes: step.bytes.min(most_bytes) as usize,
            expiry_s: if is_v5 { step.expiry_s } else { 0 },
            has_properties: is_v5 && step.properties,
            connection: line.socket,
            is_resent: false,
            is_refused: false,
            sent_ms: cx.now_ms(),
            acked_ms: NEVER,
        };
        // The lowest free id is the one that a broker is likeliest to mistake.
        let id = (1..=u16::MAX)
            .find(|&id| self.exchanges.iter().all(|it| it.id != id))
            .expect("few are used");
        let mut packet = codec::Publish { id, ..message.to_packet(number) };
        if is_v5 && step.alias > 0 && !step.forbidden {
            packet.properties.push((codec::TOPIC_ALIAS, Value::Number(step.alias)));
            if self.aliases.insert(step.alias, step.topic) == Some(step.topic) {
                packet.topic.clear();
                cx.mark(Mark::Alias);
            }
        }
        match step.qos {
            0 => self.unproved.push(number),
            1 => self.exchanges.push(Exchange { id, message: number, awaited: PUBACK }),
            _ => self.exchanges.push(Exchange { id, message: number, awaited: PUBREC }),
        }
        cx.history.messages.push(message);
        line.send(&packet.encode(line.version), cx);
    }

    /// Pings if that `is_due`, or will prove that messages of QoS 0 have been taken.
    pub fn ping(&mut self, is_due: bool, line: &mut Line, cx: &mut Context) {
        if is_due || !self.unproved.is_empty() {
            self.pings.push_back(std::mem::take(&mut self.unproved));
            line.send(&codec::PINGREQ, cx);
        }
    }

    pub fn handle_pingresp(&mut self, line: &Line, cx: &mut Context) -> Verdict {
        let proved = self.pings.pop_front();
        require!(
            proved.is_some(),
            "Each ping has one answer",
            "connection {} gets more",
            line.socket
        );
        for number in proved.into_iter().flatten() {
            note_acked(number, cx);
        }
        Ok(())
    }

    pub fn handle_ack(
        &mut self,
        (kind, id, code): (u8, u16, u8),
        line: &mut Line,
        cx: &mut Context,
    ) -> Verdict {
        let next = self.exchanges.iter().position(|it| it.awaited == kind);
        let Some(at) = next.filter(|&at| self.exchanges[at].id == id) else {
            let socket = line.socket;
            return Err(leveret_sim_kit::Violation {
                checker: CHECKER,
                promise: "Publishes are answered once each, and in order".into(),
                detail: format!("connection {socket} gets {kind:#x} for packet {id}"),
            });
        };
        let message = self.exchanges.remove(at).message;
        let is_told_forbidden = cx.history.messages[message].is_forbidden() && line.version == V5;
        if kind == PUBCOMP {
            cx.mark(Mark::Completed);
        } else if is_told_forbidden && code != QUOTA_EXCEEDED {
            require!(
                code == NOT_AUTHORIZED,
                "A client of version 5 is told that it may not publish to a topic",
                "message {message} gets {code:#x}"
            );
            cx.mark(Mark::Forbidden);
        } else if code >= FAILURE {
            require!(
                code == QUOTA_EXCEEDED && cx.settings.is_tight(),
                "A publish is refused only for lack of room",
                "message {message} gets {code:#x}"
            );
            cx.history.messages[message].is_refused = true;
            cx.mark(Mark::Refused);
        } else {
            note_acked(message, cx);
            cx.mark(Mark::Acked);
            if kind == PUBREC {
                self.exchanges.push(Exchange { id, message, awaited: PUBCOMP });
                line.send(&codec::ack(PUBREL, id, 0), cx);
            }
        }
        Ok(())
    }
}

/// An older version acknowledges what is forbidden too, and nobody is owed that.
fn note_acked(number: usize, cx: &mut Context) {
    if !cx.history.messages[number].is_forbidden() {
        cx.history.messages[number].acked_ms = cx.now_ms();
    }
}
