//! The witnesses that queues and exchanges give the simulator.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use super::{Destination, ExchangeId, QueueId, Vhosts};
use crate::host::{Action, QueueEvent, TraceEvent};

impl Vhosts {
    pub fn enable_trace(&mut self) {
        self.env.testimony = Some(Box::default());
    }

    /// Moves the witnesses so far to their place among `actions`.
    #[inline]
    pub fn testify(&mut self, actions: &mut VecDeque<Action>) {
        self.env.testify(actions);
    }

    /// Notes whose deeds follow.
    #[inline]
    pub(super) fn witness_turn(&mut self, id: QueueId) {
        if let Some(testimony) = &mut self.env.testimony
            && let Some(hosted) = self.queues.get(id)
        {
            testimony.vhost.replace_range(.., &self.vhosts[hosted.vhost].name);
        }
    }

    pub fn witness_take(&mut self, id: QueueId) {
        self.queues[id].queue.witness(QueueEvent::Take, &mut self.env);
    }

    pub(super) fn witness_skip(&mut self, step_ms: u64) {
        if let Some(testimony) = &mut self.env.testimony {
            testimony.witnesses.push(TraceEvent::Skip(step_ms));
        }
    }

    /// Tells where an exchange has sent a message, if it chooses by a hash.
    #[inline]
    pub(super) fn witness_choice(&mut self, id: ExchangeId, found: &[Destination]) {
        if let Some(testimony) = &mut self.env.testimony
            && self.exchanges[id].router.is_hashing()
        {
            testimony.witnesses.extend(found.iter().map(|&destination| {
                let name = match destination {
                    Destination::Queue(id) => &*self.queues[id].queue.definition.name,
                    Destination::Exchange(id) => &*self.exchanges[id].definition.name,
                };
                let chooser = (*self.exchanges[id].definition.name).into();
                TraceEvent::Choice { chooser, name: name.into() }
            }));
        }
    }
}
