//! A set of numbers that arrive from 0 up, roughly in order.

use std::collections::VecDeque;

/// Takes memory only for the stretch between the first gap and the highest member.
#[derive(Debug, Default, Clone)]
pub(super) struct SequenceSet {
    first_missing: u64,
    /// Whether each number from `first_missing` up is a member. It ends with one that is.
    ahead: VecDeque<bool>,
    len: u64,
}

impl SequenceSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The lowest missing number, if a higher one is a member.
    pub fn gap(&self) -> Option<u64> {
        (!self.ahead.is_empty()).then_some(self.first_missing)
    }

    /// Returns whether `number` is new.
    #[inline]
    pub fn insert(&mut self, number: u64) -> bool {
        match number.checked_sub(self.first_missing) {
            None => return false,
            Some(0) if self.ahead.is_empty() => {
                self.first_missing += 1;
                self.len += 1;
            }
            Some(0) => self.insert_through(number, drop),
            Some(distance) => {
                let at = distance as usize;
                self.ahead.resize(self.ahead.len().max(at + 1), false);
                if std::mem::replace(&mut self.ahead[at], true) {
                    return false;
                }
                self.len += 1;
            }
        }
        true
    }

    /// Inserts `last` and every number below it, and shows `on_new` those that were missing.
    #[inline]
    pub fn insert_through(&mut self, last: u64, mut on_new: impl FnMut(u64)) {
        while self.first_missing <= last || self.ahead.front() == Some(&true) {
            if self.ahead.pop_front() != Some(true) {
                on_new(self.first_missing);
                self.len += 1;
            }
            self.first_missing += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_an_ordinary_set(
            steps in prop::collection::vec((0..30u64, prop::bool::weighted(0.05)), 0..80),
        ) {
            let (mut set, mut model) = (SequenceSet::default(), BTreeSet::new());
            for (number, through) in steps {
                if through {
                    let mut new = Vec::new();
                    set.insert_through(number, |it| new.push(it));
                    prop_assert_eq!(new, (0..=number).filter(|&it| model.insert(it)).collect::<Vec<_>>());
                } else {
                    prop_assert_eq!(set.insert(number), model.insert(number));
                }
                let end = model.last().copied().unwrap_or(0);
                prop_assert_eq!(set.gap(), (0..end).find(|number| !model.contains(number)));
                prop_assert_eq!(set.len(), model.len() as u64);
            }
        }
    }
}
