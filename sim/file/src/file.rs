//! One virtual file: what the page cache shows, what the medium holds, and which bytes read back
//! wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rand::{Rng, RngExt};
use rand_chacha::ChaCha8Rng;

#[derive(Debug, Default)]
pub struct File {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// The writes that the next sync will carry to the medium.
    dirty: Vec<Range<usize>>,
    /// The length that the next sync will cut the medium's copy to.
    cut: Option<usize>,
    /// The writes that a sync has carried there.
    synced: Vec<Range<usize>>,
    /// The writes that an error cut short.
    short_writes: Vec<Range<usize>>,
    /// The bytes that read back wrong. The two copies above stay as they should have been.
    corrupt_bytes: BTreeMap<usize, u8>,
    /// Those among them that fail a read, and are zeros in what it brings.
    unreadable: BTreeSet<usize>,
    /// Where each part of a write began.
    pub part_starts: BTreeSet<usize>,
}

impl File {
    pub fn len(&self) -> usize {
        self.cached.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cached.is_empty()
    }

    /// What a power cut is sure to leave, damage aside.
    pub fn durable(&self) -> &[u8] {
        &self.durable[..self.durable.len().min(self.cut.unwrap_or(usize::MAX))]
    }

    /// Where the last whole write that has been synced begins.
    pub fn last_synced_offset(&self) -> usize {
        let mut whole = self.synced.iter().filter(|write| !self.short_writes.contains(write));
        whole.next_back().map_or(0, |write| write.start)
    }

    fn clamp(&self, range: Range<usize>) -> Range<usize> {
        range.start.min(self.len())..range.end.min(self.len())
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        let range = self.clamp(range);
        let mut bytes = self.cached[range.clone()].to_vec();
        self.corrupt_bytes
            .range(range.clone())
            .for_each(|(at, &byte)| bytes[at - range.start] = byte);
        bytes
    }

    /// What a read should have returned, if it returns something else.
    pub fn misread(&self, range: Range<usize>) -> Option<&[u8]> {
        self.corrupt_bytes.range(range.clone()).next().map(|_| &self.cached[self.clamp(range)])
    }

    /// What `range` should hold.
    pub fn written(&self, range: Range<usize>) -> &[u8] {
        &self.cached[self.clamp(range)]
    }

    pub fn is_unreadable(&self, range: Range<usize>) -> bool {
        self.unreadable.range(range).any(|at| self.corrupt_bytes.contains_key(at))
    }

    /// Makes every read of `range` fail, until it is written again.
    pub fn make_unreadable(&mut self, range: Range<usize>) {
        for at in self.clamp(range) {
            self.corrupt_bytes.insert(at, 0);
            self.unreadable.insert(at);
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let range = offset..offset + bytes.len();
        if !range.is_empty() {
            self.cached.resize(self.len().max(range.end), 0);
            self.cached[range.clone()].copy_from_slice(bytes);
            self.corrupt_bytes.extract_if(range.clone(), |_, _| true).for_each(drop);
            self.dirty.push(range);
        }
    }

    /// Writes only the first `kept` bytes.
    pub fn write_part(&mut self, offset: usize, bytes: &[u8], kept: usize) {
        self.write(offset, &bytes[..kept]);
        self.short_writes.extend((kept < bytes.len()).then_some(offset..offset + kept));
    }

    pub fn truncate(&mut self, len: usize) {
        self.cached.truncate(len);
        self.corrupt_bytes.split_off(&len);
        for writes in [&mut self.dirty, &mut self.synced, &mut self.short_writes] {
            writes.retain(|write| write.end <= len);
        }
        self.cut = Some(len);
    }

    /// Makes the medium return `bytes` from `offset` on, as far as the file goes.
    pub fn corrupt(&mut self, offset: usize, bytes: &[u8]) {
        for (at, &byte) in (offset..self.len()).zip(bytes) {
            match byte == self.cached[at] {
                true => self.corrupt_bytes.remove(&at),
                false => self.corrupt_bytes.insert(at, byte),
            };
        }
    }

    pub fn is_corrupt(&self) -> bool {
        !self.corrupt_bytes.is_empty()
    }

    /// What the writes that are damaged should hold.
    pub fn corrupt_writes(&self) -> impl Iterator<Item = &[u8]> {
        self.synced.iter().chain(&self.dirty).filter_map(|write| self.misread(write.clone()))
    }

    /// Whether there is damage with no intact, synced write after it.
    pub fn has_corrupt_tail(&self) -> bool {
        let whole = self.synced.iter().filter(|write| !self.short_writes.contains(write));
        let intact = whole.filter(|&write| self.misread(write.clone()).is_none());
        self.corrupt_bytes
            .range(intact.map(|write| write.end).max().unwrap_or(0)..)
            .next()
            .is_some()
    }

    /// Whether anything but a first write has been synced.
    pub fn is_used(&self) -> bool {
        self.synced.iter().any(|write| write.start > 0)
    }

    fn persist(&mut self, range: Range<usize>) {
        self.durable.resize(self.durable.len().max(range.end), 0);
        self.durable[range.clone()].copy_from_slice(&self.cached[range]);
    }

    pub fn sync(&mut self) {
        self.durable.truncate(self.cut.take().unwrap_or(usize::MAX));
        for write in std::mem::take(&mut self.dirty) {
            self.persist(write.clone());
            self.synced.push(write);
        }
    }

    /// As Linux does: the cache keeps showing the writes, and no later sync stores them.
    pub fn fail_sync(&mut self) {
        self.cut = None;
        self.dirty.clear();
    }

    /// Keeps random parts of the unsynced writes, or without a generator, none.
    pub fn cut_power(&mut self, mut rng: Option<&mut ChaCha8Rng>) {
        let cut = self.cut.take().filter(|_| rng.as_mut().is_some_and(|rng| rng.random()));
        self.durable.truncate(cut.unwrap_or(usize::MAX));
        let (dirty, synced_bytes) = (std::mem::take(&mut self.dirty), self.durable.len());
        if let Some(rng) = rng {
            for write in dirty {
                match rng.random_range(0..4) {
                    0 => {}
                    1 => self.persist(write),
                    _ => self.tear(write, synced_bytes, rng),
                }
            }
        }
        self.cached.clone_from(&self.durable);
        self.corrupt_bytes.split_off(&self.cached.len());
    }

    /// Cuts a write in three. Each piece is kept, dropped, or where the file grew, left as zeros
    /// or as noise.
    fn tear(&mut self, write: Range<usize>, synced_bytes: usize, rng: &mut ChaCha8Rng) {
        let mut cuts = [0, 1].map(|_| rng.random_range(write.clone()));
        cuts.sort_unstable();
        for piece in [write.start..cuts[0], cuts[0]..cuts[1], cuts[1]..write.end] {
            let grown = piece.start.max(synced_bytes)..piece.end.max(synced_bytes);
            match rng.random_range(0..5) {
                0 | 1 => self.persist(piece),
                2 => {}
                fate => {
                    self.durable.resize(self.durable.len().max(grown.end), 0);
                    if fate == 4 {
                        rng.fill_bytes(&mut self.durable[grown]);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn half_synced() -> File {
        let mut file = File::default();
        file.write(0, b"safe");
        file.sync();
        file.write(4, b"risky");
        file
    }

    #[test]
    fn a_power_cut_keeps_what_was_synced_and_does_anything_to_the_rest() {
        let after_cut = |seed| {
            let mut file = half_synced();
            file.cut_power(Some(&mut ChaCha8Rng::seed_from_u64(seed)));
            file.read(0..99)
        };
        let outcomes: BTreeSet<_> = (0..500).map(after_cut).collect();
        assert!(outcomes.iter().all(|bytes| bytes.starts_with(b"safe")));
        for outcome in [&b"safe"[..], b"saferisky", b"saferi", b"safe\0\0sky"] {
            assert!(outcomes.contains(outcome), "{outcome:?}");
        }
    }

    #[test]
    fn a_sync_after_a_failed_one_saves_nothing() {
        let mut file = half_synced();
        file.fail_sync();
        file.sync();
        assert_eq!(file.read(0..99), b"saferisky");
        file.cut_power(None);
        assert_eq!(file.read(0..99), b"safe");
    }
}
