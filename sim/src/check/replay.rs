//! What `leveret --record` writes replays to the same output, and holds all that clients sent but
//! their passwords.

use std::collections::BTreeMap;

use leveret_core::recording::{Ending, Entry};
use leveret_core::{ConnectionId, Input};

use super::Seen;
use crate::model::Model;
use crate::recording::{Conn, What};
use crate::replay::{Blocks, replay};
use crate::scenario::{Op, secret};
use crate::violation::{Verdict, broken};

const NAME: &str = "replay";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::Event(What::Recorded(file)) = seen else { return Ok(()) };
    match replay(&file[..], false).map(|it| (it.outcome.violation, it.ending)) {
        Ok((None, Some(Ending::Stopped))) => {}
        other => broken!(NAME, "A recording replays to its end", "it came to {other:?}"),
    }
    for (conn, recorded) in received(file) {
        let conn = model.recording().conn(conn);
        let streams = &model.recording().streams[conn];
        if !blanked(&streams.sent).starts_with(&recorded) && !has_sent_raw(model, conn) {
            let who = streams.client;
            broken!(NAME, "A recording blanks passwords and nothing else", "not so for {who}");
        }
    }
    Ok(())
}

/// After raw bytes, a password may lie within what looks like another frame.
pub(super) fn has_sent_raw(model: &Model<'_>, conn: Conn) -> bool {
    let client = model.recording().streams[conn].client;
    model.recording().steps.iter().any(|it| it.client == client && matches!(it.op, Op::Raw(_)))
}

fn received(file: &[u8]) -> BTreeMap<ConnectionId, Vec<u8>> {
    const REPLAYED: &str = "it has been replayed";
    let (mut blocks, mut streams) = (Blocks::open(file).expect(REPLAYED), BTreeMap::new());
    for payload in std::iter::from_fn(|| blocks.next().expect(REPLAYED)).skip(1) {
        for entry in Entry::parse_all(&payload).expect(REPLAYED) {
            if let Entry::Input { input: Input::Received { connection, bytes }, .. } = entry {
                streams.entry(connection).or_insert_with(Vec::new).extend(bytes);
            }
        }
    }
    streams
}

/// Of another protocol, all but the first eight bytes may be a password.
pub(super) fn blanked(sent: &[u8]) -> Vec<u8> {
    let mut expected = sent.to_vec();
    if !sent.starts_with(b"AMQP") {
        expected[8..].fill(b'*');
    }
    for at in 0..sent.len() {
        if let Some(len) = secret::len_at(&sent[at..]) {
            expected[at..at + len].fill(b'*');
        }
    }
    expected
}
