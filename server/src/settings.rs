//! The flags that shape a broker, and the core's configuration that follows from them.

use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;
use leveret_core::{Config, StorageConfig};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

pub(crate) const DEFAULT_DATA_DIR: &str = "./leveret-data";
const LARGEST_MESSAGE_LIMIT: ByteSize = ByteSize::gib(1);
/// Under this, the program itself would be too much of what is resident.
const SMALLEST_MEMORY_LIMIT: ByteSize = ByteSize::mib(32);
/// Resident memory may reach 1.5 times the limit, and the page cache needs room as well.
const DEFAULT_MEMORY_PERCENT: u64 = 40;
/// Pages go to disk before they take more than the memory limit divided by this.
const PAGE_OUT_DIVISOR: usize = 8;

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// Where to store durable queues and backlogs; made if it is missing
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,

    /// Use no disk: a restart loses everything, durable queues and persistent messages included
    #[arg(long, conflicts_with_all = ["data_dir", "disk_free_limit"])]
    in_memory: bool,

    /// The memory for messages and buffers; at least 32MiB. Resident memory stays within 1.5 times
    /// this, and no message may take over half [default: 40% of what the machine or cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_limit)]
    memory_limit: Option<usize>,

    /// Block publishers rather than let free disk space fall below this [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk_free_limit: Option<ByteSize>,

    /// The largest message body, such as 65536, 500kB or 16MiB; at most 1GiB [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_message_size)]
    max_message_size: Option<usize>,
}

impl Settings {
    pub fn data_dir(&self) -> Option<&Path> {
        (!self.in_memory).then_some(&self.data_dir)
    }

    pub fn config(&self) -> anyhow::Result<Config> {
        let mut config = Config::default();
        config.memory_limit_bytes = match self.memory_limit {
            Some(bytes) => bytes,
            None => {
                default_memory_limit().context("cannot size the memory; give --memory-limit")?
            }
        };
        if let Some(max_message_bytes) = self.max_message_size {
            config.max_message_bytes = max_message_bytes;
        }
        if !self.in_memory {
            let storage = config.storage.insert(StorageConfig::default());
            storage.page_out_bytes =
                storage.page_out_bytes.min(config.memory_limit_bytes / PAGE_OUT_DIVISOR);
            if let Some(limit) = self.disk_free_limit {
                storage.free_limit_bytes = limit.0;
            }
        }
        Ok(config)
    }
}

fn default_memory_limit() -> Result<usize, sysinfo::Error> {
    let (mut system, pid) = (System::new()?, Pid::from_u32(std::process::id()));
    system.refresh_memory();
    let nothing_more = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing_more);
    let cgroup = system.process(pid).and_then(|process| process.cgroup_limits());
    let allowed_bytes = cgroup.map_or(system.total_memory(), |limits| limits.total_memory);
    Ok(saturate(ByteSize(allowed_bytes / 100 * DEFAULT_MEMORY_PERCENT).max(SMALLEST_MEMORY_LIMIT)))
}

/// No process can use more, and the core may add to a limit without overflow.
fn saturate(size: ByteSize) -> usize {
    size.0.min(usize::MAX as u64 / 4) as usize
}

fn parse_size(text: &str) -> Result<ByteSize, String> {
    text.trim().parse().map_err(|_| "give a size such as 65536, 500kB or 64MiB".into())
}

fn parse_memory_limit(text: &str) -> Result<usize, String> {
    match parse_size(text)? {
        size if size >= SMALLEST_MEMORY_LIMIT => Ok(saturate(size)),
        size => Err(format!("{size} is too little; give {SMALLEST_MEMORY_LIMIT} or more")),
    }
}

fn parse_message_size(text: &str) -> Result<usize, String> {
    match parse_size(text)? {
        size if (ByteSize(1)..=LARGEST_MESSAGE_LIMIT).contains(&size) => Ok(saturate(size)),
        _ => Err(format!("the size must be from 1 byte to {LARGEST_MESSAGE_LIMIT}")),
    }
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
