//! What a stream needs of its backlog, in which all messages are ready, in one lane, and have their
//! times of arrival as deadlines: finding a time, and dropping the oldest.

use core::ops::Range;

use super::Backlog;
use super::slots::MessageInfo;
use crate::marks::Mark;
use crate::queue::delivery::Position;
use crate::queue::env::Env;
use crate::steps;
use crate::store::Entry;
use crate::tally::{Amount, Tally};

impl Backlog {
    /// When a message arrived or, while it is on disk, when the first of its page or list did. Either
    /// way no message before it arrived later.
    pub fn arrival_bound_ms(&self, position: Position) -> u64 {
        match self.find_page(position) {
            Some((key, page)) if page.is_resident() => page.deadline((position.0 - key) as usize),
            Some((_, page)) => page.earliest_deadline(),
            None => {
                let (_, list) = self.list_at(position.0).expect("a page or a list has it");
                list.entries_from(position.0).next().expect("an entry has it").earliest
            }
        }
    }

    /// The position after the last message before `end` that arrived before `ms`. `Err` names one that
    /// has been asked for, after which this must be called again. That takes one read for each level
    /// of lists, and one for a page.
    pub fn seek_time(&mut self, ms: u64, end: u64, env: &mut Env) -> Result<u64, Position> {
        let start = self.head().map_or(end, |head| head.0.min(end));
        let (mut low, mut high) = (start, end);
        while low < high {
            steps::count(1);
            let middle = low.midpoint(high);
            match self.first_ready_from(middle) {
                Some(it) if it.0 < end && self.arrival_bound_ms(it) < ms => low = it.0 + 1,
                _ => high = middle,
            }
        }
        if low > start && self.delivery(Position(low - 1)).is_none() {
            self.want(Position(low - 1), env);
            return Err(Position(low - 1));
        }
        Ok(low)
    }

    /// The positions and the messages of the first page, or of the first entry of a list.
    pub fn first_run(&self) -> Option<(Range<u64>, Tally)> {
        let &key = self.ready_pages.first()?;
        Some(match self.pages.get(&key) {
            Some(page) => (key..key + page.slots.len() as u64, page.slots.ready()),
            None => self.lists[&key].entries().map(|it| (key..it.end(), it.ready.all)).next()?,
        })
    }

    /// Forgets the messages before `end`. If that is within a page, the page must be in memory, or else
    /// `body_bytes` the size of all that goes. It may not be within a list's entry.
    pub fn drop_before(&mut self, end: u64, body_bytes: Option<u64>, env: &mut Env) {
        let old_bytes = self.ready.bytes;
        while let Some((run, _)) = self.first_run().filter(|(run, _)| run.start < end) {
            steps::count(1);
            if self.lists.contains_key(&run.start) {
                if run.end > end {
                    return;
                }
                self.drop_first_entry(run.start, env);
            } else if run.end <= end {
                self.change_page(run.start, |page| page.slots.purge());
            } else {
                let left_bytes =
                    body_bytes.map(|it| it.saturating_sub(old_bytes - self.ready.bytes));
                return self.drop_within(run.start, (end - run.start) as usize, left_bytes);
            }
        }
    }

    fn drop_first_entry(&mut self, key: u64, env: &mut Env) {
        let list = self.remove_list(key);
        let (entry, size_bytes) = Entry::all_in(list.bytes()).next().expect("a list has entries");
        env.log.lists.discard(&entry, self.stored_id.is_some());
        self.add_list(&list.bytes()[size_bytes..], env)
            .into_iter()
            .for_each(|it| it.grace = list.grace);
    }

    fn drop_within(&mut self, key: u64, end: usize, body_bytes: Option<u64>) {
        self.change_page(key, |page| {
            let mut gone = Amount::default();
            if page.is_resident() {
                let messages = page.ready_from(0).take_while(|&(index, _)| index < end);
                messages.for_each(|(_, message)| gone += MessageInfo::of(message).amount());
            } else {
                // Only a replay comes here. The page is counted afresh when it is read.
                Mark::StreamTrimReplayedOnDisk.hit();
                let bytes = body_bytes.expect("it is given for a page on disk");
                let tally = Tally { count: page.slots.ready_before(end) as u64, bytes };
                gone = Amount { all: tally, persistent: tally };
            }
            page.slots.drop_before(end, gone);
        });
    }
}
