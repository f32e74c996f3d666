//! Takes each step on both brokers, and starts the next only when both are idle.
//!
//! A client first waits for its reply and its confirms. But RabbitMQ's queues work
//! on after that, and nothing in AMQP says when they are done. So both brokers are polled until
//! a poll shows nothing new and they agree. They differ only if one has not caught up with the
//! other after a long time.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::deliberate::ignored_fields;
use super::difference::Difference;
use super::finding::Mode;
use super::observation::{Field, Line};
use super::player::Player;
use super::vhost::Vhost;
use crate::scenario::op::{Consume, Publish};
use crate::scenario::{ClientId, Op, Scenario, Step, Table, Value};

/// A TTL up to this long is waited out after each step. A longer one must outlast the play.
const MAX_SHORT_TTL_MS: u64 = 1_000;
/// For the rounding of the brokers' clocks.
const TTL_MARGIN_MS: u64 = 2;
const MAX_PAUSE: Duration = Duration::from_millis(200);
/// Brokers that still change after this long end the comparison with an error.
const MAX_SETTLING: Duration = Duration::from_secs(120);

pub(super) struct Lockstep<'a> {
    pub players: [Player<'a>; 2],
    pub scenario: &'a Scenario,
    mode: Mode,
    patience: Duration,
    /// The longest short TTL so far, which each step waits out.
    expiry: Duration,
    /// What each broker's clients saw in the last step.
    pub seen: [Vec<Line>; 2],
    has_traffic: bool,
    ignored: Vec<Field>,
    drained: Vec<String>,
}

impl<'a> Lockstep<'a> {
    pub fn new(
        vhosts: &'a mut [Vhost; 2],
        scenario: &'a Scenario,
        mode: Mode,
        patience: Duration,
    ) -> Self {
        let players = vhosts.each_mut().map(Player::new);
        let (expiry, seen, drained) = Default::default();
        Self {
            players,
            scenario,
            mode,
            patience,
            expiry,
            seen,
            has_traffic: false,
            ignored: ignored_fields(scenario),
            drained,
        }
    }

    /// Plays from the step at `first` on, and then empties the queues, until the brokers differ.
    pub fn play(&mut self, first: usize) -> Result<Option<Difference>> {
        let steps = &self.scenario.steps;
        steps[..first].iter().for_each(|it| self.note_ttls(&it.op));
        for (index, step) in steps.iter().enumerate().skip(first) {
            if !self.take(step)? {
                return Ok(Some(Difference::new(&steps[..=index], step, &self.seen)));
            }
        }
        while let Some(step) = self.next_ending_step() {
            if !self.take(&step)? {
                return Ok(Some(Difference::new(steps, &step, &self.seen)));
            }
        }
        Ok(None)
    }

    /// At the end the clients close their channels, and an auditor consumes all that is left.
    pub fn next_ending_step(&mut self) -> Option<Step> {
        let mut closes = self.players.iter().flat_map(Player::closing_steps);
        if let Some(close) = closes.find(|it| it.client != ClientId::AUDITOR) {
            return Some(close);
        }
        let mut queues = self.players.iter().flat_map(|it| &it.queues);
        let (queue, _) =
            queues.find(|&(name, &ready)| ready > 0 && !self.drained.contains(name))?;
        self.drained.push(queue.clone());
        let consume = Consume { queue: queue.clone(), no_ack: true, ..Consume::default() };
        Some(Step::new(ClientId::AUDITOR, self.drained.len() as u16, consume))
    }

    /// Says whether the brokers agree afterwards.
    pub fn take(&mut self, step: &Step) -> Result<bool> {
        self.note_ttls(&step.op);
        match &step.op {
            // Each message of a burst would race with the expiry and the dead letters of the last.
            Op::Publish(burst @ Publish { count: Some(count), .. }) => {
                let one =
                    Step::new(step.client, step.channel, Publish { count: None, ..burst.clone() });
                return (0..*count).try_fold(true, |agree, _| Ok(agree && self.take(&one)?));
            }
            Op::Wait(wait) => sleep(Duration::from_millis(wait.ms)),
            _ => {}
        }
        self.players.iter_mut().try_for_each(|it| it.take(step))?;
        self.has_traffic |= matches!(step.op, Op::Publish(_) | Op::Consume(_));
        if !self.has_traffic {
            // Until there are messages or consumers, a broker has done all when it answers.
            self.seen = self.players.each_mut().map(Player::answers);
            if self.agree() {
                return Ok(true);
            }
        }
        self.settle()
    }

    /// From now on, a broker is not expected to catch up with the other.
    pub fn limit_patience(&mut self, limit: Duration) {
        self.patience = self.patience.min(limit);
    }

    fn settle(&mut self) -> Result<bool> {
        let began = Instant::now();
        self.seen = self.poll()?;
        let mut changed = Instant::now();
        let mut pause = Duration::ZERO;
        loop {
            sleep(pause);
            let (quiet, seen) = (changed.elapsed(), self.poll()?);
            if seen != self.seen {
                ensure!(began.elapsed() < MAX_SETTLING, "the brokers do not become idle");
                (self.seen, changed, pause) = (seen, Instant::now(), Duration::ZERO);
                continue;
            }
            let agree = self.agree();
            let needed = if agree { self.expiry } else { self.expiry.max(self.patience) };
            if quiet >= needed {
                return Ok(agree);
            }
            pause = match agree {
                true => needed.saturating_sub(changed.elapsed()),
                false => changed.elapsed().min(MAX_PAUSE),
            };
        }
    }

    fn poll(&mut self) -> Result<[Vec<Line>; 2]> {
        let mut seen = [self.players[0].poll()?, self.players[1].poll()?];
        for line in seen.iter_mut().flatten() {
            self.ignored.iter().for_each(|&field| line.leave_out(field));
        }
        Ok(seen)
    }

    fn agree(&self) -> bool {
        let [a, b] = &self.seen;
        match self.mode {
            Mode::Same => a == b,
            Mode::Lavinmq => a
                .iter()
                .filter_map(Line::delivery_or_count)
                .eq(b.iter().filter_map(Line::delivery_or_count)),
        }
    }

    fn note_ttls(&mut self, op: &Op) {
        let named = |Table(entries): &Table| {
            let ttl = entries.iter().find(|it| it.0.ends_with("message-ttl"))?;
            match &ttl.1 {
                &Value::Int(ms) | &Value::Narrow(_, ms) => u64::try_from(ms).ok(),
                Value::Text(ms) => ms.parse().ok(),
                _ => None,
            }
        };
        let ttl_ms = match op {
            Op::DeclareQueue(it) => named(&it.args),
            Op::PutPolicy(it) => named(&it.args),
            Op::Publish(it) => it.expiration.as_ref().and_then(|ms| ms.parse().ok()),
            _ => None,
        };
        if let Some(ms) = ttl_ms.filter(|&ms| ms <= MAX_SHORT_TTL_MS) {
            self.expiry = self.expiry.max(Duration::from_millis(ms + TTL_MARGIN_MS));
        }
    }
}
