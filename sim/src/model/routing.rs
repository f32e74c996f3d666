//! Which queues a message reaches, found by trying every binding.

use leveret_core::wire::{Table, Value};

use super::code::*;
use super::topology::{Binding, Target, Vhost};
use super::{QueueId, Refusal, Ruling, require};

pub(super) const KINDS: [&str; 4] = ["direct", "fanout", "topic", "headers"];
pub(super) const MATCH_MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

impl Vhost<'_> {
    pub(super) fn route(
        &self,
        exchange: &[u8],
        key: &[u8],
        headers: Table<'_>,
    ) -> Ruling<Vec<QueueId>> {
        if exchange.is_empty() {
            let queue = str::from_utf8(key).ok().and_then(|name| self.queues.get(name));
            return Ok(queue.copied().into_iter().collect());
        }
        let found =
            str::from_utf8(exchange).ok().and_then(|name| self.exchanges.get_key_value(name));
        let (name, first) = found.ok_or(Refusal(NOT_FOUND, "there is no such exchange"))?;
        require(!first.internal, ACCESS_REFUSED, "the exchange is internal")?;
        let (mut reached, mut queues) = (vec![name], Vec::new());
        let mut visited = 0;
        while let Some(&source) = reached.get(visited) {
            visited += 1;
            let kind = self.exchanges[source].kind;
            let own = self.bindings.iter().filter(|binding| binding.source == *source);
            for binding in own.filter(|binding| matches(kind, binding, key, headers)) {
                match &binding.target {
                    Target::Queue(queue) if !queues.contains(queue) => queues.push(*queue),
                    Target::Exchange(next) if !reached.contains(&next) => reached.push(next),
                    _ => {}
                }
            }
        }
        Ok(queues)
    }
}

fn matches(kind: &str, binding: &Binding<'_>, key: &[u8], headers: Table<'_>) -> bool {
    match kind {
        "direct" => *binding.key == *key,
        "fanout" => true,
        "topic" => topic_matches(&words(&binding.key), &words(key)),
        _ => headers_match(&binding.arguments, headers),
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

fn headers_match(arguments: &[(&[u8], Value<'_>)], headers: Table<'_>) -> bool {
    let mode = arguments.iter().find(|(name, _)| *name == b"x-match");
    let mode = mode.and_then(|(_, mode)| mode.as_str()).unwrap_or("all");
    let mut results = (arguments.iter())
        .filter(|(name, _)| *name != b"x-match")
        .filter(|(name, _)| mode.ends_with("-with-x") || !name.starts_with(b"x-"))
        .map(|(name, wanted)| {
            headers.get(name).is_some_and(|found| *wanted == Value::Void || equal(*wanted, found))
        });
    if mode.starts_with("all") { results.all(|hit| hit) } else { results.any(|hit| hit) }
}

/// Equality, whatever the widths of integers.
pub(super) fn equal(a: Value<'_>, b: Value<'_>) -> bool {
    a == b || a.as_integer().is_some() && a.as_integer() == b.as_integer()
}
