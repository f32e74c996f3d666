//! Ctrl-C for a command of many requests, which stops between two and says how far it has come.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::text::printable;

const SIGNALS: [i32; 2] = [SIGINT, SIGTERM];
/// How long the request under way may still take. A second signal ends the wait.
const GRACE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub(super) struct Interruption {
    /// 0 until one comes. Its handler sets it, so it is known before the end of input that it has caused.
    signal: Arc<AtomicUsize>,
    report: Arc<Mutex<String>>,
}

impl Interruption {
    pub fn catch() -> io::Result<Self> {
        let interruption = Self::default();
        for signal in SIGNALS {
            flag::register_usize(signal, interruption.signal.clone(), signal as usize)?;
        }
        let (mut signals, shared) = (Signals::new(SIGNALS)?, interruption.clone());
        thread::spawn(move || {
            signals.forever().next();
            let deadline = Instant::now() + GRACE;
            while Instant::now() < deadline && signals.pending().next().is_none() {
                thread::sleep(POLL_INTERVAL);
            }
            shared.end_if_raised();
        });
        Ok(interruption)
    }

    pub fn is_raised(&self) -> bool {
        self.signal.load(Ordering::Relaxed) != 0
    }

    /// What to say if the process ends before the next call.
    pub fn set_report(&self, report: String) {
        *self.report() = report;
    }

    /// It ends by the signal, so that a shell's loop stops too.
    pub fn end_if_raised(&self) {
        let signal @ 1.. = self.signal.load(Ordering::Relaxed) as i32 else { return };
        let report = self.report();
        if !report.is_empty() {
            eprintln!("interrupted: {}", printable(&report));
        }
        _ = emulate_default_handler(signal);
        process::exit(128 + signal);
    }

    fn report(&self) -> MutexGuard<'_, String> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
