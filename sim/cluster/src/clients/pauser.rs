//! A client that pauses and resumes a queue. It repeats a request until that is answered.

use leveret_core::client::Client;
use leveret_core::manage::{Answer, Refusal, Request};
use leveret_sim_kit::Verdict;

use super::job::{Job, Scene};
use super::topology::VHOST;
use crate::check::pausing::Asked;
use crate::scenario::step::Pause;

pub(crate) struct Pauser {
    step: Pause,
    answered_count: u32,
    next_ms: u64,
    /// The number of the request that is under way.
    asking: Option<usize>,
}

impl Pauser {
    pub fn new(step: Pause) -> Self {
        Self { step, answered_count: 0, next_ms: 0, asking: None }
    }
}

impl Job for Pauser {
    fn connect(&mut self, _: &mut Client, _: &mut Scene) {
        self.asking = None;
    }

    fn act(&mut self, _: &mut Client, scene: &mut Scene) -> Option<Request> {
        self.deadline().filter(|&it| it <= scene.now_ms)?;
        let Pause { queue, resume, .. } = self.step;
        let is_paused = self.answered_count.is_multiple_of(2) != resume;
        let asked = Asked { queue, is_paused, broker: scene.session.broker };
        self.asking = Some(scene.history.pausing.ask(asked));
        Some(Request::Pause { vhost: VHOST.into(), queue: queue.word().into(), is_paused })
    }

    fn deadline(&self) -> Option<u64> {
        (self.asking.is_none() && !self.is_done()).then_some(self.next_ms)
    }

    fn handle_answer(&mut self, answer: Result<Answer, Refusal>, scene: &mut Scene) -> Verdict {
        let number = self.asking.take().expect("a request was sent");
        if answer.is_ok() {
            scene.history.pause_answered(number);
            self.answered_count += 1;
        }
        self.next_ms = scene.now_ms + u64::from(self.step.every_ms);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.answered_count == self.step.count
    }
}
