//! The loop that moves bytes between a broker, its clients and its disk.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use super::disk::Disk;
use crate::client::{Client, Options};
use crate::manage::{Answer, Refusal};
use crate::{Action, Broker, Config, ConnectionId, Event, Failure, Input, Now, RequestId};

/// A broker that takes this many steps without coming to rest is in an endless loop.
const MAX_STEPS: usize = 1_000_000;
const WALL_CLOCK_START_MS: u64 = 1_700_000_000_000;

pub(super) struct Host {
    config: Config,
    pub broker: Broker,
    now_ms: u64,
    pub disk: Disk,
    pub clients: BTreeMap<ConnectionId, Client>,
    next_connection: u64,
    /// The log since the last start.
    pub events: Vec<Event>,
    pub answers: BTreeMap<RequestId, Result<Answer, Refusal>>,
    /// How the broker ended, if it has.
    pub end: Option<Result<(), Failure>>,
}

impl Host {
    pub fn new(config: Config) -> Self {
        let mut host = Self {
            broker: Broker::new(config.clone(), [0; 32]),
            config,
            now_ms: 0,
            disk: Disk::default(),
            clients: BTreeMap::new(),
            next_connection: 0,
            events: Vec::new(),
            answers: BTreeMap::new(),
            end: None,
        };
        host.handle(Input::Tick);
        host.run();
        host
    }

    /// Replaces the broker with a new one on the same disk, `down_ms` later.
    pub fn restart(&mut self, down_ms: u64) {
        self.now_ms += down_ms;
        self.broker = Broker::new(self.config.clone(), [1; 32]);
        self.clients.clear();
        self.events.clear();
        self.end = None;
        self.handle(Input::Tick);
        self.run();
    }

    pub fn connect(&mut self) -> ConnectionId {
        self.next_connection += 1;
        let connection = ConnectionId(self.next_connection);
        self.clients.insert(connection, Client::pipelined(Options::default(), self.now_ms));
        self.handle(Input::Opened { connection, peer: (Ipv4Addr::LOCALHOST, 40_000).into() });
        connection
    }

    /// Lets time pass, and serves each timer on the way.
    pub fn advance(&mut self, duration_ms: u64) {
        let end_ms = self.now_ms + duration_ms;
        self.run();
        while let Some(due_ms) = self.deadline().filter(|&due_ms| due_ms <= end_ms) {
            self.now_ms = due_ms;
            self.run();
        }
        self.now_ms = end_ms;
    }

    /// Does all that can be done without time passing.
    pub fn run(&mut self) {
        assert!((0..MAX_STEPS).any(|_| !self.step()), "the broker never comes to rest");
    }

    /// Gives the broker one input, and carries out the actions that need no disk and no client.
    pub fn handle(&mut self, input: Input<'_>) {
        let now = Now { monotonic_ms: self.now_ms, wall_ms: WALL_CLOCK_START_MS + self.now_ms };
        self.broker.handle(now, input);
        while let Some(action) = self.broker.poll_action() {
            match action {
                Action::Disk { id, request } => self.disk.submit(id, request),
                Action::CheckPassword { connection, password, .. } => {
                    let valid = password.expose() == b"guest";
                    self.broker.handle(now, Input::PasswordChecked { connection, valid });
                }
                Action::Answer { id, answer } => _ = self.answers.insert(id, *answer),
                Action::Log(event) => self.events.push(event),
                Action::Stopped => self.end = Some(Ok(())),
                Action::Failed(failure) => self.end = Some(Err(failure)),
                _ => {}
            }
        }
    }

    fn deadline(&self) -> Option<u64> {
        self.broker.deadline().filter(|_| self.end.is_none())
    }

    /// Returns whether there was anything to do.
    fn step(&mut self) -> bool {
        let connections: Vec<_> = self.clients.keys().copied().collect();
        if self.end.is_some() {
            return false;
        } else if connections.into_iter().any(|connection| self.exchange_bytes(connection)) {
        } else if let Some((id, reply)) = self.disk.next_reply() {
            self.handle(Input::Disk { id, reply });
        } else if self.deadline().is_some_and(|due_ms| due_ms <= self.now_ms) {
            self.handle(Input::Tick);
        } else {
            return false;
        }
        true
    }

    /// Returns whether either side had any.
    fn exchange_bytes(&mut self, connection: ConnectionId) -> bool {
        let client = self.clients.get_mut(&connection).expect("the connection is open");
        let to_client: Vec<u8> = self.broker.output(connection).collect::<Vec<_>>().concat();
        let to_broker = client.poll_transmit().to_vec();
        client.handle_input(&to_client);
        client.handle_written(to_broker.len());
        if !to_client.is_empty() {
            self.handle(Input::Written { connection, count: to_client.len() });
        }
        if !to_broker.is_empty() {
            self.handle(Input::Received { connection, bytes: &to_broker });
        }
        !to_client.is_empty() || !to_broker.is_empty()
    }
}
