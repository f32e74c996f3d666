//! One management request, from its beginning to the end of its work.

use leveret_core::manage::RefusalKind::{Denied, Invalid, NotFound, Unavailable};
use leveret_core::manage::*;

use super::backups::Backups;
use super::rights::{AdminResult, Operator, ensure, shared_queue};
use super::views::{ExpectedAnswer, Viewer};
use super::{controls, definitions, settings};
use crate::history::Content;
use crate::model::engine::{Declarer, Engine, Message, Outcome, Right, State, User};
use crate::model::env::Env;
use crate::model::ids::{MessageId, QueueId};
use crate::model::session::{Phase, Sessions, locate};

/// A copy that a request has taken or looked at, as it was then.
#[derive(Debug)]
pub(crate) struct SeenCopy {
    pub position: usize,
    pub message: MessageId,
    /// It must, or it may, be reported as redelivered.
    pub is_redelivered: bool,
    pub may_be_redelivered: bool,
    /// How many messages there were to take or to look at.
    pub ready: usize,
    pub due_in_ms: Option<u64>,
    pub held_as: Option<Discard>,
    pub place: Option<StreamPlace>,
}

#[derive(Debug)]
pub(crate) struct AdminRequest<'a> {
    /// Its index in the recording.
    pub index: usize,
    pub request: &'a Request,
    pub expected: AdminResult<ExpectedAnswer>,
    /// The queue whose messages it takes or looks at.
    pub queue: Option<QueueId>,
    /// The queue that a move names as its target.
    target: Option<QueueId>,
    pub seen: Vec<SeenCopy>,
    /// Where it begins to look at a stream.
    pub first_offset: Option<u64>,
    /// It pauses a queue that is paused, or resumes one that is not.
    pub changes_nothing: bool,
    /// When the core began it and last worked on it.
    pub began_ms: u64,
    pub last_run_ms: u64,
    /// How far it has moved the queues' clock.
    pub advanced_ms: u64,
    /// How many messages there were to look at when it began.
    pub ready: usize,
    /// It has waited, so its queue may have changed in the meantime.
    pub has_waited: bool,
    /// It has browsed delayed messages while some were due, so it may or may not have seen those.
    pub is_unpredictable: bool,
    /// Its answer may be sent only once its change is synced to disk.
    pub waits_for_sync: bool,
}

fn changes_stored_state(request: &Request) -> bool {
    matches!(
        request,
        Request::Put(_)
            | Request::Replace { .. }
            | Request::Import(_)
            | Request::DeleteSetting(_)
            | Request::DeleteExchange { .. }
            | Request::DeleteQueue { .. }
            | Request::Unbind(_)
            | Request::Pause { .. }
            | Request::Purge { .. }
            | Request::Move { .. }
            | Request::Get { then: Settlement::Ack | Settlement::Reject, .. }
            | Request::Test(TestControl::Reset { .. })
    )
}

impl<'a> AdminRequest<'a> {
    /// `is_unavailable` says that the core is going to refuse it as unavailable.
    pub(super) fn begin(
        index: usize,
        is_unavailable: bool,
        backups: &mut Backups,
        sessions: &mut Sessions<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> Self {
        let (actor, request) = &env.recording.requests[index];
        let user = match actor {
            Actor::Host => User::Host,
            Actor::User(name) => User::Named(name.as_bytes()),
            Actor::Bearer(token) => User::Bearer(token),
        };
        let mut it = Self {
            index,
            request,
            expected: Ok(ExpectedAnswer::Messages),
            queue: None,
            target: None,
            seen: Vec::new(),
            first_offset: None,
            changes_nothing: false,
            began_ms: env.now_ms(),
            last_run_ms: env.now_ms(),
            advanced_ms: 0,
            ready: 0,
            has_waited: false,
            is_unpredictable: false,
            waits_for_sync: changes_stored_state(request),
        };
        it.expected = it.carry_out(Operator(user), is_unavailable, backups, sessions, engine, env);
        it.ready = it.queue.map_or(0, |id| engine.queue(id).shown_count());
        it.is_unpredictable = it.reads_due_messages(engine, env);
        it
    }

    pub(super) fn resume(&mut self, is_unavailable: bool, engine: &Engine<'a>, env: &Env<'a>) {
        (self.has_waited, self.last_run_ms) = (true, env.now_ms());
        self.is_unpredictable |= self.reads_due_messages(engine, env);
        if is_unavailable && env.is_shutting_down {
            self.expected = Err(Unavailable);
        }
    }

    /// The position of the message of a stream that it must be shown next.
    pub fn next_in_stream(&self, engine: &Engine<'_>) -> Option<usize> {
        let after = self.seen.last().and_then(|it| it.place).map(|it| it.offset + 1);
        engine.queue(self.queue?).readable_from(after.or(self.first_offset)?).next()
    }

    fn reads_due_messages(&self, engine: &Engine<'a>, env: &Env<'a>) -> bool {
        let queue = self.queue.map(|id| engine.queue(id));
        queue.is_some_and(|it| it.is_delay_queue && it.next_to_republish(env.clock_ms()).is_some())
    }

    fn carry_out(
        &mut self,
        operator: Operator<'a>,
        is_unavailable: bool,
        backups: &mut Backups,
        sessions: &mut Sessions<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AdminResult<ExpectedAnswer> {
        let request = self.request;
        if *request == Request::WhoAmI {
            return Ok(ExpectedAnswer::Exact(Answer::User(
                operator.account(engine).ok_or(NotFound)?,
            )));
        }
        let tags = ["management", "policymaker", "monitoring"];
        ensure(tags.iter().any(|it| operator.has_tag(it, engine)), Denied)?;
        Ok(ExpectedAnswer::Exact(match request {
            Request::Put(it) => Answer::Put {
                created: definitions::put(operator, Declarer::Operator, it, engine, env)?,
            },
            Request::Import(all) => {
                ensure(operator.is_administrator(engine), Denied)?;
                return definitions::import(all, engine, env).map(ExpectedAnswer::Skipped);
            }
            Request::Replace { key, old, new } => {
                settings::replace(operator, (key, old.as_ref()), new, sessions, engine, env)?
            }
            Request::Setting(key) => {
                operator.may_change(key, engine)?;
                Answer::Settings(engine.access().get(key).cloned().into_iter().collect())
            }
            Request::Authorize { vhost, need } => {
                operator.authorize(vhost, need, engine).map(|()| Answer::Done)?
            }
            Request::Unbind(it) => {
                definitions::unbind(operator, it, engine).map(|()| Answer::Done)?
            }
            Request::DeleteExchange { vhost, name, if_unused } => {
                definitions::delete_exchange(operator, vhost, name, *if_unused, engine)?;
                Answer::Done
            }
            Request::Test(control) => {
                ensure(operator.is_administrator(engine) && env.config().test_controls, Denied)?;
                controls::begin(control, sessions, engine, env)?
            }
            &Request::BeginBackup { id } => {
                ensure(operator.is_administrator(engine), Denied)?;
                return backups.begin(id, is_unavailable, env).map(|()| ExpectedAnswer::Backup);
            }
            &Request::EndBackup { id } => {
                ensure(operator.is_administrator(engine), Denied)?;
                backups.end(id).map(|()| Answer::Done)?
            }
            Request::Reconfigure(_) => {
                ensure(operator.0 == User::Host, Denied).map(|()| Answer::Done)?
            }
            Request::DeleteSetting(key) => settings::delete(operator, key, sessions, engine, env)?,
            Request::Purge { vhost, queue, count: Some(_) } => {
                self.queue = Some(operator.removable_from(vhost, queue, engine)?);
                Answer::Count(0)
            }
            Request::Purge { vhost, queue, count: None } => {
                Answer::Count(engine.purge(operator.removable_from(vhost, queue, engine)?) as u64)
            }
            Request::DeleteQueue { vhost, name, if_unused, if_empty } => {
                operator.may_use_queue(Right::Configure, vhost, name, engine)?;
                let id = engine.topology().find_queue(vhost, name).ok_or(NotFound)?;
                engine.may_delete_queue(id, *if_unused, *if_empty)?;
                Answer::Count(sessions.delete_queue(id, engine) as u64)
            }
            Request::CloseConnection { connection, .. } => {
                let conn = env.recording.conn(*connection);
                let found = sessions.connections().get(conn).filter(|it| it.phase == Phase::Open);
                let is_own = operator.owns(found.ok_or(NotFound)?, engine);
                ensure(is_own || operator.is_administrator(engine), Denied)?;
                sessions.mark_for_closing(|it| it.id == conn);
                Answer::Done
            }
            Request::Publish { vhost, exchange, routing_key, properties, body } => {
                let (principal, config) = (operator.enter(vhost, engine)?, env.config());
                let max_bytes = config.max_message_bytes.min(config.memory_limit_bytes / 2);
                ensure(body.len() <= max_bytes, Invalid)?;
                engine.may_route(principal, Right::Write, exchange.as_bytes(), &[routing_key])?;
                ensure(!is_unavailable || !env.may_block(), Unavailable)?;
                let content = Content { properties: properties.into(), body: body.into() };
                let message =
                    Message::new(vhost, exchange.as_bytes(), routing_key, properties, content);
                self.publish(message, engine, env)?
            }
            Request::Pause { vhost, queue, is_paused } => {
                operator.may_use_queue(Right::Configure, vhost, queue, engine)?;
                let id = engine.topology().find_queue(vhost, queue).ok_or(NotFound)?;
                self.changes_nothing = engine.queue(id).is_paused == *is_paused;
                engine.set_paused(id, *is_paused);
                Answer::Done
            }
            Request::Get { vhost, queue, .. } => {
                self.queue = Some(operator.removable_from(vhost, queue, engine)?);
                return Ok(ExpectedAnswer::Messages);
            }
            Request::Browse { vhost, queue, skip, .. } => {
                let queue = engine
                    .queue(*self.queue.insert(operator.readable_queue(vhost, queue, engine)?));
                self.first_offset = queue.stream.as_ref().map(|it| {
                    queue.nth_ready(*skip as usize).map_or(it.end, |at| queue.offset_of(at))
                });
                return Ok(ExpectedAnswer::Messages);
            }
            Request::BrowseStream { vhost, queue, from, .. } => {
                let queue = engine
                    .queue(*self.queue.insert(operator.readable_queue(vhost, queue, engine)?));
                ensure(queue.stream.is_some(), Invalid)?;
                self.first_offset = Some(locate(*from, queue, env));
                return Ok(ExpectedAnswer::Messages);
            }
            Request::BrowseDelayed { vhost, exchange, .. } => {
                operator.may(Right::Read, vhost, exchange, engine)?;
                self.queue = engine.topology()[vhost].require_exchange(exchange)?.delay_queue;
                return Ok(ExpectedAnswer::Messages);
            }
            Request::Move { vhost, queue, to, .. } => {
                let source = operator.removable_from(vhost, queue, engine)?;
                operator.may(Right::Write, vhost, "", engine)?;
                if let MoveTarget::Queue(name) = to {
                    ensure(name != queue, Invalid)?;
                    self.target = Some(shared_queue(vhost, name, engine)?);
                }
                self.queue = Some(source);
                Answer::Count(0)
            }
            view => return Viewer { operator, sessions, engine, env }.answer(view),
        }))
    }

    fn publish(
        &mut self,
        mut message: Message<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AdminResult<Answer> {
        engine.topology()[message.vhost].admit_publish(message.exchange)?;
        message.queues = engine.route(message.exchange, &mut message, env);
        engine.stats.count(|it| &mut it.published);
        let routed = !message.queues.is_empty();
        if !routed {
            let (exchange, routing_key) = (message.exchange.into(), message.key.into());
            let kind = IncidentKind::UnroutableRequest { exchange, routing_key };
            engine.stats.note_incident(message.vhost, 1, kind, &env.clocks);
            engine.stats.count(|it| &mut it.unroutable_returned);
        }
        let id = engine.add_message(message);
        let accepted = engine.enqueue(id, env) == 0;
        self.waits_for_sync = engine.messages()[id].is_stored;
        Ok(Answer::Published { routed, accepted })
    }

    /// Takes or looks at a copy. `answer` is what the core is going to say, if it succeeds.
    pub(super) fn see(
        &mut self,
        id: QueueId,
        position: usize,
        answer: Option<&Answer>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let (queue, is_get) = (engine.queue(id), matches!(self.request, Request::Get { .. }));
        let copy = queue.copy(position);
        let (was_delivered, has_survived_crash) = (copy.deliveries > 0, copy.has_survived_crash);
        let due_ms = copy.deadline_ms.filter(|_| queue.is_delay_queue);
        self.seen.push(SeenCopy {
            position,
            message: copy.message,
            is_redelivered: copy.returns > 0,
            may_be_redelivered: was_delivered || has_survived_crash,
            place: queue.stream.as_ref().map(|_| StreamPlace {
                offset: queue.offset_of(position),
                arrived_at_ms: (i128::from(copy.entered_ms) + env.clocks.unix_lead_ms()) as u64,
            }),
            ready: match queue.stream {
                Some(_) => (queue.committed_end() - queue.offset_of(position)) as usize,
                None if is_get => queue.ready_count(),
                None => queue.shown_count(),
            },
            held_as: if let State::HeldDeadLetter(reason) = copy.state {
                Some(reason)
            } else {
                None
            },
            due_in_ms: due_ms.map(|ms| ms.saturating_sub(env.clock_ms())),
        });
        let is_removed = match self.request {
            Request::Get { .. } => {
                // After a crash, only the broker can say whether this counts as a redelivery.
                let redelivered = if let Some(Answer::Messages(reports)) = answer {
                    reports.get(self.seen.len() - 1).is_some_and(|it| it.redelivered)
                } else {
                    if has_survived_crash {
                        engine.stats.lose_count_of_redeliveries();
                    }
                    was_delivered
                };
                return engine
                    .deliver((id, position), State::WithOperator, redelivered, |it| &mut it.got);
            }
            Request::Move { .. } => engine.move_copy(id, position, self.target, env),
            Request::Purge { .. } => {
                engine.purge_one(id, position);
                true
            }
            _ => return,
        };
        if let Ok(ExpectedAnswer::Exact(Answer::Count(count))) = &mut self.expected {
            *count += u64::from(is_removed);
        }
    }

    pub(super) fn finish(&mut self, engine: &mut Engine<'a>, env: &Env<'a>) {
        let has_failed = self.expected.is_err();
        match (self.request, self.queue) {
            (Request::Get { then, .. }, Some(id)) => {
                let outcome = match then {
                    Settlement::Ack if !has_failed => Outcome::Ack,
                    Settlement::Reject if !has_failed => Outcome::Reject,
                    _ => Outcome::Requeue(None),
                };
                self.seen.iter().for_each(|it| engine.settle(id, it.position, outcome, env));
            }
            _ if has_failed => {}
            (Request::DeleteSetting(SettingKey::Vhost { name }), _) => engine.remove_vhost(name),
            (Request::Replace { key: SettingKey::Vhost { name }, new, .. }, _)
                if new.is_empty() =>
            {
                engine.remove_vhost(name);
            }
            (Request::Test(control), _) => {
                if let Some(answer) = controls::finish(control, engine, env) {
                    self.expected = answer.map(ExpectedAnswer::Exact);
                }
            }
            _ => {}
        }
    }
}
