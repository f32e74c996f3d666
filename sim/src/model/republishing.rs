//! Where dead letters and delayed messages go, and what becomes of those that no queue takes.

use leveret_core::manage::Discard;

use super::access::{Agent, Right};
use super::{Hazard, Message, Model, Queue, QueueId, Ruling, State};

impl<'a> Model<'a> {
    /// Refuses a new message that names a dead-letter exchange which `user` may not write to.
    pub(super) fn accept_named_route(
        &self,
        user: Option<&'a [u8]>,
        message: &mut Message<'a>,
    ) -> Ruling<()> {
        let has_route =
            super::message::ROUTE_HEADERS.iter().any(|it| message.headers().get(it).is_some());
        if has_route && self.access.is_lavinmq(message.vhost) {
            if let [Some(exchange), key] = message.named_route {
                self.may_send(user, message, exchange, key)?;
            }
            message.route_author = Some(user);
        }
        Ok(())
    }

    fn may_send(
        &self,
        user: Option<&'a [u8]>,
        message: &Message<'a>,
        exchange: &[u8],
        key: Option<&[u8]>,
    ) -> Ruling<()> {
        let keys = key.map_or_else(|| message.keys(), |key| vec![key]);
        Agent { model: self, user, vhost: message.vhost }.may_route_as_topic(
            Right::Write,
            exchange,
            &keys,
        )
    }

    /// The exchange, and the new key if there is one.
    fn dead_letter_route(
        &self,
        queue: &Queue<'a>,
        message: &Message<'a>,
    ) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        let [exchange, key] =
            super::message::ROUTE_HEADERS.map(|it| queue.arguments.text(it).map(str::as_bytes));
        match (message.route_author.filter(|_| queue.arguments.is_lavinmq), message.named_route) {
            (Some(_), [Some(own), own_key]) => Some((own, own_key.or(key))),
            (Some(user), [None, own_key @ Some(_)])
                if self.may_send(user, message, exchange?, own_key).is_ok() =>
            {
                Some((exchange?, own_key))
            }
            _ => Some((exchange?, key)),
        }
    }

    pub(super) fn republish(&mut self, id: QueueId, position: usize) {
        let (clock_ms, queue) = (self.clock_ms(), &self.queues[id]);
        let old = &self.messages[queue.copy(position).message];
        let (mut message, exchange, death) = match queue.copy(position).state {
            State::Dying(reason) | State::Unrouted(reason) => {
                let Some(route) = self.dead_letter_route(queue, old) else {
                    return self.queues[id].drop(position, reason);
                };
                (
                    old.dead_letter(queue, route, reason, self.timestamp_s()),
                    route.0.to_vec(),
                    Some(reason),
                )
            }
            _ => (old.released(), queue.name.as_bytes().to_vec(), None),
        };
        let must_arrive = queue.arguments.text("x-dead-letter-strategy") == Some("at-least-once");
        let is_lavinmq = queue.arguments.is_lavinmq;
        let reached = self.route(&exchange, &message);
        let is_open =
            |&to: &QueueId| death.is_none() || !message.haunts(&self.queues[to], is_lavinmq);
        message.queues = reached.iter().copied().filter(is_open).collect();
        let (open, key) = (message.queues.len(), message.key);
        self.hazards.note(Hazard::CycleForSomeDestinations, 0 < open && open < reached.len());

        let body_bytes = message.content.body.len();
        let takers =
            message.queues.iter().filter(|&&to| !self.queues[to].turns_away(body_bytes)).count();
        if let Some(reason) = death.filter(|_| must_arrive && (takers == 0 || takers < open)) {
            self.queues[id].failed_route = Some([message.exchange, key]);
            return self.queues[id].hold(position, reason, clock_ms);
        }
        self.hazards.note(
            Hazard::DeadLetterPassesHeldOne,
            takers > 0 && self.queues[id].unrouted().any(|it| it != position),
        );
        if open > 0 {
            self.messages.push(message);
            self.enqueue(self.messages.len() - 1);
        }
        let losses = [
            (Discard::Cycle, open < reached.len()),
            (Discard::NoRoute, reached.is_empty()),
            (Discard::TargetFull, open > 0 && takers == 0),
        ];
        for (reason, _) in losses.into_iter().filter(|it| it.1) {
            self.queues[id].count_dropped(reason, 1);
            self.note_loss(id, reason, 1, Some((exchange.clone(), key.into())));
        }
        let queue = &mut self.queues[id];
        death
            .filter(|_| takers > 0)
            .into_iter()
            .for_each(|it| queue.discards.count_dead_lettered(it));
        queue.set_state(position, State::Gone(death.map_or("released", |_| "dead-lettered")));
    }

    /// A client gives a copy back. `how` is the retry type that this counts as, if any.
    pub(super) fn give_back(&mut self, id: QueueId, position: usize, how: Option<&str>) {
        let (clock_ms, queue) = (self.clock_ms(), &mut self.queues[id]);
        queue.give_back(position, how, clock_ms);
        if queue.copy(position).state.is_gone()
            && !queue.deleted
            && !queue.arguments.has("x-delivery-limit")
        {
            self.note_loss(id, Discard::DeliveryLimit, 1, None);
        }
    }
}
