//! Turns an `admin.select` step into a selection, by what operators have been told so far.

use leveret_core::manage::*;

use crate::recording::{Recording, What};
use crate::scenario::op::{Select, Within};
use crate::scenario::{Table, Value};

pub(super) fn selection(it: Select, recording: &Recording) -> Selection {
    let progress = answers(recording).find_map(|answer| match answer {
        Answer::Found(it) => Some(&it.progress),
        Answer::Removed(it) if !it.progress.all.is_empty() => Some(&it.progress),
        _ => None,
    });
    let within = match (it.within, &it.spans) {
        (_, Some(ends)) => Some(ends.chunks_exact(2).map(|it| it[0]..it[1]).collect()),
        (Within::Queue, _) => None,
        (Within::All, _) => progress.map(|it| it.all.clone()),
        (Within::Rest, _) => progress.map(|it| it.rest.clone()),
    };
    let is_sequel = it.spans.is_none() && within.is_some();
    let epoch = progress.filter(|_| is_sequel).map(|it| it.epoch);
    let ids = (it.shown.is_some() || it.positions.is_some()).then(|| ids(&it, recording));
    let filter = MessageFilter {
        text: it.text.into(),
        body: it.body.into(),
        ignore_case: it.ignore_case,
        exchange: it.exchange,
        routing_key: it.key,
        properties: conditions(it.properties).map(|it| (it.0, it.1.unwrap_or_default())).collect(),
        headers: conditions(it.headers).collect(),
        died_in: it.died_in,
        died_of: it.died_of,
        states: it.states.into_iter().map(MessageState::from).collect(),
    };
    Selection { filter, ids, within, epoch }
}

fn conditions(table: Table) -> impl Iterator<Item = (String, Option<String>)> {
    table.0.into_iter().map(|(name, value)| match value {
        Value::Void => (name, None),
        Value::Text(text) => (name, Some(text)),
        other => (name, Some(other.to_string())),
    })
}

/// The latest comes first.
fn answers(recording: &Recording) -> impl Iterator<Item = &Answer> {
    recording.events.iter().rev().filter_map(|event| match &event.what {
        What::Answered(_, answer) => (**answer).as_ref().ok(),
        _ => None,
    })
}

fn ids(it: &Select, recording: &Recording) -> Vec<MessageId> {
    let lists = || {
        answers(recording).filter_map(|answer| match answer {
            Answer::Found(SearchReport { messages, .. }) | Answer::Messages(messages) => {
                Some(messages).filter(|it| !it.is_empty())
            }
            _ => None,
        })
    };
    let last = lists().next();
    let by_place = it.shown.iter().flatten().filter_map(|&nth| {
        let all = last?;
        Some(all[nth as usize % all.len()].id)
    });
    let by_position = it.positions.iter().flatten().map(|&position| {
        let found = lists().flatten().find(|it| it.id.position == position);
        found.map_or(MessageId { position, checksum: 0 }, |it| it.id)
    });
    by_place.chain(by_position).collect()
}
