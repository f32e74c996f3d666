//! A tape as an ordinary scenario, which leaves the timing of sockets and disk to the world.

use std::collections::BTreeSet;

use leveret_core::StartMode;

use super::builder::{Builder, Conversation};
use super::client::Client;
use super::prelude;
use super::tape::{Delay, Event, Management, Tape, What};
use crate::recording::Conn;
use crate::scenario::op::*;
use crate::scenario::{Scenario, Step};

pub(super) fn scenario(tape: &Tape, conversations: &[Conversation]) -> Scenario {
    let clients = conversations
        .iter()
        .zip(&tape.streams)
        .map(|(it, stream)| Client::new(it, stream, tape.is_replayed));
    let mut plain = Plain {
        builder: Builder::new(tape, conversations),
        clients: clients.collect(),
        free_bytes: None,
    };
    if let Some(start) = &tape.start {
        prelude::add(start, &mut plain.builder, &mut plain.clients);
    }
    let mut index = 0;
    while let Some(event) = tape.events.get(index) {
        plain.add_delays(index, event.at_ms);
        index += match event.what {
            What::Shutdown | What::Ended(_) => plain.add_restart(&tape.events[index..]),
            _ => {
                plain.add(event);
                1
            }
        };
    }
    if !matches!(plain.builder.scenario.steps.last(), Some(Step { op: Op::Shutdown(_), .. })) {
        plain.builder.wait_until(tape.events.last().map_or(0, |it| it.at_ms));
    }
    plain.builder.scenario
}

/// The searches that showed the chosen messages are left out, so no step can name those by their ids.
fn choose_by_spans(select: &mut Select) {
    let Some(positions) = select.positions.take() else { return };
    let is_within = |at: &u64| {
        let spans = select.spans.as_ref();
        spans.is_none_or(|ends| ends.chunks_exact(2).any(|it| (it[0]..it[1]).contains(at)))
    };
    let chosen = BTreeSet::from_iter(positions.into_iter().filter(is_within));
    select.spans = Some(chosen.into_iter().flat_map(|at| [at, at.saturating_add(1)]).collect());
}

struct Plain<'a> {
    builder: Builder<'a>,
    clients: Vec<Client<'a>>,
    /// The free space that a step has last left.
    free_bytes: Option<u64>,
}

impl Plain<'_> {
    fn add_at(&mut self, at_ms: u64, op: impl Into<Op>) {
        self.builder.wait_until(at_ms);
        self.builder.add(op);
    }

    fn add_for(&mut self, at_ms: u64, conn: Conn, op: impl Into<Op>) {
        self.builder.wait_until(at_ms);
        self.builder.add_for(conn, 0, op);
    }

    fn add_delays(&mut self, event: usize, at_ms: u64) {
        let tape = self.builder.tape;
        let short = |ms: u64| ms.try_into().unwrap_or(u32::MAX);
        for &delay in tape.delays.get(&event).into_iter().flatten() {
            match delay {
                Delay::Client(conn, _) if tape.streams[conn].first_event == event => {}
                Delay::Client(conn, ms) => self.add_for(at_ms, conn, Stall { ms: short(ms) }),
                Delay::Process => self.builder.pause_until(at_ms),
                Delay::Disk(ms) => self.add_at(at_ms, DiskHang { ms: short(ms) }),
            }
        }
    }

    fn add(&mut self, &Event { at_ms, ref what }: &Event) {
        match *what {
            What::Opened(conn) => self.add_for(at_ms, conn, self.clients[conn].connect.clone()),
            What::Received(conn, end) => self.add_frames(at_ms, conn, end),
            What::Written { conn, count, .. } => self.clients[conn].written += count,
            What::Lost(conn) if !self.clients[conn].has_closed => {
                self.add_for(at_ms, conn, HangUp {})
            }
            What::Request(ref request) => self.add_request(at_ms, request),
            What::Disk(ref disk) => self.add_disk_fault(at_ms, disk),
            What::WallJumped(ms) => self.add_at(at_ms, WallJump { ms }),
            _ => {}
        }
    }

    /// Frames that came in one read stay together.
    fn add_frames(&mut self, at_ms: u64, conn: Conn, end: usize) {
        let mut has_earlier = false;
        while let Some(sent) = self.clients[conn].next(end) {
            if self.clients[conn].is_implied(&sent) {
                continue;
            }
            self.builder.wait_until(at_ms);
            if let Some(earlier) = self.builder.scenario.steps.last_mut().filter(|_| has_earlier) {
                earlier.pipelined = true;
            }
            self.builder.add_sent(conn, sent);
            has_earlier = true;
        }
    }

    /// What no client can notice is left out.
    fn add_request(&mut self, at_ms: u64, request: &Management) {
        let mut steps = Vec::from_iter(self.builder.steps_of(request));
        let is_unnoticed = |it: &Step| it.is_read_only() || matches!(it.op, Op::PutParameter(_));
        steps.retain(|it| !is_unnoticed(it) || matches!(it.op, Op::AdminToken(_) | Op::Select(_)));
        for step in &mut steps {
            if let Op::Select(select) = &mut step.op {
                choose_by_spans(select);
            } else if let Op::AdminAck(AdminAck { by, vhost, queue }) = step.op.clone() {
                step.op = Remove { by, vhost, queue, ..Remove::default() }.into();
            }
        }
        if !steps.iter().all(is_unnoticed)
            && !matches!(&steps[..], [_, Step { op: Op::Import(Import { reset: false, .. }), .. }])
        {
            self.builder.wait_until(at_ms);
            steps.into_iter().for_each(|step| _ = self.builder.push(step));
        }
    }

    fn add_disk_fault(&mut self, at_ms: u64, disk: &Disk) {
        let Some(storage) = &self.builder.tape.config.storage else { return };
        if disk.fault != DiskFault::None {
            self.add_at(at_ms, DiskError { after: 0, full: disk.fault == DiskFault::Full });
        } else if let Some(free_bytes) = disk.free {
            let free =
                Some(free_bytes).filter(|&it| it < storage.free_limit_bytes.saturating_mul(2));
            if std::mem::replace(&mut self.free_bytes, free) != free {
                self.add_at(at_ms, DiskSpace { free });
            }
        }
    }

    /// `events` begin with a shutdown or a death. Returns how many of them the step stands for.
    fn add_restart(&mut self, events: &[Event]) -> usize {
        let at_ms = events[0].at_ms;
        let Some(count) =
            events.iter().position(|it| matches!(it.what, What::Started(StartMode::Serve)))
        else {
            if matches!(events[0].what, What::Shutdown) {
                self.add_at(at_ms, Shutdown {});
            }
            return events.len();
        };
        let (mut then, mut has_lost_writes, mut jump_ms) = (Inspection::Nothing, false, 0i64);
        for event in &events[..count] {
            match &event.what {
                What::Started(StartMode::Check) => then = Inspection::Check,
                What::Started(StartMode::Repair) => then = Inspection::Repair,
                What::Ended(death) => has_lost_writes |= death.has_lost_writes,
                What::WallJumped(ms) => jump_ms = jump_ms.saturating_add(*ms),
                _ => {}
            }
        }
        if jump_ms != 0 {
            self.add_at(at_ms, WallJump { ms: jump_ms });
        }
        let down = events[count].at_ms - at_ms;
        match events[0].what {
            What::Shutdown => self.add_at(at_ms, Restart { down, then }),
            _ if has_lost_writes => self.add_at(at_ms, Crash { down, then, ..Crash::default() }),
            _ => self.add_at(at_ms, Kill { down, then, ..Kill::default() }),
        }
        self.builder.at_ms = events[count].at_ms;
        count
    }
}
