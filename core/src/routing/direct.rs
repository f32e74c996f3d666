//! The direct exchange: the routing key equals the binding key.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::targets::Targets;
use crate::hash::{self, HashMap, HashSeed};

#[derive(Debug)]
pub(super) struct Direct<D>(HashMap<Box<[u8]>, Targets<D>>);

impl<D: Ord + Copy> Direct<D> {
    pub fn new(seed: &HashSeed) -> Self {
        Self(HashMap::with_hasher(seed.clone()))
    }

    pub fn insert(&mut self, key: &[u8], destination: D) {
        self.0.entry(key.into()).or_default().insert(destination);
    }

    pub fn remove(&mut self, key: &[u8], destination: D) {
        let targets = self.0.get_mut(key).expect("only a bound key is unbound");
        targets.remove(destination);
        if targets.is_empty() {
            self.0.remove(key);
            hash::shrink(&mut self.0);
        }
    }

    pub fn route(&self, key: &[u8], found: &mut Vec<D>) {
        if let Some(targets) = self.0.get(key) {
            found.extend(targets.iter());
        }
    }
}
