//! Serving as a process of its own: flags, the log, signals and the limit on open files.

use std::{io, thread};

use anyhow::Context;
use bytesize::ByteSize;
use leveret_core::Config;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
use tracing::{info, warn};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::host::{Endpoint, Host, Stopper};

const AMQP_PORT: u16 = 5672;
const LARGEST_MESSAGE_LIMIT: ByteSize = ByteSize::gib(1);
/// Descriptors that clients cannot have, so that the broker can still open its own files.
const RESERVED_DESCRIPTORS: u64 = 256;
/// How far the log's reader may fall behind before lines are dropped.
const LOG_BACKLOG_LINES: usize = 16_384;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to accept clients; may be repeated. Port 0 picks a free port and logs it
    /// [default: 127.0.0.1:5672 and [::1]:5672]
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Vec<Endpoint>,

    /// Keep everything in memory, durable queues and persistent messages included
    #[arg(long)]
    in_memory: bool,

    /// The largest message body, such as 65536, 500kB or 16MiB; at most 1GiB [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_message_size)]
    max_message_size: Option<usize>,
}

fn parse_message_size(text: &str) -> Result<usize, String> {
    match text.trim().parse::<ByteSize>() {
        Ok(size) if (ByteSize(1)..=LARGEST_MESSAGE_LIMIT).contains(&size) => Ok(size.0 as usize),
        Ok(_) => Err(format!("the size must be from 1 byte to {LARGEST_MESSAGE_LIMIT}")),
        Err(_) => Err("give a size such as 65536, 500kB or 16MiB".into()),
    }
}

/// Serves until SIGTERM or SIGINT.
pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut config = Config::default();
    if let Some(max_message_bytes) = args.max_message_size {
        config.max_message_bytes = max_message_bytes;
    }
    let max_connections = raise_connection_limit()?;

    let default = args.listen.is_empty().then(|| Endpoint::loopback(AMQP_PORT));
    let mut listeners = Vec::new();
    for endpoint in args.listen.iter().chain(&default) {
        listeners.extend(endpoint.bind()?);
    }

    let _flush_on_exit = start_log();
    info!("Leveret {}, for up to {max_connections} connections", env!("CARGO_PKG_VERSION"));
    if !args.in_memory {
        warn!("this version has no storage: a restart loses even durable queues");
    }
    for listener in &listeners {
        info!("listening on {}", listener.address);
    }
    let host = Host::new(config, listeners, max_connections).context("cannot start")?;
    stop_on_signals(host.stopper()).context("cannot handle signals")?;
    info!("Server startup complete");
    host.run().context("cannot poll the sockets")?;
    info!("stopped");
    Ok(())
}

/// Raises the limit on open files as far as is allowed, and returns the clients' share of it.
fn raise_connection_limit() -> anyhow::Result<usize> {
    let limit =
        rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let share = limit - RESERVED_DESCRIPTORS.min(limit / 4);
    Ok(share.try_into().unwrap_or(usize::MAX))
}

/// Logs to standard error from another thread, so that a pipe nobody reads cannot stall clients.
fn start_log() -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(LOG_BACKLOG_LINES).finish(io::stderr());
    tracing_subscriber::fmt().with_writer(writer).with_target(false).init();
    guard
}

fn stop_on_signals(stopper: Stopper) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in &mut signals {
            info!("{}: closing connections", signal_name(signal).unwrap_or("signal"));
            stopper.stop().expect("the loop's waker is open for as long as a stopper is");
        }
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::parse_message_size;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("65536", 65_536),
            ("500kB", 500_000),
            ("16MiB", 16 << 20),
            (" 16 mib\r", 16 << 20),
            ("16Mi", 16 << 20),
            ("1.5M", 1_500_000),
            ("1GiB", 1 << 30),
        ] {
            assert_eq!(parse_message_size(text), Ok(bytes), "{text:?}");
        }
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for text in ["", "0", "-1", "lots", "16 parsecs", "1025MiB", "99999999999999999999999EiB"] {
            assert!(parse_message_size(text).is_err(), "{text:?}");
        }
    }
}
