//! `leveret shovel`: moves messages from one AMQP 0-9-1 broker to another.
//!
//! A message is acknowledged at the source only after the target has confirmed it. So whatever
//! fails, it is in one broker at least.
//!
//! A queue's own rules could still drop it. Leveret suspends the two that would, for a client that
//! asks for [`EXTENSION`]. With other brokers, `put_back` keeps clear of the source's delivery limit
//! and `capacity` of the target's length limit.

mod accepted;
mod args;
mod capacity;
mod declared;
mod exchanges;
mod put_back;
mod reader;
mod source;
mod target;
mod transfer;

use std::collections::BTreeSet;
use std::io::{Write, stdout};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::client::{Connection, Interrupt, Remote};
use crate::ctl::{Api, route};
pub(crate) use args::Args;
use capacity::{Capacity, Limits};
use declared::Declared;
use put_back::PutBack;
use reader::SourceQueue;
use source::Source;
use target::Target;
use transfer::{Transfer, TransferOptions};

const PRODUCT: &str = "leveret shovel";
/// With this capability, what the client leaves unacked does not count towards a delivery limit,
/// what it publishes to a full queue is refused, and messages keep their exchange's name.
const EXTENSION: &str = "leveret.shovel";

/// Moves the messages, and prints how many it moved, even if it then fails.
pub(crate) fn run(args: &Args) -> Result<()> {
    let from = Remote::new(&args.from, "LEVERET_FROM_PASSWORD", PRODUCT).context("--from")?;
    let to = Remote::new(&args.to, "LEVERET_TO_PASSWORD", PRODUCT).context("--to")?;
    let (from, to) = (from.with_extension(EXTENSION), to.with_extension(EXTENSION));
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

    let target = open_target(&to, &destinations, args).context("the target")?;
    let interrupt = Interrupt::catch()?;
    let (mut source, backlog) = open_source(&from, args).context("the source")?;
    let progress = progress_bar(backlog);
    let outcome = Transfer::new(&mut source, target, Vec::new())?.run(&TransferOptions {
        timeout: args.timeout,
        follows: args.follow,
        waits_while_blocked: true,
        interrupt: Some(&interrupt),
        progress: &progress,
    });
    progress.finish_and_clear();
    let moved = source.moved();
    let result = match outcome {
        Ok(outcome) => {
            let put_back = PutBack { broker: &from, args, interrupt: &interrupt };
            match (outcome.result, put_back.run(source, outcome.unmoved).context("the source")) {
                (Ok(()), closed) => closed,
                (Err(error), Ok(())) => Err(error.context("the rest is still at the source")),
                (Err(error), Err(also)) => Err(anyhow!("{error:#}; and then {also:#}")),
            }
        }
        Err(error) => {
            // If the source is only slow, the last acks still prevent duplicates.
            _ = source.close();
            Err(error)
        }
    };
    result.and(print(args, &moved))
}

fn open_target(broker: &Remote, queues: &[String], args: &Args) -> Result<Target> {
    let api = args.to_api.as_ref().map(|url| {
        let (user, password) = broker.login().context("--to-api needs a password in --to")?;
        let mut api = Api::new(url, broker.authorities())?;
        api.log_in(user, password);
        anyhow::Ok(api)
    });
    let api = api.transpose()?;
    let mut connection = broker.connect(args.timeout)?;
    ensure!(
        connection.has_extension || api.is_some() || args.assume_no_policy,
        "a policy there could limit a queue's length and drop messages, which AMQP does not show; \
         give --to-api URL, or --assume-no-policy"
    );
    connection.depths(queues).context("each queue must exist; import the definitions first")?;
    Target::new(connection, queues, |connection: &mut Connection, queue| {
        Ok(match &api {
            _ if connection.has_extension => None,
            Some(api) => {
                // RabbitMQ's statistics, and the policy in them, are some seconds old.
                let route = route(&["queues", broker.vhost(), queue]).with("disable_stats", true);
                let listed = api.get(route);
                Capacity::new(Limits::listed(&listed.context("--to-api")?))
            }
            None => Capacity::new(Limits::declared(&Declared::find(connection, queue)?)),
        })
    })
}

/// Also returns how many messages there are to move, unless it follows.
fn open_source(broker: &Remote, args: &Args) -> Result<(Source, Option<u64>)> {
    let mut connection = broker.connect(args.timeout)?;
    let depths = connection.depths(&args.queues)?;
    let mut queues = Vec::new();
    for (name, &depth) in args.queues.iter().zip(&depths) {
        queues
            .push((SourceQueue::examine(&mut connection, name)?, (!args.follow).then_some(depth)));
    }
    let backlog = (!args.follow).then(|| depths.iter().sum());
    Ok((Source::start(connection, queues, args.prefetch)?, backlog))
}

fn progress_bar(backlog: Option<u64>) -> ProgressBar {
    let (bar, template) = match backlog {
        Some(count) => (ProgressBar::new(count), "{wide_bar} {human_pos}/{human_len}, {eta} left"),
        None => (ProgressBar::no_length(), "{human_pos} moved"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template"))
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
