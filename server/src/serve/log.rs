//! The log, on standard error.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::settings::{LogFormat, LogLevel};

/// How far the log's reader may fall behind before lines are dropped.
const BACKLOG_LINES: usize = 16_384;

/// The thread that writes the log.
#[derive(Clone)]
pub(super) struct Log(Arc<Mutex<Option<WorkerGuard>>>);

impl Log {
    /// Gives the last lines up to a second to be written. Later ones are lost.
    pub fn finish(&self) {
        // The lock is held meanwhile, so that a second caller waits too.
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Another thread does the writing, so that a pipe nobody reads cannot stall clients.
pub(super) fn start(format: LogFormat, level: LogLevel) -> Log {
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
    Log(Arc::new(Some(guard).into()))
}
