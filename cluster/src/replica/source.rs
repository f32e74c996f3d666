//! Answering a peer that copies a file.

use std::collections::BTreeMap;

use leveret_core::{DiskReply, DiskRequest};

use crate::LinkId;
use crate::context::Context;
use crate::disk::Job;
use crate::peers::{Fetch, Message, NoChunk, Peers};
use crate::state::State;

/// How long a fetch waits for this node to apply the entries that the peer has. Under load a follower is
/// always a little behind its leader.
const WAIT_MS: u64 = 1_000;
const MAX_FETCH_BYTES: u64 = 64 << 20;

/// The fetches that wait, at most one for each link, and until when.
#[derive(Debug, Default)]
pub(super) struct Source(BTreeMap<LinkId, (Fetch, u64)>);

fn refuse(link: LinkId, token: u64, cause: NoChunk, peers: &Peers, cx: &mut Context) {
    peers.send_on(link, &Message::Chunk { token, outcome: Err(cause) }, Vec::new(), cx);
}

impl Source {
    pub fn add(&mut self, link: LinkId, fetch: Fetch, now_ms: u64) {
        self.0.insert(link, (fetch, now_ms + WAIT_MS));
    }

    pub fn is_waiting(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn serve(&mut self, state: &State, is_copying: bool, peers: &Peers, cx: &mut Context) {
        self.0.retain(|&link, &mut (Fetch { token, file_id, offset, len }, until_ms)| {
            let file = state.files.by_id(file_id);
            let cause = match file
                .filter(|it| offset.saturating_add(len) <= it.len && len <= MAX_FETCH_BYTES)
            {
                Some(file) => {
                    let read = DiskRequest::Read { file: file.name, offset, len: len as usize };
                    cx.start(Job::ServeChunk { link, token, file_id, len }, [read]);
                    return false;
                }
                None if file.is_none() && file_id <= state.index => NoChunk::Deleted,
                None if is_copying => NoChunk::Lacking,
                None if until_ms <= cx.now_ms => NoChunk::NotYet,
                None => return true,
            };
            refuse(link, token, cause, peers, cx);
            false
        });
    }

    /// Says whether the read has worked. If not, the peer is told `cause`.
    pub fn handle_reply(
        link: LinkId,
        token: u64,
        len: u64,
        reply: DiskReply,
        cause: NoChunk,
        peers: &Peers,
        cx: &mut Context,
    ) -> bool {
        match reply {
            DiskReply::Data(bytes) if bytes.len() as u64 == len => {
                peers.send_on(link, &Message::Chunk { token, outcome: Ok(()) }, vec![bytes], cx);
                true
            }
            _ => {
                refuse(link, token, cause, peers, cx);
                false
            }
        }
    }
}
