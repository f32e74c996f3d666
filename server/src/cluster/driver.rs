//! The loop that drives the node.
//!
//! Each turn takes all that is ready from the links and from other threads, then fires the timer, and
//! only then writes, so that one system call carries a whole turn's messages.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use leveret_cluster::{Action, Config, Failure, Input, Refusal, Run, Status, Unavailable};
use leveret_core::{DiskRequest, RequestId};
use mio::Events;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::handle::Cluster;
use super::inbox::{Mailbox, Message};
use super::link::TURN_BYTES;
use super::links::Links;
use super::recorded::RecordedNode;
use super::route::Route;
use super::run::{CurrentRun, Start};
use crate::disk::{DataDirectory, MemberDisk};
use crate::host::{Clock, RecordingOptions};
use crate::host_stats::HostStats;

const EVENTS_PER_TURN: usize = 256;
const MESSAGES_PER_TURN: usize = 1024;
/// How old the status that other threads see may be while the node is busy.
const STATUS_INTERVAL_MS: u64 = 5;

pub(super) struct DriverOptions<'a> {
    pub config: Config,
    pub cluster: Cluster,
    pub mailbox: Mailbox,
    /// Where links are made.
    pub dialing: Handle,
    pub directory: &'a Arc<DataDirectory>,
    pub host_stats: &'a Arc<HostStats>,
    pub recording: Option<&'a RecordingOptions>,
    pub starts: mpsc::Sender<Start>,
    /// Used once.
    pub on_log_read: mpsc::Sender<()>,
}

pub(super) struct Driver {
    node: RecordedNode,
    clock: Clock,
    cluster: Cluster,
    mailbox: Mailbox,
    links: Links,
    run: Option<CurrentRun>,
    starts: mpsc::Sender<Start>,
    on_log_read: Option<mpsc::Sender<()>>,
    commands: HashMap<RequestId, oneshot::Sender<Result<(), Refusal>>>,
    command_count: u64,
    status_due_ms: u64,
    outcome: Option<Result<(), Failure>>,
    // Last, so that a disk which hangs keeps no link and no broker alive.
    disk: MemberDisk,
}

impl Driver {
    pub fn new(options: DriverOptions) -> io::Result<Self> {
        let inbox = options.cluster.inbox().clone();
        let answer = move |id, reply| inbox.send(Message::Disk(id, reply));
        Ok(Self {
            node: RecordedNode::new(options.config, options.recording)?,
            clock: Clock::start(),
            links: Links::new(options.cluster.clone(), options.dialing),
            cluster: options.cluster,
            mailbox: options.mailbox,
            run: None,
            starts: options.starts,
            on_log_read: Some(options.on_log_read),
            commands: HashMap::new(),
            command_count: 0,
            status_due_ms: 0,
            outcome: None,
            disk: MemberDisk::start(options.directory, Some(options.host_stats), answer)?,
        })
    }

    /// Runs until the node has stopped or failed.
    pub fn run(mut self) -> Result<(), Failure> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        let (mut scratch, mut plain) = (vec![0; TURN_BYTES], Vec::new());
        let mut has_messages = false;
        self.carry_out_actions();
        loop {
            if let Some(outcome) = self.outcome.take() {
                self.cluster.publish(self.node.status(), Route::nowhere(Unavailable::Stopping));
                return outcome;
            }
            let timeout = match has_messages || self.links.has_work() {
                true => Some(Duration::ZERO),
                false => self.node.deadline().map(|ms| self.clock.until(ms)),
            };
            match self.mailbox.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.expect("the poll is open"),
            }
            events.iter().for_each(|event| self.links.note(event));
            has_messages = self.take_messages();
            self.read_links(&mut scratch, &mut plain);
            // The timer comes after reads, so that a stall of this process is not blamed on a peer.
            let now_ms = self.clock.monotonic_ms();
            if self.node.deadline().is_some_and(|due_ms| due_ms <= now_ms) {
                self.handle(Input::Tick);
            }
            for link in self.links.write() {
                self.handle(Input::Lost(link));
            }
            self.node.end_turn();
            self.run.iter_mut().for_each(|it| it.hang_up_if_due(now_ms));
            if self.status_due_ms <= now_ms {
                self.publish();
            }
        }
    }

    /// Says whether some may be left.
    fn take_messages(&mut self) -> bool {
        for _ in 0..MESSAGES_PER_TURN {
            let Ok(message) = self.mailbox.messages.try_recv() else { return false };
            if let Some(input) = self.input_of(message) {
                self.handle(input);
            }
        }
        true
    }

    fn input_of(&mut self, message: Message) -> Option<Input<'static>> {
        let registry = self.mailbox.poll.registry();
        Some(match message {
            Message::Dialed(link, secured) => {
                return (!self.links.note_dialed(link, secured, registry))
                    .then_some(Input::Lost(link));
            }
            Message::Accepted(secured) => Input::Accepted(self.links.accept(secured, registry)?),
            Message::Disk(id, reply) => {
                self.disk.note_answered(id);
                Input::Disk { id, reply }
            }
            Message::Request { run, id, request, wall_ms } => {
                Input::Request { run, id, request, wall_ms }
            }
            Message::BrokerReady(run) => {
                self.current(run)?.note_ready();
                self.status_due_ms = 0;
                Input::BrokerReady(run)
            }
            Message::BrokerStopped(run) => {
                self.end_run(run);
                Input::BrokerStopped(run)
            }
            Message::AwaitFiles(run, waiter) => {
                let id = self.current(run)?.add_file_waiter(waiter);
                let wall_ms = self.clock.now().wall_ms;
                Input::Request { run, id, request: DiskRequest::List, wall_ms }
            }
            Message::Command(command, asker) => {
                self.command_count += 1;
                let id = RequestId(self.command_count);
                self.commands.insert(id, asker);
                Input::Command { id, command }
            }
            Message::Shutdown => Input::Shutdown,
        })
    }

    fn read_links(&mut self, scratch: &mut [u8], plain: &mut Vec<u8>) {
        for link in self.links.readable() {
            plain.clear();
            let is_open = self.links.read(link, scratch, plain);
            if !plain.is_empty() {
                self.handle(Input::Received { link, bytes: plain });
            }
            if !is_open {
                self.handle(Input::Lost(link));
            }
        }
    }

    /// Gives the node an input, and does all that it asks in return.
    fn handle(&mut self, input: Input<'_>) {
        self.node.handle(self.clock.monotonic_ms(), input);
        self.carry_out_actions();
    }

    fn carry_out_actions(&mut self) {
        while let Some(action) = self.node.poll_action() {
            match action {
                Action::Connect { link, address } => self.links.dial(link, address),
                Action::Send { link, parts } => self.links.send(link, parts),
                Action::Close(link) => self.links.close(link),
                Action::Disk { id, request } => self.disk.ask(id, request),
                Action::StartBroker { run, clock, is_first } => {
                    self.start_run(run, clock.wall_ms(self.clock.now().wall_ms), is_first)
                }
                Action::Reply { run, id, reply } => {
                    _ = self.current(run).map(|it| it.reply(id, reply))
                }
                Action::Lease { run, until_ms } => {
                    self.current(run).into_iter().for_each(|it| it.seat.lease.renew(until_ms))
                }
                Action::StopBroker(run) => {
                    let now_ms = self.clock.monotonic_ms();
                    self.current(run).into_iter().for_each(|it| it.stop(now_ms));
                    self.publish();
                }
                Action::DropBroker(run) => self.end_run(run),
                Action::Answer { id, outcome } => {
                    // Whoever has asked may look at the status next.
                    self.publish();
                    _ = self.commands.remove(&id).map(|asker| asker.send(outcome));
                }
                Action::Log(event) => {
                    if event.is_warning() {
                        warn!("{event}")
                    } else {
                        info!("{event}")
                    }
                    self.status_due_ms = 0;
                }
                Action::Failed(failure) => self.outcome = Some(Err(failure)),
                Action::Stopped => _ = self.outcome.get_or_insert(Ok(())),
            }
        }
    }

    fn current(&mut self, run: Run) -> Option<&mut CurrentRun> {
        self.run.as_mut().filter(|it| it.run == run)
    }

    fn start_run(&mut self, run: Run, wall_ms: Option<u64>, is_first: bool) {
        match CurrentRun::start(&self.cluster, self.clock, run, wall_ms, is_first) {
            Ok((current, start)) => {
                self.run = Some(current);
                // The main thread listens for as long as the process runs.
                _ = self.starts.send(start);
            }
            Err(error) => {
                let (request, cause) = ("start the broker".into(), error.to_string());
                self.outcome = Some(Err(Failure::Disk { request, cause }));
            }
        }
    }

    fn end_run(&mut self, run: Run) {
        if self.run.take_if(|it| it.run == run).is_some() {
            self.publish();
        }
    }

    /// Lets the other threads know the node's status.
    fn publish(&mut self) {
        let status = self.node.status();
        self.status_due_ms = self.clock.monotonic_ms() + STATUS_INTERVAL_MS;
        let entrance = self.run.as_ref().and_then(CurrentRun::entrance);
        let before = self.cluster.publish(status.clone(), Route::of(&status, entrance));
        if let Some(entrance) = entrance {
            let gone =
                before.members.into_iter().filter(|it| it.is_up && !is_up(&status, &it.name));
            gone.for_each(|it| entrance.note_member_down(it.name));
        }
        let has_read_log = status.unavailable != Some(Unavailable::Starting);
        if let Some(sender) = self.on_log_read.take_if(|_| has_read_log && self.outcome.is_none()) {
            _ = sender.send(());
        }
    }
}

fn is_up(status: &Status, name: &str) -> bool {
    status.members.iter().any(|it| it.name == name && it.is_up)
}
