//! Decoding a method, with the exception that a malformed one raises.

use crate::exception::{ReplyCode, Result};
use crate::wire::{DecodeError, Method, MethodId};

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
