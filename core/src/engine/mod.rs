//! The verbs of the broker, whatever the protocol: declare, publish, consume and settle.
//!
//! The engine owns the settings, the topology, the queues and the log. Sessions and management may
//! read them, and change them only through the methods here. Each method hands the work to a file
//! that is given just the parts which it touches.

mod backpressure;
mod death;
mod editor;
mod message_route;
mod notices;
mod page_in;
mod page_out;
mod paused;
mod publish;
mod pump;
mod queues;
mod records;
mod recovery;
mod replay;
mod reports;
mod republish;
mod rereads;
mod scheduler;
mod storage;
mod wait;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;

use slotmap::SecondaryMap;

use crate::access::{Grant, Principal, Settings, first_settings};
use crate::clock::Clock;
use crate::exception::{Result, raise};
use crate::hash::HashSeed;
use crate::host::manage::{
    Discard, ExchangeReport, Incident, QueueReport, RouteReport, VhostReport,
};
use crate::host::{Config, Usage};
use crate::ids::{ConsumerId, ExchangeId, QueueId, VhostId};
use crate::log::{Log, LogIndex};
use crate::marks::Mark;
use crate::memory::Meter;
use crate::message::{Draft, Message};
use crate::queue::{Browsed, ConsumerOptions, Cursor, Found, Memory, Outcome, Position, Queue};
use crate::random::Random;
use crate::store::{Recovery, Salt};
use crate::time::Now;
use crate::topology::{Route, Topology, explain_route};
use crate::trace::Trace;
pub(crate) use backpressure::PublishBlock;
pub(crate) use death::origin;
pub(crate) use editor::Editor;
use notices::Notices;
use page_in::PageIn;
use page_out::PageOut;
use paused::PausedQueues;
pub(crate) use publish::{Receipt, WhenFull, check_properties, check_size};
use queues::{History, Queues};
use recovery::Recovering;
pub(crate) use wait::Wait;

#[derive(Debug)]
pub(crate) struct Engine {
    settings: Settings,
    topology: Topology,
    queues: Queues,
    log: Log,
    page_in: PageIn,
    page_out: PageOut,
    paused: PausedQueues,
    notices: Notices,
    /// Set while the log is replaying.
    recovering: Option<Box<Recovering>>,
    /// Reused for each message that is republished.
    route: Route,
    trace: Trace,
}

impl Engine {
    pub fn new(config: &Config, random: &mut Random, meter: Meter, trace: Trace) -> Self {
        Self::start(config, random, meter, Clock::default(), trace)
    }

    /// Forgets all that the disk does not hold, and starts to recover. The clock goes on.
    pub fn restart(&mut self, config: &Config, random: &mut Random) {
        let (meter, clock) = (self.memory().meter.clone(), *self.queues.clock());
        *self = Self::start(config, random, meter, clock, self.trace.clone());
    }

    fn start(
        config: &Config,
        random: &mut Random,
        meter: Meter,
        clock: Clock,
        trace: Trace,
    ) -> Self {
        let topology = Topology::new(config, HashSeed::with_seed(random.number()));
        let mut engine = Self::without_disk(config, topology, meter, clock, trace);
        let salt = Salt(random.number());
        match config.storage.clone() {
            Some(storage) => {
                let recovering =
                    Recovering::new(Recovery::new(storage, salt), first_settings(config));
                (engine.log, engine.recovering) = (Log::replaying(), Some(Box::new(recovering)));
            }
            None => engine.edit().install_settings(first_settings(config)),
        }
        engine
    }

    fn without_disk(
        config: &Config,
        topology: Topology,
        meter: Meter,
        clock: Clock,
        trace: Trace,
    ) -> Self {
        let (limit_bytes, page_bytes) = (config.memory_limit_bytes, config.page_bytes);
        Self {
            settings: Settings::default(),
            topology,
            log: Log::without_disk(),
            page_in: PageIn::new(&meter),
            page_out: PageOut::new(config),
            queues: Queues::new(Memory { meter, limit_bytes, page_bytes }, clock),
            paused: PausedQueues::default(),
            notices: Notices::default(),
            recovering: None,
            route: Route::default(),
            trace,
        }
    }

    /// A copy of the settings, exchanges and queues, without messages, bindings or a disk, on
    /// which changes can be tried.
    pub fn for_dry_run(&self, config: &Config) -> Self {
        let (topology, trace) = (self.topology.for_dry_run(), Trace::new(false));
        let copy = Self::without_disk(config, topology, Meter::default(), Clock::default(), trace);
        Self { settings: self.settings.clone(), ..copy }
    }

    #[inline]
    pub fn set_time(&mut self, now: Now) {
        self.queues.change_clock(|clock| clock.set(now));
        self.notices.wall_ms = now.wall_ms;
    }

    /// For declaring, binding, deleting, and changing settings.
    pub fn edit(&mut self) -> Editor<'_> {
        let Self { settings, topology, queues, log, notices, trace, .. } = self;
        Editor { settings, topology, queues, log, notices, trace }
    }
}

/// Reading.
impl Engine {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What a user may do in a vhost now.
    pub fn grant(&mut self, user: &str, vhost: &str) -> Rc<Grant> {
        self.settings.grant(user, vhost)
    }

    #[inline]
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    #[inline]
    pub fn log(&self) -> &Log {
        &self.log
    }

    #[inline]
    pub fn memory(&self) -> &Memory {
        self.queues.memory()
    }

    /// The clock of queues.
    pub fn clock(&self) -> &Clock {
        self.queues.clock()
    }

    pub fn queue(&self, id: QueueId) -> &Queue {
        self.queues.get(id).expect("the queue exists")
    }

    pub fn history(&self) -> History {
        self.queues.history
    }

    pub fn count(&self, usage: &mut Usage) {
        reports::count(&self.topology, &self.queues, usage);
        usage.memory_bytes = self.memory().meter.used_bytes();
    }

    /// Their connections and channels are left to be counted.
    pub fn vhost_reports(&self) -> SecondaryMap<VhostId, VhostReport> {
        reports::vhosts(&self.topology, &self.queues)
    }

    /// `None` if the exchange is gone.
    pub fn exchange_report(&self, id: ExchangeId) -> Option<ExchangeReport> {
        reports::exchange(&self.topology, &self.queues, id)
    }

    /// `None` if the queue is gone.
    pub fn queue_report(&self, id: QueueId) -> Option<QueueReport> {
        reports::queue(&self.topology, &self.queues, id)
    }

    /// The latest losses of messages in the vhosts that `is_wanted` accepts, newest first.
    pub fn losses(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Incident> {
        self.notices.losses(is_wanted)
    }

    /// Where a message would go, and by which bindings.
    pub fn explain_route(&mut self, vhost: VhostId, message: Message) -> Result<RouteReport> {
        explain_route(&mut self.topology, vhost, message)
    }
}

/// Publishing: after [`check_size`] and [`check_properties`], wait while there is a
/// `publish_block`, then `route`, `enqueue`, and confirm once the `confirm_index` is committed.
impl Engine {
    /// What keeps a message of this size from being taken in.
    #[inline]
    pub fn publish_block(&self, size_bytes: usize, has_waited: bool) -> Option<PublishBlock> {
        backpressure::publish_block(self.memory(), &self.log, size_bytes, has_waited)
    }

    /// Checks the principal's right to a new message, and finds its queues.
    #[inline]
    pub fn route(&mut self, principal: &Principal, draft: &mut Draft, route: &mut Route) -> Result {
        publish::route(&mut self.topology, principal, draft, route, &self.trace)
    }

    /// Whether the principal may publish a message, for one that has waited or changed since `route`.
    pub fn authorize_publish(&self, principal: &Principal, message: Message) -> Result {
        publish::authorize(&self.topology, principal, message)
    }

    /// Puts a message into each of `targets` that still exists. The draft may be empty afterwards.
    #[inline]
    pub fn enqueue(
        &mut self,
        draft: &mut Draft,
        targets: &[QueueId],
        when_full: WhenFull,
    ) -> Receipt {
        publish::enqueue(&mut self.queues, &mut self.log, draft, targets, when_full)
    }

    /// The index that the confirm of a message must wait for.
    #[inline]
    pub fn confirm_index(&mut self, receipt: Receipt) -> LogIndex {
        if receipt.is_logged { self.commit() } else { LogIndex::default() }
    }

    /// Asks for every change so far to be committed without delay, and returns their index.
    #[inline]
    pub fn commit(&mut self) -> LogIndex {
        self.log.commit()
    }

    /// No client hears that a message published over HTTP was dropped, so that is a loss.
    pub fn note_unroutable_request(&mut self, vhost: VhostId, message: Message) {
        self.notices.note_unroutable_request(&self.topology.vhost(vhost).name, message);
    }
}

/// Consuming. Unless a method says otherwise, its queue may be gone.
impl Engine {
    /// The queue must exist.
    pub fn check_consumer(&self, id: QueueId, exclusive: bool) -> Result {
        if !self.queue(id).admits_consumer(exclusive) {
            raise!(AccessRefused, "{} in exclusive use", self.topology.queue_resource(id));
        }
        Ok(())
    }

    pub fn add_consumer(&mut self, id: QueueId, consumer: ConsumerId, options: ConsumerOptions) {
        self.queues.change(id, &mut self.log, |queue, _| queue.add_consumer(consumer, options));
    }

    /// Notes that a consumer which had no room may have some now.
    pub fn wake(&mut self, id: QueueId, consumer: ConsumerId) {
        self.queues.change(id, &mut self.log, |queue, _| queue.wake(consumer));
    }

    /// Notes that a client has used a queue, for `x-expires`.
    pub fn renew_lease(&mut self, id: QueueId) {
        self.queues.change(id, &mut self.log, Queue::renew_lease);
    }

    /// Ends the deliveries of `count` consecutive messages.
    #[inline]
    pub fn settle(&mut self, id: QueueId, first: Position, count: u64, outcome: Outcome) {
        let lost = self.queues.change(id, &mut self.log, |queue, env| {
            let before = queue.dropped_by_default_limit();
            queue.settle(first, count, outcome, env);
            queue.dropped_by_default_limit() - before
        });
        match lost {
            None => Mark::SettledAfterQueueDeleted.hit(),
            Some(0) => {}
            Some(count) => {
                self.notices.note_dropped(&self.topology, id, Discard::DeliveryLimit, count, None)
            }
        }
    }

    /// Says how many messages it has removed.
    pub fn purge(&mut self, id: QueueId) -> u64 {
        self.queues.note_emptied(id);
        self.queues.change(id, &mut self.log, Queue::purge).unwrap_or(0)
    }

    /// Shows `look` the message at a cursor, and moves the cursor on.
    pub fn browse<T>(
        &mut self,
        id: QueueId,
        cursor: &mut Cursor,
        look: impl FnOnce(Found) -> T,
    ) -> Browsed<T> {
        let browsed =
            self.queues.inspect(id, &mut self.log, |it, env| it.browse(cursor, look, env));
        browsed.unwrap_or(Browsed::End)
    }

    /// Removes a message that [`browse`](Self::browse) has just shown. Unless it has been copied
    /// elsewhere, there is a `reason`.
    pub fn remove_browsed(&mut self, id: QueueId, position: Position, reason: Option<Discard>) {
        self.queues.change(id, &mut self.log, |queue, env| {
            reason.into_iter().for_each(|it| queue.counts.add_dropped(it, 1));
            queue.remove_browsed(position, env);
        });
    }
}
