//! Once it has caught up, each member's real files are those that the broker wrote.

use std::collections::BTreeMap;

use leveret_cluster::StoredFile;
use leveret_core::{FileKind, FileName};
use leveret_sim_kit::disk::Disk;
use leveret_sim_kit::{Verdict, require};

const CHECKER: &str = "replicas";

/// The files on a disk are exactly those that its node says it has applied.
pub(crate) fn check_files(node: &str, applied: &[StoredFile], disk: &Disk) -> Verdict {
    let promise = "A member's files become those of the log";
    let real = disk.files().filter(|it| it.0.kind() != FileKind::Log);
    let mut real: BTreeMap<_, _> = real.collect();
    for StoredFile { name, len, checksum, .. } in applied {
        let file = real.remove(name);
        let real_len = file.map(|it| it.len() as u64);
        require!(
            real_len == Some(*len),
            promise,
            "{name} of {node} has {real_len:?} bytes of {len}"
        );
        let is_intact = file.is_some_and(|it| {
            !it.is_corrupt() && crc32fast::hash(it.written(0..usize::MAX)) == *checksum
        });
        require!(is_intact, promise, "{name} of {node} has other bytes");
    }
    let stray = real.keys().next().map(FileName::to_string).unwrap_or_default();
    require!(stray.is_empty(), promise, "{node} also keeps {stray}");
    Ok(())
}

pub(crate) fn check_written<'a>(
    node: &str,
    disk: &'a Disk,
    written: impl Iterator<Item = (FileName, &'a [u8])>,
) -> Verdict {
    let real = disk.files().filter(|it| it.0.kind() != FileKind::Log);
    require!(
        real.map(|(name, file)| (name, file.written(0..usize::MAX))).eq(written),
        "A member's files become those that the broker wrote",
        "those of {node} differ"
    );
    Ok(())
}
