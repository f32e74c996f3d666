//! `leveret shovel`: moves messages from one AMQP 0-9-1 broker to another.
//!
//! A message is acknowledged at the source only after the target has confirmed it. So whatever
//! fails, it is in one broker at least.

mod source;
mod target;
mod transfer;

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde_json::json;

use crate::client::{Interrupt, Remote, seconds};
use source::Source;
use target::Target;
use transfer::Transfer;

const PRODUCT: &str = "leveret shovel";

// Not `Debug` by derivation, because the URLs may hold passwords.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The broker that has the messages, such as amqp://USER@old:5672/VHOST. The password may be in
    /// the URL, in LEVERET_FROM_PASSWORD, or typed at a prompt
    #[arg(long, value_name = "URL")]
    from: String,

    /// The broker that gets them; its password may be in LEVERET_TO_PASSWORD. For TLS:
    /// amqps://USER@new/VHOST?cacertfile=ca.pem
    #[arg(long, value_name = "URL")]
    to: String,

    /// A queue to move, which must exist at both ends; may be repeated
    #[arg(long = "queue", value_name = "NAME", required = true, num_args = 1.., value_parser = name)]
    queues: Vec<String>,

    /// Put all the messages in this queue, instead of each in the queue of the same name
    #[arg(long, value_name = "NAME", value_parser = name)]
    to_queue: Option<String>,

    /// Go on moving new messages until Ctrl-C, instead of ending with the backlog
    #[arg(long)]
    follow: bool,

    /// The most messages of each queue that are on their way, and so the most that a failure can
    /// leave in both brokers
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    prefetch: u16,

    /// Give up when a broker owes an answer or a message for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    timeout: Duration,

    /// Print the counts as one line of JSON
    #[arg(long)]
    json: bool,
}

impl std::fmt::Debug for Args {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Args").field("queues", &self.queues).finish_non_exhaustive()
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let valid = (1..=u8::MAX.into()).contains(&text.len());
    valid.then(|| text.to_owned()).ok_or("a queue's name has 1 to 255 bytes")
}

/// Moves the messages, and prints how many it moved, even if it then fails.
pub(crate) fn run(args: &Args) -> Result<()> {
    let from = Remote::new(&args.from, "LEVERET_FROM_PASSWORD", PRODUCT).context("--from")?;
    let to = Remote::new(&args.to, "LEVERET_TO_PASSWORD", PRODUCT).context("--to")?;
    let mut named = BTreeSet::new();
    for queue in &args.queues {
        ensure!(named.insert(queue), "--queue {queue:?} is given twice");
    }
    let destinations: Vec<_> =
        args.queues.iter().map(|it| args.to_queue.as_ref().unwrap_or(it).clone()).collect();
    ensure!(
        !from.is_same_as(&to) || !destinations.iter().any(|it| named.contains(it)),
        "that would move a queue into itself; give another --to, or --to-queue"
    );

    let target = to.connect(args.timeout).and_then(|link| Target::new(link, destinations));
    let target = target.context("the target")?;
    let source = from.connect(args.timeout).and_then(|link| Source::new(link, args));
    let (moved, outcome) =
        Transfer::new(source.context("the source")?, target)?.run(args, &Interrupt::catch()?);
    outcome.and(print(args, &moved))
}

fn print(args: &Args, moved: &[u64]) -> Result<()> {
    let mut out = stdout().lock();
    let rows = args.queues.iter().zip(moved);
    if args.json {
        let queues: Vec<_> = rows.map(|(name, n)| json!({ "name": name, "moved": n })).collect();
        return Ok(writeln!(out, "{}", json!({ "version": 1, "queues": queues }))?);
    }
    writeln!(out, "{:>12}  queue", "moved")?;
    for (name, count) in rows {
        writeln!(out, "{count:>12}  {}", name.escape_debug())?;
    }
    Ok(())
}
