//! Moving bytes between the core and the sockets: the loop's own, and those of the I/O threads.

use leveret_core::{ConnectionId, Input};

use super::Host;
use super::pool::Reports;
use super::socket::{READ_BYTES, Received};

/// How much input to read for each socket that awaits a write. A write costs as much as routing ten
/// small messages.
const READ_BYTES_PER_WRITE: usize = 1024;

impl Host {
    /// Reads once from each ready socket, and again while full reads are shared out among so many
    /// sockets that their writes would be tiny.
    pub(super) fn read_own(&mut self, buffer: &mut [u8]) {
        let buffer = &mut buffer[..self.connections.pool.take_fair_read_bytes()];
        let mut total_bytes = 0;
        loop {
            let before_bytes = total_bytes;
            self.for_each_ready(|host, connection| total_bytes += host.read(connection, buffer));
            if total_bytes - before_bytes < READ_BYTES
                || total_bytes >= self.connections.own.ready_count() * READ_BYTES_PER_WRITE
            {
                return;
            }
        }
    }

    /// Returns how many bytes the core was given.
    fn read(&mut self, connection: ConnectionId, buffer: &mut [u8]) -> usize {
        match self.connections.own.read(connection, buffer) {
            Received::Nothing => {}
            Received::Bytes(bytes) => {
                self.handle(Input::Received { connection, bytes });
                return bytes.len();
            }
            Received::End => {
                self.connections.own.remove(connection);
                self.handle(Input::Lost { connection });
            }
        }
        0
    }

    pub(super) fn read_pool(&mut self, reports: &mut Reports) {
        for thread in 0..self.connections.pool.thread_count() {
            self.connections.pool.receive(thread, reports);
            for (report, bytes) in reports.drain() {
                if let Some(connection) = self.connections.pool.note(report, bytes) {
                    self.handle(Input::Received { connection, bytes });
                }
            }
        }
    }

    /// Writes once to each socket that has output. The threads get theirs first, to work meanwhile.
    pub(super) fn write_all(&mut self) {
        for connection in self.connections.pool.take_ended() {
            // A peer that has only ended its own output still reads the answers.
            self.write_pool(connection);
            if !self.connections.pool.is_closed(connection) {
                self.handle(Input::Lost { connection });
            }
            self.connections.pool.remove(connection);
        }
        self.connections.pool.take_ready().into_iter().for_each(|it| self.write_pool(it));
        self.connections.pool.flush();
        self.for_each_ready(Self::write_own);
    }

    fn write_own(&mut self, connection: ConnectionId) {
        let count = self.connections.own.write(connection, self.broker.output(connection));
        if count > 0 {
            self.handle(Input::Written { connection, count });
            if self.broker.output(connection).next().is_none() {
                self.connections.own.set_has_output(connection, false);
            }
        }
    }

    fn write_pool(&mut self, connection: ConnectionId) {
        let count = self.connections.pool.write(connection, self.broker.output(connection));
        if count > 0 {
            self.handle(Input::Written { connection, count });
        }
    }

    /// Visits each of the loop's ready sockets once, those that become ready on the way included.
    fn for_each_ready(&mut self, mut visit: impl FnMut(&mut Self, ConnectionId)) {
        let mut index = 0;
        while let Some(connection) = self.connections.own.ready(index) {
            visit(self, connection);
            index += 1;
        }
    }
}
