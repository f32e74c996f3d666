//! The state that all moves share while a scenario is made.

use super::dice::{Dice, Rate};
use super::edges::Edges;
use super::plan::{Actor, ExtensionPlan, TopologyPlan, TrafficPlan};
use crate::scenario::{ClientId, Op, Step};

/// Something that a generator can do. It adds any number of steps.
pub(super) type Move = fn(&mut Generator<'_>);

pub(super) struct Generator<'a> {
    pub dice: Dice<'a>,
    pub steps: Vec<Step>,
    pub has_storage: bool,
    pub has_extensions: bool,
    pub has_operators: bool,
    /// It has no disk, and little memory.
    pub is_low_on_memory: bool,
    /// It has small pages, and too little memory to keep many.
    pub has_small_pages: bool,
    pub clients: usize,
    pub channels: usize,
    /// How often a step does not wait for the network to fall quiet.
    pub pipelining: Rate,
    /// Inverts `pipelining`, so that long runs of steps are in flight together.
    pub inverts_pipelining: bool,
    pub no_wait: Rate,
    /// How often a request is one that the broker should refuse.
    pub mistakes: Rate,
    pub extensions: ExtensionPlan,
    pub topology: TopologyPlan,
    pub traffic: TrafficPlan,
    pub edges: Edges,
    /// The moves that are made only once, and have been.
    made: Vec<&'static str>,
}

impl<'a> Generator<'a> {
    pub fn new(mut dice: Dice<'a>) -> Self {
        let (has_storage, has_extensions) = (!dice.one_in(3), !dice.one_in(3));
        let extensions =
            if has_extensions { ExtensionPlan::draw(&mut dice) } else { Default::default() };
        Self {
            steps: Vec::new(),
            has_storage,
            has_extensions,
            is_low_on_memory: false,
            has_small_pages: false,
            has_operators: dice.one_in(3),
            extensions,
            clients: if dice.one_in(50) { 300 } else { dice.pick(&[1, 2, 2, 3, 3, 4, 8]) },
            channels: dice.pick(&[1, 1, 2, 3]),
            pipelining: dice.rate(),
            inverts_pipelining: dice.one_in(5),
            no_wait: dice.rate(),
            mistakes: dice.low_rate(),
            topology: TopologyPlan::draw(&mut dice, has_storage, extensions),
            traffic: TrafficPlan::draw(&mut dice, has_storage),
            edges: Edges::default(),
            made: Vec::new(),
            dice,
        }
    }

    pub fn actor(&mut self) -> Actor {
        let client = ClientId(self.dice.below(self.clients) as u16);
        (client, self.edges.channel(self.dice.below(self.channels)))
    }

    /// One of the last few of `actors` as a rule, since the step makes most sense for them.
    pub fn likely(&mut self, actors: impl Fn(&Self) -> &[Actor]) -> Actor {
        let count = actors(self).len();
        if count == 0 || self.dice.one_in(8) {
            return self.actor();
        }
        let back = self.dice.below(count.min(4));
        actors(self)[count - 1 - back]
    }

    /// Whether this is the first call with `name`.
    pub fn is_first(&mut self, name: &'static str) -> bool {
        let is_first = !self.made.contains(&name);
        self.made.extend(is_first.then_some(name));
        is_first
    }

    pub fn no_wait(&mut self) -> bool {
        self.dice.at(self.no_wait)
    }

    pub fn mistake(&mut self) -> bool {
        self.dice.at(self.mistakes)
    }

    pub fn add(&mut self, (client, channel): Actor, op: impl Into<Op>) {
        let mut op = op.into();
        self.edges.change(&mut self.dice, &mut op);
        let pipelined = self.dice.at(self.pipelining) != self.inverts_pipelining;
        self.steps.push(Step { pipelined, ..Step::new(client, channel, op) });
    }

    /// Has the next step start without waiting for the last.
    pub fn pipeline_last(&mut self) {
        self.steps.last_mut().into_iter().for_each(|step| step.pipelined = true);
    }

    /// Adds a step of the world as it is, without a choice.
    pub fn add_plainly(&mut self, op: impl Into<Op>) {
        self.steps.push(Step::new(ClientId(0), 0, op));
    }

    pub fn add_for_anyone(&mut self, op: impl Into<Op>) {
        let actor = self.actor();
        self.add(actor, op);
    }
}
