//! The core's disk requests, carried out on threads so that the loop never waits for a disk.
//!
//! | thread | work | so that |
//! | --- | --- | --- |
//! | `journal` | everything about a journal | a confirm waits for no other write |
//! | `reader` | reads of pages, free space | a consumer waits for no sync |
//! | `bulk` | the rest | |
//!
//! Each thread works in order, which keeps the order within a file. Only pages are shared between
//! two threads, and the core reads no page before it has heard that the page is written.
//!
//! A delete visits the thread that reads the file, so that it overtakes no read and leaves no
//! descriptor holding the space. It then goes on to `bulk`, because freeing a large file is slow.

mod directory;
mod files;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use leveret_core::{DiskReply, DiskRequest, FileKind, RequestId};

pub(crate) use self::directory::DataDirectory;
use self::files::Files;

/// The most descriptors that the threads have open at once. Each may list the directory.
pub(crate) const MAX_DESCRIPTORS: u64 = 3 * (files::MAX_OPEN.get() as u64 + 1);

type Job = (RequestId, DiskRequest);

/// The threads. They end once this is dropped and their work is done.
pub(crate) struct Disk {
    journal: Sender<Job>,
    reader: Sender<Job>,
    bulk: Sender<Job>,
}

impl Disk {
    /// The threads call `answer` once for each request.
    pub fn start(
        directory: &Arc<DataDirectory>,
        answer: impl Fn(RequestId, DiskReply) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let spawn = |name: &str, deleter: Option<Sender<Job>>| {
            let (sender, jobs) = mpsc::channel();
            let (files, answer) = (Files::new(directory.clone()), answer.clone());
            let thread = thread::Builder::new().name(name.into());
            thread.spawn(move || work(jobs, files, deleter, answer)).map(|_| sender)
        };
        let bulk = spawn("bulk", None)?;
        Ok(Self {
            journal: spawn("journal", Some(bulk.clone()))?,
            reader: spawn("reader", Some(bulk.clone()))?,
            bulk,
        })
    }

    /// Returns at once. The core bounds how much is asked.
    pub fn ask(&self, id: RequestId, request: DiskRequest) {
        let thread = match (&request, request.file().map(|file| file.kind())) {
            (_, Some(FileKind::Journal)) => &self.journal,
            (DiskRequest::Read { .. } | DiskRequest::Delete(_), Some(FileKind::Pages))
            | (DiskRequest::MeasureSpace, _) => &self.reader,
            _ => &self.bulk,
        };
        send(thread, (id, request));
    }
}

fn send(thread: &Sender<Job>, job: Job) {
    thread.send(job).expect("a disk thread lives as long as its senders");
}

fn work(
    jobs: Receiver<Job>,
    mut files: Files,
    deleter: Option<Sender<Job>>,
    answer: impl Fn(RequestId, DiskReply),
) {
    for (id, request) in jobs {
        if let (DiskRequest::Delete(file), Some(deleter)) = (&request, &deleter) {
            files.close(*file);
            send(deleter, (id, request));
        } else {
            answer(id, files.carry_out(request));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytes::Bytes;
    use leveret_core::DiskRequest::{Create, Delete, List, Read, Rename, Sync, Write};
    use leveret_core::FileName;

    use super::*;

    /// Asks for each group of requests at once, and returns the replies to the last.
    fn replies<const N: usize>(groups: [Vec<DiskRequest>; N]) -> Vec<DiskReply> {
        let scratch = tempfile::tempdir().unwrap();
        let directory = Arc::new(DataDirectory::open(scratch.path()).unwrap());
        let (sender, answers) = mpsc::channel();
        let disk = Disk::start(&directory, move |id, it| sender.send((id, it)).unwrap()).unwrap();
        let mut last = BTreeMap::new();
        for group in groups {
            assert!(last.values().all(|reply| *reply == DiskReply::Done), "{last:?}");
            let count = group.len();
            (0..).zip(group).for_each(|(id, request)| disk.ask(RequestId(id), request));
            last = answers.iter().take(count).collect();
        }
        last.into_values().collect()
    }

    fn name(number: usize, extension: &str) -> FileName {
        FileName::parse(&format!("{number:08}.{extension}")).unwrap()
    }

    fn data(text: &str) -> DiskReply {
        DiskReply::Data(Bytes::copy_from_slice(text.as_bytes()))
    }

    #[test]
    fn write_of_more_parts_than_one_call_takes_is_whole() {
        let file = name(1, "journal");
        let parts = ["", "ab", "c"].repeat(3_000).into_iter().map(Bytes::from).collect();
        let write = vec![Create(file), Write { file, offset: 2, parts }];
        let read = |offset| Read { file, offset, len: 10_000 };
        let expected = [data(&"abc".repeat(3_000)), data("")];
        assert_eq!(replies([write, vec![read(2), read(9_002)]]), expected);
    }

    #[test]
    fn delete_overtakes_no_read_of_more_files_than_stay_open() {
        let files = || (0..3 * files::MAX_OPEN.get()).map(|number| name(number, "pages"));
        let write = |file| Write { file, offset: 0, parts: vec![format!("{file}").into()] };
        let writes = files().flat_map(|file| [Create(file), write(file)]).collect();
        let reads = files().cycle().take(1_000).map(|file| Read { file, offset: 0, len: 99 });
        let replies = replies([writes, reads.chain(files().map(Delete)).collect()]);
        let texts = files().cycle().take(1_000).map(|file| data(&file.to_string()));
        assert_eq!(replies, texts.chain(files().map(|_| DiskReply::Done)).collect::<Vec<_>>());
    }

    #[test]
    fn create_empties_and_rename_moves() {
        let (file, to) = (name(1, "draft"), name(1, "checkpoint"));
        let write = |text: &'static str| Write { file, offset: 0, parts: vec![text.into()] };
        let (first, second) = (write("longer"), write("new"));
        let steps = vec![Create(file), first, Create(file), second, Rename { from: file, to }];
        let replies = replies([steps, vec![List, Sync(file)]]);
        assert_eq!(replies[0], DiskReply::Files(vec![(to, 3)]));
        assert!(matches!(&replies[1], DiskReply::Failed(cause) if cause.contains("No such file")));
    }
}
