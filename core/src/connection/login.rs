//! Who a client is, and how many such clients there are.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use super::sasl::Mechanism;
use crate::access::Settings;
use crate::host::manage::{Client, LimitKind};
use crate::wire::OwnedTable;

const MAX_CERTIFIED_NAMES: usize = 4;

/// The handshake fills this in. An incident keeps it after the connection has gone.
#[derive(Debug, Clone)]
pub(super) struct Login {
    pub peer: SocketAddr,
    pub connected_at_ms: u64,
    /// The spellings of the name in the client's certificate, the best first.
    pub certified_names: Vec<Box<str>>,
    pub mechanism: Mechanism,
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
            mechanism: Mechanism::Plain,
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

    fn owner(&self, kind: LimitKind) -> &str {
        match kind {
            LimitKind::VhostConnections | LimitKind::VhostQueues => &self.vhost,
            LimitKind::UserConnections | LimitKind::UserChannels => &self.user,
        }
    }
}

/// The open connections and channels of each user and vhost, which limits are held against.
#[derive(Debug, Default)]
pub(super) struct Census(BTreeMap<(LimitKind, String), usize>);

impl Census {
    /// The limit that forbids one more, if any does.
    pub fn reached_limit(
        &self,
        kind: LimitKind,
        login: &Login,
        settings: &Settings,
    ) -> Option<usize> {
        let key: (_, String) = (kind, login.owner(kind).into());
        settings.reached_limit(kind, &key.1, self.0.get(&key).copied().unwrap_or(0))
    }

    pub fn add(&mut self, kind: LimitKind, login: &Login) {
        *self.0.entry((kind, login.owner(kind).into())).or_default() += 1;
    }

    pub fn remove(&mut self, kind: LimitKind, login: &Login, count: usize) {
        let key = (kind, login.owner(kind).into());
        let left = self.0.remove(&key).unwrap_or(0) - count;
        self.0.extend((left > 0).then_some((key, left)));
    }
}
