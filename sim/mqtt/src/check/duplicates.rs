//! A session gets a message again only where QoS 1 allows it.

use leveret_sim_kit::{Marks, Verdict, require};

use super::view::View;
use crate::history::{Receipt, Source};
use crate::marks::Mark;

const CHECKER: &str = "duplicates";

pub(super) fn check(view: &View, marks: &mut Marks<Mark>) -> Verdict {
    for (&number, all) in view.receipts.iter().filter(|(_, all)| all.len() > 1) {
        let (message, faults) = (&view.history.messages[number], &view.history.faults);
        if message.is_resent && message.qos == 1 {
            continue;
        }
        let live: Vec<&Receipt> = all.iter().copied().filter(|it| view.is_live(it)).collect();
        for (first, second) in live.iter().zip(live.iter().skip(1)) {
            let what = || {
                format!(
                    "message {number} comes at {} ms, and at {} ms as {:?}",
                    first.at_ms, second.at_ms, second.packet
                )
            };
            let old = &view.history.connections[first.connection];
            let has_crashed = faults.has_crash(old.admitted_ms, second.at_ms);
            let is_will = matches!(message.source, Source::Will(_));
            let may_repeat = match (first.packet.qos, message.qos) {
                (2, _) => first.is_refused,
                (1, _) => true,
                (_, 0) => has_crashed && is_will,
                (_, 1) => has_crashed,
                _ => false,
            };
            require!(
                may_repeat && first.connection != second.connection,
                "Only QoS 1 repeats a message, and only on a later connection",
                "{}",
                what()
            );
            marks.insert(Mark::Redelivered);
            require!(
                has_crashed || !(first.is_acked && old.is_disconnected),
                "An acked message is not sent again",
                "{}",
                what()
            );
            require!(
                has_crashed || (second.packet.is_duplicate && second.packet.id == first.packet.id),
                "A message is sent again with its packet id, and marked as a duplicate",
                "{}",
                what()
            );
        }
    }
    Ok(())
}
