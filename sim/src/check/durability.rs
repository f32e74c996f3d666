//! A restart goes back no further than the last state that the broker promised was on disk, and
//! finds exactly what was there then. So does a start from a backup, for the promises from before it.
//!
//! The model goes back to a moment between two frames, so a transaction is whole or absent in it. A
//! broker that kept part of one has the wrong number of messages, or delivers the wrong ones.

use std::collections::{BTreeMap, VecDeque};

use leveret_core::Event;
use leveret_core::manage::Request;
use leveret_core::wire::Method;

use super::{Checker, Output, Seen, about, entry};
use crate::model::{MessageId, Model, QueueId, Snapshot, State, waits_for_sync};
use crate::recording::{Conn, Restored, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "durability";
const BACKUP: &str = "backup";

/// The ways in which a broker promises that a state is on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Promise {
    /// A reply covers only the topology and purges. The other promises cover everything.
    Reply,
    Commit,
    Management,
    Stop,
    /// A broker may have served what it recovered, so it must not lose that later.
    Start,
    FlushDelay,
}

impl Promise {
    fn text(self) -> &'static str {
        match self {
            Self::Reply => "The topology after a restart matches the replies sent",
            Self::Commit => "A committed transaction survives a crash",
            Self::Management => "What an operator was told is done survives a crash",
            Self::Stop => "A clean stop loses nothing and brings nothing back",
            Self::Start => "What was recovered stays recovered",
            Self::FlushDelay => "A change is on disk within the flush delay",
        }
    }
}

#[derive(Default, Clone)]
struct Promises<'a> {
    /// The latest state that each kind of promise has been given for.
    latest: BTreeMap<Promise, Snapshot<'a>>,
    last_confirmed: Option<MessageId>,
}

#[derive(Default)]
pub(super) struct Durability<'a> {
    promises: Promises<'a>,
    /// Those that had been given when each backup began, by the index of its request.
    before_backups: BTreeMap<usize, Promises<'a>>,
    /// The states that replies will promise once they are put out.
    awaiting_output: BTreeMap<(Conn, u16), VecDeque<Snapshot<'a>>>,
    /// The states at idle moments within the flush delay, each with the time by which it must be on
    /// disk.
    recent: VecDeque<(u64, Snapshot<'a>)>,
    /// For each channel, how many publishes are confirmed.
    confirmed: Vec<usize>,
    /// The channel whose commit goes on in slices.
    committing: Option<(Conn, u16)>,
    is_ready: bool,
}

impl<'a> Checker<'a> for Durability<'a> {
    fn check(&mut self, model: &Model<'a>, seen: &Seen<'_, 'a>) -> Verdict {
        let Some(storage) = &model.config().storage else { return Ok(()) };
        match *seen {
            Seen::Answer { request, answer: Some((channel, answer)) } if waits_for_sync(answer) => {
                self.awaiting_output
                    .entry((request.conn, channel))
                    .or_default()
                    .push_back(model.snapshot());
                if model.env.hints.is_commit_sliced {
                    self.committing = Some((request.conn, channel));
                }
            }
            // The batches that were cut meanwhile do not have it.
            Seen::Event(What::CommitEnded) => {
                let awaiting =
                    self.committing.take().and_then(|it| self.awaiting_output.get_mut(&it));
                awaiting
                    .and_then(VecDeque::back_mut)
                    .into_iter()
                    .for_each(|it| *it = model.snapshot());
            }
            Seen::AdminAnswer { promised: Some(snapshot), answer: Ok(_), .. } => {
                self.promise(Promise::Management, snapshot.clone())
            }
            Seen::Output(output) => self.follow_output(model, output),
            Seen::Idle(_) => {
                self.recent.push_back((model.now_ms() + storage.flush_delay_ms, model.snapshot()));
                while let Some((_, snapshot)) =
                    self.recent.pop_front_if(|it| it.0 <= model.now_ms())
                {
                    self.promise(Promise::FlushDelay, snapshot);
                }
            }
            Seen::Event(What::Ready) => {
                self.is_ready = true;
                self.promise(Promise::Start, model.snapshot());
            }
            Seen::Event(What::Stopped) if self.is_ready => {
                self.promise(Promise::Stop, model.snapshot())
            }
            Seen::Event(What::Died(_) | What::Crashed) => {
                self.is_ready = false;
                self.recent.clear();
            }
            Seen::AdminFinished(call) if matches!(call.request, Request::BeginBackup { .. }) => {
                self.before_backups.insert(call.index, self.promises.clone());
            }
            Seen::Event(What::Restored(index, restored))
                if let Some(it) = self.before_backups.get_mut(index) =>
            {
                return it.check_backup(model, restored);
            }
            Seen::Recovering(snapshot) => return self.promises.check(model, snapshot),
            Seen::Recovered { snapshot, log: Some(Event::Recovered { queues, messages, .. }) } => {
                let expected = (
                    model.engine.live_queues().count(),
                    snapshot.survivors(&model.engine).len() as u64,
                );
                if (*queues, *messages) != expected {
                    broken!(
                        NAME,
                        "A crash keeps all of a change or a transaction, or none",
                        "{messages} messages in {queues} queues came back, not {} in {}",
                        expected.1,
                        expected.0
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl<'a> Durability<'a> {
    fn promise(&mut self, promise: Promise, snapshot: Snapshot<'a>) {
        if self
            .promises
            .latest
            .get(&promise)
            .is_none_or(|earlier| earlier.batches <= snapshot.batches)
        {
            self.promises.latest.insert(promise, snapshot);
        }
    }

    fn follow_output(&mut self, model: &Model<'a>, output: &Output<'_, 'a>) {
        match (output.item.method(), output.channel) {
            (Some(Method::BasicAck(ack)), Some(channel)) => {
                let (confirmed, last) =
                    (entry(&mut self.confirmed, channel), ack.delivery_tag as usize);
                let first = if ack.multiple { *confirmed } else { last.saturating_sub(1) };
                *confirmed = last;
                let messages = model.channel(channel).publisher.to_confirm.get(first..last);
                let stored =
                    messages.into_iter().flatten().rfind(|&&id| model.message(id).is_stored);
                self.promises.last_confirmed = self.promises.last_confirmed.max(stored.copied());
            }
            (Some(method), _) if waits_for_sync(method) => {
                let awaiting_output =
                    self.awaiting_output.get_mut(&(output.conn, output.item.channel));
                if let Some(snapshot) = awaiting_output.and_then(VecDeque::pop_front) {
                    let is_commit = matches!(method, Method::TxCommitOk(_));
                    self.promise(
                        if is_commit { Promise::Commit } else { Promise::Reply },
                        snapshot,
                    );
                }
            }
            _ => {}
        }
    }
}

impl<'a> Promises<'a> {
    fn check_backup(&mut self, model: &Model<'a>, restored: &Result<Restored, String>) -> Verdict {
        const WHOLE: &str = "A backup holds the broker as it was at one moment";
        let found = match restored {
            Ok(found) => found,
            Err(cause) => broken!(BACKUP, "A backup can be restored", "{cause}"),
        };
        let Some(snapshot) = model.journal.snapshot_at(found.end) else {
            broken!(BACKUP, WHOLE, "no journal has ended at {:?}", found.end);
        };
        let expected = (snapshot.queue_count(), snapshot.survivors(&model.engine).len() as u64);
        if (found.queues, found.messages) != expected {
            broken!(BACKUP, WHOLE, "it has {found:?}, not {expected:?}");
        }
        self.check(model, snapshot).map_err(|mut it| {
            (it.checker, it.promise) =
                (BACKUP, "A backup holds all that was confirmed before it".into());
            it
        })
    }

    fn check(&mut self, model: &Model<'a>, found: &Snapshot<'a>) -> Verdict {
        if let Some(lost) = self.last_confirmed.filter(|&id| id >= found.messages) {
            return about((NAME, "A confirmed message survives a crash"), model, lost, "is gone");
        }
        let has = found.survivors(&model.engine);
        for (&promise, promised) in
            self.latest.iter_mut().filter(|(_, it)| it.batches > found.batches)
        {
            if !found.has_topology_of(promised) {
                broken!(
                    NAME,
                    promise.text(),
                    "a setting, an exchange, a queue, a pause or a binding differs"
                );
            } else if promise != Promise::Reply && !found.has_stored_offsets_of(promised) {
                broken!(NAME, promise.text(), "a reader's stored offset differs");
            }
            let expected = promised.survivors(&model.engine);
            let copy = |&(queue, position): &(QueueId, usize)| model.queue(queue).copy(position);
            let fate = |key| match (expected.get(key), has.get(key)) {
                (None, _) if copy(key).state == State::PURGED => Some("is back"),
                (expected, has) if expected == has || promise == Promise::Reply => None,
                (None, _) => Some("is back"),
                (_, None) => Some("is gone"),
                _ => Some("has lost a return, a back-off or a death"),
            };
            if let Some((key, fate)) =
                expected.keys().chain(has.keys()).find_map(|it| Some((it, fate(it)?)))
            {
                return about((NAME, promise.text()), model, copy(key).message, fate);
            }
            *promised = found.clone();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::check::tests::assert_caught;
    use crate::recording::What;

    #[test]
    fn catches_a_backup_that_is_too_old() {
        let steps = "set storage; a1 queue.declare queue=q durable; admin.backup; admin.backup end; \
                     a1 confirm.select; a1 publish key=q persistent; admin.backup; admin.backup end";
        assert_caught(steps, "backup: A backup holds all that was confirmed before it", |h| {
            let mut all = h.events.to_mut().iter_mut().filter_map(|it| match &mut it.what {
                What::Restored(_, restored) => Some(restored),
                _ => None,
            });
            let older = all.next().unwrap().clone();
            *all.next().unwrap() = older;
        });
    }
}
