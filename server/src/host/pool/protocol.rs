//! What the event loop and an I/O thread tell each other, and the windows that bound the bytes
//! between them.

use leveret_core::ConnectionId;

use super::channel::Channel;
use crate::host::stream::Stream;

/// The most that a thread may have read and the core not yet handled. So it is also the most that
/// can still arrive from a connection after the core has paused it.
pub(super) const INPUT_WINDOW_BYTES: usize = 256 * 1024;

/// From the loop to a thread.
pub(super) enum Command {
    Adopt(ConnectionId, Stream),
    SetPaused(ConnectionId, bool),
    /// Carries the bytes, which the core takes to be written. If it `has_more`, the loop waits for
    /// [`Report::Written`].
    Write {
        connection: ConnectionId,
        has_more: bool,
    },
    /// Ends the output once all of it is written.
    Close(ConnectionId),
    Drop(ConnectionId),
    /// The core has handled so much more input.
    Handled(usize),
    /// Asks for [`Report::CaughtUp`], behind input from each socket that has some now.
    CatchUp,
    Stop,
}

/// From a thread to the loop.
pub(in crate::host) enum Report {
    /// Carries the bytes.
    Received(ConnectionId),
    /// The socket has taken so many more bytes, and the thread holds no others.
    Written(ConnectionId, usize),
    /// The peer has gone. The socket stays until [`Command::Drop`], for the answers to its last bytes.
    Ended(ConnectionId),
    Dropped(ConnectionId),
    /// So many sockets with input have had no turn, for want of room in the window.
    Waiting(usize),
    CaughtUp,
    Panicked,
}

/// The loop's count of one thread's input.
#[derive(Default)]
pub(super) struct HandledInput {
    untold_bytes: usize,
}

impl HandledInput {
    /// A thread that has used up its window is owed more than half of it, so it is always told.
    pub fn add(&mut self, bytes: usize, channel: &mut Channel<Command, Report>) {
        self.untold_bytes += bytes;
        if self.untold_bytes >= INPUT_WINDOW_BYTES / 2 {
            channel.send(Command::Handled(std::mem::take(&mut self.untold_bytes)));
        }
    }
}

/// The loop's count of one connection's output that a thread holds.
#[derive(Default)]
pub(super) struct OutputWindow {
    pub held_bytes: usize,
    /// The core has more, and a report will come when there is room.
    pub is_full: bool,
}

impl OutputWindow {
    /// Sends so much of `output` that the thread holds at most `limit_bytes`. Returns how much.
    pub fn write<'a>(
        &mut self,
        connection: ConnectionId,
        output: impl Iterator<Item = &'a [u8]>,
        limit_bytes: usize,
        channel: &mut Channel<Command, Report>,
    ) -> usize {
        let mut output = output.peekable();
        if self.is_full || output.peek().is_none() {
            return 0;
        }
        let before_bytes = self.held_bytes;
        channel.send_with(|bytes| {
            self.is_full = output.any(|slice| {
                let len = slice.len().min(limit_bytes.saturating_sub(self.held_bytes));
                bytes.extend_from_slice(&slice[..len]);
                self.held_bytes += len;
                len < slice.len()
            });
            Command::Write { connection, has_more: self.is_full }
        });
        self.held_bytes - before_bytes
    }

    /// Says whether the core has output that waits for this.
    pub fn note_written(&mut self, bytes: usize) -> bool {
        self.held_bytes -= bytes;
        std::mem::take(&mut self.is_full)
    }
}

/// Most writes take all that the core has, and then the loop is not woken to hear of them.
pub(super) fn report_written(
    connection: ConnectionId,
    bytes: usize,
    has_more: bool,
    channel: &mut Channel<Report, Command>,
) {
    let report = Report::Written(connection, bytes);
    if has_more { channel.send(report) } else { channel.send_quietly(report) }
}
