//! One I/O thread: it reads and writes its share of the sockets, TLS included.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use foldhash::HashMap;
use leveret_core::ConnectionId;
use mio::{Events, Poll};

use super::channel::{Batch, Channel};
use super::protocol::{Command, INPUT_WINDOW_BYTES, Report, report_written};
use super::round::Round;
use crate::host::clock::Clock;
use crate::host::socket::{READ_BYTES, Received};
use crate::host::sockets::{EVENTS_PER_TURN, Sockets, WAKER};

/// Output that its socket had no room for.
struct Unwritten {
    bytes: Vec<u8>,
    start: usize,
    /// What went before `bytes`, and has not been reported.
    earlier_bytes: usize,
    has_more: bool,
    /// The core has closed the connection.
    is_last: bool,
}

pub(super) struct Worker {
    poll: Poll,
    channel: Channel<Report, Command>,
    clock: Clock,
    sockets: Sockets,
    unwritten: HashMap<ConnectionId, Unwritten>,
    /// What is left of the input window.
    room_bytes: usize,
    /// While the loop waits for it to catch up.
    round: Option<Round>,
}

impl Worker {
    pub fn new(poll: Poll, channel: Channel<Report, Command>) -> Self {
        let (sockets, unwritten) = Default::default();
        let (clock, room_bytes) = (Clock::start(), INPUT_WINDOW_BYTES);
        Self { poll, channel, clock, sockets, unwritten, room_bytes, round: None }
    }

    /// Input goes to the loop before output is written, so that the core works on it meanwhile.
    pub fn run(mut self) {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        let (mut buffer, mut commands) = (vec![0; READ_BYTES], Batch::default());
        loop {
            match self.poll.poll(&mut events, self.timeout()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.expect("the poll is open"),
            }
            events.iter().filter(|it| it.token() != WAKER).for_each(|it| self.sockets.note(it));
            self.read(&mut buffer);
            self.channel.flush();
            self.write_ready();
            self.channel.receive(&mut commands);
            if commands.drain().try_for_each(|(it, bytes)| self.carry_out(it, bytes)).is_break() {
                return;
            }
            self.sockets.end_turn(self.clock.monotonic_ms());
            for connection in self.sockets.take_dropped() {
                self.unwritten.remove(&connection);
                self.channel.send(Report::Dropped(connection));
            }
            self.channel.flush();
        }
    }

    /// With no room for input, it sleeps until the loop makes some.
    fn timeout(&self) -> Option<Duration> {
        if (self.sockets.ready_count() > 0 || self.round.is_some()) && self.room_bytes > 0 {
            return Some(Duration::ZERO);
        }
        Some(self.clock.until(self.sockets.deadline()?))
    }

    /// Stops once it has half a window, so that the core can work while it reads on. The sockets that
    /// this does not reach come first in the next turn.
    fn read(&mut self, buffer: &mut [u8]) {
        let end_bytes = self.room_bytes.saturating_sub(INPUT_WINDOW_BYTES / 2);
        let mut index = 0;
        while self.room_bytes > end_bytes
            && let Some(connection) = self.sockets.ready(index)
        {
            let len = buffer.len().min(self.room_bytes);
            match self.sockets.read(connection, &mut buffer[..len]) {
                Received::Nothing => {}
                Received::Bytes(received) => {
                    self.room_bytes -= received.len();
                    self.channel.send_with(|bytes| {
                        bytes.extend_from_slice(received);
                        Report::Received(connection)
                    });
                }
                Received::End => self.channel.send(Report::Ended(connection)),
            }
            index += 1;
        }
        if let waiting @ 1.. = self.sockets.ready_count() - index {
            self.channel.send_quietly(Report::Waiting(waiting));
        }
        self.sockets.move_to_back(index);
        if self.round.take_if(|it| it.note_turn(self.sockets.ready_count(), index)).is_some() {
            self.channel.send(Report::CaughtUp);
        }
    }

    fn carry_out(&mut self, command: Command, bytes: &[u8]) -> ControlFlow<()> {
        match command {
            Command::Adopt(connection, stream) => {
                if self.sockets.add(connection, stream, self.poll.registry()).is_err() {
                    self.channel.send(Report::Ended(connection));
                    self.channel.send(Report::Dropped(connection));
                }
            }
            Command::SetPaused(connection, paused) => self.sockets.set_paused(connection, paused),
            Command::Write { connection, has_more } => self.write(connection, bytes, has_more),
            Command::Close(connection) => self.close(connection),
            Command::Drop(connection) => self.sockets.remove(connection),
            Command::Handled(bytes) => self.room_bytes += bytes,
            Command::CatchUp => self.round = Some(Round::over(self.sockets.len())),
            Command::Stop => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn write(&mut self, connection: ConnectionId, bytes: &[u8], has_more: bool) {
        if let Some(unwritten) = self.unwritten.get_mut(&connection) {
            unwritten.bytes.extend_from_slice(bytes);
            unwritten.has_more |= has_more;
            return;
        }
        let Some(count) = self.sockets.write_all(connection, bytes) else { return };
        if count == bytes.len() {
            return report_written(connection, count, has_more, &mut self.channel);
        }
        let (bytes, earlier_bytes) = (bytes[count..].to_vec(), count);
        let unwritten = Unwritten { bytes, start: 0, earlier_bytes, has_more, is_last: false };
        self.unwritten.insert(connection, unwritten);
    }

    /// Goes on with the sockets that have found room.
    fn write_ready(&mut self) {
        for index in 0..self.sockets.ready_count() {
            let connection = self.sockets.ready(index).expect("the list only grows");
            let Some(it) = self.unwritten.get_mut(&connection) else {
                self.sockets.write(connection, [].into_iter());
                continue;
            };
            it.start += self.sockets.write_all(connection, &it.bytes[it.start..]).unwrap_or(0);
            if it.start == it.bytes.len() {
                let bytes = it.earlier_bytes + it.start;
                report_written(connection, bytes, it.has_more, &mut self.channel);
                if it.is_last {
                    self.sockets.linger(connection);
                }
                self.unwritten.remove(&connection);
            }
        }
    }

    fn close(&mut self, connection: ConnectionId) {
        self.sockets.drop_later(connection, self.clock.monotonic_ms());
        let Some(unwritten) = self.unwritten.get_mut(&connection) else {
            return self.sockets.linger(connection);
        };
        unwritten.is_last = true;
        // The peer may read only once it has written all that it has.
        self.sockets.set_paused(connection, false);
    }
}

/// Without this, the loop would go on while a share of its clients hang.
impl Drop for Worker {
    fn drop(&mut self) {
        if thread::panicking() {
            self.channel.send(Report::Panicked);
            self.channel.flush();
        }
    }
}
