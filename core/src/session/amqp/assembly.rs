//! A published message, put together as its frames arrive.

use super::reply_to::PSEUDO_QUEUE;
use super::state::ConnectionState;
use crate::engine::{check_properties, check_size};
use crate::exception::{Exception, ReplyCode, Result, raise};
use crate::host::Config;
use crate::memory::Charge;
use crate::message::Draft;
use crate::wire::{BasicPublish, ContentHeader, DecodeError, Frame, FrameKind, Properties};

#[derive(Debug)]
pub(super) struct Assembly {
    pub draft: Draft,
    pub mandatory: bool,
    pub reservation: Charge,
    /// The body still to come, once the header has told.
    missing_bytes: Option<usize>,
}

impl Assembly {
    /// `draft` is a buffer to reuse.
    #[inline]
    pub fn new(publish: BasicPublish, mut draft: Draft, state: &ConnectionState) -> Self {
        draft.start(publish.exchange, publish.routing_key);
        let reservation = state.reserved.charge(0);
        Self { draft, mandatory: publish.mandatory, reservation, missing_bytes: None }
    }

    pub fn has_header(&self) -> bool {
        self.missing_bytes.is_some()
    }

    /// Says whether the message is complete. `reply_address` is the channel's for direct reply-to.
    #[inline]
    pub fn add(
        &mut self,
        frame: Frame,
        reply_address: Option<&str>,
        state: &ConnectionState,
        config: &Config,
    ) -> Result<bool> {
        let missing_bytes = match (self.missing_bytes, frame.kind) {
            (None, FrameKind::Header) => {
                let header = ContentHeader::decode(frame.payload).map_err(malformed)?;
                let body_bytes =
                    accept_header(header, &mut self.draft, reply_address, state, config)?;
                self.reservation.set(frame.payload.len() + body_bytes);
                body_bytes
            }
            (Some(missing_bytes), FrameKind::Body) => {
                let Some(rest_bytes) = missing_bytes.checked_sub(frame.payload.len()) else {
                    raise!(FrameError, "the body is longer than its content header says");
                };
                self.draft.extend_body(frame.payload);
                rest_bytes
            }
            (None, _) => raise!(
                UnexpectedFrame,
                "expected content header for class 60, got non content header frame instead"
            ),
            (Some(_), _) => {
                raise!(UnexpectedFrame, "expected content body, got non content body frame instead")
            }
        };
        self.missing_bytes = Some(missing_bytes);
        Ok(missing_bytes == 0)
    }
}

#[cold]
fn malformed(error: DecodeError) -> Exception {
    ReplyCode::FrameError.because(format_args!("cannot decode properties: {error}"))
}

/// Checks a content header and adds it to `draft`. Returns the size of the body.
#[inline(always)]
pub(super) fn accept_header(
    header: ContentHeader,
    draft: &mut Draft,
    reply_address: Option<&str>,
    state: &ConnectionState,
    config: &Config,
) -> Result<usize> {
    if header.class != ContentHeader::BASIC_CLASS {
        let class = header.class;
        raise!(
            UnexpectedFrame,
            "expected content header for class 60, got one for class {class} instead"
        );
    }
    let properties = Properties::decode(header.properties).map_err(malformed)?;
    check_size(header.body_bytes, state.reserved.used_bytes(), config)?;
    check_properties(&state.principal, &properties)?;
    if properties.reply_to == Some(PSEUDO_QUEUE.as_bytes()) {
        let Some(address) = reply_address else {
            raise!(PreconditionFailed, "fast reply consumer does not exist")
        };
        let properties = Properties { reply_to: Some(address.as_bytes()), ..properties };
        draft.set_properties(&properties, &properties.encode(), header.body_bytes as usize);
    } else {
        draft.set_properties(&properties, header.properties, header.body_bytes as usize);
    }
    draft.check_routing_headers()?;
    Ok(header.body_bytes as usize)
}
