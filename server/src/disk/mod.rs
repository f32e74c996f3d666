//! The core's disk requests, carried out on threads so that the loop never waits for a disk.
//!
//! | thread | work | so that |
//! | --- | --- | --- |
//! | `journal` | everything about a journal | a confirm waits for no other write |
//! | `reader` | reads of pages, free space | a consumer waits for no sync |
//! | `bulk` | the rest | |
//!
//! Each thread works in order, which keeps the order within a file. Only pages are shared between
//! two threads, and the core reads no page before the write of that page is answered.
//!
//! A delete goes first to the thread that reads the file, so that it overtakes no read and leaves
//! no descriptor holding the space. It then goes on to `bulk`, because freeing a large file is
//! slow.

mod damaged_files;
mod directory;
mod files;
mod folder;
mod lock;
#[cfg(feature = "cluster")]
mod member;
mod read;
mod threads;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use leveret_core::{DiskReply, DiskRequest, FileKind, RequestId};

pub(crate) use self::directory::DataDirectory;
use self::files::Files;
pub(crate) use self::lock::Purpose;
#[cfg(feature = "cluster")]
pub(crate) use self::member::MemberDisk;
use self::threads::{Threads, carry_out};
use crate::host_stats::HostStats;

/// The most descriptors that the threads have open at once. Each may list the directory, and one
/// may copy a file. The last is the lock.
pub(crate) const MAX_DESCRIPTORS: u64 = 3 * (files::MAX_OPEN.get() as u64 + 1) + 2;

type Job = (RequestId, DiskRequest);

/// The threads. Dropping this waits until their work is done, which releases the directory.
pub(crate) struct Disk {
    journal: Sender<Job>,
    reader: Sender<Job>,
    bulk: Sender<Job>,
    // Last, because the threads end only when the senders have gone.
    _threads: Threads,
}

impl Disk {
    /// The threads call `answer` once for each request.
    pub fn start(
        directory: &Arc<DataDirectory>,
        host_stats: Option<&Arc<HostStats>>,
        answer: impl Fn(RequestId, DiskReply) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let mut threads = Threads(Vec::new());
        let mut spawn = |name: &str, deleter: Option<Sender<Job>>| {
            let (sender, jobs) = mpsc::channel();
            let (files, host_stats) = (Files::new(directory.clone()), host_stats.cloned());
            let (thread, answer) = (thread::Builder::new().name(name.into()), answer.clone());
            threads.0.push(thread.spawn(move || work(jobs, files, deleter, host_stats, answer))?);
            io::Result::Ok(sender)
        };
        let bulk = spawn("bulk", None)?;
        let journal = spawn("journal", Some(bulk.clone()))?;
        let reader = spawn("reader", Some(bulk.clone()))?;
        Ok(Self { journal, reader, bulk, _threads: threads })
    }

    /// Returns at once. The core bounds how much is asked.
    pub fn ask(&self, id: RequestId, request: DiskRequest) {
        let thread = match (&request, request.file().map(|file| file.kind())) {
            (_, Some(FileKind::Journal)) => &self.journal,
            (
                DiskRequest::Read { .. } | DiskRequest::Reread { .. } | DiskRequest::Delete(_),
                Some(FileKind::Pages),
            )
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
    host_stats: Option<Arc<HostStats>>,
    answer: impl Fn(RequestId, DiskReply),
) {
    for (id, request) in jobs {
        if let (DiskRequest::Delete(file), Some(deleter)) = (&request, &deleter) {
            files.close(*file);
            send(deleter, (id, request));
        } else {
            answer(id, carry_out(&mut files, request, host_stats.as_deref()));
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
        let directory = Arc::new(DataDirectory::open(scratch.path(), Purpose::Write).unwrap());
        let (sender, answers) = mpsc::channel();
        let disk =
            Disk::start(&directory, None, move |id, it| sender.send((id, it)).unwrap()).unwrap();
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
