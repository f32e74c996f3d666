//! The event loop that drives the core from real sockets and files.
//!
//! Each turn polls, accepts, reads from every ready socket, takes the disk's replies, fires the
//! core's timers, and writes once to every socket that has output. Each step is bounded, and what
//! is left over waits for the next turn, so no connection can starve another. A disk request goes
//! to its thread the moment that the core makes it. The sockets of the [I/O threads](pool) take part
//! in the same steps, through batches.

mod acceptor;
mod clock;
mod connections;
#[cfg(feature = "http")]
mod dialler;
#[cfg(feature = "http")]
mod entrance;
mod flight;
#[cfg(feature = "tls")]
mod handshakes;
mod io_threads;
#[cfg(feature = "cluster")]
mod lease;
mod listener;
mod liveness;
mod lull;
#[cfg(feature = "cluster")]
mod member;
#[cfg(feature = "cli")]
mod memory;
mod offline;
mod panic_files;
mod pool;
mod proxied;
mod recorded;
mod recording_file;
#[cfg(feature = "cluster")]
mod seat;
mod socket;
mod sockets;
mod stopper;
mod storage;
mod stream;
mod tcp_state;
mod traffic;
mod verdicts;

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use leveret_core::manage::Request;
use leveret_core::{Action, Config, DiskReply, Event, Failure, Input, RequestId};
use mio::{Events, Poll, Token, Waker};
use tracing::{debug, info, warn};

use self::acceptor::Acceptor;
pub(crate) use self::clock::Clock;
use self::connections::Connections;
#[cfg(feature = "http")]
use self::dialler::{Call, Dialler};
#[cfg(feature = "http")]
use self::entrance::Notice;
#[cfg(feature = "http")]
pub(crate) use self::entrance::{Client, Entrance, Notices, Origin, TaskStream};
use self::flight::Flight;
#[cfg(feature = "http")]
pub(crate) use self::flight::FlightControl;
pub(crate) use self::flight::FlightOptions;
pub(crate) use self::io_threads::IoThreads;
pub(crate) use self::listener::{Endpoint, Listener};
use self::lull::Lull;
#[cfg(feature = "cli")]
pub(crate) use self::memory::allowed_memory_bytes;
pub(crate) use self::offline::run_offline;
use self::pool::Reports;
use self::proxied::{Arrival, Proxied};
use self::recorded::RecordedBroker;
#[cfg(feature = "cluster")]
pub(crate) use self::recording_file::RecordingFile;
pub(crate) use self::recording_file::RecordingOptions;
use self::socket::READ_BYTES;
use self::sockets::{EVENTS_PER_TURN, WAKER};
pub(crate) use self::stopper::Stopper;
use self::storage::Storage;
use self::verdicts::{Asker, Verdicts};
#[cfg(feature = "cluster")]
pub(crate) use self::{
    liveness::KEEPALIVE,
    seat::{Seat, SeatControl},
};
use crate::control::{Control, Outcome, RequestQueue};
use crate::disk::DataDirectory;
use crate::host_stats::HostStats;
use crate::login::{Attempt, Logins};
use crate::proxy::Proxies;

const ACCEPTS_PER_TURN: usize = 64;
/// For management requests, and again for the disk's replies. Thousands of either can come at once.
const MS_PER_TURN: u64 = 2;
/// A client that keeps to the shortest heartbeat survives any stall that is shorter.
const STALL_MS: u64 = 250;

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
    pub proxies: Proxies,
    pub logins: Logins,
    pub io_threads: IoThreads,
    /// Called when heavy traffic has ended.
    pub on_lull: fn(),
    pub host_stats: Arc<HostStats>,
    pub recording: Option<RecordingOptions>,
    pub flight: Option<FlightOptions>,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<crate::tls::Tls>>,
    #[cfg(feature = "http")]
    pub links: crate::links::Options,
    #[cfg(feature = "http")]
    pub sealer: Arc<crate::links::Sealer>,
}

/// A broker with its sockets and its disk. It stays on the thread that made it.
pub(crate) struct Host {
    broker: RecordedBroker,
    clock: Clock,
    poll: Poll,
    acceptor: Acceptor,
    proxied: Proxied,
    connections: Connections,
    #[cfg(feature = "http")]
    dialler: Dialler,
    #[cfg(feature = "http")]
    notices: Notices,
    verdicts: Verdicts,
    lull: Lull,
    on_lull: fn(),
    stopper: Stopper,
    storage: Option<Storage>,
    /// Those that an earlier turn had no time for.
    disk_replies: VecDeque<(RequestId, DiskReply)>,
    requests: RequestQueue,
    host_stats: Arc<HostStats>,
    phase: Phase,
    failure: Option<Failure>,
    #[cfg(feature = "cluster")]
    membership: Option<seat::Membership>,
}

impl Host {
    pub fn new(parts: HostOptions) -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let start = |it| Storage::start(it, &parts.host_stats, waker.clone());
        let storage = parts.directory.as_ref().map(start).transpose()?;
        Self::with_storage(parts, poll, waker, storage)
    }

    fn with_storage(
        parts: HostOptions,
        poll: Poll,
        waker: Arc<Waker>,
        storage: Option<Storage>,
    ) -> io::Result<Self> {
        let (limit_bytes, host_stats) = (parts.config.memory_limit_bytes, parts.host_stats.clone());
        let connections = Connections::new(parts.io_threads, limit_bytes, host_stats, &waker)?;
        #[cfg(feature = "tls")]
        let connections = match parts.tls {
            Some(tls) if parts.listeners.iter().any(|it| it.protocol.has_tls()) => {
                connections.with_tls(tls, &waker)?
            }
            _ => connections,
        };
        let seed = random_seed()?;
        let flight = parts.flight.map(|it| Flight::new(&it, &parts.config, seed, waker.clone()));
        let (recording, flight) = (parts.recording.as_ref(), flight.transpose()?);
        Ok(Self {
            broker: RecordedBroker::new(parts.config, seed, recording, flight)?,
            clock: Clock::start(),
            acceptor: Acceptor::new(parts.listeners, poll.registry(), LISTENERS)?,
            proxied: Proxied::new(parts.proxies),
            connections,
            #[cfg(feature = "http")]
            dialler: Dialler::new(parts.links, parts.sealer, waker.clone()),
            #[cfg(feature = "http")]
            notices: Notices::new(waker.clone()),
            verdicts: Verdicts::new(parts.logins, waker.clone()),
            lull: Lull::default(),
            on_lull: parts.on_lull,
            host_stats: parts.host_stats,
            stopper: Stopper::new(waker.clone()),
            requests: RequestQueue::new(waker),
            phase: if storage.is_some() { Phase::Recovering } else { Phase::Recovered },
            storage,
            disk_replies: VecDeque::new(),
            poll,
            failure: None,
            #[cfg(feature = "cluster")]
            membership: None,
        })
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    pub fn control(&self) -> Control {
        self.requests.control()
    }

    #[cfg(feature = "http")]
    pub fn entrance(&self) -> Entrance {
        self.notices.entrance.clone()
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
        self.carry_out_actions(self.clock.now().wall_ms);
        self.run_until(|host| host.phase != Phase::Recovering)
    }

    /// Gives the core a request at once. `then` is called in whichever turn brings the answer.
    pub fn ask(&mut self, request: Request, then: impl FnOnce(Outcome) + Send + 'static) {
        let input = self.requests.submit_own(request, then);
        self.handle(input);
    }

    /// Runs until the core has answered, or until the host is told to stop.
    pub fn call(&mut self, request: Request) -> Result<Option<Outcome>, HostError> {
        if self.is_stopping() {
            return Ok(None);
        }
        let (sender, receiver) = mpsc::channel();
        self.ask(request, move |outcome| drop(sender.send(outcome)));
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
            #[cfg(feature = "cluster")]
            self.begin_leading();
            #[cfg(feature = "http")]
            self.take_notices();
            self.take_requests();
            #[cfg(feature = "http")]
            self.take_dialled();
        }
        // The next leader waits for this one, so no socket lingers.
        #[cfg(feature = "cluster")]
        if self.membership.is_some() {
            return self.run_until(|host| host.phase == Phase::Stopped);
        }
        self.run_until(|host| host.phase == Phase::Stopped && host.connections.is_empty())
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> Result<(), HostError> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        let (mut buffer, mut reports) = (vec![0; READ_BYTES], Reports::default());
        while self.failure.is_none() && !is_done(self) {
            self.connections.pool.flush();
            let tick_ms = self.tick_ms();
            match self.poll.poll(&mut events, self.timeout(tick_ms)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            self.admit(&events);
            self.read_own(&mut buffer);
            self.read_pool(&mut reports);
            // Replies come after reads, so that the batch which follows a sync takes all that has come.
            self.take_disk_replies();
            // Timers come after reads, so that a stall of this process is not blamed on a client whose
            // heartbeat is waiting in its socket.
            let now_ms = self.fire_timers(tick_ms);
            self.write_all();
            self.end_turn(now_ms);
        }
        self.failure.take().map_or(Ok(()), |failure| Err(HostError::Core(failure)))
    }

    /// When the core is next given a tick.
    fn tick_ms(&self) -> Option<u64> {
        self.broker.deadline().filter(|_| !self.connections.pool.is_catching_up())
    }

    /// How long the loop may sleep. mio reports readiness once, so the loop does not sleep while a
    /// ready socket has work left.
    fn timeout(&self, tick_ms: Option<u64>) -> Option<Duration> {
        let takes_checkpoint = self.broker.flight().is_some_and(|it| it.recorder.is_busy());
        if self.connections.has_work() || !self.disk_replies.is_empty() || takes_checkpoint {
            return Some(Duration::ZERO);
        }
        let accept_ms = self.acceptor.deadline().filter(|_| self.phase == Phase::Serving);
        let deadlines = [
            tick_ms,
            accept_ms,
            self.proxied.deadline(),
            self.verdicts.deadline(),
            self.connections.own.deadline(),
            self.lull.deadline(),
        ];
        Some(self.clock.until(deadlines.into_iter().flatten().min()?))
    }

    /// Notes what is ready, and lets new connections and requests in.
    fn admit(&mut self, events: &Events) {
        for event in events {
            match event.token() {
                WAKER => self.stop_if_asked(),
                LISTENERS => self.acceptor.wake(),
                token if Proxied::owns(token) => self.proxied.note(event, self.poll.registry()),
                _ => self.connections.own.note(event),
            }
        }
        if self.phase == Phase::Serving {
            self.accept();
            #[cfg(feature = "http")]
            self.take_notices();
            self.take_requests();
            #[cfg(feature = "http")]
            self.take_dialled();
        }
        #[cfg(feature = "tls")]
        while let Some((connection, users)) = self.connections.take_handshake(self.poll.registry())
        {
            match users {
                Some(all) => {
                    all.iter().for_each(|user| self.handle(Input::Identified { connection, user }))
                }
                None => self.handle(Input::Lost { connection }),
            }
        }
    }

    /// `planned_ms` is when they were due as the turn began. If that is long ago, the process has stood
    /// still, and the I/O threads must read first too. Returns the time.
    fn fire_timers(&mut self, planned_ms: Option<u64>) -> u64 {
        let now_ms = self.clock.monotonic_ms();
        if planned_ms.is_some_and(|ms| now_ms.saturating_sub(ms) > STALL_MS) {
            self.connections.pool.catch_up();
        }
        self.proxied.drop_late(now_ms);
        self.give_verdicts(now_ms);
        if self.tick_ms().is_some_and(|tick_ms| tick_ms <= now_ms) {
            self.handle(Input::Tick);
        }
        now_ms
    }

    fn end_turn(&mut self, now_ms: u64) {
        if self.is_stopping() && self.stopper.is_urgent() {
            for connection in self.connections.drop_all() {
                self.handle(Input::Lost { connection });
            }
        }
        self.connections.end_turn(now_ms);
        self.broker.end_turn();
        if self.lull.has_begun(now_ms) {
            (self.on_lull)();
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
        if self.stopper.is_abandoned() {
            self.phase = Phase::Stopped;
            self.requests.close();
        } else if !self.is_stopping() && self.stopper.is_asked() {
            self.phase = Phase::Stopping;
            self.acceptor.close();
            self.proxied.drop_all();
            self.requests.close();
            self.handle(Input::Shutdown);
        }
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            let now_ms = self.clock.monotonic_ms();
            let Some((tcp, peer, protocol)) = self.acceptor.accept(now_ms) else { break };
            let added = self.connections.admit(tcp).and_then(|stream| {
                Ok(self.proxied.add(
                    Arrival { stream, peer, protocol },
                    now_ms,
                    self.poll.registry(),
                )?)
            });
            added.unwrap_or_else(|refusal| warn!("connection {peer} refused: {refusal}"));
        }
        while let Some(Arrival { stream, peer, protocol }) = self.proxied.take_arrival() {
            if self.host_stats.is_draining() {
                debug!("connection {peer} refused: the broker is draining");
                continue;
            }
            let dialect = protocol.dialect().expect("the loop has only the core's listeners");
            match self.connections.open(stream, protocol, self.poll.registry()) {
                Ok(connection) => self.handle(dialect.opened(connection, peer)),
                Err(error) => warn!("connection {peer} refused: {error}"),
            }
        }
    }

    #[cfg(feature = "http")]
    fn take_notices(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.notices.receiver.try_recv() {
                Err(_) => return,
                Ok(Notice::MemberDown(name)) => self.drop_clients_of(&name),
                Ok(Notice::Client(client)) => self.adopt(*client),
            }
        }
        self.notices.entrance.wake();
    }

    #[cfg(feature = "http")]
    fn adopt(&mut self, Client { dialect, socket, origin, mut early }: Client) {
        let peer = origin.peer;
        if self.host_stats.is_draining() {
            return debug!("connection {peer} refused: the broker is draining");
        }
        let adopted =
            self.connections.admit_detached(socket, &origin).and_then(|(mut stream, info)| {
                let count = stream.decode(&mut early);
                early.truncate(count);
                #[cfg(feature = "cluster")]
                let stream = stream.with_lease(self.membership.as_ref().map(|it| it.lease.clone()));
                Ok(self.connections.adopt(stream, Some(info), self.poll.registry())?)
            });
        let connection = match adopted {
            Ok(connection) => connection,
            Err(refusal) => return warn!("connection {peer} refused: {refusal}"),
        };
        self.handle(dialect.opened(connection, peer));
        if origin.is_remote {
            self.handle(Input::Forwarded { connection });
        }
        origin.users.iter().for_each(|user| self.handle(Input::Identified { connection, user }));
        if !early.is_empty() {
            self.handle(Input::Received { connection, bytes: &early });
        }
    }

    /// A machine that dies closes no socket, and its clients would keep their unacked messages and
    /// exclusive queues for minutes.
    #[cfg(feature = "http")]
    fn drop_clients_of(&mut self, name: &str) {
        for connection in self.host_stats.connections_via(name) {
            self.connections.own.remove(connection);
            self.connections.pool.remove(connection);
            self.handle(Input::Lost { connection });
        }
    }

    /// Only for a broker that serves. In a cluster it has no lease before that, and a write would wait.
    #[cfg(feature = "http")]
    fn take_dialled(&mut self) {
        while let Some((id, outcome)) = self.dialler.take_outcome() {
            let adopted = outcome.and_then(|stream| {
                #[cfg(feature = "cluster")]
                let stream = stream.with_lease(self.membership.as_ref().map(|it| it.lease.clone()));
                Ok(self.connections.adopt(stream, None, self.poll.registry())?)
            });
            match adopted.map_err(|error| format!("{error:#}")) {
                Ok(connection) => self.handle(Input::Connected { id, connection }),
                Err(cause) => self.handle(Input::ConnectFailed { id, cause: &cause }),
            }
        }
    }

    fn give_verdicts(&mut self, now_ms: u64) {
        while let Some(verdict) = self.verdicts.take_due(now_ms) {
            self.handle(verdict);
        }
    }

    /// Gives the core an input, and does all that it asks in return.
    fn handle(&mut self, input: Input<'_>) {
        let now = self.clock.now();
        match input {
            Input::Received { bytes, .. } => self.lull.note_traffic(bytes.len(), now.monotonic_ms),
            Input::Written { count, .. } => self.lull.note_traffic(count, now.monotonic_ms),
            _ => {}
        }
        self.broker.handle(now, input);
        self.carry_out_actions(now.wall_ms);
    }

    fn carry_out_actions(&mut self, wall_ms: u64) {
        // A recording needs every action of one input to come before the next input.
        let mut has_logins = false;
        while let Some(action) = self.broker.poll_action() {
            match action {
                Action::Write(connection) => self.connections.note_output(connection),
                Action::PauseReading(connection) => self.connections.set_paused(connection, true),
                Action::ResumeReading(connection) => self.connections.set_paused(connection, false),
                Action::Close(connection) => {
                    self.connections.close(connection, self.clock.monotonic_ms())
                }
                Action::CheckPassword { connection, peer, user, password, hash, .. } => {
                    let (secret, hash) = (password.expose(), hash.as_ref());
                    let attempt = Attempt { from: peer.ip(), user: &user, secret, hash };
                    self.verdicts.ask(Asker::Client(connection), attempt);
                    has_logins = true;
                }
                #[cfg(feature = "http")]
                Action::CheckLinkPassword { id, uri, hash, .. } => {
                    self.dialler.check_password(id, &uri, hash.as_ref(), &self.verdicts);
                    has_logins = true;
                }
                #[cfg(feature = "http")]
                Action::Connect { id, uri, client_properties, by_administrator, .. } => {
                    let call = Call { id, uri, client_properties, by_administrator };
                    self.dialler.begin(&call, self.connections.take_place());
                }
                Action::Disk { id, request } => {
                    let storage = self.storage.as_ref().expect("only storage asks for a disk");
                    (storage.ask)(id, request, wall_ms);
                }
                // Whoever has asked hears that the broker has stopped.
                #[cfg(feature = "cluster")]
                Action::Answer { .. } if !self.await_lease() => {}
                Action::Answer { id, answer } => self.requests.answer(id, *answer),
                Action::Ready if self.phase == Phase::Recovering => self.phase = Phase::Recovered,
                Action::Ready => {}
                Action::Failed(failure) => self.failure = Some(failure),
                Action::Log(event) => self.log(event),
                Action::Stopped => {
                    self.phase = Phase::Stopped;
                    self.stopper.note_recorded();
                }
                unknown => unreachable!("the host does not know how to do {unknown:?}"),
            }
        }
        if has_logins {
            self.give_verdicts(self.clock.monotonic_ms());
        }
    }

    fn log(&self, event: Event) {
        if let Event::Fault { fault, .. } = event {
            self.host_stats.note_fault(fault);
        }
        match event {
            Event::Audit(entry) => self.host_stats.audit.add(*entry),
            Event::Method { .. } => debug!("{event}"),
            _ if event.is_warning() => warn!("{event}"),
            _ => info!("{event}"),
        }
    }
}

pub(crate) fn random_seed() -> io::Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)?;
    Ok(seed)
}
