//! Each message of a shared subscription goes to one of its members.

use std::collections::BTreeMap;

use leveret_sim_kit::{Marks, Verdict, require};

use super::view::View;
use crate::codec::{self, SUBSCRIPTION_ID};
use crate::history::{History, Receipt, Source};
use crate::marks::Mark;
use crate::model::subscriptions::Subscription;

const CHECKER: &str = "shared";

pub(super) fn check(views: &[View], history: &History, marks: &mut Marks<Mark>) -> Verdict {
    let views =
        Vec::from_iter(views.iter().filter(|it| it.subscriptions.iter().any(|it| it.is_shared())));
    for (number, message) in history.messages.iter().enumerate() {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &view in &views {
            for it in view.routes(message).filter(|it| it.is_shared()) {
                groups.entry((it.options.group, it.options.filter)).or_default().push((view, it));
            }
        }
        for (group, mut members) in groups {
            // The chosen member may take the message with it when its session ends.
            let dues = members.iter().map(|(view, it)| view.due_ms(message, it));
            if let Some(due_ms) =
                dues.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max())
            {
                require!(
                    members.iter().any(|(view, _)| view.has_got(number, due_ms)),
                    "A shared subscription loses no message",
                    "no member of {group:?} has message {number} at {due_ms} ms"
                );
                marks.insert(Mark::OwedToGroup);
            }
            members.dedup_by_key(|(view, _)| std::ptr::from_ref(*view));
            members.retain(|(view, _)| {
                let mut receipts = view.receipts.get(&number).into_iter().flatten();
                receipts.any(|it| view.is_live(it) && has_come_by(group, it, view))
            });
            require!(
                members.len() <= 1
                    || message.is_resent
                    || matches!(message.source, Source::Will(_)),
                "A shared subscription gives a message to one member",
                "{} of {group:?} get message {number}",
                members.len()
            );
        }
    }
    Ok(())
}

/// Whether no other subscription of the session explains the message, or one of its identifiers.
fn has_come_by(group: (u32, u32), receipt: &Receipt, view: &View) -> bool {
    let message = &view.history.messages[receipt.message];
    let is_other = |it: &&Subscription| (it.options.group, it.options.filter) != group;
    let others = || view.matching(message).filter(is_other);
    let mut ids = codec::numbers(&receipt.packet.properties, SUBSCRIPTION_ID);
    !view.routes(message).any(|it| is_other(&it))
        || ids.any(|id| others().all(|it| it.options.id != id))
}
