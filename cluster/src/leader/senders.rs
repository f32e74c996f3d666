//! Sending entries to each follower, as fast as it gives credit.
//!
//! Raft bounds only the number of its messages, and repeats them while it probes. So of its appends just
//! the range of indexes is kept, and payloads are attached when the link has room.

use std::collections::BTreeMap;

use bytes::Bytes;
use leveret_core::DiskReply;
use raft::ProgressState;
use raft::eraftpb::{self, MessageType};

use crate::LinkId;
use crate::consensus::Consensus;
use crate::context::Context;
use crate::disk::Job;
use crate::log::{Damage, Load, Payloads};
use crate::membership::NodeId;
use crate::peers::{Lane, Message, Peers, RaftMessage};

/// A snapshot is sent again if its receiver has not been copying for so long.
const SNAPSHOT_RETRY_MS: u64 = 1_000;

#[derive(Debug, Default)]
struct Sender {
    /// The entries after the first index, up to the second, are to be sent. Even none make a message.
    range: Option<(u64, u64)>,
    /// A message whose payloads are being read.
    loading: Option<(LinkId, RaftMessage, Load)>,
    /// When it was last sent a snapshot, or seen to copy one.
    copying_ms: u64,
}

/// It outlives a term, since a read may be under way.
#[derive(Debug, Default)]
pub(crate) struct Senders(BTreeMap<NodeId, Sender>);

impl Senders {
    pub fn add(&mut self, append: &eraftpb::Message) {
        let (previous, last) = (append.index, append.index + append.entries.len() as u64);
        let range = &mut self.0.entry(append.to).or_default().range;
        *range = Some((range.filter(|it| it.1 == previous).map_or(previous, |it| it.0), last));
    }

    pub fn note_snapshot(&mut self, to: NodeId, now_ms: u64) {
        let sender = self.0.entry(to).or_default();
        (sender.range, sender.copying_ms) = (None, now_ms);
    }

    /// The last index whose payload no follower is about to be sent.
    pub fn sent_index(&self) -> u64 {
        self.0.values().filter_map(|it| Some(it.range?.0)).min().unwrap_or(u64::MAX)
    }

    pub fn tick(&mut self, consensus: &mut Consensus, peers: &Peers, now_ms: u64) {
        for (&node, sender) in &mut self.0 {
            if peers.hello(node).is_some_and(|it| it.is_copying) {
                sender.copying_ms = now_ms;
            } else if sender.copying_ms + SNAPSHOT_RETRY_MS <= now_ms
                && consensus.progress(node).is_some_and(|it| it.state == ProgressState::Snapshot)
            {
                consensus.report_snapshot_lost(node);
            }
        }
    }

    pub fn advance(&mut self, consensus: &Consensus, peers: &mut Peers, cx: &mut Context) {
        self.0.retain(|&node, sender| {
            let Some(progress) = consensus.progress(node) else {
                sender.range = None;
                return sender.loading.is_some();
            };
            while sender.loading.is_none()
                && let Some((previous, last)) = sender.range
            {
                let link = peers.link_to(node, Lane::Bulk);
                if link.is_some_and(|it| !peers.has_credit(it, cx.config.window_bytes)) {
                    break;
                }
                // What is dropped here, Raft sends again after a heartbeat.
                sender.range = None;
                if let Some(link) = link.filter(|_| progress.matched < last || previous == last) {
                    sender.send(
                        node,
                        link,
                        (previous.max(progress.matched).min(last), last),
                        consensus,
                        peers,
                        cx,
                    );
                }
            }
            true
        });
    }

    pub fn handle_reply(
        &mut self,
        node: NodeId,
        reply: DiskReply,
        consensus: &Consensus,
        peers: &mut Peers,
        cx: &mut Context,
    ) -> Result<(), Damage> {
        let sender = self.0.get_mut(&node).expect("it stays while it loads");
        let (link, message, mut load) = sender.loading.take().expect("a read is under way");
        // Otherwise the segment may have been deleted.
        if message.index + 1 >= consensus.entries().first_index() {
            match load.handle_reply(reply, cx)? {
                Some(parts) => send(link, message, parts, peers, cx),
                None => sender.loading = Some((link, message, load)),
            }
        }
        Ok(())
    }
}

impl Sender {
    /// Sends the front of the range, and keeps the rest.
    fn send(
        &mut self,
        node: NodeId,
        link: LinkId,
        (previous, last): (u64, u64),
        consensus: &Consensus,
        peers: &mut Peers,
        cx: &mut Context,
    ) {
        let entries = consensus.entries();
        let Some(log_term) = entries.term_at(previous) else { return };
        let end = if previous < last {
            entries.run_end(previous + 1, last, cx.config.chunk_bytes)
        } else {
            last
        };
        self.range = (end < last).then_some((end, last));

        let mut message = RaftMessage::new(MessageType::MsgAppend);
        (message.term, message.commit) = (consensus.term(), consensus.commit_index());
        (message.index, message.log_term) = (previous, log_term);
        let run = (previous + 1..=end).map(|index| entries.get(index));
        message.entries = run.map(|it| (it.term, it.change.clone())).collect();
        match entries.payloads(previous + 1, end, Job::LoadFor(node), cx) {
            Payloads::Cached(parts) => send(link, message, parts, peers, cx),
            Payloads::Loading(load) => self.loading = Some((link, message, load)),
        }
    }
}

fn send(
    link: LinkId,
    message: RaftMessage,
    parts: Vec<Bytes>,
    peers: &mut Peers,
    cx: &mut Context,
) {
    peers.send_entries(link, &Message::Raft(Box::new(message)), parts, cx);
}
