//! The event loop that drives the core from real sockets and files.
//!
//! Each turn polls, accepts, reads from every ready socket, takes the disk's replies, fires the
//! core's timers, and writes once to every socket that has output. Each step is bounded, and what
//! is left over waits for the next turn, so no connection can starve another. A disk request goes
//! to its thread the moment that the core makes it.

mod acceptor;
mod clock;
mod flight;
#[cfg(feature = "tls")]
mod handshakes;
mod listener;
mod liveness;
#[cfg(feature = "cli")]
mod memory;
mod offline;
mod panic_files;
mod recorded;
mod recording_file;
mod socket;
mod sockets;
mod stopper;
mod storage;
mod stream;
mod tcp_state;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use leveret_core::manage::Request;
use leveret_core::{Action, Config, ConnectionId, DiskReply, Event, Failure, Input, RequestId};
use mio::net::TcpStream;
use mio::{Events, Poll, Token, Waker};
use tracing::{info, warn};

use self::acceptor::Acceptor;
use self::clock::Clock;
use self::flight::Flight;
#[cfg(feature = "http")]
pub(crate) use self::flight::FlightControl;
pub(crate) use self::flight::FlightOptions;
#[cfg(feature = "tls")]
use self::handshakes::Handshakes;
pub(crate) use self::listener::{Endpoint, Listener};
#[cfg(feature = "cli")]
pub(crate) use self::memory::allowed_memory_bytes;
pub(crate) use self::offline::run_offline;
use self::recorded::RecordedBroker;
pub(crate) use self::recording_file::RecordingOptions;
use self::socket::Received;
use self::sockets::{Refusal, Sockets};
pub(crate) use self::stopper::Stopper;
use self::storage::Storage;
use self::stream::Stream;
use crate::control::{Control, Outcome, RequestQueue};
use crate::disk::DataDirectory;
use crate::host_stats::{HostStats, Protocol};
use crate::password;

/// The most that one socket may hand the core at a time.
const READ_BYTES: usize = 128 * 1024;
/// How much input to read for each socket that awaits a write. A write costs as much as routing ten
/// small messages.
const READ_BYTES_PER_WRITE: usize = 1024;
const EVENTS_PER_TURN: usize = 1024;
const ACCEPTS_PER_TURN: usize = 64;
/// For management requests, and again for the disk's replies. Thousands of either can come at once.
const MS_PER_TURN: u64 = 2;

// Every other token is the id of a connection.
const WAKER: Token = Token(usize::MAX);
const LISTENERS: Token = Token(usize::MAX - 1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The core is reading its directory, and clients wait in the listeners' backlogs.
    Recovering,
    /// The core answers the host's own requests, and clients still wait.
    Recovered,
    Serving,
    /// The core is closing its connections.
    Stopping,
    /// The core is done, and the last sockets linger.
    Stopped,
}

/// Why a host gave up.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HostError {
    #[error("cannot poll the sockets")]
    Poll(#[from] io::Error),
    #[error(transparent)]
    Core(Failure),
}

/// What to start a host with.
pub(crate) struct HostOptions {
    pub config: Config,
    /// Given exactly if `config` has storage.
    pub directory: Option<Arc<DataDirectory>>,
    pub listeners: Vec<Listener>,
    pub host_stats: Arc<HostStats>,
    pub recording: Option<RecordingOptions>,
    pub flight: Option<FlightOptions>,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<crate::tls::Tls>>,
}

/// A broker with its sockets and its disk. It stays on the thread that made it.
pub(crate) struct Host {
    broker: RecordedBroker,
    clock: Clock,
    poll: Poll,
    acceptor: Acceptor,
    #[cfg(feature = "tls")]
    handshakes: Option<Handshakes>,
    sockets: Sockets,
    stopper: Stopper,
    storage: Option<Storage>,
    /// Those that an earlier turn had no time for.
    disk_replies: VecDeque<(RequestId, DiskReply)>,
    requests: RequestQueue,
    host_stats: Arc<HostStats>,
    phase: Phase,
    failure: Option<Failure>,
}

impl Host {
    pub fn new(parts: HostOptions) -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let storage =
            parts.directory.map(|it| Storage::start(&it, &parts.host_stats, waker.clone()));
        let seed = random_seed()?;
        let flight = parts.flight.map(|it| Flight::new(&it, &parts.config, seed, waker.clone()));
        let (recording, flight) = (parts.recording.as_ref(), flight.transpose()?);
        Ok(Self {
            broker: RecordedBroker::new(parts.config, seed, recording, flight)?,
            clock: Clock::start(),
            #[cfg(feature = "tls")]
            handshakes: (parts.tls)
                .filter(|_| parts.listeners.iter().any(|it| it.protocol == Protocol::Amqps))
                .map(|tls| Handshakes::start(tls, waker.clone()))
                .transpose()?,
            acceptor: Acceptor::new(parts.listeners, poll.registry(), LISTENERS)?,
            sockets: Sockets::new(parts.host_stats.clone()),
            host_stats: parts.host_stats,
            stopper: Stopper::new(waker.clone()),
            requests: RequestQueue::new(waker),
            phase: if storage.is_some() { Phase::Recovering } else { Phase::Recovered },
            storage: storage.transpose()?,
            disk_replies: VecDeque::new(),
            poll,
            failure: None,
        })
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    pub fn control(&self) -> Control {
        self.requests.control()
    }

    /// `None` if the flight recorder is off.
    #[cfg(feature = "http")]
    pub fn flight_control(&self) -> Option<FlightControl> {
        self.broker.flight().map(|it| it.control.clone())
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping | Phase::Stopped)
    }

    /// Runs until the core has read its directory.
    pub fn recover(&mut self) -> Result<(), HostError> {
        self.carry_out_actions();
        self.run_until(|host| host.phase != Phase::Recovering)
    }

    /// Runs until the core has answered, or until the host is told to stop.
    pub fn call(&mut self, request: Request) -> Result<Option<Outcome>, HostError> {
        if self.is_stopping() {
            return Ok(None);
        }
        let (input, receiver) = self.requests.submit_own(request);
        self.handle(input);
        let mut outcome = None;
        self.run_until(|host| {
            outcome = receiver.try_recv().ok();
            outcome.is_some() || host.is_stopping()
        })?;
        Ok(outcome)
    }

    /// Lets clients in, and runs until a [`Stopper`] is used and every connection has closed.
    pub fn serve(&mut self) -> Result<(), HostError> {
        if self.phase == Phase::Recovered {
            self.phase = Phase::Serving;
            self.take_requests();
        }
        self.run_until(|host| host.phase == Phase::Stopped && host.sockets.is_empty())
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> Result<(), HostError> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        let mut buffer = vec![0; READ_BYTES];
        while self.failure.is_none() && !is_done(self) {
            match self.poll.poll(&mut events, self.timeout()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            self.turn(&events, &mut buffer);
        }
        self.failure.take().map_or(Ok(()), |failure| Err(HostError::Core(failure)))
    }

    /// How long the loop may sleep. mio reports readiness once, so the loop does not sleep while a
    /// ready socket has work left.
    fn timeout(&self) -> Option<Duration> {
        let takes_checkpoint = self.broker.flight().is_some_and(|it| it.recorder.is_busy());
        if self.sockets.ready(0).is_some() || !self.disk_replies.is_empty() || takes_checkpoint {
            return Some(Duration::ZERO);
        }
        let accept_ms = self.acceptor.deadline().filter(|_| self.phase == Phase::Serving);
        let deadlines = [self.broker.deadline(), accept_ms, self.sockets.deadline()];
        let deadline_ms = deadlines.into_iter().flatten().min()?;
        Some(Duration::from_millis(deadline_ms.saturating_sub(self.clock.monotonic_ms())))
    }

    fn turn(&mut self, events: &Events, buffer: &mut [u8]) {
        for event in events {
            match event.token() {
                WAKER => self.stop_if_asked(),
                LISTENERS => self.acceptor.wake(),
                _ => self.sockets.note(event),
            }
        }
        if self.phase == Phase::Serving {
            self.accept();
            self.take_requests();
        }
        #[cfg(feature = "tls")]
        self.take_handshakes();
        self.read_all(buffer);
        // Replies come after reads, so that the batch which follows a sync takes all that has come.
        self.take_disk_replies();
        // Timers come after reads, so that a stall of this process is not blamed on a client whose
        // heartbeat is waiting in its socket.
        let now_ms = self.clock.monotonic_ms();
        if self.broker.deadline().is_some_and(|deadline_ms| deadline_ms <= now_ms) {
            self.handle(Input::Tick);
        }
        self.for_each_ready(Self::write);
        if self.is_stopping() && self.stopper.is_urgent() {
            self.sockets
                .drop_all()
                .into_iter()
                .for_each(|connection| self.handle(Input::Lost { connection }));
        }
        self.sockets.end_turn(now_ms);
        self.broker.end_turn();
    }

    /// Reads once from each ready socket, and again while full reads are shared out among so many
    /// sockets that their writes would be tiny.
    fn read_all(&mut self, buffer: &mut [u8]) {
        let mut total_bytes = 0;
        loop {
            let before_bytes = total_bytes;
            self.for_each_ready(|host, connection| total_bytes += host.read(connection, buffer));
            if total_bytes - before_bytes < READ_BYTES
                || total_bytes >= self.sockets.ready_count() * READ_BYTES_PER_WRITE
            {
                return;
            }
        }
    }

    /// Visits each ready socket once, those that become ready on the way included.
    fn for_each_ready(&mut self, mut visit: impl FnMut(&mut Self, ConnectionId)) {
        let mut index = 0;
        while let Some(connection) = self.sockets.ready(index) {
            visit(self, connection);
            index += 1;
        }
    }

    fn take_requests(&mut self) {
        let mut first_ms = None;
        while let Some(request) = self.requests.take() {
            let start_ms = *first_ms.get_or_insert_with(|| self.clock.monotonic_ms());
            self.handle(request);
            if self.clock.monotonic_ms() - start_ms >= MS_PER_TURN {
                return self.requests.wake();
            }
        }
    }

    /// Takes only the replies that are there already, since each may lead to another.
    fn take_disk_replies(&mut self) {
        let Some(storage) = &self.storage else { return };
        self.disk_replies.extend(storage.replies.try_iter());
        let mut first_ms = None;
        while let Some((id, reply)) = self.disk_replies.pop_front() {
            let start_ms = *first_ms.get_or_insert_with(|| self.clock.monotonic_ms());
            self.handle(Input::Disk { id, reply });
            if self.clock.monotonic_ms() - start_ms >= MS_PER_TURN {
                return;
            }
        }
    }

    fn stop_if_asked(&mut self) {
        if !self.is_stopping() && self.stopper.is_asked() {
            self.phase = Phase::Stopping;
            self.acceptor.close();
            self.requests.close();
            self.handle(Input::Shutdown);
        }
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            let Some((tcp, peer, protocol)) = self.acceptor.accept(self.clock.monotonic_ms())
            else {
                return;
            };
            match self.open(tcp, protocol) {
                Ok(connection) => self.handle(Input::Opened { connection, peer }),
                Err(refusal) => warn!("connection {peer} refused: {refusal}"),
            }
        }
    }

    fn open(&mut self, tcp: TcpStream, protocol: Protocol) -> Result<ConnectionId, Refusal> {
        let connection = self.sockets.reserve(&tcp)?;
        match protocol {
            #[cfg(feature = "tls")]
            Protocol::Amqps => {
                let handshakes = self.handshakes.as_ref();
                handshakes.expect("a TLS listener comes with certificates").begin(connection, tcp);
            }
            _ => (self.sockets.admit(connection, Stream::plain(tcp), None, self.poll.registry()))
                .inspect_err(|_| self.sockets.remove(connection))?,
        }
        Ok(connection)
    }

    #[cfg(feature = "tls")]
    fn take_handshakes(&mut self) {
        let Some(handshakes) = &self.handshakes else { return };
        for (connection, outcome) in handshakes.take_outcomes() {
            if !self.sockets.is_reserved(connection) {
                continue;
            }
            let users = outcome.and_then(|(stream, handshake)| {
                let (details, registry) = (Some(handshake.details), self.poll.registry());
                self.sockets.admit(connection, stream, details, registry).ok()?;
                Some(handshake.users)
            });
            if let Some(users) = users {
                users.iter().for_each(|user| self.handle(Input::Identified { connection, user }));
            } else {
                self.sockets.remove(connection);
                self.handle(Input::Lost { connection });
            }
        }
    }

    fn close(&mut self, connection: ConnectionId) {
        #[cfg(feature = "tls")]
        if let Some(handshakes) = &self.handshakes
            && self.sockets.is_reserved(connection)
        {
            handshakes.cancel(connection);
            return self.sockets.remove(connection);
        }
        self.sockets.close(connection, self.clock.monotonic_ms());
    }

    /// Returns how many bytes the core was given.
    fn read(&mut self, connection: ConnectionId, buffer: &mut [u8]) -> usize {
        match self.sockets.read(connection, buffer) {
            Received::Nothing => {}
            Received::Bytes(bytes) => {
                self.handle(Input::Received { connection, bytes });
                return bytes.len();
            }
            Received::End => self.handle(Input::Lost { connection }),
        }
        0
    }

    fn write(&mut self, connection: ConnectionId) {
        let count = self.sockets.write(connection, self.broker.output(connection));
        if count > 0 {
            self.handle(Input::Written { connection, count });
            if self.broker.output(connection).next().is_none() {
                self.sockets.set_has_output(connection, false);
            }
        }
    }

    /// Gives the core an input, and does all that it asks in return.
    fn handle(&mut self, input: Input<'_>) {
        self.broker.handle(self.clock.now(), input);
        self.carry_out_actions();
    }

    fn carry_out_actions(&mut self) {
        // A recording needs every action of one input to come before the next input.
        let mut password_results = Vec::new();
        while let Some(action) = self.broker.poll_action() {
            match action {
                Action::Write(connection) => self.sockets.set_has_output(connection, true),
                Action::PauseReading(connection) => self.sockets.set_paused(connection, true),
                Action::ResumeReading(connection) => self.sockets.set_paused(connection, false),
                Action::Close(connection) => self.close(connection),
                Action::CheckPassword { connection, password, hash, .. } => {
                    let valid = password::is_valid(hash.as_ref(), password.expose());
                    password_results.push(Input::PasswordChecked { connection, valid });
                }
                Action::Disk { id, request } => {
                    let storage = self.storage.as_ref().expect("only storage asks for a disk");
                    storage.disk.ask(id, request);
                }
                Action::Answer { id, answer } => self.requests.answer(id, *answer),
                Action::Ready if self.phase == Phase::Recovering => self.phase = Phase::Recovered,
                Action::Ready => {}
                Action::Failed(failure) => self.failure = Some(failure),
                Action::Log(event) => self.log(&event),
                Action::Stopped => {
                    self.phase = Phase::Stopped;
                    self.stopper.note_recorded();
                }
                unknown => unreachable!("the host does not know how to do {unknown:?}"),
            }
        }
        password_results.into_iter().for_each(|result| self.handle(result));
    }

    fn log(&self, event: &Event) {
        if let Event::Fault { fault, .. } = event {
            self.host_stats.note_fault(*fault);
        }
        if event.is_warning() { warn!("{event}") } else { info!("{event}") }
    }
}

fn random_seed() -> io::Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)?;
    Ok(seed)
}
