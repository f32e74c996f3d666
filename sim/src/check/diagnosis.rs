//! A diagnosis names a true cause, and the client that has held a message longest, if the operator
//! may see that connection.

use leveret_core::manage::{Answer, Diagnosis, Discard, Holder};

use super::Seen;
use crate::model::{AdminRequest, ConsumerId, ExpectedAnswer, Model, Queue, QueueId, is_full};
use crate::violation::{Verdict, broken};

const NAME: &str = "diagnosis";

/// A consumer that has acked or rejected within this time is slow, and not stuck.
const SLOW_MS: u64 = 30_000;
/// How long a consumer may hold a message before it is suspected of never acking.
const PATIENCE_MS: u64 = 5_000;
/// How many consumers a sentence names.
const MAX_NAMED: usize = 10;

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::AdminAnswer {
        call: Some(AdminRequest { expected: Ok(ExpectedAnswer::Diagnosis(id, only_user)), .. }),
        answer: Ok(answer),
        ..
    } = *seen
    else {
        return Ok(());
    };
    let queue = model.queue(*id);
    let holders = Vec::from_iter(oldest_holders(model, *id).into_iter().map(|it| it.0));
    let (codes, count) = causes(model, *id);
    let is_true = |it: &Diagnosis| {
        codes.contains(&it.code)
            && (count == 0
                || it.code == "consumer_blocked"
                || it.sentence.starts_with(&format!("{count} message")))
    };
    let Some(actual) =
        (if let Answer::Diagnosis(it) = answer { Some(it) } else { None }).filter(|it| is_true(it))
    else {
        broken!(NAME, "A diagnosis is true", "{answer:?} came for {count} messages and {codes:?}");
    };
    let standby = queue.consumers.len() - queue.active_consumers().len();
    let sentence = &actual.sentence;
    if sentence.contains("standing by") && !sentence.contains(&format!("with {standby} more")) {
        broken!(NAME, "A diagnosis is true", "{sentence:?} came for {standby} on standby");
    }
    let may_see = |user: &str| only_user.as_ref().is_none_or(|it| it == user);
    let mut hidden = model.sessions.connected().map(|(_, it)| it.client(0));
    let shows = |text: String| actual.sentence.contains(&text);
    let shows_hidden = hidden.any(|it| {
        !may_see(&it.user) && (shows(it.peer.to_string()) || shows(format!("user '{}'", it.user)))
    });
    let holder = actual.oldest_unacked.as_ref().map(|it| &*it.client.user);
    if shows_hidden || !holder.is_none_or(may_see) {
        broken!(
            NAME,
            "A diagnosis names only those who may be seen",
            "{actual:?} came for {only_user:?}"
        );
    }
    check_details(model, queue, actual, &may_see)?;
    let may_be_unnamed = holders.is_empty() || holders.iter().any(|it| !may_see(&it.client.user));
    let names =
        |it: &&[u8]| actual.sentence.contains(&format!("'{}'", String::from_utf8_lossy(it)));
    if queue.held_dead_letters().len() > 0
        && queue.failed_route.is_some_and(|it| !it.iter().all(names))
    {
        broken!(NAME, "A diagnosis names the route of held dead letters", "{actual:?} does not");
    }
    let is_named =
        |it: &Holder| holders.contains(it) && actual.sentence.contains(&it.client.peer.to_string());
    if !actual.oldest_unacked.as_ref().map_or(may_be_unnamed, is_named) {
        broken!(NAME, "A diagnosis names the oldest holder", "{actual:?} came for {holders:?}");
    }
    Ok(())
}

/// A full queue says what it does and how often it has, and consumers that are to blame are named.
fn check_details(
    model: &Model<'_>,
    queue: &Queue<'_>,
    it: &Diagnosis,
    may_see: &dyn Fn(&str) -> bool,
) -> Verdict {
    let details = match it.code {
        "full" => {
            let lost = queue.discards.dropped(Discard::Refused)
                + queue.discards.dropped(Discard::MaxLength)
                + queue.discards.dead_lettered(Discard::MaxLength);
            vec![format!("({})", queue.arguments.overflow()), format!(" {lost} so far")]
        }
        "prefetch_full" | "consumer_slow" | "consumer_not_acking" if queue.stream.is_none() => {
            let all = queue.consumers.iter().map(|&id| model.consumer(id));
            let holders = Vec::from_iter(all.filter(|it| it.unacked > 0));
            let named = holders.iter().filter(|_| holders.len() <= MAX_NAMED).filter_map(|it| {
                let client = model.sessions.client(it.channel);
                may_see(&client.user).then(|| format!("'{}' at {}", it.tag, client.peer))
            });
            named.collect()
        }
        _ => Vec::new(),
    };
    if let Some(detail) = details.iter().find(|detail| !it.sentence.contains(*detail)) {
        broken!(
            NAME,
            "A diagnosis names those to blame, and the losses",
            "{it:?} lacks {detail:?}"
        );
    }
    Ok(())
}

/// The codes that may be true, and the number of messages that they are about.
fn causes(model: &Model<'_>, id: QueueId) -> (Vec<&'static str>, usize) {
    let queue = model.queue(id);
    if queue.is_paused {
        return (vec!["paused"], 0);
    } else if queue.stream.is_some() {
        return (causes_in_stream(model, queue), 0);
    } else if is_full(queue) {
        return (vec!["full"], 0);
    }
    let holders = queue.consumers.iter().map(|&id| model.consumer(id)).filter(|it| it.unacked > 0);
    let mut connections = holders.map(|it| model.connection(model.channel(it.channel).conn));
    let may_be_blocked = model.env.may_block() && connections.any(|it| it.next_content().is_some());
    if may_be_blocked && model.engine.stats.shortage().is_some() {
        return (vec!["consumer_blocked"], 0);
    }
    let (mut codes, count) = usual_causes(model, id);
    codes.extend(may_be_blocked.then_some("consumer_blocked"));
    (codes, count)
}

fn usual_causes(model: &Model<'_>, id: QueueId) -> (Vec<&'static str>, usize) {
    let queue = model.queue(id);
    let (ready, active) = (queue.ready_count(), queue.active_consumers());
    match (ready, queue.back_off_count(), queue.held_dead_letters().len(), queue.live_count()) {
        (.., 0) => return (vec!["empty"], 0),
        (0, 0, 0, live) => return (causes_of_unacked(model, id), live),
        (0, in_back_off, 0, _) => return (vec!["back_off"], in_back_off),
        (0, _, held, _) => return (vec!["dead_letters_held"], held),
        _ if active.is_empty() => return (vec!["no_consumers"], ready),
        _ if model.consumer(active[0]).is_outranked => {
            return (vec!["single_active_consumer"], ready);
        }
        _ => {}
    }
    let has_standby = active.len() < queue.consumers.len();
    let is_working = |&id: &ConsumerId| {
        model.consumer(id).answered_ms.is_some_and(|ms| model.clock_ms() < ms + SLOW_MS)
    };
    let blame = |code| match code {
        "flowing" => code,
        _ if has_standby => "single_active_consumer",
        "prefetch_full" if active.iter().any(is_working) => "consumer_slow",
        _ => code,
    };
    (obstacles(model, active).into_iter().map(blame).collect(), ready)
}

/// There may be several, since each of those who have held a message longest may be the one named.
fn causes_of_unacked(model: &Model<'_>, queue: QueueId) -> Vec<&'static str> {
    let code = |(holder, consumer): &(Holder, Option<ConsumerId>)| {
        let never_acks = consumer.map(|id| model.consumer(id)).is_some_and(|it| {
            (it.prefetch, model.receiver(it.channel).shared_prefetch, it.answered_ms)
                == (0, 0, None)
        });
        if never_acks && holder.age_ms >= PATIENCE_MS { "consumer_not_acking" } else { "unacked" }
    };
    let codes = Vec::from_iter(oldest_holders(model, queue).iter().map(code));
    if codes.is_empty() { vec!["unacked"] } else { codes }
}

fn causes_in_stream(model: &Model<'_>, queue: &Queue<'_>) -> Vec<&'static str> {
    if queue.live_count() == 0 {
        return vec!["empty"];
    } else if queue.consumers.is_empty() {
        return vec!["no_consumers"];
    }
    let (end, mut codes, mut may_be_caught_up) = (queue.committed_end(), Vec::new(), true);
    for &id in &queue.consumers {
        let reader = model.consumer(id).reader.as_ref().expect("it reads a stream");
        let whereabouts = reader.whereabouts(&model.engine);
        may_be_caught_up &= *whereabouts.end() >= end || reader.may_be_seeking();
        if *whereabouts.start() < end || reader.may_be_seeking() {
            codes.extend(obstacles(model, &[id]));
        }
    }
    codes.extend(may_be_caught_up.then_some("caught_up"));
    codes
}

/// The codes for what may hold back these consumers of one queue.
fn obstacles(model: &Model<'_>, consumers: &[ConsumerId]) -> Vec<&'static str> {
    let with_room: Vec<_> = consumers
        .iter()
        .copied()
        .filter(|&id| model.sessions.consumers().full_prefetch(id).is_none())
        .collect();
    let may_be_at_high_water = |&id: &ConsumerId| {
        let conn = model.channel(model.consumer(id).channel).conn;
        model.recording().streams[conn].output.len() > model.config().output_high_water_bytes
    };
    let may_wait_for_memory = |&id: &ConsumerId| {
        model.sessions.consumers().may_wait_for_memory(model.consumer(id).unacked, &model.env)
    };
    let blocks = [
        ("prefetch_full", with_room.is_empty()),
        ("consumer_not_reading", with_room.iter().any(may_be_at_high_water)),
        ("memory", with_room.iter().any(may_wait_for_memory)),
    ];
    let codes = blocks.iter().filter(|it| it.1).map(|it| it.0);
    codes.chain(with_room.first().map(|_| "flowing")).collect()
}

/// The clients that have held a message longest. There are several if they got theirs at the same
/// time.
fn oldest_holders(model: &Model<'_>, queue: QueueId) -> Vec<(Holder, Option<ConsumerId>)> {
    let firsts = model.sessions.open_channels().filter_map(|id| {
        let first = model.receiver(id).unacked.values().find(|it| it.queue == queue)?;
        let consumer =
            first.consumer.filter(|&id| model.sessions.consumers().is_consuming(id, &model.engine));
        let holder = Holder {
            client: model.sessions.client(id),
            consumer_tag: consumer.map(|id| model.consumer(id).tag.into()),
            age_ms: model.now_ms() - first.since_ms,
        };
        Some((holder, consumer))
    });
    let mut all: Vec<_> = firsts.collect();
    let oldest_ms = all.iter().map(|it| it.0.age_ms).max();
    all.retain(|it| Some(it.0.age_ms) == oldest_ms);
    all
}
