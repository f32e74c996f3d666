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
mod clock;
mod declared;
pub(crate) mod delayed;
mod exchanges;
mod job;
mod put_back;
mod reader;
mod source;
mod stream;
mod target;
mod transfer;

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::slice;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::client::{Connection, Interrupt, Remote};
use crate::ctl::{Api, route};
pub(crate) use args::Args;
use capacity::{Capacity, Limits};
pub(crate) use clock::Clock;
use declared::Declared;
use delayed::DelayedQueue;
pub(crate) use exchanges::prefix_for;
pub(crate) use job::{Job, Moved};
pub(crate) use reader::{Revise, SourceQueue};
pub(crate) use source::Source;
pub(crate) use stream::{OFFSET, StreamCopy, find_ends};
pub(crate) use target::Target;
pub(crate) use transfer::Interrupted;

const PRODUCT: &str = "leveret shovel";
/// With this capability, what the client leaves unacked does not count towards a delivery limit,
/// what it publishes to a full queue is refused, and messages keep their exchange's name.
pub(crate) const EXTENSION: &str = "leveret.shovel";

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

    let from_api = open_source_api(&from, args)?;
    let clock =
        from_api.as_ref().map(Clock::of).transpose().context("--from-api")?.unwrap_or_default();
    let (target, depths) = open_target(&to, &destinations, args).context("the target")?;
    let interrupt = Interrupt::catch()?;
    let (source, backlog) = open_source(&from, args, &depths, clock).context("the source")?;
    let progress = progress_bar(backlog);
    let (timeout, prefetch, follows) = (args.timeout, args.prefetch, args.follow);
    let job =
        Job { from: &from, timeout, prefetch, follows, interrupt: &interrupt, progress: &progress };
    let Moved { queues, mut result, .. } = job.run(source, target);
    progress.finish_and_clear();
    for (queue, count) in &queues {
        if let (Some(api), Some(_)) = (&from_api, delayed::exchange_of(&queue.name)) {
            let copies = DelayedQueue { api, vhost: from.vhost(), name: &queue.name };
            let name = &queue.name;
            let removed = copies.remove_copies(*count).with_context(|| format!("{name:?}"));
            result = match (result, removed) {
                (Err(error), Err(also)) => Err(anyhow!("{error:#}; and {also:#}")),
                (result, removed) => result.and(removed),
            };
        }
    }
    result.and(print(args, &queues))
}

fn open_api(url: &str, broker: &Remote) -> Result<Api> {
    let (user, password) = broker.login().context("the broker's URL needs a password for this")?;
    let mut api = Api::new(url, broker.authorities())?;
    api.log_in(user, password);
    Ok(api)
}

/// For the delayed messages of LavinMQ.
fn open_source_api(broker: &Remote, args: &Args) -> Result<Option<Api>> {
    let Some(queue) = args.queues.iter().find(|it| delayed::exchange_of(it).is_some()) else {
        return Ok(None);
    };
    ensure!(
        args.to_queue.is_none(),
        "{queue:?} holds delayed messages, which would arrive early in a queue; without --to-queue \
         they go to their exchange"
    );
    let url = args.from_api.as_ref().with_context(|| {
        format!("LavinMQ keeps a copy of what is taken from {queue:?}; give --from-api URL, to remove those")
    })?;
    open_api(url, broker).map(Some).context("--from-api")
}

/// Also returns how many messages each of the queues has.
fn open_target(broker: &Remote, queues: &[String], args: &Args) -> Result<(Target, Vec<u64>)> {
    let api =
        args.to_api.as_ref().map(|url| open_api(url, broker)).transpose().context("--to-api")?;
    let mut connection = broker.connect(args.timeout)?;
    ensure!(
        connection.has_extension || api.is_some() || args.assume_no_policy,
        "a policy there could limit a queue's length and drop messages, which AMQP does not show; \
         give --to-api URL, or --assume-no-policy"
    );
    let is_queue = |name: &str| delayed::exchange_of(name).is_none();
    let real: Vec<_> = queues.iter().filter(|it| is_queue(it)).cloned().collect();
    let depths = connection.depths(&real);
    let mut depths =
        depths.context("each queue must exist; import the definitions first")?.into_iter();
    let depths = queues.iter().map(|it| is_queue(it).then(|| depths.next()).flatten().unwrap_or(0));
    let depths = depths.collect();
    for exchange in queues.iter().filter_map(|it| delayed::exchange_of(it)) {
        delayed::check_exchange(&mut connection, exchange)?;
    }
    let target = Target::new(connection, queues, "", |connection: &mut Connection, queue| {
        Ok(match &api {
            _ if connection.has_extension || !is_queue(queue) => None,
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
    clock: Clock,
) -> Result<(Source, Option<u64>)> {
    let mut connection = broker.connect(args.timeout)?;
    let depths = connection.depths(&args.queues)?;
    let (mut queues, mut backlog) = (Vec::new(), 0);
    for ((name, depth), &at_target) in args.queues.iter().zip(depths).zip(target_depths) {
        let start = args.offset_of(name);
        let queue = if delayed::exchange_of(name).is_some() {
            Some(delayed::source_queue(name, clock))
        } else {
            // Only RabbitMQ and Leveret tell a queue's type, and only to a user who may configure it.
            let declared = Declared::find(&mut connection, name)?;
            let may_auto_delete = declared.auto_delete != Some(false);
            (!declared.is_stream() && start.is_none()).then(|| {
                SourceQueue::queue(
                    name,
                    may_auto_delete,
                    declared.is_known_as_classic(),
                    &connection,
                )
            })
        };
        if let Some(queue) = queue {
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
        let find_end = || find_ends(broker, slice::from_ref(name), args.timeout).map(|it| it[0]);
        let copy = StreamCopy::new(start.unwrap_or(0), (!args.follow).then(find_end).transpose()?);
        let left = copy.left();
        queues.push((SourceQueue::stream(name, copy), left.filter(|&left| left == 0)));
        backlog += left.unwrap_or(0).min(depth);
    }
    Ok((Source::start(connection, queues, args.prefetch)?, (!args.follow).then_some(backlog)))
}

pub(crate) fn progress_bar(backlog: Option<u64>) -> ProgressBar {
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
