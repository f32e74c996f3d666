//! Walks a history in the broker's order of work, keeps the model in step, pairs requests with
//! answers, and shows the checkers what happened.
//!
//! The order comes from the core's witnesses, which say only "took a frame" and "made a delivery",
//! and on which connection. They are hints that spare a search: if they were wrong, the bytes that
//! clients got would not fit the model.

use std::collections::BTreeMap;

use leveret_core::wire::{BasicDeliver, BasicGetOk, Method};

use super::{Checker, Delivery, Output, Seen, checkers, is_answer};
use crate::history::{Content, Heard, History, Said};
use crate::model::{ChannelId, Handover, Model, Owed, Phase, Request, code};
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

/// The first violation in `history`.
pub(crate) fn judge(history: &History<'_>) -> Verdict {
    let mut judge = Judge {
        model: Model::new(history.recording),
        checkers: checkers(),
        tapes: history.heard.iter().map(|heard| Tape::new(heard)).collect(),
        stopped: false,
    };
    for (index, event) in history.events.iter().enumerate() {
        judge.model.now_ms = event.at_ms;
        judge.follow(&event.what).map_err(|mut violation| {
            violation.event = index;
            violation
        })?;
    }
    Ok(())
}

/// One connection's whole output, and how far the judge has come in it.
struct Tape<'h, 'a> {
    heard: &'h [Heard<'a>],
    accounted: Vec<bool>,
    /// How many utterances the broker had put out by the current event.
    shown: usize,
    /// No answer and no delivery before these is still to be paired.
    next_answer: usize,
    next_delivery: usize,
    /// The channel that each `channel.open-ok` opens, by its position.
    openings: BTreeMap<usize, ChannelId>,
    channels: BTreeMap<u16, ChannelId>,
}

impl<'h, 'a> Tape<'h, 'a> {
    fn new(heard: &'h [Heard<'a>]) -> Self {
        Self {
            heard,
            accounted: vec![false; heard.len()],
            shown: 0,
            next_answer: 0,
            next_delivery: 0,
            openings: BTreeMap::new(),
            channels: BTreeMap::new(),
        }
    }

    fn is_open_answer(&self, index: usize) -> bool {
        !self.accounted[index] && self.heard[index].method().is_some_and(is_answer)
    }

    /// The next answer on `channel`, or a connection exception if that comes first.
    fn find_answer(&self, channel: u16) -> Option<usize> {
        (self.next_answer..self.heard.len()).find(|&index| {
            let heard = &self.heard[index];
            self.is_open_answer(index)
                && (heard.channel == channel
                    || matches!(heard.method(), Some(Method::ConnectionClose(_))))
        })
    }

    fn account_for(&mut self, index: usize) {
        self.accounted[index] = true;
        while self.next_answer < self.heard.len() && !self.is_open_answer(self.next_answer) {
            self.next_answer += 1;
        }
    }

    fn take_delivery(&mut self) -> Option<(u16, BasicDeliver<'a>, &'h Content<'a>)> {
        while let Some(heard) = self.heard.get(self.next_delivery) {
            self.next_delivery += 1;
            if let Said::Method(Method::BasicDeliver(deliver), content) = &heard.said {
                self.accounted[self.next_delivery - 1] = true;
                return Some((heard.channel, *deliver, content));
            }
        }
        None
    }
}

struct Judge<'h, 'a> {
    model: Model<'a>,
    checkers: Vec<Box<dyn Checker>>,
    tapes: Vec<Tape<'h, 'a>>,
    stopped: bool,
}

impl<'a> Judge<'_, 'a> {
    fn show(&mut self, seen: Seen<'_, 'a>) -> Verdict {
        self.checkers.iter_mut().try_for_each(|checker| checker.check(&self.model, &seen))
    }

    fn follow(&mut self, what: &What) -> Verdict {
        match *what {
            What::Opened(conn) => self.model.open(conn),
            What::Fed(conn, end) => {
                return self.model.feed(conn, end).map_or(Ok(()), |request| self.answer(&request));
            }
            What::PasswordChecked(conn, valid) => {
                let request = self.model.check_password(conn, valid);
                return request.map_or(Ok(()), |request| self.answer(&request));
            }
            What::Took(conn) => return self.take_frame(conn),
            What::Dealt(conn) => return self.deal(conn),
            What::Output(conn, end) => return self.put_out(conn, end),
            What::Stalled(conn, stalled) => self.model.stall(conn, stalled),
            What::Paused(conn, paused) => {
                let connection = &mut self.model.connections[conn];
                (connection.paused, connection.heard_ms) = (paused, self.model.now_ms);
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
                self.put_out(conn, end)?;
                self.model.end(conn, Phase::Gone);
            }
            What::Shutdown => self.model.shutting_down = true,
            What::Stopped => self.stopped = true,
            What::Rest(ref usage) => return self.show(Seen::Rest(usage)),
            What::Emptied(ref usages) => {
                return self.show(Seen::Emptied { usage: &usages[0], fresh: &usages[1] });
            }
            What::End => return self.show(Seen::End { stopped: self.stopped }),
            What::Step(_) | What::Lost(_) | What::Tick | What::Log(_) => {}
        }
        Ok(())
    }

    /// The broker ends a connection that the model has found no fault with.
    fn end(&mut self, conn: Conn) -> Verdict {
        if !self.model.shutting_down {
            // An exception for no reason is better reported as what it is.
            let tape = &self.tapes[conn];
            let next = tape.find_answer(0).and_then(|index| tape.heard[index].method());
            if !matches!(next, Some(Method::ConnectionClose(_))) {
                self.show(Seen::Dropped(conn))?;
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
        let tape = &self.tapes[conn];
        let peek = |channel| tape.heard[tape.find_answer(channel)?].method().copied();
        let request = self.model.take_frame(conn, &peek);
        self.answer(&request)
    }

    fn answer(&mut self, request: &Request<'a>) -> Verdict {
        if matches!(request.owed, Owed::Nothing) {
            return Ok(());
        }
        let tape = &mut self.tapes[request.conn];
        let all = tape.heard;
        // A shutdown may overtake an answer.
        let overtaken = |index: &usize| {
            matches!(all[*index].method(), Some(Method::ConnectionClose(close))
                if close.code == code::CONNECTION_FORCED && !self.model.shutting_down)
        };
        let Some(index) = tape.find_answer(request.channel).filter(|index| !overtaken(index))
        else {
            return self.show(Seen::Answer { request, answer: None });
        };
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
        self.model.deliver(handover, position, delivery_tag);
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
