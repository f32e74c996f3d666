//! Frames that cannot be handled yet. The connection stalls at such a frame, so frames always
//! take effect in the order in which they were sent.

use super::channel::Call;
use super::{Connection, Context, Phase};
use crate::marks::Mark;
use crate::wire::*;

impl Connection {
    /// Whether `frame` must wait. If so, the connection is put where the wait will be ended.
    #[inline]
    pub(super) fn must_wait(&mut self, frame: Frame, cx: &mut Context) -> bool {
        let method = match frame.kind {
            FrameKind::Method => MethodId::of_payload(frame.payload),
            FrameKind::Header => return self.must_wait_for_room(frame, cx),
            FrameKind::Body | FrameKind::Heartbeat => return false,
        };
        let waits = match self.phase {
            Phase::AwaitStartOk => !cx.vhosts.is_ready(),
            Phase::Open => {
                (!self.owing.is_empty() && self.is_behind_replies(frame.channel, method))
                    || (method == BasicGet::ID && self.must_read_first(frame, cx))
            }
            _ => false,
        };
        if waits {
            cx.awaiting_disk.insert(self.link.key);
        }
        waits
    }

    /// Methods do not overtake a reply that waits for a sync, and a close overtakes no confirm.
    fn is_behind_replies(&self, number: u16, method: MethodId) -> bool {
        let is_behind = match self.channels.get(&number) {
            _ if self.hung_up => false,
            Some(channel) if method == ChannelClose::ID => channel.owes_replies(),
            Some(channel) => channel.held_reply.is_some(),
            None => method == ConnectionClose::ID,
        };
        if is_behind {
            Mark::MethodHeldForSync.hit();
        }
        is_behind
    }

    fn must_read_first(&mut self, frame: Frame, cx: &mut Context) -> bool {
        match (Method::decode(frame.payload), self.channels.get_mut(&frame.channel)) {
            (Ok(Method::BasicGet(get)), Some(channel)) if channel.takes_methods() => {
                Call { channel, link: &mut self.link, cx }.must_read_for(get)
            }
            _ => false,
        }
    }

    /// A peer that has hung up sends no more than it has sent, so that is let in.
    #[inline]
    fn must_wait_for_room(&mut self, frame: Frame, cx: &mut Context) -> bool {
        let Ok(header) = ContentHeader::decode(frame.payload) else { return false };
        let size_bytes = header.body_bytes.min(u32::MAX.into()) as usize + frame.payload.len();
        let has_waited = self.waits_for_room;
        let obstacle = cx.obstacle(size_bytes, has_waited);
        self.waits_for_room = !self.leeway.lets_by(obstacle, size_bytes, cx)
            && !self.hung_up
            && super::publish::check_size(header, &self.link, &cx.config).is_ok()
            && self.channels.get(&frame.channel).is_some_and(|channel| channel.assembly.is_some());
        if self.waits_for_room {
            Mark::PublisherWaited.hit();
            cx.gate.enter(self.link.key, size_bytes, cx.now.monotonic_ms);
        } else if has_waited {
            cx.gate.leave(self.link.key);
            if core::mem::take(&mut self.is_told_blocked) {
                self.link.send(0, ConnectionUnblocked {});
            }
        }
        self.waits_for_room
    }
}
