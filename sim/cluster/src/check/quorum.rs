//! An answer to a broker follows the syncs of a majority, and so does an election.
//!
//! Both are judged by what a power cut would leave on the disks, and not by what nodes say. Neither
//! needs the format of the log: a write is looked for by its bytes, and a term is read by a new node.

use std::collections::BTreeMap;

use leveret_cluster::{Action, Config, Input, Node, Unavailable};
use leveret_core::{DiskRequest, FileKind, FileName, RequestId};
use leveret_sim_kit::disk::Disk;
use leveret_sim_kit::{Verdict, require};
use memchr::memmem;

use super::BrokerId;
use crate::set::{Set, name};

const CHECKER: &str = "quorum";
/// A batch of the journal begins with so many bytes, whose checksum no other has.
const SAMPLE_BYTES: usize = 20;

struct Write {
    sample: Vec<u8>,
    voters: Set,
    /// The machines that have had it on disk.
    holders: Set,
}

#[derive(Default)]
pub(crate) struct Quorum {
    unanswered: BTreeMap<(BrokerId, RequestId), Write>,
    last_answered: Option<(BrokerId, Write)>,
    /// The machines whose last write to the log fell short. A start would drop all of that batch.
    torn: Set,
    /// How much of each file of a machine's log has been searched.
    searched: BTreeMap<(usize, FileName), usize>,
}

impl Quorum {
    pub fn request(&mut self, key: (BrokerId, RequestId), request: &DiskRequest, voters: Set) {
        if let DiskRequest::Write { file, parts, .. } = request
            && file.kind() == FileKind::Journal
        {
            let sample = parts.iter().flatten().copied().take(SAMPLE_BYTES).collect();
            self.unanswered.insert(key, Write { sample, voters, holders: Set::default() });
        }
    }

    pub fn wrote_log(&mut self, machine: usize, is_whole: bool) {
        match is_whole {
            true => self.torn = self.torn.without(machine),
            false => self.torn.insert(machine),
        }
    }

    pub fn synced(&mut self, machine: usize, disk: &Disk) {
        if self.torn.contains(machine) {
            return;
        }
        let logs = || disk.durable_files().rev().filter(|it| it.0.kind() == FileKind::Log);
        // A torn segment is deleted, and the next has its name.
        let newest = logs().next().map(|it| it.0);
        self.searched.retain(|&(it, file), _| it != machine || Some(file) <= newest);
        // A segment is synced before the next is begun.
        for (file, bytes) in logs().take(2) {
            let searched = self.searched.insert((machine, file), bytes.len()).unwrap_or(0);
            let start = if searched > bytes.len() { 0 } else { searched };
            let new = &bytes[start.saturating_sub(SAMPLE_BYTES)..];
            if start < bytes.len() {
                let answered = self.last_answered.as_mut().map(|it| &mut it.1);
                for write in self.unanswered.values_mut().chain(answered) {
                    if !write.holders.contains(machine)
                        && memmem::find(new, &write.sample).is_some()
                    {
                        write.holders.insert(machine);
                    }
                }
            }
        }
    }

    /// A machine's log may have been cut off, or begun anew.
    pub fn restarted(&mut self, machine: usize) {
        self.searched.retain(|key, _| key.0 != machine);
    }

    /// `voters` gives the present ones, who may have changed since the request. The `damaged` count as
    /// holders, since a failed sync leaves a node nothing to go by.
    pub fn reply(
        &mut self,
        key: (BrokerId, RequestId),
        voters: impl Fn() -> Set,
        damaged: Set,
    ) -> Verdict {
        let Some(write) = self.unanswered.remove(&key) else { return Ok(()) };
        let holders = write.holders.union(damaged);
        require!(
            holders.is_majority_of(write.voters) || holders.is_majority_of(voters()),
            "A write is answered once a majority has synced it",
            "of {}, only {} have",
            voters(),
            write.holders
        );
        // A leader that was frozen may answer after its successor has.
        if self.last_answered.as_ref().is_none_or(|it| it.0 <= key.0) {
            self.last_answered = Some((key.0, write));
        }
        Ok(())
    }

    pub fn forget(&mut self, broker: BrokerId) {
        self.unanswered.retain(|key, _| key.0 != broker);
    }

    pub fn has_all_answered(&self, machine: usize) -> bool {
        self.last_answered.as_ref().is_some_and(|it| it.1.holders.contains(machine))
    }
}

pub(crate) fn check_election<'a>(
    term: u64,
    voters: Set,
    damaged: Set,
    disk: impl Fn(usize) -> &'a Disk,
) -> Verdict {
    // The only voter sends no vote.
    let mut synced = if voters.iter().count() == 1 { voters } else { damaged };
    for machine in voters.iter().filter(|&it| !damaged.contains(it)) {
        if !synced.is_majority_of(voters) && durable_term(machine, disk(machine)) >= term {
            synced.insert(machine);
        }
    }
    require!(
        synced.is_majority_of(voters),
        "A vote is sent once it is synced",
        "term {term} has a leader while only {synced} of {voters} have it on disk"
    );
    Ok(())
}

/// The term in which a node would start after a power cut.
fn durable_term(machine: usize, disk: &Disk) -> u64 {
    let mut disk = disk.durable_copy();
    let mut node =
        Node::new(Config { level: u32::MAX, ..Config::new(name(machine), vec![]) }, [0; 32]);
    while let Some(action) = node.poll_action() {
        if let Action::Disk { id, request } = action {
            node.handle(0, Input::Disk { id, reply: disk.perform_now(&request) });
            if node.status().unavailable != Some(Unavailable::Starting) {
                break;
            }
        }
    }
    node.status().term
}
