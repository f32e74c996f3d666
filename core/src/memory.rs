//! The count of bytes that the broker holds.

use alloc::rc::Rc;
use core::cell::Cell;

/// The sum of some live charges.
#[derive(Debug, Clone, Default)]
pub(crate) struct Meter(Rc<Tally>);

#[derive(Debug, Default)]
struct Tally {
    bytes: Cell<usize>,
    whole: Option<Meter>,
}

impl Meter {
    /// A meter whose charges count on this one too.
    pub fn part(&self) -> Self {
        Self(Rc::new(Tally { bytes: Cell::new(0), whole: Some(self.clone()) }))
    }

    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.0.bytes.get()
    }

    #[inline]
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
        let mut next = (bytes != self.bytes).then_some(&self.meter);
        while let Some(Meter(tally)) = next {
            tally.bytes.update(|used| used - self.bytes + bytes);
            next = tally.whole.as_ref();
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}
