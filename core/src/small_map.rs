//! A sorted map that needs no allocation for a single entry.
//!
//! Most queues have one consumer and one binding, and most MQTT clients one subscription. A B-tree
//! would give each of those a node with room for eleven.

use alloc::collections::BTreeMap;
use core::borrow::Borrow;
use core::mem;
use core::ops::{Bound, RangeBounds};

#[derive(Debug)]
pub(crate) enum SmallMap<K, V> {
    Inline(Option<(K, V)>),
    /// From the second entry on, until it is empty again.
    Tree(BTreeMap<K, V>),
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self::Inline(None)
    }
}

impl<K: Ord, V> SmallMap<K, V> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Inline(entry) => entry.iter().len(),
            Self::Tree(tree) => tree.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn first(&self) -> Option<(&K, &V)> {
        match self {
            Self::Inline(entry) => entry.as_ref().map(|(key, value)| (key, value)),
            Self::Tree(tree) => tree.first_key_value(),
        }
    }

    #[inline]
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Inline(entry) => entry.as_ref().filter(|it| it.0.borrow() == key).map(|it| &it.1),
            Self::Tree(tree) => tree.get(key),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.from::<K>(Bound::Unbounded)
    }

    /// The entries from `start` on.
    #[inline]
    pub fn from<'a, Q: Ord + ?Sized>(
        &'a self,
        start: Bound<&Q>,
    ) -> impl Iterator<Item = (&'a K, &'a V)> + Clone + use<'a, K, V, Q>
    where
        K: Borrow<Q>,
    {
        let range = (start, Bound::Unbounded);
        let (inline, rest) = match self {
            Self::Inline(_) => {
                let is_in_range = |key: &K| RangeBounds::<Q>::contains(&range, key.borrow());
                (self.first().filter(|it| is_in_range(it.0)), Default::default())
            }
            Self::Tree(tree) => (None, tree.range::<Q, _>(range)),
        };
        inline.into_iter().chain(rest)
    }

    /// Returns the value that the key had.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        match self {
            Self::Tree(tree) => tree.insert(key, value),
            Self::Inline(Some(it)) if it.0 == key => Some(mem::replace(&mut it.1, value)),
            Self::Inline(entry) => {
                if let Some(other) = entry.replace((key, value)) {
                    *self = Self::Tree(entry.take().into_iter().chain([other]).collect());
                }
                None
            }
        }
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let value = match self {
            Self::Inline(entry) => entry.take_if(|it| it.0.borrow() == key).map(|it| it.1),
            Self::Tree(tree) => tree.remove(key),
        };
        if self.is_empty() {
            *self = Self::default();
        }
        value
    }

    /// It keeps its tree, since a caller that rotates entries puts this one back.
    #[inline]
    pub fn pop_first(&mut self) -> Option<(K, V)> {
        match self {
            Self::Inline(entry) => entry.take(),
            Self::Tree(tree) => tree.pop_first(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn it_does_what_a_b_tree_does(steps in prop::collection::vec((0..3, 0..3u8), 0..30)) {
            let (mut map, mut tree) = (SmallMap::default(), BTreeMap::new());
            for (value, (step, key)) in steps.into_iter().enumerate() {
                match step {
                    0 => prop_assert_eq!(map.insert(key, value), tree.insert(key, value)),
                    1 => prop_assert_eq!(map.remove(&key), tree.remove(&key)),
                    _ => prop_assert_eq!(map.pop_first(), tree.pop_first()),
                }
                prop_assert_eq!((map.len(), map.first()), (tree.len(), tree.first_key_value()));
                prop_assert_eq!(map.get(&1), tree.get(&1));
                prop_assert!(map.iter().eq(&tree));
                prop_assert!(map.from(Bound::Excluded(&key)).eq(tree.range(key + 1..)));
            }
        }
    }
}
