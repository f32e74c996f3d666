//! One run of a link, from its start to a pause or a change: its two ends, and the messages between them.
//!
//! Either end may fail and come back while the other stays.

use alloc::rc::Rc;
use alloc::string::String;

use super::bindings::Bindings;
use super::context::LinkContext;
use super::history::History;
use super::plan::{AckMode, Plan, Role};
use super::progress::Progress;
use super::source::Source;
use super::target::Target;
use super::window::Window;
use crate::host::manage::LinkNews;
use crate::log::LogIndex;
use crate::session::local;

/// No event tells of every way in which a consumer gets room, so a link that waits for it looks this often.
const ROOM_INTERVAL_MS: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    /// It takes no more messages, and waits for the confirms of those that it has sent.
    Draining {
        until_ms: u64,
    },
    Closing,
}

#[derive(Debug)]
pub(super) struct Transfer {
    pub plan: Rc<Plan>,
    pub source: Source,
    pub window: Window,
    pub target: Target,
    pub progress: Progress,
    stage: Stage,
    /// It has deleted the link's own queue at the source.
    pub has_cleaned_up: bool,
}

impl Transfer {
    pub fn new(plan: Rc<Plan>, lx: &LinkContext) -> Self {
        Self {
            progress: Progress::load(&plan, lx.cx.engine.settings()),
            plan,
            source: Source::default(),
            window: Window::default(),
            target: Target::default(),
            stage: Stage::Running,
            has_cleaned_up: false,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stage != Stage::Running
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Closing && !self.source.is_connected() && !self.target.is_connected()
    }

    pub fn stop(&mut self, lx: &mut LinkContext) {
        if self.stage == Stage::Running {
            let until_ms = lx.now_ms().saturating_add(lx.cx.config.close_timeout_ms);
            self.stage = Stage::Draining { until_ms };
            self.source.cancel(&self.plan, lx);
            if let Role::Queue { id, .. } = self.plan.role {
                local::unwatch_queue(lx.sessions, id);
            }
        }
    }

    /// `deleted_at` is set if the link is deleted, which holds once that is committed.
    pub fn advance(
        &mut self,
        bindings: &mut Bindings,
        deleted_at: Option<LogIndex>,
        history: &mut History,
        lx: &mut LinkContext,
    ) {
        let plan = &*self.plan.clone();
        if let Err(cause) = self.read_target(plan, lx) {
            self.fail_target(&cause, history, lx);
        }
        self.settle(plan, history, lx);
        if let Err(cause) = self.read_source(plan, lx) {
            self.fail_source(&cause, history, lx);
        }
        self.settle(plan, history, lx);
        if self.stage != Stage::Closing
            && let Err(cause) =
                self.target.send(plan, &mut self.window, self.stage != Stage::Running, lx)
        {
            self.settle(plan, history, lx);
            self.fail_target(&cause, history, lx);
        }
        self.settle(plan, history, lx);
        let room = self.room(plan, lx);
        self.source.ack(plan, room, lx);
        match self.stage {
            Stage::Running => {
                // After the acks, since what this sends may close a local session's channel.
                self.source.maintain(plan, bindings, lx);
                self.keep_running(plan, room, history, lx);
            }
            Stage::Draining { until_ms } => self.drain(plan, until_ms, deleted_at, lx),
            Stage::Closing => {}
        }
        self.source.flush(lx);
        self.target.flush(lx);
    }

    fn read_target(&mut self, plan: &Plan, lx: &mut LinkContext) -> Result<(), String> {
        if self.stage == Stage::Running && !self.progress.is_complete() {
            self.target.connect(plan, lx)?;
        }
        self.target.read(plan, &mut self.window, lx)
    }

    fn read_source(&mut self, plan: &Plan, lx: &mut LinkContext) -> Result<(), String> {
        let wanted = match self.stage {
            Stage::Running => self
                .progress
                .remaining()
                .map_or(u64::MAX, |it| it.saturating_sub(self.window.unsettled())),
            Stage::Draining { .. } if plan.terms.ack_mode == AckMode::NoAck => u64::MAX,
            _ => 0,
        };
        if self.stage == Stage::Running && !self.progress.is_complete() {
            self.source.connect(plan, lx)?;
        }
        let wanted = (wanted, self.progress.moved_ahead());
        self.source.read(plan, self.target.address(plan), wanted, &mut self.window, lx)?;
        if self.stage == Stage::Running {
            self.progress.note_source(self.source.backlog(), self.window.unsettled_offset(), lx);
        }
        let next = self.window.next().map(|(number, _)| number);
        match next.and_then(|it| self.window.tag_of(it)) {
            Some(tag) if plan.terms.ack_mode != AckMode::NoAck && self.source.has_lost(tag, lx) => {
                Err("its channel was closed".into())
            }
            _ => Ok(()),
        }
    }

    fn fail_target(&mut self, cause: &str, history: &mut History, lx: &mut LinkContext) {
        match self.stage {
            Stage::Running => {
                history.note_failure(self.target.fail(cause, &self.plan, &mut self.window, lx), lx)
            }
            _ => self.target.abort(&mut self.window, lx),
        }
    }

    fn fail_source(&mut self, cause: &str, history: &mut History, lx: &mut LinkContext) {
        // Without acks, what has arrived is the link's to deliver.
        self.settle(&self.plan.clone(), history, lx);
        self.window.abandon();
        self.progress.note_source_lost();
        if self.source.has_found_new_stream() {
            self.progress.start_over(lx);
        }
        match self.stage {
            Stage::Running => self
                .source
                .fail(cause, &self.plan, lx)
                .into_iter()
                .for_each(|it| history.note_failure(it, lx)),
            _ => self.source.abort(lx),
        }
    }

    /// Hands what the target has taken to the source, to be acked.
    fn settle(&mut self, plan: &Plan, history: &mut History, lx: &mut LinkContext) {
        let before_bytes = self.window.size_bytes();
        if let Some(batch) = self.window.take_batch(plan.terms.ack_mode) {
            history.count(&batch);
            let index = batch.index.max(self.progress.add(&batch, lx));
            // An ack that enters the journal with its message holds exactly if that does.
            let is_atomic = self.source.is_local() && self.target.is_local();
            let index = if is_atomic { LogIndex::default() } else { index };
            self.source.settle(batch.last_tag, batch.moved + batch.looped, index);
        }
        if self.window.size_bytes() < before_bytes {
            lx.run_again();
        }
    }

    /// How many more messages a federated queue wants. `None` for any other link.
    fn room(&self, plan: &Plan, lx: &mut LinkContext) -> Option<u64> {
        let (Role::Queue { id, .. }, Stage::Running) = (&plan.role, self.stage) else {
            return None;
        };
        if !lx.cx.engine.has_queue(*id) || !self.target.is_ready() {
            return Some(0);
        }
        local::watch_queue(lx.sessions, *id);
        let (prefetch, unsent) = (u64::from(plan.terms.prefetch), self.window.unsent());
        let room = local::room(lx.sessions, *id, prefetch + unsent, lx.cx).saturating_sub(unsent);
        if room == 0 && lx.cx.engine.queue(*id).consumer_count() > 0 {
            lx.is_past(lx.now_ms() + ROOM_INTERVAL_MS);
        }
        Some(room)
    }

    fn keep_running(
        &mut self,
        plan: &Plan,
        room: Option<u64>,
        history: &mut History,
        lx: &mut LinkContext,
    ) {
        if self.progress.is_complete() {
            if !self.source.owes_acks() {
                self.progress.delete_shovel(lx);
                history.log(LinkNews::Finished, lx);
                self.stop(lx);
                lx.run_again();
            }
        } else if self.target.is_ready() {
            let limits = [room, self.progress.remaining()].into_iter().flatten();
            let prefetch = limits.fold(plan.terms.prefetch.into(), u64::min);
            self.source.consume(plan, prefetch, self.progress.bookmark(), lx);
            if self.source.is_running() {
                history.note_running(lx);
            }
        }
    }

    fn drain(
        &mut self,
        plan: &Plan,
        until_ms: u64,
        deleted_at: Option<LogIndex>,
        lx: &mut LinkContext,
    ) {
        let first_unsettled = self.window.first_unsettled();
        let has_only_copies =
            self.window.next().is_some_and(|(number, _)| number < first_unsettled)
                || (plan.terms.ack_mode == AckMode::NoAck && self.source.is_consuming());
        let is_deleted = deleted_at.is_some_and(|it| lx.is_committed(it));
        let must_wait = self.target.owes_confirms()
            || (has_only_copies && self.target.is_ready())
            || self.source.owes_acks()
            || (deleted_at.is_some() && !is_deleted);
        if !must_wait || lx.is_past(until_ms) {
            let queue =
                (is_deleted && plan.owns_source_queue()).then_some(&*plan.source_queue.name);
            self.progress.add_stragglers(self.window.stragglers().map(|(_, entry)| entry), lx);
            self.source.ack_each(self.window.stragglers().map(|(tag, _)| tag), lx);
            self.has_cleaned_up = self.source.close(queue, lx);
            self.target.close(&mut self.window, lx);
            self.stage = Stage::Closing;
        }
    }
}
