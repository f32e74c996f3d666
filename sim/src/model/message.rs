//! A message as its receivers must see it, and what dying or being delayed makes of it.

use std::borrow::Cow;

use leveret_core::wire::{OwnedArray, OwnedTable, Properties, Table, Value};

use super::arguments::{TEN_YEARS_MS, integer};
use super::routing::float;
use super::{Queue, QueueId};
use crate::history::Content;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Uncommitted,
    RolledBack,
    Published,
}

#[derive(Debug, Clone)]
pub(crate) struct Message<'a> {
    pub vhost: &'a str,
    /// Its `message-id`. A dead letter or a message out of a delay has that of the original.
    pub id: &'a [u8],
    pub exchange: &'a [u8],
    pub key: &'a [u8],
    /// Properties that are borrowed are the publisher's own bytes, and must arrive as they are.
    pub content: Content<'a>,
    pub stage: Stage,
    pub mandatory: bool,
    /// It was moved here from a queue that stores everything.
    pub(super) must_persist: bool,
    /// Whether any queue has stored it, and how many have refused it.
    pub is_stored: bool,
    pub refusals: usize,
    /// How many of those did not dead-letter it either.
    pub(super) drops: usize,
    /// Oldest first.
    pub deaths: Vec<Death<'a>>,
    /// Where the bindings sent it when it was published.
    pub(super) queues: Vec<QueueId>,
}

#[derive(Debug, Clone)]
pub(crate) struct Death<'a> {
    pub queue: String,
    pub reason: &'static str,
    pub time_s: u64,
    exchange: &'a [u8],
    key: &'a [u8],
    keys: OwnedArray,
    expiration: Option<Vec<u8>>,
}

/// The texts in the array that a header holds.
fn listed<'t>(headers: Table<'t>, name: &str) -> Vec<&'t [u8]> {
    let Some(Value::Array(items)) = headers.get(name) else { return Vec::new() };
    items.iter().filter_map(|item| item.as_str()).map(str::as_bytes).collect()
}

/// Equality, whatever the order within tables.
fn is_alike(a: Value<'_>, b: Value<'_>) -> bool {
    match (a, b) {
        (Value::Table(a), Value::Table(b)) => {
            a.iter().count() == b.iter().count()
                && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| is_alike(a, b)))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.iter().count() == b.iter().count()
                && a.iter().zip(b.iter()).all(|(a, b)| is_alike(a, b))
        }
        _ => a == b,
    }
}

impl<'a> Message<'a> {
    /// `sent` are the publisher's properties.
    pub(super) fn new(
        vhost: &'a str,
        exchange: &'a [u8],
        key: &'a [u8],
        sent: &'a [u8],
        content: Content<'a>,
    ) -> Self {
        Self {
            vhost,
            id: Properties::decode(sent).ok().and_then(|it| it.message_id).unwrap_or_default(),
            exchange,
            key,
            content,
            stage: Stage::Uncommitted,
            mandatory: false,
            must_persist: false,
            is_stored: false,
            refusals: 0,
            drops: 0,
            deaths: Vec::new(),
            queues: Vec::new(),
        }
    }

    /// Its routing key, and those in `CC` and `BCC`.
    pub(super) fn keys(&self) -> Vec<&[u8]> {
        [vec![self.key], listed(self.headers(), "CC"), listed(self.headers(), "BCC")].concat()
    }

    pub fn size_bytes(&self) -> usize {
        let Content { properties, body } = &self.content;
        self.exchange.len() + self.key.len() + properties.len() + body.len()
    }

    /// Whether it is among some bytes from the disk, by its id as properties encode it.
    pub fn lies_in(&self, bytes: &[u8]) -> bool {
        let sought = [&[self.id.len() as u8], self.id].concat();
        bytes.windows(sought.len()).any(|it| it == sought)
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(&self.content.properties).expect("properties are checked at publish")
    }

    pub fn headers(&self) -> Table<'_> {
        self.properties().headers.unwrap_or_default()
    }

    /// How long a delayed exchange holds it.
    pub(super) fn delay_ms(&self) -> u64 {
        let value = self.headers().get("x-delay");
        let ms = value.and_then(|it| {
            integer(it).or(float(it).map(|ms| ms as i64)).or_else(|| it.as_str()?.parse().ok())
        });
        ms.map_or(0, |ms| ms.clamp(0, TEN_YEARS_MS) as u64)
    }

    /// The part in which `properties` differ from those that a receiver must get, with an
    /// `x-delivery-count` of `count` unless that is 0.
    pub fn difference(&self, properties: &[u8], count: u64) -> Option<String> {
        if count == 0 && *self.content.properties == *properties {
            return None;
        }
        let may_be_rewritten = count > 0 || matches!(self.content.properties, Cow::Owned(_));
        let bare = |it: Properties<'_>| Properties { headers: None, ..it }.encode();
        let Some(got) = (Properties::decode(properties).ok())
            .filter(|&got| may_be_rewritten && bare(got) == bare(self.properties()))
        else {
            return Some("properties".into());
        };
        let mut due = self.headers().to_owned();
        if count > 0 {
            due.push("x-delivery-count", Value::I64(count as i64));
        }
        let (due, got) = (due.view(), got.headers.unwrap_or_default());
        let differs = |name: &&[u8]| {
            !due.get(name).zip(got.get(name)).is_some_and(|(due, got)| is_alike(due, got))
        };
        let name = due.iter().chain(got.iter()).map(|(name, _)| name).find(differs)?;
        Some(format!("header {}", name.escape_ascii()))
    }

    /// Takes out the headers that are `unwanted`, and adds others.
    pub(super) fn edit_headers(&mut self, unwanted: impl Fn(&[u8]) -> bool, added: Table<'_>) {
        let kept = self.headers().iter().filter(|(name, _)| !unwanted(name));
        let headers: OwnedTable = kept.chain(added.iter()).collect();
        let properties = Properties { headers: Some(headers.view()), ..self.properties() };
        self.content.properties = properties.encode().into();
    }

    pub(super) fn successor(&self) -> Self {
        Self {
            mandatory: false,
            must_persist: false,
            is_stored: false,
            refusals: 0,
            drops: 0,
            ..self.clone()
        }
    }

    /// The queue in which it last died, and itself addressed as when it first died so there.
    pub(super) fn homecoming(&self) -> Option<(&str, Self)> {
        let last = self.deaths.last()?;
        let first =
            self.deaths.iter().find(|it| (&it.queue, it.reason) == (&last.queue, last.reason))?;
        Some((&last.queue, Self { exchange: first.exchange, key: first.key, ..self.successor() }))
    }

    /// What leaves a delayed exchange.
    pub(super) fn released(&self) -> Self {
        let negated = OwnedTable::new().with("x-delay", Value::I64(-(self.delay_ms() as i64)));
        let mut next = self.successor();
        next.edit_headers(|name| name == b"x-delay", negated.view());
        next
    }

    /// What leaves `queue` for its dead-letter exchange.
    pub(super) fn dead_letter(&self, queue: &Queue<'a>, reason: &'static str, time_s: u64) -> Self {
        let (mut next, properties) = (self.successor(), self.properties());
        let keys = [self.key].into_iter().chain(listed(self.headers(), "CC"));
        next.deaths.push(Death {
            queue: queue.name.to_string(),
            reason,
            time_s,
            exchange: self.exchange,
            key: self.key,
            keys: keys.map(Value::String).collect(),
            expiration: properties.expiration.map(Vec::from),
        });
        let new_key = queue.arguments.text("x-dead-letter-routing-key");
        next.exchange = queue.arguments.text("x-dead-letter-exchange").unwrap_or("").as_bytes();
        next.key = new_key.map_or(self.key, str::as_bytes);
        next.content.properties = Properties { expiration: None, ..properties }.encode().into();
        let history = next.history();
        let unwanted =
            |name: &[u8]| history.view().get(name).is_some() || name == b"CC" && new_key.is_some();
        next.edit_headers(unwanted, history.view());
        next
    }

    /// The headers that tell of its deaths. `x-death` has the first of each kind, with their
    /// number, and the kind that came last stands first.
    fn history(&self) -> OwnedTable {
        let mut entries = Vec::new();
        for (index, death) in self.deaths.iter().enumerate().rev() {
            let is_kin = |it: &&Death<'_>| (&it.queue, it.reason) == (&death.queue, death.reason);
            if self.deaths[index + 1..].iter().any(|later| is_kin(&later)) {
                continue;
            }
            let first = self.deaths.iter().find(is_kin).unwrap_or(death);
            let mut entry = OwnedTable::new()
                .with("queue", Value::text(&first.queue))
                .with("reason", Value::text(first.reason))
                .with("count", Value::I64(self.deaths.iter().filter(is_kin).count() as i64))
                .with("time", Value::Timestamp(first.time_s))
                .with("exchange", Value::String(first.exchange))
                .with("routing-keys", Value::Array(first.keys.view()));
            if let Some(expiration) = &first.expiration {
                entry.push("original-expiration", Value::String(expiration));
            }
            entries.push(entry);
        }
        let entries: OwnedArray = entries.iter().map(|it| Value::Table(it.view())).collect();
        let mut headers = OwnedTable::new().with("x-death", Value::Array(entries.view()));
        for (which, death) in [("first", self.deaths.first()), ("last", self.deaths.last())] {
            let death = death.expect("a dead letter has died");
            headers.push(format!("x-{which}-death-queue"), Value::text(&death.queue));
            headers.push(format!("x-{which}-death-reason"), Value::text(death.reason));
            headers.push(format!("x-{which}-death-exchange"), Value::String(death.exchange));
        }
        headers
    }

    /// Whether it has died in `queue` since a client last rejected it.
    pub(super) fn haunts(&self, queue: &Queue<'_>) -> bool {
        let mut unprompted = self.deaths.iter().rev().take_while(|it| it.reason != "rejected");
        !queue.is_delay_queue && unprompted.any(|death| death.queue == queue.name)
    }
}
