//! Overwrites passwords in recorded client bytes, wherever the reads split them. The same pass
//! finds the message bodies that a flight recorder leaves out.
//!
//! Where a password starts follows from the bytes before it, so nothing is held back, and a login
//! that the core refuses to read is blanked like any other. The core never looks at a password, so
//! a replay goes the same way without it.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use super::mqtt_stream::{MqttStream, Run};
use super::shortened::KEPT_BODY_BYTES;
use crate::wire::{FRAME_HEADER_BYTES, FRAME_OVERHEAD_BYTES, FrameKind, PROTOCOL_HEADER};
use crate::{Action, Config, ConnectionId, Input};

const BLANK: u8 = b'*';
/// The start of a frame with a method on channel 0.
const CONNECTION_METHOD: [u8; 3] = [1, 0, 0];

#[derive(Debug)]
pub(super) struct Passwords {
    streams: BTreeMap<ConnectionId, Stream>,
    mqtt_streams: BTreeMap<ConnectionId, MqttStream>,
    max_frame_bytes: usize,
}

/// That of an AMQP peer.
#[derive(Debug, Default)]
struct Stream {
    stage: Stage,
    /// The bytes so far of the protocol header, of a frame's header, or of a frame on channel 0.
    seen: Vec<u8>,
    /// What is left of any other frame.
    skip_bytes: usize,
    /// How much at the end of that frame's payload may be left out.
    spare_bytes: usize,
}

#[derive(Debug, Default, PartialEq)]
enum Stage {
    #[default]
    ProtocolHeader,
    Frames,
    /// The core reads no more of this stream, which may be HTTP with a password of its own.
    NotAmqp,
}

impl Passwords {
    pub fn new(config: &Config) -> Self {
        let max_frame_bytes = config.frame_max_bytes.max(config.login_frame_max_bytes) as usize;
        let (streams, mqtt_streams) = Default::default();
        Self { streams, mqtt_streams, max_frame_bytes: max_frame_bytes.max(4096) }
    }

    /// Returns the bytes of an [`Input::Received`] with their passwords blanked, if they have any.
    /// Shows `on_body` each part of them that may be left out.
    pub fn note_input(
        &mut self,
        input: &Input,
        on_body: impl FnMut(Range<usize>),
    ) -> Option<Vec<u8>> {
        match *input {
            Input::Received { connection, bytes } => {
                return if let Some(stream) = self.streams.get_mut(&connection) {
                    stream.blank(bytes, self.max_frame_bytes, on_body)
                } else if let Some(stream) = self.mqtt_streams.get_mut(&connection) {
                    blank_mqtt(stream, bytes, on_body)
                } else {
                    Some(vec![BLANK; bytes.len()])
                };
            }
            Input::Opened { connection, .. } => {
                self.streams.insert(connection, Stream::default());
            }
            Input::MqttOpened { connection, .. } => {
                self.mqtt_streams.insert(connection, MqttStream::default());
            }
            Input::Connected { connection, .. } => {
                self.streams
                    .insert(connection, Stream { stage: Stage::Frames, ..Stream::default() });
            }
            Input::Lost { connection } => self.forget(connection),
            _ => {}
        }
        None
    }

    pub fn note_action(&mut self, action: &Action) {
        if let Action::Close(connection) = action {
            self.forget(*connection);
        }
    }

    fn forget(&mut self, connection: ConnectionId) {
        self.streams.remove(&connection);
        self.mqtt_streams.remove(&connection);
    }
}

/// A copy of `bytes` without their secrets, if they have any.
fn blank_mqtt(
    stream: &mut MqttStream,
    bytes: &[u8],
    mut on_body: impl FnMut(Range<usize>),
) -> Option<Vec<u8>> {
    let mut copy = None;
    stream.scan(bytes, |run, range| match run {
        Run::Secret => copy.get_or_insert_with(|| bytes.to_vec())[range].fill(BLANK),
        Run::Spare => on_body(range),
        Run::Plain => {}
    });
    copy
}

/// For bytes from the middle of a connection, which start at a frame.
pub(super) fn blank_frames(bytes: &mut Vec<u8>, max_frame_bytes: usize) {
    let mut stream = Stream { stage: Stage::Frames, ..Stream::default() };
    if let Some(blanked) = stream.blank(bytes, max_frame_bytes, drop) {
        *bytes = blanked;
    }
}

impl Stream {
    /// A copy of `bytes` without their secrets, if they have any.
    fn blank(
        &mut self,
        bytes: &[u8],
        max_frame_bytes: usize,
        mut on_body: impl FnMut(Range<usize>),
    ) -> Option<Vec<u8>> {
        let (mut copy, mut offset) = (None, 0);
        while offset < bytes.len() {
            if self.skip_bytes > 0 {
                let payload_bytes = self.skip_bytes - 1;
                let start = offset.saturating_add(payload_bytes.saturating_sub(self.spare_bytes));
                let end = offset.saturating_add(payload_bytes).min(bytes.len());
                if start < end {
                    on_body(start..end);
                }
                let skipped = self.skip_bytes.min(bytes.len() - offset);
                (self.skip_bytes, offset) = (self.skip_bytes - skipped, offset + skipped);
                continue;
            }
            let mut secret = 0..0;
            let used = self.step(&bytes[offset..], max_frame_bytes, &mut secret);
            if !secret.is_empty() {
                copy.get_or_insert_with(|| bytes.to_vec())[offset..][secret].fill(BLANK);
            }
            offset += used;
        }
        copy
    }

    /// Passes over a frame of this kind and size, but for what has been seen of it.
    fn skip(&mut self, kind: u8, size_bytes: usize) {
        self.skip_bytes = size_bytes - self.seen.len();
        self.spare_bytes = match kind == FrameKind::Body as u8 {
            true => size_bytes.saturating_sub(FRAME_OVERHEAD_BYTES + KEPT_BODY_BYTES),
            false => 0,
        };
        self.seen.clear();
    }

    /// Deals with the start of `bytes`, and returns how much that was. It sets `found` to the part
    /// of that which is secret.
    fn step(&mut self, bytes: &[u8], max_frame_bytes: usize, found: &mut Range<usize>) -> usize {
        match self.stage {
            Stage::NotAmqp => {
                *found = 0..bytes.len();
                bytes.len()
            }
            Stage::ProtocolHeader => {
                let used = self.buffer(bytes, PROTOCOL_HEADER.len());
                if self.seen.len() == PROTOCOL_HEADER.len() {
                    let is_amqp = matches!(
                        self.seen[..],
                        [b'A', b'M', b'Q', b'P', 0, 0, 9, 1] | [b'A', b'M', b'Q', b'P', 1, 1, 0, 9]
                    );
                    self.stage = if is_amqp { Stage::Frames } else { Stage::NotAmqp };
                    self.seen.clear();
                }
                used
            }
            Stage::Frames => self.step_in_frame(bytes, max_frame_bytes, found),
        }
    }

    fn step_in_frame(
        &mut self,
        bytes: &[u8],
        max_frame_bytes: usize,
        found: &mut Range<usize>,
    ) -> usize {
        // Nearly always, a header comes in one piece and is not of interest.
        if self.seen.is_empty()
            && !bytes.starts_with(&CONNECTION_METHOD)
            && let Some(size_bytes) = frame_bytes(bytes)
        {
            self.skip(bytes[0], size_bytes);
            return 0;
        }
        let Some(size_bytes) = frame_bytes(&self.seen) else {
            return self.buffer(bytes, FRAME_HEADER_BYTES);
        };
        if !self.seen.starts_with(&CONNECTION_METHOD) {
            self.skip(self.seen[0], size_bytes);
            return 0;
        } else if size_bytes > max_frame_bytes + FRAME_OVERHEAD_BYTES {
            // The core refuses it by its size alone.
            self.stage = Stage::NotAmqp;
            return 0;
        }
        let offset = self.seen.len();
        let used = self.buffer(bytes, size_bytes);
        if let Some(secret) = secret_in(&self.seen) {
            let end = secret.end.min(size_bytes - 1);
            let within = |at: usize| at.saturating_sub(offset).min(used);
            *found = within(secret.start.min(end))..within(end);
        }
        if self.seen.len() == size_bytes {
            self.seen = Vec::new();
        }
        used
    }

    fn buffer(&mut self, bytes: &[u8], wanted_bytes: usize) -> usize {
        let used = (wanted_bytes - self.seen.len()).min(bytes.len());
        self.seen.extend_from_slice(&bytes[..used]);
        used
    }
}

fn frame_bytes(frame: &[u8]) -> Option<usize> {
    let payload = long_string(frame, CONNECTION_METHOD.len())?;
    Some(payload.end.saturating_add(1))
}

/// Where the bytes lie whose length is at `at`. They need not have come yet.
fn long_string(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let len = u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?);
    Some(at + 4..(at + 4).saturating_add(len as usize))
}

/// Where the secret lies in a frame on channel 0, as soon as enough has come to tell.
fn secret_in(frame: &[u8]) -> Option<Range<usize>> {
    const START_OK: [u8; 4] = [0, 10, 0, 11];
    const SECURE_OK: [u8; 4] = [0, 10, 0, 21];
    const UPDATE_SECRET: [u8; 4] = [0, 10, 0, 70];
    const AMQPLAIN_KEY: &[u8] = b"\x08PASSWORD";

    let first_field = long_string(frame, FRAME_HEADER_BYTES + 4)?;
    match *frame[FRAME_HEADER_BYTES..].first_chunk()? {
        SECURE_OK | UPDATE_SECRET => return Some(first_field),
        START_OK => {}
        _ => return None,
    }
    let mechanism =
        first_field.end + 1..first_field.end + 1 + usize::from(*frame.get(first_field.end)?);
    let response = long_string(frame, mechanism.end)?;
    let so_far = &frame[response.start..response.end.min(frame.len())];
    match &frame[mechanism] {
        b"PLAIN" => {
            let (second_nul, _) =
                so_far.iter().enumerate().filter(|(_, byte)| **byte == 0).nth(1)?;
            Some(response.start + second_nul + 1..response.end)
        }
        b"AMQPLAIN" => {
            let key = so_far.windows(AMQPLAIN_KEY.len()).position(|it| it == AMQPLAIN_KEY)?;
            let value = response.start + key + AMQPLAIN_KEY.len();
            match *frame.get(value)? {
                b'S' => long_string(frame, value + 1),
                _ => Some(value + 1..response.end),
            }
        }
        b"EXTERNAL" => None,
        _ => Some(response),
    }
}
