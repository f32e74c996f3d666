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
mod stream;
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
use stream::StreamCopy;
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
    let mut with_offset = BTreeSet::new();
    for (stream, _) in &args.offsets {
        ensure!(named.contains(stream), "--offset names {stream:?}, which is no --queue");
        ensure!(with_offset.insert(stream), "--offset is given twice for {stream:?}");
    }
    let destinations: Vec<_> =
        args.queues.iter().map(|it| args.to_queue.as_ref().unwrap_or(it).clone()).collect();
    ensure!(
        !from.is_same_as(&to) || !destinations.iter().any(|it| named.contains(it)),
        "that would move a queue into itself; give another --to, or --to-queue"
    );

    let (target, depths) = open_target(&to, &destinations, args).context("the target")?;
    let interrupt = Interrupt::catch()?;
    let (mut source, backlog) = open_source(&from, args, &depths).context("the source")?;
    let progress = progress_bar(backlog);
    let outcome = Transfer::new(&mut source, target, Vec::new())?.run(&TransferOptions {
        timeout: args.timeout,
        follows: args.follow,
        waits_while_blocked: true,
        check: |_| Ok(()),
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

/// Also returns how many messages each of the queues has.
fn open_target(broker: &Remote, queues: &[String], args: &Args) -> Result<(Target, Vec<u64>)> {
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
    let depths =
        connection.depths(queues).context("each queue must exist; import the definitions first")?;
    let target = Target::new(connection, queues, |connection: &mut Connection, queue| {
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
    })?;
    Ok((target, depths))
}

/// Also returns how many messages there are to move, unless it follows.
fn open_source(
    broker: &Remote,
    args: &Args,
    target_depths: &[u64],
) -> Result<(Source, Option<u64>)> {
    let mut connection = broker.connect(args.timeout)?;
    let depths = connection.depths(&args.queues)?;
    let (mut queues, mut backlog) = (Vec::new(), 0);
    for ((name, depth), &at_target) in args.queues.iter().zip(depths).zip(target_depths) {
        let (declared, start) = (Declared::find(&mut connection, name)?, args.offset_of(name));
        // Only RabbitMQ and Leveret tell a queue's type, and only to a user who may configure it.
        if !declared.is_stream() && start.is_none() {
            let queue = SourceQueue::queue(name, &declared, &connection);
            queues.push((queue, (!args.follow).then_some(depth)));
            backlog += depth;
            continue;
        }
        ensure!(
            start.is_some() || at_target == 0,
            "{name:?} is a stream, and the target has {at_target} messages already, which may be \
             copies from an earlier run; give the --offset that it printed, or --offset {:?} to \
             copy all",
            format!("{name}=0")
        );
        let find_end = || stream::find_end(broker.connect(args.timeout)?, name, args.timeout);
        let copy = StreamCopy::new(start.unwrap_or(0), (!args.follow).then(find_end).transpose()?);
        let left = copy.left();
        queues.push((SourceQueue::stream(name, copy), left.filter(|&left| left == 0)));
        backlog += left.unwrap_or(0).min(depth);
    }
    Ok((Source::start(connection, queues, args.prefetch)?, (!args.follow).then_some(backlog)))
}

fn progress_bar(backlog: Option<u64>) -> ProgressBar {
    let (bar, template) = match backlog {
        Some(count) => (ProgressBar::new(count), "{wide_bar} {human_pos}/{human_len}, {eta} left"),
        None => (ProgressBar::no_length(), "{human_pos} moved"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template"))
}

fn print(args: &Args, moved: &[(SourceQueue, u64)]) -> Result<()> {
    let mut out = stdout().lock();
    if args.json {
        let queues = moved.iter().map(|(queue, count)| {
            let mut row = json!({ "name": queue.name, "moved": count });
            if let Some(stream) = &queue.stream {
                row["next_offset"] = stream.next_offset().into();
            }
            row
        });
        return Ok(writeln!(out, "{}", json!({ "version": 1, "queues": Vec::from_iter(queues) }))?);
    }
    writeln!(out, "{:>12}  queue", "moved")?;
    for (queue, count) in moved {
        writeln!(out, "{count:>12}  {}", queue.name.escape_debug())?;
    }
    for (queue, count) in moved {
        if let Some(stream) = &queue.stream {
            eprintln!("{}", stream.describe(&queue.name, *count));
        }
    }
    Ok(())
}
