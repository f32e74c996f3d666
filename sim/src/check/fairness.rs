//! Consumers of equal priority take turns, as long as nothing holds one of them back.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::consumer_priority::has_room;
use super::{Checker, Seen};
use crate::model::{ConsumerId, Model};
use crate::scenario::{ClientId, Op};
use crate::violation::{Verdict, broken};

#[derive(Default)]
pub(super) struct Fairness {
    /// For each consumer, the number of the delivery at which it last had its turn, or joined.
    turns: Vec<usize>,
    deliveries: usize,
    /// The clients that set a prefetch at some time. A consumer without room loses its place.
    limited: OnceCell<BTreeSet<ClientId>>,
}

impl Checker<'_> for Fairness {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let Seen::Delivery(delivery) = seen else { return Ok(()) };
        let Some(id) = delivery.target.consumer.filter(|&id| model.consumer(id).reader.is_none())
        else {
            return Ok(());
        };
        self.deliveries += 2;
        // A new consumer counts as having joined between the last delivery and this one.
        self.turns.resize(model.sessions.consumers().count(), self.deliveries - 1);
        let last_turn = std::mem::replace(&mut self.turns[id], self.deliveries);
        let is_passed_over = |&&other: &&ConsumerId| {
            self.turns[other] < last_turn
                && model.consumer(other).priority == model.consumer(id).priority
                && has_room(model, other)
                && !self.is_limited(model, other)
        };
        let active = model.queue(delivery.target.queue).active_consumers();
        if let Some(&other) = active.iter().find(is_passed_over) {
            let (what, other) =
                (delivery.describe(model), model.label(model.consumer(other).channel));
            broken!("fairness", "Consumers with room take turns", "{what} ahead of {other}");
        }
        Ok(())
    }
}

impl Fairness {
    fn is_limited(&self, model: &Model<'_>, id: ConsumerId) -> bool {
        let steps = model.recording().steps.iter().filter(|step| matches!(step.op, Op::Qos(_)));
        let conn = model.channel(model.consumer(id).channel).conn;
        (self.limited.get_or_init(|| steps.map(|step| step.client).collect()))
            .contains(&model.recording().streams[conn].client)
            || model.sessions.consumers().has_cleaned_up(conn)
    }
}
