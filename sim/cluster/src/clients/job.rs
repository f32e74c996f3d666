//! What all clients have in common. A job outlives its connections.

use leveret_core::client::{Client, Event};
use leveret_core::manage::{Answer, Refusal, Request};
use leveret_sim_kit::Verdict;

use crate::check::Session;
use crate::check::definitions::Definitions;
use crate::check::history::History;

/// The channel that every client opens.
pub(crate) const CHANNEL: u16 = 1;

/// Where a client is, and where it notes what it sees.
pub(crate) struct Scene<'a> {
    pub now_ms: u64,
    pub session: Session,
    pub history: &'a mut History,
    pub definitions: &'a mut Definitions,
}

pub(crate) trait Job {
    /// Forgets the last connection, and begins on a new one.
    fn connect(&mut self, amqp: &mut Client, scene: &mut Scene);
    /// Sends what is due. A management request goes to the same broker.
    fn act(&mut self, amqp: &mut Client, scene: &mut Scene) -> Option<Request>;
    /// When to act again, if nothing arrives before.
    fn deadline(&self) -> Option<u64>;
    fn handle_event(&mut self, _: Event, _: &mut Scene) -> Verdict {
        Ok(())
    }
    fn handle_answer(&mut self, _: Result<Answer, Refusal>, _: &mut Scene) -> Verdict {
        Ok(())
    }
    fn is_done(&self) -> bool;
}
