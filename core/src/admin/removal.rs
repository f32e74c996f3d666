//! Moving messages to another queue, sending dead letters back, and deleting or acking chosen ones.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use super::filter::death_of;
use super::job::{Job, JobContext, SLICE, Step};
use super::refusals::{Result, invalid};
use super::rights::Rights;
use super::selection::{Next, Selected};
use crate::access::Right;
use crate::context::Context;
use crate::engine::{Engine, Wait, origin, spend};
use crate::host::Shortage;
use crate::host::manage::{
    Answer, MessageId, MessageState, MoveTarget, Obstacle, Party, RemovalReport, Selection,
};
use crate::ids::{QueueId, VhostId};
use crate::marks::Mark;
use crate::message::Draft;
use crate::queue::{Found, Position};

/// What copying a page's worth of bytes counts for in a slice.
const PAGE_COST: usize = 16;
/// `x-death` may name any number of queues. Further obstacles than so many go unreported.
const MAX_ROWS: usize = 1_000;

#[derive(Debug)]
enum Target {
    Queue(QueueId, String),
    /// For each dead letter, where it died.
    Origin,
    /// As `Origin`, for any message with an `x-death` header.
    AnyOrigin,
}

type Outcome<T> = core::result::Result<T, Obstacle>;

/// A message that can leave.
struct Leaving {
    position: Position,
    /// With the name of its queue, unless all go to one.
    copy: Option<(Draft, Option<String>)>,
}

#[derive(Debug)]
struct Removal {
    vhost: VhostId,
    selected: Selected,
    /// `None` to delete.
    target: Option<Target>,
    /// What it deletes has been consumed.
    is_ack: bool,
    by: Party,
    /// How many more may leave.
    left: u64,
    count: u64,
    targets: BTreeMap<QueueId, (String, u64)>,
    skipped: BTreeMap<Obstacle, u64>,
}

/// A move takes what a consumer and a publisher to the default exchange would need. Without a
/// `selection`, it is of all that browsing shows.
pub(super) fn start(
    rights: &Rights,
    (vhost, queue): (&str, &str),
    selection: Option<Selection>,
    (to, count): (Option<MoveTarget>, u64),
    cx: &mut Context,
) -> Result<Step> {
    let what = if to.is_some() { "a move" } else { "a deletion" };
    let source = rights.consumable_queue(vhost, queue, what, &mut cx.engine)?;
    let principal = rights.principal(vhost, &mut cx.engine)?;
    to.iter().try_for_each(|_| principal.grant.exchange(Right::Write, ""))?;
    let target = match to {
        Some(MoveTarget::Queue(name)) if name == queue => {
            return Err(invalid("the source and the target are the same queue"));
        }
        Some(MoveTarget::Queue(name)) => {
            Some(Target::Queue(cx.engine.topology().queue_named(&principal, &name)?, name))
        }
        Some(MoveTarget::Origin) if selection.is_none() => Some(Target::AnyOrigin),
        Some(MoveTarget::Origin) => Some(Target::Origin),
        None => None,
    };
    let selected = match selection {
        Some(selection) => Selected::new(source, selection, cx)?,
        None => Selected::browsing(source, &cx.engine),
    };
    let removal = Removal::new(principal.vhost, selected, rights.party());
    Ok(Step::Start(Box::new(Removal { target, left: count, ..removal })))
}

pub(super) fn ack(
    rights: &Rights,
    (vhost, queue): (&str, &str),
    ids: Vec<MessageId>,
    cx: &mut Context,
) -> Result<Step> {
    let source = rights.consumable_queue(vhost, queue, "an ack", &mut cx.engine)?;
    let selected = Selected::new(source, Selection { ids: Some(ids), ..Selection::default() }, cx)?;
    cx.engine.renew_lease(source);
    let removal = Removal::new(cx.engine.topology().queue(source).vhost, selected, rights.party());
    Ok(Step::Start(Box::new(Removal { is_ack: true, ..removal })))
}

fn prepare(found: Found, queue: &str, target: Option<&Target>) -> Outcome<Leaving> {
    let message = found.delivery.message;
    let copy = match (found.state, target) {
        (MessageState::Unacked, _) => return Err(Obstacle::Unacked),
        (_, None) => None,
        // It stays, and expires once those ahead of it have gone.
        (MessageState::Expired, _) => return Err(Obstacle::Expired),
        (_, Some(Target::Queue(..))) => Some((Draft::copy_of(message), None)),
        (_, Some(Target::Origin)) if death_of(found, queue).is_none_or(|it| it.0 == queue) => {
            return Err(Obstacle::NotDead);
        }
        (_, Some(Target::Origin | Target::AnyOrigin)) => {
            let (name, copy) =
                origin(message).filter(|it| it.0 != queue).ok_or(Obstacle::NotDead)?;
            Some((copy, Some(name.into())))
        }
    };
    Ok(Leaving { position: found.delivery.position, copy })
}

impl Removal {
    /// One that deletes all that is selected.
    fn new(vhost: VhostId, selected: Selected, by: Party) -> Self {
        let (targets, skipped) = Default::default();
        let (target, is_ack, left, count) = (None, false, u64::MAX, 0);
        Self { vhost, selected, target, is_ack, by, left, count, targets, skipped }
    }

    fn remove(&mut self, leaving: Leaving, engine: &mut Engine) -> Outcome<()> {
        let (Leaving { position, copy }, source) = (leaving, self.selected.queue);
        let Some((copy, origin)) = copy else {
            match self.is_ack {
                true => engine.browser(source).ack(position, &self.by),
                false => engine.browser(source).purge(position, Some(&self.by)),
            }
            return Ok(());
        };
        let pages = copy.memory_bytes() / engine.memory().page_bytes;
        spend(&mut self.selected.slice, pages * PAGE_COST);
        let (id, name) = match (&self.target, &origin) {
            (Some(Target::Queue(id, name)), _) => {
                (Some(*id).filter(|&id| engine.has_queue(id)), name)
            }
            (_, Some(name)) => (engine.topology().find_any_queue(self.vhost, name), name),
            (_, None) => unreachable!("a copy has a queue to go to"),
        };
        let id = id.ok_or_else(|| Obstacle::TargetMissing(name.clone()))?;
        if !engine.browser(source).move_to(id, position, copy, &self.by) {
            return Err(Obstacle::TargetFull(name.clone()));
        }
        self.targets.entry(id).or_insert_with(|| (name.clone(), 0)).1 += 1;
        Ok(())
    }

    fn finish(&mut self, stopped_by: Option<Obstacle>) -> Result<Step> {
        let (progress, gone) = self.selected.finish();
        if gone > 0 {
            Mark::ChosenMessageGone.hit();
            self.skipped.insert(Obstacle::Gone, gone as u64);
        }
        let mut targets: Vec<_> = mem::take(&mut self.targets).into_values().collect();
        targets.sort_unstable();
        let (count, skipped) = (self.count, mem::take(&mut self.skipped).into_iter().collect());
        let report = RemovalReport { count, targets, skipped, stopped_by, progress };
        Ok(Step::Durable(Answer::Removed(report)))
    }
}

impl Job for Removal {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let is_move = self.target.is_some();
        if !cx.engine.has_queue(self.selected.queue) {
            return self.finish(Some(Obstacle::SourceDeleted));
        } else if is_move && cx.sessions.shortage(cx.engine) == Some(Shortage::Disk) {
            Mark::MoveStoppedForDisk.hit();
            return self.finish(Some(Obstacle::DiskFull));
        }
        self.selected.slice = SLICE;
        while self.left > 0 {
            if is_move && cx.engine.log().is_behind() && !self.selected.is_over() {
                return Ok(Step::Wait(Wait::DiskBacklog));
            }
            let target = self.target.as_ref();
            let leaving = match self.selected.next(cx.engine, |it, name| prepare(it, name, target))
            {
                Next::Match(leaving) => leaving,
                Next::Wait(wait) => return Ok(Step::Wait(wait)),
                Next::End => break,
            };
            match leaving.and_then(|it| self.remove(it, cx.engine)) {
                Ok(()) => (self.count, self.left) = (self.count + 1, self.left - 1),
                Err(it @ (Obstacle::TargetFull(_) | Obstacle::TargetMissing(_)))
                    if matches!(self.target, Some(Target::Queue(..))) =>
                {
                    Mark::MoveStoppedAtTarget.hit();
                    self.selected.step_back();
                    return self.finish(Some(it));
                }
                Err(it) if self.skipped.len() < MAX_ROWS || self.skipped.contains_key(&it) => {
                    *self.skipped.entry(it).or_default() += 1
                }
                Err(_) => {}
            }
        }
        self.finish(None)
    }
}
