//! Who a client is.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;

use crate::access::Settings;
use crate::host::manage::Client;
use crate::wire::OwnedTable;

const MAX_CERTIFIED_NAMES: usize = 4;

/// The handshake fills this in. An incident keeps it after the connection has gone.
#[derive(Debug, Clone)]
pub(super) struct Login {
    pub peer: SocketAddr,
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

    pub fn client(&self, channel: u16) -> Client {
        let name = self.client_properties.view().get("connection_name").and_then(|it| it.as_str());
        Client {
            peer: self.peer,
            user: (*self.user).into(),
            name: name.unwrap_or_default().into(),
            channel,
        }
    }
}
