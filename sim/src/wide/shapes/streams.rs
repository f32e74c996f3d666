//! One deep stream of tiny messages, and many readers.

use leveret_core::wire::{BasicConsume, BasicQos, OwnedTable, Value};
use leveret_core::{ConnectionId, FileKind};
use rand::RngExt;

use crate::violation::{Verdict, broken};
use crate::wide::bounds::*;
use crate::wide::host::WALL_CLOCK_START_MS;
use crate::wide::peer::{Publish, Reading, Then, queue_name};
use crate::wide::stream_ledger::{Reader, Start};
use crate::wide::world::World;
use crate::wide::{check, declare, stages};

const READERS: u32 = 24;
/// What a reader from the middle reads.
const EXCERPT: u64 = 2_000;

fn declare_stream(world: &mut World, arguments: OwnedTable) -> Verdict {
    declare::queues(world, 0..1, |_| arguments.clone().with("x-queue-type", Value::text("stream")))
}

/// Writes the stream, and restarts the broker if that is planned. Its last message is confirmed.
fn write(world: &mut World, body_bytes: u32) -> Verdict {
    let message = |_| Publish { queues: Vec::new(), ..Publish::to_queue(0, body_bytes) };
    world.workload().copies += u64::from(world.plan.size);
    stages::fill(world, world.plan.size, message)?.judge(world)?;
    world.restart_if_planned()
}

fn connect_reader(
    world: &mut World,
    start: Start,
    prefetch_count: u16,
    has_retention: bool,
) -> Verdict<ConnectionId> {
    let value = match start {
        Start::Offset(offset) => Value::I64(offset as i64),
        Start::Time { ms } => {
            Value::Timestamp((WALL_CLOCK_START_MS + world.plan.start_ms + u64::from(ms)) / 1000)
        }
    };
    let (reader, arguments) = (world.connect()?, OwnedTable::new().with("x-stream-offset", value));
    world.workload().consumers += 1;
    let peer = world.peer(reader);
    (peer.reader, peer.then) = (Some(Reader::new(start, has_retention)), Then::AckTogether);
    peer.send(BasicQos { prefetch_count, ..Default::default() });
    peer.send(BasicConsume {
        queue: &queue_name(0),
        arguments: arguments.view(),
        ..Default::default()
    });
    Ok(reader)
}

/// An offset that exists, or a whole second of the wall clock by which a message had yet to come.
fn some_start(world: &mut World) -> Start {
    let number = world.rng.random_range(0..world.plan.size);
    let sent_ms = u64::from(world.ledger.arrival_ms(number).0);
    match sent_ms.checked_sub((world.plan.start_ms + sent_ms) % 1000).filter(|_| world.rng.random())
    {
        Some(ms) => Start::Time { ms: ms as u32 },
        None => Start::Offset(
            world.ledger.confirmed_count() * u64::from(number) / u64::from(world.plan.size),
        ),
    }
}

/// Waits until each reader has had `count` messages or the last one, and closes it then.
fn read(world: &mut World, mut readers: Vec<ConnectionId>, count: u64) -> Verdict {
    let last = world.plan.size - 1;
    let is_done = |world: &mut World, reader| {
        (world.peer(reader).reader.iter())
            .all(|it| it.count >= count || it.last.is_some_and(|it| it.1 == last))
    };
    while !readers.is_empty() {
        world.until("reading", |world| readers.iter().any(|&it| is_done(world, it)))?;
        for reader in Vec::from_iter(readers.extract_if(.., |it| is_done(world, *it))) {
            world.lose(reader)?;
        }
    }
    Ok(())
}

fn check_seek(world: &mut World) -> Verdict {
    let (start, before) = (some_start(world), world.host.process.figures.page_reads);
    let reader = connect_reader(world, start, 1, false)?;
    read(world, vec![reader], 1)?;
    let reads = world.host.process.figures.page_reads - before;
    world.note(format!("page reads to find {start:?}: {reads}"));
    if world.plan.judges_bounds && reads > PAGE_READS_PER_SEEK {
        broken!("cost", "A seek reads few pages", "one to {start:?} read {reads}");
    }
    Ok(())
}

/// Readers start all over the stream while another replays all of it.
pub fn deep(world: &mut World) -> Verdict {
    declare_stream(world, OwnedTable::new())?;
    let body_bytes = world.choose("body bytes", &[4, 16, 32]);
    write(world, body_bytes)?;
    (0..4).try_for_each(|_| check_seek(world))?;

    let replay = connect_reader(world, Start::Offset(0), 1_000, false)?;
    let mut readers = Vec::new();
    for _ in 0..READERS {
        let start = some_start(world);
        readers.push(connect_reader(world, start, 200, false)?);
    }
    read(world, readers, EXCERPT)?;
    read(world, vec![replay], u64::MAX)?;
    stages::delete(world, 0)
}

/// The stream keeps a quarter of what is written, past readers that do not keep up, and then ages.
pub fn retention(world: &mut World) -> Verdict {
    const BODY_BYTES: u32 = 32;
    let kept = u64::from(world.plan.size.div_ceil(4));
    let arguments = OwnedTable::new()
        .with("x-max-length-bytes", Value::I64(kept as i64 * i64::from(BODY_BYTES)))
        .with("x-max-age", Value::text("2m"));
    declare_stream(world, arguments)?;
    let (mut readers, has_restart) = (Vec::new(), world.restart.is_some());
    for reading in [Reading::Fast, Reading::Slow { bytes_per_ms: 200 }, Reading::Stopped] {
        let reader = connect_reader(world, Start::Offset(0), 500, true)?;
        world.sync(reader)?;
        world.peer(reader).reading = reading;
        readers.push(reader);
    }
    write(world, BODY_BYTES)?;

    let storage = world.plan.config().storage.unwrap_or_default();
    let bound_bytes =
        2 * kept * (u64::from(BODY_BYTES) + DISK_BYTES_PER_MESSAGE) + 2 * storage.page_file_bytes;
    let used_bytes = |world: &World| world.host.disk.used_bytes(|kind| kind == FileKind::Pages);
    if !world.eventually(STUCK_MS, |world| used_bytes(world) <= bound_bytes)? {
        let promise = "Retention frees the disk, also under a slow reader";
        broken!("disk", promise, "{} KiB are in use for {kept} messages", used_bytes(world) >> 10);
    }

    readers.retain(|_| !has_restart);
    readers.iter().for_each(|&reader| world.peer(reader).reading = Reading::Fast);
    let start = some_start(world);
    readers.push(connect_reader(world, start, 200, true)?);
    read(world, readers, u64::MAX)?;
    world.wait(120_000)?;
    check::space_comes_back(world)
}
