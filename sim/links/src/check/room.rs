//! A federated queue pulls only for a consumer with room.
//!
//! Each of its links may ask for all the room that there is, and what is asked for comes even if the room has
//! gone. So the pulled messages that wait in a queue never exceed that, and what consumers have given back.

use leveret_sim_kit::{Verdict, require};

use super::messages::Messages;
use super::seen::{View, queue_report};
use crate::flow::{Flow, Place};
use crate::scenario::step::{Consume, Kind};

const CHECKER: &str = "room";

#[derive(Default)]
pub(crate) struct Room {
    /// The sum of the prefetches of all consumers that each place has had.
    offered: [Offer; 3],
}

#[derive(Default, Clone, Copy)]
struct Offer {
    messages: u64,
    is_unlimited: bool,
}

impl Room {
    pub fn note_consumer(&mut self, place: Place, step: &Consume) {
        if !step.low {
            self.offered[place].messages += u64::from(step.prefetch);
            self.offered[place].is_unlimited |= step.no_ack || step.prefetch == 0;
        }
    }

    /// `repeats` is how many messages faults may have added.
    pub(super) fn check(
        &self,
        flow: &Flow,
        messages: &Messages,
        repeats: u64,
        views: &[View],
    ) -> Verdict {
        for place in (0..flow.sites.len()).filter(|_| flow.spec.kind == Kind::Queue) {
            let Offer { messages: offered, is_unlimited } = self.offered[place];
            let Some(queue) = queue_report(flow, place, views).filter(|_| !is_unlimited) else {
                continue;
            };
            let own = messages.all.iter().filter(|it| it.sent.place == place).count() as u64;
            let links = flow.links_into(place).count() as u64;
            let most = if offered == 0 { own } else { own + (links + 1) * offered + repeats };
            let held = if offered == 0 { queue.traffic.enqueued } else { queue.ready_messages };
            require!(
                held <= most,
                "A federated queue pulls only for a consumer with room",
                "{} at {place} has {held} messages, with {own} published there and room for {offered}",
                flow.name
            );
        }
        Ok(())
    }
}
