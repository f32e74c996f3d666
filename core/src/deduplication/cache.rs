//! The keys of one queue or exchange, in the order in which they came.
//!
//! They are in trees, which unlike hash tables never move all their entries at once, and give memory back
//! as they shrink. The index compares hashes, so that a search touches only the key that it finds.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use core::hash::BuildHasher;
use core::ops::Range;

use super::Key;
use crate::hash::HashSeed;
use crate::memory::{Charge, Meter};
use crate::store::NEVER;

/// What a key takes besides its bytes: its allocation, and its entries in trees that are half empty.
const OVERHEAD_BYTES: usize = 200;

#[derive(Debug)]
pub(super) struct Entry {
    pub bytes: Box<[u8]>,
    pub expires_ms: u64,
    /// It is in the journal, as its message is.
    pub is_stored: bool,
}

#[derive(Debug)]
pub(super) struct Cache {
    /// By serial number.
    entries: BTreeMap<u64, Entry>,
    /// The hash and the serial number of each.
    index: BTreeSet<(u64, u64)>,
    seed: HashSeed,
    /// Those that expire before an older one. Any other is the oldest by then.
    early: BTreeSet<(u64, u64)>,
    latest_expiry_ms: u64,
    next_serial: u64,
    size_bytes: usize,
    charge: Charge,
}

impl Cache {
    pub fn new(meter: &Meter, seed: &HashSeed) -> Self {
        Self {
            entries: BTreeMap::new(),
            index: BTreeSet::new(),
            seed: seed.clone(),
            early: BTreeSet::new(),
            latest_expiry_ms: 0,
            next_serial: 0,
            size_bytes: 0,
            charge: meter.charge(0),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The serial numbers of all keys that it has had.
    pub fn serials(&self) -> Range<u64> {
        0..self.next_serial
    }

    pub fn first_in(&self, serials: Range<u64>) -> Option<(u64, &Entry)> {
        self.entries.range(serials).next().map(|(&serial, entry)| (serial, entry))
    }

    pub fn contains(&self, key: &[u8], now_ms: u64) -> bool {
        self.find(key).is_some_and(|serial| self.entries[&serial].expires_ms > now_ms)
    }

    fn find(&self, key: &[u8]) -> Option<u64> {
        let hash = self.seed.hash_one(key);
        let alike = self.index.range((hash, 0)..).take_while(|it| it.0 == hash);
        alike.map(|it| it.1).find(|serial| *self.entries[serial].bytes == *key)
    }

    /// Takes the place of the same key, if that has expired and is still there.
    pub fn insert(&mut self, Key { bytes, expires_ms, .. }: Key, is_stored: bool) {
        let serial = self.next_serial;
        self.next_serial += 1;
        self.resize(self.size_bytes + OVERHEAD_BYTES + bytes.len());
        if let Some(old) = self.find(&bytes) {
            self.remove(old);
        }
        self.index.insert((self.seed.hash_one(&*bytes), serial));
        if expires_ms < self.latest_expiry_ms {
            self.early.insert((expires_ms, serial));
        }
        self.latest_expiry_ms = self.latest_expiry_ms.max(expires_ms);
        self.entries.insert(serial, Entry { bytes, expires_ms, is_stored });
    }

    pub fn remove_oldest(&mut self) -> Option<(u64, Entry)> {
        let (&serial, _) = self.entries.first_key_value()?;
        Some((serial, self.remove(serial)))
    }

    /// Removes one key that has expired, and says whether there was any.
    pub fn remove_expired(&mut self, now_ms: u64) -> bool {
        let next = self.next_to_expire().filter(|&(ms, _)| ms <= now_ms);
        next.map(|(_, serial)| self.remove(serial)).is_some()
    }

    pub fn next_expiry_ms(&self) -> u64 {
        self.next_to_expire().map_or(NEVER, |(ms, _)| ms)
    }

    fn next_to_expire(&self) -> Option<(u64, u64)> {
        let oldest = self.entries.first_key_value().map(|(&serial, it)| (it.expires_ms, serial));
        oldest.into_iter().chain(self.early.first().copied()).min()
    }

    fn remove(&mut self, serial: u64) -> Entry {
        let entry = self.entries.remove(&serial).expect("each key has an entry");
        self.index.remove(&(self.seed.hash_one(&*entry.bytes), serial));
        self.early.remove(&(entry.expires_ms, serial));
        self.resize(self.size_bytes - OVERHEAD_BYTES - entry.bytes.len());
        entry
    }

    fn resize(&mut self, size_bytes: usize) {
        self.size_bytes = size_bytes;
        self.charge.set(size_bytes);
    }
}
