//! A disk that leaves a request unanswered for long raises an alarm, which blocks publishers until it
//! has answered. No other disk does.

use leveret_core::manage::Answer;
use leveret_core::{Event, Shortage};

use super::{Checker, Seen};
use crate::model::Model;
use crate::recording::What;
use crate::scenario::Op;
use crate::violation::{Verdict, broken};

const NAME: &str = "slow-disk";
const SLOW_MS: u64 = 10_000;
/// How late a timer may ring, or a paused broker go on.
const GRACE_MS: u64 = 9_000;

#[derive(Default)]
pub(super) struct SlowDisk {
    is_raised: bool,
    /// When the alarm was last raised, until a request turns out to have waited so long by then.
    unexplained_ms: Option<u64>,
    has_paused: bool,
    /// A broker that has stopped raises no alarm, though its last requests may go on.
    stopped_ms: Option<u64>,
}

impl Checker<'_> for SlowDisk {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let now_ms = model.now_ms();
        match *seen {
            Seen::Event(What::Booted(_) | What::Crashed) => {
                *self = Self { has_paused: self.has_paused, ..Self::default() }
            }
            Seen::Event(What::Stopped) => self.stopped_ms = Some(now_ms),
            Seen::Event(&What::Step(index)) => {
                self.has_paused |= matches!(model.recording().steps[index].op, Op::Pause(_));
            }
            Seen::Event(What::Disk(done)) => {
                // After a crash on purpose, the core's requests wait for those of its last life.
                let may_crash = model.config().chaos.is_some() || model.config().test_controls;
                self.unexplained_ms
                    .take_if(|ms| may_crash || now_ms - done.waited_ms + SLOW_MS <= *ms);
                let unwatched_ms = self.stopped_ms.map_or(0, |ms| now_ms - ms);
                if done.waited_ms > SLOW_MS + GRACE_MS + unwatched_ms
                    && !self.is_raised
                    && !self.has_paused
                    && !may_crash
                {
                    broken!(
                        NAME,
                        "A slow disk is an alarm",
                        "{} took {} ms",
                        done.request,
                        done.waited_ms
                    );
                }
            }
            Seen::Event(What::Log(event)) => match **event {
                Event::DiskSlow { .. } if !self.is_raised => {
                    (self.is_raised, self.unexplained_ms) = (true, Some(now_ms))
                }
                Event::DiskAnswers { .. } if self.is_raised && self.unexplained_ms.is_none() => {
                    self.is_raised = false
                }
                Event::DiskSlow { .. } | Event::DiskAnswers { .. } => {
                    broken!(NAME, "Only a slow disk is an alarm, and once", "the log has: {event}");
                }
                _ => {}
            },
            Seen::Event(What::Answered(_, answer)) => {
                if let Ok(Answer::Overview(it)) = &**answer
                    && self.unexplained_ms.is_some()
                    && it.shortage != Some(Shortage::SlowDisk)
                {
                    broken!(NAME, "An overview shows the alarm", "it has {:?}", it.shortage);
                }
            }
            Seen::Admitted { conn, .. }
                if self.unexplained_ms.is_some() && !model.connection(conn).has_hung_up =>
            {
                let who = model.recording().label(conn, 0);
                broken!(NAME, "Publishers wait while the disk is slow", "{who} did not");
            }
            _ => {}
        }
        Ok(())
    }
}
