//! The real binary under `strace`, on a full file system and on a disk that hangs.
//!
//! These need Linux, `strace`, `cc`, and permission to use `unshare --map-root-user --mount`.

mod full_disk;
#[path = "../harness/mod.rs"]
pub mod harness;
mod hung_disk;
mod read_errors;
mod syncs;
