//! Any data directory is either served or refused untouched, and a repair makes it fit to serve.
//!
//! ```text
//! whether to fix the checksums, u8, odd for yes | the directory, as `archive` packs it
//! ```

use leveret_core::wire::*;
use leveret_core::{Config, Event, Failure, FileKind, StartMode, StorageConfig};

use crate::archive;
use crate::client::Script;
use crate::disk::Directory;
use crate::host::Host;
use crate::samples::persistent;

/// The queues of the seeds, and those that a repair makes of them if their names are lost.
const QUEUES: [&str; 6] =
    ["a", "b", "c", "leveret.recovered.0", "leveret.recovered.1", "leveret.recovered.2"];
const PAGE_BYTES: usize = 128;
const CHECKPOINT_DELAY_MS: u64 = 1000;
/// A broker refuses files from this number up.
const FILE_NUMBER_LIMIT: u64 = 1 << 62;

pub fn check(input: &[u8]) {
    let Some((options, packed)) = input.split_first() else { return };
    let mut directory = archive::unpack(packed);
    if options % 2 == 1 {
        archive::fix_checksums(&mut directory);
    }
    // A broker that counts on from a number forged to just below the limit refuses its own files.
    let last_numbers = FILE_NUMBER_LIMIT - 1000..FILE_NUMBER_LIMIT;
    if directory.keys().any(|&file| last_numbers.contains(&archive::number(file))) {
        return drop(start(StartMode::Serve, &directory));
    }
    let drain = |host| {
        let drained = drain(host);
        if !may_exhaust_a_counter(packed) {
            let restarted = start(StartMode::Serve, &drained.directory);
            assert_eq!(restarted.end, None, "a broker starts from what it wrote");
        }
        drained
    };

    let checked = start(StartMode::Check, &directory);
    assert!(checked.directory == directory, "a check changes nothing");

    let served = start(StartMode::Serve, &directory);
    if let Some(end) = &served.end {
        assert!(matches!(end, Err(Failure::Corrupt(_) | Failure::NewerFormat { .. })), "{end:?}");
        assert!(served.directory == directory, "a directory that is refused stays as it was");
        assert!(!is_undamaged(&checked), "a check finds what a start refuses: {end:?}");
    } else {
        let drained = drain(served);
        assert!(
            is_undamaged(&drained) || !is_undamaged(&checked),
            "a check misses {:?}",
            drained.events
        );
    }

    let repaired = start(StartMode::Repair, &directory);
    if repaired.end.iter().any(|end| end.as_ref().is_err_and(is_beyond_repair)) {
        return assert!(repaired.directory == directory, "what cannot be repaired is left alone");
    }
    assert_eq!(repaired.end, Some(Ok(())), "a repair succeeds");
    let served = start(StartMode::Serve, &repaired.directory);
    assert_eq!(served.end, None, "a repaired directory starts");
    let drained = drain(served);
    assert!(is_undamaged(&drained), "a repair leaves {:?}", drained.events);
}

fn start(mode: StartMode, directory: &Directory) -> Host {
    let (mut config, mut storage) = (Config::default(), StorageConfig::default());
    (storage.mode, storage.checkpoint_delay_ms) = (mode, CHECKPOINT_DELAY_MS);
    (config.page_bytes, storage.page_file_bytes) = (PAGE_BYTES, 4 * PAGE_BYTES as u64);
    storage.journal_bytes = 4096;
    config.storage = Some(storage);
    let mut host = Host::start(config, directory.clone());
    if mode != StartMode::Serve {
        host.wait_until("an inspection", |host| host.end.is_some());
    }
    host
}

fn is_beyond_repair(failure: &Failure) -> bool {
    match failure {
        Failure::Corrupt(damage) => archive::number(damage.file) >= FILE_NUMBER_LIMIT,
        _ => matches!(failure, Failure::NewerFormat { .. }),
    }
}

fn is_undamaged(host: &Host) -> bool {
    host.end == Some(Ok(())) && !host.events.iter().any(|it| matches!(it, Event::Corruption(_)))
}

/// Adds to the queues, empties them and stops.
fn drain(mut host: Host) -> Host {
    host.restore_guest();
    host.log_in();
    let new = QueueDeclare { queue: "declared later", durable: true, ..Default::default() };
    host.play(Script::of(new).publish("amq.fanout", b"c", persistent(), b"routed"));
    for queue in QUEUES {
        host.send(Script::of(QueueDeclare { queue, passive: true, ..Default::default() }).bytes());
        host.wait_until("a declare", |host| !host.received.is_empty());
        if matches!(host.take_answer().methods()[..], [Method::ChannelClose(_)]) {
            host.play(Script::of(ChannelCloseOk {}).then(ChannelOpen::default()));
        } else {
            empty(&mut host, queue);
            // The queues that are still full go through a checkpoint.
            host.wait(2 * CHECKPOINT_DELAY_MS);
        }
    }
    host.play(remove());
    host.stop();
    host
}

/// A counter's last values are accepted, and those that follow them are not. No real broker runs
/// long enough to get there, so what it writes from such a start need not be readable. Their
/// encodings have a run of ones.
fn may_exhaust_a_counter(packed: &[u8]) -> bool {
    packed.windows(6).any(|run| run == [0xFF; 6])
}

fn empty(host: &mut Host, queue: &str) {
    host.play(Script::default().publish("", queue.as_bytes(), persistent(), b"last"));
    loop {
        let answer = host.play(Script::of(BasicGet { queue, ..Default::default() }));
        let Method::BasicGetOk(got) = answer.methods()[0] else { break };
        host.play(Script::of(BasicAck { delivery_tag: got.delivery_tag, multiple: false }));
    }
    let answer = host.play(Script::of(QueueDeclare { queue, passive: true, ..Default::default() }));
    let empty = QueueDeclareOk { queue, message_count: 0, consumer_count: 0 };
    assert_eq!(answer.methods()[0], empty.into(), "a queue that gives nothing holds nothing");
}

/// The directory at several moments of one broker's life, which writes every kind of record.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut host = start(StartMode::Serve, &Directory::new());
    let mut directories = vec![host.directory.clone()];
    host.log_in();
    for script in [declare(), fill(), settle(), fill(), remove()] {
        host.play(script);
        for duration_ms in [CHECKPOINT_DELAY_MS / 2, CHECKPOINT_DELAY_MS] {
            host.wait(duration_ms);
            directories.push(host.directory.clone());
        }
    }
    host.stop();
    directories.push(host.directory);
    directories.dedup();
    let mut files = directories.iter().flat_map(Directory::keys);
    assert!(files.any(|file| file.kind() == FileKind::Pages), "the seeds hold pages");
    let seeds = directories.iter().flat_map(|directory| {
        let packed = archive::pack(directory);
        let mut fixed = archive::unpack(&packed);
        archive::fix_checksums(&mut fixed);
        assert!(fixed == *directory, "the archive agrees with the core about the format");
        [0, 1].map(|options| [&[options][..], &packed].concat())
    });
    seeds.collect()
}

fn declare() -> Script {
    let (exchange, durable) = ("x", true);
    let topic = ExchangeDeclare { exchange, kind: "topic", durable, ..Default::default() };
    let link = ExchangeBind { source: "amq.fanout", destination: exchange, ..Default::default() };
    ["a", "b", "c"].into_iter().fold(Script::of(topic).then(link), |script, queue| {
        let routing_key = if queue == "c" { b"c" } else { b"#" };
        script.then(QueueDeclare { queue, durable, ..Default::default() }).then(QueueBind {
            queue,
            exchange,
            routing_key,
            ..Default::default()
        })
    })
}

/// Small messages with a transient one among them, and one that is large enough to be shared.
fn fill() -> Script {
    Script::default()
        .publish("x", b"", persistent(), b"one")
        .publish("x", b"", Properties::default(), b"two")
        .publish("x", b"c", persistent(), b"three")
        .publish("x", b"", persistent(), b"four")
        .publish("x", b"", persistent(), &[b'5'; PAGE_BYTES / 2])
}

fn settle() -> Script {
    let get = |queue| BasicGet { queue, ..Default::default() };
    Script::of(get("a"))
        .then(get("a"))
        .then(get("a"))
        .then(BasicAck { delivery_tag: 3, multiple: false })
        .then(BasicReject { delivery_tag: 1, requeue: true })
        .then(get("b"))
        .then(QueuePurge { queue: "b", ..Default::default() })
}

fn remove() -> Script {
    Script::of(QueueUnbind { queue: "a", exchange: "x", routing_key: b"#", ..Default::default() })
        .then(QueueDelete { queue: "c", ..Default::default() })
        .then(ExchangeDelete { exchange: "x", ..Default::default() })
}
