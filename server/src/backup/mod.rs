//! The format of a backup, which `docs/backup.md` describes: a tar archive of a data directory,
//! between a description and a list of checksums.

#[cfg(feature = "cli")]
mod read;
mod write;

use serde::{Deserialize, Serialize};

#[cfg(feature = "cli")]
pub(crate) use self::read::{Unreadable, read};
pub(crate) use self::write::Backup;

/// Format 2 has added the keys of links.
const FORMAT: u32 = 2;
const DESCRIPTION: &str = "leveret-backup.json";
/// A line for each entry before it, with its CRC-32 and its name.
const CHECKSUMS: &str = "checksums";
const BLOCK_BYTES: usize = 512;
const END: [u8; 2 * BLOCK_BYTES] = [0; _];
/// How much is copied at a time.
const CHUNK_BYTES: usize = 256 * 1024;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    format: u32,
    /// Of the broker.
    pub version: String,
    /// Seconds since the Unix epoch.
    pub created_at: u64,
}

fn header(name: &str, size_bytes: u64, created_at: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_path(name).expect("the names are short and relative");
    header.set_size(size_bytes);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(created_at);
    header.set_cksum();
    header
}

/// The zeros that fill the last block of an entry.
fn padding(size_bytes: u64) -> &'static [u8] {
    &END[..(size_bytes.wrapping_neg() % BLOCK_BYTES as u64) as usize]
}

fn checksum_line(name: &str, checksum: u32) -> String {
    format!("{checksum:08x} {name}\n")
}
