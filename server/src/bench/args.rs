//! The options that describe a workload.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::body::STAMP_BYTES;
use crate::client::seconds;

const MAX_SIZE_BYTES: i64 = 1 << 30;
const DEFAULT_BACKLOG_MESSAGES: u64 = 50_000;
const DEFAULT_BACKLOG_BYTES: u64 = 16 << 20;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("phase").args(["fill", "drain"]))]
pub struct Args {
    /// The broker, such as amqp://guest:guest@localhost:5672/
    #[arg(long)]
    pub(super) url: String,

    /// Publishing connections
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "drain")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) producers: u32,

    /// Consuming connections
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "fill")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) consumers: u32,

    /// Queues, shared out among the producers and among the consumers
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub(super) queues: u32,

    /// The queues' x-queue-type, such as classic or quorum
    #[arg(long, value_name = "TYPE", conflicts_with = "drain")]
    pub(super) queue_type: Option<String>,

    /// The size of a body, 16 or more
    #[arg(long, value_name = "BYTES", default_value_t = 16, conflicts_with = "drain")]
    #[arg(value_parser = value_parser!(u32).range(STAMP_BYTES as i64..=MAX_SIZE_BYTES))]
    pub(super) size: u32,

    /// How long to publish
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    #[arg(conflicts_with_all = ["messages", "drain"])]
    pub(super) duration: Duration,

    /// Publish this many messages in all; with --drain, the number that must be there
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(super) messages: Option<u64>,

    /// Mark the messages persistent
    #[arg(long, conflicts_with = "drain")]
    pub(super) persistent: bool,

    /// Use publisher confirms, with at most N unconfirmed for each producer
    #[arg(long, value_name = "N", conflicts_with = "drain")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    confirm: Option<u64>,

    /// Acknowledge deliveries, with this prefetch count (0 for no limit) [default: auto-ack]
    #[arg(long, value_name = "N", conflicts_with = "fill")]
    pub(super) prefetch: Option<u16>,

    /// Send one ack for every N deliveries
    #[arg(long, value_name = "N", default_value_t = 1, requires = "prefetch")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) ack_every: u16,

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
}

impl Args {
    pub(super) fn check(&self) -> Result<()> {
        let (every, prefetch) = (self.ack_every, self.prefetch.unwrap_or(0));
        ensure!(
            prefetch == 0 || every <= prefetch,
            "--ack-every {every} is more than --prefetch {prefetch}, so no ack would ever be due"
        );
        Ok(())
    }

    pub(super) fn mode(&self) -> Mode {
        match (&self.fill, &self.drain) {
            (Some(_), _) => Mode::Fill,
            (_, Some(_)) => Mode::Drain,
            _ => Mode::Flow,
        }
    }

    pub(super) fn backlog(&self) -> u64 {
        let by_size = DEFAULT_BACKLOG_BYTES / u64::from(self.size);
        self.backlog.unwrap_or(by_size.clamp(2, DEFAULT_BACKLOG_MESSAGES))
    }

    /// A fill always has confirms: nothing else tells it that a message is in its queue.
    pub(super) fn confirm_window(&self) -> Option<u64> {
        self.confirm.or(self.fill.is_some().then_some(u64::MAX))
    }

    /// The queues of producer or consumer `index` out of `count`, each with this client's rank
    /// among those that share it. Every client gets a queue, and every queue a client.
    pub(super) fn share(&self, index: u32, count: u32) -> impl Iterator<Item = (u32, u32)> + use<> {
        let queues = self.queues;
        (index..count.max(queues)).step_by(count as usize).map(move |n| (n % queues, n / queues))
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let valid = (1..=200).contains(&text.len()) && !text.contains(char::is_control);
    valid.then(|| text.to_owned()).ok_or("expected 1 to 200 bytes of printable text")
}
