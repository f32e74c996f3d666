//! Which queues a message reaches, found by trying every binding.

use leveret_core::Chooser;
use leveret_core::wire::{Table, Value};

use super::access::Access;
use super::message::Message;
use super::queue::Queue;
use super::stats::Stats;
use super::topology::{Binding, Exchange, Target, Vhost, weight};
use crate::model::arguments::{Arguments, HASHING};
use crate::model::env::Hints;
use crate::model::features::{Feature, Features};
use crate::model::ids::QueueId;
use crate::model::values::equal;

/// The destination that a consistent-hash exchange has chosen for a message. The model follows the
/// broker's choice, and a checker judges it.
#[derive(Debug, Clone)]
pub(crate) struct HashChoice {
    pub exchange: String,
    /// What is hashed.
    pub value: String,
    /// The name and weight of each binding's destination.
    pub candidates: Vec<(String, u32)>,
    pub winner: Option<String>,
}

/// What routing within one vhost reads.
pub(super) struct Router<'r, 'a> {
    pub vhost: &'r Vhost<'a>,
    pub access: &'r Access<'a>,
    pub queues: &'r [Queue<'a>],
    pub hints: &'r Hints,
}

impl<'a> Router<'_, 'a> {
    /// Counts the message at each exchange that it reaches, and adds to `hash_choices`. Also returns
    /// the features that it has met.
    pub fn route(
        &self,
        first: &[u8],
        message: &Message<'a>,
        stats: &mut Stats<'a>,
        hash_choices: &mut Vec<HashChoice>,
    ) -> (Vec<QueueId>, Features) {
        let (vhost, headers) = (self.vhost, message.headers());
        let keys = message.keys();
        let (mut reached, mut queues) = (Vec::from_iter(str::from_utf8(first)), Vec::new());
        let (mut visited, mut met) = (0, Features::default());
        let mut deferred_alternates = Vec::new();
        while let Some(name) =
            next_exchange(&mut reached, visited, &mut deferred_alternates, queues.is_empty())
        {
            visited += 1;
            if name.is_empty() {
                let names = keys.iter().filter_map(|key| str::from_utf8(key).ok());
                queues.extend(names.filter_map(|name| vhost.queues.get(name)));
            }
            let Some((key, exchange)) = vhost.exchanges.get_key_value(name) else { continue };
            stats.count_published_to(message.vhost, key.clone());
            met = met | Features::of([(Feature::Delayed, exchange.delay_queue.is_some())]);
            if let Some(queue) = exchange.delay_queue.filter(|_| message.delay_ms() > 0) {
                queues.push(queue);
                continue;
            }
            let effective =
                self.access.with_policies(exchange.arguments, message.vhost, &["exchanges"], name);
            let mut bindings: Vec<_> =
                vhost.bindings.iter().filter(|it| it.source == name).collect();
            if exchange.routes_as == HASHING {
                let choice = self.hash_choice(name, exchange, &bindings, message);
                bindings.retain(|it| Some(it.target.name(self.queues)) == choice.winner.as_deref());
                hash_choices.push(choice);
            } else {
                let kind = (exchange.routes_as, effective);
                bindings.retain(|it| keys.iter().any(|key| matches(kind, it, key, headers)));
            }
            let alternate = effective.alternate();
            deferred_alternates.extend(alternate.filter(|_| effective.is_lavinmq));
            let mut onward = Vec::from_iter(alternate.filter(|_| bindings.is_empty()));
            let kind = exchange.routes_as;
            met = met
                | Features::of([
                    (Feature::Direct, kind == "direct" && !name.is_empty()),
                    (Feature::Fanout, kind == "fanout"),
                    (Feature::Topic, kind == "topic"),
                    (Feature::Headers, kind == "headers"),
                    (Feature::Hash, kind == HASHING),
                    (Feature::Alternate, !onward.is_empty()),
                    (
                        Feature::ExchangeBinding,
                        bindings.iter().any(|it| matches!(it.target, Target::Exchange(_))),
                    ),
                ]);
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
        (queues, met)
    }

    fn hash_choice(
        &self,
        name: &str,
        exchange: &Exchange<'_>,
        bindings: &[&Binding<'a>],
        message: &Message<'_>,
    ) -> HashChoice {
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
            .map(|it| (it.target.name(self.queues).into(), weight(&it.key).unwrap_or_default()))
            .collect();
        HashChoice {
            exchange: name.into(),
            value,
            candidates,
            winner: self.hints.choice(&Chooser::Hash(name.into())).map(Into::into),
        }
    }
}

/// The next of the `reached` exchanges to visit. Once all are visited and no queue is found, the
/// deferred alternate exchanges are added, as LavinMQ does.
pub(crate) fn next_exchange<'t>(
    reached: &mut Vec<&'t str>,
    visited: usize,
    deferred_alternates: &mut Vec<&'t str>,
    is_unrouted: bool,
) -> Option<&'t str> {
    if visited == reached.len() && is_unrouted {
        for name in deferred_alternates.drain(..) {
            if !reached.contains(&name) {
                reached.push(name);
            }
        }
    }
    reached.get(visited).copied()
}

/// `kind` and `arguments` are those of the binding's exchange.
pub(crate) fn matches(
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

/// A headers exchange takes bytes for the text that they spell.
fn as_text(value: Value<'_>) -> Value<'_> {
    if let Value::Bytes(bytes) = value { Value::String(bytes) } else { value }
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
            headers.get(name).is_some_and(|found| {
                *wanted == Value::Void || equal(as_text(*wanted), as_text(found))
            })
        });
    if mode.starts_with("all") { results.all(|hit| hit) } else { results.any(|hit| hit) }
}
