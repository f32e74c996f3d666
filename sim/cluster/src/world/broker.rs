//! A broker, hosted as [`leveret_cluster::Action`] demands: nothing leaves it without a lease, and until it
//! is ready its wall clock is the last leader's.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::manage::{Actor, Request};
use leveret_core::{Action, Broker, ConnectionId, DiskRequest, Failure, Input, Now, RequestId};
use leveret_sim_kit::Verdict;
use rand::RngExt;

use super::context::{Context, Notice};
use super::hardware::Hardware;
use crate::check::{BrokerId, integrity};
use crate::clients;
use crate::marks::Mark;

/// The id of the host's own request. Those of clients are their connections' ids, which begin at 1.
const IMPORT: RequestId = RequestId(0);

/// What a broker needs of its process.
pub(super) enum Need {
    Disk { id: RequestId, request: DiskRequest, wall_ms: u64 },
    Ready,
    Stopped,
    Failed(Failure),
}

pub(super) struct HostedBroker {
    pub id: BrokerId,
    /// A true time.
    pub lease_until_ms: u64,
    pub is_ready: bool,
    pub paused: BTreeSet<ConnectionId>,
    /// When each unanswered disk request was made.
    pub asked_ms: BTreeMap<RequestId, u64>,
    broker: Broker,
    /// What the last leader's wall clock read at the true time 0.
    inherited_wall_ms: Option<u64>,
    imports: bool,
    has_served: bool,
    is_stopping: bool,
    now: Now,
    with_output: BTreeSet<ConnectionId>,
    answers: Vec<Notice>,
}

impl HostedBroker {
    pub fn new(
        wall_ms: Option<u64>,
        imports: bool,
        hardware: &mut Hardware,
        cx: &mut Context,
    ) -> Self {
        cx.broker_count += 1;
        let mut hosted = Self {
            id: BrokerId(cx.broker_count),
            lease_until_ms: 0,
            is_ready: false,
            paused: BTreeSet::new(),
            asked_ms: BTreeMap::new(),
            broker: Broker::new(cx.settings.broker_config(), hardware.rng.random()),
            inherited_wall_ms: wall_ms.map(|it| it.wrapping_sub(cx.now_ms())),
            imports,
            has_served: false,
            is_stopping: false,
            now: Now::default(),
            with_output: BTreeSet::new(),
            answers: Vec::new(),
        };
        hosted.handle(Input::Tick, hardware, cx.now_ms());
        hosted
    }

    pub fn is_serving(&self, now_ms: u64) -> bool {
        self.is_ready && now_ms < self.lease_until_ms
    }

    pub fn deadline(&self) -> Option<u64> {
        self.broker.deadline()
    }

    pub fn handle(&mut self, input: Input, hardware: &Hardware, now_ms: u64) {
        self.now = hardware.now(now_ms);
        if let Some(wall_ms) = self.inherited_wall_ms {
            self.now.wall_ms = wall_ms.wrapping_add(now_ms);
        }
        match &input {
            Input::Disk { id, .. } => _ = self.asked_ms.remove(id),
            Input::Lost { connection } => _ = self.with_output.remove(connection),
            Input::Shutdown => self.is_stopping = true,
            _ => {}
        }
        self.broker.handle(self.now, input);
    }

    /// Carries out the broker's actions, up to one that is for its process.
    pub fn poll(&mut self, hardware: &Hardware, cx: &mut Context) -> Verdict<Option<Need>> {
        loop {
            while let Some(action) = self.broker.poll_action() {
                if let Some(need) = self.carry_out(action, hardware, cx)? {
                    return Ok(Some(need));
                }
            }
            if !self.is_serving(cx.now_ms()) {
                if self.has_served {
                    cx.mark(hardware.index, Mark::LeaseLapsed);
                }
                return Ok(None);
            }
            if !std::mem::replace(&mut self.has_served, true) {
                cx.log(hardware.index, format_args!("serves"));
                cx.mark(hardware.index, Mark::Serving);
                cx.notices.push_back(Notice::Serving);
            }
            cx.notices.extend(self.answers.drain(..));
            let Some(connection) = self.with_output.pop_first() else { return Ok(None) };
            let mut bytes = Vec::new();
            self.broker.output(connection).for_each(|slice| bytes.extend_from_slice(slice));
            if !bytes.is_empty() {
                self.with_output.insert(connection);
                self.handle(
                    Input::Written { connection, count: bytes.len() },
                    hardware,
                    cx.now_ms(),
                );
                cx.notices.push_back(Notice::Output(connection, bytes));
            }
        }
    }

    fn carry_out(
        &mut self,
        action: Action,
        hardware: &Hardware,
        cx: &mut Context,
    ) -> Verdict<Option<Need>> {
        match action {
            Action::Write(connection) => _ = self.with_output.insert(connection),
            Action::PauseReading(connection) => _ = self.paused.insert(connection),
            Action::ResumeReading(connection) => {
                self.paused.remove(&connection);
                cx.notices.push_back(Notice::Resumed(connection));
            }
            Action::Close(connection) => {
                self.with_output.remove(&connection);
                cx.notices.push_back(Notice::Closed(connection));
            }
            Action::CheckPassword { connection, .. } => {
                self.broker.handle(self.now, Input::PasswordChecked { connection, valid: true });
            }
            Action::Disk { id, request } => {
                self.asked_ms.insert(id, cx.now_ms());
                return Ok(Some(Need::Disk { id, request, wall_ms: self.now.wall_ms }));
            }
            Action::Ready if self.imports => {
                let request = Box::new(Request::Import(clients::definitions(&cx.queues)));
                let import = Input::Manage { id: IMPORT, actor: Actor::Host, from: None, request };
                self.broker.handle(self.now, import);
            }
            // Only a broker that is stopping refuses.
            Action::Answer { id: IMPORT, answer } if answer.is_err() => {
                cx.log(hardware.index, format_args!("the import is refused: {answer:?}"));
            }
            Action::Ready | Action::Answer { id: IMPORT, .. } => {
                (self.is_ready, self.inherited_wall_ms) = (true, None);
                return Ok(Some(Need::Ready));
            }
            Action::Answer { id, answer } => {
                self.answers.push(Notice::Managed(ConnectionId(id.0), answer));
            }
            Action::Log(event) => {
                use leveret_core::Event::{Audit, ConnectionClosed, ConnectionOpened};
                match event {
                    ConnectionOpened { .. } | ConnectionClosed { .. } | Audit(_) => {
                        cx.trace(hardware.index, format_args!("broker: {event}"))
                    }
                    _ => cx.log(hardware.index, format_args!("broker: {event}")),
                }
                let is_stopping = self.is_stopping;
                cx.notices.extend(match event {
                    ConnectionOpened { connection, .. } => Some(Notice::Admitted(connection)),
                    ConnectionClosed { connection, .. } => {
                        Some(Notice::Ended { connection, is_stopping })
                    }
                    _ => None,
                });
                integrity::check_broker_event(&hardware.name, &event)?;
            }
            Action::Failed(failure) => return Ok(Some(Need::Failed(failure))),
            Action::Stopped => return Ok(Some(Need::Stopped)),
            _ => {}
        }
        Ok(None)
    }
}
