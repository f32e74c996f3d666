//! Messages as JSON.
//!
//! RabbitMQ's form is the [`nearest`] JSON, which loses the widths of numbers, the order of headers and
//! all bytes that are not UTF-8. The exact form loses nothing, and is plain JSON wherever it can be.

mod line;
pub(crate) mod nearest;
pub(crate) mod obstacle;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use self::line::{Encoding, Line, Payload, read_line, write_line};
pub(crate) use self::read::{deserialize_table, deserialize_text};
pub(crate) use self::write::{ExactProperties, ExactTable, ExactText};
