//! One exchange's bindings, and a matcher for each type of exchange.
//!
//! A destination is any small ordered value: routing knows nothing of queues.

mod consistent_hash;
mod direct;
mod headers;
mod hops;
mod rule;
mod subscribers;
pub(crate) mod subscription;
mod subsets;
mod targets;
#[cfg(test)]
mod tests;
mod topic;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use crate::arguments::Arguments;
use crate::exception::Result;
use crate::hash::HashSeed;
use crate::message::Message;
use crate::small_map::SmallMap;
use crate::steps;
use consistent_hash::{ConsistentHash, HashInput};
use direct::Direct;
use headers::Headers;
pub(crate) use hops::{HopLimit, RECEIVED_FROM, UPSTREAM_TYPE, has_visited};
pub(crate) use rule::Rule;
use subscribers::Subscribers;
use subscription::Subscription;
use topic::Topic;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    Upstream,
}

impl ExchangeKind {
    /// Those that are meant for users.
    pub const ALL: [Self; 5] =
        [Self::Direct, Self::Fanout, Self::Topic, Self::Headers, Self::ConsistentHash];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::Upstream => UPSTREAM_TYPE,
        }
    }
}

/// The bindings whose source is one exchange.
#[derive(Debug)]
pub(crate) struct Router<D: Copy> {
    rules: BTreeMap<D, SmallMap<Rule, ()>>,
    index: Index<D>,
    /// Those bindings of a topic exchange that are MQTT subscriptions.
    subscribers: Option<Box<Subscribers<D>>>,
}

#[derive(Debug)]
enum Index<D> {
    Direct(Direct<D>),
    Fanout,
    Topic(Topic<D>),
    Headers(Headers<D>),
    ConsistentHash(ConsistentHash<D>),
    Upstream(HopLimit),
}

impl<D: Ord + Copy> Router<D> {
    /// `arguments` are those of the exchange.
    pub fn new(kind: ExchangeKind, arguments: Arguments, seed: &HashSeed) -> Result<Self> {
        let index = match kind {
            ExchangeKind::Direct => Index::Direct(Direct::new(seed)),
            ExchangeKind::Fanout => Index::Fanout,
            ExchangeKind::Topic => Index::Topic(Topic::new(seed)),
            ExchangeKind::Headers => Index::Headers(Headers::new(false, seed)),
            ExchangeKind::ConsistentHash => {
                Index::ConsistentHash(ConsistentHash::new(HashInput::parse(arguments)?))
            }
            ExchangeKind::Upstream => Index::Upstream(HopLimit::parse(arguments)?),
        };
        Ok(Self { rules: BTreeMap::new(), index, subscribers: None })
    }

    /// Sets the `x-match` of the bindings that name none, in a headers exchange.
    pub fn match_any_by_default(&mut self, any: bool, seed: &HashSeed) {
        if matches!(&self.index, Index::Headers(it) if it.any_by_default != any) {
            let mut headers = Headers::new(any, seed);
            self.bindings().for_each(|(destination, rule)| headers.insert(rule, destination));
            self.index = Index::Headers(headers);
        }
    }

    /// Sets how a topic exchange splits routing keys into words.
    pub fn trim_topic_keys(&mut self, trims: bool) {
        if let Index::Topic(topic) = &mut self.index {
            topic.trims_keys = trims;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn is_hashing(&self) -> bool {
        matches!(self.index, Index::ConsistentHash(_))
    }

    /// Whether a message goes the same way each time.
    #[inline]
    pub fn is_repeatable(&self) -> bool {
        !self.is_hashing() && !self.subscribers.as_ref().is_some_and(|it| it.takes_turns())
    }

    /// For the queue of an MQTT session.
    pub fn set_offline(&mut self, destination: D, is_offline: bool) {
        let offline = &mut self.subscribers.get_or_insert_default().offline;
        _ = if is_offline { offline.insert(destination) } else { offline.remove(&destination) };
    }

    pub fn leads_to(&self, destination: D) -> bool {
        self.rules.contains_key(&destination)
    }

    pub fn is_topic(&self) -> bool {
        matches!(self.index, Index::Topic(_))
    }

    pub fn rules_to(&self, destination: D) -> impl Iterator<Item = &Rule> {
        self.rules.get(&destination).into_iter().flat_map(each_rule)
    }

    /// In order, from the one that follows `after`.
    #[cfg(feature = "recording")]
    pub fn rules_after(&self, to: D, after: Option<&Rule>) -> impl Iterator<Item = &Rule> {
        use core::ops::Bound::{Excluded, Unbounded};
        let rules = self.rules.get(&to).map(|it| it.from(after.map_or(Unbounded, Excluded)));
        rules.into_iter().flatten().map(|(rule, ())| rule)
    }

    pub fn has(&self, destination: D, rule: &Rule) -> bool {
        self.rules.get(&destination).is_some_and(|rules| rules.get(rule).is_some())
    }

    pub fn destinations(&self) -> impl Iterator<Item = D> {
        self.rules.keys().copied()
    }

    pub fn bindings(&self) -> impl Iterator<Item = (D, &Rule)> {
        self.rules.iter().flat_map(|(&to, rules)| each_rule(rules).map(move |rule| (to, rule)))
    }

    /// Adds a binding to the destination called `name`, and says whether it is new.
    pub fn bind(&mut self, destination: D, name: &str, rule: &Rule) -> Result<bool> {
        match &mut self.index {
            Index::Headers(_) => headers::check(rule.arguments.view())?,
            Index::ConsistentHash(hash) => {
                hash.insert(destination, name, consistent_hash::weight(&rule.key)?)
            }
            _ => {}
        }
        if self.rules.entry(destination).or_default().insert(rule.clone(), ()).is_some() {
            return Ok(false);
        }
        match &mut self.index {
            Index::Direct(direct) => direct.insert(&rule.key, destination),
            Index::Topic(topic) => match Subscription::of(rule) {
                Some(it) => self.subscribers.get_or_insert_default().insert(it, destination, name),
                None => topic.insert(&rule.key, destination),
            },
            Index::Headers(headers) => headers.insert(rule, destination),
            Index::Fanout | Index::ConsistentHash(_) | Index::Upstream(_) => {}
        }
        Ok(true)
    }

    /// Removes a binding, and says whether it was there.
    pub fn unbind(&mut self, destination: D, rule: &Rule) -> bool {
        let Some(rules) = self.rules.get_mut(&destination) else { return false };
        if rules.remove(rule).is_none() {
            return false;
        }
        if rules.is_empty() {
            self.rules.remove(&destination);
        }
        self.unindex(destination, rule);
        true
    }

    /// Returns how many bindings it removed.
    pub fn unbind_all(&mut self, destination: D) -> usize {
        let rules = self.rules.remove(&destination).unwrap_or_default();
        steps::count(rules.len());
        self.subscribers.iter_mut().for_each(|it| _ = it.offline.remove(&destination));
        each_rule(&rules).for_each(|rule| self.unindex(destination, rule));
        rules.len()
    }

    fn unindex(&mut self, destination: D, rule: &Rule) {
        match &mut self.index {
            Index::Direct(direct) => direct.remove(&rule.key, destination),
            Index::Topic(topic) => match (Subscription::of(rule), &mut self.subscribers) {
                (Some(it), Some(subscribers)) => subscribers.remove(it, destination),
                _ => topic.remove(&rule.key, destination),
            },
            Index::ConsistentHash(hash) => hash.update_weight(
                destination,
                self.rules.get(&destination).into_iter().flat_map(each_rule),
            ),
            Index::Headers(headers) => headers.remove(rule, destination),
            Index::Fanout | Index::Upstream(_) => {}
        }
    }

    /// Whether this binding matches `message`. Its destination must be among those that
    /// [`route`](Self::route) found for the message.
    pub fn explains(&self, rule: &Rule, message: Message, seed: &HashSeed) -> bool {
        let index = match &self.index {
            Index::Direct(_) => Index::Direct(Direct::new(seed)),
            Index::Topic(_) => Index::Topic(Topic::new(seed)),
            Index::Headers(it) => Index::Headers(Headers::new(it.any_by_default, seed)),
            Index::Fanout | Index::ConsistentHash(_) | Index::Upstream(_) => return true,
        };
        let (mut single, mut found) =
            (Router { rules: BTreeMap::new(), index, subscribers: None }, Vec::new());
        single.trim_topic_keys(matches!(&self.index, Index::Topic(it) if it.trims_keys));
        single.bind((), "", rule).expect("it is bound already");
        single.route(message, &mut found, None);
        !found.is_empty()
    }

    /// Appends the destinations of `message`. One may appear more than once.
    ///
    /// `turns` gets the [`turn`](subscription::turn) of each shared subscription. Without it this is a
    /// trial, which finds all members of those and moves no turn on.
    #[inline]
    pub fn route(&mut self, message: Message, found: &mut Vec<D>, turns: Option<&mut Vec<u32>>) {
        match &mut self.index {
            Index::Direct(direct) => {
                by_each_key(message, found, |key, found| direct.route(key, found))
            }
            Index::Upstream(it) if !it.allows(message.properties().headers.unwrap_or_default()) => {
            }
            Index::Fanout | Index::Upstream(_) => {
                steps::count(self.rules.len());
                found.extend(self.rules.keys())
            }
            Index::Topic(topic) => {
                by_each_key(message, found, |key, found| topic.route(key, found));
                if let Some(subscribers) = &self.subscribers {
                    subscribers.route(message, found, turns);
                }
            }
            Index::ConsistentHash(hash) => found.extend(hash.route(message)),
            Index::Headers(headers) => {
                headers.route(message.properties().headers.unwrap_or_default(), found)
            }
        }
    }
}

fn each_rule(rules: &SmallMap<Rule, ()>) -> impl Iterator<Item = &Rule> {
    rules.iter().map(|(rule, ())| rule)
}

/// Routes by every key of a message. Repeats are dropped whenever the matches have doubled, or a
/// long `CC` list would take memory for each key times each binding.
#[inline]
fn by_each_key<D: Ord>(
    message: Message,
    found: &mut Vec<D>,
    mut route: impl FnMut(&[u8], &mut Vec<D>),
) {
    let (start, mut max_found) = (found.len(), 1024);
    message.each_routing_key(|key| {
        if found.len() - start > max_found {
            let distinct: BTreeSet<_> = found.drain(start..).collect();
            max_found = max_found.max(2 * distinct.len());
            found.extend(distinct);
        }
        steps::count(1);
        route(key, found);
    });
}
