//! All links, by their names and by what they feed.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use core::ops::Bound;

use slotmap::SlotMap;

use super::bindings::Bindings;
use super::link::Link;
use super::plan::{LinkKey, Order};
use super::schedule::Schedule;
use crate::context::Context;
use crate::host::Event;
use crate::host::manage::{LinkKind, LinkName, LinkNews};
use crate::ids::{Destination, ExchangeId, LinkId, QueueId};

/// In one vhost. Clients make them by declaring queues.
const MAX_FEDERATION_LINKS: usize = 10_000;
/// Those that were refused are made once there are no more than this, so not after each deletion.
const FEW_FEDERATION_LINKS: usize = MAX_FEDERATION_LINKS / 10 * 9;

#[derive(Debug, Default)]
struct FederationCount {
    links: usize,
    has_refused: bool,
}

#[derive(Debug, Default)]
pub(super) struct LinkTable {
    links: SlotMap<LinkId, Link>,
    ids: BTreeMap<LinkKey, LinkId>,
    feeding: BTreeMap<Destination, BTreeSet<LinkId>>,
    pub schedule: Schedule,
    counts: BTreeMap<String, FederationCount>,
}

impl LinkTable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn len(&self) -> usize {
        self.links.len()
    }

    /// In the order of their names, with those that are deleted and have not ended yet.
    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.ids.values().map(|&id| &self.links[id])
    }

    fn from(&self, name: LinkName) -> impl Iterator<Item = (&LinkKey, &LinkId)> {
        let first = LinkKey { name, source_queue: String::new() };
        self.ids.range((Bound::Included(first), Bound::Unbounded))
    }

    /// The names of a vhost's links, without their upstreams.
    pub fn subjects_in(&self, vhost: &str) -> impl Iterator<Item = LinkName> {
        let (subject, upstream) = Default::default();
        let rest =
            self.from(LinkName { vhost: vhost.into(), kind: LinkKind::Shovel, subject, upstream });
        let within = rest.take_while(move |(key, _)| key.name.vhost == vhost);
        within.map(|(key, _)| LinkName { upstream: String::new(), ..key.name.clone() })
    }

    /// Makes `orders` the links of one shovel, exchange or queue, and deletes its others.
    pub fn replace(&mut self, of: &LinkName, orders: Vec<(LinkName, Order)>, cx: &mut Context) {
        let is_its =
            |it: &LinkName| (&it.vhost, it.kind, &it.subject) == (&of.vhost, of.kind, &of.subject);
        let own = self.from(of.clone()).take_while(|(key, _)| is_its(&key.name));
        let mut unwanted = BTreeSet::from_iter(own.map(|(_, &id)| id));
        for (name, order) in orders {
            let source_queue = match &order.plan {
                Ok(plan) => plan.source_queue.name.clone(),
                // A mistake in a definition stops a link, and must not delete its queue.
                Err(_) => {
                    let mut keys = unwanted.iter().map(|&id| &self.links[id].key);
                    keys.find(|it| it.name == name)
                        .map_or(String::new(), |it| it.source_queue.clone())
                }
            };
            if let Some(id) = self.find_or_add(LinkKey { name, source_queue }, cx) {
                unwanted.remove(&id);
                self.set_order(id, Some(order), cx);
            }
        }
        unwanted.into_iter().for_each(|id| self.set_order(id, None, cx));
    }

    fn find_or_add(&mut self, key: LinkKey, cx: &mut Context) -> Option<LinkId> {
        if let Some(&id) = self.ids.get(&key) {
            return Some(id);
        } else if key.name.kind != LinkKind::Shovel {
            let count = self.counts.entry(key.name.vhost.clone()).or_default();
            if count.links == MAX_FEDERATION_LINKS {
                if !mem::replace(&mut count.has_refused, true) {
                    let news = LinkNews::NotStarted { max_links: MAX_FEDERATION_LINKS };
                    cx.actions.log(Event::Link { link: key.name.into(), news });
                }
                return None;
            }
            count.links += 1;
        }
        let id = self.links.insert(Link::new(key.clone()));
        self.ids.insert(key, id);
        self.schedule.add(id);
        Some(id)
    }

    fn set_order(&mut self, id: LinkId, order: Option<Order>, cx: &mut Context) {
        let link = &mut self.links[id];
        if link.order == order {
            return;
        }
        if let Some(old) = link.resource() {
            self.feeding
                .extract_if(old..=old, |_, ids| ids.remove(&id) && ids.is_empty())
                .for_each(drop);
        }
        link.set_order(order, cx);
        if let Some(new) = link.resource() {
            self.feeding.entry(new).or_default().insert(id);
        }
        self.schedule.wake([id]);
    }

    /// It must have no order left. Returns its vhost if that has room again for links that were refused.
    pub fn remove(&mut self, id: LinkId) -> Option<String> {
        let link = self.links.remove(id).expect("the link exists");
        self.ids.remove(&link.key);
        self.schedule.remove(id);
        let LinkName { vhost, kind, .. } = link.key.name;
        let count = self.counts.get_mut(&vhost).filter(|_| kind != LinkKind::Shovel)?;
        count.links -= 1;
        let has_room = count.links <= FEW_FEDERATION_LINKS && mem::take(&mut count.has_refused);
        if count.links == 0 {
            self.counts.remove(&vhost);
        }
        has_room.then_some(vhost)
    }

    /// For each link that feeds this exchange.
    pub fn change_bindings(&mut self, exchange: ExchangeId, mut change: impl FnMut(&mut Bindings)) {
        for &id in self.feeding.get(&Destination::Exchange(exchange)).into_iter().flatten() {
            change(&mut self.links[id].bindings);
            self.schedule.wake([id]);
        }
    }

    pub fn wake_links_to(&mut self, queue: QueueId) {
        self.schedule
            .wake(self.feeding.get(&Destination::Queue(queue)).into_iter().flatten().copied());
    }

    pub fn wake_all(&mut self) {
        self.schedule.wake(self.links.keys());
    }

    pub fn restart(&mut self, is_chosen: impl Fn(&Link) -> bool) {
        for (id, link) in self.links.iter_mut().filter(|(_, it)| is_chosen(it)) {
            link.restart();
            self.schedule.wake([id]);
        }
    }

    pub fn pop_runnable(&mut self) -> Option<(LinkId, &mut Link, &mut Schedule)> {
        let id = self.schedule.pop_runnable()?;
        Some((id, &mut self.links[id], &mut self.schedule))
    }
}
