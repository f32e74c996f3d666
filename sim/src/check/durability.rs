//! A restart goes back no further than the last promise, and finds exactly what was there then.
//!
//! The model goes back to a moment between two frames, so a transaction is whole or absent in it.
//! A broker that kept part of one has the wrong number of messages, or delivers the wrong ones.

use std::collections::{BTreeMap, VecDeque};

use leveret_core::Event;
use leveret_core::wire::Method;

use super::{Checker, Output, Seen, about, entry};
use crate::model::{Image, MessageId, Model, QueueId, State, vouches};
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "durability";

/// What binds the broker to a moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Promise {
    /// It covers the topology and purges. The others cover everything.
    Reply,
    Commit,
    Management,
    Stop,
    /// What a broker has recovered, it has also served.
    Start,
    Age,
}

impl Promise {
    fn words(self) -> &'static str {
        match self {
            Self::Reply => "The topology after a restart matches the replies sent",
            Self::Commit => "A committed transaction survives a crash",
            Self::Management => "What an operator was told is done survives a crash",
            Self::Stop => "A clean stop loses nothing and brings nothing back",
            Self::Start => "What was recovered stays recovered",
            Self::Age => "A change is on disk within the flush delay",
        }
    }
}

#[derive(Default)]
pub(super) struct Durability<'a> {
    /// The latest moment that each kind of promise has been given for.
    given: BTreeMap<Promise, Image<'a>>,
    /// The promises that replies will give once they are put out.
    unsent: BTreeMap<(Conn, u16), VecDeque<Image<'a>>>,
    /// The moments of rest that are not yet older than the flush delay.
    young: VecDeque<(u64, Image<'a>)>,
    /// For each channel, how many publishes are confirmed.
    confirmed: Vec<usize>,
    last_confirmed: Option<MessageId>,
    is_ready: bool,
}

impl<'a> Checker<'a> for Durability<'a> {
    fn check(&mut self, model: &Model<'a>, seen: &Seen<'_, 'a>) -> Verdict {
        let Some(storage) = &model.recording.config.storage else { return Ok(()) };
        match *seen {
            Seen::Answer { request, answer: Some((channel, answer)) } if vouches(answer) => {
                self.unsent.entry((request.conn, channel)).or_default().push_back(model.image());
            }
            Seen::Told { promised: Some(image), answer: Ok(_), .. } => {
                self.give(Promise::Management, image.clone())
            }
            Seen::Output(output) => self.hear(model, output),
            Seen::Rest(_) => {
                self.young.push_back((model.now_ms + storage.flush_delay_ms, model.image()));
                while let Some((_, image)) = self.young.pop_front_if(|it| it.0 <= model.now_ms) {
                    self.give(Promise::Age, image);
                }
            }
            Seen::Event(What::Ready) => {
                self.is_ready = true;
                self.give(Promise::Start, model.image());
            }
            Seen::Event(What::Stopped) if self.is_ready => self.give(Promise::Stop, model.image()),
            Seen::Event(What::Died(_) | What::Crashed) => {
                self.is_ready = false;
                self.young.clear();
            }
            Seen::Recovering(image) => return self.check_promises(model, image),
            Seen::Recovered { image, log: Some(Event::Recovered { queues, messages, .. }) } => {
                let due = (model.live_queues().count(), model.survivors(image).len() as u64);
                if (*queues, *messages) != due {
                    broken!(
                        NAME,
                        "A crash keeps all of a change or a transaction, or none",
                        "{messages} messages in {queues} queues came back, not {} in {}",
                        due.1,
                        due.0
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl<'a> Durability<'a> {
    fn give(&mut self, promise: Promise, image: Image<'a>) {
        if self.given.get(&promise).is_none_or(|earlier| earlier.cuts <= image.cuts) {
            self.given.insert(promise, image);
        }
    }

    fn hear(&mut self, model: &Model<'a>, output: &Output<'_, 'a>) {
        match (output.heard.method(), output.channel) {
            (Some(Method::BasicAck(ack)), Some(channel)) => {
                let (confirmed, last) =
                    (entry(&mut self.confirmed, channel), ack.delivery_tag as usize);
                let first = if ack.multiple { *confirmed } else { last.saturating_sub(1) };
                *confirmed = last;
                let messages = model.channels[channel].to_confirm.get(first..last);
                let stored =
                    messages.into_iter().flatten().rfind(|&&id| model.messages[id].is_stored);
                self.last_confirmed = self.last_confirmed.max(stored.copied());
            }
            (Some(method), _) if vouches(method) => {
                let unsent = self.unsent.get_mut(&(output.conn, output.heard.channel));
                if let Some(image) = unsent.and_then(VecDeque::pop_front) {
                    let is_commit = matches!(method, Method::TxCommitOk(_));
                    self.give(if is_commit { Promise::Commit } else { Promise::Reply }, image);
                }
            }
            _ => {}
        }
    }

    fn check_promises(&mut self, model: &Model<'a>, found: &Image<'a>) -> Verdict {
        if let Some(lost) = self.last_confirmed.filter(|&id| id >= found.messages) {
            return about((NAME, "A confirmed message survives a crash"), model, lost, "is gone");
        }
        let has = model.survivors(found);
        for (&promise, promised) in self.given.iter_mut().filter(|(_, it)| it.cuts > found.cuts) {
            if !found.has_topology_of(promised) {
                broken!(
                    NAME,
                    promise.words(),
                    "a setting, an exchange, a queue or a binding differs"
                );
            }
            let due = model.survivors(promised);
            let copy = |&(queue, position): &(QueueId, usize)| model.queues[queue].copy(position);
            let fate = |key| match (due.get(key), has.get(key)) {
                (None, _) if copy(key).state == State::PURGED => Some("is back"),
                (due, has) if due == has || promise == Promise::Reply => None,
                (None, _) => Some("is back"),
                (_, None) => Some("is gone"),
                _ => Some("has lost a return, a back-off or a death"),
            };
            if let Some((key, fate)) =
                due.keys().chain(has.keys()).find_map(|it| Some((it, fate(it)?)))
            {
                return about((NAME, promise.words()), model, copy(key).message, fate);
            }
            *promised = found.clone();
        }
        Ok(())
    }
}
