//! Cuts what a client sent into the steps that send the same frames.

use std::collections::BTreeMap;
use std::ops::Range;

use leveret_core::wire::{ContentHeader, FRAME_END, Frame, FrameKind, Method, Properties};

use super::methods;
use crate::history::frame_end;
use crate::scenario::Op;
use crate::scenario::op::{Continue, Heartbeat, Publish, Raw};
use crate::scenario::rules::MAX_PUBLISH_BYTES;

const FRAME_HEADER_BYTES: usize = 7;
/// Of a frame that no step describes, a method keeps its id and a content header its class, size
/// and flags. The rest may be the user's data, and becomes zeros.
const KEPT_METHOD_BYTES: usize = 4;
const KEPT_HEADER_BYTES: usize = 14;

/// Frames that one step sends.
#[derive(Debug, Clone)]
pub(super) struct Sent {
    pub bytes: Range<usize>,
    pub channel: u16,
    pub op: Op,
    /// For a publish, where its last frame ends. `None` if that never came.
    pub message_end: Option<usize>,
}

/// A publish that lacks frames.
struct Unfinished {
    /// Its place among the steps, and that of the step with its latest frames.
    first: usize,
    latest: usize,
    /// `None` until the content header has come.
    missing_bytes: Option<u64>,
    chunk_bytes: Option<usize>,
}

struct Cutter {
    all: Vec<Sent>,
    unfinished: BTreeMap<u16, Unfinished>,
    /// The body bytes in a frame of the largest size agreed.
    full_chunk_bytes: usize,
}

/// The steps for `sent` from `start` on. Any end of it that is not a whole frame is blanked.
pub(super) fn cut(sent: &mut [u8], mut start: usize, frame_max_bytes: usize) -> Vec<Sent> {
    let full_chunk_bytes = frame_max_bytes.saturating_sub(FRAME_HEADER_BYTES + 1);
    let mut cutter = Cutter { all: Vec::new(), unfinished: BTreeMap::new(), full_chunk_bytes };
    while start > 0
        && let Ok(Some(frame)) = Frame::parse(&sent[start..], usize::MAX)
    {
        let bytes = start..start + frame.size_bytes();
        start = bytes.end;
        cutter.add(frame, bytes, sent);
    }
    if start < sent.len() {
        let kept_end = start + FRAME_HEADER_BYTES + usize::from(start == 0);
        // The broker's error names the byte that stands where the frame should end.
        let marker = frame_end(sent, start).map(|end| end - 1);
        let rest = sent.iter_mut().enumerate().skip(kept_end);
        rest.filter(|it| Some(it.0) != marker).for_each(|it| *it.1 = 0);
        cutter.push(start..sent.len(), 0, Raw { bytes: sent[start..].into() }.into());
    }
    cutter.all
}

impl Cutter {
    fn push(&mut self, bytes: Range<usize>, channel: u16, op: Op) {
        self.all.push(Sent { bytes, channel, op, message_end: None });
    }

    fn add(&mut self, frame: Frame<'_>, bytes: Range<usize>, sent: &[u8]) {
        let Frame { kind, channel, payload } = frame;
        let op = match kind {
            FrameKind::Method => {
                Method::decode(payload).ok().and_then(|it| methods::op(it, channel))
            }
            FrameKind::Heartbeat => {
                (channel == 0 && payload.is_empty()).then(|| Heartbeat {}.into())
            }
            _ if self.add_content(frame, bytes.clone()).is_some() => return,
            _ => None,
        };
        if kind != FrameKind::Heartbeat {
            self.unfinished.remove(&channel);
        }
        let op = match op {
            Some(Op::Publish(it)) => {
                let (first, latest) = (self.all.len(), self.all.len());
                self.unfinished.insert(
                    channel,
                    Unfinished { first, latest, missing_bytes: None, chunk_bytes: None },
                );
                Publish { frames: Some(1), ..it }.into()
            }
            Some(op) => op,
            None => raw(kind, &sent[bytes.clone()]).into(),
        };
        self.push(bytes, channel, op);
    }

    /// `None` if the frame is not the one that the channel's publish would send next.
    fn add_content(&mut self, frame: Frame<'_>, bytes: Range<usize>) -> Option<()> {
        let it = self.unfinished.get_mut(&frame.channel)?;
        let Op::Publish(publish) = &mut self.all[it.first].op else { return None };
        let len = frame.payload.len();
        let missing_bytes = match (frame.kind, it.missing_bytes) {
            (FrameKind::Header, None) => {
                let header = ContentHeader::decode(frame.payload)
                    .ok()
                    .filter(|it| it.class == ContentHeader::BASIC_CLASS)?;
                methods::add_properties(publish, Properties::decode(header.properties).ok()?);
                publish.size = header.body_bytes.min(MAX_PUBLISH_BYTES) as u32;
                publish.size.into()
            }
            (FrameKind::Body, Some(missing)) if len > 0 => {
                let chunk_bytes = *it.chunk_bytes.get_or_insert(len);
                let rest = missing
                    .checked_sub(len as u64)
                    .filter(|&rest| len == chunk_bytes || rest == 0 && len < chunk_bytes)?;
                let is_usual = chunk_bytes == self.full_chunk_bytes.min(publish.size as usize);
                publish.chunk = (!is_usual).then_some(chunk_bytes as u32);
                rest
            }
            _ => return None,
        };
        it.missing_bytes = Some(missing_bytes);
        if it.latest + 1 < self.all.len() {
            it.latest = self.all.len();
            let op = Continue { frames: Some(0) }.into();
            self.all.push(Sent {
                bytes: bytes.clone(),
                channel: frame.channel,
                op,
                message_end: None,
            });
        }
        let (first, latest) = (it.first, &mut self.all[it.latest]);
        latest.bytes.end = bytes.end;
        if let Op::Publish(Publish { frames, .. }) | Op::Continue(Continue { frames }) =
            &mut latest.op
        {
            *frames = frames.filter(|_| missing_bytes > 0).map(|count| count + 1);
        }
        if missing_bytes == 0 {
            self.all[first].message_end = Some(bytes.end);
            self.unfinished.remove(&frame.channel);
        }
        Some(())
    }
}

fn raw(kind: FrameKind, frame: &[u8]) -> Raw {
    let kept_bytes = match kind {
        FrameKind::Method => KEPT_METHOD_BYTES,
        FrameKind::Header => KEPT_HEADER_BYTES,
        FrameKind::Body | FrameKind::Heartbeat => 0,
    };
    let mut bytes = frame[..frame.len() - 1].to_vec();
    bytes.iter_mut().skip(FRAME_HEADER_BYTES + kept_bytes).for_each(|it| *it = 0);
    // An undecodable method must stay so, and a name that is not text is one.
    let payload = |frame: &[u8]| Method::decode(&frame[FRAME_HEADER_BYTES..]).map(|it| it.id());
    if kind == FrameKind::Method && payload(&bytes) != payload(&frame[..bytes.len()]) {
        bytes = without_letters(&frame[..bytes.len()]);
    }
    bytes.push(FRAME_END);
    Raw { bytes }
}

/// A method's frame with its lengths and flags as they are, and an `x` for each letter and digit.
fn without_letters(frame: &[u8]) -> Vec<u8> {
    let (kept, rest) = frame.split_at(frame.len().min(FRAME_HEADER_BYTES + KEPT_METHOD_BYTES));
    let blank = |&byte: &u8| match byte {
        _ if byte.is_ascii_graphic() => b'x',
        0x80.. => 0xff,
        _ => byte,
    };
    kept.iter().copied().chain(rest.iter().map(blank)).collect()
}
