//! The topics, filters and client ids that steps name by number, and naive matching.

/// `LONG` stands for a level that no routing key has room for.
const TOPICS: [&str; 10] = ["a/b", "a", "a/c", "a/b/c", "a.b", "b/", "/b", "$x/b", "ü/b", "a/LONG"];
const FILTERS: [&str; 12] =
    ["#", "a/#", "a/+", "a/b", "+/b", "+", "a.b", "$x/#", "+/+/c", "b/", "a", "a/LONG"];
const CLIENT_IDS: [&str; 6] = ["c0", "c1", "c1/#.é", "LONG3", "LONG4", "auditor"];

/// The user may not write to the first, nor subscribe to the second. Both are like the others.
pub const FORBIDDEN_TOPIC: &str = "a/secret";
pub const FORBIDDEN_FILTER: &str = "a/+/#";

pub const LAST_TOPIC: u32 = TOPICS.len() as u32 - 1;
pub const LAST_FILTER: u32 = FILTERS.len() as u32 - 1;
/// Between them, these filters match every topic.
pub const CATCH_ALL: [u32; 2] = [0, 7];
/// The last client, which no step of a scenario names.
pub const AUDITOR: u32 = CLIENT_IDS.len() as u32 - 1;

fn expand(text: &str) -> String {
    text.replace("LONG", &"x".repeat(300))
}

pub fn topic(nth: u32) -> String {
    expand(TOPICS[nth as usize])
}

pub fn filter(nth: u32) -> String {
    expand(FILTERS[nth as usize])
}

pub fn client_id(nth: u32) -> String {
    expand(CLIENT_IDS[nth as usize])
}

/// The routing key of a topic, or the binding key of a filter.
pub fn key(text: &str) -> String {
    text[..text.len().min(255)].replace('/', ".").replace('+', "*")
}

fn levels_match(filter: &str, topic: &str, separator: char) -> bool {
    let (mut wanted, mut levels) = (filter.split(separator), topic.split(separator));
    loop {
        match (wanted.next(), levels.next()) {
            (Some("#"), _) | (None, None) => return true,
            (Some(it), Some(level)) if it == level || it == "+" || it == "*" => {}
            _ => return false,
        }
    }
}

pub fn matches(filter: &str, topic: &str) -> bool {
    levels_match(filter, topic, '/') && (filter.starts_with('$') || !topic.starts_with('$'))
}

pub fn key_matches(binding_key: &str, topic: &str) -> bool {
    levels_match(binding_key, &key(topic), '.')
}
