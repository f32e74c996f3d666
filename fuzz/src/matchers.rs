//! The topic and headers exchanges against matchers that try every binding, while bindings come
//! and go. The broker is asked as a client would ask it.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Arbitrary, Unstructured};
use leveret_core::Config;
use leveret_core::wire::*;

use crate::client::Script;
use crate::disk::Directory;
use crate::host::Host;

const QUEUES: [&str; 4] = ["q0", "q1", "q2", "q3"];
const WORDS: [&str; 8] = ["a", "#", "*", "b", "", "a#", "**", "c"];
const MAX_WORDS: usize = 80;
const NAMES: [&str; 5] = ["a", "b", "x-a", "x", ""];
const MODES: [Option<&str>; 5] =
    [None, Some("all"), Some("any"), Some("all-with-x"), Some("any-with-x")];
/// Values with the same meaning match each other, whatever their types.
const VALUES: [(Value, &str); 12] = [
    (Value::Void, "present"),
    (Value::U8(1), "one"),
    (Value::I64(1), "one"),
    (Value::I8(-1), "minus one"),
    (Value::I32(-1), "minus one"),
    (Value::U8(255), "255"),
    (Value::String(b"1"), "text"),
    (Value::Bytes(b"1"), "text"),
    (Value::String(b""), "no text"),
    (Value::F32(0.5), "half"),
    (Value::F64(0.5), "half"),
    (Value::Bool(true), "true"),
];

/// An index into a list of `N` things.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pick<const N: usize>(usize);

impl<const N: usize> Arbitrary<'_> for Pick<N> {
    fn arbitrary(input: &mut Unstructured) -> arbitrary::Result<Self> {
        input.choose_index(N).map(Self)
    }
}

type Words = Vec<Pick<{ WORDS.len() }>>;
type Name = Pick<{ NAMES.len() }>;
type Sample = Pick<{ VALUES.len() }>;

#[derive(Debug, Arbitrary)]
enum Step {
    Bind(Binding),
    Unbind(u8),
    Publish { key: Words, headers: Vec<(Name, Sample)> },
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Arbitrary)]
struct Binding {
    queue: Pick<{ QUEUES.len() }>,
    pattern: Words,
    mode: Pick<{ MODES.len() }>,
    arguments: BTreeMap<Name, Sample>,
}

impl Binding {
    fn table(&self) -> OwnedTable {
        let mode = MODES[self.mode.0].map(|mode| ("x-match", Value::text(mode)));
        self.arguments.iter().map(|(&name, &value)| entry((name, value))).chain(mode).collect()
    }

    /// What makes two bindings the same to a broker.
    fn identity(&self) -> (&'static str, String, OwnedTable) {
        (QUEUES[self.queue.0], join(&self.pattern), self.table())
    }

    fn matches_key(&self, key: &str) -> bool {
        let pattern = join(&self.pattern);
        let key = split(key);
        // Whether the pattern so far matches the first so many words of the key.
        let mut fits: Vec<_> = (0..=key.len()).map(|len| len == 0).collect();
        for wanted in split(&pattern) {
            let next = |len: usize| match wanted {
                "#" => fits[..=len].contains(&true),
                _ => len > 0 && fits[len - 1] && (wanted == "*" || wanted == key[len - 1]),
            };
            fits = (0..=key.len()).map(next).collect();
        }
        fits[key.len()]
    }

    fn matches_headers(&self, headers: &[(Name, Sample)]) -> bool {
        let mode = MODES[self.mode.0].unwrap_or("all");
        let counts = |name: Name| mode.ends_with("with-x") || !NAMES[name.0].starts_with("x-");
        let mut hits = self.arguments.iter().filter(|it| counts(*it.0)).map(|(name, wanted)| {
            let found = headers.iter().find(|header| header.0 == *name);
            found.is_some_and(|it| ["present", VALUES[it.1.0].1].contains(&VALUES[wanted.0].1))
        });
        if mode.starts_with("all") { hits.all(|hit| hit) } else { hits.any(|hit| hit) }
    }
}

fn entry((name, value): (Name, Sample)) -> (&'static str, Value<'static>) {
    (NAMES[name.0], VALUES[value.0].0)
}

fn join(words: &Words) -> String {
    words.iter().take(MAX_WORDS).map(|word| WORDS[word.0]).collect::<Vec<_>>().join(".")
}

fn split(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

type Matcher = fn(&Binding, &str, &[(Name, Sample)]) -> bool;

const EXCHANGES: [(&str, Matcher); 2] = [
    ("amq.topic", |binding, key, _| binding.matches_key(key)),
    ("amq.headers", |binding, _, headers| binding.matches_headers(headers)),
];

pub fn check(input: &[u8]) {
    let mut host = Host::start(Config::default(), Directory::new());
    host.log_in();
    for queue in QUEUES {
        let consume =
            BasicConsume { queue, consumer_tag: queue, no_ack: true, ..Default::default() };
        host.play(Script::of(QueueDeclare { queue, ..Default::default() }).then(consume));
    }
    let (mut input, mut bindings) = (Unstructured::new(input), BTreeMap::new());
    while !input.is_empty() {
        match input.arbitrary().expect("any bytes make a step") {
            Step::Bind(binding) => {
                let (queue, key, table) = binding.identity();
                let (routing_key, arguments) = (key.as_bytes(), table.view());
                for (exchange, _) in EXCHANGES {
                    let rest = Default::default();
                    host.play(Script::of(QueueBind {
                        queue,
                        exchange,
                        routing_key,
                        arguments,
                        ..rest
                    }));
                }
                bindings.insert((queue, key, table), binding);
            }
            Step::Unbind(choice) => {
                let index = usize::from(choice) % bindings.len().max(1);
                let Some(identity) = bindings.keys().nth(index).cloned() else { continue };
                let (queue, routing_key) = (identity.0, identity.1.as_bytes());
                for (exchange, _) in EXCHANGES {
                    let (arguments, ticket) = (identity.2.view(), 0);
                    host.play(Script::of(QueueUnbind {
                        queue,
                        exchange,
                        routing_key,
                        arguments,
                        ticket,
                    }));
                }
                bindings.remove(&identity);
            }
            Step::Publish { key, mut headers } => {
                headers.truncate(MAX_WORDS);
                let (key, table) = (join(&key), headers.iter().copied().map(entry).collect());
                for (exchange, matches) in EXCHANGES {
                    let matching = bindings.iter().filter(|it| matches(it.1, &key, &headers));
                    let due: BTreeSet<_> = matching.map(|(identity, _)| identity.0).collect();
                    assert_eq!(
                        route(&mut host, exchange, &key, &table),
                        Vec::from_iter(due),
                        "{exchange} routes {key:?} with {table:?} by {:?}",
                        bindings.keys()
                    );
                }
            }
        }
    }
    assert_eq!(host.usage().bindings, EXCHANGES.len() * bindings.len());
}

/// The queues that a message reaches, sorted, with any repeats.
fn route(host: &mut Host, exchange: &str, key: &str, headers: &OwnedTable) -> Vec<String> {
    let properties = Properties { headers: Some(headers.view()), ..Default::default() };
    let answer = host.play(Script::default().publish(exchange, key.as_bytes(), properties, b""));
    let reached = answer.methods().into_iter().filter_map(|method| match method {
        Method::BasicDeliver(delivery) => Some(delivery.consumer_tag.to_owned()),
        _ => None,
    });
    let mut reached: Vec<_> = reached.collect();
    reached.sort();
    reached
}

/// Any bytes are valid steps, so these only need to be long and unlike each other.
pub fn seeds() -> Vec<Vec<u8>> {
    let noise = |seed: u8| (0..=127).flat_map(move |n| crc32fast::hash(&[seed, n]).to_be_bytes());
    (0..16).map(|seed| noise(seed).collect()).collect()
}
