//! A diagnosis names a true cause, and whoever has held a message longest, if the asker may
//! see that connection.

use leveret_core::manage::{Answer, Diagnosis, Holder};

use super::{Seen, open_channels};
use crate::model::{ConsumerId, Due, Errand, Model, Queue, QueueId};
use crate::violation::{Verdict, broken};

const NAME: &str = "diagnosis";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::Told {
        errand: Some(Errand { due: Ok(Due::Diagnosis(id, only_user)), .. }),
        answer: Ok(answer),
        ..
    } = *seen
    else {
        return Ok(());
    };
    let (queue, holders) = (&model.queues[*id], oldest_holders(model, *id));
    let (codes, count) = causes(model, queue);
    let is_true = |it: &Diagnosis| {
        codes.contains(&it.code)
            && (count == 0 || it.sentence.starts_with(&format!("{count} message")))
    };
    let Some(told) =
        (if let Answer::Diagnosis(it) = answer { Some(it) } else { None }).filter(|it| is_true(it))
    else {
        broken!(NAME, "A diagnosis is true", "{answer:?} came for {count} messages and {codes:?}");
    };
    let may_see = |user: &str| only_user.as_ref().is_none_or(|it| it == user);
    let mut users = told.sentence.split("user '").skip(1).filter_map(|it| it.split_once('\''));
    let holder = told.oldest_unacked.as_ref().map(|it| &*it.client.user);
    if !users.all(|it| may_see(it.0)) || !holder.is_none_or(may_see) {
        broken!(
            NAME,
            "A diagnosis names only those who may be seen",
            "{told:?} came for {only_user:?}"
        );
    }
    let may_be_unnamed = holders.is_empty() || holders.iter().any(|it| !may_see(&it.client.user));
    let names = |it: &&[u8]| told.sentence.contains(&format!("'{}'", String::from_utf8_lossy(it)));
    if queue.unrouted().len() > 0 && queue.failed_route.is_some_and(|it| !it.iter().all(names)) {
        broken!(NAME, "A diagnosis names the route of held dead letters", "{told:?} does not");
    }
    let is_named =
        |it: &Holder| holders.contains(it) && told.sentence.contains(&it.client.peer.to_string());
    if !told.oldest_unacked.as_ref().map_or(may_be_unnamed, is_named) {
        broken!(NAME, "A diagnosis names the oldest holder", "{told:?} came for {holders:?}");
    }
    Ok(())
}

/// The codes that may be true, and the number of messages that they are about.
fn causes(model: &Model<'_>, queue: &Queue<'_>) -> (Vec<&'static str>, usize) {
    let (ready, active) = (queue.ready_count(), model.active_consumers(queue));
    match (ready, queue.resting_count(), queue.unrouted().len(), queue.live_count()) {
        (.., 0) => return (vec!["empty"], 0),
        (0, 0, 0, live) => return (vec!["unacked"], live),
        (0, resting, 0, _) => return (vec!["back_off"], resting),
        (0, _, held, _) => return (vec!["dead_letters_held"], held),
        _ if active.is_empty() => return (vec!["no_consumers"], ready),
        _ if model.consumers[active[0]].is_outranked => {
            return (vec!["single_active_consumer"], ready);
        }
        _ => {}
    }
    let with_room: Vec<_> =
        active.iter().copied().filter(|&id| model.full_prefetch(id).is_none()).collect();
    let may_be_buried = |&id: &ConsumerId| {
        let conn = model.channels[model.consumers[id].channel].conn;
        model.recording.streams[conn].output.len() > model.recording.config.output_high_water_bytes
    };
    let may_hoard = |&id: &ConsumerId| model.may_hold_back(model.consumers[id].unacked);
    let holdups = [
        ("prefetch_full", with_room.is_empty()),
        ("consumer_not_reading", with_room.iter().any(may_be_buried)),
        ("memory", with_room.iter().any(may_hoard)),
    ];
    let has_standby = active.len() < queue.consumers.len();
    let codes = holdups
        .iter()
        .filter(|it| it.1)
        .map(|it| if has_standby { "single_active_consumer" } else { it.0 });
    (codes.chain(with_room.first().map(|_| "flowing")).collect(), ready)
}

/// Several, if they got their messages at the same time.
fn oldest_holders(model: &Model<'_>, queue: QueueId) -> Vec<Holder> {
    let firsts = open_channels(model).filter_map(|id| {
        let first = model.channels[id].unacked.values().find(|it| it.queue == queue)?;
        let consumer = first.consumer.filter(|&id| model.is_consuming(id));
        Some(Holder {
            client: model.client(id),
            consumer_tag: consumer.map(|id| model.consumers[id].tag.into()),
            age_ms: model.now_ms - first.since_ms,
        })
    });
    let mut all: Vec<_> = firsts.collect();
    let oldest_ms = all.iter().map(|it| it.age_ms).max();
    all.retain(|it| Some(it.age_ms) == oldest_ms);
    all
}
