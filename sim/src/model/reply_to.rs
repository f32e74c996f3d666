//! The names of direct reply-to. The model treats an address as a queue with one consumer.

/// The pseudo-queue. Every reply address starts with it too.
pub(crate) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub(super) fn is_address(name: &str) -> bool {
    name.strip_prefix(REPLY_TO).is_some_and(|rest| rest.starts_with('.'))
}

/// Whether an address has two parts in padded base64, as some clients expect.
pub(super) fn has_usual_shape(address: &str) -> bool {
    let parts: Vec<_> = address[REPLY_TO.len() + 1..].split('.').collect();
    let is_digit = |it: char| it.is_ascii_alphanumeric() || "+/".contains(it);
    let is_base64 =
        |it: &&str| it.len().is_multiple_of(4) && it.trim_end_matches('=').chars().all(is_digit);
    parts.len() == 2 && parts.iter().all(is_base64)
}
