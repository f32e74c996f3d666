//! Who a client is.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;

use crate::access::{Bearer, Settings};
use crate::engine::Sender;
use crate::host::manage::{Client, Token};
use crate::time::Now;
use crate::wire::OwnedTable;

const MAX_CERTIFIED_NAMES: usize = 4;

/// What the host has made of a client's password.
#[derive(Debug)]
pub(crate) enum Proof {
    Password {
        valid: bool,
    },
    /// What it says, or why it is refused.
    Token(Result<Token, String>),
}

#[derive(Debug)]
pub(super) struct TokenLogin {
    pub bearer: Bearer,
    /// On the monotonic clock. A link's has none.
    pub deadline_ms: Option<u64>,
    /// The host is checking a new token. Later frames wait for that, since it decides their rights.
    pub is_renewing: bool,
}

impl TokenLogin {
    pub fn new(token: Token, now: Now) -> Result<Self, &'static str> {
        let left_ms = token.expires_at_ms.saturating_sub(now.wall_ms);
        if left_ms == 0 {
            return Err("it has expired");
        } else if !(1..=255).contains(&token.user.len()) {
            return Err("its user's name must have from 1 to 255 bytes");
        }
        let deadline_ms = Some(now.monotonic_ms.saturating_add(left_ms));
        Ok(Self { bearer: Bearer::new(token), deadline_ms, is_renewing: false })
    }
}

/// The handshake fills this in.
#[derive(Debug, Clone)]
pub(super) struct Login {
    pub peer: SocketAddr,
    /// It is a link of this broker, which has proved who it is already.
    pub is_local: bool,
    /// It is on another machine, by its address or by the host's word.
    pub is_remote: bool,
    pub connected_at_ms: u64,
    /// The spellings of the name in the client's certificate, the best first.
    pub certified_names: Vec<Box<str>>,
    pub mechanism: &'static str,
    pub client_properties: OwnedTable,
    pub user: Box<str>,
    pub vhost: Box<str>,
}

impl Login {
    pub fn new(peer: SocketAddr, connected_at_ms: u64) -> Self {
        Self {
            peer,
            is_local: false,
            is_remote: !peer.ip().to_canonical().is_loopback(),
            connected_at_ms,
            certified_names: Vec::new(),
            mechanism: "",
            client_properties: OwnedTable::new(),
            user: Box::default(),
            vhost: Box::default(),
        }
    }

    pub fn certify(&mut self, name: &str) {
        if self.certified_names.len() < MAX_CERTIFIED_NAMES {
            self.certified_names.push(name.into());
        }
    }

    /// The first spelling that is a user, or else the first.
    pub fn certified_user(&self, settings: &Settings) -> Option<Box<str>> {
        let names = &self.certified_names;
        names.iter().find(|name| settings.user(name).is_some()).or(names.first()).cloned()
    }

    fn connection_name(&self) -> Option<&str> {
        self.client_properties.view().get("connection_name")?.as_str()
    }

    /// Whether one of [`Config::logged_connections`](crate::Config::logged_connections) means it.
    pub fn is_meant_by(&self, word: &str) -> bool {
        let address = SocketAddr::new(self.peer.ip().to_canonical(), self.peer.port());
        ["*", &*self.user, &address.to_string(), &address.ip().to_string()].contains(&word)
            || self.connection_name() == Some(word)
    }

    pub fn sender(&self, channel: u16) -> Sender<'_> {
        let name = self.connection_name().unwrap_or_default();
        Sender { peer: self.peer, user: &self.user, name, channel }
    }

    pub fn client(&self, channel: u16) -> Client {
        self.sender(channel).to_client()
    }
}
