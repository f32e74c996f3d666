//! A node that has no log. It founds a cluster, or waits for one to accept it, and writes nothing until then.

use std::collections::BTreeSet;

use leveret_core::DiskRequest::{Delete, SetAside, Sync, SyncDirectory};
use leveret_core::{DiskReply, FileKind, FileName};
use rand::RngExt;

use crate::checksum::Checksum;
use crate::context::Context;
use crate::disk::Job;
use crate::joining::Joining;
use crate::log::{Damage, Identity, Log};
use crate::membership::{MemberNode, Membership, NodeId};
use crate::peers::{Hello, Peers, Standing};
use crate::replica::is_broker_file;
use crate::state::{Files, State};
use crate::{Event, Failure, StoredFile, Unavailable};

/// Only a founder's log starts with this segment.
const FOUNDING_SEGMENT: u64 = 1;

#[derive(Debug)]
pub(crate) struct Outsider {
    node: NodeId,
    pub listing: Vec<(FileName, u64)>,
    damage: Option<Damage>,
    pub joining: Joining,
    founding: Option<Founding>,
}

/// The founder reads and syncs the files that it has as a single node, if any.
#[derive(Debug)]
struct Founding {
    membership: Membership,
    unread: Vec<(FileName, u64)>,
    checksum: Option<Checksum>,
    files: Files,
}

impl Outsider {
    /// `listing` is in the order of names.
    pub fn new(node: NodeId, listing: Vec<(FileName, u64)>, damage: Option<Damage>) -> Self {
        Self { node, listing, damage, joining: Joining::default(), founding: None }
    }

    fn segments(&self) -> impl Iterator<Item = FileName> {
        self.listing.iter().map(|it| it.0).filter(|it| it.kind() == FileKind::Log)
    }

    pub fn standing(&self) -> Standing {
        if self.damage.is_some() || self.segments().any(|it| it.number() != FOUNDING_SEGMENT) {
            Standing::Damaged
        } else if self.listing.iter().any(|it| is_broker_file(it.0)) {
            Standing::HasData
        } else {
            Standing::Empty
        }
    }

    /// Whether its files are a single node's, of which no cluster has a copy.
    pub fn has_own_data(&self) -> bool {
        self.standing() == Standing::HasData && self.segments().next().is_none()
    }

    pub fn tick(&mut self, peers: &Peers, cx: &mut Context) -> Result<(), Failure> {
        if self.founding.is_some() {
            return Ok(());
        } else if let Some(member) =
            peers.hellos().find(|it| matches!(it.standing, Standing::Member(_)))
        {
            if self.has_own_data() {
                return Err(Failure::WouldDiscardData(member.name.clone()));
            } else if let Some(address) = peers.own_addresses().next() {
                self.joining.ask(address, peers, cx);
            }
            return Ok(());
        }
        let Ok(founders) = self.founders(peers, cx) else { return Ok(()) };
        let with_data =
            || founders.iter().map(|it| it.1).filter(|it| it.standing == Standing::HasData);
        if let Some(other) = with_data().find(|it| it.node != self.node)
            && self.standing() == Standing::HasData
        {
            return Err(Failure::TwoWithData(other.name.clone()));
        }
        let lowest = || founders.iter().map(|it| it.1).min_by_key(|it| &it.name);
        if with_data().next().or_else(lowest).is_some_and(|it| it.node == self.node) {
            let level = founders.iter().map(|it| it.1.level).min().expect("this node is one");
            let mut membership = Membership { level, ..Membership::default() };
            for (address, Hello { node: id, name, .. }) in founders {
                let node = MemberNode { id: *id, address, is_voter: *id == self.node };
                membership = membership.with(name, Some(node));
            }
            let unread: Vec<_> =
                self.listing.iter().copied().filter(|it| is_broker_file(it.0)).collect();
            cx.start(Job::Start, unread.iter().map(|it| Sync(it.0)).chain([SyncDirectory]));
            self.founding =
                Some(Founding { membership, unread, checksum: None, files: Files::default() });
        }
        Ok(())
    }

    /// The listed nodes with their addresses, if all have answered and none has been in a cluster.
    fn founders<'a>(
        &self,
        peers: &'a Peers,
        cx: &Context,
    ) -> Result<Vec<(String, &'a Hello)>, Unavailable> {
        let (mut founders, mut silent) = (Vec::<(String, &Hello)>::new(), Vec::new());
        for address in &cx.config.peers {
            match peers.at(address).filter(|it| it.standing != Standing::Unknown) {
                Some(hello) if founders.iter().any(|it| it.1.node == hello.node) => {}
                Some(hello) => founders.push((address.clone(), hello)),
                None => silent.push(address.clone()),
            }
        }
        let was_member = |it: Standing| matches!(it, Standing::Member(_) | Standing::Damaged);
        let mut names = BTreeSet::new();
        if silent.is_empty() && founders.iter().all(|it| it.1.node != self.node) {
            Err(Unavailable::NotListed)
        } else if was_member(self.standing()) || peers.hellos().any(|it| was_member(it.standing)) {
            Err(Unavailable::Joining)
        } else if !silent.is_empty() {
            Err(Unavailable::AwaitingPeers(silent))
        } else if let Some((_, twin)) = founders.iter().find(|it| !names.insert(&it.1.name)) {
            Err(Unavailable::SameName(twin.name.clone()))
        } else {
            Ok(founders)
        }
    }

    pub fn unavailable(&self, peers: &Peers, cx: &Context) -> Unavailable {
        let refusal = self.joining.refusal(cx.now_ms).map(Unavailable::Refused);
        refusal.or_else(|| self.founders(peers, cx).err()).unwrap_or(Unavailable::Founding)
    }

    /// Returns the founder's log, once its files have been read.
    pub fn handle_reply(
        &mut self,
        reply: DiskReply,
        cx: &mut Context,
    ) -> Result<Option<Log>, Failure> {
        let founding = self.founding.as_mut().expect("only a founder uses the disk");
        if let Some(checksum) = &mut founding.checksum
            && !checksum.add_reply(&reply)
        {
            let cause = "it cannot be read, so run `leveret check` first".into();
            return Err(Failure::Disk { request: checksum.read().to_string(), cause });
        }
        while let Some(&(name, len)) = founding.unread.last() {
            let reading = founding
                .checksum
                .get_or_insert_with(|| Checksum::new(name, len, cx.config.chunk_bytes));
            let Some(checksum) = reading.value() else {
                cx.start(Job::Start, [reading.read()]);
                return Ok(None);
            };
            // As if each had been made by an entry of its own.
            founding.files.insert(StoredFile {
                name,
                id: founding.unread.len() as u64,
                len,
                checksum,
            });
            founding.unread.pop();
            founding.checksum = None;
        }
        let Founding { membership, files, .. } = self.founding.take().expect("it was found above");
        cx.log(Event::Founded {
            members: membership.members.iter().map(|it| it.name.clone()).collect(),
        });
        let index = files.iter().count() as u64 + 1;
        let state = State { index, term: 1, membership, files, has_started: false };
        let identity = self.identity(cx.random.random(), cx);
        Ok(Some(Log::create(identity, FOUNDING_SEGMENT, state, Vec::new())))
    }

    /// The log with which to follow a leader of this cluster. `None` if it must not.
    pub fn join(&self, cluster: u64, cx: &mut Context) -> Option<Log> {
        if self.founding.is_some() || self.has_own_data() {
            return None;
        }
        cx.log(Event::Joined);
        // The gap in the numbers parts the new log from the old, should that outlast a crash.
        let number = self.segments().map(FileName::number).max().unwrap_or(0) + 2;
        let damaged = self
            .damage
            .as_ref()
            .and_then(|it| it.file)
            .filter(|&file| self.segments().any(|it| it == file));
        let cleanup = damaged.map(SetAside).into_iter().chain(self.segments().map(Delete));
        Some(Log::create(self.identity(cluster, cx), number, State::default(), cleanup.collect()))
    }

    fn identity(&self, cluster: u64, cx: &Context) -> Identity {
        Identity { cluster, node: self.node, name: cx.config.name.clone() }
    }
}
