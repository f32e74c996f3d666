//! Whether a message meets an operator's conditions.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use memchr::memmem::Finder;

use super::refusals::{Result, invalid};
use crate::engine::last_death;
use crate::host::manage::{MessageFilter, MessageId};
use crate::queue::Found;
use crate::wire::{Properties, Value};

/// A body is put into lower case so many bytes at a time.
const FOLDED_BYTES: usize = 64 * 1024;

pub(super) fn id_of(Found { delivery, .. }: Found) -> MessageId {
    let checksum = crc32fast::hash(delivery.message.record());
    MessageId { position: delivery.position.0, checksum }
}

/// The queue and the reason, for a dead letter in `queue`.
pub(super) fn death_of<'a>(found: Found<'a>, queue: &'a str) -> Option<(&'a str, &'a str)> {
    let held = found.held_as.map(|reason| (queue, reason.name()));
    held.or_else(|| last_death(found.delivery.message, queue))
}

/// Text to look for.
#[derive(Debug)]
struct Needle {
    finder: Finder<'static>,
    /// For the text in lower case. `None` if case counts.
    folded: Option<Vec<u8>>,
}

impl Needle {
    fn new(text: &[u8], ignore_case: bool) -> Option<Self> {
        let folds = ignore_case && text.iter().any(u8::is_ascii_alphabetic);
        let text = if folds { text.to_ascii_lowercase() } else { text.into() };
        (!text.is_empty())
            .then(|| Self { finder: Finder::new(&text).into_owned(), folded: folds.then(Vec::new) })
    }

    fn is_in(&mut self, bytes: &[u8]) -> bool {
        let Some(folded) = &mut self.folded else { return self.finder.find(bytes).is_some() };
        let overlap_bytes = self.finder.needle().len() - 1;
        (0..bytes.len()).step_by(FOLDED_BYTES).any(|start| {
            let end = bytes.len().min(start + FOLDED_BYTES + overlap_bytes);
            folded.clear();
            folded.extend(bytes[start..end].iter().map(u8::to_ascii_lowercase));
            self.finder.find(folded).is_some()
        })
    }
}

/// Whether `test` accepts a value as text, or any value that is nested in it.
fn any_text(value: Value, test: &mut dyn FnMut(&[u8]) -> bool) -> bool {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => test(bytes),
        Value::Array(array) => array.iter().any(|it| any_text(it, test)),
        Value::Table(table) => table.iter().any(|(_, it)| any_text(it, test)),
        Value::Void => false,
        value => test(value.to_string().as_bytes()),
    }
}

fn is_text(value: Value, text: &str) -> bool {
    any_text(value, &mut |it| it == text.as_bytes())
}

#[derive(Debug, Default)]
pub(super) struct Filter {
    conditions: MessageFilter,
    text: Option<Needle>,
    body: Option<Needle>,
}

impl Filter {
    pub fn new(conditions: MessageFilter) -> Result<Self> {
        let MessageFilter { text, body, ignore_case, properties, headers, .. } = &conditions;
        let (max_bytes, max_count) = (MessageFilter::MAX_TEXT_BYTES, MessageFilter::MAX_CONDITIONS);
        let known = Properties::default().named().map(|(name, _)| name);
        if text.len().max(body.len()) > max_bytes {
            return Err(invalid(format_args!("a text to find may have at most {max_bytes} bytes")));
        } else if properties.len() + headers.len() > max_count {
            return Err(invalid(format_args!(
                "a filter may name at most {max_count} properties and headers"
            )));
        } else if let Some((name, _)) = properties.iter().find(|it| !known.contains(&&*it.0)) {
            return Err(invalid(format_args!(
                "there is no property '{}'; there are {}",
                name.escape_debug(),
                known.join(", ")
            )));
        }
        let [text, body] = [text, body].map(|it| Needle::new(it, *ignore_case));
        Ok(Self { conditions, text, body })
    }

    /// `queue` is the name of the one that has the message.
    pub fn matches(&mut self, found: Found, queue: &str) -> bool {
        let MessageFilter { exchange, routing_key, died_in, died_of, states, .. } =
            &self.conditions;
        let message = found.delivery.message;
        let is = |wanted: &Option<String>, actual: &[u8]| {
            wanted.as_ref().is_none_or(|it| it.as_bytes() == actual)
        };
        let has_death = || {
            death_of(found, queue)
                .is_some_and(|it| is(died_in, it.0.as_bytes()) && is(died_of, it.1.as_bytes()))
        };
        (states.is_empty() || states.contains(&found.state))
            && is(exchange, message.exchange())
            && is(routing_key, message.routing_key())
            && ((died_in.is_none() && died_of.is_none()) || has_death())
            && self.body.as_mut().is_none_or(|it| it.is_in(message.body()))
            && self.matches_properties(found)
            && self.text.as_mut().is_none_or(|text| {
                text.is_in(message.body()) || text.is_in(message.routing_key()) || {
                    let properties = message.properties();
                    let named = properties.named().into_iter().filter_map(|(_, value)| value);
                    let mut values = named.chain(properties.headers.map(Value::Table));
                    values.any(|value| any_text(value, &mut |it| text.is_in(it)))
                }
            })
    }

    fn matches_properties(&self, found: Found) -> bool {
        let MessageFilter { properties, headers, .. } = &self.conditions;
        if properties.is_empty() && headers.is_empty() {
            return true;
        }
        let actual = found.delivery.message.properties();
        let named = actual.named();
        properties.iter().all(|(name, text)| {
            named.iter().any(|it| it.0 == name && it.1.is_some_and(|value| is_text(value, text)))
        }) && headers.iter().all(|(name, text)| {
            let value = actual.headers.and_then(|it| it.get(name));
            value.is_some_and(|value| text.as_ref().is_none_or(|text| is_text(value, text)))
        })
    }
}
