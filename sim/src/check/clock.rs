//! Across a restart, the queues' clock moves on by the time that has really passed.
//!
//! The one exception is a step of the wall clock after the last batch on disk, which no broker can
//! tell from time spent down.

use super::{Checker, Seen};
use crate::model::{Model, Snapshot};
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "clock";
/// Steps that add up to less may go unnoticed.
const NOISE_MS: u64 = 10;
/// How much older than a stored message the stored time may be.
const STALE_MS: u64 = 1_000;

#[derive(Default)]
pub(super) struct Clock {
    /// The offset of the queues' clock at a crash on purpose, through which that clock keeps
    /// running.
    running_offset_ms: Option<i64>,
}

impl<'a> Checker<'a> for Clock {
    fn check(&mut self, model: &Model<'a>, seen: &Seen<'_, 'a>) -> Verdict {
        match *seen {
            Seen::Event(What::Booted(_)) => self.running_offset_ms = None,
            Seen::Event(What::Crashed) => {
                self.running_offset_ms = Some(model.env.clocks.queue_offset_ms)
            }
            Seen::Recovering(_)
                if self.running_offset_ms == Some(model.env.clocks.queue_offset_ms) => {}
            Seen::Recovering(snapshot) => return check_restart(model, snapshot),
            _ => {}
        }
        Ok(())
    }
}

fn check_restart(model: &Model<'_>, snapshot: &Snapshot<'_>) -> Verdict {
    let (then, now) = (snapshot.clocks, model.env.clocks);
    let error_ms = now.queue_offset_ms - then.queue_offset_ms;
    let unseen_ms = now.wall_offset_ms - then.wall_offset_ms;
    let slack_ms = (NOISE_MS + then.shutdown_steps_ms) as i64;
    if !(unseen_ms.min(0) - slack_ms..=unseen_ms.max(0) + slack_ms).contains(&error_ms) {
        broken!(
            NAME,
            "Deadlines count the time that really passes",
            "a restart moved them by {} ms",
            -error_ms
        );
    }
    let survivors = snapshot.survivors(&model.engine).into_keys();
    let newest_ms = survivors.map(|(queue, at)| model.queue(queue).copy(at).entered_ms).max();
    if newest_ms.is_some_and(|ms| model.clock_ms() + STALE_MS < ms) && error_ms < -slack_ms {
        broken!(
            NAME,
            "A wall clock in the past holds up no deadline",
            "a restart went back to before a message came"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::tests::assert_caught;
    use super::What;

    fn assert_shift_caught(steps: &str, shift_ms: i64, promise: &str) {
        assert_caught(steps, &format!("clock: {promise}"), |history| {
            let events = history.events.to_mut().iter_mut();
            let resumed = events.filter_map(|it| match &mut it.what {
                What::ClockResumed(ms) => Some(ms),
                _ => None,
            });
            let clock_ms = resumed.last().unwrap();
            *clock_ms = clock_ms.saturating_add_signed(shift_ms);
        });
    }

    #[test]
    fn clock_that_follows_a_known_step_is_caught() {
        let steps = "set storage; wall-jump ms=3600000; restart";
        assert_shift_caught(steps, 3_600_000, "Deadlines count the time that really passes");
    }

    #[test]
    fn clock_that_goes_back_before_a_stored_message_is_caught() {
        let steps = "set storage; a1 queue.declare queue=q durable; a1 publish key=q persistent; \
                     wait ms=500; wall-jump ms=-3600000 &; kill";
        assert_shift_caught(steps, -60_000, "A wall clock in the past holds up no deadline");
    }
}
