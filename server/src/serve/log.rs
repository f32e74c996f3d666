//! The log, on standard error.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tracing::level_filters::LevelFilter;
use tracing::warn;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use crate::settings::{LogFormat, LogLevel};

/// How far the log's reader may fall behind before lines are dropped.
const BACKLOG_LINES: usize = 16_384;

/// The thread that writes the log.
#[derive(Clone)]
pub(super) struct Log {
    writer: Arc<Mutex<Option<WorkerGuard>>>,
    level: reload::Handle<LevelFilter, Registry>,
}

impl Log {
    /// Gives the last lines up to a second to be written. Later ones are lost.
    pub fn finish(&self) {
        // The lock is held meanwhile, so that a second caller waits too.
        *self.writer.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Changes nothing if the present level shows more.
    pub fn show_at_least(&self, level: LogLevel) {
        _ = self.level.modify(|it| *it = filter(level).max(*it));
    }

    pub fn set_level(&self, level: LogLevel) {
        self.level.reload(filter(level)).expect("the log lasts as long as the process");
    }
}

/// Standard error, with a line for those that were dropped.
struct Output {
    dropped: Arc<OnceLock<ErrorCounter>>,
    reported: usize,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stderr().write(bytes)
    }

    /// It is called once no line waits, so there is room for another.
    fn flush(&mut self) -> io::Result<()> {
        let dropped = self.dropped.get().map_or(0, ErrorCounter::dropped_lines);
        if let count @ 1.. = dropped - std::mem::replace(&mut self.reported, dropped) {
            warn!("{count} lines of the log were dropped, because its reader was too slow");
        }
        Ok(())
    }
}

/// Another thread does the writing, so that a pipe nobody reads cannot stall clients.
pub(super) fn start(format: LogFormat, level: LogLevel) -> Log {
    let dropped = Arc::new(OnceLock::new());
    let output = Output { dropped: dropped.clone(), reported: 0 };
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(BACKLOG_LINES).finish(output);
    dropped.get_or_init(|| writer.error_counter());
    let (filter, level) = reload::Layer::new(filter(level));
    let (log, lines) =
        (Registry::default().with(filter), fmt::layer().with_writer(writer).with_target(false));
    match format {
        LogFormat::Text => log.with(lines).init(),
        LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
    }
    Log { writer: Arc::new(Some(guard).into()), level }
}

fn filter(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
    }
}
