//! All that is known of one flow. It hands each observation to the checkers that it concerns.

use leveret_core::manage::LinkState;
use leveret_sim_kit::{Marks, Verdict, require};

use super::bars::{Bars, STOP_MS, Standing};
use super::bindings::Bindings;
use super::duplicates::{Arrival, Duplicates, ReceiptId, Route};
use super::faults::Faults;
use super::messages::Messages;
use super::order::Order;
use super::reports::{Observation, Reported, Socket};
use super::room::Room;
use super::seen::{Change, Delivery, View, link_report};
use super::{integrity, path};
use crate::flow::Flow;
use crate::marks::Mark;
use crate::scenario::step::{AckMode, Kind, Operation, Source};

const CHECKER: &str = "duplicates";
/// How long after a change or a fault a binding may still be on its way to an upstream's disk.
const SETTLE_MS: u64 = 350;

pub(crate) struct FlowChecks<'a> {
    pub(super) flow: &'a Flow,
    pub messages: Messages,
    pub duplicates: Duplicates,
    pub bars: Bars<'a>,
    pub room: Room,
    pub(super) bindings: Bindings<'a>,
    pub(super) faults: Faults<'a>,
    order: Order,
    reported: Vec<Reported>,
    /// When an operator last had a request under way, or a link did not run.
    unsettled_ms: u64,
    /// A deleted queue may have held those that were sent until then.
    pub(super) excused_until_ms: Option<u64>,
    /// How often a shovel has been made anew, or may have been.
    pub(super) puts: u64,
    /// Dials and moves so far.
    pub(super) work: u64,
}

impl<'a> FlowChecks<'a> {
    pub(super) fn new(flow: &'a Flow) -> Self {
        Self {
            flow,
            messages: Messages::default(),
            duplicates: Duplicates::default(),
            bars: Bars::new(flow),
            room: Room::default(),
            bindings: Bindings::new(flow),
            faults: Faults::new(flow),
            order: Order::default(),
            reported: vec![Reported::default(); flow.links.len()],
            unsettled_ms: 0,
            excused_until_ms: None,
            puts: 0,
            work: 0,
        }
    }

    /// Whether it is a shovel that has deleted itself.
    pub fn has_ended(&self, views: &[View]) -> bool {
        self.flow.deletes_itself()
            && self.bars.links[0].standing == Standing::Running
            && link_report(self.flow, 0, views).is_some_and(|it| it.is_none())
    }

    pub fn note_order(&mut self, change: Change, now_ms: u64) {
        self.bars.note_order(change);
        self.bindings.note_order(change);
        self.unsettled_ms = now_ms;
        let links = 0..self.flow.links.len();
        match change {
            Change::Link { link, operation } if operation != Operation::Resume => {
                if self.bars.links[link].standing == Standing::Running {
                    self.faults.note_stop(link, now_ms);
                }
                // One that still exists goes on with its count, but it may have deleted itself unnoticed.
                self.puts += u64::from(matches!(
                    operation,
                    Operation::Put | Operation::Change | Operation::Import
                ));
            }
            Change::Policy { place, is_set: false } => {
                self.flow.links_into(place).for_each(|it| self.faults.note_stop(it, now_ms));
            }
            Change::Rights { site, is_granted: false } => {
                self.bars.links_using(site).into_iter().for_each(|it| self.faults.add(it, now_ms));
            }
            Change::QueueDeleted { .. } => {
                self.excused_until_ms = Some(u64::MAX);
                links.for_each(|it| self.faults.add(it, now_ms));
            }
            _ => {}
        }
    }

    pub fn note_answer(&mut self, change: Change, has_worked: bool, now_ms: u64) {
        self.bars.note_answer(change, has_worked, now_ms);
        self.bindings.note_answer(change);
        self.unsettled_ms = now_ms;
        if change == Change::QueueRestored {
            self.excused_until_ms = Some(now_ms);
        }
    }

    pub fn note_delivery(
        &mut self,
        delivery: &Delivery,
        marks: &mut Marks<Mark>,
    ) -> Verdict<ReceiptId> {
        let (flow, place) = (self.flow, delivery.place);
        let (id, properties) = integrity::check(flow, &self.messages, delivery)?;
        let message = &mut self.messages.all[id];
        message.is_seen[place] = true;
        let sent = message.sent;
        let links = path::of(flow, (sent.place, place), properties.headers.unwrap_or_default())?;
        let grace_ms = if flow.spec.ack == AckMode::NoAck { STOP_MS } else { 0 };
        links.iter().try_for_each(|&it| self.bars.check_passage(it, sent.sent_ms, grace_ms))?;
        marks_of(flow, &links).for_each(|it| marks.insert(it));

        let is_queue = flow.spec.kind == Kind::Queue;
        // A message that moves is one copy wherever it is.
        let route =
            match is_queue || (flow.is_shovel() && place < 2 && !flow.has_source(Source::Stream)) {
                true => Route { place: 1, links: (0..flow.links.len()).collect() },
                false => Route { place, links: links.clone() },
            };
        let consumer = (flow.queue_site(place).node(), delivery.session);
        let is_redelivered = delivery.method.redelivered;
        let (receipt, arrival) = self.duplicates.add((id, &route), consumer);
        match arrival {
            Arrival::First if !is_redelivered && self.keeps_order() => {
                self.order.check(flow, id, (sent.session, delivery.session), &links)?;
            }
            Arrival::First => {}
            Arrival::Redelivery => marks.insert(Mark::Redelivered),
            Arrival::Duplicate(count) => self.check_duplicate((id, count), &route, marks)?,
        }
        Ok(receipt)
    }

    /// A refused message is overtaken, and so is one that returns to a queue with several consumers.
    fn keeps_order(&self) -> bool {
        let has_returns = || self.faults.has_stops || self.duplicates.has_lost_consumer;
        self.faults.are_none()
            && !self.flow.has_bounded_target()
            && !self.may_copy_stream_again()
            && !(self.flow.spec.kind == Kind::Queue && (self.flow.links.len() > 1 || has_returns()))
    }

    fn check_duplicate(
        &self,
        (id, count): (usize, u64),
        route: &Route,
        marks: &mut Marks<Mark>,
    ) -> Verdict {
        let (flow, allowance) = (self.flow, self.faults.allowance(route.links.iter().copied()));
        marks.insert(Mark::Duplicate);
        if count == allowance {
            marks.insert(Mark::FullPrefetchRepeated);
        }
        // Each connection of a stream's own reader begins at the first message.
        if route.place == 0 && flow.has_source(Source::Stream) || self.may_copy_stream_again() {
            return Ok(());
        }
        let promise = match allowance {
            _ if route.links.iter().all(|&it| flow.is_local(it)) => {
                "A local link moves a message once"
            }
            0 => "Without a fault there is no duplicate",
            _ => "A fault repeats no more than the prefetch",
        };
        require!(
            count <= allowance,
            promise,
            "message {id} is duplicate {count} of {} by {route:?}, and {allowance} are allowed",
            flow.name
        );
        Ok(())
    }

    /// A stream keeps its messages, so a shovel that is deleted and made again begins anew.
    fn may_copy_stream_again(&self) -> bool {
        let may_have_been_deleted = self.flow.deletes_itself() || self.bars.has_seen_deletion;
        self.flow.has_source(Source::Stream) && self.puts > 1 && may_have_been_deleted
    }

    pub(super) fn note_views(
        &mut self,
        (views, sockets): (&[View], &[Socket]),
        (is_ordering, max_silence_ms, now_ms): (bool, u64, u64),
        marks: &mut Marks<Mark>,
    ) -> Verdict {
        let flow = self.flow;
        let mut is_settled = !is_ordering;
        for link in 0..flow.links.len() {
            let report = link_report(flow, link, views).flatten();
            let runs = report
                .is_some_and(|it| matches!(it.state, LinkState::Running | LinkState::Blocked));
            is_settled &= runs && !self.bars.is_barred(link);
            if let Some(report) = report {
                let seen = Observation { link, report, sockets, max_silence_ms, now_ms };
                self.work += self.reported[link].update(flow, &self.bars, &seen, marks)?;
            }
        }
        if !is_ordering && self.has_ended(views) {
            marks.insert(Mark::DeletedItself);
        }
        if !is_settled {
            self.unsettled_ms = now_ms;
        } else if self.unsettled_ms + SETTLE_MS <= now_ms
            && self.faults.are_over_by(SETTLE_MS, now_ms)
            && self.bindings.difference(views).is_none()
        {
            self.bindings.note_settled(now_ms);
        }
        let repeats = self.faults.allowance(0..flow.links.len()) + self.duplicates.return_count();
        self.room.check(flow, &self.messages, repeats, views)
    }
}

fn marks_of(flow: &Flow, links: &[usize]) -> impl Iterator<Item = Mark> {
    let marks = [
        (flow.is_shovel(), Mark::Shovelled),
        (flow.is_shovel() && flow.is_local(0), Mark::ShovelledLocally),
        (flow.has_source(Source::Stream), Mark::StreamCopied),
        (flow.spec.kind == Kind::Exchange, Mark::Federated),
        (flow.spec.kind == Kind::Queue, Mark::Pulled),
        (links.len() > 1, Mark::TwoHops),
    ];
    marks.into_iter().filter(move |it| it.0 && !links.is_empty()).map(|it| it.1)
}
