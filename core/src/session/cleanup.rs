//! Ending more consumers, deliveries and exclusive queues than one input has time for.
//!
//! Meanwhile the session takes no frame and no delivery, and its reply waits. So to other clients it is
//! as if it had ended them one by one, except that a queue waits for all that is to return to it.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::consumers::{Consumers, Prefetch, Unacked};
use super::wait_lists::OutputWaitList;
use crate::engine::{Engine, spend};
use crate::host::{ConnectionId, TraceEvent};
use crate::ids::ConsumerId;
use crate::marks::Mark;
use crate::queue::Outcome;
use crate::trace::Trace;

/// What ending a consumer or deleting a queue counts for in a budget. A delivery counts for 1, and
/// each run of them for some more.
const REMOVAL_COST: usize = 16;
const RUN_COST: usize = 4;

#[derive(Debug)]
pub(super) enum Task {
    Cancel(ConsumerId),
    /// Their channel has forgotten them.
    Settle(Unacked, Outcome),
    DeleteExclusiveQueues,
}

#[derive(Debug, Default)]
pub(super) struct Cleanup {
    pub tasks: VecDeque<Task>,
    /// The frames that follow once all tasks are done.
    pub replies: Vec<u8>,
}

impl Cleanup {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn settle(&mut self, run: Unacked, outcome: Outcome, engine: &mut Engine) {
        if outcome.is_return() {
            engine.returns.announce(run.queue, run.count);
        }
        self.tasks.push_back(Task::Settle(run, outcome));
    }

    /// Goes on as far as the budget of sessions allows. `waiting` has the session's consumers that wait
    /// for its output.
    pub fn run(
        &mut self,
        id: ConnectionId,
        waiting: &mut OutputWaitList,
        consumers: &mut Consumers,
        engine: &mut Engine,
        trace: &Trace,
    ) {
        Mark::CleanupSliced.hit();
        while engine.budget.sessions > 0
            && let Some(task) = self.tasks.front_mut()
        {
            let (cost, is_done) = match task {
                Task::Cancel(consumer) if engine.is_locked(consumers[*consumer].queue) => return,
                Task::Settle(run, _) if engine.is_locked(run.queue) => return,
                &mut Task::Cancel(consumer) => {
                    if engine.has_queue(consumers[consumer].queue) {
                        trace.emit(|| TraceEvent::Cleanup(id, 1));
                    }
                    waiting.remove(consumer, &consumers.remove(consumer, engine));
                    (REMOVAL_COST, true)
                }
                Task::Settle(run, outcome) => {
                    let count = run.count.min(engine.budget.sessions.div_ceil(2) as u64);
                    trace.emit(|| TraceEvent::Cleanup(id, count));
                    if outcome.is_return() {
                        engine.returns.arrive(run.queue, count);
                    }
                    let mut shared = Prefetch { limit: 0, unacked: count };
                    consumers.settle(run.split_front(count), *outcome, &mut shared, engine);
                    (RUN_COST + 2 * count as usize, run.count == 0)
                }
                Task::DeleteExclusiveQueues => {
                    (REMOVAL_COST, !engine.edit().delete_exclusive_queue(id, true))
                }
            };
            spend(&mut engine.budget.sessions, cost);
            self.tasks.pop_front_if(|_| is_done);
        }
        if self.is_idle() {
            trace.emit(|| TraceEvent::Cleanup(id, 0));
            self.tasks = VecDeque::new();
        }
        consumers.wake_if_memory_allows(engine);
    }
}
