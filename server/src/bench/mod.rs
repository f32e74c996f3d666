//! `leveret bench`: a load generator for any AMQP 0-9-1 broker.
//!
//! One thread drives every connection, so the generator takes one core at most and counts what is
//! in flight without a lock. It checks every message, and prints a rate only if all were right.

mod args;
mod assignment;
mod body;
mod checker;
mod client;
mod consumer;
mod load;
mod producer;
mod report;
mod routing;
mod schedule;
mod sequence_set;
mod topology;

use std::io::{Write, stdout};

use anyhow::{Context, Result};

use crate::client::{Interrupt, Remote};
pub use args::Args;
use args::Mode;
use load::Load;
use topology::Topology;

/// Runs the workload that `args` describe, and prints its report.
pub fn run(args: &Args) -> Result<()> {
    args.check()?;
    let remote = Remote::new(&args.url, "LEVERET_PASSWORD", "leveret bench").context("--url")?;
    let connect = || remote.connect(args.timeout);
    let interrupt = Interrupt::catch()?;
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;

    let mut topology = Topology::new(args);
    let measured =
        connect().and_then(|connection| topology.declare(connection, args)).and_then(|waiting| {
            let report = Load::new(args, &topology, waiting, connect)?.run(&interrupt)?;
            if args.mode() != Mode::Fill && !args.is_stream() {
                topology.check_empty(connect()?)?;
            }
            Ok(report)
        });
    let keep = match args.mode() {
        Mode::Flow => false,
        Mode::Fill => measured.is_ok(),
        Mode::Drain => measured.is_err(),
        Mode::Replay => true,
    };
    let deleted = if keep { Ok(()) } else { topology.delete(connect) };
    if let (Err(_), Err(error)) = (&measured, &deleted) {
        eprintln!("warning: {error:#}");
    }
    let report = measured?;
    deleted?;

    let text = if args.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(stdout(), "{text}").context("cannot print the report")?;
    if let Some(warning) = report.warning(args.rate) {
        eprintln!("warning: {warning}");
    }
    Ok(())
}
