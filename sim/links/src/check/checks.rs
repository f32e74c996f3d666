//! The checkers of all flows.

use leveret_sim_kit::{Marks, Verdict};

use super::flow_checks::FlowChecks;
use super::reports::Socket;
use super::seen::View;
use crate::flow::{Flow, Port};
use crate::marks::Mark;
use crate::scenario::settings::Settings;
use crate::scenario::site::Node;

pub(crate) struct Checks<'a> {
    pub flows: Vec<FlowChecks<'a>>,
    pub marks: Marks<Mark>,
    /// What brokers have sent each other.
    pub link_traffic_bytes: u64,
}

impl<'a> Checks<'a> {
    pub fn new(flows: &'a [Flow]) -> Self {
        let flows = flows.iter().map(FlowChecks::new).collect();
        Self { flows, marks: Marks::default(), link_traffic_bytes: 0 }
    }

    /// How often links have dialled, moved and delivered, and how many bytes they have exchanged. Those that
    /// cannot log in never stop trying.
    pub fn activity(&self) -> (u64, u64) {
        let able = self.flows.iter().filter(|it| it.flow.can_log_in());
        (able.map(|it| it.work + it.duplicates.delivery_count()).sum(), self.link_traffic_bytes)
    }

    pub fn note_dial(&mut self, port: Port) -> Verdict {
        self.flows[port.flow].work += 1;
        self.flows[port.flow].bars.check_dial(port.link)
    }

    pub fn note_views(
        &mut self,
        views: &[View],
        sockets: &[Socket],
        is_ordering: impl Fn(&Flow) -> bool,
        (settings, now_ms): (&Settings, u64),
    ) -> Verdict {
        let max_silence_ms = 3_000 * u64::from(settings.heartbeat_s);
        self.flows.iter_mut().try_for_each(|it| {
            let terms = (is_ordering(it.flow), max_silence_ms, now_ms);
            it.note_views((views, sockets), terms, &mut self.marks)
        })
    }

    pub fn note_session_end(&mut self, session: usize) {
        self.flows.iter_mut().for_each(|it| it.duplicates.note_session_end(session));
    }

    pub fn note_exit(&mut self, node: Node, next_session: usize, now_ms: u64) {
        for it in self.flows.iter_mut().filter(|it| it.flow.uses(node)) {
            it.duplicates.note_exit(node, next_session);
            it.faults.exit_ms = Some(now_ms);
        }
    }

    pub fn note_fault_at(&mut self, node: Node, until_ms: u64) {
        self.flows.iter_mut().for_each(|it| it.faults.note_fault_at(node, until_ms));
    }

    pub fn note_crash(&mut self, node: Node, until_ms: u64) {
        self.note_fault_at(node, until_ms);
        self.flows.iter_mut().for_each(|it| it.faults.note_crash(node));
    }

    /// From one time until another.
    pub fn note_slowness(&mut self, node: Node, span_ms: (u64, u64)) {
        self.flows.iter_mut().for_each(|it| it.faults.note_slowness(node, span_ms));
    }

    pub fn note_network_fault(&mut self, is_hit: impl Fn(Node, Node) -> bool, until_ms: u64) {
        self.flows.iter_mut().for_each(|it| it.faults.note_network_fault(&is_hit, until_ms));
    }

    /// The broker closes its clients at once, so their last acks may not count.
    pub fn note_shutdown(&mut self, node: Node, next_session: usize, now_ms: u64, until_ms: u64) {
        for it in &mut self.flows {
            it.duplicates.note_exit(node, next_session);
            it.faults.note_shutdown(node, now_ms, until_ms);
        }
    }

    pub fn note_healing(&mut self, now_ms: u64) {
        self.flows.iter_mut().for_each(|it| it.faults.note_healing(now_ms));
    }

    /// A link that is deleted while it is not connected leaves its queue at the source, and one that runs
    /// again takes that up. So only one that cannot run again may have left it for good.
    pub fn may_have_left_queues(&self) -> bool {
        self.flows.iter().any(|it| it.flow.deletes_itself() && it.flow.starts_at_exchange())
    }
}
