//! Without a fault, a consumer gets one publisher's messages in order, if they take the same links.

use std::collections::BTreeMap;

use leveret_sim_kit::{Verdict, require};

use crate::flow::Flow;
use crate::message::MessageId;

const CHECKER: &str = "order";

#[derive(Default)]
pub(super) struct Order {
    /// By the sessions of the publisher and the consumer, and the links between them.
    last: BTreeMap<((usize, usize), Vec<usize>), MessageId>,
}

impl Order {
    pub fn check(
        &mut self,
        flow: &Flow,
        id: MessageId,
        sessions: (usize, usize),
        links: &[usize],
    ) -> Verdict {
        let last = self.last.insert((sessions, links.into()), id);
        require!(
            last.is_none_or(|last| last < id),
            "Without a fault, messages keep their order",
            "message {id} of {} comes after {last:?}",
            flow.name
        );
        Ok(())
    }
}
