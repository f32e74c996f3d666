//! A link repeats at most its prefetch for each fault, and a local link nothing.
//!
//! A consumer may also get a message again for reasons of its own: it has left without an ack, or its broker
//! has ended since. Each such delivery excuses one later one. That need not be marked as redelivered, since
//! a link may have moved it meanwhile, or a crash undone the move.

use std::collections::{BTreeMap, BTreeSet};

use crate::flow::Place;
use crate::message::MessageId;
use crate::scenario::site::{MACHINES, Node};

#[derive(Debug, Clone, Copy)]
pub(crate) struct ReceiptId(usize);

/// Two deliveries of a message with one of these are the same copy or a duplicate. With different ones they
/// are copies that an exchange has made.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    pub place: Place,
    pub links: Vec<usize>,
}

struct Receipt {
    session: usize,
    node: Node,
    is_acked: bool,
    may_return: bool,
    has_returned: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    First,
    Redelivery,
    /// With how many its route has had.
    Duplicate(u64),
}

#[derive(Default)]
pub(crate) struct Duplicates {
    receipts: Vec<Receipt>,
    copies: BTreeMap<(MessageId, Route), Vec<usize>>,
    counts: BTreeMap<Route, u64>,
    sessions: BTreeSet<usize>,
    /// For each broker, the sessions before this were with a process that has ended or is ending.
    ended_before: [usize; MACHINES],
    pub(super) has_lost_consumer: bool,
}

impl Duplicates {
    pub(super) fn add(
        &mut self,
        (id, route): (MessageId, &Route),
        (node, session): (Node, usize),
    ) -> (ReceiptId, Arrival) {
        let earlier = self.copies.entry((id, route.clone())).or_default();
        let is_excuse =
            |&it: &usize| self.receipts[it].may_return && !self.receipts[it].has_returned;
        let arrival = match earlier.iter().copied().find(is_excuse) {
            _ if earlier.is_empty() => Arrival::First,
            Some(excuse) => {
                self.receipts[excuse].has_returned = true;
                Arrival::Redelivery
            }
            None => {
                let count = self.counts.entry(route.clone()).or_default();
                *count += 1;
                Arrival::Duplicate(*count)
            }
        };
        earlier.push(self.receipts.len());
        let (is_acked, has_returned) = (false, false);
        let may_return = session < self.ended_before[node.index()];
        self.receipts.push(Receipt { session, node, is_acked, may_return, has_returned });
        self.sessions.insert(session);
        (ReceiptId(self.receipts.len() - 1), arrival)
    }

    pub fn note_ack(&mut self, ReceiptId(index): ReceiptId) {
        self.receipts[index].is_acked = true;
    }

    pub(super) fn delivery_count(&self) -> u64 {
        self.receipts.len() as u64
    }

    /// How many messages consumers have given back, or may have.
    pub(super) fn return_count(&self) -> u64 {
        self.receipts.iter().filter(|it| it.may_return).count() as u64
    }

    pub(super) fn note_session_end(&mut self, session: usize) {
        if self.sessions.contains(&session) {
            self.has_lost_consumer = true;
            let unacked =
                self.receipts.iter_mut().filter(|it| it.session == session && !it.is_acked);
            unacked.for_each(|it| it.may_return = true);
        }
    }

    /// Acks that are on their way or not on disk are lost.
    pub(super) fn note_exit(&mut self, node: Node, next_session: usize) {
        self.ended_before[node.index()] = next_session;
        self.receipts.iter_mut().filter(|it| it.node == node).for_each(|it| it.may_return = true);
    }
}
