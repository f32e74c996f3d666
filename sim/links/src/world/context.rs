//! What all parts of the world share.

use std::collections::VecDeque;
use std::fmt::{Arguments, Write};
use std::hash::DefaultHasher;

use leveret_core::RequestId;
use leveret_core::manage::{Answer, Refusal};
use leveret_sim_kit::{Detail, Dice};

use super::network::Network;
use super::wake::{Scheduler, Wake};
use crate::check::Checks;
use crate::flow::Flow;
use crate::marks::Mark;
use crate::scenario::settings::Settings;
use crate::scenario::site::Node;

/// What a machine has for the operator.
pub(super) enum Notice {
    Answer(Node, RequestId, Box<Result<Answer, Refusal>>),
    Ready(Node),
}

pub(super) struct Context<'a> {
    pub settings: &'a Settings,
    pub flows: &'a [Flow],
    pub scheduler: Scheduler,
    pub network: Network,
    pub checks: Checks<'a>,
    pub notices: VecDeque<Notice>,
    pub dice: Dice,
    /// What the script waits for, and how many of those it lets pass.
    pub awaited: Option<(Mark, u32)>,
    pub digest: DefaultHasher,
    pub timeline: String,
    detail: Detail,
}

impl<'a> Context<'a> {
    pub fn new(settings: &'a Settings, flows: &'a [Flow], detail: Detail) -> Self {
        Self {
            settings,
            flows,
            scheduler: Scheduler::default(),
            network: Network::new(settings),
            checks: Checks::new(flows),
            notices: VecDeque::new(),
            dice: Dice::new(u64::from(settings.luck) + (1 << 32)),
            awaited: None,
            digest: DefaultHasher::new(),
            timeline: String::new(),
            detail,
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.scheduler.now_ms
    }

    pub fn mark(&mut self, mark: Mark) {
        self.checks.marks.insert(mark);
        if let Some((_, skip)) = self.awaited.take_if(|it| it.0 == mark) {
            self.awaited = skip.checked_sub(1).map(|skip| (mark, skip));
            self.scheduler.after(0, Wake::Script);
        }
    }

    pub fn log(&mut self, node: Option<Node>, what: Arguments) {
        if self.detail >= Detail::Events {
            let (now_ms, who) = (self.now_ms(), node.map_or("--", Node::word));
            _ = writeln!(self.timeline, "{now_ms:8}  {who} {what}");
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.detail == Detail::All
    }

    pub fn trace(&mut self, node: Node, what: Arguments) {
        if self.is_tracing() {
            self.log(Some(node), what);
        }
    }
}
