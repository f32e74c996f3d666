//! One process: a node with at times a broker, or a single node's broker alone.

use std::collections::VecDeque;

use bytes::Bytes;
use leveret_cluster::{Input, LinkId};
use leveret_core::ConnectionId;
use leveret_sim_kit::Verdict;
use leveret_sim_kit::disk::Asker;

use super::broker::{HostedBroker, Need};
use super::context::Context;
use super::hardware::Hardware;
use super::member::{Exit, Member, end_broker};
use super::scheduler::Wake;
use crate::check::BrokerId;
use crate::marks::Mark;

/// An input that waits for the process.
pub(super) enum Item {
    Node(Input<'static>),
    PeerBytes(LinkId, Bytes),
    Broker(BrokerId, leveret_core::Input<'static>),
    ClientBytes(BrokerId, ConnectionId, Vec<u8>),
}

pub(super) struct Process {
    pub member: Option<Member>,
    pub broker: Option<HostedBroker>,
    pub inbox: VecDeque<Item>,
    pub frozen_until_ms: u64,
    pub has_disk_failed: bool,
}

impl Process {
    pub fn new(member: Option<Member>, hardware: &mut Hardware, cx: &mut Context) -> Self {
        let mut broker = member.is_none().then(|| HostedBroker::new(None, true, hardware, cx));
        if let Some(single) = &mut broker {
            single.lease_until_ms = u64::MAX;
            if cx.has_wrong_clock {
                cx.checks.history.excuse_clock();
            }
        }
        Self { member, broker, inbox: VecDeque::new(), frozen_until_ms: 0, has_disk_failed: false }
    }

    /// The true time of the next tick.
    pub fn deadline(&self, hardware: &Hardware) -> Option<u64> {
        let node = self.member.as_ref().and_then(|it| it.node.deadline());
        let broker = self.broker.as_ref().and_then(HostedBroker::deadline);
        node.into_iter().chain(broker).min().map(|it| hardware.true_ms(it))
    }

    pub fn queue_due_ticks(&mut self, monotonic_ms: u64) {
        let is_due = |deadline: Option<u64>| deadline.is_some_and(|it| it <= monotonic_ms);
        if self.member.as_ref().is_some_and(|it| is_due(it.node.deadline())) {
            self.inbox.push_back(Item::Node(Input::Tick));
        }
        if let Some(broker) = self.broker.as_ref().filter(|it| is_due(it.deadline())) {
            self.inbox.push_back(Item::Broker(broker.id, leveret_core::Input::Tick));
        }
    }

    /// Works until all that waits is handled.
    pub fn run(&mut self, hardware: &mut Hardware, cx: &mut Context) -> Verdict<Option<Exit>> {
        loop {
            let exit = if let Some(member) = &mut self.member
                && let Some(action) = member.poll_action()
            {
                member.carry_out(action, &mut self.broker, hardware, cx)?
            } else if let Some(broker) = &mut self.broker
                && let Some(need) = broker.poll(hardware, cx)?
            {
                self.meet(need, hardware, cx)
            } else if let Some(item) = self.inbox.pop_front() {
                self.handle(item, hardware, cx);
                None
            } else {
                return Ok(None);
            };
            if exit.is_some() {
                return Ok(exit);
            }
        }
    }

    fn handle(&mut self, item: Item, hardware: &Hardware, cx: &Context) {
        use leveret_core::Input as Core;
        let now_ms = cx.now_ms();
        match (item, &mut self.member, &mut self.broker) {
            (Item::Node(input), Some(member), _) => member.handle(input, hardware, cx),
            (Item::PeerBytes(link, bytes), Some(member), _) => {
                member.handle(Input::Received { link, bytes: &bytes }, hardware, cx);
            }
            (Item::Node(Input::Disk { id, reply }), None, Some(single)) => {
                single.handle(Core::Disk { id, reply }, hardware, now_ms);
            }
            (Item::Node(Input::Shutdown), None, Some(single)) => {
                single.handle(Core::Shutdown, hardware, now_ms);
            }
            (Item::Broker(id, input), _, Some(broker)) if broker.id == id => {
                broker.handle(input, hardware, now_ms);
            }
            (Item::ClientBytes(id, connection, bytes), _, Some(broker)) if broker.id == id => {
                broker.handle(Core::Received { connection, bytes: &bytes }, hardware, now_ms);
            }
            _ => {}
        }
    }

    fn meet(&mut self, need: Need, hardware: &mut Hardware, cx: &mut Context) -> Option<Exit> {
        let (me, broker) = (hardware.index, self.broker.as_ref()?);
        match (need, &mut self.member) {
            (Need::Disk { id, request, wall_ms }, Some(member)) => {
                member.request(broker, (id, request, wall_ms), hardware, cx);
            }
            (Need::Disk { id, request, .. }, None) => {
                cx.trace(me, format_args!("asks to {request}"));
                let due_ms = hardware.disk.submit(cx.now_ms(), id, request, Asker::Broker);
                cx.scheduler.at(due_ms, Wake::Disk(me));
            }
            (Need::Ready, Some(member)) => {
                cx.has_served = true;
                member.handle(Input::BrokerReady(member.run()), hardware, cx);
            }
            (Need::Ready, None) => {}
            (Need::Stopped, member) => {
                cx.log(me, format_args!("its broker has stopped"));
                cx.mark(me, Mark::BrokerStopped);
                cx.checks.history.stopped_cleanly(broker.id);
                end_broker(&mut self.broker, cx);
                let Some(member) = member else { return Some(Exit::Stopped) };
                member.handle(Input::BrokerStopped(member.run()), hardware, cx);
            }
            (Need::Failed(failure), _) => return Some(Exit::BrokerFailed(failure)),
        }
        None
    }
}
