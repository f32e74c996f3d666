//! A subscription brings the retained messages that it matches, once each, unless it asks for none.

use leveret_sim_kit::{Marks, Verdict, require};

use super::view::View;
use crate::marks::Mark;
use crate::model::{lifetime, messages};

const CHECKER: &str = "retained";

pub(super) fn check(view: &View, marks: &mut Marks<Mark>) -> Verdict {
    let history = view.history;
    for it in view.subscriptions.iter().filter(|it| it.brings_retained() == Some(true)) {
        let (connection, asked_ms) =
            (&history.connections[it.change.connection], it.change.asked_ms);
        let Some(due_ms) = lifetime::drained_ms(connection, it.change.answered_ms, history) else {
            continue;
        };
        for (number, message) in history.messages.iter().enumerate() {
            if messages::is_retained(number, (asked_ms, due_ms), history)
                && it.matches(message)
                && messages::surely_fits(message, connection)
            {
                let mut receipts = view.receipts.get(&number).into_iter().flatten();
                require!(
                    receipts.any(|it| it.packet.retain && (asked_ms..=due_ms).contains(&it.at_ms)),
                    "A new subscription gets the retained messages",
                    "that of connection {} at {asked_ms} ms lacks message {number}",
                    it.change.connection
                );
                marks.insert(Mark::OwedRetained);
            }
        }
    }
    for (&number, all) in view.receipts.iter().filter(|(_, all)| all.len() > 1) {
        let (message, last) = (&history.messages[number], all[all.len() - 1]);
        let count =
            all.iter().filter(|it| it.packet.retain && it.connection == last.connection).count();
        let live = view.matching(message).any(|it| it.options.retain_as_published);
        require!(
            message.is_resent
                || !last.packet.retain
                || count <= view.replays(last).count() + usize::from(live),
            "A retained message is sent once for each subscription that asks for it",
            "connection {} gets message {number} {count} times",
            last.connection
        );
    }
    Ok(())
}
