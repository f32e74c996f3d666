//! Machines by their index, and sets of them.

use std::fmt;

use crate::scenario::nodes::MAX_MACHINES;

/// The name of a machine's node.
pub(crate) fn name(machine: usize) -> String {
    format!("n{}", machine + 1)
}

pub(crate) fn machine_named(name: &str) -> Option<usize> {
    name.strip_prefix('n')?.parse::<usize>().ok()?.checked_sub(1)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Set(u8);

impl Set {
    pub fn insert(&mut self, machine: usize) {
        self.0 |= 1 << machine;
    }

    pub fn without(self, machine: usize) -> Self {
        Self(self.0 & !(1 << machine))
    }

    pub fn contains(self, machine: usize) -> bool {
        self.0 & 1 << machine != 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        (0..MAX_MACHINES).filter(move |&it| self.contains(it))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn is_majority_of(self, all: Self) -> bool {
        (self.0 & all.0).count_ones() * 2 > all.0.count_ones()
    }
}

impl FromIterator<usize> for Set {
    fn from_iter<T: IntoIterator<Item = usize>>(machines: T) -> Self {
        Self(machines.into_iter().fold(0, |bits, it| bits | 1 << it))
    }
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.iter().map(name).collect::<Vec<_>>().join(", "))
    }
}
