//! What only tests may ask: moving the clock, starting afresh, waiting for a depth, and faults.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use super::rights::Rights;
use super::{Desk, Job, Result, SLICE, Step, denied, invalid, not_found};
use crate::access::first_settings;
use crate::arguments::MAX_DURATION_MS;
use crate::chaos::MAX_ARMED;
use crate::host::Event;
use crate::host::manage::{Answer, Definition, Fault, TestControl};

/// The clock stops at a century, far below what would overflow a deadline.
const MAX_SKEW_MS: u64 = 10 * MAX_DURATION_MS as u64;

impl Desk<'_> {
    pub(super) fn control(&mut self, rights: &Rights, control: TestControl) -> Result {
        rights.need_administrator()?;
        if !self.cx.config.test_controls {
            return Err(denied("the broker was started without test controls"));
        }
        match control {
            TestControl::AdvanceClock { by_ms }
                if self.cx.vhosts.clock.skipped_ms().saturating_add(by_ms) > MAX_SKEW_MS =>
            {
                Err(invalid("the clock can be advanced by 100 years in all"))
            }
            TestControl::AdvanceClock { by_ms } => {
                Ok(Step::Start(Box::new(Advance { left_ms: by_ms })))
            }
            TestControl::Reset { definitions } => self.reset(definitions),
            TestControl::AwaitDepth { vhost, queue, depth, timeout_ms } => {
                let deadline_ms = self.cx.now.monotonic_ms.saturating_add(timeout_ms);
                Ok(Step::Start(Box::new(AwaitDepth { vhost, queue, depth, deadline_ms })))
            }
            TestControl::Inject { fault, queue } => self.inject(fault, queue),
        }
    }

    fn reset(&mut self, definitions: Vec<Definition>) -> Result {
        self.connections.close_where(
            |_| true,
            "broker forced connection closure with reason 'reset'",
            self.cx,
        );
        while let Some(key) = { self.cx.vhosts.settings.iter().next().map(|(key, _)| key.clone()) }
        {
            self.remove_setting(&key);
        }
        self.cx.vhosts.found(first_settings(&self.cx.config));
        self.cx.chaos.iter_mut().for_each(|it| it.reset());
        self.import(definitions)?;
        Ok(Step::Durable(Answer::Done))
    }

    fn inject(&mut self, fault: Fault, queue: Option<String>) -> Result {
        let cx = &mut *self.cx;
        let chaos = cx.chaos.as_mut().expect("test controls bring chaos along");
        let step = match fault {
            Fault::Crash if cx.config.storage.is_none() => {
                return Err(invalid("a crash needs a data directory to recover from"));
            }
            Fault::Crash => {
                chaos.wants_crash = true;
                Step::Start(Box::new(Recovery { has_crashed: false }))
            }
            Fault::CancelConsumer => {
                let ids = cx.consumers.keys().filter(|&id| {
                    let report = self.connections.consumer_report(id, cx);
                    report.is_some_and(|it| queue.as_ref().is_none_or(|name| *name == it.queue))
                });
                let ids: Vec<_> = ids.collect();
                ids.iter().for_each(|&id| self.connections.cancel(id, cx));
                Step::Done(Answer::Count(ids.len() as u64))
            }
            _ if chaos.armed.len() >= MAX_ARMED => {
                return Err(invalid(format_args!("{MAX_ARMED} faults are waiting already")));
            }
            _ => {
                chaos.armed.push((fault, queue));
                return Ok(Step::Done(Answer::Count(1)));
            }
        };
        cx.log(Event::Fault { fault, queue: queue.unwrap_or_default(), nth: 0 });
        Ok(step)
    }
}

/// Goes from deadline to deadline, so that a message can climb a whole ladder of TTLs.
#[derive(Debug)]
struct Advance {
    left_ms: u64,
}

impl Job for Advance {
    fn step(&mut self, desk: &mut Desk) -> Result {
        let vhosts = &mut desk.cx.vhosts;
        for _ in 0..SLICE {
            match vhosts.skip_ahead(self.left_ms) {
                None => return Ok(Step::Wait(Some(desk.cx.now.monotonic_ms + 1))),
                Some(_) if self.left_ms == 0 && !vhosts.has_work() => {
                    return Ok(Step::Done(Answer::Done));
                }
                Some(step_ms) => {
                    self.left_ms -= step_ms;
                    // What falls due may be what a job waits for that has had its turn.
                    desk.cx.wants_tick = true;
                }
            }
        }
        Ok(Step::Yield)
    }
}

/// The queue need not exist yet: the program under test may be about to declare it.
#[derive(Debug)]
struct AwaitDepth {
    vhost: String,
    queue: String,
    depth: u64,
    deadline_ms: u64,
}

impl Job for AwaitDepth {
    fn step(&mut self, desk: &mut Desk) -> Result {
        let vhosts = &desk.cx.vhosts;
        let vhost = Rights::HOST.visit(&self.vhost, vhosts)?;
        let ready =
            vhosts.peek_queue(vhost, &self.queue).map(|id| vhosts.queue(id).ready_messages());
        if ready != Some(self.depth) && desk.cx.now.monotonic_ms < self.deadline_ms {
            return Ok(Step::Wait(Some(self.deadline_ms)));
        }
        let missing =
            || not_found(format_args!("no queue '{}' in vhost '{}'", self.queue, self.vhost));
        Ok(Step::Done(Answer::Count(ready.ok_or_else(missing)?)))
    }
}

/// Outlives the crash that it has asked for, and answers once the broker is back.
#[derive(Debug)]
struct Recovery {
    has_crashed: bool,
}

impl Job for Recovery {
    fn step(&mut self, _: &mut Desk) -> Result {
        Ok(if self.has_crashed { Step::Done(Answer::Count(1)) } else { Step::Wait(None) })
    }

    fn abort(&mut self, _: &mut Desk) -> bool {
        self.has_crashed = true;
        false
    }
}
