//! The count of bytes that the broker holds.

use alloc::rc::Rc;
use core::cell::Cell;

/// The sum of some live charges.
#[derive(Debug, Clone, Default)]
pub(crate) struct Meter(Rc<Counter>);

#[derive(Debug, Default)]
struct Counter {
    bytes: Cell<usize>,
    parent: Option<Meter>,
}

impl Meter {
    /// A child meter, whose charges count on this one too.
    pub fn part(&self) -> Self {
        Self(Rc::new(Counter { bytes: Cell::new(0), parent: Some(self.clone()) }))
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

/// The number of some live values, each of which holds a [`Counted`].
#[derive(Debug, Clone, Default)]
pub(crate) struct Count(Rc<Cell<usize>>);

impl Count {
    #[inline]
    pub fn get(&self) -> usize {
        self.0.get()
    }

    #[inline]
    pub fn add_one(&self) -> Counted {
        self.0.update(|it| it + 1);
        Counted(self.clone())
    }
}

#[derive(Debug)]
pub(crate) struct Counted(Count);

impl Drop for Counted {
    #[inline]
    fn drop(&mut self) {
        (self.0).0.update(|it| it - 1);
    }
}

/// Bytes that count for as long as this value lives. It is stored with the buffer that it
/// counts, so that both are dropped together.
#[derive(Debug)]
pub(crate) struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Charge {
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        let mut next = (bytes != self.bytes).then_some(&self.meter);
        while let Some(Meter(counter)) = next {
            counter.bytes.update(|used| used - self.bytes + bytes);
            next = counter.parent.as_ref();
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
