//! A map from each key to a set of values, which costs nothing for a key that has none.

use alloc::collections::BTreeSet;

#[derive(Debug)]
pub(super) struct Pairs<K, V>(BTreeSet<(K, Option<V>)>);

impl<K: Ord + Copy, V: Ord + Copy> Pairs<K, V> {
    pub fn new() -> Self {
        Self(BTreeSet::new())
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.0.insert((key, Some(value)));
    }

    pub fn remove(&mut self, key: K, value: V) {
        self.0.remove(&(key, Some(value)));
    }

    pub fn all(&self, key: K) -> impl Iterator<Item = V> {
        self.0.range((key, None)..).take_while(move |pair| pair.0 == key).filter_map(|pair| pair.1)
    }
}
