//! The rare events that a run has reached.

use std::marker::PhantomData;

use crate::field::Word;

/// A set of up to 128 marks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marks<M>(u128, PhantomData<M>);

impl<M> Default for Marks<M> {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

impl<M: Word> Marks<M> {
    pub fn insert(&mut self, mark: M) {
        self.0 |= 1 << mark.index();
    }

    pub fn contains(self, mark: M) -> bool {
        self.0 & 1 << mark.index() != 0
    }
}
