//! `set repeat`: the steps are taken again and again on the same connections, so that a small leak
//! adds up.
//!
//! A sound broker also grows for a while, as its buffers fill. So the
//! number of rounds doubles until the heap has stopped growing, or is sure not to.

use std::collections::BTreeSet;

use leveret_core::Usage;

use crate::recording::LAST_ROUND;
use crate::scenario::op::*;
use crate::scenario::{Scope, Step};

/// The heap is first compared between this round and twice this.
const FIRST_COMPARED_ROUND: u32 = 4;

#[derive(Default)]
pub(super) struct Rounds {
    pub ended: u32,
    /// The heap and the tables when the number of rounds was last a power of two.
    earlier: Option<(u64, Usage)>,
}

impl Rounds {
    /// Says whether another round follows.
    pub fn end_one(&mut self, heap_bytes: Option<u64>, usage: Usage) -> bool {
        self.ended += 1;
        if !self.ended.is_power_of_two() || self.ended < FIRST_COMPARED_ROUND {
            return true;
        }
        let (heap_bytes, mut tables) = (heap_bytes.unwrap_or(0), usage);
        (tables.memory_bytes, tables.timers) = (0, 0);
        self.earlier.replace((heap_bytes, tables)).is_none_or(|(earlier_bytes, earlier)| {
            let grows = heap_bytes >= earlier_bytes + u64::from(self.ended / 2);
            grows && tables == earlier && self.ended < LAST_ROUND
        })
    }
}

/// The steps by which clients give up what they hold after `steps`, and keep their channels.
pub(super) fn tidy_up(steps: &[Step]) -> Vec<Step> {
    let (mut tidying, mut settling, mut committing) =
        (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for step in steps.iter().filter(|it| it.op.scope() == Scope::Channel) {
        let actor = (step.client, step.channel);
        match &step.op {
            Op::DeclareQueue(DeclareQueue { queue, exclusive: true, .. }) => {
                let delete = DeleteQueue { queue: queue.clone(), ..Default::default() };
                tidying.push(Step::new(step.client, step.channel, delete));
            }
            Op::Consume(_) | Op::Get(_) | Op::Publish(Publish { unfinished: true, .. }) => {
                settling.insert(actor);
            }
            Op::SelectTx(_) => _ = committing.insert(actor),
            _ => {}
        }
    }
    let ack_all = Ack { tag: Some(0), multiple: true, ..Default::default() };
    tidying.extend(settling.iter().map(|it| Step::new(it.0, it.1, ack_all.clone())));
    tidying.extend(committing.iter().map(|it| Step::new(it.0, it.1, Commit {})));
    tidying
}
