//! Replays the recording of a real node, which `leveret --record FILE` writes to `FILE.node`.

use std::io::{self, Read};

use leveret_cluster::Action;
use leveret_cluster::recording::Replay;
use leveret_core::recording::{BLOCK_HEAD_BYTES, BlockHead, Format, PREAMBLE_BYTES, Unreadable};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Unreadable(Unreadable),
    #[error("it ends before its first block does")]
    Empty,
    #[error(transparent)]
    Node(#[from] leveret_cluster::recording::ReplayError),
}

fn read_up_to(file: &mut impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(len as u64).read_to_end(&mut bytes).map(|_| bytes)
}

/// A block that the end of the file cuts short is left out, since a crash does that.
fn read_block(file: &mut impl Read) -> Result<Option<Vec<u8>>, ReplayError> {
    let Ok(head) = read_up_to(file, BLOCK_HEAD_BYTES)?.try_into().map(BlockHead) else {
        return Ok(None);
    };
    let len = head.payload_bytes().map_err(ReplayError::Unreadable)? as usize;
    let payload = Some(read_up_to(file, len)?).filter(|it| it.len() == len);
    payload.iter().try_for_each(|it| head.check(it)).map_err(ReplayError::Unreadable)?;
    Ok(payload)
}

/// Shows each action with its monotonic time, and returns the number of inputs.
pub fn replay(
    mut file: impl Read,
    mut observe: impl FnMut(u64, &Action),
) -> Result<u64, ReplayError> {
    Format::of_preamble(&read_up_to(&mut file, PREAMBLE_BYTES)?)
        .map_err(ReplayError::Unreadable)?;
    let mut replay = Replay::new(&read_block(&mut file)?.ok_or(ReplayError::Empty)?)?;
    while let Some(block) = read_block(&mut file)? {
        replay.run(&block, &mut observe)?;
    }
    Ok(replay.input_count())
}
