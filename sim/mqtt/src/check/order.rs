//! A session first gets the messages of one publisher in the order in which they were sent.

use std::collections::BTreeMap;

use leveret_sim_kit::{Verdict, require};

use super::view::View;
use crate::history::Source;

const CHECKER: &str = "order";

pub(super) fn check(view: &View) -> Verdict {
    let mut newest = BTreeMap::new();
    for receipt in view.session.receipts.iter().filter(|it| view.is_live(it)) {
        let (number, message) = (receipt.message, &view.history.messages[receipt.message]);
        let is_first = std::ptr::eq(view.receipts[&number][0], receipt);
        if is_first && !matches!(message.source, Source::Will(_)) {
            let newest = newest.entry(message.source).or_insert(number);
            // Its first copy may have gone nowhere.
            let is_routed = view.matching(message).any(|it| {
                let is_sure = it.is_sure(message.sent_ms, receipt.at_ms);
                is_sure && !it.is_shared() && !it.excludes(message) && it.qos_of(message) > 0
            });
            require!(
                *newest <= number || (message.is_resent && !is_routed),
                "A publisher's messages keep their order",
                "connection {} gets message {number} after {newest}",
                receipt.connection
            );
            *newest = number.max(*newest);
        }
    }
    Ok(())
}
