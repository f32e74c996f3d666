//! Replies that a script dictates, and how a real disk's reply is put into a script.
//!
//! The virtual disk keeps all that is written. Whatever a real one lost or garbled is a difference
//! in each reply that shows it, so a script needs none of the data.

use std::ops::Range;

use leveret_core::{DiskReply, DiskRequest, FileName};

use super::{Disk, DiskOutcome};
use crate::scenario::op::{self, DiskFault};
use crate::scenario::{Table, Value};

/// More flipped bits than this in one read count as noise.
const MAX_FLIPS: u32 = 16;

impl Disk {
    pub fn perform_as_scripted(&mut self, request: &DiskRequest, step: &op::Disk) -> DiskOutcome {
        let reply = match (step.fault, self.plain_reply(request, step.fault)) {
            (DiskFault::Full, _) => DiskReply::Full,
            (DiskFault::Failed, _) => DiskReply::Failed("input/output error".into()),
            (DiskFault::Unreadable, DiskReply::Data(it)) => {
                DiskReply::Unreadable(change(it.into(), step).into())
            }
            (_, DiskReply::Data(it)) => DiskReply::Data(change(it.into(), step).into()),
            (_, DiskReply::FreeBytes(it)) => DiskReply::FreeBytes(step.free.unwrap_or(it)),
            (_, DiskReply::Files(_)) if let Some(Table(files)) = &step.files => {
                let file = |(name, size): &(String, Value)| match *size {
                    Value::Int(size) => Some((FileName::parse(name)?, size.try_into().ok()?)),
                    _ => None,
                };
                DiskReply::Files(files.iter().filter_map(file).collect())
            }
            (_, reply) => reply,
        };
        DiskOutcome { is_wrong: step.changes_contents(), ..DiskOutcome::of(reply) }
    }

    /// Performs `request`, and returns the step that makes a scripted disk give `reply` to it.
    pub fn script(&mut self, request: &DiskRequest, reply: &DiskReply) -> op::Disk {
        let mut step = op::Disk::without_contents(reply);
        match (self.plain_reply(request, step.fault), reply) {
            (DiskReply::Data(held), DiskReply::Data(read) | DiskReply::Unreadable(read)) => {
                describe_changes(held.into(), read, &mut step);
            }
            (DiskReply::FreeBytes(held), _) => step.free = step.free.filter(|&it| it != held),
            (DiskReply::Files(held), DiskReply::Files(listed))
                if held.len() != listed.len() || !held.iter().all(|it| listed.contains(it)) =>
            {
                let entry = |(name, size): &(FileName, u64)| {
                    (name.to_string(), Value::Int(size.cast_signed()))
                };
                step.files = Some(Table(listed.iter().map(entry).collect()));
            }
            _ => {}
        }
        step
    }

    /// A write that fails may have written anything, so all of it is kept.
    fn plain_reply(&mut self, request: &DiskRequest, fault: DiskFault) -> DiskReply {
        let has_failed = matches!(fault, DiskFault::Full | DiskFault::Failed);
        if has_failed && !matches!(request, DiskRequest::Write { .. }) {
            return DiskReply::Done;
        }
        if let Some(name) = request.file().filter(|it| !self.names.contains_key(it)) {
            self.names.extend(self.former_names.remove_entry(&name));
        }
        match (self.attempt(request).reply, request) {
            (DiskReply::Failed(_), DiskRequest::Read { .. } | DiskRequest::Reread { .. }) => {
                DiskReply::Data(Vec::new().into())
            }
            (DiskReply::Failed(_), _) => DiskReply::Done,
            (reply, _) => reply,
        }
    }
}

fn change(mut bytes: Vec<u8>, step: &op::Disk) -> Vec<u8> {
    let len = step.len.map_or(bytes.len(), |len| len as usize);
    bytes.resize(len, 0);
    for &bit in &step.flips {
        bytes.get_mut(bit as usize / 8).into_iter().for_each(|byte| *byte ^= 1 << (bit % 8));
    }
    let within = |&[start, end]: &[u64; 2]| -> Range<usize> {
        let end = (end as usize).min(len);
        (start as usize).min(end)..end
    };
    step.zeros.as_chunks().0.iter().for_each(|it| bytes[within(it)].fill(0));
    for range in step.noise.as_chunks().0 {
        bytes[within(range)].iter_mut().for_each(|byte| *byte ^= 0x5a);
    }
    bytes
}

fn describe_changes(mut held: Vec<u8>, read: &[u8], step: &mut op::Disk) {
    step.len = (held.len() != read.len()).then_some(read.len() as u64);
    held.resize(read.len(), 0);
    let differing = || (0..read.len()).filter(|&at| held[at] != read[at]);
    if differing().map(|at| (held[at] ^ read[at]).count_ones()).sum::<u32>() <= MAX_FLIPS {
        let bits = differing().flat_map(|at| at * 8..at * 8 + 8);
        let flipped = bits.filter(|bit| (held[bit / 8] ^ read[bit / 8]) >> (bit % 8) & 1 == 1);
        return step.flips = flipped.map(|bit| bit as u64).collect();
    }
    for at in differing() {
        let ranges = if read[at] == 0 { &mut step.zeros } else { &mut step.noise };
        let goes_on =
            |end: u64| end == at as u64 || read[end as usize..=at].iter().all(|&byte| byte == 0);
        match ranges.last_mut() {
            Some(end) if goes_on(*end) => *end = at as u64 + 1,
            _ => ranges.extend([at as u64, at as u64 + 1]),
        }
    }
}
