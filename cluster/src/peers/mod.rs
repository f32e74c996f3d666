//! The links to other nodes, and what those have said of themselves.
//!
//! A node sends on the links that it has dialed. Hellos and direct answers travel the other way, and so
//! does all else while it has no such link.

mod dialer;
mod frame;
mod message;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use bytes::Bytes;
use dialer::Dialer;
pub(crate) use message::{
    ClockReport, Fetch, Hello, Lane, Message, NoChunk, RaftMessage, Standing,
};
use raft::eraftpb::MessageType;

use crate::context::Context;
use crate::membership::{Membership, NodeId};
use crate::{Action, Event, LinkId};

const HELLO_MS: u64 = 250;
/// A peer that has been silent for so long is down, and a link is closed.
const DOWN_MS: u64 = 1_000;
const CLOSE_MS: u64 = 3_000;
/// What an append costs of the window, besides its payloads.
const APPEND_BYTES: u64 = 64;

#[derive(Debug, Default)]
struct Link {
    /// `None` if it was accepted.
    address: Option<String>,
    /// On an accepted link, these are unknown before the first hello.
    lane: Option<Lane>,
    peer: Option<(NodeId, Standing)>,
    decoder: frame::Decoder,
    heard_ms: u64,
    /// The entries that were sent and not yet credited, and those that were received.
    sent_bytes: u64,
    received_bytes: u64,
}

#[derive(Debug)]
pub(crate) struct Peer {
    pub hello: Hello,
    pub heard_ms: u64,
}

/// A message from a node that is not of another cluster.
#[derive(Debug)]
pub(crate) struct Incoming {
    pub link: LinkId,
    pub from: NodeId,
    pub standing: Standing,
    pub message: Message,
    pub data: Bytes,
}

#[derive(Debug, Default)]
pub(crate) struct Peers {
    own: Hello,
    hello_ms: u64,
    links: BTreeMap<LinkId, Link>,
    dialed: u64,
    dialer: Dialer,
    /// Those that are up, apart from members of other clusters.
    up: BTreeMap<NodeId, Peer>,
    /// The complaints that have been logged, since a retry would repeat them.
    logged: BTreeSet<String>,
}

impl Peers {
    pub fn set_addresses(&mut self, membership: &Membership, cx: &mut Context) {
        self.dialer.set_addresses(&cx.config.peers, membership);
        let is_unwanted = |it: &Link| it.address.as_ref().is_some_and(|it| !self.dialer.wants(it));
        self.links_where(is_unwanted).into_iter().for_each(|link| self.close(link, false, cx));
    }

    fn links_where(&self, test: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.links.iter().filter(|(_, link)| test(link)).map(|(&id, _)| id).collect()
    }

    /// Sends it at once if peers may be waiting for what has changed.
    pub fn set_hello(&mut self, hello: Hello, cx: &mut Context) {
        let news = |it: &Hello| {
            (it.standing, it.commit_index.is_some(), it.is_serving, it.is_caught_up, it.may_lead)
        };
        if hello.node != self.own.node {
            self.links_where(|_| true).into_iter().for_each(|link| self.close(link, true, cx));
        }
        if news(&mem::replace(&mut self.own, hello)) != news(&self.own)
            || self.hello_ms <= cx.now_ms
        {
            self.hello_ms = cx.now_ms + HELLO_MS;
            self.links_where(|it| it.lane.is_some())
                .into_iter()
                .for_each(|link| self.greet(link, cx));
        }
    }

    fn greet(&self, link: LinkId, cx: &mut Context) {
        let lane = self.links[&link].lane.expect("the lane is known");
        self.send_on(link, &Message::Hello(lane, Box::new(self.own.clone())), Vec::new(), cx);
    }

    pub fn tick(&mut self, cx: &mut Context) {
        let now_ms = cx.now_ms;
        self.up.retain(|_, peer| now_ms < peer.heard_ms + DOWN_MS);
        let silent = self.links_where(|it| it.heard_ms + CLOSE_MS <= now_ms);
        silent.into_iter().for_each(|link| self.close(link, true, cx));
        for (address, lane) in self.dialer.take_due(&cx.config.name, now_ms) {
            self.dialed += 1;
            let link = LinkId::Dialed(self.dialed);
            cx.act(Action::Connect { link, address: address.clone() });
            let (address, lane) = (Some(address), Some(lane));
            self.links.insert(link, Link { address, lane, heard_ms: now_ms, ..Link::default() });
            self.greet(link, cx);
        }
    }

    pub fn accept(&mut self, link: LinkId, now_ms: u64) {
        self.links.insert(link, Link { heard_ms: now_ms, ..Link::default() });
    }

    pub fn remove(&mut self, link: LinkId, was_wanted: bool, now_ms: u64) {
        let Some(Link { address, lane, peer, .. }) = self.links.remove(&link) else { return };
        if let (Some(address), Some(lane)) = (address, lane) {
            self.dialer.note_closed(&address, lane, was_wanted, now_ms);
        }
        if let Some((node, _)) = peer
            && !self.links.values().any(|it| it.peer.is_some_and(|(other, _)| other == node))
        {
            self.up.remove(&node);
        }
    }

    fn close(&mut self, link: LinkId, was_wanted: bool, cx: &mut Context) {
        self.remove(link, was_wanted, cx.now_ms);
        cx.act(Action::Close(link));
    }

    pub fn reject(&mut self, link: LinkId, cause: &'static str, cx: &mut Context) {
        self.log_once(Event::BadPeer(cause), cx);
        self.close(link, false, cx);
    }

    fn log_once(&mut self, event: Event, cx: &mut Context) {
        if self.logged.insert(event.to_string()) {
            cx.log(event);
        }
    }

    /// Takes from `bytes` up to the end of the next message for the node. `None` means that there is none.
    pub fn receive(&mut self, id: LinkId, bytes: &mut &[u8], cx: &mut Context) -> Option<Incoming> {
        loop {
            let link = self.links.get_mut(&id)?;
            link.heard_ms = cx.now_ms;
            match (link.decoder.next(bytes).transpose()?, link.peer) {
                (Err(cause), _) => self.reject(id, cause, cx),
                (Ok((Message::Hello(lane, hello), _)), _) => {
                    self.handle_hello(id, lane, *hello, cx)
                }
                (Ok(_), None) => self.reject(id, "it did not say who it is", cx),
                (Ok((Message::Credit(bytes), _)), _) => {
                    link.sent_bytes = link.sent_bytes.saturating_sub(bytes)
                }
                (Ok((message, data)), Some((from, standing))) => {
                    link.received_bytes += window_cost(&message, data.len() as u64);
                    if !self.is_foreign(standing) {
                        return Some(Incoming { link: id, from, standing, message, data });
                    }
                }
            }
        }
    }

    fn is_foreign(&self, standing: Standing) -> bool {
        matches!((self.own.standing, standing), (Standing::Member(ours), Standing::Member(theirs)) if ours != theirs)
    }

    fn handle_hello(&mut self, id: LinkId, lane: Lane, hello: Hello, cx: &mut Context) {
        if crate::check_name(&hello.name).is_err() || hello.node == 0 {
            return self.reject(id, "its name or id is not valid", cx);
        }
        let (is_self, is_foreign) = (hello.node == self.own.node, self.is_foreign(hello.standing));
        let link = self.links.get_mut(&id).expect("it has just been read");
        link.peer = Some((hello.node, hello.standing));
        if link
            .address
            .as_ref()
            .is_some_and(|it| !self.dialer.note_answer(it, &hello.name, is_self))
        {
            return self.close(id, false, cx);
        } else if link.lane.replace(lane).is_none() {
            self.greet(id, cx);
        }
        if is_foreign {
            self.up.remove(&hello.node);
            self.log_once(Event::OtherCluster { name: hello.name }, cx);
        } else if lane == Lane::Control && !is_self {
            self.up.insert(hello.node, Peer { hello, heard_ms: cx.now_ms });
        }
    }

    pub fn get(&self, node: NodeId) -> Option<&Peer> {
        self.up.get(&node)
    }

    pub fn hello(&self, node: NodeId) -> Option<&Hello> {
        if node == self.own.node { Some(&self.own) } else { Some(&self.up.get(&node)?.hello) }
    }

    /// Those of the other nodes that are up.
    pub fn hellos(&self) -> impl Iterator<Item = &Hello> {
        self.up.values().map(|it| &it.hello)
    }

    /// Those of this cluster's members that are up, each with when it was heard.
    pub fn clock_reports(&self) -> impl Iterator<Item = (ClockReport, u64)> {
        let members = self.up.values().filter(|it| it.hello.standing == self.own.standing);
        members.filter_map(|it| Some((it.hello.clock?, it.heard_ms)))
    }

    /// The node that answers at an address, which may be this one.
    pub fn at(&self, address: &str) -> Option<&Hello> {
        if self.own_addresses().any(|it| it == address) {
            return Some(&self.own);
        }
        let mut links = self.links.values().filter(|it| it.address.as_deref() == Some(address));
        self.hello(links.find_map(|it| it.peer)?.0)
    }

    pub fn own_addresses(&self) -> impl Iterator<Item = &str> {
        self.dialer.own_addresses(&self.own.name)
    }

    /// An accepted link will do, since the node's address may be in entries that only it can send.
    pub fn link_to(&self, node: NodeId, lane: Lane) -> Option<LinkId> {
        let leads_there =
            |it: &Link| it.lane == Some(lane) && it.peer.is_some_and(|(id, _)| id == node);
        // Dialed links sort first.
        self.links.iter().find(|(_, link)| leads_there(link)).map(|(&id, _)| id)
    }

    pub fn is_open(&self, link: LinkId) -> bool {
        self.links.contains_key(&link)
    }

    /// The message is lost if there is no link.
    pub fn send(&self, node: NodeId, lane: Lane, message: &Message, cx: &mut Context) {
        if let Some(link) = self.link_to(node, lane) {
            self.send_on(link, message, Vec::new(), cx);
        }
    }

    pub fn send_on(&self, link: LinkId, message: &Message, data: Vec<Bytes>, cx: &mut Context) {
        if self.is_open(link) {
            cx.act(Action::Send { link, parts: frame::encode(message, data) });
        }
    }

    pub fn has_credit(&self, link: LinkId, window_bytes: u64) -> bool {
        self.links[&link].sent_bytes < window_bytes
    }

    pub fn send_entries(
        &mut self,
        id: LinkId,
        message: &Message,
        data: Vec<Bytes>,
        cx: &mut Context,
    ) {
        let Some(link) = self.links.get_mut(&id) else { return };
        link.sent_bytes += window_cost(message, data.iter().map(|it| it.len() as u64).sum());
        self.send_on(id, message, data, cx);
    }

    /// Tells each sender of at least `min_bytes` that its entries have been taken.
    pub fn give_credit(&mut self, min_bytes: u64, cx: &mut Context) {
        for (&id, link) in
            self.links.iter_mut().filter(|(_, it)| it.received_bytes >= min_bytes.max(1))
        {
            let credit = Message::Credit(mem::take(&mut link.received_bytes));
            cx.act(Action::Send { link: id, parts: frame::encode(&credit, Vec::new()) });
        }
    }
}

fn window_cost(message: &Message, data_bytes: u64) -> u64 {
    match message {
        Message::Raft(it) if it.kind() == Some(MessageType::MsgAppend) => APPEND_BYTES + data_bytes,
        _ => 0,
    }
}
