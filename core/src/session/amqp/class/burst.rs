//! Publishes and acks that arrive one after another, taken without a dispatch for each frame.
//!
//! The effect is that of the same frames one at a time. A burst ends before anything that would have
//! to wait or that is wrong, and leaves it to that general way.

use core::mem;

use super::ChannelContext;
use crate::engine::check_size;
use crate::exception::Result;
use crate::host::TraceEvent;
use crate::marks::Mark;
use crate::message::Draft;
use crate::queue::Outcome;
use crate::session::amqp::assembly::accept_header;
use crate::session::amqp::channel::Mode;
use crate::wire::*;

/// The frames of one channel at the front of the input.
#[derive(Clone, Copy)]
struct Frames<'a> {
    rest: &'a [u8],
    channel: u16,
    max_bytes: usize,
}

impl<'a> Frames<'a> {
    /// The next payload, if its frame is whole and of this kind.
    #[inline(always)]
    fn next(&mut self, kind: FrameKind) -> Option<&'a [u8]> {
        let frame = Frame::parse(self.rest, self.max_bytes).ok()??;
        self.rest = &self.rest[frame.size_bytes()..];
        (frame.kind == kind && frame.channel == self.channel).then_some(frame.payload)
    }

    /// A publish whose body is one frame.
    #[inline(always)]
    fn publish(&mut self) -> Option<Publish<'a>> {
        let method = self.next(FrameKind::Method)?;
        let header = ContentHeader::decode(self.next(FrameKind::Header)?).ok()?;
        let body = self.next(FrameKind::Body).filter(|it| !it.is_empty())?;
        let is_whole = MethodId::of_payload(method) == BasicPublish::ID
            && header.class == ContentHeader::BASIC_CLASS
            && header.body_bytes == body.len() as u64;
        is_whole.then_some(Publish { method, header, body })
    }

    /// The tag of an ack for one delivery.
    #[inline(always)]
    fn single_ack(&mut self) -> Option<u64> {
        let payload = self.next(FrameKind::Method)?;
        let ack = BasicAck::decode(payload).ok()?;
        (MethodId::of_payload(payload) == BasicAck::ID && !ack.multiple).then_some(ack.delivery_tag)
    }
}

#[derive(Clone, Copy)]
struct Publish<'a> {
    /// The payload of its method frame.
    method: &'a [u8],
    header: ContentHeader<'a>,
    body: &'a [u8],
}

impl Publish<'_> {
    #[inline]
    fn differs_only_in_body(&self, other: &Self) -> bool {
        self.method == other.method && self.header.properties == other.header.properties
    }
}

/// A message without its body, checked and routed. Most publishers repeat theirs.
struct Envelope {
    draft: Draft,
    mandatory: bool,
}

impl ChannelContext<'_> {
    /// Takes as many frames off `input` as it can, which may be none. The first is a `method`.
    #[inline]
    pub fn take_burst(&mut self, method: MethodId, input: &mut &[u8]) -> Result {
        let is_ordinary = self.channel.takes_methods()
            && !matches!(self.channel.mode, Mode::Transaction(_))
            && !self.state.has_hung_up
            && self.cx.chaos.is_none();
        if is_ordinary && method == BasicAck::ID {
            self.take_acks(input);
        } else if is_ordinary {
            let mut draft = mem::take(&mut self.shared.spare_draft);
            let outcome = self.take_publishes(&mut draft, input);
            self.keep_for_reuse(draft);
            return outcome;
        }
        Ok(())
    }

    #[inline]
    fn frames<'a>(&self, rest: &'a [u8]) -> Frames<'a> {
        Frames { rest, channel: self.channel.number, max_bytes: self.state.frame_max_bytes }
    }

    /// Moves `input` past `count` frames, to where `frames` has come.
    #[inline]
    fn advance<'a>(&self, input: &mut &'a [u8], frames: Frames<'a>, count: u64) {
        (0..count).for_each(|_| self.cx.trace.emit(|| TraceEvent::Frame(self.state.id)));
        *input = frames.rest;
    }

    /// Acks of consecutive deliveries from one queue are settled as one run.
    fn take_acks(&mut self, input: &mut &[u8]) {
        let mut frames = self.frames(input);
        let Some(first) = frames.single_ack() else { return };
        let Some(run_end) = self.channel.unacked.last_of_run(first) else { return };
        let most = (run_end - first + 1).min(self.cx.engine.budget.sessions as u64);
        let (mut count, mut ahead) = (1, frames);
        while count < most && ahead.single_ack() == Some(first + count) {
            Mark::AcksJoined.hit();
            (count, frames) = (count + 1, ahead);
        }
        self.advance(input, frames, count);
        self.settle(first..=first + count - 1, Outcome::Ack);
    }

    /// Nothing else runs meanwhile, so neither a route nor a permission can change.
    fn take_publishes(&mut self, draft: &mut Draft, input: &mut &[u8]) -> Result {
        let mut frames = self.frames(input);
        let (mut previous, mut envelope) = (None::<Publish>, None::<Envelope>);
        while let Some(publish) = frames.publish().filter(|it| self.has_room_for(it)) {
            let repeats =
                previous.replace(publish).is_some_and(|it| it.differs_only_in_body(&publish));
            let mandatory = if let Some(envelope) = envelope.as_ref().filter(|_| repeats) {
                Mark::EnvelopeReused.hit();
                self.advance(input, frames, 3);
                draft.start_as(&envelope.draft, publish.body.len());
                self.cx.engine.route_again(&self.shared.route);
                envelope.mandatory
            } else {
                let Some(mandatory) = self.start_draft(draft, publish) else { break };
                self.advance(input, frames, 3);
                self.state.reserved_ms = self.cx.now.monotonic_ms;
                self.cx.engine.route(&self.state.principal, draft, &mut self.shared.route)?;
                let is_worth_keeping = repeats && self.shared.route.is_repeatable();
                envelope = is_worth_keeping.then(|| Envelope { draft: draft.clone(), mandatory });
                mandatory
            };
            draft.extend_body(publish.body);
            let mandatory = self.count_publish(draft, mandatory);
            self.enqueue(draft, mandatory);
            if self.must_end_burst() {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn has_room_for(&self, Publish { header, body, .. }: &Publish) -> bool {
        let reserved_bytes = self.state.reserved.used_bytes();
        self.cx.engine.publish_block(header.payload_bytes() + body.len(), false).is_none()
            && check_size(header.body_bytes, reserved_bytes, &self.cx.config).is_ok()
    }

    /// Says whether it is mandatory, unless something is wrong with it.
    #[inline]
    fn start_draft(&self, draft: &mut Draft, publish: Publish) -> Option<bool> {
        let method = BasicPublish::decode(publish.method).ok().filter(|it| !it.immediate)?;
        draft.start(method.exchange, method.routing_key);
        let reply_address = self.channel.reply_address(self.cx.engine.topology());
        accept_header(publish.header, draft, reply_address, self.state, &self.cx.config).ok()?;
        Some(method.mandatory)
    }

    /// Whether the last publish has brought about a reason for the next frame to wait.
    #[inline]
    fn must_end_burst(&self) -> bool {
        self.cx.engine.budget.sessions == 0
            || self.cx.engine.has_urgent_work()
            || self.state.reply_bytes() > self.cx.config.unread_replies_bytes
    }
}
