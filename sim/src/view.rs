//! What clients saw, in a form that two runs can be compared by.
//!
//! Two runs show a connection the same if each of its channels gets the same methods in the same
//! order, with the same fields, properties and sizes of bodies, and each publish has the same
//! confirm. Left out are heartbeats, how confirms are batched, the broker's description of itself,
//! the random parts of names, and the times in `x-death`.

use std::collections::BTreeMap;
use std::fmt::Write;

use leveret_core::Config;
use leveret_core::wire::{Method, OwnedArray, OwnedTable, Properties, Value};

use crate::generated_names::without_generated_names;
use crate::history::{Confirmed, Content, Payload, decode};
use crate::recording::{Recording, Streams};
use crate::scenario::{ClientId, Table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    Everything,
    /// Only the methods, reply codes and sizes, which renaming does not change.
    Shape,
}

/// What one connection saw.
#[derive(Debug)]
pub(crate) struct View {
    client: ClientId,
    /// By channel. Confirms have a list of their own, under `true`.
    lines: BTreeMap<(u16, bool), Vec<String>>,
    /// It may have missed the end.
    pub is_cut: bool,
}

impl View {
    pub fn new(client: ClientId, output: &[u8], config: &Config, detail: Detail) -> Self {
        let mut lines = BTreeMap::<_, Vec<String>>::new();
        let mut confirms = BTreeMap::<u16, (Confirmed, usize, Vec<_>)>::new();
        for item in decode(output, config) {
            let Payload::Method(method, content) = &item.payload else { continue };
            let (confirmed, openings, outcomes) = confirms.entry(item.channel).or_default();
            *openings += usize::from(matches!(method, Method::ChannelOpenOk(_)));
            outcomes.extend(
                confirmed.follow(method).into_iter().map(|tag| (*openings, tag, method.name())),
            );
            if !matches!(method, Method::BasicAck(_) | Method::BasicNack(_)) {
                lines
                    .entry((item.channel, false))
                    .or_default()
                    .push(describe(method, content, detail));
            }
        }
        for (channel, (_, _, mut outcomes)) in confirms {
            outcomes.sort_unstable();
            let outcomes =
                outcomes.iter().map(|(_, tag, name)| format!("{name} for publish {tag}"));
            lines.insert((channel, true), outcomes.collect());
        }
        Self { client, lines, is_cut: false }
    }

    /// One for each connection, of what was written by the end of the scenario's own steps.
    pub fn of_run(recording: &Recording, detail: Detail) -> Vec<Self> {
        let view = |it: &Streams| {
            let end = if recording.steps_end.is_some() { it.written } else { it.output.len() };
            Self::new(it.client, &it.output[..end], &recording.config, detail)
        };
        recording.streams.iter().map(view).collect()
    }

    fn difference(&self, other: &Self) -> Option<Difference> {
        self.lines.keys().chain(other.lines.keys()).find_map(|key| {
            let [ours, theirs] = [self, other].map(|it| it.lines.get(key).map_or(&[][..], |it| it));
            let len = if self.is_cut { ours.len() } else { ours.len().max(theirs.len()) };
            let at = (0..len).find(|&at| ours.get(at) != theirs.get(at))?;
            let [before, now] =
                [ours, theirs].map(|it| it.get(at).map_or("nothing more", |it| it).into());
            Some(Difference { who: self.client.label(key.0), before, now })
        })
    }
}

/// The first thing that a channel saw otherwise in one run than in another.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{who} gets {now}, where it got {before}")]
pub struct Difference {
    who: String,
    before: String,
    now: String,
}

pub(crate) fn first_difference(before: &[View], now: &[View]) -> Option<Difference> {
    let missing = View { client: ClientId(0), lines: BTreeMap::new(), is_cut: false };
    let known = before
        .iter()
        .enumerate()
        .find_map(|(conn, it)| it.difference(now.get(conn).unwrap_or(&missing)));
    known.or_else(|| {
        let who = now.get(before.len())?.client.to_string();
        Some(Difference { who, before: "none".into(), now: "another connection".into() })
    })
}

fn describe(method: &Method<'_>, content: &Content<'_>, detail: Detail) -> String {
    let mut line = match (method, detail) {
        (Method::ChannelClose(it), Detail::Shape) => format!("{} {}", method.name(), it.code),
        (Method::ConnectionClose(it), Detail::Shape) => format!("{} {}", method.name(), it.code),
        (Method::ConnectionStart(_), _) | (_, Detail::Shape) => method.name().into(),
        _ => method.to_string(),
    };
    if let Ok(properties) = Properties::decode(&content.properties) {
        write!(line, " of {} bytes", content.body.len()).expect("a string takes any text");
        if detail == Detail::Everything {
            let headers = properties.headers.map(without_times);
            let encoded = Properties { headers: None, ..properties }.encode();
            let headers = headers
                .map(|it| crate::scenario::Value::Table(Table::of_wire(it.view())).to_string());
            write!(line, " with {} {}", encoded.escape_ascii(), headers.unwrap_or_default())
                .expect("a string takes any text");
        }
    }
    without_generated_names(&line)
}

fn without_times(headers: leveret_core::wire::Table<'_>) -> OwnedTable {
    let Some(Value::Array(deaths)) = headers.get("x-death") else { return headers.to_owned() };
    let deaths = deaths.iter().filter_map(|it| {
        if let Value::Table(it) = it { Some(it.replacing("time", None)) } else { None }
    });
    let deaths = Vec::from_iter(deaths);
    let deaths = OwnedArray::from_iter(deaths.iter().map(|it| Value::Table(it.view())));
    headers.replacing("x-death", Some(Value::Array(deaths.view())))
}
