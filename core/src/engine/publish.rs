//! The one way into queues, for every caller: sessions, transactions, management, moves, dead
//! letters and delayed messages.

use alloc::vec::Vec;
use core::mem;

use super::message_route;
use super::queues::Queues;
use crate::access::Principal;
use crate::deduplication::{Key, Owner};
use crate::exception::{Exception, Result, raise};
use crate::host::manage::{Discard, LifeEvent};
use crate::host::{Config, QueueEvent};
use crate::ids::{Destination, QueueId};
use crate::log::Log;
use crate::marks::Mark;
use crate::message::{Draft, Message, check_expiration};
use crate::queue::{Admission, Queue, SharedMessage};
use crate::steps;
use crate::topology::{Route, Topology};
use crate::trace::Trace;
use crate::wire::Properties;

/// A message is shared once its copies would fill this share of a page.
const MAX_COPIED_DIVISOR: usize = 4;
/// What a copy counts for in a budget if it needs a new page, and how many bytes of a message count
/// for one more.
const NEW_PAGE_COST: usize = 4;
const BYTES_PER_COST: usize = 256;
/// What looking up and remembering a key counts for.
pub(super) const KEY_COST: usize = 12;

/// What happens when one of a message's queues is at its length limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    /// Each queue does as its `x-overflow` says.
    Overflow,
    /// The same, but if one refuses the message then none gets it, so that it can be sent again.
    AllOrNone,
    /// No queue gets the message, and none drops another for it. The caller still has it.
    Refuse,
}

/// On what terms a message enters its queues.
#[derive(Debug, Clone, Copy)]
pub(super) struct Terms {
    pub when_full: WhenFull,
    /// Whether it can be a duplicate. One that has been in a queue cannot: it may be on its way back
    /// there, for another try.
    pub is_new: bool,
    /// Whether a client sent it, so that a refusal is a step in its life.
    is_published: bool,
}

impl Terms {
    pub const PUBLISHED: Self = Self::published(WhenFull::Overflow);
    pub const MOVED: Self = Self { when_full: WhenFull::Refuse, ..Self::BY_BROKER };
    pub const BY_BROKER: Self = Self { is_new: false, is_published: false, ..Self::PUBLISHED };

    /// Only `leveret shovel` asks for `Refuse`. Its source has taken each message as no duplicate, perhaps
    /// hours apart, and here they arrive together.
    pub const fn published(when_full: WhenFull) -> Self {
        Self { when_full, is_new: !matches!(when_full, WhenFull::Refuse), is_published: true }
    }
}

/// What became of a message in its queues.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Receipt {
    /// It is in the log, or the message is of which it is a duplicate. So a confirm must wait for the commit.
    pub is_logged: bool,
    /// How many queues were full.
    pub refusals: usize,
    /// What making the copies counts for in a budget.
    pub cost: usize,
}

impl Receipt {
    pub fn is_accepted(self) -> bool {
        self.refusals == 0
    }
}

/// Refuses a body that no amount of waiting would make room for. `unfinished_bytes` is what the
/// publisher has in other messages and transactions.
#[inline]
pub(crate) fn check_size(size: u64, unfinished_bytes: usize, config: &Config) -> Result {
    let (max_size, limit) = (config.max_message_bytes, config.memory_limit_bytes);
    if size > max_size as u64 {
        raise!(
            PreconditionFailed,
            "message size {size} is larger than configured max size {max_size}"
        );
    }
    if unfinished_bytes + size as usize > limit / 2 {
        return Err(Exception::at_memory_limit(format_args!(
            "message size {size}, with {unfinished_bytes} bytes of unfinished messages and \
             transactions on this connection, is more than half of the memory limit {limit}"
        )));
    }
    Ok(())
}

/// Checks the properties that mean something to the broker.
#[inline(always)]
pub(crate) fn check_properties(principal: &Principal, properties: &Properties) -> Result {
    properties.user_id.map_or(Ok(()), |claimed| principal.grant.user_id(claimed))?;
    properties.expiration.map_or(Ok(()), check_expiration)
}

/// Whether the principal may publish this message.
#[inline(always)]
pub(super) fn authorize(topology: &Topology, principal: &Principal, message: Message) -> Result {
    principal.grant.publish(message, || topology.is_topic(principal.vhost, message.exchange()))
}

/// Checks the principal's right to a new message, and finds its queues.
#[inline]
pub(super) fn route(
    topology: &mut Topology,
    principal: &Principal,
    draft: &mut Draft,
    route: &mut Route,
    trace: &Trace,
) -> Result {
    if draft.view().has_dead_letter_route()
        && topology.vhost(principal.vhost).rules.message_may_set_dead_letter_route()
    {
        message_route::accept(principal, draft)?;
    }
    authorize(topology, principal, draft.view())?;
    route.find(topology, principal.vhost, draft.view(), trace)?;
    route.note_turns(draft);
    Ok(())
}

/// Puts a message into each of `targets` that still exists. The draft may be empty afterwards.
#[inline(always)]
pub(super) fn enqueue(
    queues: &mut Queues,
    log: &mut Log,
    draft: &mut Draft,
    targets: &[QueueId],
    Terms { when_full, is_new, is_published }: Terms,
) -> Receipt {
    let mut receipt = Receipt::default();
    let existing = || targets.iter().filter_map(|&id| queues.get(id));
    if when_full != WhenFull::Overflow {
        let refuses = |queue: &&Queue| match when_full {
            WhenFull::Refuse => !queue.has_room_for(draft.view()),
            _ => queue.admission(draft.view()) != Admission::Accept,
        };
        receipt.refusals = existing().filter(refuses).count();
        if !receipt.is_accepted() {
            for &id in targets.iter().filter(|_| is_published) {
                trace_untaken(id, draft.view(), Discard::Refused, queues);
            }
            return receipt;
        }
    }
    draft.hide_blind_copies();
    if !draft.view().is_persistent() && existing().any(Queue::stores_all) {
        let stores_all = |&id: &QueueId| queues.get(id).is_some_and(Queue::stores_all);
        let (storing, others): (Vec<_>, Vec<_>) = targets.iter().copied().partition(stores_all);
        if !others.is_empty() {
            admit(queues, log, &mut draft.clone(), &others, is_new, &mut receipt);
        }
        draft.make_persistent();
        admit(queues, log, draft, &storing, is_new, &mut receipt);
    } else {
        admit(queues, log, draft, targets, is_new, &mut receipt);
    }
    receipt
}

#[inline]
fn admit(
    queues: &mut Queues,
    log: &mut Log,
    draft: &mut Draft,
    targets: &[QueueId],
    is_new: bool,
    receipt: &mut Receipt,
) {
    let (page_bytes, size_bytes) = (queues.memory().page_bytes, draft.view().record().len());
    let is_shared = size_bytes > page_bytes / 2
        || (targets.len() > 1 && size_bytes * targets.len() > page_bytes / MAX_COPIED_DIVISOR);
    let shared = is_shared.then(|| {
        Mark::MessageShared.hit();
        let meter = queues.memory().meter.clone();
        queues.shared_page.add(draft.share(&meter), page_bytes, &meter)
    });
    let incoming = shared.as_ref().map_or_else(|| draft.view().into(), SharedMessage::incoming);
    let message = incoming.message;
    steps::count(targets.len());
    receipt.cost += 1 + size_bytes / BYTES_PER_COST;
    let mut has_record = false;
    for &id in targets {
        let deduplication = queues.get(id).and_then(Queue::deduplication).filter(|_| is_new);
        let key = deduplication.and_then(|it| it.key_of(message, queues.now_ms()));
        if key.as_ref().is_some_and(|key| drop_if_duplicate(id, key, queues, log, receipt)) {
            trace_untaken(id, message, Discard::Duplicate, queues);
            continue;
        }
        let refusals = receipt.refusals;
        let is_urgent = queues.change(id, log, |queue, env| {
            let admission = queue.admission(message);
            receipt.refusals += usize::from(admission != Admission::Accept);
            if admission == Admission::Refuse {
                queue.counts.add_dropped(Discard::Refused, 1);
                if let Some(tracer) = env.tracer {
                    tracer.note(None, message, || LifeEvent::Dropped { reason: Discard::Refused });
                }
                return false;
            }
            if queue.is_stored() && message.is_persistent() && !mem::replace(&mut has_record, true)
            {
                env.log.append_message(message, is_shared);
            }
            let pages = queue.page_count();
            queue.admit(incoming, admission, env);
            receipt.cost += if queue.page_count() == pages { 1 } else { NEW_PAGE_COST };
            queue.has_length_limit()
        });
        queues.scheduler.is_urgent |= is_urgent == Some(true);
        if let Some(key) = key.filter(|_| receipt.refusals == refusals) {
            let owner = queues.get(id).and_then(Queue::stored_id).map(Owner::Queue);
            queues.keys.insert(Destination::Queue(id), || owner, key, true, log);
        }
    }
    receipt.is_logged |= has_record;
}

#[cold]
fn trace_untaken(id: QueueId, message: Message, reason: Discard, queues: &Queues) {
    if let Some(tracer) = queues.tracer_of(id) {
        tracer.note(None, message, || LifeEvent::Dropped { reason });
    }
}

/// Says whether the queue knows the key.
#[cold]
fn drop_if_duplicate(
    id: QueueId,
    key: &Key,
    queues: &mut Queues,
    log: &mut Log,
    receipt: &mut Receipt,
) -> bool {
    let is_duplicate = queues.keys.contains(Destination::Queue(id), key, queues.now_ms());
    receipt.cost += KEY_COST;
    queues.change_unscheduled(id, log, |queue, env| {
        env.trace.emit(|| if is_duplicate { QueueEvent::Duplicate } else { QueueEvent::Unique });
        if is_duplicate {
            Mark::DuplicateAtQueue.hit();
            queue.counts.add_dropped(Discard::Duplicate, 1);
            receipt.is_logged |= queue.is_stored();
        }
    });
    is_duplicate
}
