//! Writing entries as CBOR.

use core::convert::Infallible;
use core::fmt;

use minicbor::encode::Write;
use serde::Serialize;

use crate::{Input, Now};

/// Writes as `Entry::Input` does, without a copy of the input.
#[derive(Serialize)]
pub(super) enum InputEntry<'a> {
    Input { now: Now, input: &'a Input<'a> },
}

pub(super) fn encode(value: &impl Serialize, payload: &mut impl Write<Error = Infallible>) {
    value.serialize(&mut minicbor_serde::Serializer::new(payload)).expect("memory takes anything");
}

/// The size of an entry, unless that is over `max_bytes`.
pub(super) fn encoded_bytes(entry: &impl Serialize, max_bytes: usize) -> Option<usize> {
    struct Room(usize);

    impl Write for Room {
        type Error = fmt::Error;

        fn write_all(&mut self, bytes: &[u8]) -> fmt::Result {
            self.0 = self.0.checked_sub(bytes.len()).ok_or(fmt::Error)?;
            Ok(())
        }
    }

    let mut room = Room(max_bytes);
    entry.serialize(&mut minicbor_serde::Serializer::new(&mut room)).ok()?;
    Some(max_bytes - room.0)
}
