use std::collections::BTreeMap;

use bytes::Bytes;
use leveret_core::{DiskReply, DiskRequest, FileKind, FileName};

use super::*;
use crate::context::Context;
use crate::disk::Job;
use crate::state::{Change, State};
use crate::{Action, Config, Failure};

/// The segment that `three_batches` wrote in format 1.
const FORMAT_1: &[u8] = include_bytes!("../../fixtures/format-1/00000001.raft");

struct Directory {
    files: BTreeMap<FileName, Vec<u8>>,
    cx: Context,
}

fn segment(number: u64) -> FileName {
    FileKind::Log.file(number)
}

impl Directory {
    fn with(files: impl IntoIterator<Item = (FileName, Vec<u8>)>) -> Self {
        let cx = Context::new(Config::new("a".into(), Vec::new()), [0; 32]);
        Self { files: files.into_iter().collect(), cx }
    }

    /// Returns the last reply of the job that is under way.
    fn finish_job(&mut self) -> DiskReply {
        loop {
            let Some(Action::Disk { id, request }) = self.cx.poll_action() else {
                panic!("no job")
            };
            let reply = self.carry_out(request);
            if let Some((_, reply)) = self.cx.disk.handle_reply(id, reply, 0).unwrap() {
                return reply;
            }
        }
    }

    fn carry_out(&mut self, request: DiskRequest) -> DiskReply {
        match request {
            DiskRequest::List => {
                return DiskReply::Files(
                    self.files.iter().map(|(&name, it)| (name, it.len() as u64)).collect(),
                );
            }
            DiskRequest::Read { file, offset, len } | DiskRequest::Reread { file, offset, len } => {
                return DiskReply::Data(Bytes::copy_from_slice(
                    &self.files[&file][offset as usize..][..len],
                ));
            }
            DiskRequest::Create(file) => _ = self.files.insert(file, Vec::new()),
            DiskRequest::Write { file, offset, parts } => {
                let (bytes, new) = (self.files.get_mut(&file).unwrap(), parts.concat());
                let end = bytes.len().min(offset as usize + new.len());
                bytes.splice(offset as usize..end, new);
            }
            DiskRequest::Truncate { file, len } => {
                self.files.get_mut(&file).unwrap().truncate(len as usize)
            }
            DiskRequest::Delete(file) => _ = self.files.remove(&file),
            _ => {}
        }
        DiskReply::Done
    }

    fn create(&mut self) -> Log {
        let identity = Identity { cluster: 7, node: 8, name: "a".into() };
        Log::create(identity, 1, State::default(), Vec::new())
    }

    /// Writes one batch, with an entry for each text.
    fn write(&mut self, log: &mut Log, first: u64, term: u64, texts: &[&'static str]) {
        for (index, text) in (first..).zip(texts) {
            let (file, checksum) = (FileKind::Journal.file(1), crc32fast::hash(text.as_bytes()));
            let change = Change::Append { file, len: text.len() as u64, checksum, wall_ms: 5 };
            let entry = Entry { term, change, payload: vec![Bytes::from(*text)], arrived_ms: None };
            log.writer.append(index, &entry);
            log.entries.put(index, entry);
        }
        log.writer.set_vote(Vote { term, vote: 8, commit: 0 });
        log.writer.write(&mut log.entries, &mut self.cx);
        self.finish_job();
        log.writer.handle_written(&mut self.cx);
    }

    fn read(&mut self) -> Result<Found, Failure> {
        let mut reader = Reader::start(&mut self.cx);
        loop {
            let reply = self.finish_job();
            if let Some(found) = reader.handle_reply(reply, &mut self.cx)? {
                return Ok(found);
            }
        }
    }

    /// The payloads that a start finds, or `None` for damage.
    fn texts(&mut self) -> Option<Vec<Bytes>> {
        let log = match self.read().unwrap() {
            Found::Log(log) => log,
            Found::Nothing => return Some(Vec::new()),
            Found::Damage(_) => return None,
        };
        let load = |index| match log.entries.payloads(index, index, Job::Apply, &mut self.cx) {
            Payloads::Loading(mut load) => {
                let reply = self.finish_job();
                load.handle_reply(reply, &mut self.cx).unwrap().unwrap()
            }
            Payloads::Cached(_) => panic!("a start keeps no payload in memory"),
        };
        Some((log.entries.first_index()..=log.entries.last_index()).flat_map(load).collect())
    }
}

/// Returns the segment, and where each batch ends. The second supersedes an entry of the first.
fn three_batches() -> (Vec<u8>, [usize; 3]) {
    let mut directory = Directory::with([]);
    let mut log = directory.create();
    let batches: [(u64, u64, &[&str]); 3] = [(1, 1, &["a", "old"]), (2, 2, &["b"]), (3, 2, &["c"])];
    let ends = batches.map(|(first, term, texts)| {
        directory.write(&mut log, first, term, texts);
        directory.files[&segment(1)].len()
    });
    (directory.files.remove(&segment(1)).unwrap(), ends)
}

fn texts_of(bytes: &[u8]) -> Option<Vec<Bytes>> {
    Directory::with([(segment(1), bytes.to_vec())]).texts()
}

#[test]
fn format_1_opens_and_is_what_is_written() {
    assert_eq!(texts_of(FORMAT_1).unwrap(), ["a", "b", "c"]);
    assert_eq!(three_batches().0, FORMAT_1);
}

#[test]
fn write_that_is_torn_anywhere_costs_only_its_batch() {
    let (bytes, [first, second, third]) = three_batches();
    for len in 0..third {
        let expected: &[&str] = match len {
            _ if len < first => &[],
            _ if len < second => &["a", "old"],
            _ => &["a", "b"],
        };
        assert_eq!(texts_of(&bytes[..len]).unwrap(), expected, "cut at {len}");
    }
}

#[test]
fn wrong_byte_before_the_last_batch_is_damage() {
    let (bytes, [_, second, _]) = three_batches();
    for offset in 0..second {
        let mut damaged = bytes.clone();
        damaged[offset] ^= 1;
        assert_eq!(texts_of(&damaged), None, "at {offset}");
    }
}

#[test]
fn batch_is_valid_only_where_it_was_written() {
    let (bytes, [first, second, _]) = three_batches();
    assert_eq!(texts_of(&[&bytes, &bytes[first..second]].concat()).unwrap(), ["a", "b", "c"]);
}

#[test]
fn missing_segment_is_damage_only_if_its_entries_are_not_synced() {
    for (synced_index, expected) in [(1, None), (2, Some(vec![Bytes::from("c")]))] {
        let mut directory = Directory::with([]);
        directory.cx.config.segment_bytes = 1;
        let mut log = directory.create();
        directory.write(&mut log, 1, 1, &["a"]);
        directory.write(&mut log, 2, 1, &["b"]);
        log.writer.note_synced(State { index: synced_index, term: 1, ..State::default() });
        directory.write(&mut log, 3, 1, &["c"]);
        directory.files.remove(&segment(2)).unwrap();
        assert_eq!(directory.texts(), expected);
    }
}

#[test]
fn newer_format_is_refused_and_not_taken_for_damage() {
    let mut bytes = FORMAT_1.to_vec();
    bytes[7] = 2;
    let place = [1u64.to_be_bytes(), 0u64.to_be_bytes()].concat();
    let checksum = crc32fast::hash(&[&place, &bytes[..24]].concat());
    bytes[24..28].copy_from_slice(&checksum.to_be_bytes());
    let failure = Directory::with([(segment(1), bytes)]).read().unwrap_err();
    assert_eq!(failure, Failure::NewerFormat { file: segment(1), version: 2 });
}
