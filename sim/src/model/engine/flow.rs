//! Moves messages into queues, out to consumers, and on as dead letters.

use leveret_core::QueueEvent;
use leveret_core::manage::{
    Arrival, Death, Discard, EVENT_EXCHANGE, LifeEvent, Obstacle, Party, TRACE_EXCHANGE, Traffic,
};
use leveret_core::wire::Properties;

use super::Engine;
use super::gates::{Passage, pass_exchanges, pass_queue};
use super::message::{Message, Stage, expiration_ms};
use super::queue::{Loss, MessageCopy, Queue, State};
use super::routing::{HashChoice, Router};
use super::{dead_letter, lives};
use crate::history::Content;
use crate::model::env::Env;
use crate::model::features::{Feature, Features};
use crate::model::hazards::Hazard;
use crate::model::ids::{ConsumerId, MessageId, QueueId};
use crate::recording::TraceCopy;

const ACCEPTED: &str = "the checkers refuse a queue event that is not due";

/// How a delivery is settled.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Outcome {
    Ack,
    Reject,
    /// With the `x-delayed-retry-type` that it counts as, if a client asked for the requeue.
    Requeue(Option<&'static str>),
    /// A shovel leaves it unsettled, which does not count as a delivery.
    Release,
}

impl<'a> Engine<'a> {
    /// The queues that the bindings send `message` to, starting from `exchange`.
    pub fn route(
        &mut self,
        exchange: &[u8],
        message: &mut Message<'a>,
        env: &Env<'a>,
    ) -> Vec<QueueId> {
        let (vhost, access) = (&self.topology[message.vhost], &*self.access);
        let router =
            Router { vhost, access, queues: &self.queues, hints: Some(&env.hints), closed: &[] };
        let route = router.route(exchange, message);
        self.hash_choices.extend(route.hash_choices);
        route
            .exchanges
            .iter()
            .for_each(|it| self.stats.count_published_to(message.vhost, it.clone()));
        message.gates = Vec::from_iter(
            route.exchanges.into_iter().map(|name| (name.clone(), vhost.exchanges[&name].serial)),
        );
        message.is_routed = !route.queues.is_empty();
        message.routed_from = message.gates.first().cloned();
        message.gates.retain(|it| self.exchange_rules(message.vhost, &it.0).is_some());
        message.arrival = route.features
            | Features::of([(Feature::DeduplicatingExchange, !message.gates.is_empty())]);
        route.queues
    }

    pub fn take_hash_choices(&mut self) -> Vec<HashChoice> {
        std::mem::take(&mut self.hash_choices)
    }

    /// Gives a routed message its id. It enters no queue before [`enqueue`](Self::enqueue).
    pub fn add_message(&mut self, message: Message<'a>) -> MessageId {
        self.messages.push(message);
        self.messages.len() - 1
    }

    /// Publishes the event with this index, which the checkers have accepted.
    pub fn publish_event(&mut self, index: usize, env: &Env<'a>) {
        let (key, properties) = &env.recording.published_events[index];
        let vhost = env.config().event_vhost.as_deref().unwrap_or_default();
        let content = Content { properties: properties.into(), ..Content::default() };
        let exchange = EVENT_EXCHANGE.as_bytes();
        self.publish_own(Message::new(vhost, exchange, key.as_bytes(), properties, content), env);
    }

    /// Publishes a copy for the firehose, which the checkers have accepted.
    pub fn publish_trace_copy(&mut self, it: &'a TraceCopy, env: &Env<'a>) {
        let content = Content { properties: (&it.properties).into(), body: (&it.body).into() };
        let (exchange, key) = (TRACE_EXCHANGE.as_bytes(), &it.routing_key);
        self.publish_own(Message::new(&it.vhost, exchange, key, &it.properties, content), env);
    }

    fn publish_own(&mut self, mut message: Message<'a>, env: &Env<'a>) {
        (message.queues, message.may_be_duplicate) =
            (self.route(message.exchange, &mut message, env), false);
        let id = self.add_message(message);
        self.enqueue(id, env);
    }

    /// Keeps a message out of all its queues, so that its publisher must get a nack.
    pub fn refuse(&mut self, id: MessageId) {
        self.messages[id].refusals = 1;
    }

    pub fn roll_back(&mut self, id: MessageId) {
        self.messages[id].stage = Stage::RolledBack;
    }

    /// Puts a message into its queues. Returns how many of them refused it.
    pub fn enqueue(&mut self, id: MessageId, env: &Env<'a>) -> usize {
        self.enqueue_if(id, |_| true, env)
    }

    /// It is no duplicate now, though it can be one behind a delayed exchange.
    pub fn enqueue_shovelled(&mut self, id: MessageId, env: &Env<'a>) -> usize {
        let body_bytes = self.messages[id].content.body.len();
        self.messages[id].may_be_duplicate = false;
        let refusals = self.enqueue_if(id, |it| it.has_room_for(body_bytes), env);
        self.messages[id].may_be_duplicate = true;
        refusals
    }

    /// Unless each of its queues `fits`, the message enters none.
    fn enqueue_if(
        &mut self,
        id: MessageId,
        fits: impl Fn(&Queue<'_>) -> bool,
        env: &Env<'a>,
    ) -> usize {
        let exchange_keys = pass_exchanges(self, id, env);
        if !self.messages[id].queues.iter().all(|&it| fits(&self.queues[it])) {
            self.refuse(id);
            return 1;
        }
        let (targets, mut is_duplicate_on_disk) = (self.messages[id].queues.clone(), false);
        for &target in &targets {
            if !self.is_live(target) {
                continue;
            }
            let (passage, is_on_disk) =
                (pass_queue(self, id, target, env), self.queues[target].is_stored(env.config()));
            let arrival = match passage {
                Passage::Duplicate => Arrival::Duplicate,
                _ => self.add_copy(id, target, env),
            };
            self.messages[id].arrivals.push((target, arrival));
            if arrival == Arrival::Duplicate {
                self.queues[target].count_dropped(Discard::Duplicate, 1);
                lives::note_refusal(self, (id, target), Discard::Duplicate, env);
                is_duplicate_on_disk |= is_on_disk;
            } else if arrival == Arrival::Refused {
                self.messages[id].refusals += 1;
            } else if let Passage::Unique(key) = passage {
                key.add_to(&mut self.queues[target].keys, is_on_disk, env);
            }
        }

        let has_target = targets.iter().any(|&it| self.is_live(it));
        let message = &mut self.messages[id];
        message.stage = Stage::Published;
        for (name, key) in exchange_keys.into_iter().filter(|_| has_target && message.refusals == 0)
        {
            let is_stored = self.topology[message.vhost].exchanges[&name].durable
                && (message.is_stored || is_duplicate_on_disk);
            key.add_to(
                self.duplicates.exchange_caches.entry((message.vhost, name)).or_default(),
                is_stored,
                env,
            );
        }
        message.refusals
    }

    fn add_copy(&mut self, id: MessageId, target: QueueId, env: &Env<'a>) -> Arrival {
        let (clock_ms, message, queue) =
            (env.clock_ms(), &self.messages[id], &mut self.queues[target]);
        let (properties, body_bytes) = (message.properties(), message.content.body.len());
        let (arguments, is_refused) = (queue.arguments, queue.refuses(body_bytes));
        if queue.refuses_without_dead_letter(body_bytes) {
            queue.count_dropped(Discard::Refused, 1);
            lives::note_refusal(self, (id, target), Discard::Refused, env);
            return Arrival::Refused;
        }

        let (wait_ms, (rank, entered_ms)) = if let Some(stream) = &mut queue.stream {
            (None, stream.append(clock_ms, env.has_storage()))
        } else if queue.is_delay_queue {
            (Some(message.delay_ms()), (clock_ms + message.delay_ms(), clock_ms))
        } else {
            let own_ms = properties.expiration.and_then(expiration_ms);
            let ttl_ms = own_ms.into_iter().chain(arguments.time_ms("x-message-ttl")).min();
            (ttl_ms, (255 - arguments.level(properties.priority.unwrap_or(0)), clock_ms))
        };
        let waits_for_consumers =
            arguments.is_lavinmq && wait_ms == Some(0) && !queue.is_delay_queue;
        let is_on_disk = queue.is_stored(env.config());
        let stores_all = arguments.queue_type() != "classic"
            || arguments.is_lavinmq
            || arguments.deduplication().is_some();
        let is_persistent = properties.delivery_mode == Some(Properties::PERSISTENT)
            || message.must_persist
            || stores_all && is_on_disk
            || queue.is_delay_queue;
        let lane = match queue.is_delay_queue {
            true => queue.delay_lane(message.delay_ms(), rank, env.config()),
            false => 0,
        };
        let position = queue.push(MessageCopy {
            lane,
            message: id,
            state: State::Ready,
            deliveries: 0,
            returns: 0,
            has_inherited_returns: false,
            entered_ms,
            deadline_ms: wait_ms.map(|ms| if waits_for_consumers { 0 } else { clock_ms + ms }),
            tried_ms: 0,
            has_survived_crash: false,
            is_persistent,
            rank,
            body_bytes,
        });
        if is_refused {
            queue.discard(position, Discard::MaxLength);
        } else {
            queue.count(|it| &mut it.enqueued);
        }
        self.messages[id].is_stored |= is_persistent && is_on_disk && !is_refused;
        lives::note(self, (target, position), |_| LifeEvent::Enqueued, env);
        match &self.queues[target] {
            _ if is_refused => Arrival::Refused,
            queue if queue.is_delay_queue => Arrival::Delayed,
            queue if queue.must_trim() => Arrival::TakenOverLimit,
            _ => Arrival::Taken,
        }
    }

    /// The message that `content` claims to be, and the position of its copy in `queue`.
    pub fn identify(
        &self,
        content: &Content<'_>,
        queue: QueueId,
    ) -> (Option<MessageId>, Option<usize>) {
        let (queue, id) = (&self.queues[queue], content.id().unwrap_or_default());
        let is_it = |&position: &usize| self.messages[queue.copy(position).message].id == id;
        let position = match queue.stream {
            Some(_) => content.stream_offset().and_then(|offset| queue.at_offset(offset)),
            None => queue.head().into_iter().chain((0..queue.copies().len()).rev()).find(is_it),
        };
        let message = position.map(|position| queue.copy(position).message);
        (message.or_else(|| self.messages.iter().rposition(|it| it.id == id)), position)
    }

    pub fn subscribe(&mut self, id: QueueId, consumer: ConsumerId) {
        self.queues[id].consumers.push(consumer);
    }

    /// An auto-delete queue goes with its last consumer.
    pub fn unsubscribe(&mut self, id: QueueId, consumer: ConsumerId, env: &Env<'a>) {
        let queue = &mut self.queues[id];
        queue.consumers.retain(|&other| other != consumer);
        queue.used_ms = env.clock_ms();
        if queue.auto_delete && queue.consumers.is_empty() {
            self.remove_queue(id, Discard::QueueDeleted);
        }
    }

    /// Makes `consumer` the queue's single active consumer.
    pub fn activate(&mut self, id: QueueId, consumer: ConsumerId) {
        self.queues[id].consumers.sort_unstable_by_key(|&it| (it != consumer, it));
    }

    /// Hands a copy out, which leaves it in `state` and adds one to `counter`.
    pub fn deliver(
        &mut self,
        (id, position): (QueueId, usize),
        state: State,
        redelivered: bool,
        counter: fn(&mut Traffic) -> &mut u64,
    ) {
        if redelivered {
            self.queues[id].count(|it| &mut it.redelivered);
        }
        self.queues[id].deliver(position, state, counter);
    }

    pub fn settle(&mut self, id: QueueId, position: usize, outcome: Outcome, env: &Env<'a>) {
        let event = match outcome {
            Outcome::Ack => LifeEvent::Acked,
            Outcome::Reject => LifeEvent::Rejected,
            Outcome::Requeue(Some(_)) => LifeEvent::Requeued { is_abandoned: false },
            Outcome::Requeue(None) | Outcome::Release => LifeEvent::Requeued { is_abandoned: true },
        };
        if self.queues[id].stream.is_none() {
            lives::note(self, (id, position), |_| event, env);
        }
        let queue = &mut self.queues[id];
        match outcome {
            Outcome::Ack if queue.stream.is_some() => queue.count(|it| &mut it.acked),
            _ if queue.stream.is_some() => {}
            Outcome::Ack => queue.acknowledge(position),
            Outcome::Reject => queue.discard(position, Discard::Rejected),
            Outcome::Release => queue.release(position),
            Outcome::Requeue(retry_type) => {
                queue.requeue(position, retry_type, env.clock_ms());
                // Only a default delivery limit is an incident, since nobody has asked for it.
                if queue.copy(position).state.is_gone()
                    && !queue.deleted
                    && !queue.arguments.has("x-delivery-limit")
                {
                    self.stats.incidents.note_loss(
                        queue,
                        Discard::DeliveryLimit,
                        1,
                        None,
                        &env.clocks,
                    );
                }
            }
        }
    }

    /// Returns how many messages were removed.
    pub fn purge(&mut self, id: QueueId) -> usize {
        let count = self.queues[id].waiting_count();
        self.queues[id].purge();
        count
    }

    pub fn purge_one(&mut self, id: QueueId, position: usize) {
        self.queues[id].drop(position, Discard::Purged);
    }

    /// Moves a copy to `target`, or without one, back to the queue that dead-lettered it. Returns
    /// the queue that has taken it, which none does that would have to refuse or drop something.
    pub fn move_copy(
        &mut self,
        (id, position): (QueueId, usize),
        target: Option<QueueId>,
        by: Party,
        env: &Env<'a>,
    ) -> Result<QueueId, Obstacle> {
        let copy = self.queues[id].copy(position);
        let old = &self.messages[copy.message];
        let (target, message) = match target {
            Some(target) => {
                (target, Message { must_persist: copy.is_persistent, ..old.successor() })
            }
            None => {
                let elsewhere = old.origin().filter(|it| it.0 != self.queues[id].name);
                let (origin, message) = elsewhere.ok_or(Obstacle::NotDead)?;
                let found = self.topology.find_queue(old.vhost, origin);
                (found.ok_or_else(|| Obstacle::TargetMissing(origin.into()))?, message)
            }
        };
        let name = self.queues[target].name.to_string();
        if !self.is_live(target) {
            return Err(Obstacle::TargetMissing(name));
        } else if !self.queues[target].has_room_for(copy.body_bytes) {
            return Err(Obstacle::TargetFull(name));
        }
        let message = Message { queues: vec![target], old_deaths: message.deaths.len(), ..message };
        let message = self.add_message(message);
        lives::note(
            self,
            (id, position),
            |_| LifeEvent::Moved { by: by.into(), to: name.into() },
            env,
        );
        self.enqueue(message, env);
        self.queues[id].set_state(position, State::Gone("moved"));
        Ok(target)
    }

    /// Where and why a copy has last died, as operators are shown.
    pub fn death_of(&self, id: QueueId, position: usize) -> Option<Death> {
        let (queue, copy) = (&self.queues[id], self.queues[id].copy(position));
        match copy.state {
            State::HeldDeadLetter(reason) => {
                Some(Death { queue: queue.name.to_string(), reason: reason.name().into() })
            }
            _ => self.messages[copy.message].death_seen_from(&queue.name),
        }
    }

    /// Follows what a queue does by itself. The core says when, and the model to which message.
    pub fn follow_queue_event(&mut self, id: QueueId, event: QueueEvent, env: &Env<'a>) {
        let (clock_ms, queue) = (env.clock_ms(), &mut self.queues[id]);
        match event {
            QueueEvent::Poll => queue.used_ms = clock_ms,
            QueueEvent::Take | QueueEvent::Show(_) | QueueEvent::ShowAt { .. } => {
                unreachable!("{event:?} is an operator's")
            }
            QueueEvent::DeleteExclusive => unreachable!("that is the end of a connection"),
            QueueEvent::Duplicate | QueueEvent::Unique => unreachable!("the model has foreseen it"),
            QueueEvent::StoreStart { .. } => unreachable!("that is a consumer's"),
            QueueEvent::Commit(end) => self.stream_mut(id).committed_end = end,
            QueueEvent::TrimTo(offset) => {
                for position in queue.trim_to(offset) {
                    lives::note(self, (id, position), |_| LifeEvent::Trimmed, env);
                }
            }
            QueueEvent::DeleteUnused => {
                let count = queue.undelivered_count();
                self.stats.incidents.note_loss(
                    queue,
                    Discard::QueueExpired,
                    count,
                    None,
                    &env.clocks,
                );
                self.remove_queue(id, Discard::QueueExpired);
            }
            QueueEvent::RepublishHeld(nth) => {
                let position = queue.held_dead_letters().nth(nth as usize).expect(ACCEPTED);
                self.republish(id, position, env);
            }
            QueueEvent::Republish => {
                let position = queue.next_to_republish(clock_ms).expect(ACCEPTED);
                self.republish(id, position, env);
            }
            QueueEvent::Trim => queue.discard(queue.head().expect(ACCEPTED), Discard::MaxLength),
            QueueEvent::Retry => {
                queue.set_state(queue.next_retry(clock_ms).expect(ACCEPTED), State::Ready);
            }
            QueueEvent::Expire => {
                let head = queue.expired_head(clock_ms).expect(ACCEPTED);
                let deadline_ms = queue.copy(head).deadline_ms;
                let ahead = head.checked_sub(1).map(|before| queue.copy(before));
                let is_sooner = ahead.is_some_and(|it| {
                    it.deliveries > 0 && it.deadline_ms.is_none_or(|ms| Some(ms) > deadline_ms)
                });
                env.hazards.note(Hazard::NewHeadExpiresSooner, is_sooner);
                let has_route = queue.arguments.has("x-dead-letter-exchange");
                let was_down = queue.copy(head).entered_ms < self.started_ms
                    && deadline_ms <= Some(self.started_ms);
                env.hazards.note(Hazard::ExpiredWhileDown, has_route && was_down);
                queue.discard(head, Discard::Expired);
            }
        }
    }

    /// Routes a dead letter, or a delayed message that is due.
    fn republish(&mut self, id: QueueId, position: usize, env: &Env<'a>) {
        let queue = &self.queues[id];
        let old = &self.messages[queue.copy(position).message];
        let (mut message, exchange, death) = match queue.copy(position).state {
            State::DeadLetter(reason) | State::HeldDeadLetter(reason) => {
                let Some(route) = dead_letter::route(&self.access, queue, old) else {
                    return self.queues[id].drop(position, reason);
                };
                let message = old.dead_letter(queue, route, reason, env.clocks.timestamp_s());
                (message, route.0.to_vec(), Some(reason))
            }
            _ => (old.released(), queue.name.as_bytes().to_vec(), None),
        };
        let must_arrive = queue.arguments.text("x-dead-letter-strategy") == Some("at-least-once");
        let is_lavinmq = queue.arguments.is_lavinmq;
        let reached = self.route(&exchange, &mut message, env);
        message.gates.retain(|it| it.0.as_bytes() != exchange);
        let is_no_cycle =
            |&to: &QueueId| death.is_none() || !message.would_cycle(&self.queues[to], is_lavinmq);
        message.queues = reached.iter().copied().filter(is_no_cycle).collect();
        let (targets, key) = (message.queues.len(), message.key);
        env.hazards.note(Hazard::CycleForSomeDestinations, 0 < targets && targets < reached.len());

        let body_bytes = message.content.body.len();
        let accepts = |&&to: &&QueueId| !self.queues[to].refuses_without_dead_letter(body_bytes);
        let mut accepted = message.queues.iter().filter(accepts).count();
        if let Some(reason) = death.filter(|_| must_arrive && (accepted == 0 || accepted < targets))
        {
            if matches!(self.queues[id].copy(position).state, State::DeadLetter(_)) {
                let cause = match (reached.len(), targets) {
                    (0, _) => Discard::NoRoute,
                    (_, 0) => Discard::Cycle,
                    _ => Discard::TargetFull,
                };
                lives::note(self, (id, position), |_| LifeEvent::Held { cause }, env);
            }
            self.queues[id].failed_route = Some([message.exchange, key]);
            return self.queues[id].hold(position, reason, env.clock_ms());
        }
        env.hazards.note(
            Hazard::DeadLetterPassesHeldOne,
            accepted > 0 && self.queues[id].held_dead_letters().any(|it| it != position),
        );
        let event = |engine: &Engine<'_>| {
            let route = lives::routing(engine, &exchange, &message);
            match death {
                Some(reason) => LifeEvent::DeadLettered { reason, route },
                None => LifeEvent::Released { route },
            }
        };
        lives::note(self, (id, position), event, env);
        if targets > 0 || !message.gates.is_empty() && message.may_be_duplicate {
            let message = self.add_message(message);
            let refusals = self.enqueue(message, env);
            accepted += usize::from(self.messages[message].dropped_at.is_some() && refusals == 0);
        }
        let losses = [
            (Discard::Cycle, targets < reached.len()),
            (Discard::NoRoute, reached.is_empty()),
            (Discard::TargetFull, targets > 0 && accepted == 0),
        ];
        let queue = &mut self.queues[id];
        for (reason, _) in losses.into_iter().filter(|it| it.1) {
            queue.count_dropped(reason, 1);
            let route = Some((exchange.clone(), key.into()));
            self.stats.incidents.note_loss(queue, reason, 1, route.clone(), &env.clocks);
            queue.losses.push(Loss { position, reason, route });
        }
        if let Some(reason) = death.filter(|_| accepted > 0) {
            queue.discards.count_dead_lettered(reason);
        }
        queue.set_state(position, State::Gone(death.map_or("released", |_| "dead-lettered")));
    }

    /// The copies that a queue loses with `page`, which are bytes from the disk. An unacked one is
    /// lost only when it is next read. `None` if two copies share an id, and cannot be told apart.
    pub fn copies_in_page(&self, queue: QueueId, page: &[u8]) -> Option<Vec<usize>> {
        let copies = self.queues[queue].copies().iter().enumerate();
        let mut found: Vec<_> =
            copies.filter(|(_, copy)| self.messages[copy.message].occurs_in(page)).collect();
        let ids = found.iter().map(|(_, copy)| self.messages[copy.message].id);
        let are_distinct = ids.collect::<std::collections::BTreeSet<_>>().len() == found.len();
        found.retain(|(_, copy)| {
            !matches!(copy.state, State::Unacked(_) | State::WithOperator | State::Gone(_))
        });
        are_distinct.then(|| found.into_iter().map(|(position, _)| position).collect())
    }

    pub fn note_damaged(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() && !self.damaged.contains(bytes) {
            self.damaged.insert(bytes.into());
        }
    }

    /// Whether a copy is unacked and damaged, so that only its consumer can still show it.
    pub fn is_only_with_consumer(&self, queue: QueueId, position: usize) -> bool {
        let copy = self.queues[queue].copy(position);
        matches!(copy.state, State::Unacked(_) | State::WithOperator)
            && self.damaged.iter().any(|it| self.messages[copy.message].occurs_in(it))
    }

    /// Drops the copies of a damaged page. `count` is what the log says, and has been checked.
    pub fn lose(&mut self, id: QueueId, positions: &[usize], count: usize, env: &Env<'a>) {
        let queue = &mut self.queues[id];
        queue.count_dropped(Discard::Damaged, count);
        self.stats.incidents.note_loss(queue, Discard::Damaged, count, None, &env.clocks);
        for &position in positions {
            queue.losses.push(Loss { position, reason: Discard::Damaged, route: None });
            queue.set_state(position, State::Gone("lost to corruption"));
        }
    }
}
