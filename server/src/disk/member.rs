//! The disk requests of a cluster's member, carried out on threads.
//!
//! | thread | work | so that |
//! | --- | --- | --- |
//! | `raft-log` | writes and syncs of the Raft log, syncs of the directory | a commit waits for no other write |
//! | `reader` | reads, free space | a consumer waits for no sync |
//! | `bulk` | the rest, and every delete | |
//!
//! Unlike a broker, a member reuses names. So a create, rename or delete first has the other threads
//! close that file, and waits for their earlier work on it. Until it is answered, later requests for
//! the name follow it on its thread.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use leveret_core::{DiskReply, DiskRequest, FileKind, FileName, RequestId};

use super::DataDirectory;
use super::files::Files;
use super::threads::{Threads, carry_out};
use crate::host_stats::HostStats;

const THREADS: [&str; 3] = ["raft-log", "reader", "bulk"];
const LOG: usize = 0;
const READER: usize = 1;
const BULK: usize = 2;

enum Job {
    Request(RequestId, DiskRequest),
    /// Close the file, and then drop the sender.
    Close(FileName, Sender<()>),
    /// Wait until all senders have gone.
    Await(Receiver<()>),
}

/// An unanswered request, as far as it concerns one name.
struct Use {
    id: RequestId,
    thread: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Read,
    Write,
    /// The name means another file afterwards, or none.
    Naming,
}

/// The threads. Dropping this waits until their work is done.
pub(crate) struct MemberDisk {
    jobs: Vec<Sender<Job>>,
    /// The oldest first.
    uses: HashMap<FileName, Vec<Use>>,
    names: HashMap<RequestId, [Option<FileName>; 2]>,
    // Last, because the threads end only when the senders have gone.
    _threads: Threads,
}

impl MemberDisk {
    /// The threads call `answer` once for each request.
    pub fn start(
        directory: &Arc<DataDirectory>,
        host_stats: Option<&Arc<HostStats>>,
        answer: impl Fn(RequestId, DiskReply) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let mut threads = Threads(Vec::new());
        let mut jobs = Vec::new();
        for name in THREADS {
            let (sender, received) = mpsc::channel();
            let (files, host_stats) = (Files::new(directory.clone()), host_stats.cloned());
            let (thread, answer) = (thread::Builder::new().name(name.into()), answer.clone());
            threads.0.push(thread.spawn(move || work(received, files, host_stats, answer))?);
            jobs.push(sender);
        }
        Ok(Self { jobs, uses: HashMap::new(), names: HashMap::new(), _threads: threads })
    }

    /// Returns at once. Its answer must be [noted](Self::note_answered).
    pub fn ask(&mut self, id: RequestId, request: DiskRequest) {
        let (kind, second_name) = match request {
            DiskRequest::Read { .. } | DiskRequest::Reread { .. } => (Kind::Read, None),
            DiskRequest::Create(_) | DiskRequest::Delete(_) => (Kind::Naming, None),
            DiskRequest::Rename { to, .. } => (Kind::Naming, Some(to)),
            _ => (Kind::Write, None),
        };
        let thread = self.thread_for(&request, kind);
        let names = [request.file(), second_name];
        for name in names.into_iter().flatten() {
            if kind == Kind::Naming {
                self.close_elsewhere(name, thread);
            }
            self.uses.entry(name).or_default().push(Use { id, thread, kind });
        }
        self.names.insert(id, names);
        self.send(thread, Job::Request(id, request));
    }

    pub fn note_answered(&mut self, id: RequestId) {
        for name in self.names.remove(&id).into_iter().flatten().flatten() {
            let Some(uses) = self.uses.get_mut(&name) else { continue };
            uses.retain(|it| it.id != id);
            if uses.is_empty() {
                self.uses.remove(&name);
            }
        }
    }

    fn thread_for(&self, request: &DiskRequest, kind: Kind) -> usize {
        let uses = request.file().and_then(|it| self.uses.get(&it)).into_iter().flatten();
        // Nothing is read before its write is answered, so a read need not follow writes.
        let must_follow = |it: &&Use| match kind {
            Kind::Read => it.kind == Kind::Naming,
            Kind::Write => it.kind != Kind::Read,
            Kind::Naming => false,
        };
        if let Some(earlier) = uses.rev().find(must_follow) {
            return earlier.thread;
        }
        match request {
            DiskRequest::MeasureSpace => READER,
            DiskRequest::SyncDirectory => LOG,
            DiskRequest::Delete(_) | DiskRequest::SetAside(_) => BULK,
            _ if kind == Kind::Read => READER,
            _ if request.file().is_some_and(|it| it.kind() == FileKind::Log) => LOG,
            _ => BULK,
        }
    }

    /// A thread waits only for jobs that were sent before its own, so no two wait for each other.
    fn close_elsewhere(&self, name: FileName, thread: usize) {
        for other in (0..THREADS.len()).filter(|&it| it != thread) {
            let (closing, closed) = mpsc::channel();
            self.send(other, Job::Close(name, closing));
            if self.uses.get(&name).is_some_and(|all| all.iter().any(|it| it.thread == other)) {
                self.send(thread, Job::Await(closed));
            }
        }
    }

    fn send(&self, thread: usize, job: Job) {
        self.jobs[thread].send(job).expect("a disk thread lives as long as its sender");
    }
}

fn work(
    jobs: Receiver<Job>,
    mut files: Files,
    host_stats: Option<Arc<HostStats>>,
    answer: impl Fn(RequestId, DiskReply),
) {
    for job in jobs {
        match job {
            Job::Request(id, it) => answer(id, carry_out(&mut files, it, host_stats.as_deref())),
            Job::Close(name, _closing) => files.close(name),
            Job::Await(closed) => _ = closed.recv(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use leveret_core::DiskRequest::{Create, Delete, Read, Rename, Write};

    use super::*;
    use crate::disk::Purpose;

    #[test]
    fn reads_see_the_file_that_had_the_name_when_they_were_asked() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = Arc::new(DataDirectory::open(scratch.path(), Purpose::Write).unwrap());
        let (sender, answers) = mpsc::channel();
        let answer = move |id, reply| sender.send((id, reply)).unwrap();
        let mut disk = MemberDisk::start(&directory, None, answer).unwrap();
        let mut replies = |requests: Vec<DiskRequest>| {
            let count = requests.len();
            (0..).zip(requests).for_each(|(id, request)| disk.ask(RequestId(id), request));
            let replies = BTreeMap::from_iter(answers.iter().take(count));
            replies.keys().for_each(|&id| disk.note_answered(id));
            Vec::from_iter(replies.into_values().filter(|it| *it != DiskReply::Done))
        };
        let write = |file, text: &'static str| Write { file, offset: 0, parts: vec![text.into()] };
        let data = |text: &'static str| DiskReply::Data(text.into());
        for kind in [FileKind::Log, FileKind::Pages].repeat(20) {
            let (file, copy) = (kind.file(1), FileKind::Copy.file(1));
            let read = || Read { file, offset: 0, len: 9 };
            replies(vec![Create(file), write(file, "old"), Create(copy), write(copy, "new")]);

            let replace = [vec![read(); 50], vec![Rename { from: copy, to: file }, read()]];
            assert_eq!(
                replies(replace.concat()),
                [vec![data("old"); 50], vec![data("new")]].concat()
            );

            let renew = [vec![read(); 50], vec![Delete(file), Create(file), write(file, "last")]];
            assert_eq!(replies(renew.concat()), vec![data("new"); 50]);
            assert_eq!(replies(vec![read(), Delete(file)]), [data("last")]);
            assert!(matches!(replies(vec![read()])[..], [DiskReply::Failed(_)]));
        }
    }
}
