//! Tells what becomes of each message, from the model's logs.

use std::collections::BTreeSet;

use leveret_core::manage::Discard;

use super::{Fact, FactKind, quote};
use crate::generated_names::without_generated_names;
use crate::model::{Loss, Message, MessageId, Model, Queue, Stage, State};
use crate::recording::What;
use crate::scenario::Value;

/// With more queues than this, their logs are read once for each step and millisecond. That is
/// quicker, and tells the facts of that moment queue by queue.
const FEW_QUEUES: usize = 16;

/// How much of a queue's logs has been told.
#[derive(Debug, Default, Clone, Copy)]
struct Told {
    changes: usize,
    losses: usize,
    copies: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Narrator {
    pub facts: Vec<Fact>,
    queues: Vec<Told>,
    messages: usize,
    /// The messages that wait in transactions.
    uncommitted: Vec<MessageId>,
    event: usize,
    step: Option<usize>,
    /// When the broker last recovered, on the queues' clock.
    started_ms: u64,
}

impl Narrator {
    /// `model` has followed the event with this index.
    pub fn watch(&mut self, event: usize, model: &Model<'_>) {
        let (events, queues) = (&model.recording().events, model.engine.queues());
        if model.recording().steps_end.is_some_and(|end| event >= end) {
            return;
        } else if let What::Step(index) = events[event].what {
            self.step = Some(index);
        } else if let What::ClockResumed(_) = events[event].what {
            self.started_ms = model.clock_ms();
        }
        let moment_goes_on = events.get(event + 1).is_some_and(|next| {
            next.at_ms == events[event].at_ms
                && !matches!(next.what, What::Step(_) | What::Died(_))
                && model.recording().steps_end != Some(event + 1)
        });
        if queues.len() > FEW_QUEUES && moment_goes_on {
            return;
        }
        self.event = event;
        self.tell_publishes(model);
        self.queues.resize(queues.len(), Told::default());
        // A message leaves one queue before it enters the next.
        let mut news: Vec<_> = (queues.iter().zip(&self.queues).enumerate())
            .filter(|(_, (it, told))| {
                (it.changes().len(), it.losses.len()) != (told.changes, told.losses)
            })
            .map(|(id, (queue, told))| (queue.copies().len() > told.copies, id))
            .collect();
        news.sort_unstable();
        news.into_iter().for_each(|(_, id)| self.tell_queue(id, model));
    }

    fn tell(&mut self, message: &Message<'_>, kind: FactKind, predicate: String, at_ms: u64) {
        let properties = message.properties();
        let ids = [properties.message_id, properties.correlation_id]
            .map(|id| id.map(|id| String::from_utf8_lossy(id).into_owned()));
        let name = ids.iter().flatten().next().cloned();
        let subject = name.map_or("a message".into(), |id| Value::Text(id).to_string());
        self.facts.push(Fact {
            event: self.event,
            at_ms,
            step: self.step,
            kind,
            subject,
            predicate,
            ids,
        });
    }

    /// Tells of the messages that reach no queue. The logs of queues have the others.
    fn tell_publishes(&mut self, model: &Model<'_>) {
        let mut waiting = std::mem::take(&mut self.uncommitted);
        waiting.extend(self.messages..model.engine.messages().len());
        self.messages = model.engine.messages().len();
        for id in waiting {
            let message = model.message(id);
            let route = || route(message.exchange, message.key);
            let predicate = match message.stage {
                Stage::Uncommitted if message.refusals == 0 => {
                    self.uncommitted.push(id);
                    continue;
                }
                Stage::RolledBack => "is rolled back with its transaction".into(),
                _ if let Some(gate) = &message.dropped_at => {
                    format!("is dropped as a duplicate by {gate}")
                }
                _ if message.queues.is_empty() && message.mandatory => {
                    format!("is returned: {} lead to no queue", route())
                }
                _ if message.queues.is_empty() => {
                    format!("is discarded: {} lead to no queue", route())
                }
                _ if message.refusals > 0 && message.deaths.is_empty() => {
                    format!("is refused: {} lead to a queue that is full", route())
                }
                _ => continue,
            };
            self.tell(message, FactKind::Loss { queue: None }, predicate, model.now_ms());
        }
    }

    fn why(&self, reason: Discard, queue: &Queue<'_>, position: usize) -> &'static str {
        let copy = queue.copy(position);
        let was_down =
            copy.entered_ms < self.started_ms && copy.deadline_ms <= Some(self.started_ms);
        match reason {
            Discard::Expired if was_down => {
                "its time to live has run out while the broker was down"
            }
            _ => why(reason),
        }
    }

    fn tell_queue(&mut self, id: usize, model: &Model<'_>) {
        let (queue, mut told) = (model.queue(id), self.queues[id]);
        let (changes, losses) = (&queue.changes()[told.changes..], &queue.losses[told.losses..]);
        let lost = BTreeSet::from_iter(losses.iter().map(|it| it.position));
        let (name, mut restarted) = (place(queue), BTreeSet::new());
        let loss = || FactKind::Loss { queue: Some(queue.name.to_string()) };
        for change in changes {
            let copy = queue.copy(change.position);
            let message = model.message(copy.message);
            let (kind, predicate) = match change.state {
                _ if change.position >= told.copies => {
                    told.copies = change.position + 1;
                    let route = route(message.exchange, message.key);
                    (FactKind::Progress, format!("enters {name}, by {route}"))
                }
                // Its queue of origin has it again.
                State::DROPPED_BY_RESTART
                    if copy.state == change.state
                        && queue.durable
                        && copy.is_persistent
                        && !message.deaths.is_empty() =>
                {
                    (
                        FactKind::Progress,
                        format!("is taken out of {name}: its death was not on the disk yet"),
                    )
                }
                State::DROPPED_BY_RESTART if copy.state == change.state => {
                    let reason = match (queue.durable, copy.is_persistent) {
                        (false, _) => "the queue is not durable",
                        (_, false) => "the message is not persistent",
                        _ => "it was not on the disk yet",
                    };
                    (loss(), format!("is lost from {name} in the restart: {reason}"))
                }
                State::DROPPED_BY_RESTART => {
                    restarted.insert(change.position);
                    continue;
                }
                _ if restarted.remove(&change.position) => {
                    (FactKind::Progress, format!("is still in {name} after the restart"))
                }
                State::Gone(_) if lost.contains(&change.position) => continue,
                State::DeadLetter(reason) => (
                    FactKind::DeadLetter,
                    format!("dies in {name}: {}", self.why(reason, queue, change.position)),
                ),
                state => (FactKind::Progress, progress(state, &name, model)),
            };
            self.tell(message, kind, predicate, model.now_ms());
        }
        for Loss { position, reason, route: onward } in losses {
            let mut predicate = format!("is discarded by {name}: ");
            predicate += &match (reason, onward) {
                (Discard::NoRoute, Some((exchange, _)))
                    if !has_exchange(queue.vhost, exchange, model) =>
                {
                    format!("its dead-letter exchange {} does not exist", quote(exchange))
                }
                (_, Some((exchange, key))) => format!("{} {}", route(exchange, key), why(*reason)),
                (_, None) => self.why(*reason, queue, *position).into(),
            };
            predicate += &format!(" [{}]", reason.name());
            self.tell(
                model.message(queue.copy(*position).message),
                loss(),
                predicate,
                model.now_ms(),
            );
        }
        self.queues[id] =
            Told { changes: queue.changes().len(), losses: queue.losses.len(), ..told };
    }
}

/// A name that the broker has made up is left out, since it differs from run to run.
fn place(queue: &Queue<'_>) -> String {
    match queue.shown_name() {
        name if queue.is_delay_queue => format!("the delayed exchange {}", quote(name)),
        name if name.starts_with("amq.gen-") => "a server-named queue".into(),
        name => format!("queue {}", quote(name)),
    }
}

fn has_exchange(vhost: &str, name: &[u8], model: &Model<'_>) -> bool {
    let (topology, name) = (model.engine.topology(), String::from_utf8_lossy(name));
    name.is_empty() || topology.has_vhost(vhost) && topology[vhost].exchanges.contains_key(&*name)
}

fn route(exchange: &[u8], key: &[u8]) -> String {
    let key = without_generated_names(&quote(key));
    match exchange {
        b"" => format!("the default exchange and key {key}"),
        _ => format!("exchange {} and key {key}", quote(exchange)),
    }
}

fn progress(state: State, name: &str, model: &Model<'_>) -> String {
    match state {
        State::Unacked(channel) => format!("is delivered from {name} to {}", model.label(channel)),
        State::WithOperator => format!("is taken from {name} by an operator"),
        State::BackOff(_) => format!("is back in {name}, and waits for its retry"),
        State::HeldDeadLetter(_) => {
            format!("is held in {name} until a queue takes its dead letter")
        }
        State::Gone(fate) => format!("leaves {name}: it is {fate}"),
        State::Ready | State::DeadLetter(_) => format!("is ready again in {name}"),
    }
}

/// For a reason that comes with a route, the route is the subject.
fn why(reason: Discard) -> &'static str {
    match reason {
        Discard::Rejected => "it is rejected",
        Discard::Expired => "its time to live is over",
        Discard::MaxLength | Discard::Refused => "the queue is at its length limit",
        Discard::DeliveryLimit => "it has been returned more often than the delivery limit allows",
        Discard::Cycle => "lead back to a queue where it has died, with no reject since",
        Discard::NoRoute => "lead to no queue",
        Discard::TargetFull => "lead only to queues that are full",
        Discard::QueueExpired => "the queue has gone unused for its x-expires",
        Discard::QueueDeleted => "the queue is deleted",
        Discard::Purged => "the queue is purged",
        Discard::Damaged => "the disk has damaged it",
        Discard::Duplicate => "an earlier message has had its key",
    }
}
