//! TLS handshakes, on a thread of their own, because one signature can take milliseconds.
//!
//! The core knows such a connection from the moment that it is accepted, so the handshake timeout
//! and a shutdown are the core's, as for any other. The thread has no timers. It takes the sockets
//! in turn, one read each, and never waits for any one of them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, ErrorKind};
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use leveret_core::ConnectionId;
use mio::{Events, Interest, Poll, Token, Waker};

use super::sockets::{EVENTS_PER_TURN, WAKER};
use super::stream::Stream;
use crate::tls::{Handshake, Progress, Session, Tls};

/// `None` if the handshake failed, and the socket is closed.
pub(super) type Outcome = Option<(Stream, Handshake)>;

enum Command {
    Begin(ConnectionId, Stream),
    Cancel(ConnectionId),
    Stop,
}

/// The thread as the loop sees it. Dropping this ends the thread, and closes its sockets.
pub(super) struct Handshakes {
    commands: Sender<Command>,
    waker: Waker,
    outcomes: Receiver<(ConnectionId, Outcome)>,
    /// Those that are neither done nor cancelled.
    pending: HashSet<ConnectionId>,
    thread: Option<JoinHandle<()>>,
}

impl Handshakes {
    /// `loop_waker` is woken after each outcome.
    pub fn start(tls: Arc<Tls>, loop_waker: Arc<Waker>) -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKER)?;
        let ((commands, inbox), (outbox, outcomes)) = (mpsc::channel(), mpsc::channel());
        let (clients, ready) = Default::default();
        let worker = Worker { tls, poll, clients, ready, outbox, loop_waker };
        let thread = thread::Builder::new().name("tls".into()).spawn(move || worker.run(&inbox))?;
        Ok(Self { commands, waker, outcomes, pending: HashSet::new(), thread: Some(thread) })
    }

    pub fn begin(&mut self, id: ConnectionId, stream: Stream) {
        self.pending.insert(id);
        self.send(Command::Begin(id, stream));
    }

    /// Closes the socket, and says so, if it is in a handshake.
    pub fn cancel(&mut self, id: ConnectionId) -> bool {
        self.pending.remove(&id).then(|| self.send(Command::Cancel(id))).is_some()
    }

    pub fn cancel_all(&mut self) -> Vec<ConnectionId> {
        let ids = Vec::from_iter(self.pending.drain());
        ids.iter().for_each(|&id| self.send(Command::Cancel(id)));
        ids
    }

    /// It passes over those that were on their way as they were cancelled.
    pub fn take_outcome(&mut self) -> Option<(ConnectionId, Outcome)> {
        self.outcomes.try_iter().find(|(id, _)| self.pending.remove(id))
    }

    fn send(&self, command: Command) {
        self.commands.send(command).expect("the thread runs until it is told to stop");
        self.waker.wake().expect("the waker is open for as long as it is held");
    }
}

impl Drop for Handshakes {
    fn drop(&mut self) {
        // A thread that panicked has said so itself.
        if self.commands.send(Command::Stop).is_ok() && self.waker.wake().is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

struct Client {
    stream: Stream,
    session: Box<Session>,
    /// Whether `Worker::ready` has this client.
    listed: bool,
}

struct Worker {
    tls: Arc<Tls>,
    poll: Poll,
    clients: HashMap<ConnectionId, Client>,
    /// Those that may be able to go on, in the order of their turns.
    ready: VecDeque<ConnectionId>,
    outbox: Sender<(ConnectionId, Outcome)>,
    loop_waker: Arc<Waker>,
}

impl Worker {
    fn run(mut self, inbox: &Receiver<Command>) {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        loop {
            let timeout = (!self.ready.is_empty()).then_some(Duration::ZERO);
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.expect("the poll is open"),
            }
            for event in events.iter().filter(|it| it.token() != WAKER) {
                self.list(ConnectionId(event.token().0 as u64));
            }
            // Commands come before every turn, so no signature is made for a client that has timed out.
            for command in inbox.try_iter() {
                match command {
                    Command::Begin(id, stream) => {
                        if self.begin(id, stream).is_err() {
                            self.report(id, None);
                        }
                    }
                    Command::Cancel(id) => drop(self.clients.remove(&id)),
                    Command::Stop => return,
                }
            }
            if let Some(id) = self.ready.pop_front() {
                self.advance(id);
            }
        }
    }

    fn begin(&mut self, id: ConnectionId, mut stream: Stream) -> io::Result<()> {
        let session = self.tls.begin_session().map_err(io::Error::other)?.into();
        stream.tcp.set_nodelay(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut stream.tcp, Token(id.0 as usize), interest)?;
        self.clients.insert(id, Client { stream, session, listed: false });
        Ok(())
    }

    fn list(&mut self, id: ConnectionId) {
        if self.clients.get_mut(&id).is_some_and(|it| !mem::replace(&mut it.listed, true)) {
            self.ready.push_back(id);
        }
    }

    fn advance(&mut self, id: ConnectionId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.listed = false;
        let handshake = match client.session.advance_handshake(&client.stream.tcp) {
            Progress::Blocked => return,
            Progress::Advanced => return self.list(id),
            Progress::Complete(handshake) => Some(handshake),
            Progress::Failed => None,
        };
        let Client { mut stream, session, .. } =
            self.clients.remove(&id).expect("it was just found");
        let registry = self.poll.registry();
        let handshake = handshake.filter(|_| registry.deregister(&mut stream.tcp).is_ok());
        stream.tls = Some(session);
        self.report(id, handshake.map(|it| (stream, it)));
    }

    fn report(&self, id: ConnectionId, outcome: Outcome) {
        if self.outbox.send((id, outcome)).is_ok() {
            self.loop_waker.wake().expect("the waker is open for as long as it is held");
        }
    }
}
