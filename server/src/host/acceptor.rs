//! Taking new connections from the listeners, in turn.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use tracing::warn;

use super::Listener;
use crate::host_stats::Protocol;

/// How long to wait after `accept` fails. Nothing announces that a descriptor has come free.
const RETRY_MS: u64 = 100;

pub(super) struct Acceptor {
    listeners: VecDeque<Listener>,
    /// When to call `accept` next. `None` while every listener is known to be empty.
    due_ms: Option<u64>,
    /// A failure has been logged, and no connection accepted since.
    failing: bool,
}

impl Acceptor {
    /// There are few listeners, so they share one token.
    pub fn new(
        mut listeners: Vec<Listener>,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        for listener in &mut listeners {
            registry.register(&mut listener.socket, token, Interest::READABLE)?;
        }
        Ok(Self { listeners: listeners.into(), due_ms: None, failing: false })
    }

    /// Notes that a client is waiting.
    pub fn wake(&mut self) {
        self.due_ms.get_or_insert(0);
    }

    pub fn deadline(&self) -> Option<u64> {
        self.due_ms
    }

    pub fn accept(&mut self, now_ms: u64) -> Option<(TcpStream, SocketAddr, Protocol)> {
        self.due_ms.take_if(|due_ms| *due_ms <= now_ms)?;
        for _ in 0..self.listeners.len() {
            self.listeners.rotate_left(1);
            let listener = &self.listeners[0];
            match listener.socket.accept() {
                Ok((stream, peer)) => {
                    self.failing = false;
                    self.due_ms = Some(now_ms);
                    return Some((stream, peer, listener.protocol));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // That client gave up, but more may wait behind it.
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {
                    self.due_ms = Some(now_ms);
                }
                Err(error) => {
                    if !std::mem::replace(&mut self.failing, true) {
                        let address = listener.address;
                        warn!("cannot accept on {address}: {error}; new clients must wait");
                    }
                    self.due_ms = Some(now_ms + RETRY_MS);
                }
            }
        }
        None
    }

    /// Frees the ports.
    pub fn close(&mut self) {
        self.listeners.clear();
    }
}
