//! What all parts of the world share: time, the network and the checkers.

use std::collections::VecDeque;
use std::fmt::Arguments;

use leveret_cluster::Refusal;
use leveret_core::manage;
use leveret_core::{ConnectionId, RequestId};
use leveret_sim_kit::Detail;

use super::network::Network;
use super::scheduler::{Scheduler, Wake};
use super::timeline::Timeline;
use crate::check::BrokerId;
use crate::check::agreement::Agreement;
use crate::check::definitions::Definitions;
use crate::check::disk::Contract;
use crate::check::healing::Healing;
use crate::check::history::History;
use crate::check::quorum::Quorum;
use crate::check::tenure::Tenure;
use crate::marks::{Mark, Marks};
use crate::scenario::settings::Settings;
use crate::scenario::step::Queue;
use crate::set::Set;

/// What a machine has to tell the rest of the world.
pub(super) enum Notice {
    Output(ConnectionId, Vec<u8>),
    Managed(ConnectionId, Box<Result<manage::Answer, manage::Refusal>>),
    Resumed(ConnectionId),
    Closed(ConnectionId),
    /// By the broker's log, a client has logged in.
    Admitted(ConnectionId),
    /// By the broker's log, a connection has ended. Its last output may be yet to come.
    Ended {
        connection: ConnectionId,
        is_stopping: bool,
    },
    BrokerEnded(BrokerId),
    Answered(RequestId, Result<(), Refusal>),
    Elected {
        machine: usize,
        term: u64,
    },
    Serving,
}

pub(super) struct Checks {
    pub history: History,
    pub definitions: Definitions,
    pub disk: Contract,
    pub agreement: Agreement,
    pub quorum: Quorum,
    pub tenure: Tenure,
    pub healing: Healing,
}

pub(super) struct Context {
    pub settings: Settings,
    pub queues: Vec<Queue>,
    pub scheduler: Scheduler,
    pub network: Network,
    pub checks: Checks,
    pub notices: VecDeque<Notice>,
    pub timeline: Timeline,
    pub marks: Marks,
    /// The mark that the script waits for, and how many of them are to pass first.
    pub awaited: Option<(Mark, u32)>,
    pub marked: usize,
    /// The winner of the latest term that has one, and that term.
    pub leader: usize,
    pub term: u64,
    /// The machines that have lost data and have not healed.
    pub damaged: Set,
    pub has_served: bool,
    pub has_wrong_clock: bool,
    /// An operator has gone on from a survivor that lacked the latest changes.
    pub has_lost_changes: bool,
    pub broker_count: usize,
    pub digest: u64,
}

impl Context {
    pub fn new(settings: Settings, queues: Vec<Queue>, detail: Detail) -> Self {
        Self {
            scheduler: Scheduler::default(),
            network: Network::new(settings.link_ms, settings.luck.into()),
            checks: Checks {
                history: History::default(),
                definitions: Definitions::default(),
                disk: Contract::default(),
                agreement: Agreement::default(),
                quorum: Quorum::default(),
                tenure: Tenure::default(),
                healing: Healing::new(settings.clone()),
            },
            notices: VecDeque::new(),
            timeline: Timeline::new(detail),
            marks: Marks::default(),
            awaited: None,
            marked: 0,
            leader: 0,
            term: 0,
            damaged: Set::default(),
            has_served: false,
            has_wrong_clock: false,
            has_lost_changes: false,
            broker_count: 0,
            digest: 0,
            settings,
            queues,
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.scheduler.now_ms
    }

    pub fn mark(&mut self, machine: usize, mark: Mark) {
        self.marks.insert(mark);
        match &mut self.awaited {
            Some((awaited, 0)) if *awaited == mark => {
                (self.awaited, self.marked) = (None, machine);
                self.scheduler.after(0, Wake::Script);
            }
            Some((awaited, skip)) if *awaited == mark => *skip -= 1,
            _ => {}
        }
    }

    pub fn log(&mut self, machine: impl Into<Option<usize>>, what: Arguments) {
        if self.timeline.detail >= Detail::Events {
            self.timeline.add(self.scheduler.now_ms, machine.into(), what);
        }
    }

    pub fn trace(&mut self, machine: impl Into<Option<usize>>, what: Arguments) {
        if self.timeline.detail == Detail::All {
            self.log(machine, what);
        }
    }

    /// Adds the time and some bytes to the digest of the run.
    pub fn digest(&mut self, bytes: &[u8]) {
        let word = self.now_ms() << 32 | u64::from(crc32fast::hash(bytes));
        self.digest = (self.digest.rotate_left(5) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }

    /// Tells the checkers of a fault that lasts so long.
    pub fn disturb(&mut self, for_ms: u32) {
        self.checks.healing.disturb(self.scheduler.now_ms, for_ms.into());
    }
}
