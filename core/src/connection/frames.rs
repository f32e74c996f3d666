//! Cutting a connection's input into frames, and sending each where it belongs.

use alloc::boxed::Box;

use super::channel::{Call, Channel, Fate};
use super::{Connection, Context, Phase};
use crate::exception::{Exception, ReplyCode, Result, raise};
use crate::host::manage::LimitKind;
use crate::host::{Event, TraceEvent};
use crate::marks::Mark;
use crate::wire::*;

/// Why a connection stopped taking frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// What is left is less than a frame.
    Starved,
    /// The next frame must wait for the host.
    Stalled,
    /// Queues have work to do that the next frame could observe.
    Pump,
}

/// Methods that come in floods, and whose effect does not depend on when queues deliver.
const STREAMING: [MethodId; 2] = [BasicPublish::ID, BasicAck::ID];

/// Each is answered, so without a limit a client that does not read could fill memory.
const MAX_LATE_CLOSES: u8 = 8;

impl Connection {
    /// How many bytes would let the connection say more about input that starts with `partial`.
    pub fn bytes_wanted(&self, partial: &[u8]) -> usize {
        match self.phase {
            Phase::AwaitHeader => PROTOCOL_HEADER.len(),
            _ => Frame::bytes_wanted(partial),
        }
    }

    /// Handles frames from the front of `input`, at least one if it can, and advances past them.
    pub fn handle_frames(&mut self, input: &mut &[u8], cx: &mut Context) -> Stop {
        let mut is_first = true;
        loop {
            if let Some(strike) = self.link.strike
                && self.endure(strike, cx)
            {
                return Stop::Stalled;
            }
            match self.phase {
                Phase::AwaitHeader => {
                    let Some((header, rest)) = input.split_first_chunk() else {
                        return Stop::Starved;
                    };
                    (*input, self.parsed_bytes) = (rest, header.len() as u64);
                    self.greet(header, cx);
                    continue;
                }
                Phase::AwaitPassword => return Stop::Stalled,
                Phase::Draining | Phase::Dead => {
                    *input = &[];
                    return Stop::Starved;
                }
                Phase::Open
                    if self.link.reply_bytes() > cx.config.unread_replies_bytes
                        && !self.hung_up =>
                {
                    Mark::RepliesUnread.hit();
                    cx.gate.leave(self.link.key);
                    return Stop::Stalled;
                }
                _ => {}
            }
            // Several clients count only the payload against frame_max, and RabbitMQ lets them.
            let frame = match Frame::parse(input, self.link.frame_max_bytes) {
                Ok(Some(frame)) => frame,
                Ok(None) => return Stop::Starved,
                Err(error) => {
                    cx.witnesses.tell(&mut cx.actions, || TraceEvent::Frame(self.link.id));
                    self.fail(ReplyCode::FrameError.because(error), MethodId::default(), cx);
                    self.phase = Phase::Draining;
                    continue;
                }
            };
            if cx.vhosts.has_urgent_work() && !is_first {
                return Stop::Pump;
            }
            if frame.kind == FrameKind::Method
                && !STREAMING.contains(&MethodId::of_payload(frame.payload))
            {
                if cx.vhosts.has_work() && !is_first {
                    return Stop::Pump;
                }
                self.send_due_replies(cx);
            }
            if self.must_wait(frame, cx) {
                return Stop::Stalled;
            }
            cx.witnesses.tell(&mut cx.actions, || TraceEvent::Frame(self.link.id));
            let mut cause = MethodId::default();
            if let Err(exception) = self.handle_frame(frame, &mut cause, cx) {
                self.raise(frame.channel, exception, cause, cx);
            }
            *input = &input[frame.size_bytes()..];
            self.parsed_bytes += frame.size_bytes() as u64;
            is_first = false;
        }
    }

    /// Handles one frame, setting `cause` to the method that an exception should blame.
    #[inline]
    fn handle_frame(&mut self, frame: Frame, cause: &mut MethodId, cx: &mut Context) -> Result {
        match (self.phase, frame.kind, frame.channel) {
            (Phase::Closing, kind, channel) => {
                if (kind, channel) == (FrameKind::Method, 0) {
                    self.handle_while_closing(MethodId::of_payload(frame.payload));
                }
                Ok(())
            }
            (_, FrameKind::Heartbeat, 0) => Ok(()),
            (_, FrameKind::Method, 0) => {
                self.handle_connection_method(decode(frame.payload, cause)?, cx)
            }
            (Phase::Open, FrameKind::Method | FrameKind::Header | FrameKind::Body, 1..) => {
                self.handle_channel_frame(frame, cause, cx)
            }
            (_, kind, channel) => {
                raise!(UnexpectedFrame, "type {} on channel {channel}", kind as u8)
            }
        }
    }

    fn handle_while_closing(&mut self, method: MethodId) {
        if method == ConnectionClose::ID {
            Mark::ConnectionClosesCrossed.hit();
            self.link.send(0, ConnectionCloseOk {});
            self.late_closes += 1;
            if self.late_closes == MAX_LATE_CLOSES {
                self.phase = Phase::Draining;
            }
        } else if method == ConnectionCloseOk::ID {
            self.phase = Phase::Draining;
        }
    }

    #[inline]
    fn handle_channel_frame(
        &mut self,
        frame: Frame,
        cause: &mut MethodId,
        cx: &mut Context,
    ) -> Result {
        let Some(channel) = self.channels.get_mut(&frame.channel) else {
            return self.open_channel(frame, cause, cx);
        };
        let was_owing = channel.owes_replies();
        let fate = Call { channel, link: &mut self.link, cx }.handle_frame(frame, cause)?;
        if !was_owing && channel.owes_replies() {
            self.owing.push(frame.channel);
        }
        if fate == Fate::Closed {
            self.channels.remove(&frame.channel);
            cx.census.remove(LimitKind::UserChannels, &self.link.login, 1);
        }
        Ok(())
    }

    fn open_channel(&mut self, frame: Frame, cause: &mut MethodId, cx: &mut Context) -> Result {
        let (number, limit) = (frame.channel, self.link.channel_max);
        if frame.kind != FrameKind::Method {
            raise!(UnexpectedFrame, "expected method frame, got non method frame instead");
        }
        match decode(frame.payload, cause)? {
            Method::ChannelOpen(_) if self.channels.len() >= limit.into() => {
                *cause = MethodId::default();
                raise!(
                    NotAllowed,
                    "number of channels opened ({limit}) has reached the negotiated channel_max ({limit})"
                );
            }
            Method::ChannelOpen(_) => {
                let login = &self.link.login;
                if let Some(limit) =
                    cx.census.reached_limit(LimitKind::UserChannels, login, &cx.vhosts.settings)
                {
                    raise!(
                        NotAllowed,
                        "number of channels opened for user '{}' has reached the maximum allowed user limit of ({limit})",
                        login.user
                    );
                }
                cx.census.add(LimitKind::UserChannels, login);
                cx.totals.channels_opened += 1;
                self.channels.insert(number, Box::new(Channel::new(number)));
                self.link.send(number, ChannelOpenOk::default());
            }
            // After closes have crossed, some clients answer twice.
            Method::ChannelCloseOk(_) => {}
            _ => raise!(ChannelError, "expected 'channel.open'"),
        }
        Ok(())
    }

    #[cold]
    pub(super) fn raise(
        &mut self,
        number: u16,
        exception: Exception,
        cause: MethodId,
        cx: &mut Context,
    ) {
        match self.channels.get_mut(&number) {
            Some(channel) if exception.spares_connection() => {
                channel.fail(&exception, cause, &mut self.link, cx);
                cx.incidents.note_error((&self.link.login, number, cx.now.wall_ms), &exception);
                let (connection, peer, text) = (self.link.id, self.link.login.peer, exception.text);
                cx.log(Event::ChannelClosed { connection, peer, channel: number, text });
            }
            _ => self.fail(exception, cause, cx),
        }
    }
}

/// Decodes a method, and makes it the `cause` of what follows.
#[inline]
pub(super) fn decode<'a>(payload: &'a [u8], cause: &mut MethodId) -> Result<Method<'a>> {
    *cause = MethodId::of_payload(payload);
    Method::decode(payload).map_err(|error| match error {
        DecodeError::NotUtf8 => {
            *cause = MethodId::default();
            ReplyCode::FrameError.because("Malformed UTF-8 in shortstr")
        }
        error => ReplyCode::FrameError.because(format_args!("cannot decode: {error}")),
    })
}
