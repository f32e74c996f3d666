//! Logging the methods that a chosen connection receives and sends.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::state::ConnectionState;
use crate::actions::Actions;
use crate::host::Event;
use crate::wire::{Frame, FrameKind, Method};

/// Follows the output as it is written, so that it sees every frame, whoever made it.
#[derive(Debug)]
pub(super) struct MethodLog {
    /// What is left to pass over: of a frame without a method, or of the output from before the start.
    skip_bytes: usize,
    /// The part of a frame that has been written.
    partial: Vec<u8>,
}

impl MethodLog {
    /// `unwritten_bytes` of output wait already. They end with a frame.
    pub fn new(unwritten_bytes: usize) -> Self {
        Self { skip_bytes: unwritten_bytes, partial: Vec::new() }
    }

    /// Call it before the first `count` bytes leave the output.
    #[cold]
    pub fn note_written(&mut self, mut count: usize, state: &ConnectionState, to: &mut Actions) {
        for slice in state.output.slices() {
            let mut bytes = &slice[..count.min(slice.len())];
            count -= bytes.len();
            while !bytes.is_empty() {
                bytes = &bytes[self.take(bytes, state, to)..];
            }
            if count == 0 {
                return;
            }
        }
    }

    /// Returns how many of `bytes` it has used.
    fn take(&mut self, bytes: &[u8], state: &ConnectionState, to: &mut Actions) -> usize {
        if self.skip_bytes > 0 {
            let used = self.skip_bytes.min(bytes.len());
            self.skip_bytes -= used;
            return used;
        }
        let missing_bytes = Frame::bytes_wanted(&self.partial) - self.partial.len();
        let used = missing_bytes.min(bytes.len());
        self.partial.extend_from_slice(&bytes[..used]);
        if let Ok(Some(frame)) = Frame::parse(&self.partial, usize::MAX) {
            log(frame, true, state, to);
            self.partial = Vec::new();
        } else if used == missing_bytes && self.partial[0] != FrameKind::Method as u8 {
            self.skip_bytes = Frame::bytes_wanted(&self.partial) - self.partial.len();
            self.partial = Vec::new();
        }
        used
    }
}

/// A method shows the length of a password, and never its text.
#[cold]
pub(super) fn log(frame: Frame, is_sent: bool, state: &ConnectionState, to: &mut Actions) {
    if let (FrameKind::Method, Ok(method)) = (frame.kind, Method::decode(frame.payload)) {
        let (connection, peer, channel) = (state.id, state.login.peer, frame.channel);
        to.log(Event::Method { connection, peer, channel, is_sent, text: method.to_string() });
    }
}
