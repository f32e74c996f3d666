//! The offsets that a stream keeps for its consumers, by their tags, so that they can resume.
//!
//! What is kept is the first offset that a consumer has not finished with. So it may get a message
//! again, and never misses one, in whatever order it acks.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use core::ops::Range;

use crate::host::QueueEvent;
use crate::ids::ConsumerId;
use crate::marks::Mark;
use crate::queue::delivery::Outcome;
use crate::queue::env::Env;
use crate::store::{Record, StoredId, Var};

/// Tags make room for new ones in this order. Some clients invent a tag each time, so those go first
/// that nobody has come back to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    was_resumed: bool,
    serial: u64,
}

/// A consumer whose offset is kept. It outlives a cancel until its deliveries are settled.
#[derive(Debug)]
struct Follower {
    tag: Rc<str>,
    unsettled: BTreeSet<u64>,
    /// The lowest offset that it has given back. A stream delivers that again only when it resumes.
    returned: Option<u64>,
    /// The offset after its last delivery.
    end: Option<u64>,
    is_cancelled: bool,
}

#[derive(Debug, Default)]
pub(in crate::queue) struct StoredOffsets {
    by_tag: BTreeMap<Rc<str>, (u64, Rank)>,
    by_rank: BTreeMap<Rank, Rc<str>>,
    serial: u64,
    followers: BTreeMap<ConsumerId, Follower>,
}

impl StoredOffsets {
    pub fn len(&self) -> usize {
        self.by_tag.len()
    }

    pub fn is_following(&self, id: ConsumerId) -> bool {
        self.followers.contains_key(&id)
    }

    /// Keeps a new consumer's offset from now on. Returns the one that it resumes from, if any.
    pub fn follow(
        &mut self,
        id: ConsumerId,
        tag: &str,
        requested: Option<u64>,
        queue: Option<StoredId>,
        env: &mut Env,
    ) -> Option<u64> {
        let stored = self.by_tag.get(tag).map(|&(offset, _)| offset);
        if let Some(offset) = stored.or(requested) {
            self.set(tag, offset, stored.is_some(), queue, env);
        }
        let (tag, unsettled) = (tag.into(), BTreeSet::new());
        let follower = Follower { tag, unsettled, returned: None, end: None, is_cancelled: false };
        self.followers.insert(id, follower);
        stored
    }

    /// A search by time has ended. Made again later, it would pass over what has come since.
    pub fn note_start(
        &mut self,
        id: ConsumerId,
        offset: u64,
        queue: Option<StoredId>,
        env: &mut Env,
    ) {
        let Some(tag) = self.followers.get(&id).map(|it| it.tag.clone()) else { return };
        env.trace.emit(|| QueueEvent::StoreStart {
            tag_checksum: crc32fast::hash(tag.as_bytes()),
            offset,
        });
        self.raise(&tag, offset, queue, env);
    }

    pub fn note_delivered(
        &mut self,
        id: ConsumerId,
        offset: u64,
        queue: Option<StoredId>,
        env: &mut Env,
    ) {
        let follower = self.followers.get_mut(&id).expect("it is followed");
        follower.unsettled.insert(offset);
        if follower.end.replace(offset + 1).is_none() {
            let tag = follower.tag.clone();
            self.raise(&tag, offset, queue, env);
        }
    }

    pub fn note_settled(
        &mut self,
        id: ConsumerId,
        offsets: Range<u64>,
        outcome: Outcome,
        queue: Option<StoredId>,
        env: &mut Env,
    ) {
        let Some(it) = self.followers.get_mut(&id) else { return };
        if outcome.is_return() {
            it.returned = it.returned.into_iter().chain([offsets.start]).min();
        }
        offsets.for_each(|offset| _ = it.unsettled.remove(&offset));
        let unfinished = [it.unsettled.first().copied(), it.returned, it.end];
        let (tag, offset) = (it.tag.clone(), unfinished.into_iter().flatten().min());
        if it.is_cancelled && it.unsettled.is_empty() {
            self.followers.remove(&id);
        }
        self.raise(&tag, offset.expect("it has had a delivery"), queue, env);
    }

    pub fn note_cancelled(&mut self, id: ConsumerId) {
        match self.followers.get_mut(&id) {
            Some(it) if !it.unsettled.is_empty() => it.is_cancelled = true,
            _ => _ = self.followers.remove(&id),
        }
    }

    fn raise(&mut self, tag: &str, offset: u64, queue: Option<StoredId>, env: &mut Env) {
        let old = self.by_tag.get(tag).copied();
        if old.is_none_or(|(old, _)| old < offset) {
            self.set(tag, offset, old.is_some_and(|(_, it)| it.was_resumed), queue, env);
        }
    }

    /// A replay calls this too.
    pub fn set(
        &mut self,
        tag: &str,
        offset: u64,
        was_resumed: bool,
        queue: Option<StoredId>,
        env: &mut Env,
    ) {
        let old = self.by_tag.get(tag).and_then(|(_, rank)| self.by_rank.remove(rank));
        while old.is_none()
            && self.by_tag.len() >= env.memory.max_stream_offsets
            && let Some((_, oldest)) = self.by_rank.pop_first()
        {
            Mark::StreamOffsetEvicted.hit();
            self.by_tag.remove(&oldest);
        }
        self.serial += 1;
        let (own, rank) =
            (old.unwrap_or_else(|| tag.into()), Rank { was_resumed, serial: self.serial });
        self.by_tag.insert(own.clone(), (offset, rank));
        self.by_rank.insert(rank, own);
        if let Some(queue) = queue {
            env.log.append(Record::Offset { queue, tag, offset: Var(offset), was_resumed });
        }
    }

    /// For a checkpoint, in an order that gives each its rank again.
    pub fn records(&self, queue: StoredId) -> impl Iterator<Item = Record<'_>> {
        self.by_rank.iter().map(move |(&Rank { was_resumed, .. }, tag)| Record::Offset {
            queue,
            tag,
            offset: Var(self.by_tag[tag].0),
            was_resumed,
        })
    }
}
