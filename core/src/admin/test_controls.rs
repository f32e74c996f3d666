//! What only tests may ask: moving the clock, starting afresh, waiting for a depth, and faults.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use super::job::{Job, JobContext, SLICE, Step};
use super::preparation::Prepared;
use super::refusals::{Result, denied, invalid, not_found};
use super::rights::Rights;
use super::{import, settings};
use crate::access::first_settings;
use crate::arguments::MAX_DURATION_MS;
use crate::chaos::MAX_INJECTED;
use crate::context::Context;
use crate::engine::{Engine, Wait};
use crate::host::Event;
use crate::host::manage::{Answer, Definition, Fault, TestControl};
use crate::session::Sessions;

/// The clock stops at a century, far below what would overflow a deadline.
const MAX_SKEW_MS: u64 = 10 * MAX_DURATION_MS as u64;

pub(super) fn handle(
    rights: &Rights,
    control: TestControl,
    sessions: &mut Sessions,
    cx: &mut Context,
) -> Result<Step> {
    rights.need_administrator()?;
    if !cx.config.test_controls {
        return Err(denied("the broker was started without test controls"));
    }
    match control {
        TestControl::AdvanceClock { by_ms }
            if cx.engine.clock().skipped_ms().saturating_add(by_ms) > MAX_SKEW_MS =>
        {
            Err(invalid("the clock can be advanced by 100 years in all"))
        }
        TestControl::AdvanceClock { by_ms } => {
            Ok(Step::Start(Box::new(Advance { left_ms: by_ms })))
        }
        TestControl::Reset { definitions } => reset(&definitions, sessions, cx),
        TestControl::AwaitDepth { vhost, queue, depth, timeout_ms } => {
            let deadline_ms = cx.now.monotonic_ms.saturating_add(timeout_ms);
            Ok(Step::Start(Box::new(AwaitDepth { vhost, queue, depth, deadline_ms })))
        }
        TestControl::Inject { fault, queue } => inject(fault, queue, sessions, cx),
    }
}

fn reset(definitions: &[Definition], sessions: &mut Sessions, cx: &mut Context) -> Result<Step> {
    sessions.close_where(|_, _| true, "broker forced connection closure with reason 'reset'", cx);
    sessions.finish_cleanups(cx);
    while let Some(key) = { cx.engine.settings().iter().next().map(|(key, _)| key.clone()) } {
        settings::remove(&key, sessions, cx);
    }
    // What follows needs the room that the deleted queues take.
    cx.engine.finish_deletions();
    cx.engine.edit().install_settings(first_settings(&cx.config));
    cx.chaos.iter_mut().for_each(|it| it.reset());
    import::import(definitions, Prepared::of(definitions, &cx.engine), sessions, cx)?;
    Ok(Step::Durable(Answer::Done))
}

fn inject(
    fault: Fault,
    queue: Option<String>,
    sessions: &mut Sessions,
    cx: &mut Context,
) -> Result<Step> {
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
            let ids = sessions.all_consumer_ids().filter(|&id| {
                let report = sessions.consumer_report(id, &cx.engine);
                report.is_some_and(|it| queue.as_ref().is_none_or(|name| *name == it.queue))
            });
            let ids: Vec<_> = ids.collect();
            ids.iter().for_each(|&id| sessions.cancel_consumer(id, cx));
            Step::Done(Answer::Count(ids.len() as u64))
        }
        _ if chaos.injected.len() >= MAX_INJECTED => {
            return Err(invalid(format_args!("{MAX_INJECTED} faults are waiting already")));
        }
        _ => {
            chaos.injected.push((fault, queue));
            return Ok(Step::Done(Answer::Count(1)));
        }
    };
    cx.actions.log(Event::Fault { fault, queue: queue.unwrap_or_default(), nth: 0 });
    Ok(step)
}

/// Goes from deadline to deadline, so that a message can pass through several TTL queues in a row.
#[derive(Debug)]
struct Advance {
    left_ms: u64,
}

impl Job for Advance {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let engine = &mut *cx.engine;
        for _ in 0..SLICE {
            match engine.skip_ahead(self.left_ms) {
                None => return Ok(Step::Poll(Some(cx.now_ms + 1))),
                Some(_) if self.left_ms == 0 && !engine.wants_tick() => {
                    return Ok(Step::Done(Answer::Done));
                }
                Some(step_ms) => {
                    self.left_ms -= step_ms;
                    // What falls due may be what a job waits for that has had its turn.
                    *cx.wants_tick = true;
                }
            }
        }
        Ok(Step::Wait(Wait::Tick))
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
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let engine = &*cx.engine;
        let vhost = Rights::HOST.visible_vhost(&self.vhost, engine)?;
        let ready = engine
            .topology()
            .find_any_queue(vhost, &self.queue)
            .map(|id| engine.queue(id).ready_messages());
        if ready != Some(self.depth) && cx.now_ms < self.deadline_ms {
            return Ok(Step::Poll(Some(self.deadline_ms)));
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
    fn step(&mut self, _: &mut JobContext) -> Result<Step> {
        Ok(if self.has_crashed { Step::Done(Answer::Count(1)) } else { Step::Poll(None) })
    }

    fn abort(&mut self, _: &mut Engine) -> bool {
        self.has_crashed = true;
        false
    }
}
