//! One management request, from its beginning to the end of its work.

use leveret_core::manage::RefusalKind::{Denied, Invalid, NotFound, Unavailable};
use leveret_core::manage::*;

use super::backups::Backups;
use super::publishing::{self, Batch};
use super::removal::{Destination, Removal};
use super::rights::{AdminResult, Operator, ensure};
use super::views::{ExpectedAnswer, Viewer};
use super::walk::{Bookmarks, Extent};
use super::{controls, definitions, filter, settings};
use crate::model::engine::{Declarer, Engine, Message, Outcome, Right, State, User, lives};
use crate::model::env::Env;
use crate::model::ids::{MessageId, QueueId};
use crate::model::session::{Phase, Sessions, locate};

/// A copy that a request has taken or looked at, as it was then.
#[derive(Debug)]
pub(crate) struct SeenCopy {
    pub position: usize,
    pub message: MessageId,
    /// Where the broker has it, if a search or a removal has looked at it.
    pub at: Option<u64>,
    /// The request has no ids, or has its id. It is a match if the filter admits it too.
    pub is_named: bool,
    pub is_match: bool,
    /// It must, or it may, be reported as redelivered.
    pub is_redelivered: bool,
    pub may_be_redelivered: bool,
    /// How many messages there were to take or to look at.
    pub ready: usize,
    pub due_in_ms: Option<u64>,
    pub state: MessageState,
    pub death: Option<Death>,
    pub held_as: Option<Discard>,
    pub place: Option<StreamPlace>,
}

#[derive(Debug)]
pub(crate) struct AdminRequest<'a> {
    /// Its index in the recording.
    pub index: usize,
    pub request: &'a Request,
    operator: Operator<'a>,
    pub expected: AdminResult<ExpectedAnswer>,
    /// The queue whose messages it takes or looks at.
    pub queue: Option<QueueId>,
    pub seen: Vec<SeenCopy>,
    /// What a search or a removal is about.
    pub selection: Option<Selection>,
    pub extent: Extent,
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
    /// How many the queue had then, in any state.
    pub total: usize,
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
            | Request::Remove { .. }
            | Request::Ack { .. }
            | Request::Get { then: Settlement::Ack | Settlement::Reject, .. }
            | Request::Test(TestControl::Reset { .. })
    )
}

fn selection(request: &Request) -> Option<Selection> {
    match request {
        Request::Search { selection, .. } | Request::Remove { selection, .. } => {
            Some(selection.clone())
        }
        Request::Ack { ids, .. } => {
            Some(Selection { ids: Some(ids.clone()), ..Selection::default() })
        }
        _ => None,
    }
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
            operator: Operator(user),
            expected: Ok(ExpectedAnswer::Messages),
            queue: None,
            seen: Vec::new(),
            selection: selection(request),
            extent: Extent::default(),
            first_offset: None,
            changes_nothing: false,
            began_ms: env.now_ms(),
            last_run_ms: env.now_ms(),
            advanced_ms: 0,
            ready: 0,
            total: 0,
            has_waited: false,
            is_unpredictable: false,
            waits_for_sync: changes_stored_state(request),
        };
        it.expected = it.carry_out(is_unavailable, backups, sessions, engine, env);
        it.ready = it.queue.map_or(0, |id| engine.queue(id).shown_count());
        it.total = it.queue.map_or(0, |id| engine.queue(id).live_count());
        it.is_unpredictable = it.reads_due_messages(engine, env);
        it
    }

    pub(super) fn resume(&mut self, is_unavailable: bool, engine: &Engine<'a>, env: &Env<'a>) {
        (self.has_waited, self.last_run_ms) = (true, env.now_ms());
        self.is_unpredictable |= self.reads_due_messages(engine, env);
        if is_unavailable && env.is_shutting_down {
            self.expected = Err(Unavailable);
        } else if self.expected == Ok(ExpectedAnswer::Found)
            && self.queue.is_some_and(|id| !engine.is_live(id))
        {
            self.expected = Err(NotFound);
        }
    }

    pub fn matches(&self) -> impl Iterator<Item = &SeenCopy> {
        self.seen.iter().filter(|it| it.is_match)
    }

    /// All that it has seen, but for a message at which a move has had to stop.
    pub fn dealt_with(&self) -> &[SeenCopy] {
        let has_stopped =
            matches!(&self.expected, Ok(ExpectedAnswer::Removed(it)) if it.stopped_by.is_some());
        &self.seen[..self.seen.len() - usize::from(has_stopped)]
    }

    pub(super) fn note_bookmarks(&self, answer: &Answer, bookmarks: &mut Bookmarks, env: &Env<'_>) {
        let Some(queue) = self.queue.filter(|_| !self.is_unpredictable) else { return };
        let (shown, progress) = match answer {
            Answer::Messages(all) => (&all[..], None),
            Answer::Found(it) => (&it.messages[..], Some(&it.progress)),
            Answer::Removed(it) => (&[][..], self.selection.as_ref().map(|_| &it.progress)),
            _ => return,
        };
        for (seen, report) in self.matches().zip(shown) {
            bookmarks.note_id((queue, seen.position), seen.message, report.id);
        }
        if let Some(progress) = progress {
            let done = self.dealt_with().iter().map(|it| it.position);
            bookmarks.note_epoch(progress.epoch, queue, env);
            bookmarks.note_progress(queue, progress, &self.extent, done);
        }
    }

    /// The position of the message of a stream that it must be shown next.
    pub fn next_in_stream(&self, engine: &Engine<'_>) -> Option<usize> {
        let after = self.seen.last().and_then(|it| it.place).map(|it| it.offset + 1);
        engine.queue(self.queue?).readable_from(after.or(self.first_offset)?).next()
    }

    fn reads_due_messages(&self, engine: &Engine<'a>, env: &Env<'a>) -> bool {
        let queue = self.queue.map(|id| engine.queue(id));
        self.selection.is_none()
            && queue.is_some_and(|it| {
                it.is_delay_queue && it.next_to_republish(env.clock_ms()).is_some()
            })
    }

    fn carry_out(
        &mut self,
        is_unavailable: bool,
        backups: &mut Backups,
        sessions: &mut Sessions<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AdminResult<ExpectedAnswer> {
        let (request, operator) = (self.request, self.operator);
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
                let parts = (&**exchange, &**routing_key, &**properties, &**body);
                let message = publishing::accept(operator, (vhost, parts), false, engine, env)?;
                ensure(!is_unavailable || !env.may_block(), Unavailable)?;
                let id = publishing::publish(operator, message, engine, env)?;
                self.waits_for_sync = engine.messages()[id].is_stored;
                publishing::receipt(id, engine)
            }
            Request::PublishMany { vhost, into, .. } => {
                return Batch::new(operator, (vhost, into.as_deref()), engine)
                    .map(ExpectedAnswer::Batch);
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
                self.queue = operator.delayed_in(vhost, exchange, engine)?;
                return Ok(ExpectedAnswer::Messages);
            }
            Request::Move { vhost, queue, to, .. } => {
                let source = operator.removable_from(vhost, queue, engine)?;
                let to = match operator.destination(vhost, queue, to, engine)? {
                    Destination::Origin => Destination::AnyOrigin,
                    other => other,
                };
                self.queue = Some(source);
                return Ok(ExpectedAnswer::Removed(Removal::new(to)));
            }
            Request::Search { vhost, source, selection, .. } => {
                self.queue = match source {
                    Source::Queue(name) => Some(operator.readable_queue(vhost, name, engine)?),
                    Source::DelayedExchange(name) => operator.delayed_in(vhost, name, engine)?,
                };
                return filter::check(selection).map(|()| ExpectedAnswer::Found);
            }
            Request::Remove { vhost, queue, selection, to, .. } => {
                let source = operator.removable_from(vhost, queue, engine)?;
                let to = to.as_ref().map(|it| operator.destination(vhost, queue, it, engine));
                let to = to.unwrap_or(Ok(Destination::Nowhere))?;
                self.queue = Some(source);
                filter::check(selection)?;
                return Ok(ExpectedAnswer::Removed(Removal::new(to)));
            }
            Request::Ack { vhost, queue, .. } => {
                let source = operator.removable_from(vhost, queue, engine)?;
                self.selection.iter().try_for_each(filter::check)?;
                engine.touch_queue(*self.queue.insert(source), env);
                return Ok(ExpectedAnswer::Removed(Removal::new(Destination::Consumer)));
            }
            view => return Viewer { operator, sessions, engine, env }.answer(view),
        }))
    }

    /// The next of many messages, unless none is left or one has been refused.
    pub fn next_message(
        &self,
        engine: &Engine<'a>,
        env: &Env<'a>,
    ) -> Option<AdminResult<Message<'a>>> {
        let Ok(ExpectedAnswer::Batch(batch)) = &self.expected else { return None };
        batch.accept_next(self.operator, self.request, engine, env)
    }

    pub(super) fn publish_next(&mut self, engine: &mut Engine<'a>, env: &Env<'a>) {
        if let (Some(Ok(next)), Ok(ExpectedAnswer::Batch(batch))) =
            (self.next_message(engine, env), &mut self.expected)
        {
            self.waits_for_sync |= batch.publish(self.operator, next, engine, env);
        }
    }

    fn describe(
        &self,
        (id, position): (QueueId, usize),
        engine: &Engine<'a>,
        env: &Env<'a>,
    ) -> SeenCopy {
        let (queue, is_get) = (engine.queue(id), matches!(self.request, Request::Get { .. }));
        let copy = queue.copy(position);
        let due_ms = copy.deadline_ms.filter(|_| queue.is_delay_queue);
        SeenCopy {
            position,
            message: copy.message,
            at: None,
            is_named: true,
            is_match: true,
            is_redelivered: copy.returns > 0,
            may_be_redelivered: copy.deliveries > 0 || copy.has_survived_crash,
            place: queue.stream.as_ref().map(|_| StreamPlace {
                offset: queue.offset_of(position),
                arrived_at_ms: (i128::from(copy.entered_ms) + env.clocks.unix_lead_ms()) as u64,
            }),
            ready: match queue.stream {
                Some(_) => (queue.committed_end() - queue.offset_of(position)) as usize,
                None if is_get => queue.ready_count(),
                None => queue.shown_count(),
            },
            state: queue.shown_state(position, env.clock_ms()),
            death: engine.death_of(id, position),
            held_as: if let State::HeldDeadLetter(reason) = copy.state {
                Some(reason)
            } else {
                None
            },
            due_in_ms: due_ms.map(|ms| ms.saturating_sub(env.clock_ms())),
        }
    }

    /// Looks at a copy that the broker has `at` this position, and removes it if that is asked for.
    pub(super) fn look(
        &mut self,
        copy: (QueueId, usize),
        at: u64,
        bookmarks: &Bookmarks,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let Some(Selection { filter, ids, .. }) = &self.selection else { return };
        let seen = self.describe(copy, engine, env);
        let is_named = ids.as_ref().is_none_or(|all| {
            all.iter().any(|it| {
                it.position == at && bookmarks.is_checksum_of(it.checksum, seen.message, engine)
            })
        });
        let message = &engine.messages()[seen.message];
        let is_match =
            is_named && filter::matches(filter, message, seen.state, seen.death.as_ref());
        self.seen.push(SeenCopy { at: Some(at), is_named, is_match, ..seen });
        if is_match && let Ok(ExpectedAnswer::Removed(removal)) = &mut self.expected {
            removal.remove(copy, Party::Operator(self.operator.name()), engine, env);
        }
    }

    /// Takes or is shown a copy. `answer` is what the core is going to say, if it succeeds.
    pub(super) fn see(
        &mut self,
        id: QueueId,
        position: usize,
        answer: Option<&Answer>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        self.seen.push(self.describe((id, position), engine, env));
        let copy = engine.queue(id).copy(position);
        let (was_delivered, has_survived_crash) = (copy.deliveries > 0, copy.has_survived_crash);
        match (self.request, &mut self.expected) {
            (Request::Get { .. }, _) => {
                // After a crash, only the broker can say whether this counts as a redelivery.
                let redelivered = if let Some(Answer::Messages(reports)) = answer {
                    reports.get(self.seen.len() - 1).is_some_and(|it| it.redelivered)
                } else {
                    if has_survived_crash {
                        engine.stats.lose_count_of_redeliveries();
                    }
                    was_delivered
                };
                let to = || Party::Operator(self.operator.name());
                let handover = lives::Handover {
                    consumer_tag: None,
                    redelivered: Some(redelivered),
                    no_ack: false,
                };
                lives::note_delivery(engine, (id, position), to, handover, env);
                engine.deliver((id, position), State::WithOperator, redelivered, |it| &mut it.got);
            }
            (_, Ok(ExpectedAnswer::Removed(removal))) => {
                removal.remove((id, position), Party::Operator(self.operator.name()), engine, env)
            }
            (Request::Purge { .. }, Ok(ExpectedAnswer::Exact(Answer::Count(count)))) => {
                engine.purge_one(id, position);
                *count += 1;
            }
            _ => {}
        }
    }

    pub(super) fn finish(&mut self, engine: &mut Engine<'a>, env: &Env<'a>) {
        if let (Some(next), Ok(ExpectedAnswer::Batch(batch))) =
            (self.next_message(engine, env), &mut self.expected)
        {
            batch.next_refusal = next.err();
        }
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
