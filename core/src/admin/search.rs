//! Showing and counting the messages that match.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::mem;

use super::batch::Batch;
use super::filter::death_of;
use super::job::{Job, JobContext, SLICE, Step};
use super::refusals::{Result, not_found};
use super::selection::{Next, Selected};
use crate::context::Context;
use crate::host::manage::{Answer, Death, MatchGroup, MessageState, SearchReport, Selection};
use crate::ids::QueueId;
use crate::queue::Found;
use crate::tally::Tally;

pub(super) fn start(
    queue: QueueId,
    selection: Selection,
    (count, max_body_bytes): (usize, usize),
    cx: &Context,
) -> Result<Step> {
    let selected = Selected::new(queue, selection, cx)?;
    let batch = (count > 0).then(|| Batch::new(queue, count, max_body_bytes, &cx.engine));
    Ok(Step::Start(Box::new(Search { selected, batch, groups: BTreeMap::new() })))
}

#[derive(Debug)]
struct Search {
    selected: Selected,
    /// `None` if it only counts.
    batch: Option<Batch>,
    groups: BTreeMap<(Option<Death>, MessageState), Tally>,
}

impl Job for Search {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let Self { selected, batch, groups } = self;
        if !cx.engine.has_queue(selected.queue) {
            let name = &selected.name;
            return Err(not_found(format_args!("'{name}' was deleted during the search")));
        }
        selected.slice = SLICE;
        let clock = *cx.engine.clock();
        while !batch.as_ref().is_some_and(Batch::is_full) && groups.len() < SearchReport::MAX_GROUPS
        {
            let add = |found: Found, queue: &str| {
                let bytes = found.delivery.message.body().len() as u64;
                let key = (death_of(found, queue).map(Death::from), found.state);
                *groups.entry(key).or_default() += Tally { count: 1, bytes };
                batch.iter_mut().for_each(|it| it.add(found, 0, &clock));
            };
            match selected.next(cx.engine, add) {
                Next::Match(()) => {}
                Next::Wait(wait) => return Ok(Step::Wait(wait)),
                Next::End => break,
            }
        }
        let groups =
            mem::take(groups).into_iter().map(|((death, state), Tally { count, bytes })| {
                MatchGroup { death, state, count, body_bytes: bytes }
            });
        Ok(Step::Done(Answer::Found(SearchReport {
            messages: batch.as_mut().map(Batch::take).unwrap_or_default(),
            groups: groups.collect(),
            progress: selected.finish().0,
        })))
    }
}
