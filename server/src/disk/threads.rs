//! What the disk threads of a single node and of a cluster's member have in common.

use std::thread::JoinHandle;
use std::time::Instant;

use leveret_core::{DiskReply, DiskRequest};

use super::files::Files;
use crate::host_stats::HostStats;

/// Dropping this waits for them.
pub(super) struct Threads(pub Vec<JoinHandle<()>>);

impl Drop for Threads {
    fn drop(&mut self) {
        // A thread that panicked has said so itself.
        self.0.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// Carries out a request, and lets others see how long that takes.
pub(super) fn carry_out(
    files: &mut Files,
    request: DiskRequest,
    host_stats: Option<&HostStats>,
) -> DiskReply {
    let Some(host_stats) = host_stats else { return files.carry_out(request) };
    let sync_start = matches!(request, DiskRequest::Sync(_)).then(Instant::now);
    let reply = host_stats.during_disk_request(|| files.carry_out(request));
    if let Some(start) = sync_start {
        host_stats.note_sync(start.elapsed());
    }
    reply
}
