//! The steps of a scripted scenario, which name each input that the core gets.

use std::collections::BTreeMap;

use leveret_core::StartMode;

use super::host::Host;
use super::scheduler::Job;
use crate::history::frame_end;
use crate::recording::Conn;
use crate::scenario::Op;
use crate::scenario::op::{Inspection, Read};
use crate::violation::Verdict;

#[derive(Debug, Default)]
pub(super) struct Script {
    /// The answers to logins that wait for their step.
    passwords: BTreeMap<Conn, bool>,
}

impl Script {
    /// Whether `job` would give the core an input, and is therefore left to a step.
    pub fn withholds(&mut self, job: Job) -> bool {
        if let Job::AnswerPassword(conn, valid) = job {
            self.passwords.insert(conn, valid);
        }
        matches!(
            job,
            Job::Read(_) | Job::Write(_) | Job::AnswerPassword(..) | Job::Disk(_) | Job::Tick
        )
    }

    /// `conn` is the connection of the step's client. A step that has nothing to do is skipped.
    pub fn take(&mut self, op: &Op, conn: Option<Conn>, host: &mut Host<'_>) -> Verdict {
        match (op, conn) {
            (Op::Read(read), Some(conn)) => {
                let end = end_of_read(read, conn, host);
                host.read_up_to(conn, end)
            }
            (Op::Write(write), Some(conn)) => {
                host.write(conn, write.bytes.map_or(usize::MAX, |bytes| bytes as usize))
            }
            (Op::CheckPassword(_), Some(conn))
                if let Some(valid) = self.passwords.remove(&conn) =>
            {
                host.answer_password(conn, valid)
            }
            (Op::Tick(_), _) => host.tick(),
            (Op::Disk(disk), _)
                if let Some(it) = host.machine.waiting_request(disk.nth as usize) =>
            {
                host.use_disk(it, Some(disk))
            }
            (Op::Start(start), _) if host.machine.is_down => {
                host.boot(match start.with {
                    Inspection::Nothing => StartMode::Serve,
                    Inspection::Check => StartMode::Check,
                    Inspection::Repair => StartMode::Repair,
                });
                host.follow_up()
            }
            _ => Ok(()),
        }
    }
}

/// A read counts frames, so that it ends in the same frame when names or passwords are changed.
fn end_of_read(read: &Read, conn: Conn, host: &mut Host<'_>) -> usize {
    let (sent, start) =
        (&host.recording.streams[conn].sent, &mut host.sockets[conn].read_frames_end);
    let whole_frame_end = |start| frame_end(sent, start).filter(|&end| end <= sent.len());
    for _ in 0..read.frames {
        let Some(end) = whole_frame_end(*start) else { break };
        *start = end;
    }
    (*start + read.bytes as usize).min(whole_frame_end(*start).map_or(sent.len(), |end| end - 1))
}
