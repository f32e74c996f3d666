//! The real binary under `strace` and on a full file system.
//!
//! These need Linux, `strace`, and permission to use `unshare --map-root-user --mount`.

mod full_disk;
#[path = "../harness/mod.rs"]
pub mod harness;
mod read_errors;
mod syncs;
