//! A scenario as it is put together from a tape.

use std::collections::{BTreeSet, VecDeque};

use leveret_core::Config;

use super::aliases::Aliases;
use super::frames::{self, Sent};
use super::tape::{Management, Tape};
use super::{handshake, requests};
use crate::recording::Conn;
use crate::scenario::op::{Connect, Pause, Wait};
use crate::scenario::{ClientId, Op, Scenario, Settings, Step};

/// One connection, as steps.
#[derive(Debug)]
pub(super) struct Conversation {
    pub client: ClientId,
    pub connect: Connect,
    pub sent: Vec<Sent>,
}

/// One for each of the tape's streams. `None` if more are open at once than there are names.
pub(super) fn conversations(tape: &mut Tape) -> Option<Vec<Conversation>> {
    let (mut free, mut in_use) =
        (VecDeque::from_iter((0..ClientId::COUNT).map(ClientId)), BTreeSet::new());
    let resumed = tape.start.as_ref().map_or(&[][..], |it| &it.state.connections);
    let mut all = Vec::new();
    for (conn, stream) in tape.streams.iter_mut().enumerate() {
        while let Some(&(last_event, client)) = in_use.first()
            && last_event < stream.first_event
        {
            in_use.pop_first();
            free.push_back(client);
        }
        let client = free.pop_front()?;
        in_use.insert((stream.last_event, client));
        let (mut connect, start) = match resumed.get(conn) {
            Some(state) => handshake::resumed(state, &tape.config),
            None => handshake::connect(stream, &tape.config),
        };
        let mut sent =
            frames::cut(&mut stream.sent, start, frame_max_bytes(&connect, &tape.config));
        handshake::add_secrets(&stream.checks, &mut connect, &mut sent);
        all.push(Conversation { client, connect, sent });
    }
    Some(all)
}

fn frame_max_bytes(connect: &Connect, config: &Config) -> usize {
    connect.frame_max.filter(|&it| it > 0).unwrap_or(config.frame_max_bytes).max(4096) as usize
}

pub(super) struct Builder<'a> {
    pub tape: &'a Tape,
    pub conversations: &'a [Conversation],
    pub scenario: Scenario,
    pub aliases: Aliases,
    /// The time on the tape that the steps have reached.
    pub at_ms: u64,
}

impl<'a> Builder<'a> {
    pub fn new(tape: &'a Tape, conversations: &'a [Conversation]) -> Self {
        // Only chaos lets the seed decide more than names.
        let seed = tape.config.chaos.as_ref().map_or(0, |it| it.seed);
        let scenario = Scenario {
            settings: Settings { seed, ..Settings::of_config(&tape.config) },
            steps: Vec::new(),
        };
        Self { tape, conversations, scenario, aliases: Aliases::default(), at_ms: 0 }
    }

    /// Returns the index of the step.
    pub fn push(&mut self, mut step: Step) -> usize {
        self.aliases.apply(&mut step, &mut self.scenario.steps);
        self.scenario.steps.push(step);
        self.scenario.steps.len() - 1
    }

    pub fn add(&mut self, op: impl Into<Op>) {
        self.push(Step::of_world(op));
    }

    pub fn add_for(&mut self, conn: Conn, channel: u16, op: impl Into<Op>) -> usize {
        self.push(Step::new(self.conversations[conn].client, channel, op))
    }

    pub fn wait_until(&mut self, at_ms: u64) {
        if at_ms > self.at_ms {
            self.add(Wait { ms: at_ms - self.at_ms });
            self.at_ms = at_ms;
        }
    }

    /// Lets time pass in which the broker does nothing by itself.
    pub fn pause_until(&mut self, at_ms: u64) {
        while at_ms > self.at_ms {
            let ms = u32::try_from(at_ms - self.at_ms).unwrap_or(u32::MAX);
            self.add(Pause { ms });
            self.at_ms += u64::from(ms);
        }
    }

    pub fn add_sent(&mut self, conn: Conn, sent: Sent) {
        let index = self.add_for(conn, sent.channel, sent.op);
        match self.tape.streams[conn].replayed.choices.get(&sent.bytes.end) {
            Some(all) => all.iter().for_each(|it| self.aliases.note_origin(&it.name, index)),
            None if self.tape.is_replayed => {}
            None => self.aliases.note_unknown(&self.scenario.steps[index].op, index),
        }
    }

    /// The steps of a request. One that closes a connection which the tape lacks names no client.
    pub fn steps_of(&self, request: &Management) -> impl Iterator<Item = Step> + use<> {
        let client =
            request.conn.map_or(ClientId(ClientId::COUNT - 1), |it| self.conversations[it].client);
        requests::ops(request).into_iter().map(move |op| Step::new(client, 0, op))
    }
}
