//! Ending the process after a second signal, whether or not the disk answers.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{process, thread};

use tracing::{error, warn};

use super::log::Log;
use crate::host_stats::HostStats;

/// A disk request that has taken this long is not waited for.
const MAX_DISK_REQUEST: Duration = Duration::from_secs(2);
/// Nor is a stop that has, whatever it is doing.
const MAX_STOP: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct ForcedExit {
    pub host_stats: Arc<HostStats>,
    pub log: Log,
}

impl ForcedExit {
    /// With a healthy disk, the main thread ends the process while this waits.
    pub fn wait_and_exit(&self, is_recorded: impl Fn() -> bool) -> ! {
        let start = Instant::now();
        let cause = loop {
            // Even a disk that has hung for long leaves the loop a moment to hang up on clients.
            thread::sleep(CHECK_INTERVAL);
            let waited = self.host_stats.longest_disk_request();
            if waited >= MAX_DISK_REQUEST {
                break format!("the disk has not answered for {} seconds", waited.as_secs());
            } else if start.elapsed() >= MAX_STOP {
                break format!("stopping took more than {} seconds", MAX_STOP.as_secs());
            }
        };
        let is_recorded = is_recorded();
        if is_recorded {
            warn!("stopped with all stored, but without tidying up: {cause}");
        } else {
            error!(
                "stopped without recording it: {cause}; the next start recovers as after a crash"
            );
        }
        self.log.finish();
        process::exit(i32::from(!is_recorded))
    }
}
