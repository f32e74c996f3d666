//! Cutting a connection's input into packets, and sending each where it belongs.
//!
//! The connection stalls at a packet that cannot be handled yet, so packets take effect in order.

use super::admission;
use super::connection::{Connection, Phase, lost_queue};
use super::handshake;
use crate::context::Context;
use crate::engine::{Wait, spend};
use crate::host::{CloseReason, Event};
use crate::mqtt::{Header, Kind, Packet, Publish, Reader, Reason, Result, write};
use crate::session::inbox::Stop;
use crate::session::shared::Shared;

/// The most of one packet that is held before it is handled. Only a payload may go on beyond that.
const MAX_HEAD_BYTES: usize = 256 << 10;
/// A CONNECT may have this much for its will, besides what a login may take.
const WILL_BYTES: usize = 64 << 10;
/// What a CONNECT counts for in a budget.
const CONNECT_COST: usize = 16;

impl Connection {
    pub fn bytes_wanted(&self, partial: &[u8]) -> usize {
        let header = Header::parse(partial, self.peer.version).ok().flatten();
        header
            .map_or(Header::MAX_BYTES, |it| it.size_bytes().min(MAX_HEAD_BYTES))
            .max(partial.len() + 1)
    }

    pub fn handle_input(
        &mut self,
        input: &mut &[u8],
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Stop {
        // It enters again if it still must wait.
        if self.peer.is_waiting {
            shared.gate.leave(self.peer.session);
        }
        let mut is_first = true;
        loop {
            let before_bytes = input.len();
            let outcome = self.step(input, is_first, shared, cx);
            self.received_bytes += (before_bytes - input.len()) as u64;
            match outcome {
                Ok(Some(stop)) => return stop,
                Ok(None) => is_first = false,
                Err(fault) => self.fail(fault, shared, cx),
            }
        }
    }

    /// Handles one packet, or says why it cannot.
    #[inline]
    fn step(
        &mut self,
        input: &mut &[u8],
        is_first: bool,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result<Option<Stop>> {
        let peer = &mut self.peer;
        let client = match &mut self.phase {
            Phase::Open(_) if self.has_lost_queue => return Err(lost_queue()),
            Phase::Open(client) => client,
            Phase::AwaitingConnect => return self.take_connect(input, shared, cx),
            Phase::CheckingPassword(_) => return Ok(Some(Stop::Stalled)),
            Phase::AwaitingSession(request) => {
                let Some(client) = admission::open(request, peer, shared, cx)? else {
                    return Ok(Some(Stop::Pump));
                };
                self.phase = Phase::Open(client.into());
                return Ok(None);
            }
            Phase::Draining | Phase::Dead => {
                *input = &[];
                return Ok(Some(Stop::NeedsBytes));
            }
        };
        if let stop @ Some(_) = client.resume(input, peer, shared, cx)? {
            return Ok(stop);
        }
        let Some(header) = Header::parse(input, peer.version)? else {
            return Ok(Some(Stop::NeedsBytes));
        };
        let max_bytes = if header.kind == Kind::Publish {
            admission::max_packet_bytes(&cx.config)
        } else {
            MAX_HEAD_BYTES
        };
        check_size(header, max_bytes)?;
        let most_bytes = header.size_bytes().min(MAX_HEAD_BYTES);
        let head = &input[..most_bytes.min(input.len())];
        // A payload goes into reserved memory as it comes. Half of one in the inbox could never be paged out.
        if head.len() < most_bytes && !header.reaches_payload(head, peer.version) {
            return Ok(Some(Stop::NeedsBytes));
        }
        if cx.engine.budget.sessions == 0 {
            return Ok(Some(Stop::NeedsTurn));
        } else if !is_first && cx.engine.has_urgent_work() {
            return Ok(Some(Stop::Pump));
        } else if (peer.outbox.reply_bytes() > cx.config.unread_replies_bytes && !peer.has_hung_up)
            || (header.kind == Kind::Publish
                && peer.must_wait(header.size_bytes(), &mut shared.gate, cx))
        {
            return Ok(Some(Stop::Stalled));
        } else if header.kind == Kind::Publish && peer.has_hung_up && cx.engine.is_beyond_limits() {
            let bytes = core::mem::take(input).len();
            cx.actions.log(Event::InputDropped {
                connection: peer.id,
                peer: peer.login.peer,
                bytes,
            });
            return Ok(Some(Stop::NeedsBytes));
        }
        *input = &input[head.len()..];
        let reader = Reader(&head[header.own_bytes..]);
        if header.kind == Kind::Publish {
            let publish = Publish::parse(header, reader, peer.version)?;
            spend(&mut cx.engine.budget.sessions, 1);
            return client
                .publish(publish, header.size_bytes() - head.len(), peer, shared, cx)
                .map(|()| None);
        }
        match Packet::parse(header.kind, reader, peer.version)? {
            Packet::Ack { kind, id, is_refusal } => {
                client.handle_ack(kind, id, is_refusal, peer, shared, cx)?
            }
            Packet::Subscribe(it) => {
                admission::check_answer_fits(&[], it.filters.len(), peer)?;
                client.subscribe(it, peer, shared, cx)
            }
            Packet::Unsubscribe(it) => {
                admission::check_answer_fits(&[], it.filters.len(), peer)?;
                client.unsubscribe(it, peer, cx)
            }
            Packet::Ping => write::pingresp(peer.outbox.next()),
            Packet::Disconnect { keeps_will, session_expiry_s } => {
                client.disconnect(keeps_will, session_expiry_s, cx)?;
                self.send_due_replies(shared, cx);
                self.end(CloseReason::Requested, Phase::Draining, shared, cx);
            }
        }
        Ok(None)
    }

    fn take_connect(
        &mut self,
        input: &mut &[u8],
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result<Option<Stop>> {
        if input.first().is_some_and(|&it| it != Kind::Connect as u8) {
            return Err(Reason::ProtocolError
                .because("the client does not speak MQTT, or does not begin with CONNECT"));
        }
        let Some(header) = Header::parse(input, self.peer.version)? else {
            return Ok(Some(Stop::NeedsBytes));
        };
        check_size(
            header,
            MAX_HEAD_BYTES.min(WILL_BYTES + cx.config.login_frame_max_bytes as usize),
        )?;
        if input.len() < header.size_bytes() {
            return Ok(Some(Stop::NeedsBytes));
        } else if !cx.engine.log().is_serving() {
            shared.waiters.wait(self.peer.session, Wait::Recovery);
            return Ok(Some(Stop::Stalled));
        }
        spend(&mut cx.engine.budget.sessions, CONNECT_COST);
        let packet = input.split_off(..header.size_bytes()).expect("it is whole");
        let (request, verdict) =
            handshake::handle_connect(Reader(&packet[header.own_bytes..]), &mut self.peer, cx)?;
        self.continue_login(request.into(), verdict, shared, cx);
        Ok(None)
    }
}

#[inline]
fn check_size(header: Header, max_bytes: usize) -> Result {
    match header.size_bytes() {
        size_bytes if size_bytes > max_bytes => Err(Reason::PacketTooLarge.because(format_args!(
            "a packet of type {:?} has {size_bytes} bytes, and the limit is {max_bytes}",
            header.kind
        ))),
        _ => Ok(()),
    }
}
