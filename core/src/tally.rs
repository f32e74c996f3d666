//! Counting messages.

use core::ops::{AddAssign, SubAssign};

/// A number of messages, and the size of their bodies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_sub(other.count),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        (self.count, self.bytes) = (self.count + other.count, self.bytes + other.bytes);
    }
}

impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        (self.count, self.bytes) = (self.count - other.count, self.bytes - other.bytes);
    }
}

/// Some messages, and those of them that would survive a restart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub all: Tally,
    pub persistent: Tally,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.all += other.all;
        self.persistent += other.persistent;
    }
}
