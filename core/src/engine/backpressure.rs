//! Whether there is memory and disk for one more message.

use super::page_out::PageOut;
use crate::host::Shortage;
use crate::log::Log;
use crate::queue::Memory;
use crate::store::DiskPressure;

/// Why a message cannot be taken in now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PublishBlock {
    Memory,
    Disk(DiskPressure),
}

#[inline(always)]
pub(super) fn publish_block(
    memory: &Memory,
    log: &Log,
    page_out: &PageOut,
    size_bytes: usize,
    has_waited: bool,
) -> Option<PublishBlock> {
    // The margin keeps a publisher from being blocked again by its very next message.
    let room_bytes = memory.limit_bytes - if has_waited { memory.limit_bytes / 8 } else { 0 };
    let disk = log.store().and_then(|store| store.pressure(size_bytes));
    let is_alarm = matches!(disk, Some(DiskPressure::Full | DiskPressure::Slow));
    if !is_alarm && memory.used_bytes() + size_bytes > room_bytes {
        return Some(PublishBlock::Memory);
    }
    disk.or_else(|| page_out.is_behind(memory).then_some(DiskPressure::Behind))
        .map(PublishBlock::Disk)
}

impl PublishBlock {
    /// What to tell clients. A disk that is catching up is not worth telling, nor is memory that
    /// paging out may yet free.
    pub fn shortage(self, may_page_out: bool) -> Option<Shortage> {
        match self {
            Self::Memory if !may_page_out => Some(Shortage::Memory),
            Self::Disk(DiskPressure::Full) => Some(Shortage::Disk),
            Self::Disk(DiskPressure::Slow) => Some(Shortage::SlowDisk),
            _ => None,
        }
    }
}
