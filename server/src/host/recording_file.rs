//! The file of a recording, and the thread that writes it. Whatever goes wrong here ends the
//! recording and nothing else.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use leveret_core::recording::{self, BLOCK_HEAD_BYTES, BlockHead, Ending, MAGIC, PREAMBLE_BYTES};
use tracing::{info, warn};

const KEPT_CRASHES: u32 = 4;
/// How far the disk may fall behind.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// Buffers that go back to the loop, which saves it from faulting in new ones.
const SPARES: usize = 16;
const MAX_SPARE_BYTES: usize = 2 << 20;
/// The thread pauses between batches, since waking it in every turn would slow the loop.
const BATCH_PAUSE: Duration = Duration::from_millis(1);

#[derive(Debug, Clone)]
pub(crate) struct RecordingOptions {
    pub path: PathBuf,
    pub limit_bytes: u64,
}

/// Dropping it waits until all is written.
pub(crate) struct RecordingFile {
    payloads: Option<Sender<Vec<u8>>>,
    spares: Receiver<Vec<u8>>,
    backlog_bytes: Arc<AtomicUsize>,
    /// What the limit leaves, after the last block has been set aside.
    room_bytes: u64,
    thread: Option<JoinHandle<()>>,
}

impl RecordingFile {
    pub fn create(RecordingOptions { path, limit_bytes }: &RecordingOptions) -> io::Result<Self> {
        let context = |error| io::Error::other(format!("cannot record in {path:?}: {error}"));
        move_old_recording(path).map_err(context)?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let recording = Self::start(file.map_err(context)?, *limit_bytes)?;
        info!("recording in {path:?}, message bodies included");
        Ok(recording)
    }

    fn start(file: impl Write + Send + 'static, limit_bytes: u64) -> io::Result<Self> {
        let (payloads, received) = mpsc::channel();
        let (spare, spares) = mpsc::sync_channel(SPARES);
        let backlog_bytes = Arc::<AtomicUsize>::default();
        let backlog = backlog_bytes.clone();
        let thread = thread::Builder::new().name("recorder".into()).spawn(move || {
            if let Err(error) = write(BufWriter::new(file), &received, &spare, &backlog) {
                warn!("the recording ends here, and the broker goes on: {error}");
            }
        })?;
        let fixed_bytes = PREAMBLE_BYTES + BLOCK_HEAD_BYTES + Ending::SizeLimit.payload().len();
        Ok(Self {
            payloads: Some(payloads),
            spares,
            backlog_bytes,
            room_bytes: limit_bytes.saturating_sub(fixed_bytes as u64),
            thread: Some(thread),
        })
    }

    pub fn spare(&self) -> Vec<u8> {
        self.spares.try_recv().unwrap_or_default()
    }

    pub fn has_ended(&self) -> bool {
        self.payloads.is_none()
    }

    /// Adds a block, or ends the recording. It never waits.
    pub fn append(&mut self, payload: Vec<u8>) {
        match self.room_bytes.checked_sub((BLOCK_HEAD_BYTES + payload.len()) as u64) {
            None => self.end(Ending::SizeLimit),
            Some(_) if self.backlog_bytes.load(Ordering::Relaxed) > MAX_BACKLOG_BYTES => {
                self.end(Ending::SlowDisk);
            }
            Some(room_bytes) => {
                self.room_bytes = room_bytes;
                self.send(payload);
            }
        }
    }

    pub fn end(&mut self, ending: Ending) {
        if !self.has_ended() && matches!(ending, Ending::SizeLimit | Ending::SlowDisk) {
            warn!("the recording ends here, and the broker goes on: {ending}");
        }
        self.send(ending.payload());
        self.payloads = None;
    }

    fn send(&mut self, payload: Vec<u8>) {
        self.backlog_bytes.fetch_add(payload.len(), Ordering::Relaxed);
        // A thread that has given up has said why.
        self.payloads.take_if(|payloads| payloads.send(payload).is_err());
    }
}

impl Drop for RecordingFile {
    fn drop(&mut self) {
        self.payloads = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Moves an existing recording aside, so that no number of restarts overwrites that of a crash.
fn move_old_recording(path: &Path) -> io::Result<()> {
    let metadata = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        result => result?,
    };
    let mut start = Vec::new();
    if metadata.is_file() {
        File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    }
    match &start[..] {
        [] if metadata.is_file() => fs::remove_file(path),
        start if start == MAGIC => {
            let previous = path.with_added_extension("previous");
            if ends_in_a_crash(&previous)? {
                let kept = path_for_crash(path);
                fs::rename(&previous, &kept)?;
                warn!("the recording of an earlier crash is kept in {kept:?}");
            }
            fs::rename(path, previous)
        }
        _ => Err(io::Error::other("something that is not a recording is there; name another file")),
    }
}

/// A recording that reached a limit has nothing of a later crash in it.
fn ends_in_a_crash(path: &Path) -> io::Result<bool> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        result => result?,
    };
    let file_bytes = file.metadata()?.len();
    for ending in [Ending::Stopped, Ending::SizeLimit, Ending::SlowDisk] {
        let payload = ending.payload();
        let block = [&BlockHead::of(&payload).0[..], &payload].concat();
        let Some(offset) = file_bytes.checked_sub(block.len() as u64) else { continue };
        let mut tail = vec![0; block.len()];
        file.read_exact_at(&mut tail, offset)?;
        if tail == block {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The first crash of a series explains the rest, so only the last file name is ever used again.
fn path_for_crash(path: &Path) -> PathBuf {
    let place = |number| path.with_added_extension(format!("crash-{number}"));
    (1..KEPT_CRASHES).map(place).find(|it| !it.exists()).unwrap_or_else(|| place(KEPT_CRASHES))
}

fn write(
    mut file: impl Write,
    payloads: &Receiver<Vec<u8>>,
    spares: &SyncSender<Vec<u8>>,
    backlog_bytes: &AtomicUsize,
) -> io::Result<()> {
    file.write_all(&recording::preamble())?;
    while let Ok(first) = payloads.recv() {
        for payload in [first].into_iter().chain(payloads.try_iter()) {
            file.write_all(&BlockHead::of(&payload).0)?;
            file.write_all(&payload)?;
            backlog_bytes.fetch_sub(payload.len(), Ordering::Relaxed);
            if payload.capacity() <= MAX_SPARE_BYTES {
                _ = spares.try_send(payload);
            }
        }
        file.flush()?;
        thread::sleep(BATCH_PAUSE);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_disk_ends_the_recording() {
        let mut recording = RecordingFile::start(io::Cursor::new([0; 100]), u64::MAX).unwrap();
        recording.append(vec![0; 200]);
        recording.thread.take().unwrap().join().unwrap();
        recording.append(vec![0; 200]);
        assert!(recording.has_ended());
    }

    #[test]
    fn stalled_disk_ends_the_recording_without_a_wait() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut recording = RecordingFile::start(writer, u64::MAX).unwrap();
        recording.append(vec![0; MAX_BACKLOG_BYTES + 1]);
        recording.append(vec![1]);
        assert!(recording.has_ended());
        let mut written = Vec::new();
        reader.read_to_end(&mut written).unwrap();
        assert!(written.ends_with(&Ending::SlowDisk.payload()));
    }
}
