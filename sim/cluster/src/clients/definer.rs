//! A client that makes and deletes queues, users and policies, and one that looks which there are.

use std::collections::VecDeque;

use leveret_core::client::{Client, Event};
use leveret_core::manage::*;
use leveret_core::wire::{Method, OwnedTable, QueueDeclare, QueueDelete, Value};
use leveret_sim_kit::Verdict;

use super::job::{CHANNEL, Job, Scene};
use super::topology::VHOST;
use crate::check::definitions::{Definitions, State};
use crate::scenario::step::Define;

/// A definer deletes its oldest once it has so many.
const KEPT: usize = 2;

/// A definition's number decides its kind. `None` is a queue.
fn setting(number: usize) -> Option<Setting> {
    let name = format!("d{number}");
    match number % 3 {
        0 => None,
        1 => Some(Setting::User(UserSpec { name, ..Default::default() })),
        _ => Some(Setting::Policy(PolicySpec {
            vhost: VHOST.into(),
            name,
            pattern: "^plain$".into(),
            apply_to: "queues".into(),
            priority: number as i64,
            definition: OwnedTable::new().with("max-length", Value::U32(1_000_000 + number as u32)),
            ..Default::default()
        })),
    }
}

pub(crate) struct Definer {
    step: Define,
    sent_count: u32,
    next_ms: u64,
    created: VecDeque<usize>,
    unanswered: Option<usize>,
}

impl Definer {
    pub fn new(step: Define) -> Self {
        Self { step, sent_count: 0, next_ms: 0, created: VecDeque::new(), unanswered: None }
    }

    fn note_reply(&mut self, definitions: &mut Definitions) {
        let number = self.unanswered.take().expect("a request was sent");
        let state = &mut definitions.states[number];
        *state = if *state == State::Creating { State::Created } else { State::Deleted };
        self.created.extend((*state == State::Created).then_some(number));
    }
}

impl Job for Definer {
    fn connect(&mut self, _: &mut Client, _: &mut Scene) {
        self.unanswered = None;
    }

    fn act(&mut self, amqp: &mut Client, scene: &mut Scene) -> Option<Request> {
        self.deadline().filter(|&it| it <= scene.now_ms)?;
        self.sent_count += 1;
        self.next_ms = scene.now_ms + u64::from(self.step.every_ms);
        let states = &mut scene.definitions.states;
        let oldest = if self.created.len() >= KEPT { self.created.pop_front() } else { None };
        let number = *self.unanswered.insert(oldest.unwrap_or(states.len()));
        match oldest {
            Some(_) => states[number] = State::Deleting,
            None => states.push(State::Creating),
        }
        let queue = &format!("d{number}");
        match (setting(number), oldest) {
            (Some(setting), Some(_)) => return Some(Request::DeleteSetting(setting.key())),
            (Some(setting), None) => return Some(Request::Put(Definition::Setting(setting))),
            (None, Some(_)) => amqp.send(CHANNEL, QueueDelete { queue, ..Default::default() }),
            (None, None) => {
                amqp.send(CHANNEL, QueueDeclare { queue, durable: true, ..Default::default() })
            }
        }
        None
    }

    fn deadline(&self) -> Option<u64> {
        (self.unanswered.is_none() && self.sent_count < self.step.count).then_some(self.next_ms)
    }

    fn handle_event(&mut self, event: Event, scene: &mut Scene) -> Verdict {
        if let Event::Method {
            method: Method::QueueDeclareOk(_) | Method::QueueDeleteOk(_), ..
        } = event
        {
            self.note_reply(scene.definitions);
        }
        Ok(())
    }

    fn handle_answer(&mut self, answer: Result<Answer, Refusal>, scene: &mut Scene) -> Verdict {
        match answer {
            Ok(_) => self.note_reply(scene.definitions),
            Err(_) => self.unanswered = None,
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.unanswered.is_none() && self.sent_count == self.step.count
    }
}

/// Exports the definitions of each broker that it reaches, or of only one.
pub(crate) struct Auditor {
    is_once: bool,
    /// What was known when it asked.
    before: Option<Definitions>,
    has_answer: bool,
}

impl Auditor {
    pub fn new(is_once: bool) -> Self {
        Self { is_once, before: None, has_answer: false }
    }
}

impl Job for Auditor {
    fn connect(&mut self, _: &mut Client, _: &mut Scene) {
        (self.before, self.has_answer) = (None, false);
    }

    fn act(&mut self, _: &mut Client, scene: &mut Scene) -> Option<Request> {
        self.deadline()?;
        self.before = Some(scene.definitions.clone());
        Some(Request::Export { vhost: None })
    }

    fn deadline(&self) -> Option<u64> {
        self.before.is_none().then_some(0)
    }

    fn handle_answer(&mut self, answer: Result<Answer, Refusal>, scene: &mut Scene) -> Verdict {
        let (Ok(Answer::Definitions(all)), Some(before)) = (answer, &self.before) else {
            return Ok(());
        };
        self.has_answer = true;
        let found = all.iter().filter_map(|definition| match definition {
            Definition::Queue(QueueSpec { name, .. })
            | Definition::Setting(
                Setting::User(UserSpec { name, .. }) | Setting::Policy(PolicySpec { name, .. }),
            ) => name.strip_prefix('d')?.parse().ok(),
            _ => None,
        });
        scene.definitions.check_export(before, &found.collect())
    }

    fn is_done(&self) -> bool {
        self.is_once && self.has_answer
    }
}
