//! What applications do. Each connects again when it must, until its work is done.

mod consumer;
mod publisher;

pub(crate) use consumer::Consumer;
use leveret_core::client::{Client, Event};
use leveret_sim_kit::Verdict;
pub(crate) use publisher::Publisher;

use crate::check::Checks;
use crate::scenario::site::Site;

const CHANNEL: u16 = 1;

/// What a client may touch.
pub(crate) struct Turn<'a, 'f> {
    pub checks: &'a mut Checks<'f>,
    /// Counts the connections of a run.
    pub session: usize,
    pub now_ms: u64,
}

pub(crate) trait Application {
    fn site(&self) -> Site;
    /// The channel is opening.
    fn begin(&mut self, client: &mut Client);
    fn handle(&mut self, event: Event, turn: &mut Turn) -> Verdict;
    /// Sends what is due, and returns when more will be.
    fn act(&mut self, client: &mut Client, turn: &mut Turn) -> Option<u64>;
    /// Whether it would do nothing more on this connection or another.
    fn is_done(&self) -> bool;
    /// The script has ended.
    fn hurry(&mut self);
}
