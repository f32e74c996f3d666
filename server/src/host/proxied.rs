//! Connections from proxies, until their PROXY headers have come. The core does not know them yet.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;

use mio::event::Event;
use mio::{Interest, Registry, Token};
use tracing::warn;

use super::stream::Stream;
use crate::host_stats::Protocol;
use crate::proxy::{self, BadHeader, Proxies};

/// Above the tokens of connections, and below the loop's own.
const FIRST_TOKEN: usize = usize::MAX / 2;

/// A client whose connection the core may be told of.
pub(super) struct Arrival {
    pub stream: Stream,
    pub peer: SocketAddr,
    pub protocol: Protocol,
}

pub(super) struct Proxied {
    proxies: Proxies,
    /// Each with its deadline, which rises with the tokens.
    waiting: BTreeMap<Token, (Arrival, u64)>,
    next_token: usize,
    arrived: VecDeque<Arrival>,
}

impl Proxied {
    pub fn new(proxies: Proxies) -> Self {
        Self {
            proxies,
            waiting: BTreeMap::new(),
            next_token: FIRST_TOKEN,
            arrived: VecDeque::new(),
        }
    }

    pub fn owns(token: Token) -> bool {
        token.0 >= FIRST_TOKEN
    }

    /// One that comes from no proxy has arrived at once.
    pub fn add(&mut self, mut it: Arrival, now_ms: u64, registry: &Registry) -> io::Result<()> {
        if !self.proxies.contains(it.peer) {
            self.arrived.push_back(it);
            return Ok(());
        }
        let token = Token(self.next_token);
        self.next_token += 1;
        registry.register(&mut it.stream.tcp, token, Interest::READABLE)?;
        self.waiting.insert(token, (it, now_ms + proxy::HEADER_TIMEOUT.as_millis() as u64));
        Ok(())
    }

    pub fn note(&mut self, event: &Event, registry: &Registry) {
        let Some((mut it, deadline_ms)) = self.waiting.remove(&event.token()) else { return };
        // Only the header is taken out of the socket, and only once it is whole.
        let mut bytes = [0; proxy::MAX_HEADER_BYTES];
        let count = match it.stream.tcp.peek(&mut bytes) {
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(_) => return,
        };
        match proxy::parse(&bytes[..count], it.peer) {
            Ok(Some(header)) => {
                let tcp = &mut it.stream.tcp;
                if tcp.read_exact(&mut bytes[..header.len]).and(registry.deregister(tcp)).is_ok() {
                    self.arrived.push_back(Arrival { peer: header.client, ..it });
                }
            }
            // A health check connects and hangs up.
            Ok(None) if event.is_read_closed() => {}
            Ok(None) => _ = self.waiting.insert(event.token(), (it, deadline_ms)),
            Err(cause) => warn!("connection {} refused: {cause}", it.peer),
        }
    }

    pub fn take_arrival(&mut self) -> Option<Arrival> {
        self.arrived.pop_front()
    }

    pub fn deadline(&self) -> Option<u64> {
        self.waiting.values().next().map(|(_, deadline_ms)| *deadline_ms)
    }

    pub fn drop_late(&mut self, now_ms: u64) {
        while let Some(first) = self.waiting.first_entry().filter(|it| it.get().1 <= now_ms) {
            warn!("connection {} refused: {}", first.remove().0.peer, BadHeader::Late);
        }
    }

    pub fn drop_all(&mut self) {
        (self.waiting, self.arrived) = Default::default();
    }
}
