//! The count of bytes that the broker holds.

use alloc::rc::Rc;
use core::cell::Cell;

/// The sum of all live charges.
#[derive(Debug, Clone, Default)]
pub(crate) struct Meter(Rc<Cell<usize>>);

impl Meter {
    pub fn used_bytes(&self) -> usize {
        self.0.get()
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { meter: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

/// Bytes that count for as long as this value lives. It sits beside the buffer that it stands
/// for, so no path can drop the buffer and forget the count.
#[derive(Debug)]
pub(crate) struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Charge {
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        self.meter.0.update(|used| used - self.bytes + bytes);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
