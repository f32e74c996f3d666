//! What a restart leaves of the model.
//!
//! The journal is one ordered log, so a recovered broker is as it was at some earlier moment, less
//! all that is not durable. The model keeps an [`Image`] of each moment at which the core cut a
//! batch, and goes back to the one that the core says it has reached. Whether that one is late
//! enough is for `check/durability.rs` to say.

use std::collections::BTreeMap;
use std::rc::Rc;

use leveret_core::manage::{Discard, Fault, RefusalKind, Request, TestControl};

use super::queue::Moment;
use super::topology::{Target, Vhost};
use super::{Access, Change, Clocks, Hazard, Model, Phase, QueueId, State, Strike};
use crate::recording::JournalEnd;

pub(super) type Vhosts<'a> = BTreeMap<&'a str, Vhost<'a>>;

/// The durable part of the model at one moment.
#[derive(Debug, Clone)]
pub(crate) struct Image<'a> {
    /// How many cuts came before it.
    pub cuts: usize,
    /// How many messages had been published.
    pub messages: usize,
    pub clocks: Clocks,
    vhosts: Rc<Vhosts<'a>>,
    access: Rc<Access<'a>>,
    /// Each stored queue, and the moment in its life.
    queues: Vec<(QueueId, Moment)>,
}

impl Image<'_> {
    pub fn has_topology_of(&self, other: &Self) -> bool {
        self.access == other.access
            && self.vhosts.keys().eq(other.vhosts.keys())
            && self.vhosts.values().zip(other.vhosts.values()).all(|(a, b)| {
                (&a.exchanges, &a.queues, a.bindings.len())
                    == (&b.exchanges, &b.queues, b.bindings.len())
                    && a.bindings.iter().all(|binding| b.bindings.contains(binding))
            })
    }
}

impl<'a> Model<'a> {
    pub fn is_stored(&self, queue: QueueId) -> bool {
        let queue = &self.queues[queue];
        queue.durable && queue.owner.is_none() && self.recording.config.storage.is_some()
    }

    fn durable_topology(&self) -> Vhosts<'a> {
        let mut vhosts = self.vhosts.clone();
        for Vhost { exchanges, queues, bindings } in vhosts.values_mut() {
            exchanges.retain(|_, exchange| exchange.durable);
            queues.retain(|_, &mut id| self.is_stored(id));
            bindings.retain(|binding| {
                exchanges.contains_key(&binding.source)
                    && match &binding.target {
                        Target::Queue(id) => self.is_stored(*id),
                        Target::Exchange(name) => exchanges.contains_key(name),
                    }
            });
        }
        vhosts
    }

    pub fn image(&self) -> Image<'a> {
        let vhosts = self.durable_vhosts.get_or_init(|| self.durable_topology().into()).clone();
        let stored = vhosts.values().flat_map(Vhost::all_queues);
        let queues = stored.map(|id| (id, self.queues[id].moment())).collect();
        Image {
            cuts: self.cuts.len(),
            messages: self.messages.len(),
            clocks: self.clocks,
            vhosts,
            access: self.access.clone(),
            queues,
        }
    }

    /// The copies that a restart from `image` would find, by queue and position.
    pub fn survivors(&self, image: &Image<'_>) -> BTreeMap<(QueueId, usize), Change> {
        let of_queue = |&(id, moment): &(QueueId, Moment)| {
            self.queues[id].as_of(moment).into_iter().map(move |it| ((id, it.position), it))
        };
        image.queues.iter().flat_map(of_queue).collect()
    }

    /// Notes that all changes so far lie in the journal before `end`.
    pub fn cut(&mut self, end: JournalEnd) {
        if self.cuts.last().is_none_or(|(last, _)| *last < end) {
            self.cuts.push((end, self.image()));
        }
    }

    /// The moment that a journal which ends at `end` stands for.
    pub fn image_at(&self, end: JournalEnd) -> Option<&Image<'a>> {
        self.cuts.iter().find(|(cut, _)| *cut >= end).map(|(_, image)| image)
    }

    /// The process is gone. Unless it stopped cleanly, deliveries may have left no trace.
    pub fn die(&mut self, is_clean: bool) {
        let has_exclusive_binding = self.vhosts.values().any(|vhost| {
            vhost.bindings.iter().filter(|it| vhost.exchanges[&it.source].durable).any(|it| {
                matches!(it.target, Target::Queue(id)
                    if self.queues[id].durable && self.queues[id].owner.is_some())
            })
        });
        self.hazards.note(Hazard::ExclusiveBindingAtRestart, has_exclusive_binding);
        self.drop_everyone(is_clean);
        (self.shutting_down, self.shortage) = (false, None);
        self.errands.clear();
        self.ledger = Default::default();
    }

    /// The broker crashes on purpose. Of the requests under way, only those for a crash outlive it.
    pub fn crash(&mut self) {
        let strike = Strike { fault: Fault::Crash, at_ms: self.now_ms, message: 0 };
        self.present.iter().for_each(|&conn| self.connections[conn].strike = Some(strike));
        self.drop_everyone(false);
        self.ledger.passages.clear();
        self.ledger.losses.clear();
        self.ledger.queue_churn = Default::default();
        for errand in self.errands.values_mut() {
            if !matches!(
                errand.request,
                Request::Test(TestControl::Inject { fault: Fault::Crash, .. })
            ) {
                errand.due = Err(RefusalKind::Unavailable);
            }
        }
    }

    fn drop_everyone(&mut self, is_clean: bool) {
        for conn in self.present.clone() {
            self.end(conn, Phase::Gone);
        }
        if !is_clean {
            self.queues.iter_mut().for_each(|queue| queue.suspect_all());
        }
    }

    /// Goes back to `image`, which the journal up to `end` holds.
    pub fn restore(&mut self, end: JournalEnd, image: Image<'a>) {
        let clock_ms = self.clock_ms();
        self.vhosts.clone_from(&image.vhosts);
        self.access = image.access.clone();
        self.apply_all_policies();
        for (id, queue) in self.queues.iter_mut().enumerate() {
            let moment = image.queues.iter().find(|it| it.0 == id).map(|it| it.1);
            let survivors = moment.map(|moment| queue.as_of(moment)).unwrap_or_default();
            let old = queue.copies().partition_point(|copy| copy.entered_ms < self.started_ms);
            let is_acked = |at| queue.copy(at).state == State::Gone("acknowledged");
            let are_all_acked = old > 0 && (0..old).all(is_acked);
            self.hazards
                .note(Hazard::AcksOlderThanMessages, are_all_acked && !survivors.is_empty());
            queue.deleted = moment.is_none();
            queue.restart(moment.unwrap_or_default(), &survivors, clock_ms);
        }
        self.started_ms = clock_ms;
        self.durable_vhosts.take();
        self.cuts.truncate(image.cuts);
        self.cuts.push((end, image));
    }

    /// The copies that a queue loses with `page`, which are bytes from the disk. Those that are
    /// unacked go when they are next read. `None` if two copies share an id.
    pub fn lying_in(&self, queue: QueueId, page: &[u8]) -> Option<Vec<usize>> {
        let copies = self.queues[queue].copies().iter().enumerate();
        let mut found: Vec<_> =
            copies.filter(|(_, copy)| self.messages[copy.message].lies_in(page)).collect();
        let ids = found.iter().map(|(_, copy)| self.messages[copy.message].id);
        let is_clear = ids.collect::<std::collections::BTreeSet<_>>().len() == found.len();
        found.retain(|(_, copy)| {
            matches!(
                copy.state,
                State::Ready | State::Resting(_) | State::Dying(_) | State::Unrouted(_)
            )
        });
        is_clear.then(|| found.into_iter().map(|(position, _)| position).collect())
    }

    /// `count` is what the log says, which a checker has accepted.
    pub fn lose(&mut self, queue: QueueId, positions: &[usize], count: usize) {
        self.queues[queue].count_dropped(Discard::Damaged, count);
        self.note_loss(queue, Discard::Damaged, count, None);
        for &position in positions {
            self.queues[queue].set_state(position, State::Gone("lost to corruption"));
        }
    }
}
