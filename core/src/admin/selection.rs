//! Going through the messages that an operator has chosen, as far as one request may.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::filter::{Filter, id_of};
use super::refusals::{Result, conflict, invalid};
use crate::context::Context;
use crate::engine::{Engine, Wait, spend};
use crate::host::manage::{MessageId, Progress, Selection, Spans};
use crate::ids::QueueId;
use crate::marks::Mark;
use crate::queue::{Browsed, Cursor, Found, Walk};

/// A request looks at no more messages than queues move in so many inputs, and at no more bytes.
const MAX_SLICES: usize = 16;
const MAX_BYTES: usize = 64 << 20;
/// So many bytes of a message count for one more message in a slice.
const BYTES_PER_COST: usize = 4096;

#[derive(Debug)]
enum Order {
    Positions(Walk),
    /// That of browsing, which has no end of its own.
    Browsing(Cursor),
}

pub(super) enum Next<T> {
    Match(T),
    Wait(Wait),
    End,
}

#[derive(Debug)]
pub(super) struct Selected {
    pub queue: QueueId,
    pub name: Box<str>,
    order: Order,
    filter: Filter,
    /// In order. `None` takes any.
    ids: Option<Vec<MessageId>>,
    found_ids: usize,
    progress: Progress,
    /// What it may yet look at.
    left_messages: usize,
    left_bytes: usize,
    /// What is left of the present slice. A job fills it at each step.
    pub slice: usize,
}

impl Selected {
    pub fn new(queue: QueueId, selection: Selection, cx: &Context) -> Result<Self> {
        let Selection { filter, mut ids, within, epoch } = selection;
        let max = Selection::MAX_LEN;
        if ids.as_ref().is_some_and(|it| it.len() > max) {
            return Err(invalid(format_args!("a request may name at most {max} messages")));
        } else if within.as_ref().is_some_and(|it| it.len() > max || !is_in_order(it)) {
            return Err(invalid("`within` is not from an earlier answer"));
        }
        let mut selected = Self::browsing(queue, &cx.engine);
        selected.progress.epoch = cx.engine.epoch_of(queue);
        if epoch.is_some_and(|it| it != selected.progress.epoch) {
            return Err(conflict(format_args!(
                "the broker has restarted or '{}' was declared anew since that search; search again",
                selected.name
            )));
        }
        if let Some(ids) = &mut ids {
            ids.retain(|id| within.as_ref().is_none_or(|it| covers(it, id.position)));
            ids.sort_unstable();
            ids.dedup();
            let each = ids.iter().map(|it| it.position..it.position.saturating_add(1));
            selected.progress.all = each.collect();
            selected.progress.all.dedup();
            selected.left_messages = usize::MAX;
        } else {
            selected.progress.all = within.unwrap_or_else(|| cx.engine.queue(queue).spans());
            selected.left_messages = cx.config.slice_messages.saturating_mul(MAX_SLICES);
            selected.left_bytes = MAX_BYTES;
        }
        let order = Order::Positions(Walk::over(selected.progress.all.clone()));
        Ok(Self { order, filter: Filter::new(filter)?, ids, ..selected })
    }

    /// As many as browsing shows now. Those that come later stay out, so that one which is sent back
    /// and dies again makes no loop.
    pub fn browsing(queue: QueueId, engine: &Engine) -> Self {
        Self {
            queue,
            name: engine.topology().queue(queue).definition.name.clone(),
            order: Order::Browsing(Cursor::default()),
            filter: Filter::default(),
            ids: None,
            found_ids: 0,
            progress: Progress { total: engine.queue(queue).all_messages(), ..Progress::default() },
            left_messages: engine.queue(queue).browsable_messages() as usize,
            left_bytes: usize::MAX,
            slice: 0,
        }
    }

    /// Shows `look` the next match, and the name of its queue.
    pub fn next<T>(
        &mut self,
        engine: &mut Engine,
        mut look: impl FnMut(Found, &str) -> T,
    ) -> Next<T> {
        while !self.is_over() {
            if self.slice == 0 {
                return Next::Wait(Wait::Tick);
            }
            let Self { name, order, filter, ids, found_ids, .. } = self;
            let look = |found: Found| {
                let is_named =
                    ids.as_ref().is_none_or(|it| it.binary_search(&id_of(found)).is_ok());
                *found_ids += usize::from(is_named);
                let matched = (is_named && filter.matches(found, name)).then(|| look(found, name));
                (matched, found.delivery.message.record().len())
            };
            let browsed = match order {
                Order::Positions(walk) => engine.browser(self.queue).walk(walk, look),
                Order::Browsing(cursor) => engine.browser(self.queue).browse(cursor, look),
            };
            let (matched, size_bytes) = match browsed {
                Browsed::Found(found) => found,
                Browsed::Reading => return Next::Wait(Wait::Read(self.queue)),
                Browsed::End => break,
            };
            self.progress.seen += 1;
            self.left_messages -= 1;
            spend(&mut self.left_bytes, size_bytes);
            spend(&mut self.slice, 1 + size_bytes / BYTES_PER_COST);
            if let Some(matched) = matched {
                return Next::Match(matched);
            }
        }
        Next::End
    }

    /// Whether it has looked at all that it may.
    pub fn is_over(&self) -> bool {
        self.left_messages == 0 || self.left_bytes == 0
    }

    /// Leaves the last match to a later request.
    pub fn step_back(&mut self) {
        if let Order::Positions(walk) = &mut self.order {
            walk.step_back();
            self.found_ids -= 1;
        }
        self.progress.seen -= 1;
    }

    /// Also says how many of the ids that it has come to name no message.
    pub fn finish(&mut self) -> (Progress, usize) {
        if let Order::Positions(walk) = &self.order {
            self.progress.rest = walk.rest();
            if self.is_over() {
                Mark::SearchReachedLimit.hit();
            }
        }
        let is_passed = |id: &&MessageId| !covers(&self.progress.rest, id.position);
        let passed = self.ids.iter().flatten().filter(is_passed).count();
        (mem::take(&mut self.progress), passed.saturating_sub(self.found_ids))
    }
}

fn is_in_order(spans: &Spans) -> bool {
    spans.iter().flat_map(|it| [it.start, it.end]).is_sorted()
}

fn covers(spans: &Spans, position: u64) -> bool {
    let first = spans.partition_point(|it| it.end <= position);
    spans.get(first).is_some_and(|it| it.contains(&position))
}
