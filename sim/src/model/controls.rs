//! Test controls: moving the clock, waiting for a depth, starting afresh and injecting faults.

use leveret_core::manage::RefusalKind::{Denied, Invalid, NotFound};
use leveret_core::manage::{Answer, Fault, TestControl};

use super::errands::{Decision, need};
use super::{Access, Due, Model, Phase, Vhost};

impl<'a> Model<'a> {
    pub(super) fn begin_control(
        &mut self,
        user: Option<&str>,
        it: &TestControl,
    ) -> Decision<Answer> {
        need(self.is_tagged(user, "administrator") && self.recording.config.test_controls, Denied)?;
        Ok(match it {
            TestControl::AdvanceClock { .. } | TestControl::AwaitDepth { .. } => Answer::Done,
            TestControl::Reset { .. } => {
                self.connections.iter_mut().for_each(|it| it.is_doomed |= it.phase <= Phase::Open);
                Answer::Done
            }
            TestControl::Inject { fault: Fault::CancelConsumer, queue } => {
                let queues = self.live_queues();
                let chosen =
                    queues.filter(|it| queue.as_ref().is_none_or(|name| name == it.title()));
                let consumers: Vec<_> = chosen.flat_map(|it| it.consumers.clone()).collect();
                consumers.iter().for_each(|&id| self.dismiss(id));
                Answer::Count(consumers.len() as u64)
            }
            TestControl::Inject { fault: Fault::Crash, .. } => {
                need(self.recording.config.storage.is_some(), Invalid).map(|()| Answer::Count(1))?
            }
            TestControl::Inject { .. } => Answer::Count(1),
        })
    }

    /// The errand in hand moves the clock of queues on.
    pub fn skip(&mut self, ms: u64) {
        self.clocks.queue_offset_ms += ms as i64;
        self.clocks.skipped_ms += ms;
        self.errands.entry(self.errand).and_modify(|errand| errand.skipped_ms += ms);
    }

    /// The ready messages of a queue, if there is such a queue.
    pub fn depth(&self, vhost: &str, queue: &str) -> Option<u64> {
        Some(self.queues[self.find_live_queue(vhost, queue, false)?].ready_count() as u64)
    }

    pub fn has_vhost(&self, name: &str) -> bool {
        self.vhosts.contains_key(name)
    }

    pub(super) fn conclude_control(&mut self, control: &'a TestControl) {
        let due = match control {
            TestControl::AwaitDepth { vhost, queue, .. } => {
                self.depth(vhost, queue).map(Answer::Count).ok_or(NotFound)
            }
            TestControl::Reset { definitions } => {
                let (config, old) =
                    (&self.recording.config, Vec::from_iter(self.vhosts.keys().copied()));
                old.into_iter().for_each(|name| self.remove_vhost(name));
                self.vhosts = config.vhosts.iter().map(|name| (&**name, Vhost::new())).collect();
                self.access = Access::new(config).into();
                self.durable_vhosts.take();
                self.import(definitions).map(|_| Answer::Done)
            }
            _ => return,
        };
        self.errands.entry(self.errand).and_modify(|errand| errand.due = due.map(Due::Answer));
    }
}
