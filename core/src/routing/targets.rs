//! The destinations bound under one key.

use alloc::collections::BTreeMap;

use crate::steps;

/// Counts the bindings of each destination: they may share a key and differ in their arguments.
#[derive(Debug)]
pub(super) struct Targets<D>(BTreeMap<D, usize>);

impl<D> Default for Targets<D> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<D: Ord + Copy> Targets<D> {
    pub fn insert(&mut self, destination: D) {
        *self.0.entry(destination).or_default() += 1;
    }

    pub fn remove(&mut self, destination: D) {
        let count = self.0.get_mut(&destination).expect("only a bound destination is unbound");
        *count -= 1;
        if *count == 0 {
            self.0.remove(&destination);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = D> {
        self.0.keys().copied().inspect(|_| steps::count(1))
    }
}
