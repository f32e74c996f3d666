//! The I/O threads, as the event loop sees them.
//!
//! Each thread owns some of the sockets. What they read reaches the core on the loop's thread, so the
//! core still has one ordered stream of inputs. What it puts out is copied to them, and counts as
//! written from then on. Both directions have a window, so back-pressure passes through.

mod channel;
mod protocol;
mod round;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{io, mem};

use foldhash::HashMap;
use leveret_core::ConnectionId;
use mio::{Poll, Waker};

use self::channel::{Batch, Channel, Wake};
use self::protocol::{Command, HandledInput, INPUT_WINDOW_BYTES, OutputWindow, Report};
use self::worker::Worker;
use super::socket::{READ_BYTES, WRITE_BYTES};
use super::sockets::WAKER;
use super::stream::Stream;

/// A connection's output window is this part of the memory limit, up to a size, divided by the number
/// of those with output in the threads. One that stops reading keeps what it has, so that all together
/// may come to six times as much.
const OUTPUT_SHARE_DIVISOR: usize = 64;
const MAX_SHARED_OUTPUT_BYTES: usize = 4 << 20;
/// However many do not read, another may have this much on its way.
const MIN_OUTPUT_WINDOW_BYTES: usize = 4 * 1024;
const MIN_READ_BYTES: usize = 1024;

/// What one thread has reported.
pub(super) type Reports = Batch<Report>;

struct IoThread {
    channel: Channel<Command, Report>,
    handled: HandledInput,
    connections: usize,
    handle: JoinHandle<()>,
}

/// A connection whose socket is in a thread.
#[derive(Default)]
struct Entry {
    thread: usize,
    output: OutputWindow,
    /// Whether `Pool::ready` has it.
    listed: bool,
    /// The core knows it no more, so what is still on its way from it is discarded.
    is_closed: bool,
    /// The next write is its last, and waits for no room.
    has_ended: bool,
}

/// Calls about a connection that it does not have do nothing. Dropping it ends the threads, and
/// closes their sockets.
#[derive(Default)]
pub(super) struct Pool {
    threads: Vec<IoThread>,
    /// For each thread that is yet to start, its way to wake the loop.
    unstarted: Vec<Arc<Waker>>,
    entries: HashMap<ConnectionId, Entry>,
    /// The connections that have output, and may have room for it.
    ready: Vec<ConnectionId>,
    /// Those whose peers have gone, and that the core has yet to hear of.
    ended: Vec<ConnectionId>,
    dropped: Vec<ConnectionId>,
    /// The most sockets that have waited for their turn in one thread, since the loop last asked.
    waiting: usize,
    shared_output_bytes: usize,
    /// How many connections have output in the threads.
    writers: usize,
    /// How many threads have yet to catch up.
    behind: usize,
}

impl Pool {
    /// It has no threads until they are [started](Self::start_threads).
    pub fn new(max_threads: usize, memory_limit_bytes: usize, waker: Arc<Waker>) -> Self {
        let mut pool = Self::default();
        pool.shared_output_bytes =
            MAX_SHARED_OUTPUT_BYTES.min(memory_limit_bytes / OUTPUT_SHARE_DIVISOR);
        pool.unstarted = vec![waker; max_threads];
        pool
    }

    /// After a failure it makes do with those that it has.
    pub fn start_threads(&mut self) -> io::Result<()> {
        for waker in mem::take(&mut self.unstarted) {
            let poll = Poll::new()?;
            let wake_worker = wake(Waker::new(poll.registry(), WAKER)?.into());
            let (channel, other_end) = Channel::pair(wake(waker), wake_worker);
            let (name, worker) =
                (format!("io-{}", self.threads.len() + 1), Worker::new(poll, other_end));
            let handle = thread::Builder::new().name(name).spawn(|| worker.run())?;
            let handled = HandledInput::default();
            self.threads.push(IoThread { channel, handled, connections: 0, handle });
        }
        Ok(())
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    /// Gives a socket to the thread that has the fewest.
    pub fn add(&mut self, id: ConnectionId, stream: Stream) {
        let threads = self.threads.iter_mut().enumerate();
        let (index, thread) = threads.min_by_key(|it| it.1.connections).expect("there is a thread");
        thread.connections += 1;
        thread.channel.send(Command::Adopt(id, stream));
        self.entries.insert(id, Entry { thread: index, ..Entry::default() });
    }

    pub fn set_paused(&mut self, id: ConnectionId, paused: bool) {
        if let Some(entry) = self.entries.get(&id) {
            self.threads[entry.thread].channel.send(Command::SetPaused(id, paused));
        }
    }

    pub fn note_output(&mut self, id: ConnectionId) {
        if self.entries.get_mut(&id).is_some_and(|it| !mem::replace(&mut it.listed, true)) {
            self.ready.push(id);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Each must be given to [`write`](Self::write).
    pub fn take_ready(&mut self) -> Vec<ConnectionId> {
        mem::take(&mut self.ready)
    }

    /// Returns how many bytes of `output` its thread was given.
    pub fn write<'a>(&mut self, id: ConnectionId, output: impl Iterator<Item = &'a [u8]>) -> usize {
        let Some(entry) = self.entries.get_mut(&id) else { return 0 };
        entry.listed = false;
        self.writers -= usize::from(entry.output.held_bytes > 0);
        let share_bytes = self.shared_output_bytes / (self.writers + 1);
        let limit_bytes = match entry.has_ended {
            true => WRITE_BYTES,
            false => share_bytes.clamp(MIN_OUTPUT_WINDOW_BYTES, WRITE_BYTES),
        };
        let channel = &mut self.threads[entry.thread].channel;
        let count = entry.output.write(id, output, limit_bytes, channel);
        self.writers += usize::from(entry.output.held_bytes > 0);
        count
    }

    pub fn close(&mut self, id: ConnectionId) {
        self.end(id, Command::Close(id));
    }

    /// Hangs up. Output that the socket has no room for is lost.
    pub fn remove(&mut self, id: ConnectionId) {
        self.end(id, Command::Drop(id));
    }

    fn end(&mut self, id: ConnectionId, command: Command) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.is_closed = true;
            self.threads[entry.thread].channel.send(command);
        }
    }

    /// Those that the core knows.
    pub fn open_ids(&self) -> impl Iterator<Item = ConnectionId> {
        self.entries.iter().filter(|(_, it)| !it.is_closed).map(|(&id, _)| id)
    }

    pub fn remove_all(&mut self) {
        Vec::from_iter(self.entries.keys().copied()).into_iter().for_each(|id| self.remove(id));
    }

    /// Has each thread read what waits in its sockets now.
    pub fn catch_up(&mut self) {
        self.threads.iter_mut().for_each(|it| it.channel.send(Command::CatchUp));
        self.behind = self.threads.len();
    }

    pub fn is_catching_up(&self) -> bool {
        self.behind > 0
    }

    pub fn receive(&self, thread: usize, reports: &mut Reports) {
        self.threads[thread].channel.receive(reports);
    }

    /// Returns a connection if `bytes` are its input. The core must have that before the next
    /// [`flush`](Self::flush).
    pub fn note(&mut self, report: Report, bytes: &[u8]) -> Option<ConnectionId> {
        match report {
            Report::Received(id) => {
                let entry = &self.entries[&id];
                let IoThread { channel, handled, .. } = &mut self.threads[entry.thread];
                handled.add(bytes.len(), channel);
                return (!entry.is_closed).then_some(id);
            }
            Report::Ended(id) => {
                let entry = self.entries.get_mut(&id).expect(DROPPED_LAST);
                (entry.has_ended, entry.output.is_full) = (true, false);
                self.ended.push(id);
            }
            Report::Waiting(count) => self.waiting = self.waiting.max(count),
            Report::Written(id, count) => {
                let output = &mut self.entries.get_mut(&id).expect(DROPPED_LAST).output;
                let has_more = output.note_written(count);
                self.writers -= usize::from(count > 0 && output.held_bytes == 0);
                if has_more {
                    self.note_output(id);
                }
            }
            Report::Dropped(id) => {
                let entry = self.entries.remove(&id).expect(DROPPED_LAST);
                self.writers -= usize::from(entry.output.held_bytes > 0);
                self.threads[entry.thread].connections -= 1;
                self.dropped.push(id);
            }
            Report::CaughtUp => self.behind -= 1,
            Report::Panicked => panic!("an I/O thread has panicked"),
        }
        None
    }

    /// How much one of the loop's own sockets may read in this turn, so that it gets no more of a busy
    /// core than one in a thread.
    pub fn take_fair_read_bytes(&mut self) -> usize {
        (INPUT_WINDOW_BYTES / (mem::take(&mut self.waiting) + 1)).clamp(MIN_READ_BYTES, READ_BYTES)
    }

    /// Each must be [removed](Self::remove), after a last write.
    pub fn take_ended(&mut self) -> Vec<ConnectionId> {
        mem::take(&mut self.ended)
    }

    pub fn is_closed(&self, id: ConnectionId) -> bool {
        self.entries.get(&id).is_some_and(|it| it.is_closed)
    }

    /// The connections whose sockets have been closed since the last call.
    pub fn take_dropped(&mut self) -> Vec<ConnectionId> {
        mem::take(&mut self.dropped)
    }

    /// Hands the turn's commands to the threads.
    pub fn flush(&mut self) {
        self.threads.iter_mut().for_each(|it| it.channel.flush());
    }
}

const DROPPED_LAST: &str = "a thread reports nothing of a socket that it has dropped";

impl Drop for Pool {
    fn drop(&mut self) {
        self.threads.iter_mut().for_each(|it| it.channel.send(Command::Stop));
        self.flush();
        // A thread that panicked has said so itself.
        self.threads.drain(..).for_each(|it| _ = it.handle.join());
    }
}

fn wake(waker: Arc<Waker>) -> Wake {
    Box::new(move || waker.wake().expect("the waker is open for as long as it is held"))
}
