//! Formatting the fields of methods, for traces.

use core::fmt::{Formatter, Result};

use super::{LongBytes, Table};

/// A field of a method. It shows as ` name=value`, or not at all if it is empty, zero or false.
pub(super) trait Show {
    fn show(&self, name: &str, f: &mut Formatter<'_>) -> Result;
}

macro_rules! show {
    ($($field:ty: |$value:ident| $worth_showing:expr => $format:literal $(, $shown:expr)?;)*) => {$(
        impl Show for $field {
            fn show(&self, name: &str, f: &mut Formatter<'_>) -> Result {
                let $value = *self;
                if $worth_showing { write!(f, concat!(" {}", $format), name $(, $shown)?) } else { Ok(()) }
            }
        }
    )*};
}

show! {
    bool: |flag| flag => "";
    u8: |number| number != 0 => "={}", number;
    u16: |number| number != 0 => "={}", number;
    u32: |number| number != 0 => "={}", number;
    u64: |number| number != 0 => "={}", number;
    &str: |text| !text.is_empty() => "={:?}", text;
    &[u8]: |bytes| !bytes.is_empty() => "={:?}", alloc::string::String::from_utf8_lossy(bytes);
    Table<'_>: |table| !table.is_empty() => "={:?}", alloc::format!("{table:?}");
    // These hold passwords, among other things.
    LongBytes<'_>: |bytes| !bytes.0.is_empty() => "=({} bytes)", bytes.0.len();
}
