//! Moving or deleting one message after another, and the report of that.

use std::collections::BTreeMap;

use leveret_core::manage::{LifeEvent, MessageState, Obstacle, Party, RemovalReport};

use crate::model::engine::{Engine, Outcome, State, lives};
use crate::model::env::Env;
use crate::model::ids::QueueId;

/// Where the chosen messages go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    Nowhere,
    /// The operator, who has been shown them and acks them.
    Consumer,
    Queue(QueueId),
    /// Where each dead letter has died.
    Origin,
    /// The same for any message with an `x-death` header, even one that has been sent back since.
    AnyOrigin,
}

fn consume<'a>(
    copy @ (id, position): (QueueId, usize),
    by: Party,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) {
    let it = engine.queue(id).copy(position);
    let redelivered = (it.returns > 0 || !it.has_survived_crash).then_some(it.returns > 0);
    let handover = lives::Handover { consumer_tag: None, redelivered, no_ack: false };
    lives::note_delivery(engine, copy, || by, handover, env);
    engine.deliver(copy, State::WithOperator, false, |it| &mut it.got);
    engine.settle(id, position, Outcome::Ack, env);
}

#[derive(Debug, PartialEq)]
pub(crate) struct Removal {
    pub to: Destination,
    pub count: u64,
    targets: BTreeMap<String, u64>,
    skipped: BTreeMap<Obstacle, u64>,
    /// The one target has not taken a message.
    pub stopped_by: Option<Obstacle>,
}

impl Removal {
    pub(super) fn new(to: Destination) -> Self {
        let (targets, skipped) = Default::default();
        Self { to, count: 0, targets, skipped, stopped_by: None }
    }

    pub(super) fn remove<'a>(
        &mut self,
        copy @ (id, position): (QueueId, usize),
        by: Party,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let state = engine.queue(id).shown_state(position, env.clock_ms());
        let is_dead =
            engine.death_of(id, position).is_some_and(|it| it.queue != engine.queue(id).name);
        let outcome = match (state, self.to) {
            (MessageState::Unacked, _) => Err(Obstacle::Unacked),
            (_, Destination::Nowhere) => {
                lives::note(engine, copy, |_| LifeEvent::Deleted { by: by.into() }, env);
                engine.purge_one(id, position);
                Ok(None)
            }
            (_, Destination::Consumer) => {
                consume(copy, by, engine, env);
                Ok(None)
            }
            (MessageState::Expired, _) => Err(Obstacle::Expired),
            (_, Destination::Queue(to)) => engine.move_copy(copy, Some(to), by, env).map(Some),
            (_, Destination::Origin) if !is_dead => Err(Obstacle::NotDead),
            (_, Destination::Origin | Destination::AnyOrigin) => {
                engine.move_copy(copy, None, by, env).map(Some)
            }
        };
        match outcome {
            Ok(target) => {
                self.count += 1;
                if let Some(target) = target {
                    *self.targets.entry(engine.queue(target).name.to_string()).or_default() += 1;
                }
            }
            Err(it @ (Obstacle::TargetFull(_) | Obstacle::TargetMissing(_)))
                if matches!(self.to, Destination::Queue(_)) =>
            {
                self.stopped_by = Some(it)
            }
            Err(it) => *self.skipped.entry(it).or_default() += 1,
        }
    }

    /// Without its progress.
    pub fn report(&self) -> RemovalReport {
        RemovalReport {
            count: self.count,
            targets: self.targets.clone().into_iter().collect(),
            skipped: self.skipped.clone().into_iter().collect(),
            stopped_by: self.stopped_by.clone(),
            ..RemovalReport::default()
        }
    }
}
