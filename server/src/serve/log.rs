//! The log, on standard error.

use std::io;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::settings::{LogFormat, LogLevel};

/// How far the log's reader may fall behind before lines are dropped.
const BACKLOG_LINES: usize = 16_384;

/// Another thread does the writing, so that a pipe nobody reads cannot stall clients.
pub(super) fn start(format: LogFormat, level: LogLevel) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(BACKLOG_LINES).finish(io::stderr());
    let level = match level {
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    let log =
        tracing_subscriber::fmt().with_writer(writer).with_target(false).with_max_level(level);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    guard
}
