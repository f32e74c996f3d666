//! `leveret bench`: a load generator for any AMQP 0-9-1 broker.
//!
//! One thread drives every connection, so the generator takes one core at most and counts what is
//! in flight without a lock. It checks every message, and prints a rate only if all were right.

mod args;
mod body;
mod consumer;
mod envelope;
mod ledger;
mod link;
mod load;
mod producer;
mod queues;
mod report;
mod sequence_set;
mod url;

use std::io::{Write, stdout};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub use args::Args;
use args::Mode;
use link::Link;
use load::Load;
use queues::Queues;
use report::Report;
use url::Url;

/// Runs the workload that `args` describe, and prints its report.
pub fn run(args: &Args) -> Result<()> {
    args.check()?;
    let url = Url::parse(&args.url).context("--url is not amqp://USER:PASSWORD@HOST:PORT/VHOST")?;
    let connect = || Link::open(&url, args.timeout);
    let interrupted = catch_first_interrupt()?;

    let mut queues = Queues::new(args);
    let measured = connect().and_then(|link| queues.declare(link, args)).and_then(|waiting| {
        Load::new(args, queues.names(), waiting, connect)?.run(args, &interrupted)
    });
    let keep = match args.mode() {
        Mode::Flow => false,
        Mode::Fill => measured.is_ok(),
        Mode::Drain => measured.is_err(),
    };
    let deleted = if keep { Ok(0) } else { queues.delete(connect) };
    if let (Err(_), Err(error)) = (&measured, &deleted) {
        eprintln!("warning: {error:#}");
    }
    let report = measured?;
    let surplus = deleted?;
    ensure!(surplus == 0, "every message had arrived, yet the queues still held {surplus} more");
    print(&report, args.json)
}

/// The first Ctrl-C sets the flag, which leaves time to delete the queues. The second one kills.
fn catch_first_interrupt() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        flag::register(signal, Arc::clone(&interrupted))?;
    }
    Ok(interrupted)
}

fn print(report: &Report, json: bool) -> Result<()> {
    let text = if json { serde_json::to_string(report)? } else { report.to_string() };
    writeln!(stdout(), "{text}").context("cannot print the report")?;
    if report.generator_is_saturated() {
        eprintln!("warning: the generator's core was nearly full, so the broker may be faster");
    }
    Ok(())
}
