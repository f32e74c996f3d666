//! What a queue's consumers are doing, and which of them hold it up.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::words::{MaySee, describe, messages_are, span};
use crate::context::Context;
use crate::host::manage::{Client, Holder};
use crate::ids::{ConsumerId, QueueId};
use crate::marks::Mark;
use crate::queue::Queue;
use crate::session::consumers::{Consumer, ConsumerBlock};
use crate::session::sessions::Sessions;

/// How many consumers are named.
const MAX_NAMED: usize = 10;
/// A consumer that has settled a message within this time is working.
const WORKING_MS: u64 = 30_000;
/// One that has never settled any is suspect after this time.
const SUSPECT_MS: u64 = 5_000;

/// A code for programs, and words for people.
pub(super) type Finding = (&'static str, String);

/// The consumers of one queue.
#[derive(Clone, Copy)]
pub(super) struct Consumers<'a> {
    pub sessions: &'a Sessions,
    pub id: QueueId,
    pub may_see: MaySee<'a>,
    pub cx: &'a Context,
}

impl<'a> Consumers<'a> {
    fn queue(self) -> &'a Queue {
        self.cx.engine.queue(self.id)
    }

    fn get(self, id: ConsumerId) -> &'a Consumer {
        &self.sessions.shared.consumers[id]
    }

    /// Those with unacked messages.
    fn holders(self) -> impl Iterator<Item = &'a Consumer> {
        self.queue().consumers().map(move |id| self.get(id)).filter(|it| it.prefetch.unacked > 0)
    }

    fn client(self, consumer: &Consumer) -> Client {
        self.sessions.table.session(consumer.session).login().client(consumer.channel)
    }

    fn block(self, consumer: &Consumer) -> Option<ConsumerBlock> {
        let (consumers, config) = (&self.sessions.shared.consumers, &self.cx.config);
        let session = self.sessions.table.session(consumer.session);
        session.consumer_block(consumer, consumers, config.output_high_water_bytes)
    }

    /// How long ago it last acked or rejected.
    fn idle_ms(self, consumer: &Consumer) -> Option<u64> {
        Some(self.cx.engine.now_ms().saturating_sub(consumer.settled_at_ms?))
    }

    /// A sentence about each of the first few, which `state` ends.
    fn name_each<T>(
        self,
        all: &[(&Consumer, T)],
        state: impl Fn(&Consumer, &T) -> String,
    ) -> String {
        let named = all.iter().take(MAX_NAMED).map(|(consumer, detail)| {
            let client = self.client(consumer);
            let tag = (self.may_see)(&client.user).then(|| format!(" '{}'", consumer.tag));
            let (tag, client) = (tag.unwrap_or_default(), describe(&client, self.may_see));
            format!(" The consumer{tag} at {client} {}.", state(consumer, detail))
        });
        let more = all.len().checked_sub(MAX_NAMED).filter(|&more| more > 0);
        named.chain(more.map(|more| format!(" {more} more are not named."))).collect()
    }

    /// What each one holds, and when it last settled something. The longest silent come first.
    pub fn describe_holders(self) -> String {
        let mut all: Vec<_> = self.holders().map(|it| (it, self.idle_ms(it))).collect();
        all.sort_by_key(|(_, idle_ms)| Reverse(idle_ms.unwrap_or(u64::MAX)));
        self.name_each(&all, |consumer, idle_ms| {
            let limit = match (self.block(consumer), consumer.prefetch.limit) {
                (Some(ConsumerBlock::SharedPrefetch), _) => "its channel's prefetch used up".into(),
                (_, 0) => "no prefetch limit of its own".into(),
                (_, limit) => format!("a prefetch of {limit}"),
            };
            let acks = match *idle_ms {
                None => "has never acknowledged one".into(),
                Some(ms) if ms < WORKING_MS => format!("last acknowledged one {} ago", span(ms)),
                Some(ms) => format!("has acknowledged none for {}", span(ms)),
            };
            format!("holds {}, with {limit}, and {acks}", consumer.prefetch.unacked)
        })
    }

    /// Those whose acks are stuck behind their own publishes, if there are any.
    pub fn explain_blocked(self) -> Option<Finding> {
        let shortage = self.sessions.shortage(&self.cx.engine)?;
        let is_blocked =
            |it: &&Consumer| self.sessions.table.session(it.session).waits_to_publish();
        let all: Vec<_> = self.holders().filter(is_blocked).map(|it| (it, ())).collect();
        if all.is_empty() {
            return None;
        }
        Mark::ConsumerFoundBlocked.hit();
        let named = self.name_each(&all, |it, ()| format!("holds {}", it.prefetch.unacked));
        let sentence = format!(
            "Acks cannot arrive from a consumer whose connection also publishes, since publishers are \
             blocked: {shortage}.{named} End the shortage, and consume on a connection of its own."
        );
        Some(("consumer_blocked", sentence))
    }

    /// What keeps ready messages from the consumers, as the end of a sentence and perhaps more.
    pub fn explain_wait(self) -> Finding {
        let queue = self.queue();
        if queue.outranked_consumer().is_some() {
            let cause = "but the single active consumer must settle what it holds before one of \
                         higher priority takes over.";
            return ("single_active_consumer", cause.into());
        }
        let active = queue.consumers().filter(|&id| !queue.is_standby(id)).map(|id| self.get(id));
        let standby = queue.consumer_count() - active.clone().count();
        let is_working =
            active.clone().any(|it| self.idle_ms(it).is_some_and(|ms| ms < WORKING_MS));
        // A consumer with room explains most, and one at its prefetch least.
        let Some(consumer) = active.min_by_key(|it| self.block(it)) else {
            return ("no_consumers", "but the queue has no consumers.".into());
        };
        let client = describe(&self.client(consumer), self.may_see);
        let Some((code, state)) = self.block(consumer).map(explain_block) else {
            return ("flowing", "and consumers are taking them.".into());
        };
        let with_holders = |cause: &str| format!("{cause}.{}", self.describe_holders());
        match (standby, code) {
            (1.., _) => (
                "single_active_consumer",
                format!(
                    "but the single active consumer, {client}, {state}, with {standby} more standing by."
                ),
            ),
            (_, "prefetch_full") if is_working => {
                Mark::ConsumerFoundSlow.hit();
                ("consumer_slow", with_holders("and consumers are working, but do not keep up"))
            }
            (_, "prefetch_full") => {
                (code, with_holders("but every consumer is at its prefetch limit"))
            }
            _ => (code, format!("but the consumer at {client} {state}.")),
        }
    }

    /// How far each consumer is behind, and what holds it back. The code is for the one that lags most.
    pub fn explain_stream(self) -> Finding {
        let queue = self.queue();
        if queue.ready_messages() == 0 {
            return ("empty", "The stream is empty.".into());
        }
        let start = format!("{} in the stream", messages_are(queue.ready_messages()));
        if queue.consumer_count() == 0 {
            return ("no_consumers", format!("{start}, which has no consumers."));
        }
        let lags =
            queue.consumers().filter_map(|id| Some((self.get(id), queue.progress_of(id)?.lag)));
        let mut lags: Vec<_> = lags.filter(|&(_, lag)| lag > 0).collect();
        lags.sort_by_key(|&(_, lag)| Reverse(lag));
        let state =
            |it: &Consumer| self.block(it).map_or(("flowing", "is reading on"), explain_block);
        let Some(&(last, _)) = lags.first() else {
            return ("caught_up", format!("{start}, and every consumer has caught up."));
        };
        let named =
            self.name_each(&lags, |it, lag| format!("is {lag} behind, and {}", state(it).1));
        (state(last).0, format!("{start}.{named}"))
    }

    /// Who has the oldest unacked message. Also says whether that consumer takes all that comes, and
    /// seems never to ack.
    pub fn oldest_unacked(self) -> Option<(Holder, bool)> {
        let firsts = self.sessions.open_peers().flat_map(|(_, peer)| {
            let runs = peer.session.oldest_unacked(self.id).into_iter();
            runs.map(|(channel, run)| (peer.session.login(), channel, run))
        });
        let (login, channel, run) = firsts.min_by_key(|(.., run)| run.since_ms)?;
        let (client, consumer_tag) = (login.client(channel), self.sessions.consumer_tag(&run));
        let age_ms = self.cx.now.monotonic_ms - run.since_ms;
        let consumer = run.consumer.and_then(|id| self.sessions.shared.consumers.get(id));
        let takes_all = |it: &Consumer| {
            it.prefetch.limit == 0
                && self.sessions.table.session(it.session).shared_prefetch(it) == 0
        };
        let never_acks = age_ms >= SUSPECT_MS
            && consumer.is_some_and(|it| takes_all(it) && it.settled_at_ms.is_none());
        Some((Holder { client, consumer_tag, age_ms }, never_acks))
    }
}

fn explain_block(block: ConsumerBlock) -> (&'static str, &'static str) {
    match block {
        ConsumerBlock::Output => ("consumer_not_reading", "is not reading its socket"),
        ConsumerBlock::Memory => (
            "memory",
            "gets no more until unacknowledged messages take less of the broker's memory",
        ),
        ConsumerBlock::SharedPrefetch | ConsumerBlock::OwnPrefetch => {
            ("prefetch_full", "is at its prefetch limit")
        }
    }
}
