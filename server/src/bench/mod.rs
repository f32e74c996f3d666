//! `leveret bench`: a load generator for any AMQP 0-9-1 broker.
//!
//! One thread drives every connection, so the generator takes one core at most and counts what is
//! in flight without a lock. It checks every message, and prints a rate only if all were right.

mod args;
mod body;
mod consumer;
mod envelope;
mod ledger;
mod load;
mod producer;
mod queues;
mod report;
mod sequence_set;

use std::io::{Write, stdout};

use anyhow::{Context, Result, ensure};

use crate::client::{Interrupt, Remote};
pub use args::Args;
use args::Mode;
use load::Load;
use queues::Queues;
use report::Report;

/// Runs the workload that `args` describe, and prints its report.
pub fn run(args: &Args) -> Result<()> {
    args.check()?;
    let remote = Remote::new(&args.url, "LEVERET_PASSWORD", "leveret bench").context("--url")?;
    let connect = || remote.connect(args.timeout);
    let interrupt = Interrupt::catch()?;

    let mut queues = Queues::new(args);
    let measured = connect().and_then(|link| queues.declare(link, args)).and_then(|waiting| {
        Load::new(args, queues.names(), waiting, connect)?.run(args, &interrupt)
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

fn print(report: &Report, json: bool) -> Result<()> {
    let text = if json { serde_json::to_string(report)? } else { report.to_string() };
    writeln!(stdout(), "{text}").context("cannot print the report")?;
    if report.generator_is_saturated() {
        eprintln!("warning: the generator's core was nearly full, so the broker may be faster");
    }
    Ok(())
}
