//! AMQP 0-9-1 on the wire, in both directions.
//!
//! Decoding borrows from the input and never allocates. Encoding appends to a `Vec<u8>`.
//! The simulator, the fuzzers and the load generator share this module with the broker; it is
//! not part of the stable interface.

mod content;
mod field;
mod frame;
mod method;
mod properties;
mod show;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use content::write_body;
pub use content::{ContentHeader, write_content};
pub use field::{DecodeError, LongBytes, MAX_TABLE_DEPTH};
pub(crate) use field::{Field, Reader};
pub use frame::{
    FRAME_END, FRAME_OVERHEAD_BYTES, Frame, FrameError, FrameKind, PROTOCOL_HEADER, write_frame,
    write_heartbeat,
};
pub(crate) use frame::{FRAME_HEADER_BYTES, write_frame_header};
pub use method::*;
pub use properties::Properties;
pub use table::{Array, OwnedArray, OwnedTable, Table, Value};

/// The capability by which a broker's link says that it is one.
pub const LINK_CAPABILITY: &str = "leveret.link";
