//! An upstream has the bindings of the queues that it can reach, and no others. Once they are seen there, a
//! message with such a key is owed to those queues.

use std::collections::BTreeSet;

use super::seen::{Change, View};
use crate::flow::{Flow, Place};
use crate::message::KEY_NAMES;
use crate::scenario::step::{KEYS, Kind, Operation};

pub(super) struct Bindings<'a> {
    flow: &'a Flow,
    /// For each place and key. A shovel from an exchange takes all keys.
    is_bound: [[bool; KEYS]; 3],
    /// Since when that has been known to hold at all upstreams.
    owed_since_ms: [[Option<u64>; KEYS]; 3],
}

impl<'a> Bindings<'a> {
    pub fn new(flow: &'a Flow) -> Self {
        Self { flow, is_bound: [[flow.is_shovel(); KEYS]; 3], owed_since_ms: Default::default() }
    }

    pub fn note_order(&mut self, change: Change) {
        match change {
            Change::Binding { place, key, is_bound: false } => {
                self.owed_since_ms[place][key] = None
            }
            // Its queue upstream goes with it.
            Change::Link { operation: Operation::Delete, .. }
            | Change::Policy { is_set: false, .. } => {
                self.owed_since_ms = Default::default();
            }
            Change::QueueDeleted { place } => self.owed_since_ms[place] = Default::default(),
            _ => {}
        }
    }

    pub fn note_answer(&mut self, change: Change) {
        match change {
            Change::Binding { place, key, is_bound } => self.is_bound[place][key] = is_bound,
            Change::QueueDeleted { place } if !self.flow.is_shovel() => {
                self.is_bound[place] = [false; KEYS]
            }
            _ => {}
        }
    }

    /// All links run, and the bindings are as they should be.
    pub fn note_settled(&mut self, now_ms: u64) {
        let all = self.is_bound.as_flattened().iter().zip(self.owed_since_ms.as_flattened_mut());
        all.filter(|it| *it.0).for_each(|(_, since_ms)| _ = since_ms.get_or_insert(now_ms));
    }

    pub fn is_owed(&self, place: Place, key: usize, sent_ms: u64) -> bool {
        self.owed_since_ms[place][key].is_some_and(|ms| ms < sent_ms)
    }

    /// Says how the bindings at an upstream differ from those that it should have.
    pub fn difference(&self, views: &[View]) -> Option<String> {
        let flow = self.flow;
        (0..flow.links.len()).filter(|_| flow.spec.kind == Kind::Exchange).find_map(|link| {
            let (from, to) = (flow.links[link].from, flow.links[link].to);
            let (upstream, downstream) = (flow.sites[from], flow.sites[to]);
            let Some(all) = &views[upstream.node().index()].bindings else {
                return Some(format!("{} shows no bindings", upstream.word()));
            };
            let exchange = flow.exchange(from);
            let name = format!("-> {}:{}:", downstream.node().word(), downstream.vhost());
            let own = all.iter().filter(|it| {
                it.source == exchange
                    && it.vhost == upstream.vhost()
                    && it.destination.contains(&name)
            });
            let found = BTreeSet::from_iter(own.map(|it| String::from_utf8_lossy(&it.routing_key)));
            let is_wanted = |&key: &usize| {
                let mut bound = (0..flow.sites.len()).filter(|&it| self.is_bound[it][key]);
                bound.any(|it| flow.reaches(to, it, flow.spec.hops - 1, &[from]))
            };
            let wanted =
                BTreeSet::from_iter((0..KEYS).filter(is_wanted).map(|it| KEY_NAMES[it].into()));
            (found != wanted).then(|| {
                format!("{} has bound {found:?} upstream, and not {wanted:?}", flow.link_name(link))
            })
        })
    }
}
