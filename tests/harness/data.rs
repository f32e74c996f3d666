//! A data directory that outlives its brokers.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Client, Server, failure, leveret, wait_until};

/// A body of `size` bytes that no other `number` has.
pub fn body(number: u64, size: usize) -> Vec<u8> {
    let mut body = format!("<{number:014}>").into_bytes().repeat(size.div_ceil(16));
    body.truncate(size);
    body
}

pub struct Data {
    pub path: PathBuf,
    _parent: TempDir,
}

impl Default for Data {
    fn default() -> Self {
        Self::within(Path::new(env!("CARGO_TARGET_TMPDIR")))
    }
}

impl Data {
    /// Names a directory that does not exist yet.
    pub fn within(place: &Path) -> Self {
        let parent = tempfile::tempdir_in(place).unwrap();
        Self { path: parent.path().join("the data"), _parent: parent }
    }

    /// A copy of a directory in `tests/fixtures`.
    pub fn of_fixture(name: &str) -> Self {
        Self::copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name))
    }

    pub fn copy_of(path: &Path) -> Self {
        let data = Self::default();
        fs::create_dir(&data.path).unwrap();
        for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
            fs::write(data.path.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
        }
        data
    }

    /// The newest file whose name ends so.
    pub fn file(&self, extension: &str) -> PathBuf {
        let paths = fs::read_dir(&self.path).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.to_str().unwrap().ends_with(extension)).max().unwrap()
    }

    /// Changes that [`file`](Self::file).
    pub fn edit(&self, extension: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let path = self.file(extension);
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }

    /// Runs a broker until it has replaced the checkpoint, which it does at once if that has no mirror.
    pub fn take_checkpoint(&self) {
        let old = [self.file(".checkpoint"), self.file(".journal")];
        fs::remove_file(self.file(".mirror")).unwrap();
        let server = self.serve();
        wait_until("there is a new checkpoint", || old.iter().all(|path| !path.exists()));
        server.stop();
    }

    pub fn name(&self) -> &str {
        self.path.to_str().unwrap()
    }

    pub fn serve_args(&self) -> [&str; 4] {
        ["--listen", "127.0.0.1:0", "--data-dir", self.name()]
    }

    pub fn serve(&self) -> Server {
        self.serve_with(&[])
    }

    pub fn serve_with(&self, args: &[&str]) -> Server {
        Server::spawn(leveret(&self.serve_args()).args(args))
    }

    /// Runs `check` or `repair`, which must succeed, and returns what it said.
    pub fn run(&self, command: &str) -> String {
        let output = leveret(&[command, "--data-dir", self.name()]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// As [`run`](Self::run), but it must fail.
    pub fn fail(&self, command: &str) -> String {
        failure(&[command, "--data-dir", self.name()])
    }

    /// Starts a broker, stores messages `0..count` one at a time in the queue `q`, and stops it.
    pub fn with_messages(count: u64, size: usize) -> Self {
        let data = Self::default();
        let server = data.serve();
        let mut client = Client::confirming(server.address(), "q");
        for number in 0..count {
            client.publish_persistent("q", &body(number, size));
            client.await_confirms(number + 1);
        }
        drop(client);
        server.stop();
        data
    }

    /// The size of all the files, some of which may be vanishing.
    pub fn size_bytes(&self) -> u64 {
        let entries = fs::read_dir(&self.path).unwrap();
        entries.filter_map(|entry| entry.unwrap().metadata().ok()).map(|file| file.len()).sum()
    }

    /// The files in a subdirectory, which is `""` for the directory itself. Those that vanish
    /// meanwhile are left out.
    pub fn files(&self, subdirectory: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.path.join(subdirectory)).unwrap().map(Result::unwrap);
        let read =
            |it: DirEntry| Some((it.file_name().into_string().ok()?, fs::read(it.path()).ok()?));
        entries.filter_map(read).collect()
    }
}
