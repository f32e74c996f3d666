//! Hash tables keyed from the broker's seed, so that peers cannot predict collisions and a run
//! still repeats. No output may depend on their order.

pub(crate) type HashSeed = foldhash::fast::FixedState;
pub(crate) type HashMap<K, V> = hashbrown::HashMap<K, V, HashSeed>;

/// Gives memory back once a table is mostly empty. Call it after a removal.
pub(crate) fn shrink<K: Eq + core::hash::Hash, V>(map: &mut HashMap<K, V>) {
    if map.len() * 8 < map.capacity() {
        map.shrink_to(map.len() * 2);
    }
}
