//! Why a queue's messages are or are not moving, in a sentence.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::consumers::{Consumer, ConsumerBlock};
use super::sessions::Sessions;
use crate::context::Context;
use crate::host::manage::{Client, Diagnosis, Discard, Holder};
use crate::ids::QueueId;
use crate::queue::Queue;

/// How many consumers of a stream are named.
const MAX_LAGS: usize = 10;

type MaySee<'a> = &'a dyn Fn(&str) -> bool;

/// Names a client only if `may_see` accepts its user.
pub(crate) fn diagnose(
    sessions: &Sessions,
    id: QueueId,
    may_see: MaySee,
    cx: &Context,
) -> Diagnosis {
    let queue = cx.engine.queue(id);
    let (ready, in_back_off) = (queue.ready_messages(), queue.back_off_messages());
    let held = explain_held(queue);
    let also_held = held.as_ref().map(|it| format!(" {it}")).unwrap_or_default();
    let oldest_unacked = oldest_unacked(sessions, id, cx.now.monotonic_ms);
    let oldest =
        oldest_unacked.as_ref().map_or(String::new(), |Holder { client, age_ms, .. }| {
            format!(
                " The oldest unacknowledged message has been with {} for {}.",
                describe(client, may_see),
                span(*age_ms)
            )
        });
    let (code, sentence) = if queue.is_paused() {
        let cause = "The queue is paused, and delivers nothing until it is resumed.";
        ("paused", format!("{cause} {} ready.{oldest}{also_held}", messages_are(ready)))
    } else if queue.is_stream() {
        let (code, sentence) = explain_stream(sessions, id, may_see, cx);
        (code, sentence + &oldest)
    } else if ready > 0 {
        let (code, cause) = explain_wait(sessions, id, may_see, cx);
        (code, format!("{} ready, {cause}.{oldest}{also_held}", messages_are(ready)))
    } else if let Some(held) = held {
        ("dead_letters_held", format!("{held}{oldest}"))
    } else if let Some(ends_ms) = queue.back_off_ends_ms() {
        let wait = span(ends_ms.saturating_sub(cx.engine.clock().now_ms()));
        (
            "back_off",
            format!(
                "{} in back-off after a requeue, and the next returns in {wait}.{oldest}",
                messages_are(in_back_off)
            ),
        )
    } else if oldest_unacked.is_some() {
        (
            "unacked",
            format!(
                "{} delivered and not yet acknowledged.{oldest}",
                messages_are(queue.unacked_messages())
            ),
        )
    } else if queue.dead_letters().is_some_and(|it| it.has_untried())
        || queue.unacked_messages() > 0
    {
        (
            "unacked",
            format!(
                "{} on the way out, in an open transaction or to a dead-letter exchange.",
                messages_are(queue.unacked_messages())
            ),
        )
    } else {
        ("empty", "The queue is empty.".into())
    };
    let oldest_unacked = oldest_unacked.filter(|it| may_see(&it.client.user));
    Diagnosis { code, sentence, oldest_unacked }
}

/// What keeps ready messages from the consumers.
fn explain_wait(
    sessions: &Sessions,
    id: QueueId,
    may_see: MaySee,
    cx: &Context,
) -> (&'static str, String) {
    let queue = cx.engine.queue(id);
    if queue.outranked_consumer().is_some() {
        let cause = "but the single active consumer must settle what it holds before one of \
                         higher priority takes over";
        return ("single_active_consumer", cause.into());
    }
    let active = queue
        .consumers()
        .filter(|&id| !queue.is_standby(id))
        .map(|id| &sessions.shared.consumers[id]);
    let standby = queue.consumer_count() - active.clone().count();
    // A consumer with room explains most, and one at its prefetch least.
    let Some((block, client)) =
        active.map(|it| consumer_block(sessions, it, cx)).min_by_key(|(block, _)| *block)
    else {
        return ("no_consumers", "but the queue has no consumers".into());
    };
    let client = describe(&client, may_see);
    let Some((code, state)) = block.map(explain_block) else {
        return ("flowing", "and consumers are taking them".into());
    };
    match (standby, code) {
        (1.., _) => (
            "single_active_consumer",
            format!(
                "but the single active consumer, {client}, {state}, with {standby} more standing by"
            ),
        ),
        (_, "prefetch_full") => (code, "but every consumer is at its prefetch limit".into()),
        _ => (code, format!("but the consumer at {client} {state}")),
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

/// How far each consumer is behind, and what holds it back. The code is for the one that lags most.
fn explain_stream(
    sessions: &Sessions,
    id: QueueId,
    may_see: MaySee,
    cx: &Context,
) -> (&'static str, String) {
    let queue = cx.engine.queue(id);
    let kept = queue.ready_messages();
    if kept == 0 {
        return ("empty", "The stream is empty.".into());
    }
    let start = format!("{} in the stream", messages_are(kept));
    if queue.consumer_count() == 0 {
        return ("no_consumers", format!("{start}, which has no consumers."));
    }
    let lags = queue.consumers().filter_map(|id| Some((queue.progress_of(id)?.lag, id)));
    let mut lags: Vec<_> = lags.filter(|&(lag, _)| lag > 0).collect();
    if lags.is_empty() {
        return ("caught_up", format!("{start}, and every consumer has caught up."));
    }
    lags.sort_by_key(|&(lag, _)| Reverse(lag));
    let (mut first_code, mut sentence) = (None, start + ".");
    for &(lag, id) in lags.iter().take(MAX_LAGS) {
        let consumer = &sessions.shared.consumers[id];
        let (block, client) = consumer_block(sessions, consumer, cx);
        let (code, state) = block.map_or(("flowing", "is reading on"), explain_block);
        first_code.get_or_insert(code);
        let tag =
            if may_see(&client.user) { format!(" '{}'", consumer.tag) } else { String::new() };
        let client = describe(&client, may_see);
        sentence += &format!(" The consumer{tag} at {client} is {lag} behind, and {state}.");
    }
    if let Some(more @ 1..) = lags.len().checked_sub(MAX_LAGS) {
        sentence += &format!(" {more} more lag no further.");
    }
    (first_code.expect("one lags"), sentence)
}

fn consumer_block(
    sessions: &Sessions,
    consumer: &Consumer,
    cx: &Context,
) -> (Option<ConsumerBlock>, Client) {
    let session = sessions.table.session(consumer.session);
    let block = session.consumer_block(
        consumer,
        &sessions.shared.consumers,
        cx.config.output_high_water_bytes,
    );
    (block, session.login().client(consumer.channel))
}

fn oldest_unacked(sessions: &Sessions, id: QueueId, now_ms: u64) -> Option<Holder> {
    let firsts = sessions.open_peers().flat_map(|(_, peer)| {
        peer.session.oldest_unacked(id).map(|(channel, run)| (peer.session.login(), channel, run))
    });
    let (login, channel, run) = firsts.min_by_key(|(.., run)| run.since_ms)?;
    let (client, consumer_tag) = (login.client(channel), sessions.consumer_tag(&run));
    Some(Holder { client, consumer_tag, age_ms: now_ms - run.since_ms })
}

fn explain_held(queue: &Queue) -> Option<String> {
    let count = Some(queue.held_messages()).filter(|&count| count > 0)?;
    let last = queue.dead_letters()?.last_failure().map_or(String::new(), |it| {
        let [exchange, key] = [&it.exchange, &it.routing_key].map(|it| String::from_utf8_lossy(it));
        let cause = match it.cause {
            Discard::Cycle => "leads only to queues in which it has died before",
            Discard::TargetFull => "leads to a queue that is full",
            _ => "leads to no queue",
        };
        format!(
            " The last one tried has the key '{key}' for the exchange '{exchange}', which {cause}."
        )
    });
    Some(format!(
        "{} held as dead letters that no queue has taken.{last} Fix the route, or move or purge them.",
        messages_are(count)
    ))
}

fn messages_are(count: u64) -> String {
    if count == 1 { "1 message is".into() } else { format!("{count} messages are") }
}

fn describe(Client { peer, user, name, channel }: &Client, may_see: MaySee) -> String {
    if !may_see(user) {
        return "another user's connection".into();
    }
    let name = if name.is_empty() { String::new() } else { format!("'{name}', ") };
    format!("{peer} ({name}user '{user}', channel {channel})")
}

fn span(ms: u64) -> String {
    match ms {
        ..2_000 => format!("{ms} ms"),
        2_000..120_000 => format!("{} s", ms / 1_000),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        _ => format!("{} h", ms / 3_600_000),
    }
}
