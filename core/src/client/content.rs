//! Putting one channel's messages together from their frames.

use alloc::vec::Vec;
use core::ops::Range;

use super::error::Error;
use crate::wire::{
    BasicDeliver, ContentHeader, FRAME_END, FRAME_HEADER_BYTES, FRAME_OVERHEAD_BYTES, Method,
    MethodId,
};

/// In the frame of a `basic.deliver`, the length of the consumer tag follows the method's id.
const CONSUMER_TAG_LENGTH_AT: usize = FRAME_HEADER_BYTES + 4;

/// A method with its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    pub channel: u16,
    /// `basic.deliver`, `basic.get-ok` or `basic.return`.
    pub method: Method<'a>,
    /// For [`Properties::decode`](crate::wire::Properties::decode).
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Method,
    Header,
    Body,
}

/// The message that is arriving, or else the last one.
#[derive(Default)]
pub(super) struct Content {
    expecting: Expecting,
    /// The method frame and the header frame, and the start of the body frame if there is only one.
    head: Vec<u8>,
    method: Range<usize>,
    properties: Range<usize>,
    body_bytes: usize,
    /// A body that spans frames.
    body: Vec<u8>,
    /// The place of the delivery tag in `head`, after a `basic.deliver` with one body frame.
    tag_at: Option<usize>,
}

impl Content {
    #[inline]
    pub fn is_incomplete(&self) -> bool {
        self.expecting != Expecting::Method
    }

    pub fn memory_bytes(&self) -> usize {
        self.head.capacity() + self.body.capacity()
    }

    /// Forgets the last message, if that was large.
    pub fn shrink(&mut self, spare_bytes: usize) {
        if !self.is_incomplete() && self.memory_bytes() > spare_bytes {
            *self = Self::default();
        }
    }

    #[inline]
    pub fn begin(&mut self, method_frame: &[u8]) {
        self.head.clear();
        self.body.clear();
        self.head.extend_from_slice(method_frame);
        self.method = FRAME_HEADER_BYTES..method_frame.len() - 1;
        (self.expecting, self.tag_at) = (Expecting::Header, None);
    }

    /// Returns whether the message is whole, because it has no body.
    #[inline]
    pub fn add_header(&mut self, frame: &[u8], limit_bytes: u64) -> Result<bool, Error> {
        if self.expecting != Expecting::Header {
            return Err(Error::UnexpectedContent);
        }
        let ContentHeader { body_bytes, properties, .. } =
            ContentHeader::decode(&frame[FRAME_HEADER_BYTES..frame.len() - 1])?;
        let size = usize::try_from(body_bytes).ok().filter(|_| body_bytes <= limit_bytes);
        self.body_bytes = size.ok_or(Error::MessageTooLarge { body_bytes, limit_bytes })?;
        self.head.extend_from_slice(frame);
        let end = self.head.len() - 1;
        self.properties = end - properties.len()..end;
        self.expecting = if body_bytes == 0 { Expecting::Method } else { Expecting::Body };
        Ok(body_bytes == 0)
    }

    /// Ends the message if this frame holds all of its body, which then needs no copy.
    #[inline]
    pub fn end_with_whole_body(&mut self, frame: &[u8]) -> bool {
        let is_whole = self.expecting == Expecting::Body
            && self.body.is_empty()
            && frame.len() - FRAME_OVERHEAD_BYTES == self.body_bytes;
        if is_whole {
            self.expecting = Expecting::Method;
            self.head.extend_from_slice(&frame[..FRAME_HEADER_BYTES]);
            if MethodId::of_payload(&self.head[self.method.clone()]) == BasicDeliver::ID {
                let length = usize::from(self.head[CONSUMER_TAG_LENGTH_AT]);
                self.tag_at = Some(CONSUMER_TAG_LENGTH_AT + 1 + length);
            }
        }
        is_whole
    }

    /// Returns whether the message is whole.
    pub fn add_body(&mut self, part: &[u8]) -> Result<bool, Error> {
        if self.expecting != Expecting::Body {
            return Err(Error::UnexpectedContent);
        } else if part.len() > self.body_bytes - self.body.len() {
            return Err(Error::BodyTooLong);
        }
        self.body.extend_from_slice(part);
        if self.body.len() == self.body_bytes {
            self.expecting = Expecting::Method;
        }
        Ok(!self.is_incomplete())
    }

    /// `body` is the payload of its only body frame, if it has just one.
    #[inline]
    pub fn message<'a>(
        &'a self,
        channel: u16,
        body: Option<&'a [u8]>,
    ) -> Result<Message<'a>, Error> {
        Ok(Message {
            channel,
            method: Method::decode(&self.head[self.method.clone()])?,
            properties: &self.head[self.properties.clone()],
            body: body.unwrap_or(&self.body),
        })
    }

    /// If `bytes` start with a delivery that is like the last but for its tag and its body, returns
    /// those, and its size on the wire.
    #[inline]
    pub fn match_delivery<'a>(&self, bytes: &'a [u8]) -> Option<((u64, &'a [u8]), usize)> {
        let (head, rest) = bytes.split_at_checked(self.head.len())?;
        let (body, rest) = rest.split_at_checked(self.body_bytes)?;
        let (before, after) = head.split_at_checked(self.tag_at?)?;
        let (&tag, after) = after.split_first_chunk()?;
        let is_similar = rest.first() == Some(&FRAME_END)
            && self.head.starts_with(before)
            && self.head.ends_with(after);
        is_similar.then(|| ((u64::from_be_bytes(tag), body), head.len() + body.len() + 1))
    }
}
