//! Deduplication at exchanges.
//!
//! It is decided when a message enters its queues, and not when it is routed. A key is then remembered
//! only for a message that was really taken, and in the same batch of the journal.

use alloc::vec::Vec;

use super::publish::{self, Receipt, Terms};
use super::queues::Queues;
use super::traced;
use crate::deduplication::Owner;
use crate::host::TraceEvent;
use crate::ids::{Destination, ExchangeId, QueueId};
use crate::log::Log;
use crate::marks::Mark;
use crate::message::Draft;
use crate::topology::{Passage, Route, Topology};

/// As [`publish::enqueue`], for a message that may have passed exchanges which deduplicate.
#[inline(always)]
pub(super) fn enqueue(
    (topology, queues, log): (&mut Topology, &mut Queues, &mut Log),
    draft: &mut Draft,
    passage: Option<&Passage>,
    targets: &[QueueId],
    terms: Terms,
) -> Receipt {
    match passage.filter(|_| terms.is_new) {
        None => publish::enqueue(queues, log, draft, targets, terms),
        Some(it) => enqueue_unless_known((topology, queues, log), draft, it, targets, terms),
    }
}

#[cold]
fn enqueue_unless_known(
    (topology, queues, log): (&mut Topology, &mut Queues, &mut Log),
    draft: &mut Draft,
    passage: &Passage,
    targets: &[QueueId],
    terms: Terms,
) -> Receipt {
    let (mut knowing, mut new_keys, now_ms) = (Vec::new(), Vec::new(), queues.now_ms());
    for &id in &passage.deduplicating {
        let key = topology.deduplication(id).and_then(|it| it.key_of(draft.view(), now_ms));
        let Some(key) = key else { continue };
        let is_duplicate = queues.keys.contains(Destination::Exchange(id), &key, now_ms);
        queues.trace.emit(|| TraceEvent::Deduplicated {
            exchange: (*topology.exchange(id).definition.name).into(),
            is_duplicate,
        });
        if is_duplicate { knowing.push(id) } else { new_keys.push((id, key)) }
    }
    for &id in &knowing {
        traced::note_duplicate(id, draft.view(), targets, (topology, queues));
    }
    let mut targets = targets.to_vec();
    // Once the first exchange is gone, a transaction's message keeps all of its queues.
    if !knowing.is_empty() && topology.has_exchange(passage.start) {
        Mark::DuplicateAtExchange.hit();
        let rest = Route::avoiding(&knowing, passage.start, topology, draft.view());
        // A queue that was unbound during a transaction may have been reached another way.
        let all = Route::avoiding(&[], passage.start, topology, draft.view());
        let reaches = |route: &Route, id| route.queues.binary_search(&id).is_ok();
        targets.retain(|&id| reaches(&rest, id) || !reaches(&all, id));
        new_keys.retain(|(id, _)| rest.deduplicating.contains(id));
    }
    let mut receipt = publish::enqueue(queues, log, draft, &targets, terms);
    if receipt.is_accepted() && targets.iter().any(|&id| queues.get(id).is_some()) {
        for (id, key) in new_keys {
            let owner = || owner(topology, id);
            queues.keys.insert(Destination::Exchange(id), owner, key, receipt.is_logged, log);
        }
    }
    for id in knowing {
        topology.count_duplicate(id);
        // Its confirm promises that the original is safe, which may be in a durable queue even if
        // this exchange is not durable.
        receipt.is_logged |= log.has_disk();
    }
    receipt.cost += passage.deduplicating.len() * publish::KEY_COST;
    receipt
}

pub(super) fn owner(topology: &Topology, id: ExchangeId) -> Option<Owner> {
    let exchange = topology.exchange(id);
    exchange.definition.durable.then(|| Owner::Exchange {
        vhost: topology.vhost(exchange.vhost).name.clone(),
        name: exchange.definition.name.clone(),
    })
}
