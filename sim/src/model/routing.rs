//! Which queues a message reaches, found by trying every binding.

use leveret_core::wire::{Table, Value};

use super::arguments::{Arguments, integer};
use super::code::*;
use super::topology::{Binding, Exchange, Target, Vhost};
use super::{Message, Model, QueueId, Refusal, Ruling, require};

pub(super) const HASHING: &str = "x-consistent-hash";
pub(super) const KINDS: [&str; 5] = ["direct", "fanout", "topic", "headers", HASHING];
pub(super) const MATCH_MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

/// A message's passage through an exchange that hashes. The model follows the broker's
/// choice, and leaves this for a checker.
#[derive(Debug, Clone)]
pub(crate) struct Draw {
    pub exchange: String,
    /// What is hashed.
    pub value: String,
    /// The name and weight of each binding's destination.
    pub candidates: Vec<(String, u32)>,
    pub winner: Option<String>,
}

/// What a binding key means to an exchange that hashes.
pub(super) fn weight(key: &[u8]) -> Option<u32> {
    str::from_utf8(key).ok()?.parse().ok().filter(|&weight| weight > 0)
}

impl Vhost<'_> {
    pub(super) fn admit_publish(&self, exchange: &[u8]) -> Ruling<()> {
        if exchange.is_empty() {
            return Ok(());
        }
        let found = str::from_utf8(exchange).ok().and_then(|name| self.exchanges.get(name));
        let found = found.ok_or(Refusal(NOT_FOUND, "there is no such exchange"))?;
        require(!found.internal, ACCESS_REFUSED, "the exchange is internal")
    }
}

impl<'a> Model<'a> {
    pub(super) fn route(&mut self, first: &[u8], message: &Message<'a>) -> Vec<QueueId> {
        let (vhost, headers) = (&self.vhosts[message.vhost], message.headers());
        let keys = message.keys();
        let (mut reached, mut queues) = (Vec::from_iter(str::from_utf8(first)), Vec::new());
        let mut visited = 0;
        let mut in_reserve = Vec::new();
        while let Some(name) =
            next_exchange(&mut reached, visited, &mut in_reserve, queues.is_empty())
        {
            visited += 1;
            if name.is_empty() {
                let names = keys.iter().filter_map(|key| str::from_utf8(key).ok());
                queues.extend(names.filter_map(|name| vhost.queues.get(name)));
            }
            let Some((key, exchange)) = vhost.exchanges.get_key_value(name) else { continue };
            *self.ledger.passages.entry((message.vhost, key.clone())).or_default() += 1;
            if let Some(queue) = exchange.delay_queue.filter(|_| message.delay_ms() > 0) {
                queues.push(queue);
                continue;
            }
            let governed =
                self.access.govern(exchange.arguments, message.vhost, &["exchanges"], name);
            let mut bindings: Vec<_> =
                vhost.bindings.iter().filter(|it| it.source == name).collect();
            if exchange.routes_as == HASHING {
                let draw = self.draw(name, exchange, &bindings, message);
                bindings.retain(|it| Some(self.name_of(&it.target)) == draw.winner.as_deref());
                self.draws.push(draw);
            } else {
                let kind = (exchange.routes_as, governed);
                bindings.retain(|it| keys.iter().any(|key| matches(kind, it, key, headers)));
            }
            let alternate = governed.alternate();
            in_reserve.extend(alternate.filter(|_| governed.is_lavinmq));
            let mut onward = Vec::from_iter(alternate.filter(|_| bindings.is_empty()));
            for binding in bindings {
                match &binding.target {
                    Target::Queue(queue) => queues.push(*queue),
                    Target::Exchange(next) => onward.push(next),
                }
            }
            for next in onward {
                if !reached.contains(&next) {
                    reached.push(next);
                }
            }
        }
        queues.sort_unstable();
        queues.dedup();
        queues
    }

    pub(super) fn name_of<'t>(&'t self, target: &'t Target<'a>) -> &'t str {
        match target {
            Target::Queue(id) => &self.queues[*id].name,
            Target::Exchange(name) => name,
        }
    }

    fn draw(
        &self,
        name: &str,
        exchange: &Exchange<'_>,
        bindings: &[&Binding<'a>],
        message: &Message<'_>,
    ) -> Draw {
        let (arguments, properties) = (exchange.arguments, message.properties());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let value = match (arguments.text("hash-header"), arguments.text("hash-property")) {
            (Some(header), _) => message.headers().get(header).map(|it| it.to_string()),
            (_, Some("message_id")) => properties.message_id.map(text),
            (_, Some("timestamp")) => properties.timestamp.map(|it| it.to_string()),
            (_, Some(_)) => properties.correlation_id.map(text),
            (None, None) => Some(text(message.key)),
        };
        let value = value.unwrap_or_default();
        let candidates = (bindings.iter())
            .map(|it| (self.name_of(&it.target).into(), weight(&it.key).unwrap_or_default()))
            .collect();
        Draw { exchange: name.into(), value, candidates, winner: self.choice(name).map(Into::into) }
    }
}

/// The next of the `reached` exchanges. Once all are visited and no queue is found, the alternates
/// that were kept in reserve join them.
pub(super) fn next_exchange<'t>(
    reached: &mut Vec<&'t str>,
    visited: usize,
    in_reserve: &mut Vec<&'t str>,
    is_unrouted: bool,
) -> Option<&'t str> {
    if visited == reached.len() && is_unrouted {
        for name in in_reserve.drain(..) {
            if !reached.contains(&name) {
                reached.push(name);
            }
        }
    }
    reached.get(visited).copied()
}

/// `kind` and `arguments` are those of the binding's exchange.
pub(super) fn matches(
    (kind, arguments): (&str, Arguments<'_>),
    binding: &Binding<'_>,
    key: &[u8],
    headers: Table<'_>,
) -> bool {
    match kind {
        "direct" => *binding.key == *key,
        "fanout" => true,
        "topic" if arguments.is_lavinmq => {
            let [pattern, key] = [&*binding.key, key.strip_suffix(b".").unwrap_or(key)]
                .map(|it| Vec::from_iter(it.split(|&byte| byte == b'.')));
            topic_matches(&pattern, &key)
        }
        "topic" => topic_matches(&words(&binding.key), &words(key)),
        "headers" => headers_match(&binding.arguments, arguments.default_match(), headers),
        other => unreachable!("the model has no matcher for {other}"),
    }
}

fn words(key: &[u8]) -> Vec<&[u8]> {
    if key.is_empty() { Vec::new() } else { key.split(|&byte| byte == b'.').collect() }
}

fn topic_matches(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
    match (pattern, key) {
        ([], _) => key.is_empty(),
        ([b"#", rest @ ..], _) => (0..=key.len()).any(|taken| topic_matches(rest, &key[taken..])),
        ([wanted, rest @ ..], [word, others @ ..]) => {
            (*wanted == b"*" || wanted == word) && topic_matches(rest, others)
        }
        (_, []) => false,
    }
}

fn headers_match(arguments: &[(&[u8], Value<'_>)], default: &str, headers: Table<'_>) -> bool {
    let asks = arguments.iter().any(|(name, _)| !name.starts_with(b"x-"));
    let mode = arguments.iter().find(|(name, _)| *name == b"x-match");
    let mode =
        mode.and_then(|(_, mode)| mode.as_str()).unwrap_or(if asks { default } else { "all" });
    let mut results = (arguments.iter())
        .filter(|(name, _)| *name != b"x-match")
        .filter(|(name, _)| mode.ends_with("-with-x") || !name.starts_with(b"x-"))
        .map(|(name, wanted)| {
            headers.get(name).is_some_and(|found| *wanted == Value::Void || equal(*wanted, found))
        });
    if mode.starts_with("all") { results.all(|hit| hit) } else { results.any(|hit| hit) }
}

/// The number in a float of either width.
pub(super) fn float(value: Value<'_>) -> Option<f64> {
    match value {
        Value::F32(n) => Some(n.into()),
        Value::F64(n) => Some(n),
        _ => None,
    }
}

/// Equality, whatever the widths of numbers.
pub(super) fn equal(a: Value<'_>, b: Value<'_>) -> bool {
    a == b
        || integer(a).is_some() && integer(a) == integer(b)
        || float(a).is_some() && float(a) == float(b)
}
