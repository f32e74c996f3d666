//! Topics and filters, and their counterparts in AMQP.

use alloc::vec::Vec;

use super::field::as_text;

/// As in Mosquitto.
const MAX_SEPARATORS: usize = 200;
const SHARE_PREFIX: &str = "$share/";
/// All MQTT messages pass it.
pub(crate) const EXCHANGE: &str = "amq.topic";

fn has_few_levels(text: &[u8]) -> bool {
    text.len() <= MAX_SEPARATORS || text.iter().filter(|&&it| it == b'/').count() <= MAX_SEPARATORS
}

/// Whether a text can be published to.
#[inline]
pub(crate) fn is_name(text: &[u8]) -> bool {
    !text.is_empty() && !text.iter().any(|it| matches!(it, b'+' | b'#')) && has_few_levels(text)
}

/// The group of a shared subscription, and the filter proper. `None` if either is invalid.
pub(crate) fn split_filter(text: &str) -> Option<(Option<&str>, &str)> {
    let (group, filter) = match text.strip_prefix(SHARE_PREFIX) {
        Some(rest) => rest
            .split_once('/')
            .filter(|(group, _)| is_name(group.as_bytes()))
            .map(|(group, it)| (Some(group), it))?,
        None => (None, text),
    };
    let levels = filter.strip_suffix("/#").unwrap_or(if filter == "#" { "" } else { filter });
    let is_valid = levels.split('/').all(|it| it == "+" || !it.contains(['+', '#']));
    (is_valid && !filter.is_empty() && has_few_levels(filter.as_bytes())).then_some((group, filter))
}

pub(crate) fn is_shared(filter: &str) -> bool {
    filter.starts_with(SHARE_PREFIX)
}

/// Topics that the broker keeps for itself.
pub(crate) fn is_reserved(topic: &str) -> bool {
    topic.starts_with('$') && matches!(topic.split('/').next(), Some("$SYS" | "$share"))
}

pub(crate) fn matches(filter: &[u8], topic: &[u8]) -> bool {
    if topic.starts_with(b"$") && matches!(filter.first(), Some(b'+' | b'#')) {
        return false;
    }
    let mut levels = topic.split(|&it| it == b'/');
    for wanted in filter.split(|&it| it == b'/') {
        if wanted == b"#" {
            return true;
        } else if !levels.next().is_some_and(|level| wanted == b"+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// What all topics start with that a filter matches.
pub(crate) fn literal_prefix(filter: &[u8]) -> &[u8] {
    let literal = filter.split(|it| matches!(it, b'+' | b'#')).next().unwrap_or_default();
    if filter[literal.len()..].starts_with(b"#") {
        literal.strip_suffix(b"/").unwrap_or(literal)
    } else {
        literal
    }
}

/// The routing key of a topic, or the binding key of a filter, as far as whole characters fit.
#[inline]
pub(crate) fn to_key(text: &[u8]) -> impl Iterator<Item = u8> {
    let is_boundary = |&at: &usize| text.get(at).is_none_or(|byte| byte & 0xC0 != 0x80);
    let end = (0..=text.len().min(u8::MAX.into())).rfind(is_boundary).unwrap_or(0);
    text[..end].iter().map(|&byte| match byte {
        b'/' => b'.',
        b'+' => b'*',
        other => other,
    })
}

/// Whether [`of_key`] gives the topic back.
#[inline]
pub(crate) fn survives_as_key(topic: &[u8]) -> bool {
    topic.len() <= u8::MAX.into() && !topic.contains(&b'.')
}

/// `None` if no topic can be written so.
#[inline]
pub(crate) fn of_key(key: &[u8]) -> Option<Vec<u8>> {
    let topic = Vec::from_iter(key.iter().map(|&it| if it == b'.' { b'/' } else { it }));
    (is_name(&topic) && as_text(&topic).is_some()).then_some(topic)
}
