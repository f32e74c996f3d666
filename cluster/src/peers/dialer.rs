//! Which addresses to keep links to, and when to try each again.

use std::collections::BTreeMap;

use super::Lane;
use crate::membership::Membership;

const RETRY_MS: u64 = 200;
/// For an address that led to this node or to the wrong one. Its name may come to mean another.
const RECHECK_MS: u64 = 2_000;

#[derive(Debug, Default)]
struct Target {
    /// The member that is logged at this address.
    name: Option<String>,
    is_self: bool,
    /// By lane. `None` while there is a link.
    dial_ms: [Option<u64>; 2],
}

#[derive(Debug, Default)]
pub(super) struct Dialer(BTreeMap<String, Target>);

impl Dialer {
    pub fn set_addresses(&mut self, listed: &[String], membership: &Membership) {
        let logged = membership.nodes().map(|(name, node)| (&node.address, Some(name.to_owned())));
        let mut old = std::mem::take(&mut self.0);
        let all: BTreeMap<_, _> = listed.iter().map(|it| (it, None)).chain(logged).collect();
        for (address, name) in all {
            let target = old
                .remove(address)
                .unwrap_or(Target { dial_ms: [Some(0); 2], ..Target::default() });
            self.0.insert(address.clone(), Target { name, ..target });
        }
    }

    pub fn wants(&self, address: &str) -> bool {
        self.0.contains_key(address)
    }

    /// The links to make now.
    pub fn take_due(&mut self, own_name: &str, now_ms: u64) -> Vec<(String, Lane)> {
        let mut due = Vec::new();
        for (address, target) in &mut self.0 {
            let is_settled = target.is_self && target.name.as_deref() == Some(own_name);
            for (lane, dial_ms) in [Lane::Control, Lane::Bulk].into_iter().zip(&mut target.dial_ms)
            {
                if dial_ms.take_if(|&mut ms| ms <= now_ms && !is_settled).is_some() {
                    due.push((address.clone(), lane));
                }
            }
        }
        due
    }

    /// Says whether a link to that node is worth keeping.
    pub fn note_answer(&mut self, address: &str, name: &str, is_self: bool) -> bool {
        let Some(target) = self.0.get_mut(address) else { return false };
        target.is_self = is_self;
        !is_self && target.name.as_ref().is_none_or(|it| it == name)
    }

    pub fn note_closed(&mut self, address: &str, lane: Lane, was_wanted: bool, now_ms: u64) {
        if let Some(target) = self.0.get_mut(address) {
            target.dial_ms[lane as usize] =
                Some(now_ms + if was_wanted { RETRY_MS } else { RECHECK_MS });
        }
    }

    /// The addresses that lead to this node, and are not logged for another.
    pub fn own_addresses(&self, own_name: &str) -> impl Iterator<Item = &str> {
        let is_own =
            move |it: &Target| it.is_self && it.name.as_ref().is_none_or(|it| it == own_name);
        self.0.iter().filter(move |(_, it)| is_own(it)).map(|(address, _)| address.as_str())
    }
}
