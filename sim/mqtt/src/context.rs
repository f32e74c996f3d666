//! What the clients and the machine share.

use std::fmt::{Arguments, Write};

use leveret_sim_kit::{Detail, Dice, Marks};

use crate::history::{Connection, History};
use crate::marks::Mark;
use crate::network::{Owner, Pipe, Scheduler, Socket, Wake};
use crate::scenario::Settings;

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub scheduler: Scheduler,
    /// Each has its connection at the same index in the history.
    pub sockets: Vec<Socket>,
    pub is_listening: bool,
    pub history: History,
    pub dice: Dice,
    pub marks: Marks<Mark>,
    /// The mark that the script awaits, and how many of them it skips.
    pub awaited: Option<(Mark, u32)>,
    /// When a client last sent or got more than a ping.
    pub active_ms: u64,
    pub timeline: String,
    pub detail: Detail,
}

impl Context<'_> {
    pub fn now_ms(&self) -> u64 {
        self.scheduler.now_ms
    }

    pub fn mark(&mut self, mark: Mark) {
        self.marks.insert(mark);
        match &mut self.awaited {
            Some((awaited, _)) if *awaited != mark => {}
            Some((_, skip @ 1..)) => *skip -= 1,
            Some(_) => {
                self.awaited = None;
                self.scheduler.after(0, Wake::Script);
            }
            None => {}
        }
    }

    pub fn log(&mut self, detail: Detail, what: Arguments) {
        if self.detail >= detail {
            _ = writeln!(self.timeline, "{:8}  {what}", self.scheduler.now_ms);
        }
    }

    pub fn open(&mut self, owner: Owner, connection: Connection) -> usize {
        self.history.connections.push(Connection { opened_ms: self.now_ms(), ..connection });
        self.sockets.push(Socket {
            owner,
            to_broker: Pipe::default(),
            to_client: Pipe::default(),
            is_accepted: false,
            is_open: true,
            is_paused: false,
            is_full: false,
            is_reset: false,
        });
        self.sockets.len() - 1
    }

    /// No bytes are the end.
    pub fn send_to_broker(&mut self, socket: usize, bytes: &[u8]) {
        let parts = (self.settings, &mut self.dice, &mut self.scheduler);
        self.sockets[socket].to_broker.send(bytes, Wake::Socket(socket), parts);
    }

    pub fn send_to_client(&mut self, socket: usize, bytes: &[u8]) {
        let Socket { owner, to_client, .. } = &mut self.sockets[socket];
        let parts = (self.settings, &mut self.dice, &mut self.scheduler);
        to_client.send(bytes, Wake::Client(*owner), parts);
    }

    pub fn receive_from_broker(&mut self, socket: usize) -> Option<Vec<u8>> {
        let piece = self.sockets[socket].to_client.receive(self.scheduler.now_ms)?;
        if std::mem::take(&mut self.sockets[socket].is_full) {
            self.scheduler.after(0, Wake::Socket(socket));
        }
        Some(piece)
    }

    /// The client closes its end.
    pub fn hang_up(&mut self, socket: usize, is_reset: bool) {
        let (now_ms, it) = (self.now_ms(), &mut self.history.connections[socket]);
        (it.has_hung_up, it.left_ms) = (true, it.left_ms.min(now_ms));
        if is_reset {
            self.sockets[socket].is_reset = true;
            self.sockets[socket].to_broker.reset();
            self.scheduler.after(0, Wake::Socket(socket));
        } else {
            self.send_to_broker(socket, &[]);
        }
    }
}
