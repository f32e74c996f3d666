//! Serving as a process of its own: flags, the log, signals and the limit on open files.

use std::sync::Arc;
use std::{io, thread};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
use tracing::info;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::disk::{self, DataDirectory};
use crate::host::{Endpoint, Halt, Host, Stopper};
use crate::settings::Settings;

const AMQP_PORT: u16 = 5672;
/// Descriptors that clients cannot have, besides those of the disk threads.
const RESERVED_DESCRIPTORS: u64 = 256;
/// How far the log's reader may fall behind before lines are dropped.
const LOG_BACKLOG_LINES: usize = 16_384;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to accept clients; may be repeated. Port 0 picks a free port and logs it
    /// [default: 127.0.0.1:5672 and [::1]:5672]
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Vec<Endpoint>,

    #[command(flatten)]
    settings: Settings,
}

/// Serves until SIGTERM or SIGINT.
pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let config = args.settings.config()?;
    let directory = args.settings.data_dir().map(DataDirectory::create).transpose()?.map(Arc::new);
    let disk_descriptors = if directory.is_some() { disk::MAX_DESCRIPTORS } else { 0 };
    let max_connections = raise_connection_limit(disk_descriptors)?;

    let default = args.listen.is_empty().then(|| Endpoint::loopback(AMQP_PORT));
    let mut listeners = Vec::new();
    for endpoint in args.listen.iter().chain(&default) {
        listeners.extend(endpoint.bind()?);
    }

    let _flush_on_exit = start_log();
    info!(
        "Leveret {}, for up to {max_connections} connections, with a memory limit of {}",
        env!("CARGO_PKG_VERSION"),
        ByteSize(config.memory_limit_bytes as u64)
    );
    match &directory {
        Some(directory) => info!("data directory {directory}"),
        None => info!("running in memory: a restart loses even durable queues"),
    }
    for listener in &listeners {
        info!("listening on {}", listener.address);
    }
    let host = Host::new(config, directory.as_ref(), listeners, max_connections)
        .context("cannot start")?;
    stop_on_signals(host.stopper()).context("cannot handle signals")?;
    host.run().map_err(|halt| match (halt, &directory) {
        (Halt::Core(failure), Some(directory)) => directory.explain(&failure),
        (halt, _) => halt.into(),
    })?;
    info!("stopped");
    Ok(())
}

/// Raises the limit on open files as far as is allowed, and returns the clients' share of it.
fn raise_connection_limit(disk_descriptors: u64) -> anyhow::Result<usize> {
    let limit =
        rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let share = (limit - RESERVED_DESCRIPTORS.min(limit / 4)).saturating_sub(disk_descriptors);
    ensure!(share > 0, "a limit of {limit} open files is too low; raise it with `ulimit -n`");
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
