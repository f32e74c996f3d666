//! Which queues a message reaches, found by trying every binding.

use leveret_core::Chooser;
use leveret_core::wire::{Table, Value};

use super::access::Access;
use super::message::Message;
use super::queue::Queue;

use super::topology::{Binding, Exchange, Name, Target, Vhost, weight};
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

impl HashChoice {
    /// Of several bindings to one destination, the heaviest counts.
    pub fn weight(&self, destination: &str) -> Option<u32> {
        self.candidates.iter().filter(|(name, _)| name == destination).map(|it| it.1).max()
    }

    /// The destination with the lowest score wins. This is the core's formula, in floating point.
    pub fn score(&self, destination: &str) -> f64 {
        let [name, value] =
            [destination, &self.value].map(|it| u64::from(crc32fast::hash(it.as_bytes())));
        let mut bits = name << 32 | value;
        for (shift, factor) in [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)] {
            bits = (bits ^ bits >> shift).wrapping_mul(factor);
        }
        (64.0 - ((bits | 1) as f64).log2())
            / f64::from(self.weight(destination).unwrap_or_default())
    }
}

#[derive(Default)]
pub(super) struct Route<'a> {
    pub queues: Vec<QueueId>,
    /// Those that the message has passed.
    pub exchanges: Vec<Name<'a>>,
    pub features: Features,
    pub hash_choices: Vec<HashChoice>,
}

/// What routing within one vhost reads.
pub(super) struct Router<'r, 'a> {
    pub vhost: &'r Vhost<'a>,
    pub access: &'r Access<'a>,
    pub queues: &'r [Queue<'a>],
    /// Without them, an exchange that hashes goes by the formula.
    pub hints: Option<&'r Hints>,
    /// The exchanges that pass nothing on.
    pub closed: &'r [Name<'a>],
}

impl<'a> Router<'_, 'a> {
    pub fn route(&self, first: &[u8], message: &Message<'a>) -> Route<'a> {
        let Route { mut queues, mut exchanges, features: mut met, mut hash_choices } =
            Route::default();
        let (vhost, headers) = (self.vhost, message.headers());
        let keys = message.keys();
        let (mut reached, mut visited) = (Vec::from_iter(str::from_utf8(first)), 0);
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
            if self.closed.contains(key) {
                continue;
            }
            exchanges.push(key.clone());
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
        Route { queues, exchanges, features: met, hash_choices }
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
        let choice = HashChoice { exchange: name.into(), value, candidates, winner: None };
        let winner = match self.hints {
            Some(hints) => hints.choice(&Chooser::Hash(name.into())),
            None => (choice.candidates.iter().map(|it| &*it.0))
                .min_by(|a, b| choice.score(a).total_cmp(&choice.score(b))),
        };
        HashChoice { winner: winner.map(Into::into), ..choice }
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
