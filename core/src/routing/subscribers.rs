//! The MQTT subscriptions of a topic exchange. They match a message's own topic, in which a dot is an
//! ordinary character.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Bound;

use super::subscription::{self, Subscription};
use crate::message::Message;
use crate::message::origin::{Origin, as_mqtt};
use crate::mqtt::Filters;
use crate::steps;

/// A destination with its QoS.
type Member<D> = (D, u8);

#[derive(Debug)]
struct Membership {
    bindings: u32,
    turn: u32,
}

/// Those with one filter that each get a message, or that share them.
#[derive(Debug)]
struct Group<D: Copy> {
    /// Empty unless they share.
    name: Box<str>,
    members: BTreeMap<Member<D>, Membership>,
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

    /// `queue` is the name of the destination.
    pub fn insert(&mut self, subscription: Subscription, destination: D, queue: &str) {
        let (name, filter) = subscription.parts();
        let turn = subscription::turn(subscription::queue_checksum(queue), subscription.text);
        self.filters.change(filter, |groups| {
            let at = find(groups, name).unwrap_or_else(|at| {
                let (name, (members, last_served)) = (name.unwrap_or_default(), Default::default());
                groups.insert(at, Group { name: name.into(), members, last_served });
                self.shared_groups += usize::from(!name.is_empty());
                at
            });
            let member = groups[at].members.entry((destination, subscription.options.qos));
            member.or_insert(Membership { bindings: 0, turn }).bindings += 1;
        });
    }

    pub fn remove(&mut self, subscription: Subscription, destination: D) {
        const BOUND: &str = "only a bound subscription is unbound";
        let ((name, filter), member) =
            (subscription.parts(), (destination, subscription.options.qos));
        self.filters.change(filter, |groups| {
            let at = find(groups, name).expect(BOUND);
            let members = &mut groups[at].members;
            let membership = members.get_mut(&member).expect(BOUND);
            membership.bindings -= 1;
            if membership.bindings == 0 {
                members.remove(&member);
            }
            if members.is_empty() {
                groups.remove(at);
                self.shared_groups -= usize::from(name.is_some());
            }
        });
    }

    /// As [`Router::route`](super::Router::route).
    pub fn route(&self, message: Message, found: &mut Vec<D>, mut turns: Option<&mut Vec<u32>>) {
        let parts = (!self.filters.0.is_empty()).then(|| as_mqtt(message, Origin::of(message)));
        let Some((topic, message_qos)) = parts.flatten() else { return };
        let wants = |it: &Member<D>| it.1.min(message_qos) > 0 || !self.offline.contains(&it.0);
        self.filters.each_match(&topic, |groups| {
            for Group { name, members, last_served } in groups {
                let Some(turns) = turns.as_mut().filter(|_| !name.is_empty()) else {
                    steps::count(members.len());
                    found.extend(members.keys().filter(|it| wants(it)).map(|it| it.0));
                    continue;
                };
                let after = last_served.get().map_or(Bound::Unbounded, Bound::Excluded);
                let mut in_turn = members.range((after, Bound::Unbounded)).chain(members);
                if let Some((&member, membership)) = in_turn.find(|it| wants(it.0)) {
                    last_served.set(Some(member));
                    found.push(member.0);
                    turns.push(membership.turn);
                }
            }
        });
    }
}

fn find<D: Copy>(groups: &[Group<D>], name: Option<&str>) -> Result<usize, usize> {
    groups.binary_search_by_key(&name.unwrap_or_default(), |it| &it.name)
}
