//! Reading from a medium that may have bad blocks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, pread, retry_on_intr};

/// The unit in which the kernel fails a read.
const BLOCK_BYTES: u64 = 4096;

pub(super) struct Read {
    pub bytes: Bytes,
    /// Some blocks could not be read, and are zeros in `bytes`.
    pub has_bad_blocks: bool,
}

/// Whether the error is how a device or a file system reports damaged data.
fn is_damage(error: Errno) -> bool {
    matches!(error, Errno::IO | Errno::BADMSG | Errno::ILSEQ)
}

/// Reads `len` bytes, or up to the end of the file.
pub(super) fn read_at(file: &File, offset: u64, len: usize) -> io::Result<Read> {
    let mut bytes = Vec::with_capacity(len);
    let mut has_bad_blocks = false;
    while bytes.len() < len {
        let at = offset + bytes.len() as u64;
        match retry_on_intr(|| pread(file, spare_capacity(&mut bytes), at)) {
            Ok(0) => break,
            Ok(_) => {}
            Err(error) if is_damage(error) => {
                let end = file.metadata()?.len().min(offset + len as u64);
                let done = bytes.len();
                bytes.resize(done + end.saturating_sub(at) as usize, 0);
                has_bad_blocks = read_by_block(file, at, &mut bytes[done..])?;
                break;
            }
            Err(error) => return Err(error.into()),
        }
    }
    bytes.truncate(len);
    Ok(Read { bytes: bytes.into_boxed_slice().into(), has_bad_blocks })
}

/// Fills what it can of `rest`, and says whether any block was bad.
fn read_by_block(file: &File, mut offset: u64, mut rest: &mut [u8]) -> io::Result<bool> {
    let mut has_bad_blocks = false;
    while !rest.is_empty() {
        let len = rest.len().min((BLOCK_BYTES - offset % BLOCK_BYTES) as usize);
        let block;
        (block, rest) = rest.split_at_mut(len);
        match file.read_exact_at(block, offset) {
            Err(error) if Errno::from_io_error(&error).is_some_and(is_damage) => {
                block.fill(0);
                has_bad_blocks = true;
            }
            result => result?,
        }
        offset += len as u64;
    }
    Ok(has_bad_blocks)
}

/// Makes the next read come from the medium, as far as the system allows.
pub(super) fn drop_cache(file: &File) {
    // The whole file, since the kernel keeps a large unit of its cache that a range covers in part.
    #[cfg(any(target_os = "linux", target_os = "freebsd"))]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    #[cfg(not(any(target_os = "linux", target_os = "freebsd")))]
    let _ = file;
}
