//! Walks a history in the broker's order of work, keeps the model in step, pairs requests with
//! answers, and shows the checkers what happened.
//!
//! The order, and the broker's free choices, come from the core's trace: see `TraceEvent`. If the
//! trace were wrong, the bytes that clients got would not fit the model.

use std::collections::BTreeMap;

use leveret_core::manage::{Answer, Refusal};
use leveret_core::wire::{BasicDeliver, BasicGetOk, Method};
use leveret_core::{Event, QueueEvent, StartMode};

use super::cursor::OutputCursor;
use super::{Checker, Delivery, Seen, checkers};
use crate::history::{Content, History, OutputItem, Payload};
use crate::model::{
    ClientRequest, DeliveryTarget, Expected, Gate, Hazards, Hints, InjectedFault, LoggedFault,
    Model, Phase, Snapshot, code, waits_for_sync,
};
use crate::recording::{Conn, JournalEnd, QueueTrace, What};
use crate::violation::{Verdict, broken};

#[cfg(test)]
pub(crate) fn judge(history: &History<'_>) -> Verdict<Hazards> {
    judge_and_watch(history, |_, _| {})
}

/// The first violation in `history`, or else the hazards that it has come through. `watch` sees the
/// model after the event with each index.
pub(crate) fn judge_and_watch(
    history: &History<'_>,
    mut watch: impl FnMut(usize, &Model<'_>),
) -> Verdict<Hazards> {
    let mut judge = Judge {
        model: Model::new(history.recording),
        checkers: checkers(),
        cursors: history.outputs.iter().map(|items| OutputCursor::new(items)).collect(),
        process: Process::default(),
        promised: BTreeMap::new(),
        knowledge: Knowledge::Everything,
    };
    for (at, event) in history.events.iter().enumerate() {
        let foresight = &mut judge.model.engine.duplicates.foresight;
        match &event.what {
            What::Queue(it) if matches!(it.event, QueueEvent::Duplicate | QueueEvent::Unique) => {
                foresight.add_verdict(
                    at,
                    Gate::Queue(it.queue.clone()),
                    it.event == QueueEvent::Duplicate,
                )
            }
            What::Deduplicated(name, is_duplicate) => {
                foresight.add_verdict(at, Gate::Exchange(name.to_string()), *is_duplicate)
            }
            What::KeysEvicted => foresight.add_eviction(at),
            What::Died(_) | What::Crashed => foresight.add_exit(at),

            &What::Output(conn, end) => judge.cursors[conn].end_while_connected = end,
            What::Answered(index, answer) => judge.model.admin.foresee_answer(*index, answer),
            _ => {}
        }
    }
    for (index, event) in history.events.iter().enumerate() {
        (judge.model.env.event, judge.model.env.clocks.now_ms) = (index, event.at_ms);
        judge.model.env.hints = hints(history.events[index + 1..].iter().map(|next| &next.what));
        judge.follow(&event.what).map_err(|mut violation| {
            violation.event = index;
            violation
        })?;
        judge.model.end_event();
        watch(index, &judge.model);
    }
    Ok(judge.model.env.hazards)
}

/// What the core decides for an event, which the events right after it tell.
fn hints<'h>(later: impl Iterator<Item = &'h What>) -> Hints {
    let mut hints = Hints::default();
    for what in later {
        match what {
            What::Choice(choice) => {
                hints.choices.push((**choice).clone());
                continue;
            }
            What::Deduplicated(..) | What::KeysEvicted => continue,
            What::CommitBegun => hints.is_commit_sliced = true,
            What::Log(event) => match **event {
                Event::ChannelClosed { at_memory_limit, .. } => {
                    hints.is_at_memory_limit = at_memory_limit;
                }
                Event::Fault { fault, ref queue, nth } => {
                    hints.fault = Some(LoggedFault { fault, queue: queue.clone(), nth });
                }
                _ => {}
            },
            _ => {}
        }
        break;
    }
    hints
}

/// How much the model still knows. Damage to the disk can cost more than it can follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Knowledge {
    /// It has stopped following while clients went on publishing.
    Nothing,
    /// It has stopped following, but knows every message that was published.
    Messages,
    Everything,
}

/// What the judge knows of the running broker.
#[derive(Default)]
struct Process<'h> {
    mode: Option<StartMode>,
    has_recovered: bool,
    /// What it has logged about its recovery.
    recovery_log: Option<&'h Event>,
    /// From its last disk operation.
    damaged_messages: &'h [u8],
    has_stopped: bool,
    has_failed: bool,
}

struct Judge<'h, 'a> {
    model: Model<'a>,
    checkers: Vec<Box<dyn Checker<'a> + 'a>>,
    cursors: Vec<OutputCursor<'h, 'a>>,
    process: Process<'h>,
    /// For each management request, the state that must be on disk once it is answered.
    promised: BTreeMap<usize, Snapshot<'a>>,
    knowledge: Knowledge,
}

impl<'h, 'a> Judge<'h, 'a> {
    fn show(&mut self, seen: Seen<'_, 'a>) -> Verdict {
        self.checkers.iter_mut().try_for_each(|checker| checker.check(&self.model, &seen))
    }

    fn follow(&mut self, what: &'h What) -> Verdict {
        match *what {
            What::Opened(_) | What::Received(..) | What::FrameTaken(_) | What::Delivered(_) => {}
            What::Queue(_) | What::Output(..) | What::Tick | What::Idle(_) => {}
            _ => self.follow_process(what)?,
        }
        match (self.knowledge, what) {
            (Knowledge::Everything, _) => self.follow_in_model(what),
            (Knowledge::Messages, &What::Output(conn, end)) => self.show_salvaged(conn, end),
            _ => Ok(()),
        }
    }

    fn follow_in_model(&mut self, what: &'h What) -> Verdict {
        let Model { sessions, engine, env, .. } = &mut self.model;
        let Process { has_stopped, has_failed, mode, .. } = self.process;
        match *what {
            What::Opened(conn) => sessions.open(conn, env),
            What::Received(conn, end) => {
                let request = sessions.receive(conn, end, engine, env);
                return request.map_or(Ok(()), |request| self.answer(&request));
            }
            What::PasswordChecked(conn, _) => return self.follow_check(conn, None),
            What::TokenChecked(conn, index) => return self.follow_check(conn, index),
            What::FrameTaken(conn) => return self.take_frame(conn),
            What::Delivered(conn) => return self.deliver_to_consumer(conn),
            What::Queue(ref trace)
                if matches!(trace.event, QueueEvent::Duplicate | QueueEvent::Unique) => {}
            // A recovery also replays keys whose queues go later, which the model cannot count.
            What::KeysEvicted if self.process.has_recovered || !env.has_storage() => {
                return self.show(Seen::KeysEvicted);
            }
            What::Queue(ref trace) => return self.follow_queue_event(trace),
            What::RequestRun(index) => {
                self.model.run_request(index);
                return self.show_choices();
            }
            What::EventPublished(index) => {
                engine.publish_event(index, env);
                return self.show_choices();
            }
            What::TraceCopied(index) => {
                let copy = &env.recording.trace_copies[index];
                self.show(Seen::TraceCopy(copy))?;
                self.model.engine.publish_trace_copy(copy, &self.model.env);
                return self.show_choices();
            }
            What::MessageTaken => {
                self.show(Seen::NextMessage)?;
                self.model.admin.publish_next(&mut self.model.engine, &self.model.env);
                return self.show_choices();
            }
            What::RequestEnded => return self.finish_admin_request(),
            What::Answered(index, ref answer) => return self.show_admin_answer(index, answer),
            What::ClockSet(offset_ms) => env.clocks.start(offset_ms),
            What::WallJumped(offset_ms) => {
                env.clocks.step_wall_clock(offset_ms, env.is_shutting_down)
            }
            What::CleanedUp(conn, count) => sessions.clean_up(conn, count, engine, env),
            What::ClockAdvanced(ms) => self.model.advance_clock(ms),
            What::Log(ref event) => return self.follow_log(event),
            What::Output(conn, end) => return self.show_output(conn, end),
            What::Stalled(conn, stalled) => sessions.set_stalled(conn, stalled, env.now_ms()),
            What::Paused(conn, paused) => sessions.set_paused(conn, paused, env.now_ms()),
            What::Ended(conn) if sessions.connection(conn).phase > Phase::Open => {}
            What::Ended(conn) => return self.follow_unprompted_end(conn),
            What::Closed(conn) => {
                if sessions.connection(conn).phase < Phase::Finished {
                    self.show(Seen::Dropped(conn))?;
                }
                self.end(conn, Phase::Gone);
            }
            What::Released(conn, end) => {
                self.show(Seen::Released(conn))?;
                self.show_output(conn, end)?;
                self.end(conn, Phase::Gone);
            }
            What::Shutdown => env.is_shutting_down = true,
            What::Lost(conn) => sessions.hang_up(conn, engine, env),
            What::Died(_) => self.model.exit(has_stopped && mode != Some(StartMode::Repair)),
            What::Crashed => self.model.crash(),
            What::Gauges(ref gauges) if gauges.is_cleaned_up => {
                return self.show(Seen::CleanedUp(gauges));
            }
            What::Idle(_) if has_stopped || has_failed => {}
            What::Idle(_) if sessions.is_any_delayed_by_chaos(env.now_ms()) => {}
            What::Idle(ref usage) => return self.show(Seen::Idle(usage)),
            What::Emptied(ref usages) => {
                return self.show(Seen::Emptied { usage: &usages[0], fresh: &usages[1] });
            }
            What::End => return self.show(Seen::End { stopped: has_stopped || has_failed }),
            _ => {}
        }
        Ok(())
    }

    /// Follows the process and its disk, even once the model has stopped following.
    fn follow_process(&mut self, what: &'h What) -> Verdict {
        if matches!(what, What::CommitEnded) {
            self.model.engine.release_records();
        }
        self.show(Seen::Event(what))?;
        let (process, Model { journal, engine, env, .. }) = (&mut self.process, &mut self.model);
        match what {
            What::Booted(mode) => *process = Process { mode: Some(*mode), ..Process::default() },
            What::Crashed => *process = Process { mode: process.mode, ..Process::default() },
            What::Stopped => process.has_stopped = true,
            What::Failed(_) => process.has_failed = true,
            What::ModelAbandoned(_) => self.knowledge = self.knowledge.min(Knowledge::Messages),
            _ if process.mode == Some(StartMode::Check) => {}
            What::ClockResumed(clock_ms) => env.clocks.resume(*clock_ms),
            What::Disk(done) => {
                process.damaged_messages = &done.damaged_messages;
                engine.note_damaged(&done.damaged_messages);
            }
            What::Journal(end) if !std::mem::replace(&mut process.has_recovered, true) => {
                return self.recover(*end);
            }
            _ if self.knowledge < Knowledge::Everything => {}
            What::Journal(end) => journal.end_batch(*end, engine, env),
            What::Log(event) => match &**event {
                Event::Recovered { .. } => process.recovery_log = Some(event),
                // No read shows which messages lay in the part of a file that is gone.
                Event::Corruption(damage) if damage.cause.contains("beyond the end") => {
                    self.show(Seen::Logged(event))?;
                    self.knowledge = Knowledge::Messages;
                    return Ok(());
                }
                Event::MessagesLost { vhost, queue, count, .. } => {
                    return self.lose(vhost, queue, *count);
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn follow_check(&mut self, conn: Conn, token: Option<usize>) -> Verdict {
        let Model { sessions, engine, env, .. } = &mut self.model;
        let token = token.map(|index| &env.recording.tokens[index]);
        sessions.follow_check(conn, token, engine, env).map_or(Ok(()), |it| self.answer(&it))
    }

    fn follow_log(&mut self, event: &Event) -> Verdict {
        self.show(Seen::Logged(event))?;
        let Model { sessions, engine, env, .. } = &mut self.model;
        match *event {
            Event::Blocked(shortage) => engine.stats.set_shortage(Some(shortage), env.now_ms()),
            Event::Unblocked => engine.stats.set_shortage(None, env.now_ms()),
            Event::ChannelClosed { connection, channel, ref text, .. } => {
                let channel = (env.recording.conn(connection), channel);
                let request = sessions.close_channel_by_broker(channel, engine, env);
                sessions.note_channel_error(channel, text, engine, env);
                return request.map_or(Ok(()), |request| self.answer(&request));
            }
            _ => {}
        }
        Ok(())
    }

    fn lose(&mut self, vhost: &str, name: &str, count: u64) -> Verdict {
        let topology = self.model.engine.topology();
        let found = topology.find_queue(vhost, name).or(topology.find_delay_queue(vhost, name));
        let Some(queue) = found else { return Ok(()) };
        match self.model.engine.copies_in_page(queue, self.process.damaged_messages) {
            Some(positions) => {
                self.show(Seen::Loss { queue, touched: positions.len(), count })?;
                self.model.engine.lose(queue, &positions, count as usize, &self.model.env);
            }
            None => self.knowledge = Knowledge::Nothing,
        }
        Ok(())
    }

    fn follow_queue_event(&mut self, trace: &QueueTrace) -> Verdict {
        let (QueueTrace { vhost, queue, event, .. }, topology) =
            (trace, self.model.engine.topology());
        let found = match trace.is_delay_queue {
            true => topology.find_delay_queue(vhost, queue),
            false => topology.find_queue(vhost, queue),
        };
        if *event == QueueEvent::DeleteExclusive {
            // After a crash by chaos, the model has ended the connection already.
            let Model { sessions, engine, .. } = &mut self.model;
            if found.is_some_and(|id| !sessions.delete_exclusive_queue(id, engine)) {
                let promise = "An exclusive queue lasts as long as its connection";
                broken!("isolation", promise, "{queue:?} did not");
            }
            return Ok(());
        }
        let Some(id) = found else {
            broken!("leaks", "A deleted queue does nothing", "{queue:?} did this: {event:?}");
        };
        self.show(Seen::QueueEvent { queue: id, event: *event })?;
        self.model.follow_queue_event(id, *event);
        self.show_choices()
    }

    fn finish_admin_request(&mut self) -> Verdict {
        let request =
            self.model.admin.current().expect("the core ends only a request that it runs");
        let (index, waits_for_sync, seen) =
            (request.index, request.waits_for_sync, Seen::AdminFinished(request));
        self.checkers.iter_mut().try_for_each(|it| it.check(&self.model, &seen))?;
        self.model.admin.finish(&mut self.model.engine, &self.model.env);
        self.promised.extend(waits_for_sync.then(|| (index, self.model.snapshot())));
        Ok(())
    }

    fn show_admin_answer(&mut self, index: usize, answer: &Result<Answer, Refusal>) -> Verdict {
        let (call, promised) =
            (self.model.admin.take_answered(index), self.promised.remove(&index));
        self.show(Seen::AdminAnswer { call: call.as_ref(), answer, promised: promised.as_ref() })
    }

    /// Shows what the broker has chosen while it routed and enqueued messages.
    fn show_choices(&mut self) -> Verdict {
        let engine = &mut self.model.engine;
        let (hashes, decisions) = (engine.take_hash_choices(), engine.duplicates.take_decisions());
        hashes.iter().try_for_each(|it| self.show(Seen::HashChoice(it)))?;
        decisions.iter().try_for_each(|it| self.show(Seen::Decision(it)))
    }

    fn recover(&mut self, end: JournalEnd) -> Verdict {
        let is_following = self.knowledge == Knowledge::Everything;
        match self.model.journal.snapshot_at(end).cloned() {
            Some(snapshot) if !is_following => self.show(Seen::Salvaging(&snapshot)),
            None if !is_following => Ok(()),
            Some(snapshot) => {
                self.show(Seen::Recovering(&snapshot))?;
                self.model.restore(end, snapshot.clone());
                self.show(Seen::Recovered { snapshot: &snapshot, log: self.process.recovery_log })
            }
            None => broken!("durability", "Only what was written is recovered", "{end:?} was not"),
        }
    }

    fn show_salvaged(&mut self, conn: Conn, end: usize) -> Verdict {
        while let Some(output) = self.cursors[conn].next_output(conn, end) {
            if let Payload::Method(Method::BasicDeliver(_), content) = &output.item.payload {
                self.show(Seen::Salvaged(content))?;
            }
        }
        Ok(())
    }

    fn show_output(&mut self, conn: Conn, end: usize) -> Verdict {
        while let Some(output) = self.cursors[conn].next_output(conn, end) {
            self.show(Seen::Output(&output))?;
        }
        Ok(())
    }

    /// Whether a shutdown, an operator or its token has given the broker cause to close the connection.
    fn is_forced(&self, conn: Conn) -> bool {
        let it = self.model.connection(conn);
        // One that has been silent for too long as well is just dropped.
        let is_told =
            || matches!(self.cursors[conn].peek_answer(0), Some(Method::ConnectionClose(_)));
        self.model.env.is_shutting_down
            || it.must_close
            || it.has_expired_token(self.model.now_ms()) && is_told()
    }

    fn end(&mut self, conn: Conn, phase: Phase) {
        self.model.sessions.end(conn, phase, &mut self.model.engine, &self.model.env);
    }

    /// The broker ends a connection whose frames have given it no cause to.
    fn follow_unprompted_end(&mut self, conn: Conn) -> Verdict {
        if !self.is_forced(conn) {
            let Model { sessions, engine, env, .. } = &self.model;
            match self.cursors[conn].peek_answer(0) {
                Some(Method::ConnectionClose(close))
                    if close.code == code::RESOURCE_ERROR
                        && sessions.has_overdue_reservation(conn, engine, env) =>
                {
                    self.show(Seen::Evicted(conn))?;
                    let request =
                        self.model.sessions.evict(conn, &mut self.model.engine, &self.model.env);
                    return self.answer(&request);
                }
                // `replies` reports this as an exception without cause, which says more than a
                // drop.
                Some(Method::ConnectionClose(_)) => {}
                _ if sessions
                    .connection(conn)
                    .fault()
                    .is_some_and(InjectedFault::cuts_connection) => {}
                _ => self.show(Seen::Dropped(conn))?,
            }
        } else if self.model.connection(conn).phase > Phase::Header {
            let request =
                self.model.sessions.force_close(conn, &mut self.model.engine, &self.model.env);
            return self.answer(&request);
        }
        self.end(conn, Phase::Finished);
        Ok(())
    }

    fn take_frame(&mut self, conn: Conn) -> Verdict {
        if !self.model.connection(conn).has_frame() {
            let client = self.model.recording().label(conn, 0);
            broken!(
                "protocol",
                "The broker acts only on frames that it was sent",
                "it took one too many from {client}"
            );
        }
        self.show(Seen::Frame(conn))?;
        let (cursor, Model { sessions, engine, env, .. }) = (&self.cursors[conn], &mut self.model);
        let content = sessions.connection(conn).next_content();
        let before_commit = env.hints.is_commit_sliced.then(|| engine.versions());
        let request =
            sessions.take_frame(conn, &|channel| cursor.peek_answer(channel), engine, env);
        let fault_point = sessions.take_fault_point(conn);
        let channel = sessions.connection(conn).channels.get(&request.channel).copied();
        if let Some((_, size_bytes)) = content
            && channel.is_some_and(|id| !self.model.channel(id).closed)
        {
            self.show(Seen::Admitted { conn, size_bytes })?;
        }
        self.show_choices()?;
        fault_point.map_or(Ok(()), |point| self.show(Seen::FaultPoint(&point)))?;
        self.answer(&request)?;
        before_commit.into_iter().for_each(|before| self.model.engine.hold_records(before));
        Ok(())
    }

    /// Pairs a request with the broker's next answer on its channel.
    fn answer(&mut self, request: &ClientRequest<'a>) -> Verdict {
        if matches!(request.expected, Expected::Nothing) {
            return Ok(());
        }
        let is_forced = self.is_forced(request.conn);
        let cursor = &mut self.cursors[request.conn];
        let all = cursor.items;
        let awaiting_sync = match &request.expected {
            Expected::Reply(reply) if self.model.env.has_storage() && reply.waits_for_sync() => {
                Some(reply.method)
            }
            _ => None,
        };
        // A shutdown may overtake any answer, and a connection's end one that waits for a sync.
        let overtaken = |&index: &usize| match all[index].method() {
            Some(Method::ConnectionClose(close)) => {
                awaiting_sync.is_some() || close.code == code::CONNECTION_FORCED && !is_forced
            }
            other => {
                all[index].end > cursor.end_while_connected
                    && awaiting_sync.is_some()
                    && awaiting_sync != other.filter(|it| waits_for_sync(it)).map(Method::name)
            }
        };
        let Some(index) = cursor.find_answer(request.channel).filter(|index| !overtaken(index))
        else {
            return self.show(Seen::Answer { request, answer: None });
        };
        // So may a channel's close for a late ack or a lost permission, which names no method.
        if awaiting_sync.is_some()
            && matches!(all[index].method(), Some(Method::ChannelClose(it)) if it.class == 0)
        {
            return Ok(());
        }
        cursor.pair_answer(index);
        let OutputItem { channel, payload: Payload::Method(method, content), .. } = &all[index]
        else {
            unreachable!("an answer is a method");
        };
        self.show(Seen::Answer { request, answer: Some((*channel, method)) })?;
        let open = self.model.connection(request.conn).channels.get(channel).copied();
        match (&request.expected, *method, open) {
            (_, Method::ChannelOpenOk(_), Some(id)) => {
                self.cursors[request.conn].note_open_ok(index, id)
            }
            (&Expected::Get { queue, no_ack }, Method::BasicGetOk(got), Some(channel)) => {
                let BasicGetOk { delivery_tag, redelivered, exchange, routing_key, .. } = got;
                let deliver = BasicDeliver {
                    consumer_tag: "",
                    delivery_tag,
                    redelivered,
                    exchange,
                    routing_key,
                };
                self.deliver(
                    DeliveryTarget { queue, channel, consumer: None, no_ack },
                    deliver,
                    content,
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    fn deliver_to_consumer(&mut self, conn: Conn) -> Verdict {
        let Some((number, deliver, content)) = self.cursors[conn].take_delivery() else {
            let client = self.model.recording().label(conn, 0);
            broken!(
                "conservation",
                "A message that leaves its queue is sent",
                "one for {client} never was"
            );
        };
        let (channel, tag) =
            (self.model.connection(conn).channels.get(&number), deliver.consumer_tag);
        let Some(&id) = channel.and_then(|&id| self.model.receiver(id).consumers.get(tag)) else {
            return self.show(Seen::StrayDelivery { conn, channel: number, tag });
        };
        let consumer = self.model.consumer(id);
        let (queue, channel, no_ack) = (consumer.queue, consumer.channel, consumer.no_ack);
        self.deliver(
            DeliveryTarget { queue, channel, consumer: Some(id), no_ack },
            deliver,
            content,
        )
    }

    fn deliver(
        &mut self,
        target: DeliveryTarget,
        deliver: BasicDeliver<'a>,
        content: &Content<'a>,
    ) -> Verdict {
        let BasicDeliver { delivery_tag, redelivered, exchange, routing_key, .. } = deliver;
        let (message, position) = self.model.engine.identify(content, target.queue);
        let delivery =
            Delivery { target, redelivered, exchange, routing_key, content, message, position };
        self.show(Seen::Delivery(&delivery)).map_err(|mut violation| {
            violation.message.get_or_insert_with(|| content.name());
            violation
        })?;
        let position = position.expect("the checkers refuse a message that is not in the queue");
        let Model { sessions, engine, env, .. } = &mut self.model;
        sessions.deliver(target, position, (delivery_tag, redelivered), engine, env);
        Ok(())
    }
}
