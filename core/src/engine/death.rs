//! The headers that record a dead letter's history.

use alloc::vec::Vec;
use core::iter;

use crate::host::manage::Discard;
use crate::message::{CC_HEADER, DEAD_LETTER_HEADERS, DEATH_HEADER, Draft, Message};
use crate::rules::Rules;
use crate::wire::{OwnedArray, OwnedTable, Properties, Table, Value};

/// Where, why and when a message dies.
#[derive(Debug, Clone, Copy)]
pub(super) struct Death<'a> {
    pub queue: &'a str,
    pub reason: Discard,
    pub time_s: u64,
}

/// Where a dead letter goes. Without a routing key it keeps all of its own.
#[derive(Debug, Clone, Copy)]
pub(super) struct DeadLetterRoute<'a> {
    pub exchange: &'a [u8],
    pub routing_key: Option<&'a [u8]>,
}

/// One entry for each queue and reason, the latest death first.
fn deaths(message: Message<'_>) -> impl Iterator<Item = Table<'_>> + Clone {
    let Some(Value::Array(entries)) = message.header(DEATH_HEADER) else {
        return None.into_iter().flatten();
    };
    let tables = entries
        .iter()
        .filter_map(|it| if let Value::Table(table) = it { Some(table) } else { None });
    Some(tables).into_iter().flatten()
}

impl Death<'_> {
    fn is_recorded_in(self, entry: Table) -> bool {
        entry.get("queue") == Some(Value::text(self.queue))
            && entry.get("reason") == Some(Value::text(self.reason.name()))
    }

    fn first_entry(self, message: Message) -> OwnedTable {
        let keys = iter::once(message.routing_key()).chain(message.header_keys(CC_HEADER));
        let keys: OwnedArray = keys.map(Value::String).collect();
        let fields = [
            ("count", Value::I64(1)),
            ("reason", Value::text(self.reason.name())),
            ("queue", Value::text(self.queue)),
            ("time", Value::Timestamp(self.time_s)),
            ("exchange", Value::String(message.exchange())),
            ("routing-keys", Value::Array(keys.view())),
        ];
        let expiration = message.properties().expiration;
        fields
            .into_iter()
            .chain(expiration.map(|it| ("original-expiration", Value::String(it))))
            .collect()
    }

    /// The copy of `message` that goes to the dead-letter exchange.
    pub fn letter(self, message: Message, route: DeadLetterRoute, rules: Rules) -> Draft {
        let has_history = !message.has_published_deaths() || rules.continues_published_deaths();
        let mut entries: Vec<_> = deaths(message).filter(|_| has_history).collect();
        let is_first = entries.is_empty() || message.header("x-first-death-reason").is_none();
        let mut annotations = message.annotations();
        let earlier = entries.iter().position(|&it| self.is_recorded_in(it));
        annotations.recent_deaths +=
            usize::from(earlier.is_none_or(|at| at >= annotations.recent_deaths));
        let entry = match earlier.map(|at| entries.remove(at)) {
            Some(entry) => {
                let count = entry.get("count").and_then(|it| it.as_integer()).unwrap_or(1);
                entry.replacing("count", Some(Value::I64(count.saturating_add(1))))
            }
            None => self.first_entry(message),
        };
        let history: OwnedArray =
            iter::once(entry.view()).chain(entries).map(Value::Table).collect();

        let [reason, queue] = [self.reason.name(), self.queue].map(|it| Some(Value::text(it)));
        let exchange = Some(Value::String(message.exchange()));
        let mut changes = Vec::from([
            (DEATH_HEADER, Some(Value::Array(history.view()))),
            ("x-last-death-reason", reason),
            ("x-last-death-queue", queue),
            ("x-last-death-exchange", exchange),
        ]);
        if is_first {
            changes.push(("x-first-death-reason", reason));
            changes.push(("x-first-death-queue", queue));
            changes.push(("x-first-death-exchange", exchange));
        }
        if route.routing_key.is_some() {
            annotations.blind_copies = Default::default();
        }
        // A message's own route is for its first death only.
        if annotations.publisher.take().is_some() {
            changes.extend(DEAD_LETTER_HEADERS.map(|name| (name, None)));
        }
        let properties = message.properties();
        let old = properties.headers.unwrap_or_default().iter();
        let kept = old.filter(|(name, _)| changes.iter().all(|it| it.0.as_bytes() != *name));
        let changed = changes.iter().filter_map(|&(name, value)| Some((name.as_bytes(), value?)));
        let headers: OwnedTable = kept.chain(changed).collect();

        let properties =
            Properties { headers: Some(headers.view()), expiration: None, ..properties };
        let key = route.routing_key.unwrap_or(message.routing_key());
        let mut letter = message.revised(route.exchange, key, &properties, annotations);
        letter.mark_x_death_as_own();
        if route.routing_key.is_some() {
            letter.stop_routing_by_cc();
        }
        letter
    }
}

/// Whether a dead letter has died in `queue` before, with nothing done by a client since. It would go
/// round for ever.
pub(super) fn is_cycle(letter: Message, queue: &str, rules: Rules) -> bool {
    let is_by_client = |entry: &Table| {
        let is = |reason: Discard| entry.get("reason") == Some(Value::text(reason.name()));
        is(Discard::Rejected) || (is(Discard::DeliveryLimit) && rules.delivery_limit_breaks_cycle())
    };
    deaths(letter)
        .take(letter.annotations().recent_deaths)
        .take_while(|entry| !is_by_client(entry))
        .any(|entry| entry.get("queue") == Some(Value::text(queue)))
}

/// Whether it came by this exchange, now or before a death that this broker has recorded.
pub(super) fn was_published_to(message: Message, exchange: &str) -> bool {
    let mut own_deaths = deaths(message).filter(|_| !message.has_published_deaths());
    message.exchange() == exchange.as_bytes()
        || own_deaths.any(|it| it.get("exchange") == Some(Value::text(exchange)))
}

/// Where and why a message in `queue` last died. `None` also if it has been sent back there, or if a
/// timer has brought it back for another try.
pub(crate) fn last_death<'a>(message: Message<'a>, queue: &str) -> Option<(&'a str, &'a str)> {
    let text = |entry: Table<'a>, key| str::from_utf8(entry.get(key)?.as_short_string()?).ok();
    let mut all = deaths(message);
    let last = all.next()?;
    let (died_in, reason) = (text(last, "queue")?, text(last, "reason")?);
    let is_retry =
        reason == Discard::Expired.name() && all.any(|it| text(it, "queue") == Some(queue));
    (died_in != queue && !is_retry).then_some((died_in, reason))
}

/// The queue in which a dead letter last died, and the message as it came to that queue.
pub(crate) fn origin(message: Message<'_>) -> Option<(&str, Draft)> {
    let last = deaths(message).next()?;
    let Value::Array(keys) = last.get("routing-keys")? else { return None };
    let [exchange, key] =
        [last.get("exchange"), keys.iter().next()].map(|it| it?.as_short_string());
    let draft = message.revised(exchange?, key?, &message.properties(), message.annotations());
    Some((str::from_utf8(last.get("queue")?.as_short_string()?).ok()?, draft))
}
