//! What the broker has acknowledged, and each will that is due, reaches every session that subscribes to it.

use leveret_sim_kit::{Marks, Verdict, require};

use super::view::View;
use crate::history::Source;
use crate::marks::Mark;

const CHECKER: &str = "loss";

pub(super) fn check(view: &View, marks: &mut Marks<Mark>) -> Verdict {
    for (number, message) in view.history.messages.iter().enumerate() {
        let own = view.matching(message).filter(|it| !it.is_shared());
        let Some(due_ms) = own.filter_map(|it| view.due_ms(message, it)).min() else { continue };
        let (mark, promise) = match message.source {
            Source::Client(_) => (Mark::Owed, "No acknowledged message is lost"),
            Source::Amqp(_) => (Mark::OwedFromAmqp, "No confirmed message is lost"),
            Source::Will(_) => (Mark::OwedWill, "A will is published when it is due"),
        };
        require!(
            view.has_got(number, due_ms),
            promise,
            "client {} lacks message {number} at {due_ms} ms, which is from {} to {} ms",
            view.session.client,
            message.sent_ms,
            message.acked_ms
        );
        marks.insert(mark);
        if view.history.faults.has_crash(message.acked_ms, view.receipts[&number][0].at_ms) {
            marks.insert(Mark::OwedAfterCrash);
        }
    }
    Ok(())
}
