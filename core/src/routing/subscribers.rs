//! The MQTT subscriptions of a topic exchange. They match a message's own topic, in which a dot is an
//! ordinary character.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Bound;

use super::subscription::Subscription;
use crate::message::Message;
use crate::message::origin::{Origin, as_mqtt};
use crate::mqtt::Filters;
use crate::steps;

/// A destination with its QoS.
type Member<D> = (D, u8);

/// Those with one filter that each get a message, or that share them.
#[derive(Debug)]
struct Group<D: Copy> {
    /// Empty unless they share.
    name: Box<str>,
    /// With the number of bindings.
    members: BTreeMap<Member<D>, u32>,
    last_served: Cell<Option<Member<D>>>,
}

#[derive(Debug)]
pub(super) struct Subscribers<D: Copy> {
    /// In the order of their names.
    filters: Filters<Vec<Group<D>>>,
    /// Sessions without a connection, for which nothing of QoS 0 is kept.
    pub offline: BTreeSet<D>,
    shared_groups: usize,
}

impl<D: Copy> Default for Subscribers<D> {
    fn default() -> Self {
        Self { filters: Filters::default(), offline: BTreeSet::new(), shared_groups: 0 }
    }
}

impl<D: Ord + Copy> Subscribers<D> {
    /// Whether two messages with one topic may go different ways.
    pub fn takes_turns(&self) -> bool {
        self.shared_groups > 0
    }

    pub fn insert(&mut self, subscription: Subscription, destination: D) {
        let (name, filter) = subscription.parts();
        let groups =
            self.filters.0.entry(filter.as_bytes().into()).or_insert_with(|| Vec::with_capacity(1));
        let at = find(groups, name).unwrap_or_else(|at| {
            let (members, last_served) = Default::default();
            groups
                .insert(at, Group { name: name.unwrap_or_default().into(), members, last_served });
            self.shared_groups += usize::from(name.is_some());
            at
        });
        *groups[at].members.entry((destination, subscription.options.qos)).or_default() += 1;
    }

    pub fn remove(&mut self, subscription: Subscription, destination: D) {
        const BOUND: &str = "only a bound subscription is unbound";
        let ((name, filter), member) =
            (subscription.parts(), (destination, subscription.options.qos));
        let groups = self.filters.0.get_mut(filter.as_bytes()).expect(BOUND);
        let at = find(groups, name).expect(BOUND);
        let members = &mut groups[at].members;
        let count = members.remove(&member).expect(BOUND) - 1;
        members.extend((count > 0).then_some((member, count)));
        if members.is_empty() {
            groups.remove(at);
            self.shared_groups -= usize::from(name.is_some());
        }
        if groups.is_empty() {
            self.filters.0.remove(filter.as_bytes());
        }
    }

    pub fn route(&self, message: Message, found: &mut Vec<D>) {
        let parts = (!self.filters.0.is_empty()).then(|| as_mqtt(message, Origin::of(message)));
        let Some((topic, message_qos)) = parts.flatten() else { return };
        let is_online = |it: &&Member<D>| !self.offline.contains(&it.0);
        let wants = |it: &&Member<D>| it.1.min(message_qos) > 0 || is_online(it);
        self.filters.each_match(&topic, |groups| {
            for Group { name, members, last_served } in groups {
                if name.is_empty() {
                    steps::count(members.len());
                    found.extend(members.keys().filter(wants).map(|it| it.0));
                    continue;
                }
                let after = last_served.get().map_or(Bound::Unbounded, Bound::Excluded);
                let in_turn =
                    members.range((after, Bound::Unbounded)).map(|it| it.0).chain(members.keys());
                let chosen = in_turn
                    .clone()
                    .find(is_online)
                    .or_else(|| in_turn.clone().find(wants))
                    .copied();
                last_served.set(chosen.or(last_served.get()));
                found.extend(chosen.map(|it| it.0));
            }
        });
    }
}

fn find<D: Copy>(groups: &[Group<D>], name: Option<&str>) -> Result<usize, usize> {
    groups.binary_search_by_key(&name.unwrap_or_default(), |it| &it.name)
}
