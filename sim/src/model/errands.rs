//! Management requests: who may make them, what they change, and what they must be told.

use leveret_core::manage::RefusalKind::{Denied, Invalid, NotFound, Unavailable};
use leveret_core::manage::*;

use super::access::{Agent, Right};
use super::{Message, MessageId, Model, Phase, Queue, QueueId, State, code};
use crate::history::Content;

pub(super) type Decision<T> = Result<T, RefusalKind>;

impl From<super::Refusal> for RefusalKind {
    fn from(refusal: super::Refusal) -> Self {
        match refusal.0 {
            code::ACCESS_REFUSED => Denied,
            code::NOT_FOUND => NotFound,
            _ => Invalid,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Due {
    Answer(Answer),
    /// A report, in any order, and less what the model does not know.
    View(Box<Answer>),
    /// The positions and names of what an import leaves out.
    Skipped(Vec<(usize, String)>),
    /// Why this queue's messages do or do not move, told to someone who may see only the
    /// connections of this user, or all.
    Diagnosis(QueueId, Option<String>),
    /// Where the request's message would go.
    Route,
    /// As many as the errand has seen.
    Messages,
}

/// A ready copy that an errand has taken or looked at.
#[derive(Debug)]
pub(crate) struct Sighting {
    pub position: usize,
    pub message: MessageId,
    pub was_out: bool,
    /// Whether it may have been out, for all that the broker knows.
    pub may_have_been_out: bool,
    /// How many there were to take or to look at.
    pub ready: usize,
    pub due_in_ms: Option<u64>,
    pub held_as: Option<Discard>,
}

/// A request that the core has begun.
#[derive(Debug)]
pub(crate) struct Errand<'a> {
    pub request: &'a Request,
    pub due: Decision<Due>,
    /// The queue that it reads, and the one that it moves messages to.
    pub queue: Option<QueueId>,
    target: Option<QueueId>,
    pub seen: Vec<Sighting>,
    /// When it was begun and last attended to, and how far it has moved the clock.
    pub began_ms: u64,
    pub attended_ms: u64,
    pub skipped_ms: u64,
    /// How many messages there were to look at when it began.
    pub ready: usize,
    /// It has waited, so that its queue may have changed under it.
    pub has_waited: bool,
    /// It has browsed delayed messages while some were due, which may be on their way out.
    pub is_blurred: bool,
    /// Whether its answer vouches for the disk.
    pub is_durable: bool,
}

/// A crash on purpose also ends requests that have done their work.
fn is_refused_outright(refusal: &Refusal) -> bool {
    refusal.kind == Unavailable && !refusal.reason.contains("crashed")
}

pub(super) fn need(condition: bool, otherwise: RefusalKind) -> Decision<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl<'a> Model<'a> {
    /// Begins or continues a request. Only a publish or a shutdown excuses a broker that is going to
    /// call itself unavailable.
    pub fn attend(&mut self, index: usize) {
        let is_turned_away =
            matches!(self.answers.get(&index), Some(Err(it)) if is_refused_outright(it));
        let clock_ms = self.clock_ms();
        let has_due = |it: &Queue<'_>| it.is_delay_queue && it.outgoing(clock_ms).is_some();
        self.errand = index;
        if let Some(errand) = self.errands.get_mut(&index) {
            (errand.has_waited, errand.attended_ms) = (true, self.now_ms);
            errand.is_blurred |= errand.queue.is_some_and(|id| has_due(&self.queues[id]));
            if is_turned_away && self.shutting_down {
                errand.due = Err(Unavailable);
            }
            return;
        }
        let (actor, request) = &self.recording.requests[index];
        let user = if let Actor::User(name) = actor { Some(&**name) } else { None };
        let mut errand = Errand {
            request,
            due: Ok(Due::Messages),
            queue: None,
            target: None,
            seen: Vec::new(),
            began_ms: self.now_ms,
            attended_ms: self.now_ms,
            skipped_ms: 0,
            ready: 0,
            has_waited: false,
            is_blurred: false,
            is_durable: matches!(
                request,
                Request::Put(_)
                    | Request::Replace { .. }
                    | Request::Import(_)
                    | Request::DeleteSetting(_)
                    | Request::DeleteExchange { .. }
                    | Request::DeleteQueue { .. }
                    | Request::Unbind(_)
                    | Request::Purge { .. }
                    | Request::Move { .. }
                    | Request::Get { then: Settlement::Ack | Settlement::Reject, .. }
                    | Request::Test(TestControl::Reset { .. })
            ),
        };
        errand.due = self.begin(user, &mut errand, is_turned_away);
        errand.ready = errand.queue.map_or(0, |id| self.queues[id].shown_count());
        errand.is_blurred = errand.queue.is_some_and(|id| has_due(&self.queues[id]));
        self.errands.insert(index, errand);
    }

    /// The host and an administrator have every tag.
    pub(super) fn is_tagged(&self, user: Option<&str>, tag: &str) -> bool {
        let has = |user: &str, tag| self.access.has_tag(user.as_bytes(), tag);
        user.is_none_or(|user| has(user, tag) || has(user, "administrator"))
    }

    pub(super) fn is_admitted(&self, user: Option<&str>, vhost: &str) -> bool {
        user.is_none_or(|user| self.access.admits(user.as_bytes(), vhost))
    }

    pub(super) fn enter(&self, user: Option<&'a str>, vhost: &'a str) -> Decision<Agent<'_, 'a>> {
        need(self.vhosts.contains_key(vhost), NotFound)?;
        need(self.is_admitted(user, vhost), Denied)?;
        Ok(Agent { model: self, user: user.map(str::as_bytes), vhost })
    }

    fn authorize(&self, user: Option<&'a str>, vhost: &'a str, need: &Need) -> Decision<()> {
        let (right, name) = match need {
            Need::Policymaker => return self.may_make_policies(user, vhost),
            Need::ConfigureQueue(name) | Need::ConfigureExchange(name) => (Right::Configure, name),
            Need::WriteQueue(name) | Need::WriteExchange(name) => (Right::Write, name),
            Need::ReadQueue(name) => (Right::Read, name),
        };
        Ok(self.enter(user, vhost)?.may(right, name)?)
    }

    /// A queue that no connection has to itself.
    pub(super) fn shared_queue(&self, vhost: &str, name: &str) -> Decision<QueueId> {
        let id = self.find_live_queue(vhost, name, false).ok_or(NotFound)?;
        need(self.queues[id].owner.is_none(), Invalid).map(|()| id)
    }

    fn readable_queue(
        &self,
        user: Option<&'a str>,
        vhost: &'a str,
        name: &str,
    ) -> Decision<QueueId> {
        self.enter(user, vhost)?.may(Right::Read, name)?;
        self.shared_queue(vhost, name)
    }

    fn begin(
        &mut self,
        user: Option<&'a str>,
        errand: &mut Errand<'a>,
        is_turned_away: bool,
    ) -> Decision<Due> {
        if *errand.request == Request::WhoAmI {
            let found = user.and_then(|name| self.access.user(name.as_bytes()));
            return Ok(Due::Answer(Answer::User(found.ok_or(NotFound)?.clone())));
        }
        need(
            ["management", "policymaker", "monitoring"].iter().any(|it| self.is_tagged(user, it)),
            Denied,
        )?;
        let request = errand.request;
        Ok(Due::Answer(match request {
            Request::Put(definition) => Answer::Put { created: self.define(user, definition)? },
            Request::Import(definitions) => {
                need(self.is_tagged(user, "administrator"), Denied)?;
                return self.import(definitions).map(Due::Skipped);
            }
            Request::Replace { key, old, new } => {
                self.replace_setting(user, key, old.as_ref(), new)?
            }
            Request::Setting(key) => {
                self.may_change(user, key)?;
                Answer::Settings(self.access.get(key).cloned().into_iter().collect())
            }
            Request::Authorize { vhost, need } => {
                self.authorize(user, vhost, need).map(|()| Answer::Done)?
            }
            Request::Unbind(spec) => self.undo_binding(user, spec).map(|()| Answer::Done)?,
            Request::DeleteExchange { vhost, name, if_unused } => {
                self.undo_exchange(user, vhost, name, *if_unused).map(|()| Answer::Done)?
            }
            Request::Test(control) => self.begin_control(user, control)?,
            Request::DeleteSetting(key) => self.delete_setting(user, key).map(|()| Answer::Done)?,
            Request::Purge { vhost, queue, count: Some(_) } => {
                errand.queue = Some(self.readable_queue(user, vhost, queue)?);
                Answer::Count(0)
            }
            Request::Purge { vhost, queue, count: None } => {
                let id = self.readable_queue(user, vhost, queue)?;
                let count = self.queues[id].waiting_count();
                self.queues[id].purge();
                Answer::Count(count as u64)
            }
            Request::DeleteQueue { vhost, name, if_unused, if_empty } => {
                self.enter(user, vhost)?.may(Right::Configure, name)?;
                let id = self.find_live_queue(vhost, name, false).ok_or(NotFound)?;
                Answer::Count(self.drop_queue(id, *if_unused, *if_empty)? as u64)
            }
            Request::CloseConnection { connection, .. } => {
                let conn = connection.0 as usize;
                let found = self.connections.get(conn).filter(|it| it.phase == Phase::Open);
                let is_own = user.map(str::as_bytes) == Some(found.ok_or(NotFound)?.user);
                need(is_own || self.is_tagged(user, "administrator"), Denied)?;
                self.connections[conn].is_doomed = true;
                Answer::Done
            }
            Request::Publish { vhost, exchange, routing_key, properties, body } => {
                let (agent, config) = (self.enter(user, vhost)?, &self.recording.config);
                need(
                    body.len() <= config.max_message_bytes.min(config.memory_limit_bytes / 2),
                    Invalid,
                )?;
                agent.may_route(Right::Write, exchange.as_bytes(), &[routing_key])?;
                need(!is_turned_away || !self.may_block(), Unavailable)?;
                self.vhosts[&**vhost].admit_publish(exchange.as_bytes())?;
                let content = Content { properties: properties.into(), body: body.into() };
                let mut message =
                    Message::new(vhost, exchange.as_bytes(), routing_key, properties, content);
                message.queues = self.route(exchange.as_bytes(), &message);
                let (id, routed) = (self.messages.len(), !message.queues.is_empty());
                if !routed {
                    let (exchange, routing_key) = (message.exchange.into(), routing_key.clone());
                    self.note_unseen(
                        vhost,
                        1,
                        IncidentKind::UnroutableRequest { exchange, routing_key },
                    );
                }
                self.ledger.totals.published += 1;
                self.ledger.totals.unroutable_returned += u64::from(!routed);
                self.messages.push(message);
                let accepted = self.enqueue(id) == 0;
                errand.is_durable = self.messages[id].is_stored;
                Answer::Published { routed, accepted }
            }
            Request::Get { vhost, queue, .. } | Request::Browse { vhost, queue, .. } => {
                errand.queue = Some(self.readable_queue(user, vhost, queue)?);
                return Ok(Due::Messages);
            }
            Request::BrowseDelayed { vhost, exchange, .. } => {
                self.enter(user, vhost)?.may(Right::Read, exchange)?;
                errand.queue = self.vhosts[&**vhost].require_exchange(exchange)?.delay_queue;
                return Ok(Due::Messages);
            }
            Request::Move { vhost, queue, to, .. } => {
                let source = self.readable_queue(user, vhost, queue)?;
                self.enter(user, vhost)?.may(Right::Write, "")?;
                if let MoveTarget::Queue(name) = to {
                    need(name != queue, Invalid)?;
                    errand.target = Some(self.shared_queue(vhost, name)?);
                }
                errand.queue = Some(source);
                Answer::Count(0)
            }
            view => return self.view(user, view),
        }))
    }

    /// The errand in hand has taken or looked at a ready copy.
    pub(super) fn see(&mut self, id: QueueId, position: usize) {
        let (clock_ms, queue) = (self.clock_ms(), &self.queues[id]);
        let errand = self.errands.get_mut(&self.errand).expect("the checkers want an errand");
        let copy = queue.copy(position);
        let due_ms = copy.deadline_ms.filter(|_| queue.is_delay_queue);
        errand.seen.push(Sighting {
            position,
            message: copy.message,
            was_out: copy.returns > 0,
            may_have_been_out: copy.deliveries > 0 || copy.is_suspect,
            ready: if matches!(errand.request, Request::Get { .. }) {
                queue.ready_count()
            } else {
                queue.shown_count()
            },
            held_as: if let State::Unrouted(reason) = copy.state { Some(reason) } else { None },
            due_in_ms: due_ms.map(|ms| ms.saturating_sub(clock_ms)),
        });
        match errand.request {
            Request::Get { .. } => {
                // After a crash, only the broker can say.
                let nth = errand.seen.len() - 1;
                let is_redelivered = match self.answers.get(&self.errand) {
                    Some(Ok(Answer::Messages(told))) => {
                        told.get(nth).is_some_and(|it| it.redelivered)
                    }
                    _ => {
                        self.ledger.has_missed_redeliveries |= copy.is_suspect;
                        copy.deliveries > 0
                    }
                };
                self.queues[id].traffic.redelivered += u64::from(is_redelivered);
                self.queues[id].deliver(position, State::Held, |it| &mut it.got);
            }
            Request::Move { .. } | Request::Purge { .. } => {
                let (target, is_purge) =
                    (errand.target, matches!(errand.request, Request::Purge { .. }));
                if is_purge {
                    self.queues[id].drop(position, Discard::Purged);
                }
                let is_moved = is_purge || self.transfer(id, position, target);
                if let Some(Errand { due: Ok(Due::Answer(Answer::Count(count))), .. }) =
                    self.errands.get_mut(&self.errand)
                {
                    *count += u64::from(is_moved);
                }
            }
            _ => {}
        }
    }

    /// Moves a copy, unless it has expired or the target would have to refuse or drop something.
    fn transfer(&mut self, id: QueueId, position: usize, target: Option<QueueId>) -> bool {
        let copy = self.queues[id].copy(position);
        if copy.state == State::Ready && copy.deadline_ms.is_some_and(|ms| ms <= self.clock_ms()) {
            return false;
        }
        let old = &self.messages[copy.message];
        let moved = match (target, old.homecoming()) {
            (Some(target), _) => {
                Some((target, Message { must_persist: copy.is_persistent, ..old.successor() }))
            }
            (None, Some((home, message))) => {
                self.find_live_queue(old.vhost, home, false).map(|it| (it, message))
            }
            (None, None) => None,
        };
        let has_room = |&(to, _): &(QueueId, _)| {
            let queue = &self.queues[to];
            to != id
                && self.is_live(to)
                && !queue
                    .arguments
                    .is_too_much(queue.ready_count() + 1, queue.ready_bytes() + copy.body_bytes)
        };
        let Some((target, message)) = moved.filter(has_room) else { return false };
        self.messages.push(Message {
            queues: vec![target],
            old_deaths: message.deaths.len(),
            ..message
        });
        self.enqueue(self.messages.len() - 1);
        self.queues[id].set_state(position, State::Gone("moved"));
        true
    }

    /// Ends the errand in hand. The connections that it closes have ended by now.
    pub fn conclude(&mut self) {
        let errand = &self.errands[&self.errand];
        let request = errand.request;
        match (request, errand.queue) {
            (Request::Get { then, .. }, Some(id)) => {
                let is_aborted = errand.due.is_err();
                for position in Vec::from_iter(errand.seen.iter().map(|it| it.position)) {
                    match then {
                        Settlement::Ack if !is_aborted => self.queues[id].acknowledge(position),
                        Settlement::Reject if !is_aborted => {
                            self.queues[id].discard(position, Discard::Rejected)
                        }
                        _ => self.give_back(id, position, None),
                    }
                }
            }
            (Request::DeleteSetting(SettingKey::Vhost { name }), _) if errand.due.is_ok() => {
                self.remove_vhost(name)
            }
            (Request::Replace { key: SettingKey::Vhost { name }, new, .. }, _)
                if new.is_empty() && errand.due.is_ok() =>
            {
                self.remove_vhost(name)
            }
            (Request::Test(control), _) if errand.due.is_ok() => self.conclude_control(control),
            _ => {}
        }
    }
}
