//! Walks a history in the broker's order of work, keeps the model in step, pairs requests with
//! answers, and shows the checkers what happened.
//!
//! The order comes from the core's witnesses, which say only that it took a frame, made a
//! delivery, had a queue do a deed or cut a batch, and never for which message. They are hints
//! that spare a search: if they were wrong, the bytes that clients got would not fit the model.

use std::collections::BTreeMap;

use leveret_core::wire::{BasicDeliver, BasicGetOk, Method};
use leveret_core::{Event, StartMode};

use super::tape::Tape;
use super::{Checker, Delivery, Output, Seen, checkers};
use crate::history::{Content, Heard, History, Said};
use crate::model::{Handover, Hazards, Image, Model, Owed, Phase, Request, Strike, code, vouches};
use crate::recording::{Conn, JournalEnd, QueueDeed, What};
use crate::violation::{Verdict, broken};

/// The first violation in `history`, or else the hazards that it has come through.
pub(crate) fn judge(history: &History<'_>) -> Verdict<Hazards> {
    let mut judge = Judge {
        model: Model::new(history.recording),
        checkers: checkers(),
        tapes: history.heard.iter().map(|heard| Tape::new(heard)).collect(),
        life: Life::default(),
        promised: BTreeMap::new(),
        is_ruined: false,
        is_adrift: false,
    };
    for event in history.events.iter() {
        match &event.what {
            &What::Output(conn, end) => judge.tapes[conn].living_end = end,
            What::Answered(index, answer) => drop(judge.model.answers.insert(*index, answer)),
            _ => {}
        }
    }
    for (index, event) in history.events.iter().enumerate() {
        judge.model.now_ms = event.at_ms;
        judge.look_ahead(history.events[index + 1..].iter().map(|next| &next.what));
        judge.follow(&event.what).map_err(|mut violation| {
            violation.event = index;
            violation
        })?;
    }
    Ok(judge.model.hazards)
}

/// What the judge knows of the current broker.
#[derive(Default)]
struct Life<'h> {
    mode: Option<StartMode>,
    has_recovered: bool,
    /// What it logged about its recovery.
    summary: Option<&'h Event>,
    /// What its last read should have returned, if it returned something else.
    misread: &'h [u8],
    has_stopped: bool,
    has_failed: bool,
}

struct Judge<'h, 'a> {
    model: Model<'a>,
    checkers: Vec<Box<dyn Checker<'a> + 'a>>,
    tapes: Vec<Tape<'h, 'a>>,
    life: Life<'h>,
    /// The moments that the answers to management requests will vouch for.
    promised: BTreeMap<usize, Image<'a>>,
    /// The model has stopped following.
    is_ruined: bool,
    /// It did so while clients went on publishing, so it does not even know the messages.
    is_adrift: bool,
}

impl<'h, 'a> Judge<'h, 'a> {
    fn show(&mut self, seen: Seen<'_, 'a>) -> Verdict {
        self.checkers.iter_mut().try_for_each(|checker| checker.check(&self.model, &seen))
    }

    /// Tells the model what the broker is about to say of the event in hand, where it has a choice.
    fn look_ahead(&mut self, later: impl Iterator<Item = &'h What>) {
        self.model.choices.clear();
        (self.model.cites_memory_limit, self.model.fault) = (false, None);
        for what in later {
            if let What::Chose(choice) = what {
                self.model.choices.push((**choice).clone());
                continue;
            }
            self.model.cites_memory_limit = matches!(what, What::Log(log)
                if matches!(&**log, Event::ChannelClosed { text, .. } if text.contains("memory limit")));
            if let What::Log(log) = what
                && let Event::Fault { fault, queue, nth } = &**log
            {
                self.model.fault = Some((*fault, queue.clone(), *nth));
            }
            break;
        }
    }

    fn follow(&mut self, what: &'h What) -> Verdict {
        match *what {
            What::Opened(_) | What::Fed(..) | What::Took(_) | What::Dealt(_) | What::Did(_) => {}
            What::Output(..) | What::Tick | What::Rest(_) => {}
            _ => self.follow_process(what)?,
        }
        match *what {
            _ if self.is_adrift => {}
            What::Output(conn, end) if self.is_ruined => return self.salvage(conn, end),
            _ if self.is_ruined => {}
            What::Opened(conn) => self.model.open(conn),
            What::Fed(conn, end) => {
                return self.model.feed(conn, end).map_or(Ok(()), |request| self.answer(&request));
            }
            What::PasswordChecked(conn, _) => {
                let request = self.model.check_password(conn);
                return request.map_or(Ok(()), |request| self.answer(&request));
            }
            What::Took(conn) => return self.take_frame(conn),
            What::Dealt(conn) => return self.deal(conn),
            What::Did(ref deed) => return self.follow_deed(deed),
            What::Attended(index) => {
                self.model.attend(index);
                self.model.cancel_forbidden_consumers();
                return self.show_draws();
            }
            What::Concluded => return self.conclude(),
            What::Answered(index, ref answer) => {
                let (errand, promised) =
                    (self.model.errands.remove(&index), self.promised.remove(&index));
                return self.show(Seen::Told {
                    errand: errand.as_ref(),
                    answer,
                    promised: promised.as_ref(),
                });
            }
            What::ClockSet(offset_ms) => self.model.start_clocks(offset_ms),
            What::WallJumped(offset_ms) => self.model.set_wall_clock(offset_ms),
            What::Skipped(ms) => self.model.skip(ms),
            What::Log(ref event) => return self.follow_log(event),
            What::Output(conn, end) => return self.put_out(conn, end),
            What::Stalled(conn, stalled) => self.model.stall(conn, stalled),
            What::Paused(conn, paused) => {
                let connection = &mut self.model.connections[conn];
                (connection.paused, connection.heard_ms) = (paused, self.model.now_ms);
                connection.resumed_ms = (!paused).then_some(self.model.now_ms);
            }
            What::Ended(conn) if self.model.connections[conn].phase > Phase::Open => {}
            What::Ended(conn) => return self.end(conn),
            What::Closed(conn) => {
                if self.model.connections[conn].phase < Phase::Finished {
                    self.show(Seen::Dropped(conn))?;
                }
                self.model.end(conn, Phase::Gone);
            }
            What::Forgotten(conn, end) => {
                self.show(Seen::Forgotten(conn))?;
                self.put_out(conn, end)?;
                self.model.end(conn, Phase::Gone);
            }
            What::Shutdown => self.model.shutting_down = true,
            What::Lost(conn) => self.model.hang_up(conn),
            What::Died(_) => {
                self.model.die(self.life.has_stopped && self.life.mode != Some(StartMode::Repair));
            }
            What::Crashed => self.model.crash(),
            What::Gauged(ref gauges) if gauges.is_tidy => return self.show(Seen::Tidied(gauges)),
            What::Rest(_) if self.life.has_stopped || self.life.has_failed => {}
            What::Rest(_) if self.model.is_held_up() => {}
            What::Rest(ref usage) => return self.show(Seen::Rest(usage)),
            What::Emptied(ref usages) => {
                return self.show(Seen::Emptied { usage: &usages[0], fresh: &usages[1] });
            }
            What::End => {
                return self
                    .show(Seen::End { stopped: self.life.has_stopped || self.life.has_failed });
            }
            _ => {}
        }
        Ok(())
    }

    /// Follows what befalls the process and its disk, even once the model has been given up.
    fn follow_process(&mut self, what: &'h What) -> Verdict {
        self.show(Seen::Event(what))?;
        let life = &mut self.life;
        match what {
            What::Booted(mode) => *life = Life { mode: Some(*mode), ..Life::default() },
            What::Crashed => *life = Life { mode: life.mode, ..Life::default() },
            What::Stopped => life.has_stopped = true,
            What::Failed(_) => life.has_failed = true,
            What::Ruined(_) => self.is_ruined = true,
            _ if life.mode == Some(StartMode::Check) => {}
            What::ClockResumed(clock_ms) => self.model.resume_clock(*clock_ms),
            What::Disk(done) => life.misread = done.misread.as_deref().unwrap_or_default(),
            What::Journal(end) if !std::mem::replace(&mut life.has_recovered, true) => {
                return self.recover(*end);
            }
            _ if self.is_ruined => {}
            What::Journal(end) => self.model.cut(*end),
            What::Log(event) => match &**event {
                Event::Recovered { .. } => life.summary = Some(event),
                Event::MessagesLost { vhost, queue, count, .. } => {
                    let page = life.misread;
                    return self.lose(vhost, queue, page, *count);
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn follow_log(&mut self, event: &Event) -> Verdict {
        self.show(Seen::Logged(event))?;
        match *event {
            Event::Blocked(shortage) => self.model.note_shortage(Some(shortage)),
            Event::Unblocked => self.model.note_shortage(None),
            Event::ChannelClosed { connection, channel, ref text, .. } => {
                let request = self.model.close_unasked(connection.0 as Conn, channel);
                self.model.note_error(connection.0 as Conn, channel, text);
                return request.map_or(Ok(()), |request| self.answer(&request));
            }
            _ => {}
        }
        Ok(())
    }

    fn lose(&mut self, vhost: &str, name: &str, page: &[u8], count: u64) -> Verdict {
        let find = |is_delay| self.model.find_live_queue(vhost, name, is_delay);
        let Some(queue) = find(false).or(find(true)) else { return Ok(()) };
        match self.model.lying_in(queue, page) {
            Some(positions) => {
                self.show(Seen::Loss { queue, touched: positions.len(), count })?;
                self.model.lose(queue, &positions, count as usize);
            }
            None => (self.is_ruined, self.is_adrift) = (true, true),
        }
        Ok(())
    }

    fn follow_deed(
        &mut self,
        &QueueDeed { ref vhost, ref queue, is_delay_queue, deed }: &QueueDeed,
    ) -> Verdict {
        let Some(id) = self.model.find_live_queue(vhost, queue, is_delay_queue) else {
            broken!("leaks", "A deleted queue does nothing", "{queue:?} did this: {deed:?}");
        };
        self.show(Seen::QueueEvent { queue: id, deed })?;
        self.model.follow_deed(id, deed);
        self.show_draws()
    }

    fn conclude(&mut self) -> Verdict {
        let (model, index) = (&self.model, self.model.errand);
        let errand = &model.errands[&index];
        let is_durable = errand.is_durable;
        self.checkers.iter_mut().try_for_each(|it| it.check(model, &Seen::Concluded(errand)))?;
        self.model.conclude();
        self.promised.extend(is_durable.then(|| (index, self.model.image())));
        Ok(())
    }

    fn show_draws(&mut self) -> Verdict {
        std::mem::take(&mut self.model.draws).iter().try_for_each(|it| self.show(Seen::Draw(it)))
    }

    fn recover(&mut self, end: JournalEnd) -> Verdict {
        match self.model.image_at(end).cloned() {
            Some(image) if self.is_ruined => self.show(Seen::Salvaging(&image)),
            None if self.is_ruined => Ok(()),
            Some(image) => {
                self.show(Seen::Recovering(&image))?;
                self.model.restore(end, image.clone());
                self.show(Seen::Recovered { image: &image, log: self.life.summary })
            }
            None => broken!("durability", "Only what was written is recovered", "{end:?} was not"),
        }
    }

    fn salvage(&mut self, conn: Conn, end: usize) -> Verdict {
        let tape = &mut self.tapes[conn];
        let (all, first) = (tape.heard, tape.shown);
        tape.shown = all.partition_point(|heard| heard.end <= end);
        all[first..tape.shown].iter().try_for_each(|heard| match &heard.said {
            Said::Method(Method::BasicDeliver(_), content) => self.show(Seen::Salvaged(content)),
            _ => Ok(()),
        })
    }

    fn is_forced(&self, conn: Conn) -> bool {
        self.model.shutting_down || self.model.connections[conn].is_doomed
    }

    /// The broker ends a connection that the model has found no fault with.
    fn end(&mut self, conn: Conn) -> Verdict {
        if !self.is_forced(conn) {
            // An exception for no reason is better reported as what it is.
            let tape = &self.tapes[conn];
            let next = tape.find_answer(0).and_then(|index| tape.heard[index].method());
            match next {
                Some(Method::ConnectionClose(close))
                    if close.code == code::RESOURCE_ERROR && self.model.is_hoarding(conn) =>
                {
                    self.show(Seen::Evicted(conn))?;
                    let request = self.model.evict(conn);
                    return self.answer(&request);
                }
                Some(Method::ConnectionClose(_)) => {}
                _ if self.model.connections[conn].strike.is_some_and(Strike::cuts) => {}
                _ => self.show(Seen::Dropped(conn))?,
            }
        } else if self.model.connections[conn].phase > Phase::Header {
            let request = self.model.force_close(conn);
            return self.answer(&request);
        }
        self.model.end(conn, Phase::Finished);
        Ok(())
    }

    fn take_frame(&mut self, conn: Conn) -> Verdict {
        if !self.model.connections[conn].has_frame() {
            let client = self.model.recording.label(conn, 0);
            broken!(
                "protocol",
                "The broker acts only on frames that it was sent",
                "it took one too many from {client}"
            );
        }
        self.show(Seen::Frame(conn))?;
        let tape = &self.tapes[conn];
        let peek = |channel| tape.heard[tape.find_answer(channel)?].method().copied();
        let content = self.model.connections[conn].next_content();
        let request = self.model.take_frame(conn, &peek);
        let channel = self.model.connections[conn].channels.get(&request.channel);
        if let Some((_, size_bytes)) =
            content.filter(|_| channel.is_some_and(|&id| !self.model.channels[id].closed))
        {
            self.show(Seen::Admitted { conn, size_bytes })?;
        }
        self.show_draws()?;
        self.model.chance.take().map_or(Ok(()), |chance| self.show(Seen::Chance(&chance)))?;
        self.answer(&request)
    }

    fn answer(&mut self, request: &Request<'a>) -> Verdict {
        if matches!(request.owed, Owed::Nothing) {
            return Ok(());
        }
        let is_forced = self.is_forced(request.conn);
        let tape = &mut self.tapes[request.conn];
        let all = tape.heard;
        let has_storage = self.model.recording.config.storage.is_some();
        let held = match &request.owed {
            Owed::Reply(reply) if has_storage && reply.waits_for_sync() => Some(reply.method),
            _ => None,
        };
        // A shutdown may overtake any answer, and the connection's end one that waits for a sync.
        let overtaken = |&index: &usize| match all[index].method() {
            Some(Method::ConnectionClose(close)) => {
                held.is_some() || close.code == code::CONNECTION_FORCED && !is_forced
            }
            other => {
                all[index].end > tape.living_end
                    && held.is_some()
                    && held != other.filter(|it| vouches(it)).map(Method::name)
            }
        };
        let Some(index) = tape.find_answer(request.channel).filter(|index| !overtaken(index))
        else {
            return self.show(Seen::Answer { request, answer: None });
        };
        // So may the end of its channel for a late ack or a lost permission, which blames no method.
        if held.is_some()
            && matches!(all[index].method(), Some(Method::ChannelClose(it)) if it.class == 0)
        {
            return Ok(());
        }
        tape.account_for(index);
        let Heard { channel, said: Said::Method(method, content), .. } = &all[index] else {
            unreachable!("an answer is a method");
        };
        self.show(Seen::Answer { request, answer: Some((*channel, method)) })?;
        let open = self.model.connections[request.conn].channels.get(channel).copied();
        match (&request.owed, *method, open) {
            (_, Method::ChannelOpenOk(_), Some(id)) => {
                self.tapes[request.conn].openings.insert(index, id);
            }
            (&Owed::Get { queue, no_ack }, Method::BasicGetOk(got), Some(channel)) => {
                let BasicGetOk { delivery_tag, redelivered, exchange, routing_key, .. } = got;
                let deliver = BasicDeliver {
                    consumer_tag: "",
                    delivery_tag,
                    redelivered,
                    exchange,
                    routing_key,
                };
                self.deliver(
                    Handover { queue, channel, consumer: None, no_ack },
                    deliver,
                    content,
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    fn deal(&mut self, conn: Conn) -> Verdict {
        let Some((number, deliver, content)) = self.tapes[conn].take_delivery() else {
            let client = self.model.recording.label(conn, 0);
            broken!(
                "conservation",
                "A message that leaves its queue is sent",
                "one for {client} never was"
            );
        };
        let channel = self.model.connections[conn].channels.get(&number);
        let consumers = channel.map(|&id| &self.model.channels[id].consumers);
        let Some(&id) = consumers.and_then(|consumers| consumers.get(deliver.consumer_tag)) else {
            return self.show(Seen::StrayDelivery {
                conn,
                channel: number,
                tag: deliver.consumer_tag,
            });
        };
        let consumer = &self.model.consumers[id];
        let (queue, channel, no_ack) = (consumer.queue, consumer.channel, consumer.no_ack);
        self.deliver(Handover { queue, channel, consumer: Some(id), no_ack }, deliver, content)
    }

    fn deliver(
        &mut self,
        handover: Handover,
        deliver: BasicDeliver<'a>,
        content: &Content<'a>,
    ) -> Verdict {
        let BasicDeliver { delivery_tag, redelivered, exchange, routing_key, .. } = deliver;
        let (message, position) = self.model.identify(content, handover.queue);
        let delivery =
            Delivery { handover, redelivered, exchange, routing_key, content, message, position };
        self.show(Seen::Delivery(&delivery)).map_err(|mut violation| {
            violation.message.get_or_insert_with(|| content.name());
            violation
        })?;
        let position = position.expect("the checkers refuse a message that is not in the queue");
        self.model.deliver(handover, position, delivery_tag, redelivered);
        Ok(())
    }

    fn put_out(&mut self, conn: Conn, end: usize) -> Verdict {
        loop {
            let tape = &mut self.tapes[conn];
            let (index, all) = (tape.shown, tape.heard);
            let Some(heard) = all.get(index).filter(|heard| heard.end <= end) else {
                return Ok(());
            };
            tape.shown += 1;
            if let Some(opened) = tape.openings.remove(&index) {
                tape.channels.insert(heard.channel, opened);
            }
            let (channel, accounted) =
                (tape.channels.get(&heard.channel).copied(), tape.accounted[index]);
            self.show(Seen::Output(&Output { conn, channel, heard, accounted }))?;
        }
    }
}
