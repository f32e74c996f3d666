//! Any bytes into a connection, cut anywhere: the broker answers with legal frames, and keeps
//! nothing of the connection once it is lost.
//!
//! ```text
//! options u8 | the sizes of the pieces in which the bytes arrive, in turn, 4 × u8 | the bytes
//! ```

use std::collections::BTreeSet;

use leveret_core::wire::*;
use leveret_core::{Config, StorageConfig, Usage};

use crate::disk::Directory;
use crate::host::Host;
use crate::output::FRAME_MAX;
use crate::{output, samples};

/// The bytes follow a login, on an open channel.
const LOGGED_IN: u8 = 1;
/// Each frame's size is set by the next end marker, so that a mutation may change a length.
const REFRAMED: u8 = 2;
const TINY_LIMITS: u8 = 4;
const STORAGE: u8 = 8;
/// The client reads nothing until it has sent all.
const LATE_READER: u8 = 16;
/// Time passes after each piece.
const SLOW_SENDER: u8 = 32;
/// The client falls silent, and the broker must hang up.
const SILENT_END: u8 = 64;

pub fn check(input: &[u8]) {
    let Some((&[options, ref sizes @ ..], bytes)) = input.split_first_chunk::<5>() else { return };
    let has = |option| options & option != 0;
    let bytes = if has(REFRAMED) { reframe(bytes) } else { bytes.to_vec() };
    let mut host = Host::start(config(has(TINY_LIMITS), has(STORAGE)), Directory::new());
    let fresh = host.usage();
    if has(LOGGED_IN) {
        host.log_in()
    } else {
        host.connect()
    }

    host.set_reading(!has(LATE_READER));
    let mut pieces = pieces(&bytes, sizes);
    while let Some(piece) = pieces.next().filter(|_| host.is_connected) {
        host.send(piece);
        host.wait(if has(SLOW_SENDER) { 700 } else { 0 });
    }
    host.set_reading(true);
    if has(SILENT_END) && has(LOGGED_IN) {
        host.wait_until("a silent client's end", |host| !host.is_connected);
    }
    host.hang_up();
    host.wait(0);

    let output = host.received.clone();
    let is_refusal = output == PROTOCOL_HEADER && !has(LOGGED_IN);
    let answers = if is_refusal { Vec::new() } else { output::methods(&output) };
    let Usage { connections, consumers, unacked_messages, .. } = host.usage();
    assert_eq!((connections, consumers), (0, 0), "no connection or consumer is left");
    // Dead letters and delayed retries count as unacked.
    assert!(unacked_messages == 0 || bytes.windows(4).any(|it| it == b"x-de"), "all is requeued");

    // What the client declared rightly outlives it, and holds the only memory that may remain.
    let frames = output::frames(bytes.strip_prefix(PROTOCOL_HEADER).unwrap_or(&bytes));
    let requests = frames.filter_map(|frame| Method::decode(frame.payload).ok());
    let queues: BTreeSet<_> = requests.chain(answers).filter_map(declared_queue).collect();
    host.log_in();
    host.delete_queues(queues);
    host.hang_up();
    let usage = host.usage();
    if usage.queues == 0 && usage.delayed_messages == 0 {
        assert_eq!((usage.ready_messages, usage.unacked_messages, usage.timers), (0, 0, 0));
        assert!(has(STORAGE) || usage.memory_bytes == fresh.memory_bytes, "memory is given back");
    }
    host.stop();
}

pub(crate) fn config(has_tiny_limits: bool, has_storage: bool) -> Config {
    let mut config = Config::default();
    let mut storage = StorageConfig::default();
    (config.frame_max_bytes, config.max_message_bytes) = (FRAME_MAX, 1 << 20);
    if has_tiny_limits {
        (config.output_high_water_bytes, config.unread_replies_bytes) = (64, 256);
        (config.page_bytes, config.slice_messages, config.max_consumers_per_channel) = (128, 2, 2);
        (config.memory_limit_bytes, storage.journal_bytes, storage.page_out_bytes) =
            (1 << 15, 512, 1);
    }
    config.storage = has_storage.then_some(storage);
    config
}

fn declared_queue(method: Method<'_>) -> Option<&str> {
    match method {
        Method::QueueDeclare(QueueDeclare { queue, .. })
        | Method::QueueDeclareOk(QueueDeclareOk { queue, .. }) => {
            // In `queue.delete`, an empty name is an error.
            Some(queue).filter(|name| !name.is_empty())
        }
        _ => None,
    }
}

/// Cuts `bytes` by each of `sizes` in turn. A size of 0 is all the rest.
pub(crate) fn pieces<'a>(mut bytes: &'a [u8], sizes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    sizes.iter().cycle().map_while(move |&size| {
        let size = if size == 0 { bytes.len() } else { bytes.len().min(size.into()) };
        bytes.split_off(..size).filter(|it| !it.is_empty())
    })
}

pub(crate) fn reframe(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let start = if bytes.starts_with(PROTOCOL_HEADER) { PROTOCOL_HEADER.len() } else { 0 };
    let mut rest = &mut bytes[start..];
    while let Some(([_, _, _, size @ ..], after)) = rest.split_first_chunk_mut::<7>()
        && let Some(end) = after.iter().position(|&byte| byte == FRAME_END)
    {
        *size = (end as u32).to_be_bytes();
        rest = &mut after[end + 1..];
    }
    bytes
}

pub fn seeds() -> Vec<Vec<u8>> {
    let logins = samples::logins().map(|script| (0, script));
    let conversations = samples::conversations().into_iter().map(|script| (LOGGED_IN, script));
    let variants = [
        [REFRAMED, 0, 0, 0, 0],
        [SILENT_END | SLOW_SENDER, 3, 50, 200, 90],
        [REFRAMED | TINY_LIMITS | LATE_READER, 40, 1, 7, 255],
        [REFRAMED | TINY_LIMITS | STORAGE, 100, 100, 0, 0],
    ];
    let seeds = conversations.chain(logins).flat_map(|(stage, script)| {
        variants
            .map(|[options, sizes @ ..]| [&[stage | options][..], &sizes, script.bytes()].concat())
    });
    seeds.collect()
}
