//! A tape as a scripted scenario: one step for each input of the core.

use leveret_core::StartMode;

use super::builder::{Builder, Conversation};
use super::tape::{Tape, What};
use crate::history::frame_end;
use crate::recording::Conn;
use crate::scenario::Scenario;
use crate::scenario::op::*;

/// How far a connection's steps have come.
#[derive(Debug, Default, Clone, Copy)]
struct Progress {
    /// How many of its conversation's steps are taken.
    steps: usize,
    /// The end of the last frame that the broker has been given whole.
    frames_end: usize,
}

pub(super) fn scenario(tape: &Tape, conversations: &[Conversation]) -> Scenario {
    let mut it = Builder::new(tape, conversations);
    it.scenario.settings.scripted = true;
    it.scenario.settings.start_clock_ms = tape.started.monotonic_ms;
    it.scenario.settings.start_wall_ms = Some(tape.started.wall_ms);
    // Names that the broker makes up decide the order of some of its work.
    if tape.config.chaos.is_none() {
        it.scenario.settings.seed = tape.seed;
    }
    let mut progress = vec![Progress::default(); conversations.len()];
    for event in &tape.events {
        it.pause_until(event.at_ms);
        let (conn, op) = match &event.what {
            &What::Opened(conn) => {
                (conn, Connect { manual: true, ..conversations[conn].connect.clone() }.into())
            }
            &What::Received(conn, end) => {
                (conn, read(&mut it, conn, end, &mut progress[conn]).into())
            }
            &What::Written { conn, count, is_all } => {
                (conn, Write { bytes: (!is_all).then_some(count as u64) }.into())
            }
            &What::Lost(conn) => (conn, HangUp {}.into()),
            &What::PasswordChecked(conn) => (conn, Op::from(CheckPassword {})),
            other => {
                add_for_world(&mut it, other);
                continue;
            }
        };
        it.add_for(conn, 0, op);
    }
    it.scenario
}

fn add_for_world(it: &mut Builder<'_>, what: &What) {
    match what {
        What::Request(request) => it.steps_of(request).for_each(|step| _ = it.push(step)),
        What::Disk(disk) => it.add((**disk).clone()),
        What::Tick => it.add(Tick {}),
        &What::WallJumped(ms) => it.add(WallJump { ms }),
        What::Shutdown => it.add(Shutdown {}),
        What::Ended(death) if death.is_sudden => {
            death.unanswered.iter().for_each(|disk| it.add(disk.clone()));
            it.add(Kill::default());
        }
        What::Started(StartMode::Check) => it.add(Start { with: Inspection::Check }),
        What::Started(StartMode::Repair) => it.add(Start { with: Inspection::Repair }),
        What::Started(_) => it.add(Start::default()),
        _ => {}
    }
}

/// Has the client send all that the broker is about to read, up to `end`.
fn read(it: &mut Builder<'_>, conn: Conn, end: usize, progress: &mut Progress) -> Read {
    let (all, bytes) = (&it.conversations[conn].sent, &it.tape.streams[conn].sent);
    while let Some(sent) = all.get(progress.steps).filter(|sent| sent.bytes.start < end) {
        it.add_sent(conn, sent.clone());
        progress.steps += 1;
    }
    let mut frames = 0;
    while let Some(next) = frame_end(bytes, progress.frames_end).filter(|&next| next <= end) {
        (progress.frames_end, frames) = (next, frames + 1);
    }
    Read { frames, bytes: (end - progress.frames_end) as u32 }
}
