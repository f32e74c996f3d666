//! A message as its receivers must see it, and how dead-lettering or a delay changes it.

use std::borrow::Cow;

use leveret_core::manage::{self, Arrival, Discard};
use leveret_core::wire::{OwnedArray, OwnedTable, Properties, Table, Value};

use super::access::User;

use super::queue::Queue;
use super::topology::Name;
use crate::history::Content;

use crate::model::deduplication::Gate;
use crate::model::features::Features;
use crate::model::ids::{MessageId, QueueId};
use crate::model::values::{TEN_YEARS_MS, float, integer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Uncommitted,
    RolledBack,
    Published,
}

#[derive(Debug, Clone)]
pub(crate) struct Message<'a> {
    pub vhost: &'a str,
    /// Its `message-id`. A dead letter or a released delayed message keeps that of the original.
    pub id: &'a [u8],
    pub exchange: &'a [u8],
    pub key: &'a [u8],
    /// Properties that are borrowed are the publisher's own bytes, and must arrive as they are.
    pub content: Content<'a>,
    pub stage: Stage,
    pub mandatory: bool,
    /// An operator has moved it from a queue in which it was stored, so it stays persistent.
    pub(super) must_persist: bool,
    /// Whether any queue has stored it, and how many have refused it.
    pub is_stored: bool,
    pub refusals: usize,
    /// What each of its queues has done with it.
    pub arrivals: Vec<(QueueId, Arrival)>,
    /// Each time that it was dead-lettered, oldest first.
    pub deaths: Vec<Death<'a>>,
    /// How many of `deaths` came before an operator last moved it.
    pub(super) old_deaths: usize,
    /// The entries of the `x-death` header that it was published with, unless the broker has
    /// started the header afresh.
    pub(super) published_deaths: Vec<Table<'a>>,
    /// A dead-letter routing key has taken the place of all its keys.
    pub(super) has_one_key: bool,
    /// Its `BCC` keys, which no receiver sees.
    pub(super) blind_copies: Vec<&'a [u8]>,
    /// The dead-letter exchange and key that its headers name.
    pub(super) named_route: [Option<&'a [u8]>; 2],
    /// Its publisher, if `named_route` is to be honoured.
    pub(super) route_author: Option<User<'a>>,
    /// Where the bindings sent it when it was published.
    pub queues: Vec<QueueId>,
    /// There were any, before exchanges that deduplicate had their say.
    pub is_routed: bool,
    /// The exchange at which that routing began, and those on its way that deduplicate, with serials.
    pub(super) routed_from: Option<(Name<'a>, usize)>,
    pub(super) gates: Vec<(Name<'a>, usize)>,
    /// It comes from a publisher, directly or after a delay.
    pub may_be_duplicate: bool,
    /// Where it was last dropped as a duplicate, and the latest stored message whose key it had.
    pub dropped_at: Option<Gate>,
    pub stored_original: Option<MessageId>,
    /// The features that it has met on its way there.
    pub arrival: Features,
}

#[derive(Debug, Clone)]
pub(crate) struct Death<'a> {
    pub queue: String,
    pub reason: Discard,
    pub time_s: u64,
    exchange: &'a [u8],
    key: &'a [u8],
    keys: OwnedArray,
    expiration: Option<Vec<u8>>,
}

pub(super) const ROUTE_HEADERS: [&str; 2] = ["x-dead-letter-exchange", "x-dead-letter-routing-key"];

impl Death<'_> {
    fn matches_entry(&self, entry: Table<'_>) -> bool {
        let text = |name| entry.get(name).and_then(|it| it.as_str());
        (text("queue"), text("reason")) == (Some(&self.queue), Some(self.reason.name()))
    }
}

/// The value of an `expiration` property, if it is valid.
pub(crate) fn expiration_ms(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|&ms| ms <= TEN_YEARS_MS as u64)
}

/// The texts in the array that a header holds.
fn listed<'t>(headers: Table<'t>, name: &str) -> Vec<&'t [u8]> {
    let Some(Value::Array(items)) = headers.get(name) else { return Vec::new() };
    items.iter().filter_map(|item| item.as_str()).map(str::as_bytes).collect()
}

/// Equality, whatever the order within tables.
pub(crate) fn is_alike(a: Value<'_>, b: Value<'_>) -> bool {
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
    pub fn new(
        vhost: &'a str,
        exchange: &'a [u8],
        key: &'a [u8],
        sent: &'a [u8],
        content: Content<'a>,
    ) -> Self {
        let sent = Properties::decode(sent).unwrap_or_default();
        let headers = sent.headers.unwrap_or_default();
        let published_deaths = match headers.get("x-death") {
            Some(Value::Array(all)) => all
                .iter()
                .filter_map(|it| if let Value::Table(it) = it { Some(it) } else { None })
                .collect(),
            _ => Vec::new(),
        };
        Self {
            vhost,
            id: sent.message_id.unwrap_or_default(),
            old_deaths: 0,
            has_one_key: false,
            published_deaths,
            blind_copies: listed(headers, "BCC"),
            named_route: ROUTE_HEADERS.map(|name| headers.get(name)?.as_str().map(str::as_bytes)),
            route_author: None,
            exchange,
            key,
            content,
            stage: Stage::Uncommitted,
            mandatory: false,
            must_persist: false,
            is_stored: false,
            refusals: 0,
            arrivals: Vec::new(),
            deaths: Vec::new(),
            queues: Vec::new(),
            is_routed: false,
            routed_from: None,
            gates: Vec::new(),
            may_be_duplicate: true,
            dropped_at: None,
            stored_original: None,
            arrival: Features::default(),
        }
    }

    /// Its routing key, and those in `CC` and `BCC`.
    pub fn keys(&self) -> Vec<&[u8]> {
        if self.has_one_key {
            return vec![self.key];
        }
        let [copies, blind] = ["CC", "BCC"].map(|name| listed(self.headers(), name));
        [&[self.key][..], &copies, &blind, &self.blind_copies].concat()
    }

    pub fn size_bytes(&self) -> usize {
        let Content { properties, body } = &self.content;
        self.exchange.len() + self.key.len() + properties.len() + body.len()
    }

    /// Whether its id, as properties encode it, occurs in some bytes from the disk.
    pub fn occurs_in(&self, bytes: &[u8]) -> bool {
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
    pub fn delay_ms(&self) -> u64 {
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
        let mut expected = self.headers().to_owned();
        if count > 0 {
            expected =
                expected.view().replacing("x-delivery-count", Some(Value::I64(count as i64)));
        }
        let (expected, got) = (expected.view(), got.headers.unwrap_or_default());
        let differs = |name: &&[u8]| {
            !expected
                .get(name)
                .zip(got.get(name))
                .is_some_and(|(expected, got)| is_alike(expected, got))
        };
        let name = expected.iter().chain(got.iter()).map(|(name, _)| name).find(differs)?;
        Some(format!("header {}", name.escape_ascii()))
    }

    /// Takes out the headers that are `unwanted`, and adds others.
    pub fn edit_headers(&mut self, unwanted: impl Fn(&[u8]) -> bool, added: Table<'_>) {
        let kept = self.headers().iter().filter(|(name, _)| !unwanted(name));
        let headers: OwnedTable = kept.chain(added.iter()).collect();
        let properties = Properties { headers: Some(headers.view()), ..self.properties() };
        self.content.properties = properties.encode().into();
    }

    /// Whether it has this exchange, or had it when it died.
    pub(super) fn has_come_by(&self, exchange: &str) -> bool {
        let mut all = self.deaths.iter().map(|it| it.exchange).chain([self.exchange]);
        all.any(|it| it == exchange.as_bytes())
    }

    /// Takes out `BCC`, once the message is routed.
    pub fn hide_blind_copies(&mut self) {
        if self.headers().get("BCC").is_some() {
            self.edit_headers(|name| name == b"BCC", Table::default());
        }
    }

    pub(super) fn successor(&self) -> Self {
        Self {
            mandatory: false,
            must_persist: false,
            is_stored: false,
            refusals: 0,
            arrivals: Vec::new(),
            gates: Vec::new(),
            may_be_duplicate: false,
            dropped_at: None,
            stored_original: None,
            arrival: Features::default(),
            ..self.clone()
        }
    }

    /// The queue that last dead-lettered it, and the message with the exchange and key that it had
    /// when that queue first did so for the same reason.
    pub(super) fn origin(&self) -> Option<(&str, Self)> {
        let last = self.deaths.last();
        if let Some(entry) =
            self.published_deaths.iter().find(|&&it| last.is_none_or(|last| last.matches_entry(it)))
        {
            let [queue, exchange] = ["queue", "exchange"].map(|name| entry.get(name)?.as_str());
            let key = *listed(*entry, "routing-keys").first()?;
            return Some((
                queue?,
                Self { exchange: exchange?.as_bytes(), key, ..self.successor() },
            ));
        }
        let last = last?;
        let first =
            self.deaths.iter().find(|it| (&it.queue, it.reason) == (&last.queue, last.reason))?;
        Some((&last.queue, Self { exchange: first.exchange, key: first.key, ..self.successor() }))
    }

    /// The first entry of `x-death`, unless the message is back in a queue in which it has died: at
    /// once, or after its time has run out in another.
    pub(super) fn death_seen_from(&self, here: &str) -> Option<manage::Death> {
        let Some(Value::Array(entries)) = self.headers().get("x-death") else { return None };
        let text = |entry: Value<'_>, name| match entry {
            Value::Table(entry) => entry.get(name)?.as_str().map(String::from),
            _ => None,
        };
        let first = entries.iter().next()?;
        let (queue, reason) = (text(first, "queue")?, text(first, "reason")?);
        let has_died_here = entries.iter().any(|it| text(it, "queue").is_some_and(|it| it == here));
        let is_back = queue == here || reason == "expired" && has_died_here;
        (!is_back).then_some(manage::Death { queue, reason })
    }

    /// The message as a stream delivers it.
    pub fn with_offset(&self, offset: u64) -> Self {
        let header = OwnedTable::new().with("x-stream-offset", Value::I64(offset as i64));
        let mut next = self.clone();
        next.edit_headers(|name| name == b"x-stream-offset", header.view());
        next
    }

    /// The message as a delayed exchange releases it.
    pub(super) fn released(&self) -> Self {
        let negated = OwnedTable::new().with("x-delay", Value::I64(-(self.delay_ms() as i64)));
        let mut next = Self { may_be_duplicate: self.may_be_duplicate, ..self.successor() };
        next.edit_headers(|name| name == b"x-delay", negated.view());
        next
    }

    /// The message as `queue` sends it to a dead-letter exchange, under `new_key` if there is one.
    pub(super) fn dead_letter(
        &self,
        queue: &Queue<'a>,
        (exchange, new_key): (&'a [u8], Option<&'a [u8]>),
        reason: Discard,
        time_s: u64,
    ) -> Self {
        let (mut next, properties) = (self.successor(), self.properties());
        if self.deaths.is_empty() && !queue.arguments.is_lavinmq {
            next.published_deaths.clear();
        }
        let keys = [self.key]
            .into_iter()
            .chain(listed(self.headers(), "CC").into_iter().filter(|_| !self.has_one_key));
        next.deaths.push(Death {
            queue: queue.name.to_string(),
            reason,
            time_s,
            exchange: self.exchange,
            key: self.key,
            keys: keys.map(Value::String).collect(),
            expiration: properties.expiration.map(Vec::from),
        });
        (next.exchange, next.key) = (exchange, new_key.unwrap_or(self.key));
        next.has_one_key |= new_key.is_some();
        let is_own_route = |name: &[u8]| {
            self.route_author.is_some() && ROUTE_HEADERS.iter().any(|it| it.as_bytes() == name)
        };
        next.route_author = None;
        next.content.properties = Properties { expiration: None, ..properties }.encode().into();
        let history = next.history();
        let unwanted = |name: &[u8]| history.view().get(name).is_some() || is_own_route(name);
        next.edit_headers(unwanted, history.view());
        next
    }

    /// The headers that record its deaths. `x-death` has one entry for each queue and reason, with
    /// the details of the first such death and a count. The entry of the latest death comes first.
    fn history(&self) -> OwnedTable {
        let (mut entries, mut published) = (Vec::new(), self.published_deaths.clone());
        for (index, death) in self.deaths.iter().enumerate().rev() {
            let is_same_kind =
                |it: &&Death<'_>| (&it.queue, it.reason) == (&death.queue, death.reason);
            if self.deaths[index + 1..].iter().any(|later| is_same_kind(&later)) {
                continue;
            }
            let count = self.deaths.iter().filter(is_same_kind).count() as i64;
            if let Some(at) = published.iter().position(|&it| death.matches_entry(it)) {
                let entry = published.remove(at);
                let count = count.saturating_add(entry.get("count").and_then(integer).unwrap_or(1));
                entries.push(entry.replacing("count", Some(Value::I64(count))));
                continue;
            }
            let first = self.deaths.iter().find(is_same_kind).unwrap_or(death);
            let mut entry = OwnedTable::new()
                .with("queue", Value::text(&first.queue))
                .with("reason", Value::text(first.reason.name()))
                .with("count", Value::I64(count))
                .with("time", Value::Timestamp(first.time_s))
                .with("exchange", Value::String(first.exchange))
                .with("routing-keys", Value::Array(first.keys.view()));
            if let Some(expiration) = &first.expiration {
                entry.push("original-expiration", Value::String(expiration));
            }
            entries.push(entry);
        }
        let entries: OwnedArray =
            entries.iter().map(OwnedTable::view).chain(published).map(Value::Table).collect();
        let mut headers = OwnedTable::new().with("x-death", Value::Array(entries.view()));
        let has_first = !self.published_deaths.is_empty()
            && self.headers().get("x-first-death-reason").is_some();
        for (which, death) in [("first", self.deaths.first()), ("last", self.deaths.last())]
            .into_iter()
            .skip(has_first.into())
        {
            let death = death.expect("a dead letter has died");
            headers.push(format!("x-{which}-death-queue"), Value::text(&death.queue));
            headers.push(format!("x-{which}-death-reason"), Value::text(death.reason.name()));
            headers.push(format!("x-{which}-death-exchange"), Value::String(death.exchange));
        }
        headers
    }

    /// Whether `queue` has dead-lettered it since a client or an operator last acted on it.
    pub(super) fn would_cycle(&self, queue: &Queue<'_>, is_lavinmq: bool) -> bool {
        let is_by_client =
            |reason| reason == Discard::Rejected || is_lavinmq && reason == Discard::DeliveryLimit;
        let mut automatic =
            self.deaths[self.old_deaths..].iter().rev().take_while(|it| !is_by_client(it.reason));
        !queue.is_delay_queue && automatic.any(|death| death.queue == queue.name)
    }
}
