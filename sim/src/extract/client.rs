//! One connection in a plain scenario, whose client does by itself what it can.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use leveret_core::wire::Frame;

use super::builder::Conversation;
use super::frames::Sent;
use super::tape::Stream;
use crate::scenario::op::{Ack, Connect, Consume, Get, Nack, Settled};
use crate::scenario::{ClientId, Op, Step};
use crate::world::channel::Names;
use crate::world::session::Session;

/// A jump in delivery tags that no prefetch explains.
const MAX_TAG_GAP: u64 = 1 << 17;

pub(super) struct Client<'a> {
    pub connect: Connect,
    stream: &'a Stream,
    /// In the order in which the broker had each whole.
    unsent: VecDeque<Sent>,
    /// Hears the recorded output, to know the outstanding deliveries. There is none without a replay.
    listener: Option<Session>,
    pub written: usize,
    pub guesses: BTreeMap<u16, TagGuess>,
    /// A hang-up adds nothing, since the connection has been closed.
    pub has_closed: bool,
}

impl<'a> Client<'a> {
    pub fn new(it: &Conversation, stream: &'a Stream, is_replayed: bool) -> Self {
        let mut sent = it.sent.clone();
        if stream.is_resumed {
            // The content of a publish from before the checkpoint.
            let mut begun = BTreeSet::new();
            sent.retain(|it| match it.op {
                Op::Raw(_) => it.channel == 0 || begun.contains(&it.channel),
                _ => {
                    begun.insert(it.channel);
                    true
                }
            });
        }
        sent.pop_if(|last| is_cut_short(last));
        let unfinished = |it: &Sent| matches!(it.op, Op::Publish(_)) && it.message_end.is_none();
        let manual = it.connect.handshake.is_some()
            || stream.replayed.has_exception
            || sent.iter().any(|it| matches!(it.op, Op::Raw(_)))
            || sent.iter().rev().skip(1).any(unfinished)
            || (1..stream.silence_ms / 2000 + 1).contains(&it.connect.heartbeat.into());
        let has_closed =
            !manual && sent.iter().any(|it| matches!(it.op, Op::Close(_) | Op::CloseOk(_)));
        if !manual {
            leave_to_the_client(&mut sent, &stream.replayed.closes);
        }
        let listening = Connect { manual: true, ..Connect::default() };
        Self {
            connect: Connect { manual, ..it.connect.clone() },
            stream,
            unsent: sent.into(),
            listener: is_replayed.then(|| Session::new(listening, (0, 0), &mut Vec::new())),
            written: 0,
            guesses: BTreeMap::new(),
            has_closed,
        }
    }

    /// The next step whose frames have all come by `end`.
    pub fn next(&mut self, end: usize) -> Option<Sent> {
        let mut sent = self.unsent.pop_front_if(|it| it.bytes.end <= end)?;
        let name = match &mut self.listener {
            Some(listener) => {
                let (names, out) = (&mut Names::default(), &mut Vec::new());
                listener.receive(&self.stream.replayed.output[..self.written], names, out);
                let step = Step::new(ClientId(0), sent.channel, sent.op.clone());
                let name = listener.name_delivery(&step);
                if !matches!(step.op, Op::Publish(_)) {
                    listener.perform(&step, names, out);
                }
                name
            }
            None => self.guesses.entry(sent.channel).or_default().follow(&sent.op),
        };
        name.into_iter().for_each(|name| sent.op.set_settled(name));
        Some(sent)
    }

    /// Whether `sent` only opens a channel that a later step opens anyway.
    pub fn is_implied(&self, sent: &Sent) -> bool {
        matches!(sent.op, Op::OpenChannel(_))
            && !self.connect.manual
            && self.unsent.iter().any(|it| it.channel == sent.channel)
    }
}

/// Whether these are the first bytes of a frame that may be sound.
fn is_cut_short(sent: &Sent) -> bool {
    const MAX_PAYLOAD_BYTES: usize = 1 << 17;
    matches!(&sent.op, Op::Raw(it) if sent.bytes.start > 0 && Frame::parse(&it.bytes, MAX_PAYLOAD_BYTES) == Ok(None))
}

/// Takes out the frames that a client sends by itself, and those that came after the broker had
/// closed their channel. Each publish becomes one step, at its last frame.
fn leave_to_the_client(all: &mut Vec<Sent>, closes: &[(usize, u16)]) {
    let (mut closes, mut closed) = (closes.iter().peekable(), BTreeSet::new());
    all.retain_mut(|sent| {
        while let Some(&(_, channel)) = closes.next_if(|it| it.0 <= sent.bytes.start) {
            closed.insert(channel);
        }
        if matches!(sent.op, Op::OpenChannel(_)) {
            closed.remove(&sent.channel);
        } else if let (Op::Publish(publish), Some(end)) = (&mut sent.op, sent.message_end) {
            (publish.frames, sent.bytes.end) = (None, end);
        }
        let is_automatic = matches!(
            sent.op,
            Op::Heartbeat(_) | Op::CloseOk(_) | Op::CloseChannelOk(_) | Op::Continue(_)
        );
        !is_automatic && !closed.contains(&0) && !closed.contains(&sent.channel)
    });
    all.sort_by_key(|it| it.bytes.end);
}

/// A channel's outstanding deliveries, as far as its own acks tell.
#[derive(Debug, Default)]
pub(super) struct TagGuess {
    pub outstanding: Vec<u64>,
    pub highest: u64,
    /// Some of its tags need no ack, so a gap says nothing.
    pub has_no_ack: bool,
}

impl TagGuess {
    /// The place of the delivery that `op` settles. `None` if that cannot be outstanding.
    fn follow(&mut self, op: &Op) -> Option<Settled> {
        let mut multiple = false;
        match op {
            Op::OpenChannel(_) => *self = Self::default(),
            Op::Recover(_) => self.outstanding.clear(),
            Op::Consume(Consume { no_ack, .. }) | Op::Get(Get { no_ack, .. }) => {
                self.has_no_ack |= no_ack
            }
            Op::Ack(Ack { multiple: all, .. }) | Op::Nack(Nack { multiple: all, .. }) => {
                multiple = *all
            }
            _ => {}
        }
        let Settled::Tag(tag) = op.settled()? else { return None };
        if (self.highest + 1..self.highest + MAX_TAG_GAP).contains(&tag) {
            self.outstanding.extend(if self.has_no_ack { tag } else { self.highest + 1 }..=tag);
            self.highest = tag;
        }
        let nth = self.outstanding.binary_search(&tag).ok()?;
        self.outstanding.drain(if multiple { 0 } else { nth }..=nth);
        Some(Settled::Nth(nth as u32))
    }
}
