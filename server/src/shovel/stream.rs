//! A stream at the source. Reading removes nothing from it, so the shovel goes by offsets: where to
//! start, where to stop, and where another run must go on.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leveret_core::client::Message;
use leveret_core::wire::{
    BasicAck, BasicConsume, BasicQos, Method, OwnedTable, Properties, QueueDeclare, Value,
};

use crate::client::{Connection, Incoming, Remote};

pub(crate) const OFFSET: &str = "x-stream-offset";
/// A broker that has sent nothing for so long, while it answers, has sent all that it has.
const QUIET: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const PROBE_PREFETCH: u16 = 1000;
const STREAMS_PER_CONNECTION: usize = 50;

/// What has been copied of one stream.
#[derive(Clone)]
pub(crate) struct StreamCopy {
    /// Behind the last message that was taken.
    next: u64,
    /// Behind the last message to take, unless the shovel follows.
    end: Option<u64>,
    /// The offsets that were taken and have not arrived, by delivery tag.
    unmoved: BTreeMap<u64, u64>,
    /// The lowest and the highest offset that have arrived.
    moved: Option<(u64, u64)>,
}

impl StreamCopy {
    pub fn new(start: u64, end: Option<u64>) -> Self {
        Self { next: start, end, unmoved: BTreeMap::new(), moved: None }
    }

    pub fn consumer_arguments(&self) -> OwnedTable {
        let start = i64::try_from(self.next).unwrap_or(i64::MAX);
        OwnedTable::new().with(OFFSET, Value::I64(start))
    }

    /// How many offsets are yet to be taken, unless the shovel follows.
    pub fn left(&self) -> Option<u64> {
        self.end.map(|end| end.saturating_sub(self.next))
    }

    /// Returns whether the message is one to copy.
    pub fn take(&mut self, delivery_tag: u64, properties: &[u8]) -> Result<bool> {
        let offset = offset_of(properties)?;
        if self.end.is_some_and(|end| offset >= end) {
            // Retention may have removed the last that was wanted.
            self.end = Some(self.next);
            return Ok(false);
        }
        self.unmoved.insert(delivery_tag, offset);
        self.next = offset + 1;
        Ok(true)
    }

    pub fn note_moved(&mut self, delivery_tag: u64) {
        if let Some(offset) = self.unmoved.remove(&delivery_tag) {
            let (lowest, highest) = self.moved.unwrap_or((offset, offset));
            self.moved = Some((lowest.min(offset), highest.max(offset)));
        }
    }

    /// Where another run must start so that it misses nothing.
    pub fn next_offset(&self) -> u64 {
        self.unmoved.values().next().copied().unwrap_or(self.next)
    }

    /// Says what was copied in `count` messages, and how to go on.
    pub fn describe(&self, name: &str, count: u64) -> String {
        let next = self.next_offset();
        let copied = self.moved.map_or("nothing".into(), |(lowest, highest)| {
            let absent = (highest - lowest + 1).saturating_sub(count);
            let gap = match absent {
                0 => String::new(),
                _ if highest > next => {
                    format!(", except {absent}; a next run repeats the later ones")
                }
                _ => format!(", except {absent} that the stream did not have"),
            };
            format!("the offsets {lowest} to {highest}{gap}")
        });
        let flag = format!("{name}={next}");
        format!(
            "{name:?} is a stream, and keeps its messages. Copied {copied}. To go on: --offset {flag:?}"
        )
    }
}

fn offset_of(properties: &[u8]) -> Result<u64> {
    let headers = Properties::decode(properties).ok().and_then(|it| it.headers);
    let offset = headers.and_then(|it| it.get(OFFSET)?.as_integer()?.try_into().ok());
    offset.with_context(|| {
        format!("a message has no {OFFSET}; is --offset given for a queue that is no stream?")
    })
}

/// For each stream, the offset behind its last message, or 0 if it has none.
///
/// AMQP has no method that asks, and RabbitMQ's count of messages is some seconds old. So this reads
/// from `last`, which is one message in Leveret and many in other brokers, until the stream is quiet.
/// If it never is, the first message for a consumer of `next` marks the end.
pub(crate) fn find_ends(
    broker: &Remote,
    streams: &[String],
    timeout: Duration,
) -> Result<Vec<u64>> {
    let mut ends = Vec::new();
    for some in streams.chunks(STREAMS_PER_CONNECTION) {
        let mut connection = broker.connect(timeout)?;
        ends.extend(probe(&mut connection, some, timeout)?);
        connection.close()?;
    }
    Ok(ends)
}

/// The search for one stream's end.
struct Search {
    end: u64,
    heard_at: Instant,
    is_over: bool,
}

fn probe(connection: &mut Connection, streams: &[String], timeout: Duration) -> Result<Vec<u64>> {
    connection.send(BasicQos { prefetch_count: PROBE_PREFETCH, ..Default::default() });
    let mut searches = Vec::new();
    for (index, queue) in streams.iter().enumerate() {
        for start in ["next", "last"] {
            let arguments = OwnedTable::new().with(OFFSET, Value::text(start));
            let (consumer_tag, arguments) = (&*format!("{start} {index}"), arguments.view());
            connection.send(BasicConsume { queue, consumer_tag, arguments, ..Default::default() });
        }
        searches.push(Search { end: 0, heard_at: Instant::now(), is_over: false });
    }
    let is_exact = connection.has_extension;
    loop {
        let (depths, deliveries) = round_trip(connection, streams)?;
        for Sighting { stream, offset, is_new } in deliveries {
            if let Some(search) = searches.get_mut(stream).filter(|it| !it.is_over) {
                let end = offset + u64::from(!is_new);
                *search = Search { end, heard_at: Instant::now(), is_over: is_new || is_exact };
            }
        }
        for ((search, depth), queue) in searches.iter_mut().zip(depths).zip(streams) {
            let is_owed_one = depth > 0 && search.end == 0;
            search.is_over |= !is_owed_one && (is_exact || search.heard_at.elapsed() >= QUIET);
            ensure!(
                search.is_over || !is_owed_one || search.heard_at.elapsed() < timeout,
                "nothing comes from {queue:?} for {timeout:?} (see --timeout); is it paused?"
            );
        }
        if searches.iter().all(|it| it.is_over) {
            return Ok(searches.iter().map(|it| it.end).collect());
        }
        thread::sleep(POLL_INTERVAL);
    }
}

struct Sighting {
    stream: usize,
    offset: u64,
    /// It came for the consumer of `next`.
    is_new: bool,
}

/// Returns the streams' depths, and what was delivered before those answers.
fn round_trip(
    connection: &mut Connection,
    streams: &[String],
) -> Result<(Vec<u32>, Vec<Sighting>)> {
    for queue in streams {
        connection.send(QueueDeclare { queue, passive: true, ..Default::default() });
    }
    connection.flush()?;
    let (mut depths, mut deliveries) = (Vec::new(), Vec::new());
    while depths.len() < streams.len() {
        match connection.poll()? {
            None => {
                ensure!(connection.is_readable(), "the broker did not answer within --timeout");
                connection.read()?;
            }
            Some(Incoming::Method(Method::QueueDeclareOk(it))) => depths.push(it.message_count),
            Some(Incoming::Method(Method::BasicQosOk(_) | Method::BasicConsumeOk(_))) => {}
            Some(Incoming::Message(Message {
                method: Method::BasicDeliver(it),
                properties,
                ..
            })) => {
                let (start, index) = it.consumer_tag.split_once(' ').unwrap_or_default();
                let stream = index.parse().context("the broker named an unknown consumer tag")?;
                let (delivery_tag, is_new) = (it.delivery_tag, start == "next");
                deliveries.push(Sighting { stream, offset: offset_of(properties)?, is_new });
                connection.send(BasicAck { delivery_tag, multiple: false });
            }
            Some(other) => return Err(other.unexpected()),
        }
    }
    Ok((depths, deliveries))
}
