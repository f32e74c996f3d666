//! The latest steps of traced messages, within a fixed amount of memory.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use crate::host::manage::{LifeEvent, LifeStep, Party, Place, Routing};
use crate::ids::{QueueId, VhostId};
use crate::marks::Mark;
use crate::message::Message;

/// What an allocation takes beyond its contents, with a reference count.
const ALLOCATION_BYTES: usize = 32;

/// A queue, and a position in it.
pub(super) type Spot = (QueueId, u64);

/// What a message is looked up by.
#[derive(Debug)]
pub(super) struct Ids {
    vhost: VhostId,
    message_id: Option<Box<[u8]>>,
    correlation_id: Option<Box<[u8]>>,
}

impl Ids {
    /// `None` for a message that nobody could look up.
    pub fn of(vhost: VhostId, message: Message) -> Option<Rc<Self>> {
        let properties = message.properties();
        let [message_id, correlation_id] =
            [properties.message_id, properties.correlation_id].map(|it| it.map(Box::from));
        (message_id.is_some() || correlation_id.is_some())
            .then(|| Rc::new(Self { vhost, message_id, correlation_id }))
    }

    fn both(&self) -> impl Iterator<Item = &[u8]> {
        self.message_id.iter().chain(&self.correlation_id).map(|it| &**it)
    }
}

#[derive(Debug)]
struct Entry {
    serial: u64,
    at_ms: u64,
    ids: Rc<Ids>,
    place: Rc<Place>,
    spot: Option<Spot>,
    event: LifeEvent,
}

impl Entry {
    /// An upper bound: what entries share is counted for each, and a ring may be half empty.
    fn size_bytes(&self) -> usize {
        let (Place::Exchange(name) | Place::Queue(name) | Place::DelayedExchange(name)) =
            &*self.place;
        let ids = allocated(size_of::<Ids>()) + all_allocated(self.ids.both().map(<[u8]>::len));
        let place = all_allocated([size_of::<Place>(), name.len()]);
        2 * size_of::<Self>() + ids + place + event_bytes(&self.event)
    }
}

fn allocated(bytes: usize) -> usize {
    ALLOCATION_BYTES + bytes
}

fn all_allocated(sizes: impl IntoIterator<Item = usize>) -> usize {
    sizes.into_iter().map(allocated).sum()
}

fn event_bytes(event: &LifeEvent) -> usize {
    let party = |it: &Party| match it {
        Party::Client(it) => all_allocated([size_of::<Party>(), it.user.len(), it.name.len()]),
        Party::Operator(Some(user)) => all_allocated([size_of::<Party>(), user.len()]),
        Party::Operator(None) | Party::Hidden => allocated(size_of::<Party>()),
    };
    let routing = |it: &Routing| {
        all_allocated([size_of::<Routing>(), it.exchange.len(), it.routing_key.len()])
            + allocated(size_of_val(&*it.queues))
            + all_allocated(it.queues.iter().map(|name| name.len()))
    };
    match event {
        LifeEvent::Published { by, route, .. } => party(by) + routing(route),
        LifeEvent::Delivered { to, consumer_tag, .. } => {
            party(to) + all_allocated(consumer_tag.as_deref().map(str::len))
        }
        LifeEvent::DeadLettered { route, .. } | LifeEvent::Released { route } => routing(route),
        LifeEvent::Moved { by, to } => party(by) + allocated(to.len()),
        LifeEvent::Deleted { by } => party(by),
        _ => 0,
    }
}

/// A search for one id, from the newest step back.
#[derive(Debug)]
pub(crate) struct Lookup {
    pub vhost: VhostId,
    pub id: Vec<u8>,
    /// It has looked at the steps from this serial number on.
    before: u64,
}

impl Lookup {
    pub fn new(vhost: VhostId, id: Vec<u8>) -> Self {
        Self { vhost, id, before: u64::MAX }
    }
}

#[derive(Debug, Default)]
pub(super) struct Lives {
    /// Oldest first.
    entries: VecDeque<Entry>,
    next_serial: u64,
    /// The messages in queues that have a step here, with the serial number of the latest. So an ack
    /// needs no message, which may be on disk by then.
    followed: BTreeMap<Spot, (Rc<Ids>, u64)>,
    pub used_bytes: usize,
    pub max_bytes: usize,
    /// The time of the latest step that was forgotten for room.
    pub forgotten_ms: u64,
}

impl Lives {
    /// `stays` says that the message is still at `spot` afterwards.
    pub fn add(
        &mut self,
        (ids, place, spot): (Rc<Ids>, Rc<Place>, Option<Spot>),
        event: LifeEvent,
        stays: bool,
        at_ms: u64,
    ) {
        let serial = self.next_serial;
        self.next_serial += 1;
        match spot {
            Some(spot) if stays => _ = self.followed.insert(spot, (ids.clone(), serial)),
            Some(spot) => _ = self.followed.remove(&spot),
            None => {}
        }
        let entry = Entry { serial, at_ms, ids, place, spot, event };
        self.used_bytes += entry.size_bytes();
        self.entries.push_back(entry);
        while self.used_bytes > self.max_bytes {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        Mark::TraceStepForgotten.hit();
        let entry = self.entries.pop_front().expect("it takes memory");
        self.used_bytes -= entry.size_bytes();
        self.forgotten_ms = self.forgotten_ms.max(entry.at_ms);
        let is_latest =
            |spot: &Spot| self.followed.get(spot).is_some_and(|it| it.1 == entry.serial);
        if let Some(spot) = entry.spot.filter(is_latest) {
            self.followed.remove(&spot);
        }
    }

    /// The messages that it follows at these positions of a queue.
    pub fn followed_in(&self, queue: QueueId, positions: Range<u64>) -> Vec<(u64, Rc<Ids>)> {
        let found = self.followed.range((queue, positions.start)..(queue, positions.end));
        found.map(|(&(_, position), (ids, _))| (position, ids.clone())).collect()
    }

    pub fn stop_following(&mut self, queue: QueueId) {
        self.followed.extract_if((queue, 0)..=(queue, u64::MAX), |_, _| true).for_each(drop);
    }

    pub fn forget_vhost(&mut self, vhost: VhostId) {
        self.followed.retain(|_, (ids, _)| ids.vhost != vhost);
        self.entries.retain(|it| it.ids.vhost != vhost);
        self.entries.shrink_to(2 * self.entries.len());
        self.used_bytes = self.entries.iter().map(Entry::size_bytes).sum();
    }

    /// Looks at `count` more steps, and gives `found` the matches. Says whether any are left.
    pub fn look_up(
        &self,
        lookup: &mut Lookup,
        count: usize,
        mut found: impl FnMut(LifeStep),
    ) -> bool {
        let end = self.entries.partition_point(|it| it.serial < lookup.before);
        for entry in self.entries.range(..end).rev().take(count) {
            let Entry { serial, at_ms, ids, place, spot, event } = entry;
            lookup.before = *serial;
            if ids.vhost == lookup.vhost && ids.both().any(|id| id == lookup.id) {
                found(LifeStep {
                    at_ms: *at_ms,
                    message_id: ids.message_id.as_deref().map(Vec::from),
                    correlation_id: ids.correlation_id.as_deref().map(Vec::from),
                    place: (**place).clone(),
                    position: spot.map(|(_, position)| position),
                    event: event.clone(),
                });
            }
        }
        end > count
    }
}
