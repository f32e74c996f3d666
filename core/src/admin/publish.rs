//! Publishing messages for an operator, or saying where one would go.

use alloc::string::String;
use alloc::vec::Vec;

use super::definitions::{check_short, check_table};
use super::job::Step;
use super::refusals::{Result, conflict, denied, invalid, unavailable};
use super::rights::Rights;
use crate::access::{Principal, Right};
use crate::context::Context;
use crate::engine::{Engine, Publication, Receipt, WhenFull, check_properties, check_size};
use crate::host::TraceEvent;
use crate::host::manage::{Answer, Arrival, Discard, NewMessage, Overflow};
use crate::ids::{QueueId, VhostId};
use crate::marks::Mark;
use crate::message::{Draft, Message};
use crate::queue::{Admission, Queue};
use crate::session::Sessions;
use crate::topology::Route;
use crate::wire::{OwnedTable, Properties};

/// A request takes no more messages, however small they are.
const MAX_MESSAGES: usize = 10_000;

fn draft(
    exchange: &str,
    routing_key: &[u8],
    properties: &Properties,
    body: &[u8],
) -> Result<Draft> {
    check_short("the name of an exchange", exchange.as_bytes())?;
    check_short("a routing key", routing_key)?;
    let draft = Draft::of(exchange.as_bytes(), routing_key, properties, body);
    draft.check_routing_headers()?;
    Ok(draft)
}

pub(super) fn explain(
    vhost: VhostId,
    exchange: &str,
    routing_key: &[u8],
    headers: &OwnedTable,
    engine: &mut Engine,
) -> Result<Step> {
    let properties = Properties { headers: Some(check_table(headers)?), ..Properties::default() };
    let draft = draft(exchange, routing_key, &properties, &[])?;
    Ok(Step::Done(Answer::Route(engine.explain_route(vhost, draft.view())?)))
}

/// One request's publishes.
pub(super) struct Publisher<'a> {
    rights: &'a Rights,
    vhost: &'a str,
    principal: Principal,
    sessions: &'a Sessions,
    cx: &'a mut Context,
    /// One of them must be committed before the answer.
    is_logged: bool,
}

impl<'a> Publisher<'a> {
    pub fn new(
        rights: &'a Rights,
        vhost: &'a str,
        sessions: &'a Sessions,
        cx: &'a mut Context,
    ) -> Result<Self> {
        let principal = rights.principal(vhost, &mut cx.engine)?;
        Ok(Self { rights, vhost, principal, sessions, cx, is_logged: false })
    }

    pub fn publish_one(mut self, message: &NewMessage) -> Result<Step> {
        let arrivals = self.publish(self.accept(message, false)?)?;
        let queues = self.named(&arrivals);
        let accepted = queues.iter().all(|it| it.1 != Arrival::Refused);
        Ok(self.answer(Answer::Published { routed: !queues.is_empty(), accepted, queues }))
    }

    pub fn publish_many(mut self, into: Option<&str>, messages: &[NewMessage]) -> Result<Step> {
        let into = into.map(|name| self.queue_to_load(name)).transpose()?;
        // Only an administrator, who could arrange either, loads another's `user_id` or an internal exchange.
        let may_load_any = into.is_some() && self.rights.need_administrator().is_ok();
        let (mut count, mut unroutable, mut refusal) = (0, 0, None);
        for message in messages.iter().take(MAX_MESSAGES) {
            let outcome = self.accept(message, may_load_any).and_then(|draft| {
                self.cx.trace.emit(|| TraceEvent::NextMessage);
                match into {
                    Some(id) => {
                        self.load(id, draft, &message.exchange, may_load_any).map(|()| true)
                    }
                    None => self.publish(draft).and_then(|it| self.check_arrivals(&it)),
                }
            });
            match outcome {
                Ok(routed) => (count, unroutable) = (count + 1, unroutable + usize::from(!routed)),
                Err(cause) => refusal = Some(cause),
            }
            if refusal.is_some() {
                break;
            } else if self.cx.engine.budget.sessions == 0 || self.must_yield() {
                Mark::BatchYielded.hit();
                break;
            }
        }
        Ok(self.answer(Answer::PublishedMany { count, unroutable, refusal }))
    }

    /// Whether the next publish would have to wait, which only a new request can.
    fn must_yield(&self) -> bool {
        self.cx.engine.publish_block(0, false).is_some()
    }

    fn answer(self, answer: Answer) -> Step {
        if self.is_logged { Step::Durable(answer) } else { Step::Done(answer) }
    }

    /// Makes the checks of every publish, and those that a frame's limits would have made.
    fn accept(&self, message: &NewMessage, keeps_any_user_id: bool) -> Result<Draft> {
        let NewMessage { exchange, routing_key, properties, body } = message;
        let Context { config, engine, .. } = &*self.cx;
        check_size(body.len() as u64, 0, config)?;
        if properties.len() > config.frame_max_bytes as usize {
            let max = config.frame_max_bytes;
            return Err(invalid(format_args!("properties may take at most {max} bytes")));
        }
        let size_bytes = properties.len() + body.len();
        let properties = Properties::decode(properties).map_err(invalid)?;
        let user_id = properties.user_id.filter(|_| !keeps_any_user_id);
        check_properties(&self.principal, &Properties { user_id, ..properties })?;
        let draft = draft(exchange, routing_key, &properties, body)?;
        engine.authorize_publish(&self.principal, draft.view())?;
        let block = engine.publish_block(size_bytes, false);
        match self.sessions.shortage(engine).or(block.and_then(|it| it.shortage(false))) {
            Some(shortage) => Err(unavailable(format_args!("publishers are blocked: {shortage}"))),
            None if block.is_some() => Err(unavailable("too many publishes wait for the disk")),
            None => Ok(draft),
        }
    }

    fn publish(&mut self, mut draft: Draft) -> Result<Vec<(QueueId, Arrival)>> {
        let mut route = Route::default();
        let Context { engine, totals, .. } = &mut *self.cx;
        engine.route(&self.principal, &mut draft, &mut route)?;
        let (vhost, message, targets) = (self.principal.vhost, draft.view(), &*route.queues);
        if targets.is_empty() {
            engine.incidents().note_unroutable(self.vhost, None, message, true);
        }
        let publication = Publication { vhost, message, targets, in_transaction: false };
        engine.note_published(publication, || self.rights.party());
        let before: Vec<_> =
            targets.iter().map(|&id| Before::of(engine.queue(id), message)).collect();
        let receipt =
            engine.enqueue(&mut draft, (targets, route.passage().as_ref()), WhenFull::Overflow);
        totals.published += 1;
        totals.unroutable_returned += u64::from(targets.is_empty());
        self.is_logged |= receipt.is_logged;
        let arrivals = targets.iter().zip(before);
        Ok(arrivals.map(|(&id, it)| (id, it.arrival(engine.queue(id), receipt))).collect())
    }

    fn named(&self, arrivals: &[(QueueId, Arrival)]) -> Vec<(String, Arrival)> {
        let name = |id| String::from(&*self.cx.engine.topology().queue(id).definition.name);
        let mut named: Vec<_> = arrivals.iter().map(|&(id, it)| (name(id), it)).collect();
        named.sort_by(|a, b| a.0.cmp(&b.0));
        named
    }

    /// Says whether the message was routed, unless a queue has refused it.
    fn check_arrivals(&self, arrivals: &[(QueueId, Arrival)]) -> Result<bool> {
        if arrivals.iter().all(|it| it.1 != Arrival::Refused) {
            return Ok(!arrivals.is_empty());
        }
        Err(conflict(Arrival::explain_refusal(&self.named(arrivals))))
    }

    /// It takes what a move would.
    fn queue_to_load(&self, name: &str) -> Result<QueueId> {
        self.principal.grant.exchange(Right::Write, "")?;
        Ok(self.cx.engine.topology().queue_named(&self.principal, name)?)
    }

    fn load(
        &mut self,
        id: QueueId,
        mut draft: Draft,
        name: &str,
        may_load_any: bool,
    ) -> Result<()> {
        let (engine, vhost) = (&mut self.cx.engine, self.principal.vhost);
        let (topology, message) = (engine.topology(), draft.view());
        let exchange = topology.find_exchange(vhost, message.exchange());
        if !may_load_any && exchange.is_some_and(|it| topology.exchange(it).definition.internal) {
            let exchange = topology.vhost(vhost).resource("exchange", name);
            return Err(denied(format_args!("cannot publish to internal {exchange}")));
        } else if !engine.queue(id).has_room_for(message) {
            return Err(conflict(format_args!("{} is full", topology.queue_resource(id))));
        }
        let publication = Publication { vhost, message, targets: &[id], in_transaction: false };
        engine.note_published(publication, || self.rights.party());
        assert!(engine.enqueue_moved(&mut draft, id), "a queue with room takes a message");
        self.is_logged |= engine.queue(id).is_stored();
        Ok(())
    }
}

/// A queue just before a publish. What it has made of the message shows in its counts.
struct Before {
    enqueued: u64,
    duplicates: u64,
    has_room: bool,
    admission: Admission,
}

impl Before {
    fn of(queue: &Queue, message: Message) -> Self {
        Self {
            enqueued: queue.counts.traffic.enqueued,
            duplicates: queue.counts.dropped(Discard::Duplicate),
            has_room: queue.has_room_for(message),
            admission: queue.admission(message),
        }
    }

    fn arrival(self, queue: &Queue, receipt: Receipt) -> Arrival {
        if queue.counts.traffic.enqueued == self.enqueued {
            let is_refused = self.admission != Admission::Accept
                && !receipt.is_accepted()
                && queue.counts.dropped(Discard::Duplicate) == self.duplicates;
            if is_refused { Arrival::Refused } else { Arrival::Duplicate }
        } else if queue.is_delay_queue() {
            Arrival::Delayed
        } else if !self.has_room && queue.terms().overflow == Overflow::DropHead {
            Arrival::TakenOverLimit
        } else {
            Arrival::Taken
        }
    }
}
