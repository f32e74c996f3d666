//! A link that is paused, imported or deleted neither dials nor moves, and none has more than its user's rights.
//!
//! A *bar* holds from the answer to the request that sets it, until the request that lifts it is sent.

use std::collections::{BTreeMap, BTreeSet};

use leveret_sim_kit::{Verdict, require};

use super::seen::Change;
use crate::flow::{Flow, Place};
use crate::scenario::site::Site;
use crate::scenario::step::{Login, Operation};

const CHECKER: &str = "bars";
/// A link finishes what is in flight within `close_timeout_ms`, and has as long again to close.
pub(super) const STOP_MS: u64 = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bar {
    Absent,
    Paused,
    NoPolicy,
    Revoked(Site),
    WrongLogin,
}

impl Bar {
    /// Whether it stops the link, which otherwise goes on trying.
    fn is_stop(self) -> bool {
        self <= Self::NoPolicy
    }
}

/// As the last answer has left a link's parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Absent,
    Paused,
    Running,
}

#[derive(Clone)]
pub(crate) struct LinkBars {
    pub standing: Standing,
    since_ms: BTreeMap<Bar, u64>,
}

pub(crate) struct Bars<'a> {
    flow: &'a Flow,
    pub links: Vec<LinkBars>,
    pub revoked: BTreeSet<Site>,
    pub without_policy: BTreeSet<Place>,
    /// An operator has asked to delete a link, or the policy that it needs.
    pub(super) has_seen_deletion: bool,
}

impl<'a> Bars<'a> {
    pub fn new(flow: &'a Flow) -> Self {
        let bars = [Some(Bar::Absent), (!flow.can_log_in()).then_some(Bar::WrongLogin)];
        let since_ms = bars.into_iter().flatten().map(|it| (it, 0)).collect();
        let links = vec![LinkBars { standing: Standing::Absent, since_ms }; flow.links.len()];
        Self {
            flow,
            links,
            revoked: BTreeSet::new(),
            without_policy: BTreeSet::new(),
            has_seen_deletion: false,
        }
    }

    /// The links that act as the flow's user at this site. A federation's own end has its author's rights.
    pub fn links_using(&self, site: Site) -> Vec<usize> {
        let flow = self.flow;
        let has_target = flow.is_shovel() || flow.spec.login == Login::Author;
        let uses = |&link: &usize| {
            let it = flow.links[link];
            flow.sites[it.from] == site || (has_target && flow.sites[it.to] == site)
        };
        (0..self.links.len()).filter(uses).collect()
    }

    fn set(&mut self, links: impl IntoIterator<Item = usize>, bar: Bar, now_ms: u64) {
        links.into_iter().for_each(|it| _ = self.links[it].since_ms.entry(bar).or_insert(now_ms));
    }

    fn lift(&mut self, links: impl IntoIterator<Item = usize>, bar: Bar) {
        links.into_iter().for_each(|it| _ = self.links[it].since_ms.remove(&bar));
    }

    pub(super) fn note_order(&mut self, change: Change) {
        match change {
            Change::Link { link, operation: Operation::Put | Operation::Change } => {
                self.lift([link], Bar::Absent);
                self.lift([link], Bar::Paused);
            }
            Change::Link { link, operation: Operation::Resume } => self.lift([link], Bar::Paused),
            Change::Link { operation: Operation::Delete, .. }
            | Change::Policy { is_set: false, .. } => {
                self.has_seen_deletion = true;
            }
            Change::Policy { place, is_set: true } => {
                self.lift(self.flow.links_into(place), Bar::NoPolicy);
            }
            Change::Rights { site, is_granted: true } => {
                self.lift(self.links_using(site), Bar::Revoked(site));
            }
            _ => {}
        }
    }

    /// It has failed only if what it names was not found.
    pub(super) fn note_answer(&mut self, change: Change, has_worked: bool, now_ms: u64) {
        match change {
            Change::Link { link, operation } if !has_worked || operation == Operation::Delete => {
                self.links[link].standing = Standing::Absent;
                self.set([link], Bar::Absent, now_ms);
            }
            Change::Link { link, operation: Operation::Pause | Operation::Import } => {
                let it = &mut self.links[link];
                it.standing = Standing::Paused;
                let since_ms = it.since_ms.remove(&Bar::Absent).unwrap_or(now_ms);
                self.set([link], Bar::Paused, since_ms);
            }
            Change::Link { operation: Operation::Restart, .. } => {}
            Change::Link { link, .. } => self.links[link].standing = Standing::Running,
            Change::Policy { place, is_set: true } => _ = self.without_policy.remove(&place),
            Change::Policy { place, .. } => {
                self.without_policy.insert(place);
                self.set(self.flow.links_into(place), Bar::NoPolicy, now_ms);
            }
            Change::Rights { site, is_granted: true } => _ = self.revoked.remove(&site),
            Change::Rights { site, .. } => {
                self.revoked.insert(site);
                self.set(self.links_using(site), Bar::Revoked(site), now_ms);
            }
            _ => {}
        }
    }

    /// Since when it has been paused, deleted or without a policy.
    pub(super) fn stopped_since_ms(&self, link: usize) -> Option<u64> {
        self.links[link].since_ms.iter().filter(|it| it.0.is_stop()).map(|it| *it.1).min()
    }

    pub(super) fn is_barred(&self, link: usize) -> bool {
        !self.links[link].since_ms.is_empty()
    }

    pub(super) fn check_dial(&self, link: usize) -> Verdict {
        require!(
            self.stopped_since_ms(link).is_none(),
            "A link that is paused or deleted does not dial",
            "{} does, with {:?}",
            self.flow.link_name(link),
            self.links[link].since_ms
        );
        Ok(())
    }

    /// For a message that has come over this link. Without acks, a link delivers what the source has sent
    /// before it heard of a stop.
    pub(super) fn check_passage(&self, link: usize, sent_ms: u64, grace_ms: u64) -> Verdict {
        for (&bar, &since_ms) in &self.links[link].since_ms {
            let (promise, grace_ms) = match bar.is_stop() {
                true => ("A link that is paused or deleted moves nothing", grace_ms),
                false => ("A link has no more than its user's rights", 0),
            };
            require!(
                sent_ms <= since_ms + grace_ms,
                promise,
                "{} is {bar:?} since {since_ms} ms, and has moved a message from {sent_ms} ms",
                self.flow.link_name(link)
            );
        }
        Ok(())
    }
}
