//! The scenario so far, and the choices that its seed has made.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

pub(super) type Action = fn(&mut Generator);

#[derive(Default, Clone, Copy)]
pub(super) struct Features {
    pub quorum: bool,
    pub dead_letters: bool,
    pub ttls: bool,
    pub limits: bool,
    pub priorities: bool,
    pub policies: bool,
    pub single_active: bool,
    pub confirms: bool,
    pub transactions: bool,
    pub cc_and_bcc: bool,
    /// Clients publish messages again with the headers that they came with.
    pub retries: bool,
    /// Direct reply-to.
    pub replies: bool,
    /// Queues, bindings and consumers come and go.
    pub topology_changes: bool,
    pub mistakes: bool,
}

impl Features {
    /// Whether one publish may reach several of the queues that have features.
    pub fn may_fan_out(self) -> bool {
        !(self.dead_letters && (self.ttls || self.limits))
    }
}

/// One of the queues that have features, `q1` and on. Beside them are `dead` and `tap`.
#[derive(Clone)]
pub(super) struct Queue {
    pub number: usize,
    pub is_quorum: bool,
    /// The fields of its `queue.declare`.
    pub declaration: String,
}

pub(super) struct Generator {
    pub rng: ChaCha8Rng,
    pub text: String,
    pub is_lavinmq: bool,
    pub uses: Features,
    pub queues: Vec<Queue>,
    pub serial: usize,
}

impl Generator {
    pub fn add(&mut self, step: impl AsRef<str>) {
        self.text.extend([step.as_ref(), "\n"]);
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.random_range(0..items.len())].clone()
    }

    /// A field of a step, or nothing.
    pub fn maybe(&mut self, percent: u32, fields: &[&str]) -> String {
        if self.chance(percent) { self.pick(fields).into() } else { String::new() }
    }

    /// Takes some of the actions. Each comes with its weight, and whether the scenario has it.
    pub fn act(&mut self, actions: &[(Action, usize, bool)]) {
        let actions: Vec<_> = (actions.iter().filter(|it| it.2))
            .flat_map(|&(it, weight, _)| std::iter::repeat_n(it, weight))
            .collect();
        for _ in 0..self.pick(&[6, 12, 18, 26]) {
            self.pick(&actions)(self);
        }
    }

    pub fn queue(&mut self) -> Queue {
        self.pick(&self.queues.clone())
    }

    /// A number that no earlier call has given.
    pub fn serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }
}

pub(super) fn table(entries: &[String]) -> String {
    let entries: Vec<_> = entries.iter().map(String::as_str).filter(|it| !it.is_empty()).collect();
    format!("{{{}}}", entries.join(", "))
}
