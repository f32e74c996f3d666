//! A recording with the broker's output decoded into methods and heartbeats.

use std::borrow::Cow;
use std::collections::BTreeSet;

use leveret_core::Config;
use leveret_core::wire::*;

use crate::recording::{Event, Recording};

#[derive(Debug)]
pub(crate) struct History<'a> {
    pub recording: &'a Recording,
    pub events: Cow<'a, [Event]>,
    /// For each connection, all that the broker put out on it. Confirms count from 1 here, wherever
    /// the broker started them.
    pub outputs: Vec<Vec<OutputItem<'a>>>,
}

/// One item of the broker's output: a method with any content, or a heartbeat.
#[derive(Debug, Clone)]
pub(crate) struct OutputItem<'a> {
    /// Where it ends in the connection's output.
    pub end: usize,
    pub channel: u16,
    pub largest_frame_bytes: usize,
    pub payload: Payload<'a>,
}

#[derive(Debug, Clone)]
pub(crate) enum Payload<'a> {
    Method(Method<'a>, Content<'a>),
    Heartbeat,
    /// Bytes that are not AMQP, and why. Nothing follows this.
    Malformed(String),
}

/// Empty for a method that carries none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Content<'a> {
    pub properties: Cow<'a, [u8]>,
    pub body: Cow<'a, [u8]>,
}

impl<'a> Content<'a> {
    pub fn extend(&mut self, part: &'a [u8]) {
        if self.body.is_empty() {
            self.body = part.into();
        } else {
            self.body.to_mut().extend_from_slice(part);
        }
    }

    /// The `message-id`, by which the simulator tells messages apart.
    pub fn id(&self) -> Option<&[u8]> {
        Properties::decode(&self.properties).ok()?.message_id
    }

    /// The offset that a stream has added as the last header.
    pub fn stream_offset(&self) -> Option<u64> {
        match Properties::decode(&self.properties).ok()?.headers?.iter().last()? {
            (b"x-stream-offset", Value::I64(offset)) => Some(offset as u64),
            _ => None,
        }
    }

    pub fn name(&self) -> String {
        self.id().unwrap_or(b"a message with no id").escape_ascii().to_string()
    }
}

impl<'a> OutputItem<'a> {
    pub fn method(&self) -> Option<&Method<'a>> {
        if let Payload::Method(method, _) = &self.payload { Some(method) } else { None }
    }
}

impl<'a> History<'a> {
    pub fn of(recording: &'a Recording) -> Self {
        let outputs =
            recording.streams.iter().map(|it| decode(&it.output, &recording.config)).collect();
        Self { recording, events: Cow::Borrowed(&recording.events), outputs }
    }
}

/// Confirms are numbered from 1, wherever the broker's own count starts.
pub(crate) fn decode<'a>(output: &'a [u8], config: &Config) -> Vec<OutputItem<'a>> {
    let mut items = decode_frames(output);
    for item in &mut items {
        if let Payload::Method(
            Method::BasicAck(BasicAck { delivery_tag, .. })
            | Method::BasicNack(BasicNack { delivery_tag, .. }),
            _,
        ) = &mut item.payload
        {
            *delivery_tag = delivery_tag.saturating_sub(config.counter_starts.confirms);
        }
    }
    items
}

/// A bare protocol header, which a client of another protocol gets, counts as no item.
pub(crate) fn decode_frames(output: &[u8]) -> Vec<OutputItem<'_>> {
    if output == PROTOCOL_HEADER {
        return Vec::new();
    }
    let mut items = Vec::with_capacity(output.len().min(4096) / 32);
    let mut frames = Frames { rest: output, largest_bytes: 0, channel: 0 };
    while !frames.rest.is_empty() {
        frames.largest_bytes = 0;
        let start = output.len() - frames.rest.len();
        let (end, payload) = match frames.item() {
            Ok(payload) => (output.len() - frames.rest.len(), payload),
            Err(cause) => {
                frames.rest = &[];
                (start + 1, Payload::Malformed(cause.to_string()))
            }
        };
        let (channel, largest_frame_bytes) = (frames.channel, frames.largest_bytes);
        items.push(OutputItem { end, channel, largest_frame_bytes, payload });
    }
    items
}

type Unreadable = Box<dyn std::error::Error>;

struct Frames<'a> {
    rest: &'a [u8],
    largest_bytes: usize,
    channel: u16,
}

impl<'a> Frames<'a> {
    fn next(&mut self) -> Result<Frame<'a>, Unreadable> {
        let frame = Frame::parse(self.rest, usize::MAX)?.ok_or("the output ends inside a frame")?;
        self.rest = &self.rest[frame.size_bytes()..];
        self.largest_bytes = self.largest_bytes.max(frame.size_bytes());
        Ok(frame)
    }

    /// The protocol lets channels interleave their content, but the core never does.
    fn content_frame(&mut self, kind: FrameKind) -> Result<&'a [u8], Unreadable> {
        let frame = self.next()?;
        if (frame.kind, frame.channel) != (kind, self.channel) {
            return Err(format!("a {:?} frame stands where a {kind:?} must", frame.kind).into());
        }
        Ok(frame.payload)
    }

    fn item(&mut self) -> Result<Payload<'a>, Unreadable> {
        let frame = self.next()?;
        self.channel = frame.channel;
        let method = match frame.kind {
            FrameKind::Heartbeat => return Ok(Payload::Heartbeat),
            FrameKind::Method => Method::decode(frame.payload)?,
            _ => return Err("content comes without a method".into()),
        };
        let mut content = Content::default();
        if let Method::BasicDeliver(_) | Method::BasicGetOk(_) | Method::BasicReturn(_) = method {
            let header = ContentHeader::decode(self.content_frame(FrameKind::Header)?)?;
            content.properties = header.properties.into();
            while (content.body.len() as u64) < header.body_bytes {
                content.extend(self.content_frame(FrameKind::Body)?);
            }
            if content.body.len() as u64 > header.body_bytes {
                return Err("a body is longer than its header says".into());
            }
        }
        Ok(Payload::Method(method, content))
    }
}

/// Where the frame that starts at `start` of a client's bytes ends, if its header is there. The
/// protocol header counts as a frame.
pub(crate) fn frame_end(sent: &[u8], start: usize) -> Option<usize> {
    if start == 0 {
        return Some(PROTOCOL_HEADER.len());
    }
    let size_bytes = u32::from_be_bytes(*sent.get(start + 3..)?.first_chunk()?);
    Some(start + size_bytes as usize + FRAME_OVERHEAD_BYTES)
}

/// The publishes of one channel that have had their confirm.
#[derive(Debug, Default)]
pub(crate) struct Confirmed {
    up_to: u64,
    beyond: BTreeSet<u64>,
}

impl Confirmed {
    /// Follows a method that the broker sent on the channel. If that is a confirm, returns the
    /// publishes that it is the first to cover.
    pub fn follow(&mut self, method: &Method<'_>) -> Vec<u64> {
        let (tag, multiple) = match *method {
            Method::BasicAck(it) => (it.delivery_tag, it.multiple),
            Method::BasicNack(it) => (it.delivery_tag, it.multiple),
            Method::ChannelOpenOk(_) => {
                *self = Self::default();
                return Vec::new();
            }
            _ => return Vec::new(),
        };
        let first = if multiple { 0 } else { tag }.max(self.up_to + 1);
        let covered = (first..=tag).filter(|&it| self.beyond.insert(it)).collect();
        while self.beyond.remove(&(self.up_to + 1)) {
            self.up_to += 1;
        }
        covered
    }
}
