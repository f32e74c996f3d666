//! The smallest host that can run a broker: one connection at a time, and a disk in memory.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};

use leveret_core::manage::*;
use leveret_core::{
    Action, Broker, Config, ConnectionId, Event, Failure, Input, Now, RequestId, Usage,
};

use crate::disk::{self, Directory};

/// A broker that takes this many inputs is in an endless loop.
const MAX_INPUTS: usize = 200_000;

pub struct Host {
    broker: Broker,
    now: Now,
    inputs: usize,
    connection: ConnectionId,
    /// Whether the client reads. If it does not, output piles up in the core.
    is_reading: bool,
    pub is_connected: bool,
    pub received: Vec<u8>,
    pub directory: Directory,
    pub events: Vec<Event>,
    pub is_ready: bool,
    /// How the broker ended, if it has.
    pub end: Option<Result<(), Failure>>,
}

impl Host {
    /// Runs a new broker until it is ready, has stopped or has failed.
    pub fn start(config: Config, directory: Directory) -> Self {
        let mut host = Self {
            is_ready: config.storage.is_none(),
            broker: Broker::new(config, [0; 32]),
            now: Now::default(),
            inputs: 0,
            connection: ConnectionId(0),
            is_reading: true,
            is_connected: false,
            received: Vec::new(),
            directory,
            events: Vec::new(),
            end: None,
        };
        host.handle(Input::Tick);
        host.wait_until("the start", |host| host.is_ready || host.end.is_some());
        host
    }

    /// Gives `guest` the vhost `/`, as an operator would after damage to the settings.
    pub fn restore_guest(&mut self) {
        let (user, vhost) = (String::from("guest"), String::from("/"));
        let [configure, write, read] = [".*"; 3].map(String::from);
        let settings = [
            Setting::Vhost(VhostSpec { name: vhost.clone(), ..VhostSpec::default() }),
            Setting::User(UserSpec { name: user.clone(), ..UserSpec::default() }),
            Setting::Permission(PermissionSpec {
                user,
                vhost,
                configure,
                write,
                read,
                ..Default::default()
            }),
        ];
        self.manage(Request::Import(settings.map(Definition::Setting).into()));
    }

    pub fn manage(&mut self, request: Request) {
        let request = request.into();
        self.handle(Input::Manage { id: RequestId(0), actor: Actor::Host, from: None, request });
    }

    pub fn connect(&mut self) {
        self.open(|connection, peer| Input::Opened { connection, peer });
    }

    pub fn connect_mqtt(&mut self) {
        self.open(|connection, peer| Input::MqttOpened { connection, peer });
    }

    fn open(&mut self, opened: fn(ConnectionId, SocketAddr) -> Input<'static>) {
        self.connection.0 += 1;
        (self.is_connected, self.is_reading) = (true, true);
        self.received.clear();
        let peer = (Ipv4Addr::LOCALHOST, 40_000).into();
        self.handle(opened(self.connection, peer));
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.handle(Input::Received { connection: self.connection, bytes });
    }

    pub fn set_reading(&mut self, is_reading: bool) {
        self.is_reading = is_reading;
        if let Some(written) = self.write() {
            self.handle(written);
        }
    }

    pub fn hang_up(&mut self) {
        self.is_connected = false;
        self.handle(Input::Lost { connection: self.connection });
    }

    pub fn stop(&mut self) {
        self.hang_up();
        self.handle(Input::Shutdown);
        self.wait_until("the stop", |host| host.end.is_some());
        assert_eq!(self.end, Some(Ok(())), "the broker stops cleanly");
    }

    pub fn usage(&self) -> Usage {
        self.broker.usage()
    }

    /// Lets time pass, and serves each timer on the way.
    pub fn wait(&mut self, duration_ms: u64) {
        let end_ms = self.now.monotonic_ms + duration_ms;
        while let Some(due_ms) = self.broker.deadline().filter(|&due_ms| due_ms <= end_ms) {
            self.tick(due_ms);
        }
        self.set_clock(end_ms);
    }

    pub fn wait_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            let due_ms = self.broker.deadline();
            self.tick(due_ms.unwrap_or_else(|| panic!("{what} hangs: {:?}", self.events)));
        }
    }

    fn tick(&mut self, due_ms: u64) {
        self.set_clock(due_ms.max(self.now.monotonic_ms));
        self.handle(Input::Tick);
    }

    fn set_clock(&mut self, ms: u64) {
        self.now = Now { monotonic_ms: ms, wall_ms: ms };
    }

    fn handle(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            self.inputs += 1;
            assert!(self.inputs < MAX_INPUTS, "the broker never comes to rest");
            self.broker.handle(self.now, input);
            while let Some(action) = self.broker.poll_action() {
                inputs.extend(self.carry_out(action));
            }
            if let Some(written) = self.write() {
                inputs.push_front(written);
            }
        }
    }

    fn carry_out(&mut self, action: Action) -> Option<Input<'static>> {
        match action {
            Action::Disk { id, request } => {
                let reply = disk::answer(&mut self.directory, &request);
                return Some(Input::Disk { id, reply });
            }
            Action::CheckPassword { connection, password, .. } => {
                let valid = password.expose() == b"guest";
                return Some(Input::PasswordChecked { connection, valid });
            }
            // A link gets one connection, unless a client has had one.
            Action::Connect { id, .. } if self.connection.0 == 0 => {
                (self.connection.0, self.is_connected) = (1, true);
                return Some(Input::Connected { id, connection: self.connection });
            }
            Action::Connect { id, .. } => {
                return Some(Input::ConnectFailed { id, cause: "connection refused" });
            }
            Action::Log(event) => {
                let line = event.to_string();
                assert!(!line.contains(char::is_control), "a log line is plain text: {line:?}");
                self.events.push(event);
            }
            Action::Close(_) => self.is_connected = false,
            Action::Ready => self.is_ready = true,
            Action::Stopped => self.end = Some(Ok(())),
            Action::Failed(failure) => self.end = Some(Err(failure)),
            _ => {}
        }
        None
    }

    fn write(&mut self) -> Option<Input<'static>> {
        let before = self.received.len();
        if self.is_reading && self.end.is_none() {
            self.broker.output(self.connection).for_each(|it| self.received.extend_from_slice(it));
        }
        let count = self.received.len() - before;
        (count > 0).then_some(Input::Written { connection: self.connection, count })
    }
}
