//! The broker under the counting allocator. Its memory and work are judged after each input.
//!
//! Only what is allocated or freed inside [`Process::count`] and the broker's own methods counts.
//! So the host builds each request and each read's buffer in there, and drops each action in there.

use leveret_core::{Action, Broker, Input, Now};

use super::bounds::{LEFT_OVER_BYTES, MEMORY_CAP_BYTES};
use super::figures::Figures;
use super::plan::Plan;
use super::workload::{Work, Workload};
use crate::allocator::{Counts, measure};
use crate::violation::{Verdict, broken};

#[cfg(feature = "marks")]
use leveret_core::steps::take as take_steps;

#[cfg(not(feature = "marks"))]
fn take_steps() -> u64 {
    0
}

#[derive(Default)]
pub(super) struct Process {
    broker: Option<Broker>,
    pub is_recovering: bool,
    pub workload: Workload,
    pub figures: Figures,
    pub total_work: Work,
    /// The kind of the current input, and its work so far.
    input: &'static str,
    work: Work,
    held_bytes: i64,
    /// Of the running broker, which has no allowance for the clients of an earlier one.
    peak_bytes: u64,
    /// The least that was held after an input, since `take_floor_bytes`.
    floor_bytes: Option<i64>,
}

impl Process {
    pub fn start(&mut self, plan: &Plan, seed: [u8; 32]) {
        self.peak_bytes = 0;
        self.broker = Some(self.count(|| Broker::new(plan.config(), seed)));
        self.is_recovering = true;
    }

    /// Drops the broker. Memory that still counts then is a leak, or a mistake in the counting.
    pub fn end(&mut self) -> Verdict {
        let broker = self.broker.take();
        self.count(|| drop(broker));
        if self.held_bytes.unsigned_abs() > LEFT_OVER_BYTES {
            let promise = "A broker that is dropped holds no memory";
            broken!("memory", promise, "{} bytes still count", self.held_bytes);
        }
        Ok(())
    }

    pub fn broker(&self) -> &Broker {
        self.broker.as_ref().expect("a broker is running")
    }

    /// Counts what `work` allocates and frees as the core's memory, but not as its work.
    pub fn count<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (result, counts) = measure(work);
        self.note_memory(counts);
        result
    }

    fn note_memory(&mut self, counts: Counts) {
        let peak_bytes = (self.held_bytes + counts.peak_bytes).max(0) as u64;
        self.peak_bytes = self.peak_bytes.max(peak_bytes);
        self.figures.peak_bytes = self.figures.peak_bytes.max(peak_bytes);
        self.held_bytes += counts.net_bytes;
    }

    fn call<T>(&mut self, method: impl FnOnce(&mut Broker) -> T) -> T {
        let broker = self.broker.as_mut().expect("a broker is running");
        take_steps();
        let (result, counts) = measure(|| method(broker));
        let Counts { calls, allocated_bytes, .. } = counts;
        self.work += Work { steps: take_steps(), calls, allocated_bytes };
        self.note_memory(counts);
        result
    }

    /// Poll all actions next, and then call `finish_input`.
    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        self.input = match input {
            Input::Received { .. } => "a read from a socket",
            Input::Written { .. } => "a write to a socket",
            Input::Lost { .. } => "a lost connection",
            Input::Manage { .. } => "a management request",
            Input::Disk { .. } => "a disk reply",
            Input::Tick => "a tick",
            Input::Shutdown => "the shutdown",
            _ => "a login",
        };
        self.work = Work::default();
        self.call(|broker| broker.handle(now, input));
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.call(Broker::poll_action)
    }

    pub fn finish_input(&mut self, plan: &Plan) -> Verdict {
        let figures = &mut self.figures;
        let bound = self.workload.work_bound(plan, self.is_recovering);
        figures.inputs += 1;
        figures.memory_bound_bytes = self.workload.memory_bound_bytes(plan);
        if self.is_recovering {
            figures.most_recovery_work = figures.most_recovery_work.max(self.work);
        } else {
            figures.most_work = figures.most_work.max(self.work);
            figures.work_bound = figures.work_bound.max(bound);
        }
        self.total_work += self.work;
        self.floor_bytes = Some(self.floor_bytes.unwrap_or(i64::MAX).min(self.held_bytes));
        self.judge_memory(plan)?;
        if plan.judges_bounds { self.judge_work(bound) } else { Ok(()) }
    }

    pub fn take_floor_bytes(&mut self) -> i64 {
        self.floor_bytes.take().unwrap_or(self.held_bytes)
    }

    fn when(&self) -> &'static str {
        if self.is_recovering { " in a recovery" } else { "" }
    }

    fn judge_memory(&self, plan: &Plan) -> Verdict {
        let (peak_bytes, memory_bound_bytes) = (self.peak_bytes, self.figures.memory_bound_bytes);
        if peak_bytes > if plan.judges_bounds { memory_bound_bytes } else { MEMORY_CAP_BYTES } {
            broken!(
                "memory",
                "Memory stays within 1.5 times the limit, apart from definitions",
                "the core held {} KiB at {}{}, with a limit of {} KiB and {} KiB for definitions",
                peak_bytes >> 10,
                self.input,
                self.when(),
                plan.limit_bytes >> 10,
                self.workload.allowance_bytes() >> 10
            );
        }
        Ok(())
    }

    fn judge_work(&self, bound: Work) -> Verdict {
        for (unit, count, bound) in [
            ("steps", self.work.steps, bound.steps),
            ("allocator calls", self.work.calls, bound.calls),
            ("allocated bytes", self.work.allocated_bytes, bound.allocated_bytes),
        ] {
            if count > bound {
                let (input, when) = (self.input, self.when());
                let promise = "Each input does a bounded amount of work";
                broken!("work", promise, "{input}{when} took {count} {unit}, of {bound} allowed");
            }
        }
        Ok(())
    }
}
