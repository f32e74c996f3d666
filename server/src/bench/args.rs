//! The options that describe a workload.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::assignment::Assignment;
use super::body::STAMP_BYTES;
use super::routing::Exchange;
use crate::client::seconds;

const MAX_SIZE_BYTES: i64 = 1 << 30;
const MAX_COUNT: i64 = 10_000_000;
const DEFAULT_BACKLOG_MESSAGES: u64 = 50_000;
const DEFAULT_BACKLOG_BYTES: u64 = 16 << 20;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("phase").args(["fill", "drain", "replay"]))]
#[command(group = clap::ArgGroup::new("reading").args(["drain", "replay"]))]
pub struct Args {
    /// The broker, such as amqp://guest:guest@localhost:5672/. The password may instead be in
    /// LEVERET_PASSWORD. For TLS: amqps://USER@HOST/VHOST?cacertfile=ca.pem
    #[arg(long)]
    pub(super) url: String,

    /// Publishing connections
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "reading")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_COUNT))]
    pub(super) producers: u32,

    /// Consuming connections
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "fill")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_COUNT))]
    pub(super) consumers: u32,

    /// Put each consumer on the connection of a producer, as far as there are any
    #[arg(long, conflicts_with = "phase")]
    share_connections: bool,

    /// Queues, shared out among the producers and among the consumers
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_COUNT))]
    pub(super) queues: u32,

    /// The queues' x-queue-type, such as quorum; each consumer of a stream reads all of it
    #[arg(long, value_name = "TYPE", conflicts_with = "reading")]
    pub(super) queue_type: Option<String>,

    /// Publish through an exchange of this type [default: the default exchange]
    #[arg(long, value_name = "TYPE", conflicts_with = "phase")]
    pub(super) exchange: Option<Exchange>,

    /// Bindings, shared out among the queues; those of a topic have wildcards [default: --queues]
    #[arg(long, value_name = "N", requires = "exchange")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_COUNT))]
    bindings: Option<u32>,

    /// Routing keys for a topic exchange, each matching one binding [default: --bindings]
    #[arg(long, value_name = "N", requires = "exchange")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_COUNT))]
    keys: Option<u32>,

    /// The size of a body, 16 or more
    #[arg(long, value_name = "BYTES", default_value_t = 16, conflicts_with = "reading")]
    #[arg(value_parser = value_parser!(u32).range(STAMP_BYTES as i64..=MAX_SIZE_BYTES))]
    pub(super) size: u32,

    /// How long to publish
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    #[arg(conflicts_with_all = ["messages", "reading"])]
    pub(super) duration: Duration,

    /// Publish this many messages in all; with --drain or --replay, the number that must be there
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(super) messages: Option<u64>,

    /// Offer this many messages a second in all, and measure latency [default: as many as it takes]
    #[arg(long, value_name = "N", conflicts_with = "reading")]
    #[arg(value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub(super) rate: Option<u64>,

    /// Mark the messages persistent
    #[arg(long, conflicts_with = "reading")]
    pub(super) persistent: bool,

    /// Use publisher confirms, with at most N unconfirmed for each producer
    #[arg(long, value_name = "N", conflicts_with = "reading")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    confirm: Option<u64>,

    /// Acknowledge deliveries, with this prefetch count (0 for no limit) [default: auto-ack]
    #[arg(long, value_name = "N", conflicts_with = "fill")]
    pub(super) prefetch: Option<u16>,

    /// Send one ack for every N deliveries
    #[arg(long, value_name = "N", default_value_t = 1, requires = "prefetch")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) ack_every: u32,

    /// The most messages published and not yet received [default: 50000, or 16 MiB if that is less]
    #[arg(long, value_name = "N", conflicts_with = "phase")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    backlog: Option<u64>,

    /// Only publish, with confirms, and leave the messages in queues bench-NAME-0 and up
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub(super) fill: Option<String>,

    /// Only consume what --fill NAME left, then delete its queues
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub(super) drain: Option<String>,

    /// Only read the stream that --fill NAME left, with each consumer, and leave it
    #[arg(long, value_name = "NAME", value_parser = name, requires = "messages")]
    pub(super) replay: Option<String>,

    /// The offset at which a replay begins; any but 0 needs a stream that one producer filled
    #[arg(long, value_name = "OFFSET", default_value_t = 0, requires = "replay")]
    #[arg(value_parser = value_parser!(u64).range(..i64::MAX as u64))]
    pub(super) from: u64,

    /// Give up when the broker makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub(super) timeout: Duration,

    /// Print the report as one line of JSON
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Publish and consume at once.
    Flow,
    Fill,
    Drain,
    Replay,
}

impl Args {
    pub(super) fn check(&self) -> Result<()> {
        let (every, prefetch) = (self.ack_every, self.prefetch.unwrap_or(0));
        ensure!(
            prefetch == 0 || every <= prefetch.into(),
            "--ack-every {every} is more than --prefetch {prefetch}, so no ack would ever be due"
        );
        let (queues, bindings, keys) = (self.queues, self.bindings(), self.keys());
        ensure!(bindings >= queues, "--bindings {bindings} leaves some of {queues} queues unbound");
        ensure!(keys >= bindings, "--keys {keys} leaves some of {bindings} bindings unused");
        ensure!(bindings == queues || !self.is_fanout(), "a fanout has one binding for each queue");
        let is_topic = self.exchange == Some(Exchange::Topic);
        ensure!(keys == bindings || is_topic, "--keys needs --exchange topic");
        if self.is_stream() {
            ensure!(queues == 1, "a run has one stream, not --queues {queues}");
            ensure!(
                prefetch > 0 || self.mode() == Mode::Fill,
                "a stream needs a --prefetch above 0"
            );
        }
        let from = self.from;
        ensure!(
            self.messages.is_none_or(|it| from < it),
            "--from {from} leaves no message to read"
        );
        Ok(())
    }

    pub(super) fn mode(&self) -> Mode {
        match (&self.fill, &self.drain, &self.replay) {
            (Some(_), ..) => Mode::Fill,
            (_, Some(_), _) => Mode::Drain,
            (.., Some(_)) => Mode::Replay,
            _ => Mode::Flow,
        }
    }

    pub(super) fn publishes(&self) -> bool {
        matches!(self.mode(), Mode::Flow | Mode::Fill)
    }

    pub(super) fn is_stream(&self) -> bool {
        self.replay.is_some() || self.queue_type.as_deref() == Some("stream")
    }

    /// How many sequences of messages arrive independently: one for each queue, or for each consumer of
    /// a stream.
    pub(super) fn sources(&self) -> u32 {
        if self.is_stream() { self.consumers } else { self.queues }
    }

    pub(super) fn backlog(&self) -> u64 {
        let by_size = DEFAULT_BACKLOG_BYTES / u64::from(self.size);
        self.backlog.unwrap_or((by_size.min(DEFAULT_BACKLOG_MESSAGES) / self.copies()).max(2))
    }

    /// A fill always has confirms: nothing else tells it that a message is in its queue.
    pub(super) fn confirm_window(&self) -> Option<u64> {
        self.confirm.or(self.fill.is_some().then_some(u64::MAX))
    }

    /// How many messages to publish, unless the clock decides. At a fixed rate it does not, since
    /// that would drop the very messages that a stall has made late.
    pub(super) fn total(&self) -> Option<u64> {
        let by_rate = |rate: u64| (rate as f64 * self.duration.as_secs_f64()).ceil() as u64;
        self.messages.or(self.rate.map(by_rate))
    }

    pub(super) fn bindings(&self) -> u32 {
        self.bindings.unwrap_or(self.queues)
    }

    pub(super) fn keys(&self) -> u32 {
        self.keys.unwrap_or(self.bindings())
    }

    fn is_fanout(&self) -> bool {
        self.exchange == Some(Exchange::Fanout)
    }

    /// How often each message is delivered.
    pub(super) fn copies(&self) -> u64 {
        if self.is_fanout() || self.is_stream() { self.sources().into() } else { 1 }
    }

    /// To a producer, all the queues of a fanout are one.
    pub(super) fn producer_assignment(&self) -> Assignment {
        Assignment {
            clients: self.producers,
            queues: if self.is_fanout() { 1 } else { self.queues },
        }
    }

    /// For each connection, which producer and which consumer it carries.
    pub(super) fn roles(&self) -> impl Iterator<Item = (Option<u32>, Option<u32>)> {
        let producers = if self.publishes() { self.producers } else { 0 };
        let consumers = if self.mode() == Mode::Fill { 0 } else { self.consumers };
        let first_consumer = if self.share_connections { 0 } else { producers };
        (0..producers.max(first_consumer + consumers)).map(move |index| {
            let consumer = index.checked_sub(first_consumer).filter(|&it| it < consumers);
            ((index < producers).then_some(index), consumer)
        })
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let valid = (1..=200).contains(&text.len()) && !text.contains(char::is_control);
    valid.then(|| text.to_owned()).ok_or("expected 1 to 200 bytes of printable text")
}
