//! A channel's delivery tags.
//!
//! A queue hands over many messages in a row, so their tags are kept as one run. A million unacked
//! deliveries are then a few entries, and an ack of many is one call to their queue.

use alloc::collections::BTreeMap;
use core::iter;
use core::ops::RangeInclusive;

use super::ack_timeout::AckTimeouts;
use crate::exception::{Result, raise};
use crate::ids::QueueId;
use crate::session::consumers::Unacked;

#[derive(Debug, Default)]
pub(super) struct UnackedTags {
    last_tag: u64,
    /// By the last tag of each, which an ack in order does not change.
    runs: BTreeMap<u64, Unacked>,
    /// The run that ends with `last_tag`, kept apart because it may grow.
    newest: Option<Unacked>,
    len: u64,
    pub timeouts: AckTimeouts,
}

impl UnackedTags {
    pub const ALL: RangeInclusive<u64> = 0..=u64::MAX;

    /// The first delivery gets the tag after `last_tag`.
    pub fn after(last_tag: u64) -> Self {
        Self { last_tag, ..Self::default() }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// How many deliveries there have been.
    pub fn issued(&self) -> u64 {
        self.last_tag
    }

    /// The run that holds `tag`.
    pub fn get(&self, tag: u64) -> Option<&Unacked> {
        self.find(tag).map(|(_, run)| run)
    }

    /// The last tag of that run.
    #[inline]
    pub fn last_of_run(&self, tag: u64) -> Option<u64> {
        self.find(tag).map(|(last, _)| last)
    }

    #[inline]
    fn find(&self, tag: u64) -> Option<(u64, &Unacked)> {
        let first = self.runs.first_key_value().filter(|&(&last, _)| last >= tag);
        let closed = first.or_else(|| self.runs.range(tag..).next());
        let (&last, run) = closed.or(self.newest.as_ref().map(|run| (&self.last_tag, run)))?;
        (tag <= last && last - tag < run.count).then_some((last, run))
    }

    pub fn oldest_from(&self, queue: QueueId) -> Option<Unacked> {
        self.runs.values().chain(&self.newest).find(|it| it.queue == queue).copied()
    }

    /// Each run with its last tag, oldest first.
    pub fn runs(&self) -> impl Iterator<Item = (u64, &Unacked)> {
        let newest = self.newest.as_ref().map(|run| (self.last_tag, run));
        self.runs.iter().map(|(&last, run)| (last, run)).chain(newest)
    }

    /// The tag of each delivery from `queue`, oldest first, with the run that it is in.
    pub fn all_from(&self, queue: QueueId) -> impl Iterator<Item = (u64, &Unacked)> {
        let runs = self.runs().filter(move |(_, run)| run.queue == queue);
        runs.flat_map(|(last, run)| (last + 1 - run.count..=last).zip(iter::repeat(run)))
    }

    /// The next delivery tag. With an entry, which is of one delivery, it must be settled.
    #[inline]
    pub fn issue(&mut self, entry: Option<Unacked>) -> u64 {
        match (&mut self.newest, entry) {
            (None, None) => {}
            (Some(run), Some(entry)) if run.leads_to(&entry) => run.count += 1,
            _ => {
                self.close_newest();
                self.newest = entry;
            }
        }
        self.len += u64::from(entry.is_some());
        self.last_tag += 1;
        self.last_tag
    }

    #[inline]
    fn close_newest(&mut self) {
        if let Some(run) = self.newest.take() {
            self.runs.insert(self.last_tag, run);
        }
    }

    /// The tags that an ack, nack or reject covers.
    #[inline]
    pub fn covered(&self, tag: u64, multiple: bool) -> Result<RangeInclusive<u64>> {
        if multiple && tag == 0 {
            return Ok(Self::ALL);
        }
        if self.get(tag).is_none() {
            raise!(PreconditionFailed, "unknown delivery tag {tag}");
        }
        Ok(if multiple { 0..=tag } else { tag..=tag })
    }

    /// Whether more than `max` deliveries have these tags, which start with the first.
    #[inline]
    pub fn has_more_than(&self, max: u64, tags: &RangeInclusive<u64>) -> bool {
        let (mut count, to) = (0, *tags.end());
        let runs = self.runs.iter().chain(self.newest.as_ref().map(|run| (&self.last_tag, run)));
        let mut covered =
            runs.map_while(|(&last, run)| run.count.checked_sub(last.saturating_sub(to)));
        self.len > max
            && *tags.start() == 0
            && covered.any(|more| {
                count += more;
                count > max
            })
    }

    /// The queue of each run that has a delivery up to `tag`.
    pub fn queues_up_to(&self, tag: u64) -> impl Iterator<Item = QueueId> {
        let runs = self.runs.iter().chain(self.newest.as_ref().map(|run| (&self.last_tag, run)));
        runs.take_while(move |&(last, run)| last - run.count < tag).map(|(_, run)| run.queue)
    }

    /// Removes the deliveries with these tags. Gives each run of them with its last tag.
    #[inline]
    pub fn take(&mut self, tags: RangeInclusive<u64>) -> impl Iterator<Item = (u64, Unacked)> {
        self.remove(tags, AckTimeouts::stop)
    }

    /// As [`take`](Self::take), for a transaction, which may yet put them back.
    pub fn take_for_transaction(
        &mut self,
        tags: RangeInclusive<u64>,
    ) -> impl Iterator<Item = (u64, Unacked)> {
        self.remove(tags, |timeouts, tags| timeouts.suspend(tags, true))
    }

    #[inline]
    fn remove(
        &mut self,
        tags: RangeInclusive<u64>,
        halt: impl Fn(&mut AckTimeouts, RangeInclusive<u64>),
    ) -> impl Iterator<Item = (u64, Unacked)> {
        self.close_newest();
        let (mut from, to) = tags.into_inner();
        iter::from_fn(move || {
            let (last, run) = (from <= to).then(|| self.take_run(from, to))??;
            from = last + 1;
            self.len -= run.count;
            halt(&mut self.timeouts, last + 1 - run.count..=last);
            Some((last, run))
        })
    }

    /// Removes the first run that has a tag from `from` to `to`, or that part of it.
    #[inline]
    fn take_run(&mut self, from: u64, to: u64) -> Option<(u64, Unacked)> {
        let (last, run) = match self.runs.first_entry()? {
            first if *first.key() >= from => (*first.key(), first.into_mut()),
            _ => self.runs.range_mut(from..).next().map(|(&last, run)| (last, run))?,
        };
        let first = last + 1 - run.count;
        if first > to {
            return None;
        }
        let (from, to) = (from.max(first), to.min(last));
        let (spared, taken) = (run.split_front(from - first), run.split_front(to + 1 - from));
        if run.count == 0 {
            self.runs.remove(&last);
        }
        if spared.count > 0 {
            self.runs.insert(from - 1, spared);
        }
        Some((to, taken))
    }

    pub fn put_back(&mut self, last_tag: u64, run: Unacked) {
        self.timeouts.suspend(last_tag + 1 - run.count..=last_tag, false);
        self.len += run.count;
        self.runs.insert(last_tag, run);
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::queue::Position;
    use crate::testing::seeded;

    /// The tag and position of each delivery.
    fn singly(runs: &[(u64, Unacked)]) -> Vec<(u64, u64)> {
        let each =
            |&(last, run): &(u64, Unacked)| (last + 1 - run.count..=last).zip(run.position.0..);
        runs.iter().flat_map(each).collect()
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn runs_agree_with_an_entry_for_each_tag(
            steps in prop::collection::vec((0..12u8, 0..40u64, any::<bool>()), 0..80),
        ) {
            let (mut tags, mut model) = (UnackedTags::default(), BTreeMap::new());
            let mut position = 0;
            for (step, tag, multiple) in steps {
                position += match step { 0 => 2, 1..=6 => 1, _ => 0 };
                let (queue, consumer) = (QueueId::default(), None);
                let entry = Unacked { queue, position: Position(position), count: 1, consumer, since_ms: 0 };
                match (step, tags.covered(tag, multiple)) {
                    (0..=6, _) => drop(model.insert(tags.issue(Some(entry)), position)),
                    (7, _) => drop(tags.issue(None)),
                    (_, Err(_)) => prop_assert!(!model.contains_key(&tag)),
                    (_, Ok(covered)) => {
                        prop_assert!(model.contains_key(&tag) || (multiple && tag == 0));
                        let taken: Vec<_> = tags.take(covered.clone()).collect();
                        let expected: Vec<_> = model.extract_if(covered, |_, _| true).collect();
                        prop_assert_eq!(&singly(&taken), &expected);
                        if step == 8 {
                            taken.into_iter().for_each(|(last, run)| tags.put_back(last, run));
                            model.extend(expected);
                        }
                    }
                }
                prop_assert_eq!(tags.len(), model.len() as u64);
            }
            let rest: Vec<_> = tags.take(UnackedTags::ALL).collect();
            prop_assert_eq!(singly(&rest), Vec::from_iter(model));
        }
    }
}
