//! A recording with the broker's output decoded into what clients hear.

use std::borrow::Cow;

use leveret_core::wire::*;

use crate::recording::{Conn, Event, Recording};

#[derive(Debug)]
pub(crate) struct History<'a> {
    pub recording: &'a Recording,
    pub events: Cow<'a, [Event]>,
    /// For each connection, all that the broker said on it.
    pub heard: Vec<Vec<Heard<'a>>>,
}

/// One utterance of the broker's: a method with any content, or a heartbeat.
#[derive(Debug, Clone)]
pub(crate) struct Heard<'a> {
    /// Where it ends in the connection's output.
    pub end: usize,
    pub channel: u16,
    pub largest_frame_bytes: usize,
    pub said: Said<'a>,
}

#[derive(Debug, Clone)]
pub(crate) enum Said<'a> {
    Method(Method<'a>, Content<'a>),
    Heartbeat,
    /// Bytes that are not AMQP, and why. Nothing follows this.
    Nonsense(String),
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

    pub fn name(&self) -> String {
        self.id().unwrap_or(b"a message with no id").escape_ascii().to_string()
    }
}

impl<'a> Heard<'a> {
    pub fn method(&self) -> Option<&Method<'a>> {
        if let Said::Method(method, _) = &self.said { Some(method) } else { None }
    }
}

impl<'a> History<'a> {
    pub fn of(recording: &'a Recording) -> Self {
        let heard = recording.streams.iter().map(|streams| decode(&streams.output)).collect();
        Self { recording, events: Cow::Borrowed(&recording.events), heard }
    }
}

impl Recording {
    pub fn label(&self, conn: Conn, channel: u16) -> String {
        self.streams[conn].client.label(channel)
    }
}

/// The header that turns away a client of another protocol is no utterance.
fn decode(output: &[u8]) -> Vec<Heard<'_>> {
    if output == PROTOCOL_HEADER {
        return Vec::new();
    }
    let mut heard = Vec::with_capacity(output.len().min(4096) / 32);
    let mut frames = Frames { rest: output, largest_bytes: 0, channel: 0 };
    while !frames.rest.is_empty() {
        frames.largest_bytes = 0;
        let start = output.len() - frames.rest.len();
        let (end, said) = match frames.utterance() {
            Ok(said) => (output.len() - frames.rest.len(), said),
            Err(cause) => {
                frames.rest = &[];
                (start + 1, Said::Nonsense(cause.to_string()))
            }
        };
        let (channel, largest_frame_bytes) = (frames.channel, frames.largest_bytes);
        heard.push(Heard { end, channel, largest_frame_bytes, said });
    }
    heard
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

    fn utterance(&mut self) -> Result<Said<'a>, Unreadable> {
        let frame = self.next()?;
        self.channel = frame.channel;
        let method = match frame.kind {
            FrameKind::Heartbeat => return Ok(Said::Heartbeat),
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
        Ok(Said::Method(method, content))
    }
}
